"""ResNet (He et al., 2016), with frozen batch statistics."""

import flax.linen as nn
import jax
import numpy as np

from sod_jax.backbones.base import Backbone, StateDict, fold_batch_norm
from sod_jax.backbones.registry import name_timm_variants, register_backbone_family
from sod_jax.nn import drop_path, max_pool, scale_channels

VARIANTS = name_timm_variants(
    {
        "resnet18.a1_in1k": {"blocks": (2, 2, 2, 2)},
        "resnet26.bt_in1k": {"blocks": (2, 2, 2, 2), "bottleneck": True},
        "resnet34.a1_in1k": {"blocks": (3, 4, 6, 3)},
        "resnet50.a1_in1k": {"blocks": (3, 4, 6, 3), "bottleneck": True},
        "resnet101.a1h_in1k": {"blocks": (3, 4, 23, 3), "bottleneck": True},
        "resnet152.a1h_in1k": {"blocks": (3, 8, 36, 3), "bottleneck": True},
        "resnet200": {"blocks": (3, 24, 36, 3), "bottleneck": True},
    }
)


@register_backbone_family({name.removeprefix("timm/"): fields for name, fields in VARIANTS.items()} | VARIANTS)
class ResNet(Backbone):
    """Level 2 is the stem and levels 3 to 6 are stages 1 to 4. `blocks` counts each stage's residual blocks.

    BatchNorm with frozen statistics is an affine map, so each is folded into the convolution before it.
    """

    blocks: tuple[int, ...] = (2, 2, 2, 2)
    bottleneck: bool = False

    unused_tensors = r"fc\."

    @nn.nowrap
    def level(self, level: int, x: jax.Array) -> jax.Array:
        if level == 2:
            return nn.relu(self.conv(scale_channels(64, self.width), 7, stride=2, name="conv1")(x))
        stage = level - 2
        x = max_pool(x, 3) if stage == 1 else x
        for i in range(self.blocks[stage - 1]):
            stride = 2 if stage > 1 and i == 0 else 1
            drop_rate = self.get_drop_rate(sum(self.blocks[: stage - 1]) + i, sum(self.blocks))
            x = self._apply_block(x, scale_channels(32 * 2**stage, self.width), stride, drop_rate, f"layer{stage}_{i}")
        return x

    @nn.nowrap
    def _apply_block(self, x: jax.Array, features: int, stride: int, drop_rate: float, name: str) -> jax.Array:
        if self.bottleneck:
            y = nn.relu(self.conv(features, name=f"{name}_conv1")(x))
            y = nn.relu(self.conv(features, 3, stride=stride, name=f"{name}_conv2")(y))
            y = self.linear(4 * features, name=f"{name}_conv3", gain=0.25)(y)
        else:
            y = nn.relu(self.conv(features, 3, stride=stride, name=f"{name}_conv1")(x))
            y = self.linear(features, 3, name=f"{name}_conv2", gain=0.25)(y)
        if stride > 1 or x.shape[-1] != y.shape[-1]:
            x = self.linear(y.shape[-1], stride=stride, name=f"{name}_downsample")(x)
        return nn.relu(x + drop_path(self, y, drop_rate))

    @nn.nowrap
    def convert_weights(self, layer: str, state_dict: StateDict) -> dict[str, np.ndarray]:
        name = layer.replace("_", ".")
        conv, norm = (f"{name}.0", f"{name}.1") if name.endswith("downsample") else (name, name.replace("conv", "bn"))
        return fold_batch_norm(state_dict, conv, norm)

    @nn.nowrap
    def get_tensor_level(self, name: str) -> int:
        return {"layer1": 3, "layer2": 4, "layer3": 5, "layer4": 6}.get(name.partition(".")[0], 2)
