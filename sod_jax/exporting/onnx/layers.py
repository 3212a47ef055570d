"""Emits the nodes that hold weights or need a particular layout: convolutions, products, pooling and norms."""

from typing import Any

import numpy as np

from sod_jax.exporting.onnx import quantization
from sod_jax.exporting.onnx.builder import GraphBuilder, Tensor
from sod_jax.exporting.onnx.graph import Node


def _get_bias(node: Node) -> list[np.ndarray]:
    return [] if node.params["bias"] is None else [node.params["bias"]]


def emit_convolution(builder: GraphBuilder, node: Node, x: Node, kernel: Node) -> str:
    params = node.params
    if max(params["lhs_dilation"]) > 1:
        return _emit_transposed_convolution(builder, node, x, kernel)
    return builder.emit(
        "Conv",
        builder.get_name(x),
        quantization.emit_kernel(builder, kernel.value) if kernel.op == "constant" else builder.get_name(kernel),
        *_get_bias(node),
        kernel_shape=kernel.shape[2:],
        strides=params["window_strides"],
        dilations=params["rhs_dilation"],
        pads=np.transpose(params["padding"]).ravel().tolist(),
        group=params["feature_group_count"],
    )


def _emit_transposed_convolution(builder: GraphBuilder, node: Node, x: Node, kernel: Node) -> str:
    spatial_axes, params = tuple(range(2, x.ndim)), node.params
    if kernel.op == "constant":
        weights = quantization.emit_kernel(builder, np.flip(kernel.value, spatial_axes).swapaxes(0, 1))
    else:
        weights = emit_flip(builder, builder.get_name(kernel, (1, 0, *spatial_axes)), spatial_axes)
    # ConvTranspose's pads crop the full result. Where JAX pads the input by more, the result is extended with zeros.
    crops = (np.array(kernel.shape[2:]) - 1) * params["rhs_dilation"] - np.transpose(params["padding"])
    attributes = {"strides": params["lhs_dilation"], "dilations": params["rhs_dilation"]}
    y = builder.emit("ConvTranspose", builder.get_name(x), weights, pads=crops.clip(0).ravel().tolist(), **attributes)
    if crops.min() < 0:
        y = builder.emit("Pad", y, np.pad((-crops).clip(0), ((0, 0), (2, 0))).ravel())
    for bias in _get_bias(node):
        y = builder.emit("Add", y, bias.reshape(-1, *[1] * len(spatial_axes)))
    return y


def emit_flip(builder: GraphBuilder, name: str, axes: Any) -> str:
    return builder.emit("Slice", name, [-1] * len(axes), [np.iinfo(np.int64).min] * len(axes), axes, [-1] * len(axes))


def emit_linear(builder: GraphBuilder, node: Node, x: Node) -> Tensor:
    """Emits a 1x1 Conv on a channels-first map, and otherwise a MatMul."""
    kernel, layout, last_axis = node.params["kernel"], builder.get_layout(x), x.ndim - 1
    if x.ndim == 4 and layout[1] == last_axis and np.issubdtype(node.dtype, np.floating):
        weights = quantization.emit_kernel(builder, kernel.T[:, :, None, None])
        return Tensor(builder.emit("Conv", builder.get_name(x, layout), weights, *_get_bias(node)), layout)
    if x.ndim == 4 and layout[2] == last_axis and not _get_bias(node):
        return Tensor(builder.emit("MatMul", kernel.T, builder.get_name(x, layout)), layout)
    layout = (*(axis for axis in layout if axis != last_axis), last_axis)
    y = quantization.emit_product(builder, builder.get_name(x, layout), kernel, is_normalized=x.op == "layer_norm")
    for bias in _get_bias(node):
        y = builder.emit("Add", y, bias)
    return Tensor(y, layout)


def emit_layer_norm(builder: GraphBuilder, node: Node, x: Node) -> str:
    inputs = (builder.get_name(x), node.params["kernel"], *_get_bias(node))
    return builder.emit("LayerNormalization", *inputs, epsilon=node.params["epsilon"])


def emit_pooling(builder: GraphBuilder, node: Node, x: Node) -> str:
    attributes = {name: value for name, value in node.params.items() if name not in ("op_type", "shape")}
    if set(attributes.get("dilations", ())) == {1}:
        del attributes["dilations"]
    if node.params["op_type"] == "SumPool":  # ONNX has none, and a rescaled mean is inexact even for counts.
        maps = builder.emit_reshape(builder.get_name(x), (x.shape[0] * x.shape[1], 1, *x.shape[2:]))
        kernel = np.ones((1, 1, *attributes["kernel_shape"]), np.float32)
        return builder.emit_reshape(builder.emit("Conv", maps, kernel, **attributes), node.shape)
    if node.params["op_type"] == "AveragePool":
        attributes["count_include_pad"] = 1
    name = builder.get_name(x)
    while x.op in ("transpose", "reshape"):
        x = x.inputs[0]
    if x.op == "pad":  # Without this identity, ONNX Runtime 1.22 merges the two and rejects large padding.
        name = builder.emit("Max", name)
    return builder.emit(node.params["op_type"], name, **attributes)


def emit_resize(builder: GraphBuilder, node: Node, x: Node) -> str:
    sides = list(zip(node.shape[2:], x.shape[2:], strict=True))
    # ONNX Runtime's fastest kernel needs scales, which are exact only for whole factors.
    if all(target % source == 0 for target, source in sides):
        arguments: list[Any] = [np.float32([1, 1, *(target // source for target, source in sides)])]
    else:
        arguments = ["", builder.emit_shape(node.shape)]
    return builder.emit("Resize", builder.get_name(x), "", *arguments, mode="linear")
