"""The ONNX operators for each kind of node.

An emitter takes the builder, the node and its inputs. It returns a `Tensor`, or the name of a tensor whose axes are in
the logical order.
"""

import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from sod_jax.exporting.onnx import elementwise, layers, reductions
from sod_jax.exporting.onnx.builder import GraphBuilder, Layout, Tensor
from sod_jax.exporting.onnx.graph import Node, Shape, has_symbolic_dimension, invert_permutation, make_constant

MIN_VECTOR_LENGTH = 8


def _select_layout(builder: GraphBuilder, node: Node) -> Layout:
    """Returns the layout of the largest computed operand. Among equals, a transposed one comes from a convolution."""
    identity = tuple(range(node.ndim))
    candidates = [
        (sum(side != 1 for side in x.shape), builder.get_layout(x) != identity, -index, builder.get_layout(x))
        for index, x in enumerate(node.inputs)
        if x.op != "constant" and x.ndim == node.ndim
    ]
    return max(candidates)[-1] if candidates else identity


def _keep_layout(emit: Callable[..., str]) -> Callable[..., Tensor]:
    """Makes an emitter from `emit(builder, node, layout, *names)`, which gets its operands in one common layout."""

    def emit_in_layout(builder: GraphBuilder, node: Node, *inputs: Node) -> Tensor:
        layout = _select_layout(builder, node)
        return Tensor(emit(builder, node, layout, *(builder.get_name(x, layout) for x in inputs)), layout)

    return emit_in_layout


@_keep_layout
def _emit_elementwise(builder: GraphBuilder, node: Node, layout: Layout, *names: str) -> str:
    return elementwise.emit_elementwise(builder, node, *names)


def _emit_arithmetic(builder: GraphBuilder, node: Node, *inputs: Node) -> Tensor:
    """Tiles a constant for a few channels, such as an image's mean, along each row: short inner loops are slow."""
    is_channels_last = node.ndim == 4 and _select_layout(builder, node) == (0, 1, 2, 3)
    if (
        is_channels_last
        and not has_symbolic_dimension(row_shape := node.shape[2:])
        and 1 < row_shape[1] < MIN_VECTOR_LENGTH
    ):
        inputs = tuple(
            make_constant(np.broadcast_to(x.value, (1, 1, *row_shape)))
            if x.op == "constant" and x.shape == (1, 1, 1, row_shape[1])
            else x
            for x in inputs
        )
    return _emit_elementwise(builder, node, *inputs)


def _group_axes(shape: Shape, other_shape: Shape) -> list[list[int]]:
    """Groups the axes of `shape` that are longer than 1 into the shortest runs that `other_shape` also has."""
    boundaries = list(itertools.accumulate(other_shape, lambda product, side: product * side))
    groups: list[list[int]] = [[]]
    for axis, side in enumerate(shape):
        if side != 1:
            groups[-1].append(axis)
            if math.prod(shape[: axis + 1]) in boundaries:
                groups.append([])
    return groups[:-1]


def _emit_reshape(builder: GraphBuilder, node: Node, x: Node) -> Tensor | str:
    """Keeps the stored order if the axes that are merged are adjacent in it."""
    layout = builder.get_layout(x)
    groups = list(zip(_group_axes(x.shape, node.shape), _group_axes(node.shape, x.shape), strict=True))
    groups.sort(key=lambda group: layout.index(group[0][0]))
    if [axis for source, _ in groups for axis in source] != [axis for axis in layout if x.shape[axis] != 1]:
        return builder.emit_reshape(builder.get_name(x), node.shape)
    order = [axis for _, target in groups for axis in target]
    for axis in range(node.ndim):
        if node.shape[axis] == 1:
            order.insert(axis, axis)
    return Tensor(builder.emit_reshape(builder.get_name(x, layout), [node.shape[axis] for axis in order]), tuple(order))


def _emit_transpose(builder: GraphBuilder, node: Node, x: Node) -> Tensor:
    layout, inverse = builder.get_layout(x), invert_permutation(node.params["permutation"])
    return Tensor(builder.get_name(x, layout), tuple(inverse[axis] for axis in layout))


def _emit_expand(builder: GraphBuilder, node: Node, layout: Layout, x: str) -> str:
    sides = [node.shape[axis] if node.inputs[0].shape[axis] == 1 else 1 for axis in layout]
    return builder.emit("Expand", x, builder.emit_shape(sides))


