"""Splits parameter trees into trainable and frozen parameters, and merges them."""

from collections.abc import Mapping
from typing import Any

from flax.traverse_util import flatten_dict, unflatten_dict

from sod_jax.backbones.base import STEM_NAME
from sod_jax.backbones.discovery import Backbones
from sod_jax.backbones.registry import get_backbone_spec
from sod_jax.nn.module_discovery import ParamPath


def partition_frozen(params: Mapping[str, Any], backbones: Backbones) -> tuple[dict[str, Any], dict[str, Any]]:
    """Splits a network's parameters.

    Args:
        params: The network's "params" collection.
        backbones: The result of `find_backbones` for that network.

    Returns:
        The trainable parameters and the frozen ones. A parameter is frozen if its backbone was built with
        `frozen=True`, or if `BackboneSpec.is_frozen` selects it.
    """

    def is_frozen(path: ParamPath) -> bool:
        return any(
            backbone.frozen or get_backbone_spec(backbone.name).is_frozen(path[len(prefix) :])
            for prefix, backbone in backbones.items()
            if path[: len(prefix)] == prefix and path[len(prefix)] != STEM_NAME  # That layer is not pretrained.
        )

    trainable = flatten_dict(dict(params))
    frozen = {path: trainable.pop(path) for path in list(trainable) if is_frozen(path)}
    return unflatten_dict(trainable), unflatten_dict(frozen)


def merge_params(params: Mapping[str, Any], others: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the union of two parameter trees. For a path in both, the value in `others` takes precedence."""
    return unflatten_dict(flatten_dict(dict(params)) | flatten_dict(dict(others)))
