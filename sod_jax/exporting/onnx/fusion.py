"""Rewrites that recognise layers in a canonical graph, so that each becomes one ONNX operator."""

import dataclasses
import math
from collections.abc import Callable, Iterator
from typing import Any

import cv2
import numpy as np

from sod_jax.exporting.onnx.graph import (
    Node,
    UseCounts,
    invert_permutation,
    is_float,
    make_constant,
    reshape,
    transpose,
)

# A pattern is (op, *operand patterns), a name that captures a node, or a number that matches a scalar constant.
# ("@", name, pattern) captures a node that also matches a pattern.
type Pattern = tuple[Any, ...] | str | float
type Captures = dict[str, Node]

COMMUTATIVE_OPS = {"add", "mul", "max"}
AFFINE_CHANNEL_AXES = {"conv": 1, "linear": -1, "layer_norm": -1}


def match_pattern(pattern: Pattern, node: Node, captures: Captures) -> Iterator[Captures]:
    """Yields `captures`, extended, for each way in which `node` matches `pattern`."""
    if isinstance(pattern, str):
        if captures.get(pattern, node) is node:
            yield captures | {pattern: node}
    elif not isinstance(pattern, tuple):
        if math.isclose(get_scalar(node), pattern, rel_tol=1e-6):
            yield captures
    elif pattern[0] == "@":
        for extended in match_pattern(pattern[1], node, captures):
            yield from match_pattern(pattern[2], node, extended)
    elif node.op == pattern[0] and len(node.inputs) == len(pattern) - 1:
        for inputs in (node.inputs, node.inputs[::-1])[: 1 + (node.op in COMMUTATIVE_OPS)]:
            matches = [captures]
            for operand_pattern, x in zip(pattern[1:], inputs, strict=True):
                matches = [extended for match in matches for extended in match_pattern(operand_pattern, x, match)]
            yield from matches


def get_scalar(node: Node) -> float:
    """Returns the value of a constant with one element, and NaN for any other node."""
    return float(node.value.item()) if node.op == "constant" and node.value.size == 1 else math.nan


def _get_reduced_axis(x: Node, reductions: list[Node], broadcasts: list[Node]) -> int | None:
    """Returns the one axis of `x` that all `reductions` remove and all `broadcasts` restore with size 1, if any."""
    axis, *_ = axes = tuple(reductions[0].params["axes"]) or (0, 0)
    shape = (*x.shape[:axis], 1, *x.shape[axis + 1 :])
    is_consistent = all(tuple(node.params["axes"]) == axes for node in reductions)
    return axis if len(axes) == 1 and is_consistent and all(node.shape == shape for node in broadcasts) else None


def _fuse_softmax(node: Node, x: Node, **parts: Node) -> Node | None:
    axis = _get_reduced_axis(x, [parts["maximum"], parts["sum"]], [parts["shift"], parts["divisor"]])
    if axis is None or "value" not in parts:
        return None if axis is None else x.derive("softmax", x, axis=axis)
    return node.derive("matmul", x.derive("softmax", x, axis=axis), parts["value"]) if axis == x.ndim - 1 else None


def _fuse_layer_norm(node: Node, x: Node, epsilon: Node, **parts: Node) -> Node | None:
    axis = _get_reduced_axis(x, [parts["sum"], parts["square_sum"]], [parts["shift"], parts["variance"]])
    if axis != x.ndim - 1 or x.shape != node.shape or math.isnan(get_scalar(epsilon)):
        return None
    scale = _get_channel_vector(parts.get("scale", make_constant(np.float32(1))), x, -1)
    if scale is None or not get_scalar(parts["count"]) == get_scalar(parts["square_count"]) == x.shape[-1]:
        return None
    return node.derive("layer_norm", x, kernel=scale, bias=None, epsilon=get_scalar(epsilon))


def _fuse_activation(op_type: str, **attributes: Any) -> Callable[..., Node | None]:
    def fuse(node: Node, x: Node) -> Node | None:
        return x.derive("activation", x, op_type=op_type, **attributes) if is_float(x) else None

    return fuse


def _fuse_leaky_relu(node: Node, x: Node, slope: Node) -> Node | None:
    return None if math.isnan(alpha := get_scalar(slope)) else _fuse_activation("LeakyRelu", alpha=alpha)(node, x)


