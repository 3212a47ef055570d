"""Locates the backbones in a network's parameter tree."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import flax.linen as nn

from sod_jax.backbones.base import Backbone
from sod_jax.nn.module_discovery import ParamPath, find_modules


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

    `init` is traced, not executed.

    Args:
        init: Initialises the network, and returns its variables (a mapping with "params") or the NNX module.

    Returns:
        The backbones, by the path of their subtree in the "params" collection.

    >>> import jax
    >>> from sod_jax.backbones import make_backbone
    >>> network = nn.Sequential([make_backbone("resnet18", last=2, frozen=True)])
    >>> find_backbones(lambda: network.init(jax.random.key(0), jax.numpy.ones((1, 8, 8, 3))))
    {('layers_0',): BackboneInstance(name='resnet18', frozen=True)}
    """

    def describe(module: nn.Module) -> BackboneInstance | None:
        is_registered = isinstance(module, Backbone) and module.registry_name
        return BackboneInstance(module.registry_name, module.frozen) if is_registered else None

    return find_modules(init, describe)