def _emit_slice(builder: GraphBuilder, node: Node, layout: Layout, x: str) -> str:
    axes = [axis for axis in layout if node.shape[axis] != node.inputs[0].shape[axis]]
    bounds = (node.params["start_indices"], node.params["limit_indices"], node.params["strides"] or [1] * node.ndim)
    starts, limits, strides = (builder.emit_shape(values[axis] for axis in axes) for values in bounds)
    return builder.emit("Slice", x, starts, limits, list(map(layout.index, axes)), strides)


def _emit_take(builder: GraphBuilder, node: Node, layout: Layout, x: str) -> str:
    indices, axis = node.params["indices"].astype(np.int64), layout.index(node.params["axis"])
    steps = np.unique(np.diff(indices)) if len(indices) > 1 else np.array([1])
    if len(steps) == 1 and steps[0] > 0:
        return builder.emit("Slice", x, indices[:1], indices[-1:] + 1, [axis], steps)
    return builder.emit("Gather", x, indices, axis=axis)


def _emit_pad(builder: GraphBuilder, node: Node, layout: Layout, x: str, value: str) -> str:
    pads = [node.params["padding_config"][axis][side] for side in (0, 1) for axis in layout]
    return builder.emit("Pad", x, builder.emit_shape(pads), value)


def _emit_cumsum(builder: GraphBuilder, node: Node, layout: Layout, x: str) -> str:
    return builder.emit("CumSum", x, layout.index(node.params["axis"]), reverse=int(node.params["reverse"]))


def _emit_dimension(builder: GraphBuilder, dimension: Any) -> str:
    return builder.emit_reshape(builder.emit_shape([dimension]), ())


def _emit_iota(builder: GraphBuilder, node: Node) -> str:
    axis = node.params["dimension"]
    values = builder.emit_cast(builder.emit("Range", 0, _emit_dimension(builder, node.shape[axis]), 1), node.dtype)
    values = builder.emit_reshape(values, [-1 if i == axis else 1 for i in range(node.ndim)])
    return builder.emit("Expand", values, builder.emit_shape(node.shape))


def _emit_indexing(builder: GraphBuilder, node: Node, x: Node, coordinates: Node, *updates: Node) -> str:
    indices = builder.emit_cast(builder.get_name(coordinates), np.int64)
    op_type = "ScatterElements" if updates else "GatherND"
    return builder.emit(op_type, builder.get_name(x), indices, *map(builder.get_name, updates), **node.params)


EMITTERS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(elementwise.ELEMENTWISE_OPS, _emit_elementwise),
    **dict.fromkeys(reductions.OP_TYPES, reductions.emit_reduction),
    **dict.fromkeys(["add", "sub", "mul", "div"], _emit_arithmetic),
    "concatenate": _keep_layout(
        lambda builder, node, layout, *names: builder.emit(
            "Concat", *names, axis=layout.index(node.params["dimension"])
        )
    ),
    "conv": layers.emit_convolution,
    "cumsum": _keep_layout(_emit_cumsum),
    "dim_as_value": lambda builder, node: builder.emit_cast(_emit_dimension(builder, node.params["dim"]), node.dtype),
    "expand": _keep_layout(_emit_expand),
    "gather_nd": _emit_indexing,
    "input": lambda builder, node: node.params["name"],
    "iota": _emit_iota,
    "layer_norm": layers.emit_layer_norm,
    "linear": layers.emit_linear,
    "matmul": lambda builder, node, *inputs: builder.emit("MatMul", *map(builder.get_name, inputs)),
    "pad": _keep_layout(_emit_pad),
    "pool": layers.emit_pooling,
    "reshape": _emit_reshape,
    "resize": layers.emit_resize,
    "result": lambda builder, node, results: builder.tensors[results][node.params["index"]],
    "rev": _keep_layout(
        lambda builder, node, layout, x: layers.emit_flip(
            builder, x, list(map(layout.index, node.params["dimensions"]))
        )
    ),
    "scatter_rows": _emit_indexing,
    "slice": _keep_layout(_emit_slice),
    "softmax": _keep_layout(
        lambda builder, node, layout, x: builder.emit("Softmax", x, axis=layout.index(node.params["axis"]))
    ),
    "sort": reductions.emit_sort,
    "take": _keep_layout(_emit_take),
    "top_k": reductions.emit_top_k,
    "transpose": _emit_transpose,
}
