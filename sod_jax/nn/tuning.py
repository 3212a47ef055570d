"""The context that selects platform-specific implementations for this package's layers and for Flax's."""

import contextlib
from collections.abc import Iterator

import flax.linen as nn

from sod_jax.nn.flax_conv import intercept_linen_conv
from sod_jax.nn.kernel_selection import Mode, select_kernel_target


def tuned_for(platform: str, use: Mode) -> contextlib.AbstractContextManager[None]:
    """Returns a context in which ops are traced with their fastest implementation for a platform and use.

    Results are unchanged up to rounding. The implementations for training define custom gradients, so they do not
    support `jax.jvp`. The context is part of JAX's trace cache key: it can enclose a jitted function or be entered
    inside one. It also applies to plain `flax.linen.Conv` layers.

    Args:
        platform: "cpu", "gpu" or "tpu", as `jax.default_backend()` returns it.
        use: "training" or "inference".

    Raises:
        SodError: If `platform` or `use` has another value.
    """
    return _enter_with_interceptor(select_kernel_target(platform, use))


@contextlib.contextmanager
def _enter_with_interceptor(target: contextlib.AbstractContextManager[None]) -> Iterator[None]:
    with target, nn.intercept_methods(intercept_linen_conv):
        yield
