"""Recognises multi-head attention, however a network splits its heads, and rewrites it on arrays [B, H, N, D].

ONNX's Attention operator is not used, because it needs opset 23.
"""

import math

import numpy as np

from sod_jax.exporting.onnx.fusion import get_scalar, match_pattern
from sod_jax.exporting.onnx.graph import Node, UseCounts, reshape, transpose

WEIGHTS_PATTERN = ("@", "weights", ("softmax", ("matmul", "query", "key")))
PROBE_BATCH_SIZE = 2


def _get_probe_shape(node: Node, batch_size: object) -> list[int] | None:
    """Returns the node's shape at `PROBE_BATCH_SIZE`, if each dimension is constant or a multiple of `batch_size`."""
    sides = [side if isinstance(side, int) else side // batch_size * PROBE_BATCH_SIZE for side in node.shape]
    is_exact = all(isinstance(side, int) or side % batch_size == 0 for side in node.shape)
    return sides if is_exact and all(isinstance(side, int) for side in sides) else None


def _find_projection(x: Node) -> Node | None:
    """Returns `x` as heads [B, H, N, D] of a dense layer of its own, if it is a scaled part of a dense layer's result.

    The rearrangements between that layer and `x` are applied to an array of indices, to see which elements arrive.
    """
    steps, scale = [], 1.0
    while x.op != "linear":
        if x.op in ("mul", "div") and (factor := get_scalar(x.inputs[1])) > 0:
            scale *= factor if x.op == "mul" else 1 / factor
        elif x.op in ("reshape", "transpose", "slice", "take"):
            steps.append(x)
        else:
            return None
        x = x.inputs[0]
    if x.ndim != 3 or isinstance(batch_size := x.shape[0], int) or not (shape := _get_probe_shape(x, batch_size)):
        return None
    indices = source_indices = np.arange(math.prod(shape)).reshape(shape)
    for step in reversed(steps):
        if (shape := _get_probe_shape(step, batch_size)) is None:
            return None
        indices = _rearrange(step, indices, shape)
        if list(indices.shape) != shape:
            return None
    head_count = math.prod(indices.shape[:-2]) // PROBE_BATCH_SIZE
    start = int(indices.flat[0])
    stop = start + head_count * indices.shape[-1]
    if indices.ndim < 3 or stop > x.shape[2] or indices.size != source_indices[..., start:stop].size:
        return None
    expected = source_indices[..., start:stop].reshape(PROBE_BATCH_SIZE, x.shape[1], head_count, -1).swapaxes(1, 2)
    if not np.array_equal(indices.ravel(), expected.ravel()) or indices.shape[-2] != x.shape[1]:
        return None
    # Three layers are faster than one whose result is copied into three arrays.
    weights = {name: None if array is None else scale * array[..., start:stop] for name, array in x.params.items()}
    tokens = x.derive("linear", *x.inputs, shape=(*x.shape[:2], stop - start), **weights)
    return transpose(reshape(tokens, (*x.shape[:2], head_count, indices.shape[-1])), (0, 2, 1, 3))


def _rearrange(step: Node, indices: np.ndarray, shape: list[int]) -> np.ndarray:
    match step.op:
        case "reshape":
            return indices.reshape(shape)
        case "transpose":
            return indices.transpose(step.params["permutation"])
        case "take":
            return indices.take(step.params["indices"], step.params["axis"], mode="clip")
    bounds = zip(step.params["start_indices"], step.params["strides"] or [1] * step.ndim, shape, strict=True)
    # A symbolic start gives an empty slice, which matches no head.
    return indices[tuple(slice(i, i + n * k, k) if isinstance(i, int) else slice(0) for i, k, n in bounds)]


def fuse_attention(node: Node, use_counts: UseCounts) -> Node | None:
    """The `Rule` that gives the query, key and value a dense layer each, which includes any scale."""
    if node.op != "matmul":
        return None
    # `einsum` may compute the product as the transpose of value^T weights^T.
    swapped = node.derive("matmul", *map(_transpose_matrices, node.inputs[::-1]), shape=_transpose_matrices(node).shape)
    return _fuse_product(node) or ((fused := _fuse_product(swapped)) and _transpose_matrices(fused))


def _transpose_matrices(x: Node) -> Node:
    return transpose(x, [*range(x.ndim - 2), x.ndim - 1, x.ndim - 2])


def _fuse_product(node: Node) -> Node | None:
    captures = next(match_pattern(("matmul", WEIGHTS_PATTERN, "value"), node, {}), None)
    if captures is None or captures["weights"].params["axis"] != node.ndim - 1:
        return None
    query, key, value = map(
        _find_projection, (captures["query"], _transpose_matrices(captures["key"]), captures["value"])
    )
    if not (query and key and value):
        return None
    logits = node.derive("matmul", query, _transpose_matrices(key), shape=(*query.shape[:3], key.shape[2]))
    weights = logits.derive("softmax", logits, axis=3)
    return reshape(node.derive("matmul", weights, value, shape=(*query.shape[:3], value.shape[3])), node.shape)
