"""Adapts an NNX module to the `Network` protocol. Its state is split into Linen-style collections."""

from collections.abc import Sequence
from typing import Any

import jax
from flax import nnx, traverse_util
from flax.core.scope import in_filter

from sod_jax.models.base import TrainingMode, Variables, configure_linen_for_training
from sod_jax.models.user_network import UserNetwork, get_parameters
from sod_jax.nn import conv_general_dilated

FILTERS: dict[str, Any] = {
    "params": nnx.Param,
    "batch_stats": nnx.BatchStat,
    "state": nnx.Not(nnx.Any(nnx.Param, nnx.BatchStat, nnx.RngState, nnx.Intermediate)),
}


class NNXNetwork(UserNetwork):
    """Each call constructs the module, then overwrites its state. Under `jax.jit` the initialisers are dead code."""

    def _init(self, key: jax.Array, inputs: list[jax.Array], keywords: dict[str, Any]) -> Variables:
        return _get_variables(self._construct(key, inputs, keywords))

    def _apply(self, variables: Variables, inputs: Sequence[Any], keywords: dict[str, Any], mutable: Any) -> Any:
        module = self._restore(variables, jax.random.key(0), inputs, keywords)
        module.eval()
        return module(*inputs, **keywords), {}

    def _apply_in_training(
        self, variables: Variables, inputs: Sequence[Any], keywords: dict[str, Any], mode: TrainingMode
    ) -> Any:
        module = self._restore(variables, mode.rng, inputs, keywords)
        module.train()
        for _, node in nnx.iter_graph(module):
            if isinstance(node, nnx.BatchNorm):
                node.axis_name = mode.axis_name
        with configure_linen_for_training(mode.axis_name):  # For the modules in `nnx.bridge.ToNNX`.
            result = module(*inputs, **keywords)
        return result, {name: x for name, x in _get_variables(module).items() if in_filter(mode.mutable, name)}

    def _restore(self, variables: Variables, key: jax.Array, inputs: Any, keywords: dict[str, Any]) -> Any:
        module = self._construct(key, inputs, keywords)
        for collection, state_filter in FILTERS.items():
            values = traverse_util.flatten_dict(variables.get(collection, {}))
            paths = nnx.to_flat_state(nnx.state(module, state_filter)).paths
            nnx.update(module, traverse_util.unflatten_dict({path: values[tuple(map(str, path))] for path in paths}))
        for _, node in nnx.iter_graph(module):
            if isinstance(node, nnx.Conv) and node.conv_general_dilated is jax.lax.conv_general_dilated:
                node.conv_general_dilated = conv_general_dilated
        return module

    def _construct(self, key: jax.Array, inputs: Any, keywords: dict[str, Any]) -> Any:
        rngs = {"rngs": nnx.Rngs(key)} if "rngs" in get_parameters(self.module_class) else {}
        module = self.module_class(**self._constructor_kwargs, **rngs)
        if any(isinstance(node, nnx.bridge.ToNNX) for _, node in nnx.iter_graph(module)):
            # A wrapped Linen module creates its variables in a first call, which must leave all others unchanged.
            initial_state = nnx.to_pure_dict(nnx.state(module, nnx.Not(nnx.RngState)))
            nnx.bridge.lazy_init(module, *inputs, **keywords)
            nnx.update(module, initial_state)
        return module


def _get_variables(module: nnx.Module) -> Variables:
    """Returns the non-empty collections as nested dicts, with list indices as strings."""
    variables = {}
    for collection, state_filter in FILTERS.items():
        if values := traverse_util.flatten_dict(nnx.to_pure_dict(nnx.state(module, state_filter))):
            variables[collection] = traverse_util.unflatten_dict({tuple(map(str, k)): v for k, v in values.items()})
    return variables
