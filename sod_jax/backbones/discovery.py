"""Locates the backbones in a network's parameter tree."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax.traverse_util import flatten_dict

from sod_jax.backbones.base import Backbone
from sod_jax.backbones.registry import ParamPath

# Part of JAX's trace cache key, so that a jitted `init` never shares a trace with and without marker parameters.
_discovery_context = jax.make_user_context(default_value=False)


class BackboneInstance(NamedTuple):
    """The arguments of one `make_backbone` call.

    Attributes:
        name: The name in `BACKBONES`.
        frozen: Whether all of the backbone's parameters are frozen.
    """

    name: str
    frozen: bool = False


type Backbones = Mapping[ParamPath, BackboneInstance]


def find_backbones(init: Callable[[], Any]) -> dict[ParamPath, BackboneInstance]:
    """Finds every backbone that `make_backbone` built in a network, at any depth.

    `init` is traced, not executed. During the trace each backbone adds a marker parameter, whose position in the
    result is the backbone's path, whichever lifted transforms or NNX wrappers enclose it.

    Args:
        init: Initialises the network, and returns its variables (a mapping with "params") or the NNX module.

    Returns:
        The backbones, by the path of their subtree in the "params" collection.

    >>> from sod_jax.backbones import make_backbone
    >>> network = nn.Sequential([make_backbone("resnet18", last=2, frozen=True)])
    >>> find_backbones(lambda: network.init(jax.random.key(0), jnp.ones((1, 8, 8, 3))))
    {('layers_0',): BackboneInstance(name='resnet18', frozen=True)}
    """
    markers: dict[BackboneInstance, str] = {}
    paths: list[ParamPath] = []

    def add_marker(method: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
        module = context.module
        if isinstance(module, Backbone) and module.registry_name and module.scope and module.is_initializing():
            instance = BackboneInstance(module.registry_name, module.frozen)
            module.put_variable("params", markers.setdefault(instance, f"backbone marker {instance}"), jnp.zeros(()))
        return method(*args, **kwargs)

    # A new context value for each call forces a jitted `init` to be traced again.
    with _discovery_context(object()), nn.intercept_methods(add_marker):
        jax.eval_shape(lambda: paths.extend(_list_param_paths(init())))
    return {path[:-1]: instance for path in paths for instance, marker in markers.items() if path[-1] == marker}


def _list_param_paths(network: Any) -> list[Any]:
    if isinstance(network, Mapping):
        return list(flatten_dict(dict(network.get("params", {}))))
    from flax import nnx  # Imported here because prediction with a Linen network does not need it.

    return [path for path, _ in nnx.to_flat_state(nnx.state(network, nnx.Param))]
