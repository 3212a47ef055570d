"""Backbones, which map an image to a feature pyramid, and their pretrained weights.

`BACKBONES` holds a `BackboneSpec`, or a bare class, for each name. `Pyramid` is the type of a dict of feature maps by
level, and `LevelOutput` that of one level's result: an array or a `FeaturesWithContext`.
"""

from sod_jax.backbones.base import Backbone, FeaturesWithContext, LevelOutput, Pyramid
from sod_jax.backbones.convnext import ConvNeXt
from sod_jax.backbones.dinov2 import DINOv2
from sod_jax.backbones.discovery import BackboneInstance, find_backbones
from sod_jax.backbones.hiera import Hiera
from sod_jax.backbones.mobilenet import MobileNet
from sod_jax.backbones.pvt import PVTv2
from sod_jax.backbones.registry import (
    BACKBONES,
    BackboneSpec,
    get_backbone_spec,
    make_backbone,
    register_backbone_family,
)
from sod_jax.backbones.resnet import ResNet
from sod_jax.backbones.swin import Swin
from sod_jax.backbones.vgg import VGG
from sod_jax.backbones.weights import load_backbone

BUILT_IN_BACKBONES = tuple(BACKBONES.values())

__all__ = [
    "BACKBONES",
    "VGG",
    "Backbone",
    "BackboneInstance",
    "BackboneSpec",
    "ConvNeXt",
    "DINOv2",
    "FeaturesWithContext",
    "Hiera",
    "LevelOutput",
    "MobileNet",
    "PVTv2",
    "Pyramid",
    "ResNet",
    "Swin",
    "find_backbones",
    "get_backbone_spec",
    "load_backbone",
    "make_backbone",
    "register_backbone_family",
]
