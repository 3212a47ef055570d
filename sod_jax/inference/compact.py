"""The compact form of a model's parameters, which omits the pinned pretrained weights of its backbones."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np
from flax import traverse_util

from sod_jax.backbones.dinov2 import TRANSFORMER
from sod_jax.backbones.discovery import BackboneInstance, Backbones
from sod_jax.backbones.partition import partition_frozen
from sod_jax.backbones.registry import get_backbone_spec
from sod_jax.backbones.weights import load_frozen_weights
from sod_jax.errors import SodError


def omit_pretrained_params(params: Mapping[str, Any], backbones: Backbones) -> tuple[dict[str, Any], dict[str, str]]:
    """Returns the parameters that a compact file stores, and its header's "backbones": their names by path."""
    pinned = {
        path: BackboneInstance(item.name) for path, item in backbones.items() if get_backbone_spec(item.name).sha256
    }
    stored, omitted = partition_frozen(params, pinned)
    actual, expected = map(traverse_util.flatten_dict, (omitted, _load_weights(stored, pinned)))
    if not actual or not all(np.array_equal(value, expected.get(path)) for path, value in actual.items()):
        raise SodError("Only a model on the pretrained DINOv2 weights has a compact form. Export it as safetensors.")
    return stored, {"/".join(path): item.name for path, item in pinned.items()}


def load_omitted_params(
    params: Mapping[str, Any], header: Mapping[str, Any], backbone: str | os.PathLike[str] | None
) -> dict[str, Any]:
    """Returns the parameters that a compact file omits, from `backbone`, `$SOD_JAX_BACKBONE` or the hub."""
    if "backbones" in header:
        names = header["backbones"]
    else:  # Up to 0.3.0, a compact file held a built-in network, whose backbones are top-level submodules.
        names = {path: header["fields"]["backbone"] for path, subtree in params.items() if TRANSFORMER in subtree}
    return _load_weights(
        params, {tuple(path.split("/")): BackboneInstance(name) for path, name in names.items()}, backbone
    )


def _load_weights(
    params: Mapping[str, Any], backbones: Backbones, backbone: str | os.PathLike[str] | None = None
) -> dict[str, Any]:
    return load_frozen_weights(params, backbones, os.fspath(backbone or os.environ.get("SOD_JAX_BACKBONE", "")))
