"""Loads pretrained weights into the backbones of a network, or into one backbone."""

import functools
import operator
import os
import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
from flax.traverse_util import flatten_dict, unflatten_dict

from sod_jax.backbones.base import STEM_NAME, Backbone
from sod_jax.backbones.conversion import convert_checkpoint, validate_converted
from sod_jax.backbones.discovery import BackboneInstance, Backbones
from sod_jax.backbones.partition import merge_params
from sod_jax.backbones.registry import get_backbone_spec, get_timm_statistics, make_backbone
from sod_jax.backbones.weight_sources import resolve_weights_path
from sod_jax.errors import SodError, make_unknown_name_error
from sod_jax.nn.module_discovery import ParamPath

ERROR_HINT = 'Set config.weights (--config.weights) to a weights file, or to "random" for random initialisation.'


def load_backbone(
    name: str, weights: str | os.PathLike[str] = "imagenet", **fields: Any
) -> tuple[Backbone, dict[str, Any]]:
    """Builds a backbone with its pretrained weights, for use outside the trainer.

    Args:
        name: A backbone's name, such as "timm/swin_tiny_patch4_window7_224.ms_in1k".
        weights: "imagenet" for the name's own weights, "random", a hub repository, or a safetensors or PyTorch file.
        **fields: Fields of `Backbone`, such as `last`, `drop_path_rate` and `dtype`.

    Returns:
        A Linen module and its variables. The module maps images [B, H, W, 3] with ImageNet's normalisation to the
        feature maps of the levels that the architecture has. Level m has stride 2 ** (m - 1).

    Raises:
        SodError: If `name` is unknown, or the weights are unavailable or do not match it.
    """
    fields = {"first": make_backbone(name).first_level, "last": 6} | fields
    module = make_backbone(name, **fields)

    def init_params() -> dict[ParamPath, Any]:
        return flatten_dict(module.init(jax.random.key(0), jnp.zeros((1, 64, 64, 3)))["params"])

    shapes = {"backbone": unflatten_dict(jax.eval_shape(init_params))}
    loaded = _load_weights(shapes, {("backbone",): BackboneInstance(name)}, os.fspath(weights))
    params = flatten_dict(loaded["backbone"])
    if random_paths := [path for path, value in params.items() if isinstance(value, jax.ShapeDtypeStruct)]:
        params |= jax.jit(lambda: {path: x for path, x in init_params().items() if path in random_paths})()
    return module, {"params": unflatten_dict({path: jnp.asarray(x, module.param_dtype) for path, x in params.items()})}


def load_pretrained_backbones(
    params: Mapping[str, Any], backbones: Backbones, source: str, paths: Collection[ParamPath] | None = None
) -> dict[str, Any]:
    """Loads pretrained weights into every backbone of a network.

    Args:
        params: The network's "params" collection.
        backbones: The result of `find_backbones` for that network.
        source: "imagenet" for each backbone's `BackboneSpec.repository`, "random", a hub repository, a safetensors
            or PyTorch file, or a directory with a `model.safetensors`. `KEY=SOURCE,KEY=SOURCE` gives a source by a
            backbone's path in the network or by its name, and "imagenet" to the others.
        paths: The backbones to load, by default all.

    Returns:
        A copy of `params` with the pretrained values.

    Raises:
        SodError: If the weights are unavailable or corrupt, or do not match a backbone.
    """
    try:
        return _load_weights(params, backbones, source, paths)
    except SodError as error:
        raise SodError(f"{error} {ERROR_HINT}") from error.__cause__


def list_pretrained_layers(params: Mapping[str, Any], prefix: ParamPath) -> list[ParamPath]:
    """Returns the paths of the submodules of the backbone at `prefix` that may have pretrained weights."""
    return [(*prefix, layer) for layer in functools.reduce(operator.getitem, prefix, params) if layer != STEM_NAME]


def _load_weights(
    params: Mapping[str, Any], backbones: Backbones, source: str, paths: Collection[ParamPath] | None = None
) -> dict[str, Any]:
    loaded = dict(params)
    for (name, location), instances in _group_by_source(backbones, source, paths).items():
        if location.startswith("timm/") and get_timm_statistics(location) != make_backbone(name).pixel_statistics:
            raise SodError(f"{location} expects another normalisation than {name}. Name it as the backbone instead.")
        spec = get_backbone_spec(name)
        path = resolve_weights_path(location, *((spec.revision, spec.sha256) if location == spec.repository else ()))
        layer_paths = [layer for prefix in instances for layer in list_pretrained_layers(params, prefix)]
        converted = convert_checkpoint(name, path, layer_paths)
        validate_converted(converted, params, name, location, layer_paths)
        loaded = merge_params(loaded, converted)
    return loaded


def _group_by_source(
    backbones: Backbones, source: str, paths: Collection[ParamPath] | None
) -> dict[tuple[str, str], Backbones]:
    """Returns the backbones that get pretrained weights, by their name and the location of those weights."""
    is_list = re.fullmatch(r"[\w/.+-]+=[^,]+(,[\w/.+-]+=[^,]+)*", source) and not Path(source).exists()
    sources = dict(item.split("=", 1) for item in source.split(",")) if is_list else {}
    keys = {*map("/".join, backbones), *(backbone.name for backbone in backbones.values())}
    if unknown_keys := sources.keys() - keys:
        raise make_unknown_name_error("backbone in config.weights", min(unknown_keys), keys)
    groups: dict[tuple[str, str], dict[ParamPath, BackboneInstance]] = {}
    for path in backbones if paths is None else paths:
        backbone = backbones[path]
        choice = sources.get("/".join(path), sources.get(backbone.name, "imagenet")) if sources else source
        location = get_backbone_spec(backbone.name).repository if choice == "imagenet" else choice
        if location is None:
            raise SodError(f"The backbone '{backbone.name}' has no pretrained weights.")
        if location != "random":
            groups.setdefault((backbone.name, location), {})[path] = backbone
    return dict(groups)
