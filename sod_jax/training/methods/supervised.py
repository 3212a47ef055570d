"""The training method for any registered network."""

import functools
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
from ml_collections import ConfigDict

from sod_jax.errors import SodError, format_list
from sod_jax.losses import LOSSES, compute_registered_loss, compute_weighted_loss, depth_l1
from sod_jax.models.base import Variables
from sod_jax.models.contract import wrap_user_errors
from sod_jax.models.registry import IMPORT_HINT, NETWORKS, get_network_spec, make_network
from sod_jax.models.user_network import get_default_kwargs
from sod_jax.nn import resize
from sod_jax.training.config.validation import NON_NEGATIVE, validate_keys
from sod_jax.training.methods.base import Batch, Method, Players, StepContext
from sod_jax.training.objectives import Terms

OUTPUT_WEIGHT_KEYS = ("sides", "depth")


class SupervisedMethod(Method):
    """Applies the weighted losses of `config.loss` to every output, after resizing its logits to the mask.

    An output named "depth" is instead supervised with relative depth, by L1.
    """

    def __init__(self, config: ConfigDict) -> None:
        self.network = config.network
        super().__init__(config)

    @classmethod
    def get_config_defaults(cls, config: ConfigDict) -> dict[str, Any]:
        model = get_default_kwargs(get_network_spec(config.network).module) if config.network else {}
        return {"model": model, "loss": dict.fromkeys(LOSSES, 0.0) | dict.fromkeys(OUTPUT_WEIGHT_KEYS, 1.0)}

    @classmethod
    def resolve_config(cls, config: ConfigDict) -> None:
        if not config.network:
            raise SodError(f"Set config.network (--config.network) to one of: {format_list(NETWORKS)}. {IMPORT_HINT}")
        validate_keys(config, [f"loss.{name}" for name in config.loss], NON_NEGATIVE)
        # Unused losses are dropped, so that a run does not depend on which of them are registered.
        for name in [name for name in config.loss if name not in OUTPUT_WEIGHT_KEYS]:
            if not config.loss[name]:
                del config.loss[name]
            elif name not in LOSSES:
                raise SodError(f"The loss '{name}' is not registered; these are: {format_list(LOSSES)}. {IMPORT_HINT}")
        if not any(name in LOSSES for name in config.loss):
            raise SodError(f"Every loss has the weight 0. Set config.loss.NAME for one of: {format_list(LOSSES)}.")

    @classmethod
    def adapt_config_to_data(cls, config: ConfigDict) -> None:
        network = make_network(config.network, config.model.to_dict(), size=config.size)
        if "depth" not in (*network.inputs, *network.outputs):  # Any dataset with masks will do.
            config.data.update(rgb=(*config.data.rgb, *config.data.rgbd), rgbd=())

    @property
    def fields_by_stream(self) -> dict[str, tuple[str, ...]]:
        fields = (*self.module.inputs, "mask", *(["depth_target"] if "depth" in self.module.outputs else []))
        return {"rgb" if fields == ("image", "mask") else "rgbd": fields}

    def validate(self, params: Players, collections: Variables) -> None:
        def compute_losses(params: Players, collections: Variables, size: int) -> Any:
            image, target = jnp.zeros((2, size, size, 3)), jnp.zeros((2, size, size, 1))
            batch = Batch(
                (image,) * len(self.module.inputs), target, target if "depth" in self.module.outputs else None
            )
            method = self.bind(StepContext(jnp.int32(0), jax.random.key(0), collections))
            return method.losses(params, dict.fromkeys(self.fields_by_stream, batch))

        for size in self.config.augment.sizes or [self.config.size]:
            origin = "config.augment.sizes" if self.config.augment.sizes else "config.size"
            with wrap_user_errors(f"The network '{self.network}' or its loss", f"at size {size} of {origin}"):
                jax.eval_shape(functools.partial(compute_losses, size=size), params, collections)

    def losses(self, params: Players, batches: Mapping[str, Batch]) -> tuple[Terms, Terms]:
        [(_, mask, depth)] = batches.values()
        assert mask is not None
        outputs = {name: resize(x, mask.shape[1:3]) for name, x in self.forward(params, batches).maps().items()}
        terms, weights = {}, {}
        if depth is not None:
            terms["depth"], weights["depth"] = depth_l1(outputs.pop("depth"), depth), self.config.loss.depth
        for output_name, logits in outputs.items():
            prefix, factor = ("", 1.0) if output_name == "saliency" else (f"{output_name}/", self.config.loss.sides)
            for name in (name for name in self.config.loss if name in LOSSES and self.config.loss[name]):
                terms[prefix + name] = compute_registered_loss(
                    name, logits, mask, step=self.context.step, rng=self.context.make_rng()
                )
                weights[prefix + name] = factor * self.config.loss[name]
        return {"network": compute_weighted_loss(terms, weights)}, terms
