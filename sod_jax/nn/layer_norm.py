"""Layer normalisation over the channels."""

from typing import Any

import flax.linen as nn
import jax

from sod_jax.nn.kernel_selection import is_kernel_target


class LayerNorm(nn.LayerNorm):
    """Linen's layer. On a CPU, XLA would otherwise move the ops that make its input into the slower reduction."""

    def __call__(self, x: jax.Array, **options: Any) -> jax.Array:
        return super().__call__(jax.lax.optimization_barrier(x) if is_kernel_target("cpu") else x, **options)
