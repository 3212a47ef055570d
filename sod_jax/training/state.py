"""The training state and its creation."""

from collections.abc import Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp

from sod_jax.backbones.partition import merge_params
from sod_jax.backbones.weights import load_pretrained_backbones
from sod_jax.inference.model_file import SavedModel
from sod_jax.models.base import Variables, init_variables
from sod_jax.training.fine_tuning import list_incomplete_backbones, transfer_params
from sod_jax.training.methods import Method, Players


class TrainState(NamedTuple):
    """All that a step changes, replicated on every device. Checkpoints store the field names."""

    params: Players
    optimizers: Players
    collections: Variables  # The network's other variables, such as "batch_stats".
    average: Variables  # The moving average of the network's trainable variables. Empty without `config.ema_decay`.
    teachers: Mapping[str, Variables] = {}  # Constants of the step, which checkpoints omit.


def init_random_state(method: Method) -> TrainState:
    """Returns a state without pretrained weights. It is pure, so `jax.eval_shape` gives the state's shapes."""
    return _assemble_state(
        method, init_variables(method.module, method.config.size, jax.random.key(method.config.seed))
    )


def create_train_state(method: Method, initial_model: SavedModel | None = None) -> TrainState:
    """Returns the state at step 0, with the variables of `initial_model`, and otherwise those of `config.weights`."""
    config = method.config
    variables = init_variables(method.module, config.size, jax.random.key(config.seed))
    paths = list_incomplete_backbones(method, variables, initial_model) if initial_model else None
    variables["params"] = load_pretrained_backbones(variables["params"], method.backbones, config.weights, paths)
    if initial_model:
        variables = transfer_params(variables, initial_model.variables)
    return _assemble_state(method, variables)


def add_teachers(state: TrainState, method: Method) -> TrainState:
    """Returns `state` with the variables of the method's teachers."""
    return state._replace(teachers={name: model.merge_adapters() for name, model in method.teacher_models.items()})


def get_model_variables(state: TrainState) -> Variables:
    """Returns the variables to validate and save: the moving average, if there is one."""
    return merge_params({"params": state.params["network"], **state.collections}, state.average)


def _assemble_state(method: Method, variables: Variables) -> TrainState:
    collections = {name: values for name, values in variables.items() if name != "params"}
    auxiliary_params = method.init_auxiliary_params(jax.random.key(method.config.seed), variables["params"])
    params = {"network": variables["params"], **auxiliary_params}
    trainable, _ = method.partition_params(params)
    optimizers = {group: method.optimizers[group].init(trainable[group]) for group in params}
    # The average is a copy, as the step donates both.
    average = jax.tree.map(jnp.copy, {"params": trainable["network"], **collections}) if method.config.ema_decay else {}
    return TrainState(params, optimizers, collections, average)
