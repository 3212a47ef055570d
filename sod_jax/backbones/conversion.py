"""Converts a weights file to a backbone's parameters, and accounts for every tensor on both sides."""

import logging
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from sod_jax.backbones.base import Backbone
from sod_jax.backbones.registry import make_backbone
from sod_jax.errors import SodError, format_list
from sod_jax.io.weight_files import read_state_dict
from sod_jax.nn.lora import LORA_PARAM_NAMES
from sod_jax.nn.module_discovery import ParamPath

log = logging.getLogger(__name__)


class _StateDict(dict[str, np.ndarray]):
    """A file's tensors by name. `read_names` are those that have been looked up."""

    def __init__(self, tensors: Mapping[str, np.ndarray]) -> None:
        super().__init__(tensors)
        self.read_names: set[str] = set()

    def __getitem__(self, name: str) -> np.ndarray:
        self.read_names.add(name)
        return super().__getitem__(name)


def convert_checkpoint(name: str, path: Path, layer_paths: Iterable[ParamPath]) -> dict[str, Any]:
    """Returns a tree of the parameters in `path` for direct submodules of instances of the backbone `name`."""
    module = make_backbone(name)
    try:
        state_dict = _StateDict(module.standardize_checkpoint(read_state_dict(path, module.unused_tensors)))
        converted = unflatten_dict({layer: module.convert_weights(layer[-1], state_dict) for layer in layer_paths})
    except KeyError as error:
        raise SodError(f"{path} does not contain {name} weights: it has no tensor {error}.") from None
    except ValueError:
        raise SodError(f"The weights in {path} have other shapes than {name}.") from None
    _validate_all_read(module, state_dict, path)
    return converted


def _validate_all_read(module: Backbone, state_dict: _StateDict, path: Path) -> None:
    """Rejects unread tensors of the levels in use, such as the further blocks of a deeper variant."""
    name, read_names = module.registry_name, state_dict.read_names
    unread_names = sorted(key for key in state_dict.keys() - read_names if not key.endswith("num_batches_tracked"))
    levels = set(map(module.get_tensor_level, read_names))
    if extra_names := [key for key in unread_names if module.get_tensor_level(key) in levels - {None}]:
        raise SodError(f"{path} has tensors that {name} does not: {format_list(extra_names, 4)}.")
    # Without `get_tensor_level`, a further block cannot be told from a level that the network does not use.
    patterns = {re.sub(r"\d+", "0", key) for key in read_names if None in levels}
    if similar_names := [key for key in unread_names if re.sub(r"\d+", "0", key) in patterns]:
        log.warning("The backbone %s does not read these tensors of %s: %s.", name, path, format_list(similar_names, 4))


def validate_converted(
    converted: Mapping[str, Any], params: Mapping[str, Any], name: str, location: str, layer_paths: Iterable[ParamPath]
) -> None:
    """Rejects a result of `convert_checkpoint` that does not fit `params`."""
    actual, expected = flatten_dict(dict(converted), sep="/"), flatten_dict(dict(params), sep="/")
    for key, value in actual.items():
        if key not in expected:
            siblings = [other for other in expected if other.startswith(key.rpartition("/")[0])]
            raise SodError(f"{location} gives {name} the parameter {key}, but the network has {format_list(siblings)}.")
        if np.shape(value) != np.shape(expected[key]):
            raise SodError(
                f"The weights in {location} have other shapes than {name} at this width: {key} is {np.shape(value)}, "
                f"not {np.shape(expected[key])}."
            )
    prefixes = ["/".join(layer) + "/" for layer in layer_paths if make_backbone(name).unused_tensors]
    loaded_prefixes = tuple(prefix for prefix in prefixes if any(key.startswith(prefix) for key in actual))
    missing = [key for key in expected if key.startswith(loaded_prefixes) and key not in actual]
    if missing := [key for key in missing if key.rpartition("/")[2] not in LORA_PARAM_NAMES]:
        raise SodError(f"{location} has no tensors for these parameters of {name}: {format_list(missing, 4)}.")
