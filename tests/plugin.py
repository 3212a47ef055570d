"""A modality, a target and a backbone family from outside the package, and a network that uses all three."""

from typing import ClassVar

import flax.linen as nn
import jax.numpy as jnp
import numpy as np

import sod_jax
from sod_jax.backbones import Backbone, make_backbone, register_backbone_family


@sod_jax.register_modality("infrared")
class Infrared(sod_jax.Modality):
    directory_words = ("nir",)
    encodings = ("linear", "inverse")
    augment_options: ClassVar = {"infrared_drop": 0.0}

    def encode(self, values, encoding):
        levels = (values // 16).astype(np.uint8)  # The sensor has 12 bits.
        return 255 - levels if encoding == "inverse" else levels

    def augment(self, array, context):
        return np.zeros_like(array) if context.draw_option("infrared_drop") else array


@sod_jax.register_target("background")
def make_background(mask):
    return 1 - mask


@register_backbone_family(
    {"patches4": {"features": 4}, "patches6": {"features": 6}}, pixel_statistics=((0.5,) * 3,) * 2
)
class Patches(Backbone):
    features: int = 4

    first_level = 3
    checkpoint_keys: ClassVar = {r"stages\.(\d)\.conv": r"stage\1"}

    @nn.nowrap
    def level(self, level, x):
        side = 4 if level == 3 else 2
        return nn.Conv(self.features, (side, side), side, name=f"stage{level - 3}")(x)


@sod_jax.register_network("fused", inputs=("image", "infrared"), targets={"rest": "background", "embedding": None})
class FusedNet(nn.Module):
    @nn.compact
    def __call__(self, image, infrared):
        color = make_backbone("patches4", last=3, name="color")(image)[3]
        x = jnp.concatenate([color, make_backbone("patches6", last=3, name="infrared")(infrared)[3]], axis=-1)
        return {"saliency": nn.Dense(1)(x), "rest": nn.Dense(1)(x), "embedding": x.mean(axis=(1, 2))}
