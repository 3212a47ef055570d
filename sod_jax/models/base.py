"""The interface between a network and the code that trains, runs, scores and exports it."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, Protocol

import jax
import jax.numpy as jnp
from flax.traverse_util import flatten_dict
from jax.interpreters import partial_eval

from sod_jax.errors import SodError

type Variables = dict[str, Any]  # Flax variable collections: "params" and, for some networks, others.

# A model file names each tensor by its path, joined by "/", and reserves these.
DIGESTS_TENSOR_NAME = "training_images"
COLLECTION_PREFIX = "@"  # Starts the names of tensors outside "params", as in "@batch_stats/norm/mean".


class NetworkOutput(Protocol):
    """The result of a forward pass."""

    @property
    def saliency(self) -> jax.Array:
        """Float32 logits [B, h, w, 1], of any height and width."""

    def maps(self) -> dict[str, jax.Array]:
        """Returns the logits [B, h, w, 1] of every output, by name."""


class Network(Hashable, Protocol):
    """A hashable, stateless network. The built-in Linen modules satisfy it; `register_network` adapts others."""

    @property
    def inputs(self) -> tuple[str, ...]:
        """The batch fields that are its arguments: "image", optionally followed by "depth"."""

    @property
    def outputs(self) -> tuple[str, ...]:
        """The keys of `NetworkOutput.maps()`. "saliency" is the prediction, and "depth" is relative depth."""

    @property
    def dtype(self) -> Any:
        """The compute dtype."""

    def init(self, rngs: jax.Array, /, *inputs: jax.Array) -> Any:
        """Returns the initial `Variables` for these inputs."""

    def apply(self, variables: Variables, /, *inputs: Any, **options: Any) -> Any:
        """Returns a `NetworkOutput` for normalised [B, H, W, 3] inputs, with the options of Linen's `apply`."""


def make_abstract_inputs(network: Network, size: int, batch_size: int = 1) -> list[jax.ShapeDtypeStruct]:
    """Returns the shapes of the network's normalised arguments."""
    return [jax.ShapeDtypeStruct((batch_size, size, size, 3), jnp.float32)] * len(network.inputs)


def init_variables(network: Network, size: int, key: jax.Array | None = None) -> Variables:
    """Returns the network's initial variables. Under `jax.eval_shape`, it gives their shapes without computing."""
    key = jax.random.key(0) if key is None else key
    variables = dict(run_initializers(network.init, key, make_abstract_inputs(network, size)))
    for path, value in flatten_dict(variables).items():
        _validate_storable(path, value)
    return variables


def _validate_storable(path: tuple[str, ...], value: Any) -> None:
    """Rejects a variable that a model file could not restore."""
    is_reserved = path == ("params", DIGESTS_TENSOR_NAME) or path[1].startswith(COLLECTION_PREFIX)
    if is_reserved or any("/" in name for name in path):
        raise SodError(
            f"A model file cannot store the variable {path}: no name may contain '/', and a top-level one may neither "
            f"start with '{COLLECTION_PREFIX}' nor be '{DIGESTS_TENSOR_NAME}'. Rename the layer or variable."
        )
    if not jax.tree_util.all_leaves([value]) or jnp.issubdtype(jax.typeof(value).dtype, jax.dtypes.prng_key):
        raise SodError(
            f"The variable {path} must be one numeric array, not a {type(value).__name__}. Sow values only to "
            "'intermediates'; those of other collections would not reach the loss."
        )


def run_initializers(init: Callable[..., Any], key: jax.Array, abstract_inputs: Sequence[Any]) -> Any:
    """Returns `init(key, *inputs)` for inputs of zeros, without running the forward pass.

    The initialisers run one by one, so equal shapes share a compilation. Compiling them as one program is slower.
    """

    def initialize(key: jax.Array) -> Any:
        return init(key, *jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), abstract_inputs))

    traced, shapes = jax.make_jaxpr(initialize, return_shape=True)(key)
    jaxpr = partial_eval.convert_constvars_jaxpr(traced.jaxpr)
    jaxpr, _ = partial_eval.dce_jaxpr(jaxpr, [True] * len(jaxpr.outvars), instantiate=True)
    return jax.tree.unflatten(jax.tree.structure(shapes), jax.core.eval_jaxpr(jaxpr, [], *traced.consts, key))
