"""The backbone registry, by the names that configs and model files use."""

import dataclasses
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from sod_jax.backbones.base import Backbone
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


# To register one backbone, add a `BackboneSpec`, or only its class if it has no pretrained weights.
BACKBONES: dict[str, BackboneSpec | Callable[..., Backbone]] = {}


def register_backbone_family[T: type[Backbone]](
    variants: Mapping[str, Mapping[str, Any]], **shared: Any
) -> Callable[[T], T]:
    """Returns a class decorator that enters each variant of a `Backbone` in `BACKBONES`.

    Args:
        variants: For each name, fields of the class, such as `pixel_statistics`, and of `BackboneSpec`, such as
            `repository`.
        **shared: The same, for all variants.
    """
    spec_keys = {field.name for field in dataclasses.fields(BackboneSpec)}

    def register(backbone_class: T) -> T:
        for name, variant in variants.items():
            fields = shared | dict(variant)
            spec_fields = {key: fields.pop(key) for key in spec_keys & fields.keys()}
            BACKBONES[name] = BackboneSpec(partial(backbone_class, **fields), **spec_fields)
        return backbone_class

    return register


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
