"""Emits reductions and sorting. ONNX does not define how they order NaN, so it is handled explicitly."""

from typing import Any

import numpy as np

from sod_jax.exporting.onnx.builder import GraphBuilder, Tensor
from sod_jax.exporting.onnx.graph import Node, is_float
from sod_jax.exporting.onnx.widening import get_wide_dtype

OP_TYPES = {f"reduce_{name.lower()}": f"Reduce{name}" for name in ("Sum", "Max", "Min", "Prod")}
OP_TYPES |= {"argmax": "ArgMax", "argmin": "ArgMin"}


def emit_reduction(builder: GraphBuilder, node: Node, x: Node) -> Tensor:
    """Emits one of `OP_TYPES`. An extremum of values that include NaN is the first NaN."""
    layout, axes, op_type = builder.get_layout(x), node.params["axes"], OP_TYPES[node.op]
    name, stored_axes = builder.get_name(x, layout), [layout.index(axis) for axis in axes]

    def reduce(op_type: str, name: str) -> str:
        if op_type.startswith("Arg"):
            return builder.emit_cast(builder.emit(op_type, name, axis=stored_axes[0], keepdims=0), node.dtype)
        return builder.emit(op_type, name, builder.emit_shape(stored_axes), keepdims=0, noop_with_empty_axes=1)

    y = reduce(op_type, name)
    if is_float(x) and op_type.endswith(("Max", "Min")):
        nan_mask = builder.emit_cast(builder.emit("IsNaN", name), np.float32)
        first_nan: Any = reduce("ArgMax", nan_mask) if op_type.startswith("Arg") else np.float32(np.nan)
        y = builder.emit("Where", builder.emit_cast(reduce("ReduceMax", nan_mask), bool), first_nan, y)
    kept_axes = [axis for axis in layout if axis not in axes]
    return Tensor(y, tuple(map(sorted(kept_axes).index, kept_axes)))


def emit_top_k(builder: GraphBuilder, node: Node, x: Node) -> list[str]:
    inputs = [builder.emit_cast(builder.get_name(x), get_wide_dtype(x.dtype)), builder.emit_shape([node.params["k"]])]
    values, indices = builder.emit_outputs("TopK", inputs, 2, axis=node.params["axis"])
    return [builder.emit_cast(values, x.dtype), builder.emit_cast(indices, np.int32)]


def emit_sort(builder: GraphBuilder, node: Node, *inputs: Node) -> list[str]:
    """Sorts by each key in turn, from the last, and puts NaN after all numbers. TopK is stable."""
    axis, names = node.params["dimension"], list(map(builder.get_name, inputs))
    length = builder.emit_shape([inputs[0].shape[axis]])

    def sort_by(key: str) -> list[str]:
        _, order = builder.emit_outputs("TopK", [key, length], 2, axis=axis, largest=0)
        return [builder.emit("GatherElements", name, order, axis=axis) for name in names]

    for index in reversed(range(node.params["num_keys"])):
        if is_float(inputs[index]):
            names = sort_by(builder.emit("Where", builder.emit("IsNaN", names[index]), np.float32(0), names[index]))
            names = sort_by(builder.emit_cast(builder.emit("IsNaN", names[index]), np.float32))
        else:
            names = sort_by(builder.emit_cast(names[index], get_wide_dtype(inputs[index].dtype)))
    return names
