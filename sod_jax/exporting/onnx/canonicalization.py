"""Rewrites that reduce JAX's general primitives to a few plain operations.

They add these nodes:
    expand(x): broadcasts axes of size 1.
    linear(x; kernel, bias): multiplies the last axis by a constant matrix [K, M].
    matmul(a, b): [*batch, M, K] times [*batch, K, N].
    conv(x, kernel; bias, ...): a convolution of [N, C, *spatial] with [O, I, *spatial].
    take(x; axis, indices): selects constant indices along one axis.
"""

import dataclasses
import math
from collections.abc import Callable

import numpy as np

from sod_jax.exporting.onnx.graph import Node, UseCounts, invert_permutation, make_constant, reshape, transpose

# Primitives whose ONNX operators broadcast their operands.
BROADCASTING_OPS = {"add", "sub", "mul", "div", "rem", "pow", "max", "min", "and", "or", "xor", "select_n"}
BROADCASTING_OPS |= {"eq", "lt", "le", "gt", "ge"}
POWER_OPS = {2: "square", 3: "cube"}


def canonicalize_node(node: Node, use_counts: UseCounts) -> Node | None:
    """The `Rule` that applies this module's rewrites."""
    if node.op in BROADCASTING_OPS:
        return _canonicalize_elementwise(node)
    return RULES[node.op](node, *node.inputs) if node.op in RULES else None


def merge_rearrangements(node: Node, use_counts: UseCounts) -> Node | None:
    """The `Rule` that merges the reshapes and transposes that other rules have made adjacent."""
    if node.op == "linear":
        return _apply_linear(node.inputs[0], **node.params)
    return RULES[node.op](node, *node.inputs) if node.op in ("reshape", "transpose") else None


def _expand(x: Node, like: Node) -> Node:
    x = reshape(x, (1,) * (like.ndim - x.ndim) + x.shape)
    return x if x.shape == like.shape else like.derive("expand", x)


def _canonicalize_broadcast(node: Node, x: Node, *_: Node) -> Node:
    x, axes = x.inputs[0] if x.op == "expand" else x, node.params["broadcast_dimensions"]
    sides = dict(zip(axes, x.shape, strict=True))
    x = transpose(x, np.argsort(axes).tolist())
    return _expand(reshape(x, [sides.get(axis, 1) for axis in range(node.ndim)]), node)


def _canonicalize_elementwise(node: Node) -> Node:
    """Moves explicit broadcasts after the operation, and resolves a selection whose predicate is a constant."""
    inputs = [x.inputs[0] if x.op == "expand" else x for x in node.inputs]
    if node.op == "select_n" and inputs[0].op == "constant" and len(cases := np.unique(inputs[0].value)) == 1:
        return node.inputs[1 + int(cases[0])]
    shapes = [(1,) * (node.ndim - x.ndim) + x.shape for x in inputs]
    shape = tuple(next((side for side in sides if side != 1), 1) for sides in zip(*shapes, strict=True))
    return _expand(dataclasses.replace(node, inputs=tuple(inputs), shape=shape), node)


def _canonicalize_dot(node: Node, *operands: Node) -> Node:
    contracted_axes, batch_axes = node.params["dimension_numbers"]
    free_axes = [
        [axis for axis in range(x.ndim) if axis not in (*contracted, *batch)]
        for x, contracted, batch in zip(operands, contracted_axes, batch_axes, strict=True)
    ]
    operands = tuple(
        x if x.dtype == node.dtype else node.derive("convert_element_type", x, shape=x.shape) for x in operands
    )
    for data, weights in ((0, 1), (1, 0)):
        if operands[weights].op == "constant" and not batch_axes[0]:
            kernel = transpose(operands[weights], [*contracted_axes[weights], *free_axes[weights]]).value
            y = _make_linear(operands[data], kernel, contracted_axes[data], free_axes[data])
            return transpose(y, np.roll(range(y.ndim), len(free_axes[0]) * data).tolist())
    a, b = operands
    batch_shape = [a.shape[axis] for axis in batch_axes[0]]
    rows, inner = (math.prod(a.shape[axis] for axis in axes) for axes in (free_axes[0], contracted_axes[0]))
    columns = math.prod(b.shape[axis] for axis in free_axes[1])
    a = reshape(transpose(a, [*batch_axes[0], *free_axes[0], *contracted_axes[0]]), [*batch_shape, rows, inner])
    b = reshape(transpose(b, [*batch_axes[1], *contracted_axes[1], *free_axes[1]]), [*batch_shape, inner, columns])
    return reshape(node.derive("matmul", a, b, shape=[*batch_shape, rows, columns]), node.shape)


