"""Activation functions."""

import jax
import jax.numpy as jnp

from sod_jax.nn.kernel_selection import is_kernel_target


def gelu(x: jax.Array) -> jax.Array:
    """Computes the exact GELU. A CPU uses erf, which XLA evaluates faster than `jax.nn.gelu`'s erfc."""
    if is_kernel_target("cpu") and x.dtype == jnp.float32:
        return 0.5 * x * (1 + jax.lax.erf(x * 0.5**0.5))
    return jax.nn.gelu(x, approximate=False)


def relu(x: jax.Array) -> jax.Array:
    """Computes `jax.nn.relu`, in a form that XLA fuses into the preceding convolution when training on a GPU."""
    return _fusible_relu(x) if is_kernel_target("gpu", "training") else jax.nn.relu(x)


@jax.custom_jvp
def _fusible_relu(x: jax.Array) -> jax.Array:
    """x > 0 exactly where y > 0, so the derivative reads y, and x never has to be written to memory.

    Without the barrier, XLA's cuDNN fusion stops before the maximum.
    """
    return jax.lax.optimization_barrier(jnp.maximum(x, 0))


_fusible_relu.defjvps(lambda tangent, y, _x: jnp.where(y > 0, tangent, 0))
