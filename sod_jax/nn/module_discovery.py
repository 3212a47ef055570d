"""Locates submodules in a network's parameter tree."""

from collections.abc import Callable, Hashable, Mapping
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax.traverse_util import flatten_dict

type ParamPath = tuple[str, ...]

# Part of JAX's trace cache key, so that a jitted `init` never shares a trace with and without marker parameters.
_discovery_context = jax.make_user_context(default_value=False)


def find_modules[T: Hashable](init: Callable[[], Any], describe: Callable[[nn.Module], T | None]) -> dict[ParamPath, T]:
    """Returns `describe(module)` for each Linen submodule where that is not None, by its path in "params".

    `init` returns the network's variables or its NNX module, and is traced, not executed. During the trace each such
    submodule adds a marker parameter, whose position is its path, whichever lifted transforms or wrappers enclose it.
    """
    markers: dict[T, str] = {}
    paths: list[ParamPath] = []

    def add_marker(method: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
        module = context.module
        if module.scope and module.is_initializing() and (description := describe(module)) is not None:
            module.put_variable("params", markers.setdefault(description, f"marker {len(markers)}"), jnp.zeros(()))
        return method(*args, **kwargs)

    # A new context value for each call forces a jitted `init` to be traced again.
    with _discovery_context(object()), nn.intercept_methods(add_marker):
        jax.eval_shape(lambda: paths.extend(_list_param_paths(init())))
    return {path[:-1]: description for path in paths for description, marker in markers.items() if path[-1] == marker}


def _list_param_paths(network: Any) -> list[Any]:
    if isinstance(network, Mapping):
        return list(flatten_dict(dict(network.get("params", {}))))
    from flax import nnx  # Imported here because prediction with a Linen network does not need it.

    return [path for path, _ in nnx.to_flat_state(nnx.state(network, nnx.Param))]
