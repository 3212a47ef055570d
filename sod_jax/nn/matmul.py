"""The matrix product of activations with a large, cached weight matrix."""

import jax
import jax.numpy as jnp
from jax import lax

from sod_jax.nn.kernel_selection import is_kernel_target

MAX_STREAMED_ROW_COUNT = 32


def multiply_transposed(x: jax.Array, weights: jax.Array) -> jax.Array:
    """Returns x weights^T, for x [..., N, C] and weights [..., D, C].

    XLA's CPU backend repacks the right operand of a product in every call, which for a few rows costs more than the
    arithmetic. Inference then computes (weights x^T)^T, which reads the weights once and repacks x.
    """
    if is_kernel_target("cpu", "inference") and x.dtype == jnp.float32 and x.shape[-2] <= MAX_STREAMED_ROW_COUNT:
        # The barriers keep XLA from swapping the operands back.
        return lax.optimization_barrier(weights @ lax.optimization_barrier(x.mT)).mT
    return jnp.einsum("...nc,...dc->...nd", x, weights)
