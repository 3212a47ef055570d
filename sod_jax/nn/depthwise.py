"""Depthwise convolution as sums of shifted slices, for CPUs, where XLA's grouped convolution is a naive loop.

XLA compiles each sum into one loop that is vectorised over the channels. Barriers keep it from merging a sum
into a following reduction, which would store every term. Sums are float32.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from sod_jax.arithmetic import ceil_div

type Padding = tuple[tuple[int, int], ...]

# Up to this kernel size, reading x with clamped indices is faster than making a padded copy of it.
MAX_GATHERED_SIZE = 3


class _PaddedMap:
    """A map [B, H, W, C] with zero padding, or cropped by negative counts, from which strided blocks are read."""

    def __init__(self, x: jax.Array, padding: Padding, is_gathered: bool) -> None:
        self.is_gathered, self.padding = is_gathered, padding
        if not self.is_gathered:
            x = lax.pad(x, jnp.zeros((), x.dtype), [(0, 0, 0), *((*pair, 0) for pair in padding), (0, 0, 0)])
        self.x = lax.optimization_barrier(x)  # Otherwise every tap would recompute it.

    def read(self, top: Any, left: int, height: int, width: int, strides: tuple[int, int] = (1, 1)) -> jax.Array:
        """Returns float32 [B, height, width, C], from the padded map's pixel (top, left)."""
        batch, row_count, column_count, channels = self.x.shape
        if not self.is_gathered:
            shape = (batch, strides[0] * (height - 1) + 1, strides[1] * (width - 1) + 1, channels)
            block = lax.dynamic_slice(self.x, (0, top, left, 0), shape, allow_negative_indices=False)
            return block[:, :: strides[0], :: strides[1]].astype(jnp.float32)
        rows = strides[0] * np.arange(height)[:, None] + top - self.padding[0][0]
        columns = strides[1] * np.arange(width) + left - self.padding[1][0]
        clamped_rows, clamped_columns = jnp.clip(rows, 0, row_count - 1), columns.clip(0, column_count - 1)
        # With one index for the image and the pixel, XLA keeps the result's axes in their order.
        indices = (jnp.arange(batch)[:, None, None] * row_count + clamped_rows) * column_count + clamped_columns
        block = jnp.take(self.x.reshape(-1, channels), indices, axis=0, mode="clip")
        return block * ((rows == clamped_rows) & (columns == clamped_columns))[..., None].astype(jnp.float32)


@jax.jit(static_argnums=(2, 3), inline=True)  # Layers of one shape share a trace.
def correlate(x: jax.Array, kernel: jax.Array, stride: int, padding: Padding) -> jax.Array:
    """Returns y[p] = sum over t of padded x[stride p + t] kernel[t], for x [B, H, W, C] and kernel [K, K, 1, C]."""
    size = len(kernel)
    height, width = ((side + sum(pair) - size) // stride + 1 for side, pair in zip(x.shape[1:3], padding, strict=True))
    padded, strides = _PaddedMap(x, padding, size <= MAX_GATHERED_SIZE), (stride, stride)
    y = sum(sum(padded.read(i, j, height, width, strides) * kernel[i, j] for j in range(size)) for i in range(size))
    return lax.optimization_barrier(jnp.asarray(y, x.dtype))


def _compute_input_gradient(
    dy: jax.Array, kernel: jax.Array, stride: int, padding: Padding, shape: tuple[int, ...]
) -> jax.Array:
    """The gradient of padded x[stride p + a] is the sum over t of dy[p - t] kernel[stride t + a]."""
    taps, extra = ceil_div(len(kernel), stride), -len(kernel) % stride
    kernel = jnp.pad(kernel, ((0, extra), (0, extra), (0, 0), (0, 0)))
    kernel = lax.optimization_barrier(kernel.reshape(taps, stride, taps, stride, -1)[::-1, :, ::-1])
    starts, (top, left) = zip(*(divmod(before, stride) for before, _ in padding), strict=True)
    height, width = ceil_div(top + shape[1], stride), ceil_div(left + shape[2], stride)
    edges = zip(starts, (height, width), dy.shape[1:3], strict=True)
    dy_padding = tuple((taps - 1 - start, start + count - side) for start, count, side in edges)
    padded = _PaddedMap(dy, dy_padding, stride == 1 and taps <= MAX_GATHERED_SIZE)
    dx = sum(
        sum(padded.read(i, j, height, width)[:, :, None, :, None] * kernel[i, :, None, j] for j in range(taps))
        for i in range(taps)
    )
    dx = lax.optimization_barrier(jnp.asarray(dx, dy.dtype)).reshape(len(dy), stride * height, stride * width, -1)
    return dx[:, top : top + shape[1], left : left + shape[2]]


def _compute_kernel_gradient(x: jax.Array, dy: jax.Array, size: int, stride: int, padding: Padding) -> jax.Array:
    """dkernel[i, j] = sum over p of padded x[stride p + (i, j)] dy[p].

    XLA's reductions are slow, so the sum over the columns is unrolled, and only its small result is reduced.
    """
    _, height, width, _ = dy.shape
    padded = _PaddedMap(x, padding, size <= MAX_GATHERED_SIZE)

    def compute_row(i: jax.Array) -> jax.Array:
        products = (padded.read(i, stride * p, height, size, (stride, 1)) * dy[:, :, p, None] for p in range(width))
        return lax.optimization_barrier(jnp.asarray(sum(products))).sum(axis=(0, 1))

    return lax.map(compute_row, jnp.arange(size))[:, :, None].astype(x.dtype)


@functools.partial(jax.custom_vjp, nondiff_argnums=(2, 3))
def correlate_with_custom_vjp(x: jax.Array, kernel: jax.Array, stride: int, padding: Padding) -> jax.Array:
    """Computes `correlate`. Autodiff would pad and reduce a whole map for each tap."""
    return correlate(x, kernel, stride, padding)


@jax.jit(static_argnums=(0, 1), inline=True)
def _compute_gradients(
    stride: int, padding: Padding, inputs: tuple[jax.Array, jax.Array], dy: jax.Array
) -> tuple[jax.Array, jax.Array]:
    x, kernel = inputs
    dx = _compute_input_gradient(dy, kernel, stride, padding, x.shape)
    return dx, _compute_kernel_gradient(x, dy, len(kernel), stride, padding)


correlate_with_custom_vjp.defvjp(
    lambda x, kernel, *options: (correlate(x, kernel, *options), (x, kernel)), _compute_gradients
)
