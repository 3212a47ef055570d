"""Emits weights, in int8 if the builder asks for it. No calibration data is needed."""

import numpy as np

from sod_jax.exporting.onnx.builder import GraphBuilder

MIN_QUANTIZED_SIZE = 4096
# Without VNNI, x86 kernels sum two products of uint8 and int8 in a saturating int16. These weights cannot overflow it.
PRODUCT_WEIGHT_LIMIT = 64
STORED_WEIGHT_LIMIT = 127


def _should_quantize(builder: GraphBuilder, weights: np.ndarray) -> bool:
    """Small arrays stay in float32, and so do sparse ones, which are interpolation matrices."""
    is_large = weights.dtype == np.float32 and weights.size >= MIN_QUANTIZED_SIZE
    return builder.int8 and is_large and int(np.count_nonzero(weights)) > weights.size / 2


def _quantize_rows(weights: np.ndarray, limit: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns int8 values within `limit`, and one scale for each index of the first axis."""
    peaks = np.abs(weights).max(axis=tuple(range(1, weights.ndim)), keepdims=True)
    scales = np.where(peaks > 0, peaks / limit, 1)
    return np.rint(weights / scales).astype(np.int8), scales


def emit_kernel(builder: GraphBuilder, kernel: np.ndarray) -> str:
    """Returns a float32 convolution kernel. If it is stored in int8, runtimes expand it when they load the model."""
    if not _should_quantize(builder, kernel):
        return builder.add_constant(kernel)
    values, scales = _quantize_rows(kernel, STORED_WEIGHT_LIMIT)
    return builder.emit("Mul", builder.emit_cast(builder.add_constant(values), np.float32), scales)


def emit_product(builder: GraphBuilder, x: str, kernel: np.ndarray, *, is_normalized: bool) -> str:
    """Returns x [..., K] times kernel [K, M]. `is_normalized` says that the rows of `x` have similar magnitudes."""
    if not _should_quantize(builder, kernel):
        return builder.emit("MatMul", x, kernel)
    if not is_normalized:  # One scale serves the whole input, so a few large tokens would round all others to 0.
        negative_peaks = builder.emit("Neg", builder.emit("ReduceMin", x, [-1]))
        peaks = builder.emit("Max", builder.emit("ReduceMax", x, [-1]), negative_peaks, np.finfo(np.float32).tiny)
        return builder.emit(
            "Mul", emit_product(builder, builder.emit("Div", x, peaks), kernel, is_normalized=True), peaks
        )
    values, scales = _quantize_rows(kernel.T, PRODUCT_WEIGHT_LIMIT)
    quantized, scale, zero_point = builder.emit_once("DynamicQuantizeLinear", x, 3)
    product = builder.emit_cast(builder.emit("MatMulInteger", quantized, values.T, zero_point), np.float32)
    return builder.emit("Mul", product, builder.emit("Mul", scale, scales.ravel()))
