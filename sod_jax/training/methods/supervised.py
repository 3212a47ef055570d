"""The training method for any registered network."""

import functools
import itertools
from collections.abc import Mapping
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from ml_collections import ConfigDict

from sod_jax.errors import SodError, format_list
from sod_jax.losses import LOSSES, compute_registered_loss, compute_weighted_loss, has_outputs_parameter
from sod_jax.models.base import TrainingMode, Variables, init_variables, make_abstract_inputs
from sod_jax.models.contract import wrap_user_errors
from sod_jax.models.registry import IMPORT_HINT, NETWORKS, get_network_spec
from sod_jax.models.user_network import get_default_kwargs
from sod_jax.nn import resize
from sod_jax.targets import MASK, TARGETS
from sod_jax.training.config.streams import IMAGE_STREAM, merge_into_image_stream, select_stream
from sod_jax.training.config.validation import NON_NEGATIVE, validate_keys
from sod_jax.training.methods.base import Batch, Method, Players
from sod_jax.training.methods.tracing import make_traceable_losses
from sod_jax.training.objectives import Terms


class SupervisedMethod(Method):
    """Applies the weighted losses of `config.loss` to every output, after resizing its logits to its target.

    A target with a loss of its own, such as depth, has that instead. A subclass may declare several streams.
    """

    def __init__(self, config: ConfigDict) -> None:
        self.network = config.network
        super().__init__(config)

    @classmethod
    def get_config_defaults(cls, config: ConfigDict) -> dict[str, Any]:
        model = get_default_kwargs(get_network_spec(config.network).module) if config.network else {}
        return {"model": model, "loss": dict.fromkeys(LOSSES, 0.0) | dict.fromkeys(_list_weight_keys(), 1.0)}

    @classmethod
    def resolve_config(cls, config: ConfigDict) -> None:
        if not config.network:
            raise SodError(f"Set config.network (--config.network) to one of: {format_list(NETWORKS)}. {IMPORT_HINT}")
        validate_keys(config, [f"loss.{name}" for name in config.loss], NON_NEGATIVE)
        # Unused losses are dropped, so that a run does not depend on which of them are registered.
        for name in [name for name in config.loss if name not in _list_weight_keys()]:
            if not config.loss[name]:
                del config.loss[name]
            elif name not in LOSSES:
                raise SodError(f"The loss '{name}' is not registered; these are: {format_list(LOSSES)}. {IMPORT_HINT}")
        if not any(name in LOSSES for name in config.loss):
            raise SodError(f"Every loss has the weight 0. Set config.loss.NAME for one of: {format_list(LOSSES)}.")

    @classmethod
    def adapt_config_to_data(cls, config: ConfigDict) -> None:
        """A single stream of images and masks also takes the datasets that have other modalities."""
        if list(cls(config).fields_by_stream) == [IMAGE_STREAM]:
            merge_into_image_stream(config)

    @functools.cached_property
    def _target_names(self) -> list[str]:
        """The targets of the outputs in training, which may be more than those in inference."""
        mode = TrainingMode(jnp.int32(0), jax.random.key(0), nn.DenyList("params"))
        variables = jax.eval_shape(lambda: init_variables(self.module, self.config.size))
        inputs = make_abstract_inputs(self.module, self.config.size)
        outputs = jax.eval_shape(functools.partial(self.module.apply_in_training, mode=mode), variables, inputs)[
            0
        ].maps()
        return sorted({self.module.get_target(name) or MASK for name in outputs} - {MASK})

    @property
    def fields_by_stream(self) -> dict[str, tuple[str, ...]]:
        target_fields = (TARGETS[name].field for name in (MASK, *self._target_names))
        fields = tuple(dict.fromkeys([*self.module.inputs, *target_fields]))
        return {select_stream(fields): fields}

    @property
    def unused_keys(self) -> set[str]:
        unused_targets = set(_list_weighted_targets()) - set(self._target_names)
        return super().unused_keys | {f"loss.{name}" for name in unused_targets}

    def validate(self, params: Players, collections: Variables) -> None:
        if names := LOSSES.keys() & self._target_names:
            raise SodError(f"config.loss.{min(names)} would weight both a target and a loss. Rename the loss.")
        for size in self.config.augment.sizes or [self.config.size]:
            origin = "config.augment.sizes" if self.config.augment.sizes else "config.size"
            with wrap_user_errors(f"The network '{self.network}' or its loss", f"at size {size} of {origin}"):
                jax.eval_shape(make_traceable_losses(self, size), params, collections)

    def losses(self, params: Players, batches: Mapping[str, Batch]) -> tuple[Terms, Terms]:
        streams = [batches[name] for name in self.fields_by_stream if name in batches]
        loss_names = [name for name in self.config.loss if name in LOSSES and self.config.loss[name]]
        terms, weights = {}, {}
        output, context = self.forward(params, batches), self.context
        outputs = output.maps() | getattr(output, "extras", {})
        for output_name, logits in output.maps().items():
            target_name = self.module.get_target(output_name) or MASK
            target = jnp.concatenate([batch.make_target(target_name) for batch in streams])
            logits, is_main = resize(logits, target.shape[1:3]), output_name == "saliency"
            factor = 1.0 if is_main else self.config.loss["sides" if target_name == MASK else target_name]
            if own_loss := TARGETS[target_name].loss:
                terms[output_name], weights[output_name] = own_loss(logits, target), factor
                continue
            for name in loss_names if is_main else itertools.filterfalse(has_outputs_parameter, loss_names):
                key = name if is_main else f"{output_name}/{name}"
                optional = {"step": context.step, "rng": context.make_rng(), "outputs": outputs}
                terms[key] = compute_registered_loss(name, logits, target, **optional)
                weights[key] = factor * self.config.loss[name]
        return {"network": compute_weighted_loss(terms, weights)}, terms


def _list_weight_keys() -> list[str]:
    """Returns the keys of `config.loss` that scale an output's losses."""
    return ["sides", *_list_weighted_targets()]


def _list_weighted_targets() -> list[str]:
    """Returns the targets that have a key in `config.loss`. A loss of the same name takes precedence."""
    return [name for name in TARGETS if name not in (MASK, *LOSSES)]
