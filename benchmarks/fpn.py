"""One small decoder for comparing backbones. `backbone_runs.sh` and `gpu_compile` import it."""

from typing import Any

import flax.linen as nn
import jax

import sod_jax
from sod_jax.backbones import make_backbone
from sod_jax.nn import resize


@sod_jax.register_network("fpn")
class FPN(nn.Module):
    """A feature pyramid network (Lin et al., 2017) on levels 3 to 6."""

    backbone: str = "timm/resnet18"
    features: int = 32
    dtype: Any = None

    @nn.compact
    def __call__(self, image: jax.Array) -> jax.Array:
        first = make_backbone(self.backbone, parent=None).first_level
        pyramid = make_backbone(self.backbone, first=first, last=6, dtype=self.dtype, name="trunk")(image)
        x = None
        for level in (6, 5, 4, 3):
            y = nn.Dense(self.features, dtype=self.dtype)(nn.LayerNorm(dtype=self.dtype)(pyramid[level]))
            x = y if x is None else y + resize(x, y.shape[1:3])
            x = nn.relu(nn.Conv(self.features, (3, 3), dtype=self.dtype)(x))
        return resize(nn.Dense(1, dtype=self.dtype)(x), image.shape[1:3])
