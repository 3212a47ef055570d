"""The backbone registry, by the names that configs and model files use."""

import dataclasses
import difflib
import re
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from sod_jax.backbones.base import IMAGENET_STATISTICS, Backbone, PixelStatistics
from sod_jax.errors import SodError
from sod_jax.nn.lora import LORA_PARAM_NAMES
from sod_jax.nn.module_discovery import ParamPath

# An entry of `BACKBONES`, then optionally a timm tag, then optionally adapters: "timm/convnext_tiny.fb_in22k+lora8".
NAME_PATTERN = re.compile(r"(?P<base>(?P<timm>timm/\w+)\.[\w.-]+|.*?)(?:\+lora(?P<rank>[1-9]\d*))?", re.DOTALL)
# The weights in timm 1.1 that expect another normalisation than ImageNet's, by a pattern in their name.
TIMM_STATISTICS = {
    r"\.clip_": ((0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711)),
    r"/tf_|\.ra4_": ((0.5, 0.5, 0.5), (0.5, 0.5, 0.5)),
    r"\.miil_": ((0.0, 0.0, 0.0), (1.0, 1.0, 1.0)),
}


@dataclasses.dataclass(frozen=True)
class BackboneSpec:
    """A backbone's constructor, pretrained weights and frozen parameters.

    Attributes:
        constructor: Builds the module from the fields of `Backbone`, given as keyword arguments.
        repository: The Hugging Face repository with the pretrained `model.safetensors`, if there is one.
        revision: The commit of `repository` to download. None selects the latest.
        sha256: The checksum that the weights file must have.
        is_frozen: Given a parameter's path relative to the backbone, returns whether training leaves it unchanged.
        family: The name under which an error message lists it.
    """

    constructor: Callable[..., Backbone]
    repository: str | None = None
    revision: str | None = None
    sha256: str | None = None
    is_frozen: Callable[[ParamPath], bool] = lambda _path: False
    family: str = ""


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
            BACKBONES[name] = BackboneSpec(
                partial(backbone_class, **fields), family=backbone_class.__name__, **spec_fields
            )
        return backbone_class

    return register


def name_timm_variants(variants: Mapping[str, Mapping[str, Any]]) -> dict[str, dict[str, Any]]:
    """Returns variants for `register_backbone_family`, from fields by "ARCHITECTURE.DEFAULT_TAG".

    An architecture for which timm has no weights has no tag.
    """
    return {
        f"timm/{name.partition('.')[0]}": {
            "repository": f"timm/{name}" if "." in name else None,
            "pixel_statistics": get_timm_statistics(f"timm/{name}"),
            **fields,
        }
        for name, fields in variants.items()
    }


def get_timm_statistics(repository: str) -> PixelStatistics:
    """Returns the normalisation that the weights in one of timm's repositories expect."""
    matches = (statistics for pattern, statistics in TIMM_STATISTICS.items() if re.search(pattern, repository))
    return next(matches, IMAGENET_STATISTICS)


def _parse_name(name: str) -> tuple[str, str, int]:
    """Returns the key in `BACKBONES`, the name without adapters, and the adapters' rank or 0."""
    match = NAME_PATTERN.fullmatch(str(name))
    assert match
    base = match["base"]
    return base if base in BACKBONES else match["timm"] or base, base, int(match["rank"] or 0)


def find_backbone_entry(name: str) -> BackboneSpec | Callable[..., Backbone] | None:
    """Returns the entry of `BACKBONES` that `name` is based on, if there is one."""
    return BACKBONES.get(_parse_name(name)[0])


def get_backbone_spec(name: str) -> BackboneSpec:
    """Returns the `BackboneSpec` of a name.

    Args:
        name: A key of `BACKBONES`. One that starts with "timm/" may have a tag, as in "timm/resnet50.tv_in1k", which
            selects those weights. The suffix "+loraN" freezes the weights, and adds adapters of rank N.

    Raises:
        SodError: If `name` is not registered, or its family has no adapters.
    """
    key, base, rank = _parse_name(name)
    if key not in BACKBONES:
        raise _make_unknown_backbone_error(name, key)
    entry = BACKBONES[key]
    spec = entry if isinstance(entry, BackboneSpec) else BackboneSpec(entry)
    if base != key:
        constructor = partial(spec.constructor, pixel_statistics=get_timm_statistics(base))
        spec = dataclasses.replace(spec, constructor=constructor, repository=base)
    return _add_adapters(spec, base, rank) if rank else spec


def _add_adapters(spec: BackboneSpec, name: str, rank: int) -> BackboneSpec:
    default_rank = getattr(spec.constructor(parent=None), "rank", None)
    if default_rank is None:
        raise SodError(f"The backbone '{name}' has no dense layers for the adapters of '+lora{rank}'.")
    is_frozen = spec.is_frozen if default_rank else lambda path: path[-1] not in LORA_PARAM_NAMES
    return dataclasses.replace(spec, constructor=partial(spec.constructor, rank=rank), is_frozen=is_frozen)


def _make_unknown_backbone_error(name: str, key: str) -> SodError:
    families: dict[str, str] = {}
    for variant, entry in BACKBONES.items():
        families.setdefault(getattr(entry, "family", "") or variant, variant)
    listed = [variant if family == variant else f"{family} ({variant})" for family, variant in families.items()]
    hint = "".join(f" Did you mean '{nearest}'?" for nearest in difflib.get_close_matches(key, BACKBONES, n=1))
    return SodError(f"Unknown backbone '{name}'.{hint} The families, each with one variant, are: {', '.join(listed)}.")


def make_backbone(backbone: str, /, *, frozen: bool = False, **fields: Any) -> Backbone:
    """Builds a registered backbone, for use at any depth of a network.

    The trainer locates it and loads its pretrained weights. In an NNX network, wrap it in `nnx.bridge.ToNNX`.

    Args:
        backbone: A name that `get_backbone_spec` accepts.
        frozen: Whether training leaves all of its parameters unchanged.
        **fields: Fields of `Backbone`, such as `last`, `drop_path_rate`, `dtype` and `name`.

    Returns:
        A Linen module that maps normalised images [B, H, W, 3] to feature maps by level.

    Raises:
        SodError: If `backbone` is not registered.
    """
    return get_backbone_spec(backbone).constructor(registry_name=backbone, frozen=frozen, **fields)
