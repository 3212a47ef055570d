"""Converts a JAX function to ONNX. It needs the `onnx` extra.

`conversion` runs three stages:
1. `tracing` turns the function's jaxpr into a graph of `graph.Node`, with the help of `decompositions`.
2. `widening`, `canonicalization`, `fusion` and `attention_fusion` rewrite it into operators that have fast kernels.
3. `operators` emits each node through a `builder.GraphBuilder`, which tracks the memory layouts.

The converter is part of this package because jax2onnx cannot be installed beside it: jax2onnx 0.20.0 requires
orbax-checkpoint<0.11.37, and sod-jax requires orbax-checkpoint>=0.12.13.
"""
