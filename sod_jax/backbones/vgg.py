"""VGG-16 and VGG-19 (Simonyan and Zisserman, 2015)."""

import re

import flax.linen as nn
import jax
import numpy as np

from sod_jax.backbones.base import Backbone, StateDict, to_hwio
from sod_jax.backbones.registry import name_timm_variants, register_backbone_family
from sod_jax.nn import max_pool, scale_channels
from sod_jax.nn.activations import relu

WIDTHS = {1: 64, 2: 128, 3: 256, 4: 512, 5: 512}
VARIANTS = name_timm_variants({"vgg16.tv_in1k": {}, "vgg19.tv_in1k": {"convs": (2, 2, 4, 4, 4)}})


@register_backbone_family({name.removeprefix("timm/"): fields for name, fields in VARIANTS.items()} | VARIANTS)
class VGG(Backbone):
    """Level n is the last convolution of block n; level 6 is pool5. `convs` counts each block's convolutions."""

    convs: tuple[int, ...] = (2, 2, 3, 3, 3)

    unused_tensors = r"(pre_logits|classifier|head)\."

    @nn.nowrap
    def level(self, level: int, x: jax.Array) -> jax.Array:
        x = max_pool(self._apply_block(1, x) if level == 2 else x)
        return x if level == 6 else self._apply_block(level, x)

    @nn.nowrap
    def _apply_block(self, block: int, x: jax.Array) -> jax.Array:
        for i in range(1, self.convs[block - 1] + 1):
            x = relu(self.conv(scale_channels(WIDTHS[block], self.width), 3, name=f"conv{block}_{i}")(x))
        return x

    @nn.nowrap
    def convert_weights(self, layer: str, state_dict: StateDict) -> dict[str, np.ndarray]:
        block, i = map(int, layer.removeprefix("conv").split("_"))
        name = f"features.{self._count_layers(block - 1) + 2 * (i - 1)}"
        return {"kernel": to_hwio(state_dict[f"{name}.weight"]), "bias": state_dict[f"{name}.bias"]}

    @nn.nowrap
    def get_tensor_level(self, name: str) -> int:
        match = re.match(r"features\.(\d+)", name)
        return 2 + sum(int(match[1]) >= self._count_layers(block) for block in (2, 3, 4)) if match else 2

    @nn.nowrap
    def _count_layers(self, block_count: int) -> int:
        """torchvision and timm number every convolution, ReLU and pool in one sequence."""
        return sum(2 * count + 1 for count in self.convs[:block_count])
