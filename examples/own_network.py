"""An RGB-D network in plain Flax Linen: two pretrained ResNet-18 streams, BatchNorm, Dropout and three side outputs.

sod-jax --import examples/own_network.py train supervised --config.network=two_stream --rgbd DATA --workdir runs/own
sod-jax --import examples/own_network.py evaluate --model runs/own --data TEST --side-outputs
"""

import flax.linen as nn
import jax
import jax.numpy as jnp

import sod_jax
from sod_jax.backbones import make_backbone


@sod_jax.register_network("two_stream", inputs=("image", "depth"))
class TwoStreamNet(nn.Module):
    features: int = 32
    dropout_rate: float = 0.1
    freeze_backbones: bool = False

    @nn.compact
    def __call__(self, image: jax.Array, depth: jax.Array, *, train: bool = False) -> dict[str, jax.Array]:
        # Each backbone returns feature maps by level, from 2 (stride 2) to 5 (stride 16).
        rgb_features = make_backbone("resnet18", frozen=self.freeze_backbones, name="rgb")(image)
        depth_features = make_backbone("resnet18", frozen=self.freeze_backbones, name="depth")(depth)
        x, logits = jnp.zeros((image.shape[0], 1, 1, self.features)), {}
        for level in (5, 4, 3, 2):
            fused = nn.Conv(self.features, (1, 1))(jnp.concatenate([rgb_features[level], depth_features[level]], -1))
            x = nn.Conv(self.features, (3, 3), use_bias=False)(fused + jax.image.resize(x, fused.shape, "linear"))
            x = nn.relu(nn.BatchNorm(use_running_average=not train, momentum=0.9)(x))
            head_input = nn.Dropout(self.dropout_rate, deterministic=not train)(x)
            logits["saliency" if level == 2 else f"side{level}"] = nn.Conv(1, (1, 1))(head_input)
        return logits
