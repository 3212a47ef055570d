"""Networks by name, as configs and model files refer to them."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import flax.linen as nn

from sod_jax.data.modalities import MODALITIES, list_other_modalities
from sod_jax.errors import SodError, format_list, make_unknown_name_error
from sod_jax.models import user_network
from sod_jax.models.base import Network
from sod_jax.models.contract import validate_network
from sod_jax.models.lean import LeanNet
from sod_jax.models.pcanet import PCANet
from sod_jax.models.synergy import SynergyNet
from sod_jax.targets import MASK, TARGETS

IMPORT_HINT = "Import the file that registers it first; on the command line, `sod-jax --import FILE COMMAND ...`."


@dataclasses.dataclass(frozen=True)
class NetworkSpec:
    """All that generic code knows about a kind of network.

    Attributes:
        module: The Flax class. Its constructor's arguments are the keys of `config.model`.
        get_config_name: Returns the built-in config that fine-tunes a given network of this kind.
        inputs: The arguments of a plain module. None if the module is a `NetworkModule`, which declares its own.
        targets: The targets of a plain module's outputs, where they are not the default.
    """

    module: type
    get_config_name: Callable[[Network], str]
    inputs: tuple[str, ...] | None = None
    targets: tuple[tuple[str, str | None], ...] = ()


NETWORKS: dict[str, NetworkSpec] = {
    "pcanet": NetworkSpec(PCANet, lambda _: "pcanet"),
    "synergy": NetworkSpec(SynergyNet, lambda _: "synergy"),
    "lean": NetworkSpec(LeanNet, lambda network: "rgbd_small" if network.inputs[1:] else "rgb_small"),
}


def register_network[T: type](
    name: str, *, inputs: Sequence[str] = ("image",), targets: Mapping[str, str | None] | None = None
) -> Callable[[T], T]:
    """Returns a class decorator that makes a Linen or NNX module usable by every command.

    The module's `__call__` takes one normalised [B, H, W, 3] array for each input, and optionally the keywords `train`
    and `step`. It returns logits [B, h, w, 1], or a dict of them with the key "saliency". Registering a name again
    replaces the earlier class.

    Args:
        name: The value of `config.network`, which model files store.
        inputs: "image", and then any other modalities, such as "depth" and "thermal".
        targets: The target of an output, or None for one of any shape that only a loss or a `Method` reads. By
            default an output has the target of its own name, such as "depth" or "edge", or else the mask.

    Raises:
        SodError: The name is that of a built-in network, an input or a target is not registered, or the class's
            signature does not match `inputs`.
    """
    if not isinstance(name, str) or not name:
        raise SodError(f'name={name!r} must be a non-empty string. Write @register_network("my_net").')
    if name in NETWORKS and NETWORKS[name].inputs is None:
        raise SodError(f"name={name!r} is a built-in network. Choose another name.")
    is_valid = isinstance(inputs, tuple | list) and len(set(inputs) & MODALITIES.keys()) == len(inputs)
    if not is_valid or list(inputs[:1]) != ["image"]:
        others = format_list(list_other_modalities())
        raise SodError(f'inputs={inputs!r} must be a tuple of "image", and then any of: {others}.')
    if not isinstance(targets, Mapping | None) or (targets or {}).get("saliency", MASK) != MASK:
        raise SodError(f"targets={targets!r} must map outputs other than 'saliency' to a target's name or to None.")
    for target in (targets or {}).values():
        if target not in (None, *TARGETS):
            raise make_unknown_name_error("target", str(target), TARGETS)

    def register(module: T) -> T:
        user_network.validate_signature(module, tuple(inputs))
        NETWORKS[name] = NetworkSpec(module, lambda _: "supervised", tuple(inputs), tuple((targets or {}).items()))
        return module

    return register


def get_network_spec(name: str) -> NetworkSpec:
    if name not in NETWORKS:
        raise SodError(f"The network '{name}' is not registered; these are: {format_list(NETWORKS)}. {IMPORT_HINT}")
    return NETWORKS[name]


def make_network(name: str, module_kwargs: Mapping[str, Any], *, size: int, dtype: Any = None) -> Network:
    """Builds a registered network for `size` x `size` inputs. A user's module is checked against its contract."""
    spec = get_network_spec(name)
    defaults = user_network.get_default_kwargs(spec.module)
    if unknown_keys := module_kwargs.keys() - user_network.get_parameters(spec.module).keys():
        raise make_unknown_name_error(f"argument of the network '{name}':", min(unknown_keys), defaults)
    kwargs = {key: _freeze(value) for key, value in module_kwargs.items()}
    if spec.inputs is None:
        return spec.module(**kwargs, dtype=dtype)
    return _adapt_module(spec, tuple(sorted(kwargs.items())), size, dtype)


@functools.cache
def _adapt_module(spec: NetworkSpec, kwargs: tuple[Any, ...], size: int, dtype: Any) -> Network:
    adapter: type[user_network.UserNetwork] = user_network.LinenNetwork
    if not issubclass(spec.module, nn.Module):
        from sod_jax.models.nnx_network import NNXNetwork as adapter  # flax.nnx is slow to import.
    network = adapter(spec.module, kwargs, spec.inputs or (), spec.targets, size, dtype)
    validate_network(network, spec.module.__name__, size)
    return network


def _freeze(value: Any) -> Any:
    """Restores the tuples that JSON stored as lists, as module attributes must be hashable."""
    return tuple(map(_freeze, value)) if isinstance(value, list | tuple) else value
