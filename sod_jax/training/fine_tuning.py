"""Starting a run from a trained model."""

import logging
from collections.abc import Mapping
from typing import Any

import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict
from ml_collections import ConfigDict

from sod_jax.configs import base, rgb_small_final
from sod_jax.errors import SodError, format_list
from sod_jax.inference.model_file import SavedModel, load_model
from sod_jax.training.methods import Method

log = logging.getLogger(__name__)

ERROR_HINT = "Omit the config's name to fine-tune the model's own network."


def adapt_for_fine_tuning(config: ConfigDict, model: SavedModel) -> None:
    """Turns the default config of `model`'s network into a short run at half the rate, with the model's own loss."""
    if "network" in config:
        config.network = model.network
    config.model = dict(model.module_kwargs)
    config.size = model.preprocessing.size
    if model.preprocessing.depth:
        config.depth_input = model.preprocessing.depth
        if "hha" in config.depth_input:
            config.augment.depth_invert = 0.0
    if model.config.get("method") == config.method:
        config.loss = model.config["loss"]
    elif config.method == "lean" and not model.preprocessing.depth:  # rgb-small's file records no config.
        config.loss = rgb_small_final.get_config().loss
    config.steps = 300
    config.validate_every = config.checkpoint_every = 100
    config.optimizer.update(learning_rate=config.optimizer.learning_rate / 2, warmup_steps=20)
    config.data = base.get_base_config(config.method).data


def load_initial_model(method: Method) -> SavedModel | None:
    """Returns the model that `config.init` names, if any, after checking that it has the method's network."""
    config = method.config
    if not config.init:
        return None
    model = load_model(config.init)
    actual, expected = (
        _describe_network(model.network, model.module()),
        _describe_network(method.network, method.module),
    )
    if actual != expected:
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
        log.info("The initial model lacks parameters of %s, which are randomly initialised.", format_list(new_modules))
    return unflatten_dict(expected | transferred)


def _describe_network(name: str, network: Any) -> str:
    return f"{name} on {network.backbone}" if hasattr(network, "backbone") else name
