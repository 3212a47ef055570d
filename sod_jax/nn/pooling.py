"""Max pooling, with gradients that avoid XLA's select-and-scatter."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from sod_jax.nn.kernel_selection import is_kernel_target


def max_pool(x: jax.Array, window: int = 2) -> jax.Array:
    """Takes maxima at stride 2. The gradient goes to the first maximum of each window, as in PyTorch.

    Args:
        x: [B, H, W, C].
        window: 2 for VGG's 2x2 windows, or 3 for ResNet's 3x3 windows with a padding of 1.

    Returns:
        [B, H / 2, W / 2, C], rounded down for a window of 2 and up for a window of 3.
    """
    if is_kernel_target("cpu", "training"):
        return _max_pool_with_elementwise_gradient(x, window)
    if is_kernel_target("gpu", "training") and window == 2:
        return _max_pool_with_indices(x[:, : x.shape[1] // 2 * 2, : x.shape[2] // 2 * 2])
    return _max_pool_direct(x, window)


def _get_padding(window: int) -> tuple[tuple[int, int], ...]:
    pad = ((window - 1) // 2,) * 2
    return (0, 0), pad, pad, (0, 0)


def _max_pool_direct(x: jax.Array, window: int) -> jax.Array:
    return lax.reduce_window(x, -np.inf, lax.max, (1, window, window, 1), (1, 2, 2, 1), _get_padding(window))


@functools.partial(jax.custom_vjp, nondiff_argnums=(1,))
def _max_pool_with_elementwise_gradient(x: jax.Array, window: int) -> jax.Array:
    """For CPUs, where select-and-scatter runs on one thread."""
    return _max_pool_direct(x, window)


def _pool_and_save_values(x: jax.Array, window: int) -> tuple[jax.Array, tuple[jax.Array, jax.Array]]:
    y = _max_pool_direct(x, window)
    return y, (x, y)


def _unpool_by_values(window: int, residuals: tuple[jax.Array, jax.Array], dy: jax.Array) -> tuple[jax.Array]:
    x, y = residuals
    batch, height, width, channels = y.shape
    padded = jnp.pad(x, _get_padding(window), constant_values=-np.inf)
    overlap = (window - 1) // 2
    # phases[a][b] accumulates the gradient of the padded pixels (2i + a, 2j + b).
    phases = [[jnp.zeros((), dy.dtype)] * 2 for _ in range(2)]
    is_assigned = jnp.zeros(y.shape, bool)
    for i, j in np.ndindex(window, window):
        is_max = padded[:, i : i + 2 * height - 1 : 2, j : j + 2 * width - 1 : 2] == y
        shift = ((0, 0), (i // 2, overlap - i // 2), (j // 2, overlap - j // 2), (0, 0))
        phases[i % 2][j % 2] += jnp.pad(jnp.where(is_max & ~is_assigned, dy, 0), shift)
        is_assigned |= is_max
    dx = jnp.stack([jnp.stack(row, axis=3) for row in phases], axis=2)
    dx = dx.reshape(batch, 2 * (height + overlap), 2 * (width + overlap), channels)
    edges = [(-overlap, x.shape[axis] + overlap - dx.shape[axis], 0) for axis in (1, 2)]
    return (lax.pad(dx, jnp.zeros((), dx.dtype), [(0, 0, 0), *edges, (0, 0, 0)]),)


_max_pool_with_elementwise_gradient.defvjp(_pool_and_save_values, _unpool_by_values)


@jax.custom_vjp
def _max_pool_with_indices(x: jax.Array) -> jax.Array:
    """For GPUs, where select-and-scatter writes four int32 coordinates for each window. This saves one int8."""
    return _max_pool_direct(x, 2)


def _pool_and_save_indices(x: jax.Array) -> tuple[jax.Array, jax.Array]:
    batch, height, width, channels = x.shape
    windows = x.reshape(batch, height // 2, 2, width // 2, 2, channels)
    y, indices = windows[:, :, 0, :, 0], jnp.zeros((), jnp.int8)
    for index in (1, 2, 3):
        candidate = windows[:, :, index // 2, :, index % 2]
        y, indices = jnp.maximum(y, candidate), jnp.where(candidate > y, index, indices)
    return lax.optimization_barrier((y, indices))  # One kernel then computes both, and reads x once.


def _unpool_by_indices(indices: jax.Array, dy: jax.Array) -> tuple[jax.Array]:
    batch, height, width, channels = dy.shape
    is_max = indices[:, :, None, :, None] == np.arange(4, dtype=np.int8).reshape(2, 1, 2, 1)
    return (jnp.where(is_max, dy[:, :, None, :, None], 0).reshape(batch, 2 * height, 2 * width, channels),)


_max_pool_with_indices.defvjp(_pool_and_save_indices, _unpool_by_indices)
