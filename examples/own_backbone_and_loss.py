"""A backbone and a training method of your own, on SynergyNet's baseline.

    sod-jax train examples/own_backbone_and_loss.py --workdir runs/own --rgb demo-output/train

A model file holds no code, so other commands need this file to register the backbone:

    sod-jax --import examples/own_backbone_and_loss.py predict demo-output/unseen/RGB --model runs/own --out maps
"""

from collections.abc import Mapping

import flax.linen as nn
import jax
from ml_collections import ConfigDict

from sod_jax.backbones import BACKBONES, Backbone
from sod_jax.configs import synergy_tiny
from sod_jax.losses import cross_entropy, dice_loss
from sod_jax.training.methods import METHODS
from sod_jax.training.methods.base import Batch, Players
from sod_jax.training.methods.synergy import SynergyMethod
from sod_jax.training.objectives import Terms


class OneConvPerLevel(Backbone):
    @nn.nowrap
    def level(self, level: int, x: jax.Array) -> jax.Array:
        return nn.relu(self.conv(8 * level, 3, stride=2, name=f"conv{level}")(x))


class WithDice(SynergyMethod):
    def losses(self, params: Players, batches: Mapping[str, Batch]) -> tuple[Terms, Terms]:
        logits, mask = self.forward(params, batches).saliency, batches["rgb"].mask
        assert mask is not None
        terms = {"bce": cross_entropy(logits, mask), "dice": dice_loss(logits, mask)}
        return {"network": terms["bce"] + self.config.loss.dice * terms["dice"]}, terms


BACKBONES["one_conv_a_level"] = OneConvPerLevel
METHODS["with_dice"] = WithDice


def get_config() -> ConfigDict:
    config = synergy_tiny.get_config()
    config.method = "with_dice"
    config.model.update(backbone="one_conv_a_level", attention=False, depth_branch=False)
    config.loss.dice = 1.0
    return config