def _fuse_silu(node: Node, x: Node) -> Node:
    return node.derive("mul", x, x.derive("activation", x, op_type="Sigmoid"))


def _fuse_average_pooling(node: Node, x: Node, divisor: Node) -> Node | None:
    pool = x.inputs[0] if x.op == "transpose" else x
    if pool.params.get("op_type") != "SumPool" or get_scalar(divisor) != math.prod(pool.params["kernel_shape"]):
        return None
    pool = dataclasses.replace(pool, params=pool.params | {"op_type": "AveragePool"})
    return transpose(pool, x.params["permutation"]) if x.op == "transpose" else pool


def _make_softmax_patterns(maximum: Pattern) -> list[Pattern]:
    exponential = ("@", "exponential", ("exp", ("sub", "x", ("@", "shift", ("reshape", maximum)))))
    divisor = ("@", "divisor", ("reshape", ("@", "sum", ("reduce_sum", "exponential"))))
    # The second is attention that normalises after the product with the values.
    return [("div", exponential, divisor), ("div", ("matmul", exponential, "value"), divisor)]


_MAXIMUM = ("@", "maximum", ("reduce_max", "x"))
_MEAN = ("@", "mean", ("div", ("@", "sum", ("reduce_sum", "x")), "count"))
_CENTERED = ("sub", "x", ("@", "shift", ("reshape", _MEAN)))
_MEAN_SQUARE = ("div", ("@", "square_sum", ("reduce_sum", ("square", "x"))), "square_count")
_VARIANCE = ("@", "variance", ("reshape", ("max", 0.0, ("sub", _MEAN_SQUARE, ("square", "mean")))))
_INVERSE_DEVIATION = ("rsqrt", ("add", _VARIANCE, "epsilon"))
_GELU_ARGUMENT = ("mul", math.sqrt(2 / math.pi), ("add", "x", ("mul", 0.044715, ("cube", "x"))))

type PatternTable = list[tuple[Pattern, Callable[..., Node | None]]]

ACTIVATION_PATTERNS: PatternTable = [
    (("max", "x", 0.0), _fuse_activation("Relu")),
    (("select_n", ("ge", "x", 0.0), ("mul", "slope", "x"), "x"), _fuse_leaky_relu),
    (("mul", "x", ("logistic", "x")), _fuse_silu),
    (("mul", ("mul", 0.5, "x"), ("erfc", ("mul", ("neg", "x"), math.sqrt(0.5)))), _fuse_activation("Gelu")),
    (("mul", "x", ("mul", 0.5, ("add", 1.0, ("tanh", _GELU_ARGUMENT)))), _fuse_activation("Gelu", approximate="tanh")),
]
NORMALIZATION_PATTERNS: PatternTable = [
    (("mul", _CENTERED, ("mul", _INVERSE_DEVIATION, "scale")), _fuse_layer_norm),
    (("mul", _CENTERED, _INVERSE_DEVIATION), _fuse_layer_norm),
    (("div", "x", "divisor"), _fuse_average_pooling),
    *((pattern, _fuse_softmax) for pattern in _make_softmax_patterns(_MAXIMUM)),
    *((pattern, _fuse_softmax) for pattern in _make_softmax_patterns(("max", -math.inf, _MAXIMUM))),
]


def fuse_patterns(patterns: PatternTable, node: Node, use_counts: UseCounts) -> Node | None:
    """Given `patterns`, the `Rule` that applies the first one that matches."""
    for pattern, fuse in patterns:
        for captures in match_pattern(pattern, node, {}):
            if (fused := fuse(node, **captures)) and fused.shape == node.shape:
                return fused
    return None


def _get_channel_vector(constant: Node, like: Node, axis: int) -> np.ndarray | None:
    """Returns the values of a constant that, broadcast to the shape of `like`, varies along `axis` alone."""
    if constant.op != "constant" or not isinstance(channel_count := like.shape[axis], int):
        return None
    shape = (1,) * (like.ndim - constant.ndim) + constant.shape
    return np.broadcast_to(constant.value.reshape(-1), channel_count) if constant.value.size == shape[axis] else None


