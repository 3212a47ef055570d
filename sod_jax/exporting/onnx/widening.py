"""Moves arithmetic on booleans and narrow or unsigned integers to int32 or int64: runtimes lack other kernels."""

import dataclasses
from typing import Any

import numpy as np

from sod_jax.exporting.onnx.elementwise import ELEMENTWISE_OPS, LOGICAL_OPS
from sod_jax.exporting.onnx.graph import Node, UseCounts

WIDENED_OPS = ELEMENTWISE_OPS - {"convert_element_type"} | {"argmax", "argmin", "cumsum", "dot_general", "pad"}
WIDENED_OPS |= {"reduce_max", "reduce_min", "reduce_prod", "reduce_sum", "scatter_rows"}
COMPARISON_OPS = {"eq", "lt", "le", "gt", "ge"}


def get_wide_dtype(dtype: Any) -> np.dtype:
    """Returns the dtype in which to compute. Casting a result back wraps it around, as the narrow operation would."""
    return np.promote_types(dtype, np.int32) if np.dtype(dtype).kind in "biu" else dtype


def _cast(x: Node, dtype: Any) -> Node:
    return x if x.dtype == dtype else Node("convert_element_type", (x,), x.shape, dtype)


def widen_node(node: Node, use_counts: UseCounts) -> Node | None:
    """The `Rule` that casts a node's operands to `get_wide_dtype`, and its result back."""
    if node.op not in WIDENED_OPS or (node.op in LOGICAL_OPS and node.dtype == np.bool_):
        return None
    inputs = [_cast(x, get_wide_dtype(x.dtype)) for x in node.inputs]
    if node.op == "select_n" and node.inputs[0].dtype == np.bool_:
        inputs[0] = node.inputs[0]
    dtype = node.dtype if node.op in COMPARISON_OPS else get_wide_dtype(node.dtype)
    return _cast(dataclasses.replace(node, inputs=tuple(inputs), dtype=dtype), node.dtype)
