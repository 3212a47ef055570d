"""The ONNX operators for each kind of node.

An emitter takes the builder, the node and its inputs. It returns a `Tensor`, or the name of a tensor whose axes are in
the logical order.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from sod_jax.inference.onnx import layers
from sod_jax.inference.onnx.builder import GraphBuilder, Layout, Tensor, get_storage_dtype
from sod_jax.inference.onnx.graph import Node, Shape, has_symbolic_dimension, invert_permutation, make_constant

MIN_VECTOR_LENGTH = 8
UNARY_OP_TYPES = "Abs Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Erf Exp Floor Log Neg Sign Sin Sinh Sqrt Tan Tanh"
ELEMENTWISE_OP_TYPES = {
    **{op_type.lower(): op_type for op_type in f"{UNARY_OP_TYPES} Add Sub Mul Div Pow Max Min".split()},
    **{"eq": "Equal", "lt": "Less", "le": "LessOrEqual", "gt": "Greater", "ge": "GreaterOrEqual"},
    "logistic": "Sigmoid",
}
REDUCTION_OP_TYPES = {f"reduce_{name.lower()}": f"Reduce{name}" for name in ("Sum", "Max", "Min", "Prod")}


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


def _emit_elementwise(builder: GraphBuilder, node: Node, layout: Layout, *names: str) -> str:
    x = names[0]
    match node.op:
        case "activation":
            return builder.emit(node.params["op_type"], x, **{k: v for k, v in node.params.items() if k != "op_type"})
        case "and" | "or" | "xor" | "not":
            return builder.emit(("" if node.dtype == np.bool_ else "Bitwise") + node.op.title(), *names)
        case "convert_element_type":
            return builder.emit_cast(x, node.dtype)
        case "square":
            return builder.emit("Mul", x, x)
        case "cube":
            return builder.emit("Mul", builder.emit("Mul", x, x), x)
        case "integer_pow":
            return builder.emit("Pow", x, np.array(node.params["y"], node.dtype))
        case "rsqrt":
            return builder.emit("Reciprocal", builder.emit("Sqrt", x))
        case "erfc":
            return builder.emit("Sub", np.float32(1), builder.emit("Erf", x))
        case "rem":
            return builder.emit("Mod", *names, fmod=1)
        case "round" if node.params["rounding_method"] == jax.lax.RoundingMethod.AWAY_FROM_ZERO:
            magnitude = builder.emit("Floor", builder.emit("Add", builder.emit("Abs", x), np.float32(0.5)))
            return builder.emit("Mul", builder.emit("Sign", x), magnitude)
        case "round":
            return builder.emit("Round", x)
    return builder.emit(ELEMENTWISE_OP_TYPES[node.op], *names)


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
    return _keep_layout(_emit_elementwise)(builder, node, *inputs)


def _emit_select(builder: GraphBuilder, node: Node, layout: Layout, selector: str, *cases: str) -> str:
    if node.dtype == np.bool_:  # ONNX Runtime's Where takes no booleans.
        cases = tuple(builder.emit_cast(case, np.int32) for case in cases)
    y, selector_dtype = cases[0], node.inputs[0].dtype
    for index, case in enumerate(cases[1:], 1):
        condition = (
            selector if selector_dtype == np.bool_ else builder.emit("Equal", selector, np.array(index, selector_dtype))
        )
        y = builder.emit("Where", condition, case, y)
    return builder.emit_cast(y, bool) if node.dtype == np.bool_ else y


def _emit_reduction(builder: GraphBuilder, node: Node, x: Node) -> Tensor:
    layout, axes = builder.get_layout(x), node.params["axes"]
    name, stored_axes = builder.get_name(x, layout), [layout.index(axis) for axis in axes]
    if np.dtype(x.dtype).kind in "bu":  # ONNX Runtime lacks reductions of booleans and most unsigned types.
        name = builder.emit_cast(name, np.int64 if node.op in REDUCTION_OP_TYPES else np.int32)
    if node.op in REDUCTION_OP_TYPES:
        y = builder.emit(
            REDUCTION_OP_TYPES[node.op], name, builder.emit_shape(stored_axes), keepdims=0, noop_with_empty_axes=1
        )
    else:
        y = builder.emit("ArgMax" if node.op == "argmax" else "ArgMin", name, axis=stored_axes[0], keepdims=0)
    if get_storage_dtype(node.dtype) != np.float32:
        y = builder.emit_cast(y, node.dtype)
    kept_axes = [axis for axis in layout if axis not in axes]
    return Tensor(y, tuple(map(sorted(kept_axes).index, kept_axes)))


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
    op_type = "ScatterND" if updates else "GatherND"
    return builder.emit(op_type, builder.get_name(x), indices, *map(builder.get_name, updates), **node.params)


def _emit_top_k(builder: GraphBuilder, node: Node, x: Node) -> Sequence[str]:
    inputs = [builder.get_name(x), builder.emit_shape([node.params["k"]])]
    values, indices = builder.emit_outputs("TopK", inputs, 2, axis=node.params["axis"])
    return [values, builder.emit_cast(indices, np.int32)]


def _emit_sort(builder: GraphBuilder, node: Node, *inputs: Node) -> Sequence[str]:
    """Sorts by each key in turn, from the last. TopK is stable."""
    axis, names = node.params["dimension"], list(map(builder.get_name, inputs))
    length = builder.emit_shape([inputs[0].shape[axis]])
    for index in reversed(range(node.params["num_keys"])):
        _, order = builder.emit_outputs("TopK", [names[index], length], 2, axis=axis, largest=0)
        names = [builder.emit("GatherElements", name, order, axis=axis) for name in names]
    return names


_OTHER_ELEMENTWISE_OPS = "activation and or xor not convert_element_type square cube integer_pow rsqrt erfc rem round"

EMITTERS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys([*ELEMENTWISE_OP_TYPES, *_OTHER_ELEMENTWISE_OPS.split()], _keep_layout(_emit_elementwise)),
    **dict.fromkeys([*REDUCTION_OP_TYPES, "argmax", "argmin"], _emit_reduction),
    **dict.fromkeys(["add", "sub", "mul", "div"], _emit_arithmetic),
    "attention": layers.emit_attention,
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
    "scatter_nd": _emit_indexing,
    "select_n": _keep_layout(_emit_select),
    "slice": _keep_layout(_emit_slice),
    "softmax": _keep_layout(
        lambda builder, node, layout, x: builder.emit("Softmax", x, axis=layout.index(node.params["axis"]))
    ),
    "sort": _emit_sort,
    "take": _keep_layout(_emit_take),
    "top_k": _emit_top_k,
    "transpose": _emit_transpose,
}
