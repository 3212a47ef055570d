"""Optax optimisers and learning rate schedules from their config keys."""

from collections.abc import Callable, Collection
from typing import Any

import jax
import jax.numpy as jnp
import optax
from flax import traverse_util
from ml_collections import ConfigDict

from sod_jax.errors import SodError, make_unknown_name_error

OPTIMIZER_NAMES = ("adam", "muon", "sgd")
MUON_UPDATE_RMS = 0.2  # Adam's typical value, so that both take similar learning rates (Liu et al., 2025).
SCHEDULES: dict[str, Callable[[ConfigDict, int], optax.Schedule]] = {
    "constant": lambda config, steps: optax.constant_schedule(1.0),
    "cosine": lambda config, steps: optax.cosine_decay_schedule(1.0, steps),
    "polynomial": lambda config, steps: optax.polynomial_schedule(1.0, 0.0, config.power, steps),
    "step": lambda config, steps: optax.exponential_decay(1.0, config.decay_every, config.decay_factor, staircase=True),
}


def make_optimizer(
    config: ConfigDict, steps: int, backbone_paths: Collection[tuple[str, ...]] = ()
) -> optax.GradientTransformation:
    """Returns the optimiser that `configs.base.make_optimizer_config` describes, for a run of `steps` steps."""
    if config.name not in OPTIMIZER_NAMES:
        raise make_unknown_name_error("optimizer", config.name, OPTIMIZER_NAMES)
    transforms = [optax.clip_by_global_norm(config.clip_norm)] if config.clip_norm else []
    decay = optax.add_decayed_weights(config.weight_decay, _mask_kernels)
    if config.name == "adam":
        transforms += [optax.scale_by_adam(b1=config.momentum), decay]
    elif config.name == "muon":
        transforms += [_scale_by_muon(config.momentum), decay]
    else:
        transforms += [decay, optax.trace(config.momentum)]
    transforms.append(optax.scale_by_learning_rate(make_schedule(config, steps)))
    if config.backbone_rate_factor != 1:
        transforms.append(_scale_backbones(config.backbone_rate_factor, backbone_paths))
    return optax.chain(*transforms)


def make_schedule(config: ConfigDict, steps: int) -> optax.Schedule:
    """Returns the learning rate by the count of applied updates: the named schedule times a linear warm-up."""
    if config.schedule not in SCHEDULES:
        raise make_unknown_name_error("schedule", config.schedule, SCHEDULES)
    decay, warmup_steps = SCHEDULES[config.schedule](config, steps), max(config.warmup_steps, 1)
    return lambda count: config.learning_rate * decay(count) * jnp.minimum((count + 1) / warmup_steps, 1)


def get_update_count(optimizer_state: Any) -> jax.Array:
    """Returns the number of updates applied so far. It lags the step number by the count of skipped steps."""
    return next(state.count for state in optimizer_state if isinstance(state, optax.ScaleByScheduleState))


def _mask_kernels(params: Any) -> Any:
    return jax.tree.map(lambda value: value.ndim > 1, params)


def _scale_by_muon(momentum: float) -> optax.GradientTransformation:
    """Returns Muon's direction (Jordan et al., 2024) for kernels, as [inputs, outputs] matrices, and else Adam's."""

    def get_matrix_axes(value: jax.Array) -> optax.contrib.MuonDimensionNumbers | None:
        return optax.contrib.MuonDimensionNumbers(tuple(range(value.ndim - 1)), -1) if value.ndim > 1 else None

    return optax.contrib.muon(
        learning_rate=-1.0,  # It cancels optax's negation, which the schedule applies.
        beta=momentum,
        adam_b1=momentum,
        muon_weight_dimension_numbers=lambda params: jax.tree.map(get_matrix_axes, params),
        consistent_rms=MUON_UPDATE_RMS,
    )


def _scale_backbones(factor: float, backbone_paths: Collection[tuple[str, ...]]) -> optax.GradientTransformation:
    if not backbone_paths:
        raise SodError(f"backbone_rate_factor={factor} is set, but the network has no part from make_backbone.")

    def is_in_backbone(path: tuple[Any, ...], _: Any) -> bool:
        return any(path[: len(prefix)] == prefix for prefix in backbone_paths)

    return optax.masked(optax.scale(factor), lambda params: traverse_util.path_aware_map(is_in_backbone, params))
