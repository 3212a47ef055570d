"""Converts a JAX function to ONNX. It needs the `onnx` extra.

`conversion` runs three stages:
1. `tracing` turns the function's jaxpr into a graph of `graph.Node`, with the help of `decompositions`.
2. `canonicalization`, `fusion` and `attention_fusion` rewrite it into the operators that have fast kernels.
3. `operators` emits each node through a `builder.GraphBuilder`, which tracks the memory layouts.
"""