def _make_linear(x: Node, kernel: np.ndarray, contracted_axes: tuple[int, ...], free_axes: list[int]) -> Node:
    """Returns [*free axes of x, *free axes of kernel], for a kernel whose contracted axes come first."""
    inner_shape, feature_shape = kernel.shape[: len(contracted_axes)], kernel.shape[len(contracted_axes) :]
    kernel = kernel.reshape(math.prod(inner_shape), math.prod(feature_shape))
    free_shape = [x.shape[axis] for axis in free_axes]
    x = reshape(transpose(x, [*free_axes, *contracted_axes]), [*free_shape, len(kernel)])
    return reshape(_apply_linear(x, kernel=kernel, bias=None), [*free_shape, *feature_shape])


def _apply_linear(x: Node, *, kernel: np.ndarray, bias: np.ndarray | None) -> Node:
    """Multiplies a flattened map before it is flattened, so that it keeps its layout."""
    source = x.inputs[0] if x.op == "reshape" and x.inputs[0].shape[-1:] == x.shape[-1:] else x
    y = x.derive("linear", source, shape=[*source.shape[:-1], kernel.shape[1]], kernel=kernel, bias=bias)
    return reshape(y, [*x.shape[:-1], kernel.shape[1]])


def _canonicalize_convolution(node: Node, x: Node, kernel: Node) -> Node | None:
    if node.params["batch_group_count"] != 1:
        return None
    input_order, kernel_order, output_order = node.params["dimension_numbers"]
    inputs, shape = (transpose(x, input_order), transpose(kernel, kernel_order)), [node.shape[i] for i in output_order]
    return transpose(
        node.derive("conv", *inputs, shape=shape, bias=None, **node.params), invert_permutation(output_order)
    )


def _canonicalize_gather(node: Node, x: Node, coordinates: Node) -> Node | None:
    """Turns a gather of a constant grid, as slicing with a symbolic batch size produces, into one `take` per axis."""
    if coordinates.op != "constant" or not coordinates.value.size:
        return None
    grid_axes = []
    for axis, column in enumerate(np.moveaxis(coordinates.value, -1, 0)):
        varying_axes = [i for i in range(column.ndim) if np.diff(column, axis=i).any()]
        if len(varying_axes) > 1:
            return None
        indices = column[tuple(slice(None) if i in varying_axes else 0 for i in range(column.ndim))].reshape(-1)
        shape = (*x.shape[:axis], len(indices), *x.shape[axis + 1 :])
        x = x.derive("take", x, shape=shape, axis=axis, indices=indices)
        grid_axes.append(varying_axes[0] if varying_axes else -1)
    if sorted(axis for axis in grid_axes if axis >= 0) != [
        i for i, side in enumerate(coordinates.shape[:-1]) if side > 1
    ]:
        return None
    return reshape(transpose(x, [*np.argsort(grid_axes).tolist(), *range(len(grid_axes), x.ndim)]), node.shape)


def _canonicalize_reshape(node: Node, x: Node, *_: Node) -> Node:
    if node.params.get("dimensions") is not None:
        x = transpose(x, node.params["dimensions"])
    return reshape(x, node.shape)


def _canonicalize_cast(node: Node, x: Node) -> Node | None:
    if x.op == "constant":
        return make_constant(x.value.astype(node.dtype))
    return x if x.dtype == node.dtype else None


RULES: dict[str, Callable[..., Node | None]] = {
    "broadcast_in_dim": _canonicalize_broadcast,
    "conv_general_dilated": _canonicalize_convolution,
    "convert_element_type": _canonicalize_cast,
    "dot_general": _canonicalize_dot,
    "gather_nd": _canonicalize_gather,
    "integer_pow": lambda node, x: node.derive(op, x) if (op := POWER_OPS.get(node.params["y"])) else None,
    "reshape": _canonicalize_reshape,
    "slice": lambda node, x: x if node.shape == x.shape else None,
    "squeeze": lambda node, x: reshape(x, node.shape),
    "transpose": lambda node, x: transpose(x, node.params["permutation"]),
}
