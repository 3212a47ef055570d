"""The feature aggregation module."""

import flax.linen as nn
import jax

from sod_jax.nn.conv import Layer
from sod_jax.nn.resample import avg_pool, resize


class FAM(Layer):
    """Feature aggregation (Liu et al., 2019), which widens the receptive field and smooths upsampled maps.

        y = conv(relu(x + sum over k of resize(conv_k(avg_pool(x, k)))))

    `x` is [B, H, W, C], and so is the result. All convolutions are 3x3; those of the branches have no bias.

    >>> y, _ = FAM().init_with_output(jax.random.key(0), jax.numpy.ones((1, 7, 10, 6)))
    >>> y.shape
    (1, 7, 10, 6)
    """

    windows: tuple[int, ...] = (2, 4, 8)

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        _, height, width, channels = x.shape
        total = x
        for k in self.windows:
            branch = self.linear(channels, 3, name=f"pool{k}", gain=0.1, use_bias=False)
            total += resize(branch(avg_pool(x, k)), (height, width))
        return self.linear(channels, 3, name="merge")(nn.relu(total))
