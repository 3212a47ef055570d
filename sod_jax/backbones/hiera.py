"""Hiera (Ryali et al., 2023), as the image encoder of SAM 2 (Ravi et al., 2024)."""

import bisect
import itertools
from collections.abc import Mapping
from typing import Any, ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp

from sod_jax.arithmetic import ceil_div
from sod_jax.backbones.base import StateDict, rename_tensors
from sod_jax.backbones.registry import register_backbone_family
from sod_jax.backbones.staged import ResidualBlock, StagedBackbone
from sod_jax.nn import Layer, max_pool, resize_bicubic
from sod_jax.nn.windows import attend_in_windows, project_and_pad

VARIANTS: dict[str, dict[str, Any]] = {
    "tiny": {"depths": (1, 2, 7, 2), "global_blocks": (5, 7, 9)},
    "small": {"depths": (1, 2, 11, 2), "global_blocks": (7, 10, 13)},
    "base-plus": {"depths": (2, 3, 16, 3), "global_blocks": (12, 16, 20), "features": 112, "heads": 2, "grid_size": 14},
    "large": {
        "depths": (2, 6, 36, 4),
        "global_blocks": (23, 33, 43),
        "features": 144,
        "heads": 2,
        "windows": (8, 4, 16, 8),
    },
}


class HieraEmbedding(Layer):
    """Overlapping patches, plus a global position embedding that is resized and a window's that is tiled."""

    features: int
    grid_size: int
    window: int

    @nn.compact
    def __call__(self, image: jax.Array) -> jax.Array:
        x = self.linear(self.features, 7, stride=4, name="proj")(image)
        grid, window = (
            self.param(name, nn.initializers.zeros, (1, side, side, self.features), self.param_dtype)
            for name, side in (("pos_embed", self.grid_size), ("pos_embed_window", self.window))
        )
        _, height, width, _ = x.shape
        tiled = jnp.tile(window, (1, ceil_div(height, self.window), ceil_div(width, self.window), 1))
        return x + (resize_bicubic(grid, (height, width)) + tiled[:, :height, :width])


class HieraBlock(ResidualBlock):
    """Attention in windows, or over the whole map if `window` is 0, and an MLP.

    A block that changes the width also max-pools its queries and its shortcut, and so halves the map.
    """

    features: int
    heads: int
    window: int

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        is_pooling, y = self.features != x.shape[-1], self.norm("norm1")(x)
        window = (self.window, self.window) if self.window else x.shape[1:3]
        query, key, value = jnp.split(project_and_pad(self.dense(3 * self.features, "qkv"), y, window), 3, axis=-1)
        if is_pooling:
            query, x = max_pool(query), max_pool(self.dense(self.features, "shortcut")(y))
        y = attend_in_windows(query, key, value, self.heads, window)[:, : x.shape[1], : x.shape[2]]
        x = self.add_residual(x, self.dense(self.features, "proj")(y))
        return self.add_residual(x, self.apply_mlp(self.norm("norm2")(x)))


@register_backbone_family(
    {(name := f"facebook/sam2.1-hiera-{size}"): fields | {"repository": name} for size, fields in VARIANTS.items()}
)
class Hiera(StagedBackbone):
    """Each stage doubles `features` and `heads`. Its first block still has the previous stage's window.

    Attributes:
        global_blocks: The blocks without windows, counted over all stages.
        grid_size: The side of the global position embedding.
    """

    features: int = 96
    heads: int = 1
    windows: tuple[int, ...] = (8, 4, 14, 7)
    global_blocks: tuple[int, ...] = ()
    grid_size: int = 7

    unused_tensors = r"\w+_encoder\.neck|head\.|mask|memory_|no_|obj|occlusion_|prompt_|sam_|shared_|temporal_"
    checkpoint_keys: ClassVar[Mapping[str, str]] = {
        r"patch_embed\.proj": "embedding/proj",
        r"(pos_embed\w*)": r"embedding/\1",
        r"stages\.(\d)\.blocks\.(\d+)\.(?:attn\.|mlp\.)?(\w+)": r"block\1_\2/\3",
    }

    @nn.nowrap
    def apply_stage(self, stage: int, x: jax.Array) -> jax.Array:
        heads = self.heads * 2**stage
        features = self.scale_features(self.features * 2**stage, heads)
        if stage == 0:
            x = HieraEmbedding(features, self.grid_size, self.windows[0], name="embedding", **self.dtypes)(x)
        for i in range(self.depths[stage]):
            is_global = sum(self.depths[:stage]) + i in self.global_blocks
            window = 0 if is_global else self.windows[stage - (stage > 0 and i == 0)]
            x = HieraBlock(features, heads, window, **self.get_block_options(stage, i))(x)
        return x

    @nn.nowrap
    def standardize_checkpoint(self, state_dict: StateDict) -> StateDict:
        """Renames Transformers' tensors and the authors', and numbers the blocks by stage."""
        starts = [0, *itertools.accumulate(self.depths[:-1])]

        def name_block(index: int) -> str:
            stage = bisect.bisect(starts, index) - 1
            return f"stages.{stage}.blocks.{index - starts[stage]}"

        substitutions = {
            r"^(vision_encoder\.backbone|image_encoder\.trunk)\.": "",
            "projection": "proj",
            "layer_norm": "norm",
            r"proj_in|layers\.0": "fc1",
            r"proj_out|layers\.1": "fc2",
            r"(?<=\d\.)proj": "shortcut",
            r"^blocks\.(\d+)": lambda match: name_block(int(match[1])),
        }
        renamed = rename_tensors(state_dict, substitutions)
        return {name: x.transpose(0, 2, 3, 1) if name.startswith("pos_embed") else x for name, x in renamed.items()}
