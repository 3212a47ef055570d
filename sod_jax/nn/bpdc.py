"""The backward prediction dense connection."""

from collections.abc import Sequence

import flax.linen as nn
import jax
import jax.numpy as jnp

from sod_jax.nn.conv import Layer


class BPDC(Layer):
    """Mixes logits by a learnt 1x1 convolution that is initialised to their mean (PCANet's Eq. 2 and 4).

        P = sum over k of w_k P_k

    All `logits` have one shape, which is the result's. In PCANet they are the logit of one head and those of all
    deeper levels.

    >>> mixed, _ = BPDC().init_with_output(jax.random.key(0), [jnp.full((1, 4, 4, 1), v) for v in (1.0, 3.0)])
    >>> float(mixed[0, 0, 0, 0])
    2.0
    """

    @nn.compact
    def __call__(self, logits: Sequence[jax.Array]) -> jax.Array:
        weights = self.param("weights", nn.initializers.constant(1 / len(logits)), (len(logits),), self.param_dtype)
        dtype = self.dtype or jnp.result_type(weights, *logits)
        return sum((w * logit for w, logit in zip(weights, logits, strict=True)), jnp.zeros(())).astype(dtype)
