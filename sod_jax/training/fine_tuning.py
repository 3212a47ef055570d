"""Starting a run from a trained model."""

import logging
from collections.abc import Mapping
from typing import Any

import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from sod_jax.backbones.discovery import Backbones, find_backbones
from sod_jax.errors import SodError, format_list
from sod_jax.inference.model_file import SavedModel, load_model
from sod_jax.nn.module_discovery import ParamPath
from sod_jax.training.methods import Method

log = logging.getLogger(__name__)

ERROR_HINT = "Omit the config's name to fine-tune the model's own network."


def load_initial_model(method: Method) -> SavedModel | None:
    """Returns the model that `config.init` names, if any, after checking that it has the method's network."""
    config = method.config
    if not config.init:
        return None
    model = load_model(config.init)
    backbones = find_backbones(model.init_variables)
    is_same = all(backbones.get(path, backbone).name == backbone.name for path, backbone in method.backbones.items())
    if model.network != method.network or not is_same:
        actual, expected = (
            _describe_network(model.network, backbones),
            _describe_network(method.network, method.backbones),
        )
        raise SodError(f"config.init={config.init} is {actual}, but the config trains {expected}. {ERROR_HINT}")
    return model


def transfer_params(variables: Mapping[str, Any], initial_variables: Mapping[str, Any]) -> dict[str, Any]:
    """Returns `variables`, with the value in `initial_variables` for every path that both have."""
    expected, available = flatten_dict(dict(variables)), flatten_dict(dict(initial_variables))
    transferred = {path: available[path] for path in expected if path in available}
    for path, value in transferred.items():
        if np.shape(value) != np.shape(expected[path]):
            raise SodError(
                f"Parameter {'/'.join(path[1:])} has shape {np.shape(value)} in the model of config.init (--init); the "
                f"configured network expects {np.shape(expected[path])}. {ERROR_HINT}"
            )
    if new_modules := sorted({path[1] for path in expected.keys() - transferred.keys()}):
        log.info(
            "The initial model lacks parameters of %s, which start from config.weights or are random.",
            format_list(new_modules),
        )
    return unflatten_dict(expected | transferred)


def list_incomplete_backbones(method: Method, variables: Mapping[str, Any], model: SavedModel) -> list[ParamPath]:
    """Returns the paths of the backbones of which `model` lacks a parameter. They need pretrained weights."""
    missing_paths = flatten_dict(variables["params"]).keys() - flatten_dict(dict(model.params)).keys()
    return [prefix for prefix in method.backbones if any(path[: len(prefix)] == prefix for path in missing_paths)]


def _describe_network(name: str, backbones: Backbones) -> str:
    backbone_names = dict.fromkeys(backbone.name for backbone in backbones.values())
    return f"{name} on {format_list(backbone_names)}" if backbones else name
