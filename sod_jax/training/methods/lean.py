"""LeanNet's training method."""

import logging
from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
from ml_collections import ConfigDict

from sod_jax.data.modalities import list_other_modalities
from sod_jax.errors import format_list
from sod_jax.losses import compute_weighted_loss
from sod_jax.models import LeanNet
from sod_jax.training import objectives
from sod_jax.training.config.streams import find_data_modality, select_stream
from sod_jax.training.config.validation import POSITIVE, Constraint, validate_keys
from sod_jax.training.methods.base import Batch, Method, Players
from sod_jax.training.objectives import Terms

log = logging.getLogger(__name__)


class LeanMethod(Method):
    """If depth is predicted, masks come from the RGB stream and depth from the RGB-D stream, as in SynergyNet."""

    network = "lean"
    loss_keys = ("saliency", "coarse", "absolute", "depth", "sides")

    @classmethod
    def get_config_defaults(cls, config: ConfigDict) -> dict[str, Any]:
        loss = dict.fromkeys(cls.loss_keys, 1.0) | {"absolute": 0.0}
        model = {"modality": LeanNet.modality, "refine_edges": LeanNet.refine_edges}
        return {"rgbd_masks": False, "model": model, "loss": loss}

    @classmethod
    def resolve_config(cls, config: ConfigDict) -> None:
        super().resolve_config(config)
        names = list_other_modalities()
        validate_keys(config, ["model.modality"], Constraint(f"one of {format_list(names)}", names.__contains__))
        if config.model.depth == "predicted":
            validate_keys(config, ["rgb_per_rgbd"], POSITIVE)

    @classmethod
    def adapt_config_to_data(cls, config: ConfigDict) -> None:
        modality = find_data_modality(config)
        if config.model.modality == LeanNet.modality and modality not in (None, "image", LeanNet.modality):
            config.model.update(depth="input", modality=modality)
        if config.model.depth == "predicted" and not config.data.rgbd:
            # An unsupervised depth decoder would drift, and the model would then predict wrong depth.
            log.info("There is no RGB-D data (--rgbd) to learn depth from, so the model will predict saliency only.")
            config.model.depth = "none"

    @property
    def fields_by_stream(self) -> dict[str, tuple[str, ...]]:
        if self.module.inputs[1:]:
            return {select_stream(self.module.inputs): (*self.module.inputs, "mask")}
        rgbd_fields = ("image", "depth_target", "mask") if self.config.rgbd_masks else ("image", "depth_target")
        return {"rgb": ("image", "mask")} | ({"rgbd": rgbd_fields} if "depth" in self.module.outputs else {})

    @property
    def batch_ratios(self) -> dict[str, int]:
        return super().batch_ratios | ({"rgb": self.config.rgb_per_rgbd} if "depth" in self.module.outputs else {})

    def losses(self, params: Players, batches: Mapping[str, Batch]) -> tuple[Terms, Terms]:
        streams = [batches[name] for name in self.fields_by_stream]
        masks = jnp.concatenate([batch.mask for batch in streams if batch.mask is not None])
        terms = objectives.compute_lean_losses(self.forward(params, batches), masks, streams[-1].depth)
        return {"network": compute_weighted_loss(terms, {name: self.config.loss[name] for name in terms})}, terms
