"""Matrix products of activations with weights."""

import jax
import jax.numpy as jnp
from jax import lax

from sod_jax.nn.kernel_selection import is_kernel_target

MAX_STREAMED_ROW_COUNT = 32
MIN_GROUP_ROW_COUNT, MIN_GROUP_COUNT = 256, 8


def multiply_transposed(x: jax.Array, weights: jax.Array) -> jax.Array:
    """Returns x weights^T, for x [..., N, C] and weights [..., D, C].

    XLA's CPU backend repacks the right operand of a product in every call, which for a few rows costs more than the
    arithmetic. Inference then computes (weights x^T)^T, which reads the weights once and repacks x.
    """
    if is_kernel_target("cpu", "inference") and x.dtype == jnp.float32 and x.shape[-2] <= MAX_STREAMED_ROW_COUNT:
        # The barriers keep XLA from swapping the operands back.
        return lax.optimization_barrier(weights @ lax.optimization_barrier(x.mT)).mT
    return jnp.einsum("...nc,...dc->...nd", x, weights)


def multiply(x: jax.Array, kernel: jax.Array) -> jax.Array:
    """Returns x kernel, for x [N, C] and kernel [C, D]."""
    is_tall = is_kernel_target("cpu", "training") and _count_groups(x, kernel) > 1
    return _multiply_with_custom_vjp(x, kernel) if is_tall else x @ kernel


def contract_rows(x: jax.Array, y: jax.Array) -> jax.Array:
    """Returns x^T y, for x [N, C] and y [N, D].

    For thousands of rows, XLA's CPU backend is up to twice as fast on groups of rows that fit in the cache.
    """
    count = _count_groups(x, y)
    if count == 1:
        return x.T @ y
    groups = (array.reshape(count, -1, array.shape[1]) for array in (x, y))
    return lax.optimization_barrier(jnp.einsum("gnc,gnd->gcd", *groups)).sum(axis=0)


def _count_groups(x: jax.Array, y: jax.Array) -> int:
    """Groups are large enough for the partial sums to be smaller than the arrays."""
    counts = range(len(x) // max(MIN_GROUP_ROW_COUNT, 2 * min(x.shape[1], y.shape[1])), MIN_GROUP_COUNT - 1, -1)
    return next((count for count in counts if len(x) % count == 0), 1)


@jax.custom_vjp
def _multiply_with_custom_vjp(x: jax.Array, kernel: jax.Array) -> jax.Array:
    return x @ kernel


_multiply_with_custom_vjp.defvjp(
    lambda x, kernel: (x @ kernel, (x, kernel)), lambda inputs, dy: (dy @ inputs[1].T, contract_rows(inputs[0], dy))
)
