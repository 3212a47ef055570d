"""ResNet-18 and ResNet-50 (He et al., 2016), with frozen batch statistics."""

from collections.abc import Mapping

import flax.linen as nn
import jax
import numpy as np

from sod_jax.backbones.base import Backbone, to_hwio
from sod_jax.backbones.registry import register_backbone_family
from sod_jax.nn import max_pool, scale_channels

BATCH_NORM_EPSILON = 1e-5


@register_backbone_family(
    {
        "resnet18": {"repository": "timm/resnet18.a1_in1k"},
        "resnet50": {"blocks": (3, 4, 6, 3), "bottleneck": True, "repository": "timm/resnet50.a1_in1k"},
    }
)
class ResNet(Backbone):
    """Level 2 is the stem and levels 3 to 6 are stages 1 to 4. `blocks` counts each stage's residual blocks.

    BatchNorm with frozen statistics is an affine map, so each is folded into the convolution before it.
    """

    blocks: tuple[int, ...] = (2, 2, 2, 2)
    bottleneck: bool = False

    @nn.nowrap
    def level(self, level: int, x: jax.Array) -> jax.Array:
        if level == 2:
            return nn.relu(self.conv(scale_channels(64, self.width), 7, stride=2, name="conv1")(x))
        stage = level - 2
        x = max_pool(x, 3) if stage == 1 else x
        for i in range(self.blocks[stage - 1]):
            stride = 2 if stage > 1 and i == 0 else 1
            x = self._apply_block(x, scale_channels(32 * 2**stage, self.width), stride, f"layer{stage}_{i}")
        return x

    @nn.nowrap
    def _apply_block(self, x: jax.Array, features: int, stride: int, name: str) -> jax.Array:
        if self.bottleneck:
            y = nn.relu(self.conv(features, name=f"{name}_conv1")(x))
            y = nn.relu(self.conv(features, 3, stride=stride, name=f"{name}_conv2")(y))
            y = self.linear(4 * features, name=f"{name}_conv3", gain=0.25)(y)
        else:
            y = nn.relu(self.conv(features, 3, stride=stride, name=f"{name}_conv1")(x))
            y = self.linear(features, 3, name=f"{name}_conv2", gain=0.25)(y)
        if stride > 1 or x.shape[-1] != y.shape[-1]:
            x = self.linear(y.shape[-1], stride=stride, name=f"{name}_downsample")(x)
        return nn.relu(x + y)

    @nn.nowrap
    def convert_weights(self, layer: str, state_dict: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        name = layer.replace("_", ".")
        conv, norm = (f"{name}.0", f"{name}.1") if name.endswith("downsample") else (name, name.replace("conv", "bn"))
        scale = state_dict[f"{norm}.weight"] / np.sqrt(state_dict[f"{norm}.running_var"] + BATCH_NORM_EPSILON)
        bias = state_dict[f"{norm}.bias"] - state_dict[f"{norm}.running_mean"] * scale
        return {"kernel": to_hwio(state_dict[f"{conv}.weight"]) * scale, "bias": bias}

    @nn.nowrap
    def get_tensor_level(self, name: str) -> int | None:
        return {"conv1": 2, "bn1": 2, "layer1": 3, "layer2": 4, "layer3": 5, "layer4": 6}.get(name.partition(".")[0])