def _get_split_channel_vector(constant: Node, like: Node, channel_count: int) -> np.ndarray | None:
    """`_get_channel_vector` for channels that a reshape has split over the last axes of `like`, such as heads."""
    start = next((axis for axis in range(like.ndim) if math.prod(like.shape[axis:]) == channel_count), None)
    if start is None or constant.op != "constant" or math.prod(constant.shape[:start]) != 1:
        return None
    return np.broadcast_to(constant.value.reshape(constant.shape[start:]), like.shape[start:]).ravel()


def fold_affine(node: Node, use_counts: UseCounts) -> Node | None:
    """The `Rule` that folds biases, BatchNorm and other per-channel constants into the layer before them."""
    if node.op not in ("add", "sub", "mul"):
        return None
    x, constant = node.inputs[::-1] if node.op != "sub" and node.inputs[0].op == "constant" else node.inputs
    layer = x.inputs[0] if x.op in ("reshape", "transpose") else x
    if layer.op not in AFFINE_CHANNEL_AXES or max(use_counts[x], use_counts[layer]) > 1 or x.shape != node.shape:
        return None
    axis = AFFINE_CHANNEL_AXES[layer.op] % layer.ndim
    if x.op == "reshape":
        vector = _get_split_channel_vector(constant, x, layer.shape[-1]) if axis == layer.ndim - 1 else None
    else:
        vector = _get_channel_vector(constant, x, x.params["permutation"].index(axis) if x.op == "transpose" else axis)
    if vector is None or any(kernel.op != "constant" for kernel in layer.inputs[1:]):
        return None
    inputs, params, bias = layer.inputs, dict(layer.params), layer.params["bias"]
    if node.op != "mul":
        params["bias"] = (-vector if node.op == "sub" else vector) + (0 if bias is None else bias)
    elif not np.isfinite(vector).all():
        return None
    else:
        params["bias"] = None if bias is None else bias * vector
        if layer.op == "conv":
            inputs = (inputs[0], make_constant((inputs[1].value.T * vector).T))
        else:
            params["kernel"] = params["kernel"] * vector
    layer = dataclasses.replace(layer, inputs=inputs, params=params)
    return transpose(layer, x.params["permutation"]) if x.op == "transpose" else reshape(layer, x.shape)


def _is_bilinear(kernel: np.ndarray) -> bool:
    source, target = kernel.shape
    return np.allclose(kernel, cv2.resize(np.eye(source), (target, source)), rtol=0, atol=2e-5)


def _is_average(kernel: np.ndarray) -> bool:
    window, remainder = divmod(len(kernel), kernel.shape[1])
    return not remainder and np.allclose(kernel * window, np.eye(kernel.shape[1]).repeat(window, axis=0))


def fuse_resampling(node: Node, use_counts: UseCounts) -> Node | None:
    """The `Rule` that recognises bilinear resizing and average pooling in products over two axes of a 4-D array."""
    captures = next(match_pattern(("linear", ("@", "rows", ("transpose", ("linear", "x")))), node, {}), None)
    if captures is None or node.ndim != 4 or not is_float(node):
        return None
    permutation, layers = captures["rows"].params["permutation"], (captures["rows"].inputs[0], node)
    if permutation[-1] == 3 or any(layer.params["bias"] is not None for layer in layers):
        return None
    # `order` moves the two resampled axes to the end, in the order that they have in the untransposed map.
    source_axes = captures["x"].params["permutation"] if captures["x"].op == "transpose" else range(4)
    order = sorted(range(4), key=lambda axis: (axis in (3, permutation[-1]), source_axes[axis]))
    x, output_order = transpose(captures["x"], order), [permutation.index(axis) for axis in order]
    shape, kernels = [node.shape[axis] for axis in output_order], [layer.params["kernel"] for layer in layers]
    if all(map(_is_bilinear, kernels)):
        y = node.derive("resize", x, shape=shape)
    elif all(map(_is_average, kernels)):
        window = [x.shape[axis] // shape[axis] for axis in (2, 3)]
        y = node.derive("pool", x, shape=shape, op_type="AveragePool", kernel_shape=window, strides=window)
    else:
        return None
    return transpose(y, invert_permutation(output_order))
