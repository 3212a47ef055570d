"""2-D convolution, and mathematically equivalent implementations that are faster on some platforms."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from sod_jax.arithmetic import ceil_div
from sod_jax.nn import depthwise, winograd
from sod_jax.nn.depthwise import Padding
from sod_jax.nn.kernel_selection import is_kernel_target
from sod_jax.nn.matmul import contract_rows, multiply, multiply_transposed
from sod_jax.nn.resample import pixel_unshuffle

# `kernel_cache(key, compute)` returns the cached kernel transform for `key`, or `compute()` on a cache miss.
type KernelCache = Callable[[str, Callable[[], Any]], Any]


def compute_uncached(_key: str, compute: Callable[[], Any]) -> Any:
    return compute()


def conv2d(
    x: jax.Array,
    kernel: jax.Array,
    stride: int = 1,
    kernel_cache: KernelCache = compute_uncached,
    padding: Padding | None = None,
) -> jax.Array:
    """Correlates x [B, H, W, C] with kernel [K, K, C, D], or each channel with its own of a kernel [K, K, 1, C].

    `padding` counts the zeros before and after the rows and the columns. By default it is (K - 1) // 2 on every side.
    """
    size = kernel.shape[0]
    pad = (size - 1) // 2
    padding = padding or ((pad, pad),) * 2
    is_symmetric = padding == ((pad, pad),) * 2
    if kernel.shape[2] != x.shape[3]:
        if is_kernel_target("cpu", "training"):
            return depthwise.correlate_with_custom_vjp(x, kernel, stride, padding)
        return (
            depthwise.correlate(x, kernel, stride, padding)
            if is_kernel_target("cpu")
            else _conv_direct(x, kernel, padding, stride)
        )
    if size == 1 and is_symmetric:
        return _conv_pointwise(x[:, ::stride, ::stride], kernel[0, 0])
    if size > 7 and size % 2 and stride == 1 and is_symmetric:
        return _conv_by_kernel_rows(x, kernel, kernel_cache)
    if is_kernel_target("gpu", "training"):
        # cuDNN returns the kernel's gradient transposed. If XLA fuses that transposition into the optimiser's update,
        # the update cannot run in place, and it copies the parameters and both of Adam's moments.
        kernel = materialize_gradient(kernel.ravel()).reshape(kernel.shape)
    if stride > 1 and is_kernel_target("cpu", None if size == stride else "training"):
        return _conv_space_to_depth(x, kernel, padding, stride)
    if not is_kernel_target("cpu") or stride > 1:
        return _conv_direct(x, kernel, padding, stride)
    if not is_symmetric:
        x, pad = jnp.pad(x, ((0, 0), *padding, (0, 0))), 0
    if is_kernel_target("cpu", "training"):
        return _conv_with_custom_vjp(x, kernel, pad)
    return _dispatch_conv(x, kernel, pad, kernel_cache)


def _conv_direct(x: jax.Array, kernel: jax.Array, padding: Padding, stride: int = 1) -> jax.Array:
    options: dict[str, Any] = {
        "dimension_numbers": ("NHWC", "HWIO", "NHWC"),
        "feature_group_count": x.shape[3] // kernel.shape[2],
    }
    return lax.conv_general_dilated(x, kernel, (stride, stride), padding, **options)


@jax.custom_vjp
def materialize_gradient[T](tree: T) -> T:
    """Returns `tree`. In the backward pass, XLA writes each leaf's gradient to memory and fuses nothing across it."""
    return tree


materialize_gradient.defvjp(lambda tree: (tree, None), lambda _, gradient: (lax.optimization_barrier(gradient),))


def _conv_pointwise(x: jax.Array, matrix: jax.Array) -> jax.Array:
    return multiply(x.reshape(-1, x.shape[-1]), matrix).reshape(*x.shape[:-1], -1)


def _conv_by_kernel_rows(x: jax.Array, kernel: jax.Array, kernel_cache: KernelCache) -> jax.Array:
    """Computes one matrix product for each row of a large kernel, over only the rows of x that it overlaps.

    This skips half of the products of a 13x13 kernel on a 7x7 map, for which XLA's CPU backend has only a naive loop.
    """
    _, height, width, _ = x.shape
    pad = kernel.shape[0] // 2
    row_pad, column_pad = min(pad, height - 1), min(pad, width - 1)
    kernel = kernel[pad - row_pad : pad + row_pad + 1, pad - column_pad : pad + column_pad + 1]
    rows = kernel_cache(
        f"rows{row_pad}x{column_pad}", lambda: [row.reshape(-1, row.shape[-1]).T for row in jnp.unstack(kernel)]
    )
    x = jnp.pad(x.swapaxes(0, 1), ((0, 0), (0, 0), (column_pad, column_pad), (0, 0)))
    columns = jnp.concatenate([x[:, :, j : j + width] for j in range(2 * column_pad + 1)], axis=-1)
    y = jnp.zeros(())
    for shift, row in enumerate(rows, start=-row_pad):
        overlap = columns[max(shift, 0) : height + min(shift, 0)]
        product = multiply_transposed(overlap.reshape(-1, overlap.shape[-1]), row).reshape(*overlap.shape[:-1], -1)
        y += jnp.pad(product, ((max(-shift, 0), max(shift, 0)), (0, 0), (0, 0), (0, 0)))
    return y.astype(x.dtype).swapaxes(0, 1)


