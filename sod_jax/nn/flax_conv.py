"""Gives Flax's own convolution layers this package's kernels."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import lax

from sod_jax.nn.conv import get_cached_kernel
from sod_jax.nn.conv_ops import KernelCache, compute_uncached, conv2d
from sod_jax.nn.kernel_selection import has_kernel_target

NHWC = lax.ConvDimensionNumbers((0, 3, 1, 2), (3, 2, 0, 1), (0, 3, 1, 2))


def conv_general_dilated(
    lhs: jax.Array,
    rhs: jax.Array,
    window_strides: Sequence[int],
    padding: Any,
    *,
    kernel_cache: KernelCache = compute_uncached,
    **options: Any,
) -> jax.Array:
    """Computes `jax.lax.conv_general_dilated`, with the kernels that `tuned_for` selects where one applies.

    It is the `conv_general_dilated` argument of an `nnx.Conv` outside this package's commands. The kernels cover
    square 2-D convolutions, dense or depthwise, without dilation or a `precision`.
    """
    dilations = [*(options.get("lhs_dilation") or ()), *(options.get("rhs_dilation") or ())]
    group_count, dimension_numbers = options.get("feature_group_count", 1), options.get("dimension_numbers")
    is_supported = (
        has_kernel_target()
        and lhs.dtype == rhs.dtype in (jnp.float32, jnp.bfloat16)
        and dimension_numbers == NHWC
        and rhs.shape[0] == rhs.shape[1]
        and window_strides[0] == window_strides[1]
        and set(dilations) <= {1}
        and (group_count == 1 or group_count == lhs.shape[3] == rhs.shape[3])
        and options.get("batch_group_count", 1) == 1
        and options.get("precision") is None
        and options.get("preferred_element_type") is None
    )
    if is_supported:
        if isinstance(padding, str):
            padding = lax.padtype_to_pads(lhs.shape[1:3], rhs.shape[:2], window_strides, padding)
        pads = tuple((int(before), int(after)) for before, after in padding)
        if all(min(pad) >= 0 and side + sum(pad) >= len(rhs) for side, pad in zip(lhs.shape[1:3], pads, strict=True)):
            return conv2d(lhs, rhs, window_strides[0], kernel_cache, pads)
    return lax.conv_general_dilated(lhs, rhs, window_strides, padding, **options)


def intercept_linen_conv(call: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
    """An interceptor that gives `conv_general_dilated` to each `linen.Conv` without a function of its own."""
    module = context.module
    if not isinstance(module, nn.Conv) or context.method_name != "__call__" or module.conv_general_dilated:
        return call(*args, **kwargs)
    kernel_cache = functools.partial(get_cached_kernel, module)
    object.__setattr__(
        module, "conv_general_dilated", functools.partial(conv_general_dilated, kernel_cache=kernel_cache)
    )
    try:
        return call(*args, **kwargs)
    finally:
        object.__setattr__(module, "conv_general_dilated", None)
