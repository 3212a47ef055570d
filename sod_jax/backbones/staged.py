"""What Swin, PVTv2, Hiera and ConvNeXt share: four stages of pre-norm residual blocks, from stride 4."""

import re
from typing import Any, cast

import flax.linen as nn
import jax
import jax.numpy as jnp

from sod_jax.backbones.base import Backbone, Pyramid
from sod_jax.nn import AdaptedDense, Conv, Layer, drop_path, scale_channels
from sod_jax.nn.activations import gelu
from sod_jax.nn.layer_norm import LayerNorm


class ResidualBlock(Layer, kw_only=True):
    """The base class of a block on maps [B, H, W, C].

    Attributes:
        rank: The rank of each dense layer's adapter; 0 disables them.
        drop_rate: The probability of skipping a residual branch for an image.
        epsilon: The constant of the layer norms.
    """

    rank: int = 0
    drop_rate: float = 0.0
    epsilon: float = 1e-6

    @nn.nowrap
    def dense(self, features: int, name: str) -> AdaptedDense:
        return AdaptedDense(features, self.rank, name=name, **self.dtypes)

    @nn.nowrap
    def norm(self, name: str) -> LayerNorm:
        return LayerNorm(self.epsilon, name=name, **self.dtypes)

    @nn.nowrap
    def apply_mlp(self, x: jax.Array) -> jax.Array:
        return self.dense(x.shape[-1], "fc2")(gelu(self.dense(4 * x.shape[-1], "fc1")(x)))

    @nn.nowrap
    def add_residual(self, x: jax.Array, y: jax.Array) -> jax.Array:
        """Returns x + y in float32, whatever the layers compute in."""
        return x.astype(jnp.float32) + drop_path(self, y, self.drop_rate)


class PatchEmbedding(Layer):
    """A strided convolution, and a layer norm before or after it. A `size` equal to `stride` has no padding."""

    features: int
    size: int
    stride: int
    epsilon: float
    norm_first: bool = False

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        norm = LayerNorm(self.epsilon, name="norm", **self.dtypes)
        padding = "valid" if self.size == self.stride else "symmetric"
        conv = Conv(self.features, self.size, self.stride, gain=1.0, padding=padding, name="proj", **self.dtypes)
        return conv(norm(x)) if self.norm_first else norm(conv(x))


class StagedBackbone(Backbone):
    """Stages 0 to 3 are levels 3 to 6.

    Attributes:
        depths: The number of blocks in each stage.
        rank: The rank of the adapters in the blocks' dense layers. The name's suffix "+loraN" sets it.
    """

    depths: tuple[int, ...] = (2, 2, 6, 2)
    rank: int = 0

    first_level = 3
    default_drop_path_rate = 0.1

    @nn.nowrap
    def level(self, level: int, x: jax.Array) -> jax.Array:
        return self.apply_stage(level - 3, x)

    def apply_stage(self, stage: int, x: jax.Array) -> jax.Array:
        raise NotImplementedError

    @nn.nowrap
    def scale_features(self, features: int, heads: int) -> int:
        """Returns `features` times `width`, as a multiple of `heads`."""
        return heads * scale_channels(features // heads, self.width)

    @nn.nowrap
    def get_block_options(self, stage: int, index: int) -> dict[str, Any]:
        """Returns the fields of `ResidualBlock`, and the name, for one block of a stage."""
        drop_rate = self.get_drop_rate(sum(self.depths[:stage]) + index, sum(self.depths))
        return {"rank": self.rank, "drop_rate": drop_rate, "name": f"block{stage}_{index}", **self.dtypes}

    @nn.nowrap
    def normalize_features(self, pyramid: Pyramid) -> Pyramid:
        """Standardises each pixel's channels, as the scale of a residual stream is unbounded."""
        norm = LayerNorm(use_bias=False, use_scale=False, dtype=self.dtype, parent=None)
        return {level: cast(jax.Array, norm.apply({}, x)) if level >= 3 else x for level, x in pyramid.items()}

    @nn.nowrap
    def get_tensor_level(self, name: str) -> int:
        match = re.match(r"(?:layers|stages)\.([0-3])\.", name)
        return 3 + int(match[1]) if match else 3
