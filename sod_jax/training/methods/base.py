"""The interface between a training method and the training loop."""

import copy
import dataclasses
import functools
import itertools
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
from ml_collections import ConfigDict

from sod_jax.backbones.discovery import Backbones, find_backbones
from sod_jax.backbones.partition import merge_params, partition_frozen
from sod_jax.data.fields import list_field_modalities
from sod_jax.data.modalities import MODALITIES
from sod_jax.data.preprocess import Preprocessing
from sod_jax.errors import SodError, make_unknown_name_error
from sod_jax.inference.model_file import SavedModel, load_model
from sod_jax.io.arguments import PathLike
from sod_jax.models.base import Network, TrainingMode, Variables, init_variables
from sod_jax.models.registry import make_network
from sod_jax.runtime.dtypes import resolve_dtype
from sod_jax.training.batches import Batch
from sod_jax.training.config.overrides import flatten_config
from sod_jax.training.config.validation import NON_NEGATIVE, POSITIVE, validate_keys
from sod_jax.training.objectives import Terms
from sod_jax.training.optimizers import make_optimizer

# Values by parameter group. Each group has its own loss and optimiser; the model file stores the group "network".
type Players = dict[str, Any]

DEVICE_AXIS = "devices"


@dataclasses.dataclass
class StepContext:
    """What a microbatch's loss can depend on besides parameters and data.

    Attributes:
        step: The number of completed steps.
        rng: A key that differs between steps, devices and microbatches.
        collections: The network's variables other than "params". `Method.forward` replaces them.
        axis_name: The name of the device axis, under pmap.
        average: The network's variables, with the moving average in place of the trainable ones.
        teachers: The variables of each of `Method.teachers`.
    """

    step: jax.Array
    rng: jax.Array
    collections: Variables
    axis_name: str | None = None
    average: Variables = dataclasses.field(default_factory=dict)
    teachers: Mapping[str, Variables] = dataclasses.field(default_factory=dict)

    def make_rng(self) -> jax.Array:
        """Returns a new key at each call."""
        self.rng, key = jax.random.split(self.rng)
        return key


