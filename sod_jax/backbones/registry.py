"""The backbone registry, by the names that configs and model files use."""

import dataclasses
from collections.abc import Callable
from functools import partial
from typing import Any

from sod_jax.backbones import dinov2
from sod_jax.backbones.base import Backbone
from sod_jax.backbones.resnet import ResNet
from sod_jax.backbones.vgg import VGG
from sod_jax.errors import make_unknown_name_error
from sod_jax.nn.module_discovery import ParamPath


@dataclasses.dataclass(frozen=True)
class BackboneSpec:
    """A backbone's constructor, pretrained weights and frozen parameters.

    Attributes:
        constructor: Builds the module from the fields of `Backbone`, given as keyword arguments.
        repository: The Hugging Face repository with the pretrained `model.safetensors`, if there is one.
        revision: The commit of `repository` to download. None selects the latest.
        sha256: The checksum that the weights file must have. Compact model files require it.
        is_frozen: Given a parameter's path relative to the backbone, returns whether training leaves it unchanged.
    """

    constructor: Callable[..., Backbone]
    repository: str | None = None
    revision: str | None = None
    sha256: str | None = None
    is_frozen: Callable[[ParamPath], bool] = lambda _path: False


# To register a backbone, add a `BackboneSpec`, or only its class if it has no pretrained weights.
BACKBONES: dict[str, BackboneSpec | Callable[..., Backbone]] = {
    "vgg16": BackboneSpec(VGG, "timm/vgg16.tv_in1k"),
    "vgg19": BackboneSpec(partial(VGG, convs=(2, 2, 4, 4, 4)), "timm/vgg19.tv_in1k"),
    "resnet18": BackboneSpec(ResNet, "timm/resnet18.a1_in1k"),
    "resnet50": BackboneSpec(partial(ResNet, blocks=(3, 4, 6, 3), bottleneck=True), "timm/resnet50.a1_in1k"),
    # These are pinned because an adapter is valid only for the exact weights that it was trained on.
    "dinov2-small": BackboneSpec(
        dinov2.DINOv2,
        "facebook/dinov2-small",
        revision="ed25f3a31f01632728cabb09d1542f84ab7b0056",
        sha256="ae1e99fcefd534ed978cdeb8326f08030c96e28b7a81ffcbc98a857c84d14be1",
        is_frozen=dinov2.is_frozen,
    ),
    "dinov2-base": BackboneSpec(
        partial(dinov2.DINOv2, features=768, heads=12),
        "facebook/dinov2-base",
        revision="f9e44c814b77203eaa57a6bdbbd535f21ede1415",
        sha256="d73036b56966966d07975d696bde331762f37297e2f095de8cea0040c3aa0841",
        is_frozen=dinov2.is_frozen,
    ),
}
BUILT_IN_BACKBONES = tuple(BACKBONES.values())


def get_backbone_spec(name: str) -> BackboneSpec:
    """Returns the entry of `BACKBONES` as a `BackboneSpec`.

    Raises:
        SodError: If `name` is not registered.
    """
    if name not in BACKBONES:
        raise make_unknown_name_error("backbone", name, BACKBONES)
    entry = BACKBONES[name]
    return entry if isinstance(entry, BackboneSpec) else BackboneSpec(entry)


def make_backbone(backbone: str, /, *, frozen: bool = False, **fields: Any) -> Backbone:
    """Builds a registered backbone, for use at any depth of a network.

    The trainer locates it and loads its pretrained weights. In an NNX network, wrap it in `nnx.bridge.ToNNX`.

    Args:
        backbone: A name in `BACKBONES`.
        frozen: Whether training leaves all of its parameters unchanged.
        **fields: Fields of `Backbone`, such as `last`, `dtype` and `name`.

    Returns:
        A Linen module that maps normalised images [B, H, W, 3] to feature maps by level.

    Raises:
        SodError: If `backbone` is not registered.
    """
    return get_backbone_spec(backbone).constructor(registry_name=backbone, frozen=frozen, **fields)
