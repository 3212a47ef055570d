"""Stochastic depth (Huang et al., 2016)."""

import flax.linen as nn
import jax
import jax.numpy as jnp


def drop_path(module: nn.Module, residual: jax.Array, rate: float) -> jax.Array:
    """Zeroes each image's `residual` with probability `rate`, and scales the others so that the mean is unchanged.

    Args:
        module: The calling module, whose "dropout" RNG stream is used unless `rate` is 0.
        residual: [B, ...].
        rate: At least 0 and less than 1.
    """
    if not rate:
        return residual
    is_kept = jax.random.bernoulli(module.make_rng("dropout"), 1 - rate, residual.shape[:1])
    return residual * jnp.expand_dims(is_kept / (1 - rate), range(1, residual.ndim)).astype(residual.dtype)
