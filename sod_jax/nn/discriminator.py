"""The patch discriminator of SynergyNet's Fig. 4."""

from collections.abc import Sequence

import flax.linen as nn
import jax
import jax.numpy as jnp

from sod_jax.nn.conv import Layer
from sod_jax.nn.resample import resize


class PatchDiscriminator(Layer):
    """Classifies the domain of an image from several of its feature maps, with one logit per patch.

    Each of `maps` ([B, H_i, W_i, C_i]) is resized to the first and embedded by a 3x3 convolution. Their
    concatenation passes one 4x4 convolution of stride 2 for each of `widths`, and a 3x3 one. Activations are leaky
    ReLUs of slope 0.2. With the three default widths the result is float32 [B, H_0 // 8, W_0 // 8, 1].

    >>> maps = [jnp.ones((1, 16, 24, 12)), jnp.ones((1, 8, 12, 20)), jnp.ones((1, 64, 96, 1))]
    >>> logits, _ = PatchDiscriminator().init_with_output(jax.random.key(0), maps)
    >>> logits.shape
    (1, 2, 3, 1)
    """

    embedding: int = 32
    widths: tuple[int, ...] = (64, 128, 256)

    @nn.compact
    def __call__(self, maps: Sequence[jax.Array]) -> jax.Array:
        size, min_size = maps[0].shape[1:3], 2 ** len(self.widths)
        if min(size) < min_size:
            raise ValueError(f"maps[0] is {size[0]}x{size[1]}, but widths={self.widths} needs a side of {min_size}.")
        embedded = [self.linear(self.embedding, 3, name=f"embed{i}")(resize(x, size)) for i, x in enumerate(maps)]
        x = nn.leaky_relu(jnp.concatenate(embedded, axis=-1), 0.2)
        for i, features in enumerate(self.widths):
            x = nn.leaky_relu(self.linear(features, 4, stride=2, name=f"down{i}")(x), 0.2)
        return self.linear(1, 3, name="classifier", gain=0.1)(x).astype(jnp.float32)