def _should_use_winograd(x: jax.Array, kernel: jax.Array, pad: int) -> bool:
    """Returns whether the saved products outweigh the transforms, which also need float32's precision."""
    size, _, channels, features = kernel.shape
    is_large = min(channels, features) >= 64 and x.size // channels >= 14 * 14
    return size == 3 and pad == 1 and x.dtype == jnp.float32 and is_large


def _dispatch_conv(
    x: jax.Array, kernel: jax.Array, pad: int, kernel_cache: KernelCache = compute_uncached
) -> jax.Array:
    if _should_use_winograd(x, kernel, pad):
        return winograd.conv3x3(x, kernel_cache("winograd", lambda: winograd.transform_kernel(kernel)))
    return _conv_direct(x, kernel, ((pad, pad),) * 2)


def _conv_space_to_depth(x: jax.Array, kernel: jax.Array, padding: Padding, stride: int) -> jax.Array:
    """A convolution of stride s is one of stride 1 and 1 / s of the size, over the s * s phases of the pixel grid."""
    size = kernel.shape[0]
    taps = ceil_div(size, stride)
    edges = [
        (before, stride * ((side + before + after - size) // stride + taps) - side - before, 0)
        for side, (before, after) in zip(x.shape[1:3], padding, strict=True)
    ]
    x = lax.pad(x, jnp.zeros((), x.dtype), [(0, 0, 0), *edges, (0, 0, 0)])
    channels = x.shape[3]
    x = pixel_unshuffle(x, stride)
    kernel = jnp.pad(kernel, ((0, -size % stride), (0, -size % stride), (0, 0), (0, 0)))
    kernel = (
        kernel.reshape(taps, stride, taps, stride * channels, -1).swapaxes(1, 2).reshape(taps, taps, x.shape[3], -1)
    )
    return _conv_pointwise(x, kernel[0, 0]) if taps == 1 else _conv_with_custom_vjp(x, kernel, 0)


@functools.partial(jax.custom_vjp, nondiff_argnums=(2,))
def _conv_with_custom_vjp(x: jax.Array, kernel: jax.Array, pad: int) -> jax.Array:
    return _dispatch_conv(x, kernel, pad)


def _compute_conv_gradients(
    pad: int, inputs: tuple[jax.Array, jax.Array], dy: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """Computes both gradients with ops that have fast CPU kernels, unlike those that autodiff generates.

    dx is the convolution of dy with the flipped, transposed kernel. dkernel[i, j] = sum over pixels p of
    x[p + (i, j)] dy[p]^T = sum over p of x[p + (0, j)] dy[p - (i, 0)]^T: one product of K column shifts of x
    with K row shifts of dy, instead of K * K shifts of x.
    """
    x, kernel = inputs
    size, _, channels, features = kernel.shape
    gradient_pad = size - 1 - pad
    # Without the barrier XLA folds the flip back into the slow form.
    dx = _dispatch_conv(dy, lax.optimization_barrier(kernel[::-1, ::-1].swapaxes(2, 3)), gradient_pad)
    if _should_use_winograd(x, kernel, pad):
        return dx, winograd.compute_kernel_gradient(x, dy)

    height, width, no_pad = x.shape[1], dy.shape[2], (0, 0)
    x, dy = (
        jnp.pad(x, (no_pad, no_pad, (pad, pad), no_pad)),
        jnp.pad(dy, (no_pad, (gradient_pad, gradient_pad), no_pad, no_pad)),
    )
    columns = jnp.concatenate([x[:, :, j : j + width] for j in range(size)], axis=-1)
    rows = jnp.concatenate([dy[:, i : i + height] for i in reversed(range(size))], axis=-1)
    dkernel = contract_rows(columns.reshape(-1, size * channels), rows.reshape(-1, size * features))
    return dx, dkernel.reshape(size, channels, size, features).transpose(2, 0, 1, 3)


_conv_with_custom_vjp.defvjp(
    lambda x, kernel, pad: (_dispatch_conv(x, kernel, pad), (x, kernel)), _compute_conv_gradients
)
