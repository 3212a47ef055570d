"""Wang et al., "PVT v2: Improved Baselines with Pyramid Vision Transformer", 2022."""

from collections.abc import Mapping
from typing import Any, ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp

from sod_jax.backbones.base import StateDict, rename_tensors
from sod_jax.backbones.registry import name_timm_variants, register_backbone_family
from sod_jax.backbones.staged import PatchEmbedding, ResidualBlock, StagedBackbone
from sod_jax.nn.activations import gelu
from sod_jax.nn.layer_norm import LayerNorm
from sod_jax.nn.resample import adaptive_avg_pool
from sod_jax.nn.windows import attend_in_windows

HEADS, REDUCTIONS = (1, 2, 5, 8), (8, 4, 2, 1)  # N and R of Table 1.
POOLED_SIZE = 7  # P of linear SRA.
EMBEDDING_EPSILON = 1e-5  # The norms of the patch embeddings and of SRA keep PyTorch's default.
VARIANTS: dict[str, dict[str, Any]] = {
    "pvt_v2_b0.in1k": {"depths": (2, 2, 2, 2), "features": (32, 64, 160, 256)},
    "pvt_v2_b1.in1k": {"depths": (2, 2, 2, 2)},
    "pvt_v2_b2.in1k": {"depths": (3, 4, 6, 3)},
    "pvt_v2_b2_li.in1k": {"depths": (3, 4, 6, 3), "is_linear": True},
    "pvt_v2_b3.in1k": {"depths": (3, 4, 18, 3)},
    "pvt_v2_b4.in1k": {"depths": (3, 8, 27, 3)},
    "pvt_v2_b5.in1k": {"depths": (3, 6, 40, 3), "expansions": (4, 4, 4, 4)},
}


class PVTBlock(ResidualBlock):
    """Spatial-reduction attention (SRA), and the convolutional feed-forward network."""

    heads: int
    reduction: int
    expansion: int
    is_linear: bool

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        channels, y = x.shape[-1], self.norm("norm1")(x)
        key, value = jnp.split(self.dense(2 * channels, "kv")(self._reduce(y)), 2, axis=-1)
        y = attend_in_windows(self.dense(channels, "q")(y), key, value, self.heads)
        x = self.add_residual(x, self.dense(channels, "proj")(y))

        y = self.dense(self.expansion * channels, "fc1")(self.norm("norm2")(x))
        y = self.conv(y.shape[-1], 3, is_depthwise=True, name="dwconv")(nn.relu(y) if self.is_linear else y)
        return self.add_residual(x, self.dense(channels, "fc2")(gelu(y)))

    @nn.nowrap
    def _reduce(self, x: jax.Array) -> jax.Array:
        """Shrinks the map that gives the keys and values: by a strided convolution, or in linear SRA by pooling."""
        if self.reduction == 1 and not self.is_linear:
            return x
        x, size = (adaptive_avg_pool(x, POOLED_SIZE), 1) if self.is_linear else (x, self.reduction)
        x = self.linear(x.shape[-1], size, stride=size, padding="valid", name="sr")(x)
        x = LayerNorm(EMBEDDING_EPSILON, name="norm", **self.dtypes)(x)
        return gelu(x) if self.is_linear else x


@register_backbone_family(name_timm_variants(VARIANTS))
class PVTv2(StagedBackbone):
    """The network of Table 1. `features` has each stage's C, and `expansions` its E."""

    features: tuple[int, ...] = (64, 128, 320, 512)
    expansions: tuple[int, ...] = (8, 8, 4, 4)
    is_linear: bool = False

    unused_tensors = r"head\."
    checkpoint_keys: ClassVar[Mapping[str, str]] = {
        r"patch_embed\.(\w+)": r"embedding0/\1",
        r"stages\.(\d)\.downsample\.(\w+)": r"embedding\1/\2",
        r"stages\.(\d)\.blocks\.(\d+)\.(?:attn\.|mlp\.)?(\w+)": r"block\1_\2/\3",
        r"stages\.(\d)\.norm": r"norm\1",
    }

    @nn.nowrap
    def apply_stage(self, stage: int, x: jax.Array) -> jax.Array:
        features, stride = self.scale_features(self.features[stage], HEADS[stage]), 2 if stage else 4
        x = PatchEmbedding(
            features, 2 * stride - 1, stride, EMBEDDING_EPSILON, name=f"embedding{stage}", **self.dtypes
        )(x)
        for i in range(self.depths[stage]):
            options = self.get_block_options(stage, i)
            x = PVTBlock(HEADS[stage], REDUCTIONS[stage], self.expansions[stage], self.is_linear, **options)(x)
        return LayerNorm(1e-6, name=f"norm{stage}", **self.dtypes)(x)

    @nn.nowrap
    def standardize_checkpoint(self, state_dict: StateDict) -> StateDict:
        """Renames the authors' tensors, whose stages count from 1."""
        substitutions = {r"dwconv\.dwconv": "dwconv"}
        for stage in range(4):
            for name, renamed in (("patch_embed", "downsample"), ("block", "blocks"), ("norm", "norm")):
                substitutions[f"^{name}{stage + 1}"] = f"stages.{stage}.{renamed}"
        return rename_tensors(state_dict, substitutions | {r"^stages\.0\.downsample": "patch_embed"})
