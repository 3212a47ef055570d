"""Resizing and averaging of NHWC maps, with PyTorch's conventions."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from sod_jax.arithmetic import ceil_div
from sod_jax.nn.kernel_selection import is_kernel_target


def _apply_separable(x: jax.Array, rows: np.ndarray, columns: np.ndarray) -> jax.Array:
    """Multiplies x [B, H, W, C] by rows [H', H] along its height and by columns [W', W] along its width."""
    precision = lax.Precision.HIGHEST if x.dtype == jnp.float32 else None
    x = jnp.einsum("yh,bhwc->bywc", rows.astype(x.dtype), x, precision=precision)
    return jnp.einsum("xw,bywc->byxc", columns.astype(x.dtype), x, precision=precision)


def _make_bilinear_weights(source: int, target: int) -> np.ndarray:
    centres = np.clip((np.arange(target) + 0.5) * source / target - 0.5, 0, source - 1)
    return np.maximum(1 - np.abs(centres[:, None] - np.arange(source)), 0)


def resize(x: jax.Array, size: Sequence[int]) -> jax.Array:
    """Resizes bilinearly, with half-pixel centres and no antialiasing.

    It equals `jax.image.resize(..., "linear", antialias=False)`, but its constant weights compile faster.

    Args:
        x: [B, H, W, C].
        size: (H', W').

    Returns:
        [B, H', W', C].
    """
    if x.shape[1:3] == tuple(size):
        return x
    if is_kernel_target("gpu", "training") and tuple(size) == (2 * x.shape[1], 2 * x.shape[2]):
        return _double_size(x)
    return _apply_separable(x, _make_bilinear_weights(x.shape[1], size[0]), _make_bilinear_weights(x.shape[2], size[1]))


def _double_size(x: jax.Array) -> jax.Array:
    """Bilinear upsampling by 2 as a weighted sum of 3x3 shifts, which XLA fuses into the consumer of the result."""
    batch, height, width, channels = x.shape
    padded = jnp.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0))).astype(jnp.float32)
    row_weights, column_weights = _make_doubling_weights(height), _make_doubling_weights(width)
    y = jnp.zeros((), jnp.float32)
    for i, j in np.ndindex(3, 3):
        weights = np.multiply.outer(row_weights[i], column_weights[j])[..., None]
        y += padded[:, i : i + height, None, j : j + width, None] * weights
    return y.astype(x.dtype).reshape(batch, 2 * height, 2 * width, channels)


def _make_doubling_weights(length: int) -> np.ndarray:
    """Returns [3, length, 2]: entry (k, i, a) is the weight of input i + k - 1 in output 2 i + a."""
    matrix = np.pad(_make_bilinear_weights(length, 2 * length), ((0, 0), (1, 1))).reshape(length, 2, length + 2)
    return np.float32([matrix.diagonal(k, 0, 2).T for k in range(3)])


def resize_bicubic(x: jax.Array, size: Sequence[int]) -> jax.Array:
    """Like `resize`, with PyTorch's cubic kernel."""
    return jax.image.resize(x, (x.shape[0], *size, x.shape[3]), jax.image.ResizeMethod.CUBIC_PYTORCH, antialias=False)


def pixel_shuffle(x: jax.Array, factor: int) -> jax.Array:
    """Rearranges channels into pixels: [B, H, W, factor * factor * C] to [B, factor * H, factor * W, C]."""
    batch, height, width, _ = x.shape
    return (
        x.reshape(batch, height, width, factor, -1).swapaxes(2, 3).reshape(batch, factor * height, factor * width, -1)
    )


def pixel_unshuffle(x: jax.Array, factor: int) -> jax.Array:
    """The inverse of `pixel_shuffle`."""
    batch, height, width = x.shape[0], x.shape[1] // factor, x.shape[2] // factor
    return x.reshape(batch, height, factor, width, -1).swapaxes(2, 3).reshape(batch, height, width, -1)


def _make_window_weights(source: int, window: int) -> np.ndarray:
    mask = np.arange(source) // window == np.arange(ceil_div(source, window))[:, None]
    return mask / mask.sum(axis=1, keepdims=True)


def avg_pool(x: jax.Array, window: int) -> jax.Array:
    """Averages x [B, H, W, C] over square windows at stride `window`. A partial window at an edge is kept."""
    return _apply_separable(x, _make_window_weights(x.shape[1], window), _make_window_weights(x.shape[2], window))


def adaptive_avg_pool(x: jax.Array, size: int) -> jax.Array:
    """Averages x [B, H, W, C] to [B, size, size, C], over PyTorch's windows, which may overlap."""

    def make_weights(source: int) -> np.ndarray:
        edges, pixels = np.arange(size + 1)[:, None] * source / size, np.arange(source)
        mask = (pixels >= np.floor(edges[:-1])) & (pixels < edges[1:])
        return mask / mask.sum(axis=1, keepdims=True)

    return _apply_separable(x, make_weights(x.shape[1]), make_weights(x.shape[2]))


def box_blur(x: jax.Array, radius: int) -> jax.Array:
    """Averages x [B, H, W, C] over the pixels within `radius` rows and columns of each pixel."""
    masks = [np.abs(np.arange(side)[:, None] - np.arange(side)) <= radius for side in x.shape[1:3]]
    return _apply_separable(x, *(mask / mask.sum(axis=1, keepdims=True) for mask in masks))