class Method:
    """A way to train a network. A subclass defines `fields_by_stream` and `losses`, and is entered in `METHODS`.

    Attributes:
        network: The name of a registered network.
        loss_keys: The keys of `config.loss`. If a class declares them, any other key is an error.
        config: The resolved config.
        module: The network, built from `config.model`.
        optimizers: An optax optimiser for each parameter group.
    """

    network: str
    loss_keys: ClassVar[tuple[str, ...]] = ()
    _context: StepContext | None = None

    def __init__(self, config: ConfigDict) -> None:
        self.config = config
        self.module: Network = make_network(
            self.network, config.model.to_dict(), size=config.size, dtype=resolve_dtype(config.dtype)
        )
        backbone_paths = self.backbones if config.optimizer.backbone_rate_factor != 1 else ()
        self.optimizers = {"network": make_optimizer(config.optimizer, config.steps, backbone_paths)}

    @classmethod
    def get_config_defaults(cls, config: ConfigDict) -> dict[str, Any]:
        """Returns nested default values for this method's own config keys."""
        return {}

    @classmethod
    def resolve_config(cls, config: ConfigDict) -> None:
        """Validates and normalises this method's own keys, in a private copy of the config."""
        if "width" in config.model:
            validate_keys(config, ["model.width"], POSITIVE)
        if "loss_keys" in vars(cls):  # A subclass that declares none may add keys of its own.
            if unknown_keys := set(config.loss) - set(cls.loss_keys):
                raise make_unknown_name_error("key of config.loss", min(unknown_keys), cls.loss_keys)
            validate_keys(config, [f"loss.{key}" for key in config.loss], NON_NEGATIVE)

    @classmethod
    def adapt_config_to_data(cls, config: ConfigDict) -> None:
        """Adapts that copy to the datasets that it names."""

    @property
    def fields_by_stream(self) -> dict[str, tuple[str, ...]]:
        """For each data stream, of any name, the batch fields to read. `config.data.NAME` gives its datasets.

        The fields are the network's inputs, and any of "mask", "depth_target", another modality and "clean/INPUT".
        """
        raise NotImplementedError

    def get_augmentation(self, stream: str) -> Mapping[str, Any]:
        """Returns the keys of `config.augment` for one stream, such as its own `sizes`. By default all share them."""
        return self.config.augment.to_dict()

    @property
    def teachers(self) -> Mapping[str, PathLike]:
        """Trained models for `apply_teacher`, by name. They are not trained or checkpointed.

        Their training images count as this run's too.
        """
        return {}

    @functools.cached_property
    def teacher_models(self) -> dict[str, SavedModel]:
        return {name: load_model(source) for name, source in self.teachers.items()}

    @functools.cached_property
    def encodings(self) -> dict[str, str]:
        fields = [*self.module.inputs, *itertools.chain(*self.fields_by_stream.values())]
        return {name: MODALITIES[name].get_encoding(self.config) for name in list_field_modalities(fields)}

    @property
    def default_preprocessing(self) -> Preprocessing:
        return Preprocessing.create(self.config.size, **self.encodings).select_inputs(self.module.inputs)

    @property
    def unused_keys(self) -> set[str]:
        # The run must not depend on which other modalities are registered. Settings also apply to targets.
        defaults = (
            modality.get_config_defaults() for name, modality in MODALITIES.items() if name not in self.encodings
        )
        return {key for keys in map(flatten_config, defaults) for key in keys if not key.startswith("data.")}

    @property
    def batch_ratios(self) -> dict[str, int]:
        """The ratios in which the streams make up a batch."""
        return dict.fromkeys(self.fields_by_stream, 1)

    def get_batch_size(self, stream: str) -> int:
        """Returns the number of images that `stream` contributes to a batch."""
        return self.config.batch_size // sum(self.batch_ratios.values()) * self.batch_ratios[stream]

    @functools.cached_property
    def backbones(self) -> Backbones:
        """The network's backbones, by parameter path."""
        return find_backbones(lambda: init_variables(self.module, self.config.size))

    def init_auxiliary_params(self, key: jax.Array, network_params: Any) -> Players:
        """Returns the initial parameters of the groups other than "network"."""
        return {}

    def partition_params(self, params: Players) -> tuple[Players, Players]:
        """Returns the trainable parameters and the frozen ones."""
        backbones = {("network", *path): backbone for path, backbone in self.backbones.items()}
        trainable, frozen = partition_frozen(params, backbones)
        if "network" not in trainable:
            raise SodError(f"Every parameter of the network '{self.network}' is frozen.")
        if self.config.only:
            network = trainable["network"]
            if unknown_names := set(self.config.only) - set(network):
                raise make_unknown_name_error("submodule in config.only", min(unknown_names), network)
            excluded = {name: network.pop(name) for name in list(network) if name not in self.config.only}
            frozen = merge_params(frozen, {"network": excluded})
        return trainable, frozen

    def validate(self, params: Players, collections: Variables) -> None:
        """Checks the user's code on abstract variables, before any data is read."""

    @property
    def context(self) -> StepContext:
        """What the current microbatch's loss can depend on. Outside training it is that of step 0."""
        return self._context or StepContext(jnp.int32(0), jax.random.key(0), {})

    def bind(self, context: StepContext) -> Self:
        """Returns a copy of this method with its own copy of `context`."""
        bound_method = copy.copy(self)
        bound_method._context = dataclasses.replace(context)
        return bound_method

    def forward(self, params: Players, batches: Mapping[str, Batch]) -> Any:
        """Returns the network's output in training mode, for the given streams' images concatenated in order."""
        streams = [batches[name].inputs for name in self.fields_by_stream if name in batches]
        inputs, context = jax.tree.map(lambda *x: jnp.concatenate(x), *streams), self.context
        mode = TrainingMode(context.step, context.make_rng(), list(context.collections), context.axis_name)
        variables = {"params": params["network"], **context.collections}
        output, updated = self.module.apply_in_training(variables, inputs, mode)
        context.collections = context.collections | updated
        return output

    def apply_average(self, inputs: Sequence[jax.Array]) -> Any:
        """Returns the output, in inference mode and without gradients, of the moving average of the weights.

        Raises:
            SodError: `config.ema_decay` is 0.
        """
        if not self.config.ema_decay:
            raise SodError(f"The method '{self.config.method}' reads the moving average. Set config.ema_decay.")
        return self.module.apply(jax.lax.stop_gradient(self.context.average), *inputs)

    def apply_teacher(self, name: str, inputs: Sequence[jax.Array]) -> Any:
        """Returns the output of one of `teachers`, in inference mode, for the network's `inputs` that it takes."""
        teacher = self.teacher_models[name].module(self.module.dtype)
        inputs_by_name = dict(zip(self.module.inputs, inputs, strict=True))
        return teacher.apply(self.context.teachers[name], *(inputs_by_name[key] for key in teacher.inputs))

    def losses(self, params: Players, batches: Mapping[str, Batch]) -> tuple[Terms, Terms]:
        """Returns each parameter group's loss, which must have no gradient for another group, and the terms to log."""
        raise NotImplementedError
