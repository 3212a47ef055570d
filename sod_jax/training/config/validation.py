"""The valid ranges of the config keys that all methods share. Keys that a user adds are not checked."""

import math
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from ml_collections import ConfigDict

from sod_jax.data.modalities import MODALITIES
from sod_jax.data.preprocess import MIN_SIZE
from sod_jax.errors import SodError, format_list, make_unknown_name_error
from sod_jax.training.config.overrides import flatten_config


class Constraint(NamedTuple):
    description: str
    is_satisfied: Callable[[Any], bool]


POSITIVE = Constraint("positive", lambda value: 0 < value < math.inf)
NON_NEGATIVE = Constraint("zero or more", lambda value: 0 <= value < math.inf)
FRACTION = Constraint("at least 0 and at most 1", lambda value: 0 <= value <= 1)
DECAY = Constraint("at least 0 and below 1", lambda value: 0 <= value < 1)
SIZE = Constraint(f"an integer of at least {MIN_SIZE}", lambda value: isinstance(value, int) and value >= MIN_SIZE)

REQUIRED_KEYS = ("model", "size", "steps", "batch_size", "optimizer")
CONSTRAINTS = {
    **dict.fromkeys(("steps", "batch_size", "accumulate", "log_every", "validate_every", "checkpoint_every"), POSITIVE),
    "epochs": NON_NEGATIVE,
    "size": SIZE,
    "seed": Constraint("at least 0 and below 2^31", lambda value: 0 <= value < 2**31),
    "ema_decay": DECAY,
    "profile_steps": NON_NEGATIVE,
    "augment.crop": Constraint("at least 0 and below 0.5", lambda value: 0 <= value < 0.5),
    "augment.rotation": Constraint("from 0 to 180 degrees", lambda value: 0 <= value <= 180),
    "augment.sizes": Constraint(f"a list, each {SIZE.description}", lambda sizes: all(map(SIZE.is_satisfied, sizes))),
}
OPTIMIZER_CONSTRAINTS = {
    **dict.fromkeys(("learning_rate", "warmup_steps", "weight_decay", "clip_norm"), NON_NEGATIVE),
    "backbone_rate_factor": NON_NEGATIVE,
    "power": POSITIVE,
    "decay_every": POSITIVE,
    "decay_factor": Constraint("above 0 and at most 1", lambda value: 0 < value <= 1),
    "momentum": DECAY,
}


def validate_config(config: ConfigDict) -> None:
    """Rejects values that no method can train with."""
    if missing_keys := [key for key in REQUIRED_KEYS if key not in config]:
        raise SodError(f"The config lacks the keys {format_list(missing_keys)}.")
    for key, constraint in CONSTRAINTS.items():
        validate_keys(config, [key], constraint)
    for key, constraint in OPTIMIZER_CONSTRAINTS.items():
        validate_keys(config, [f"{name}.{key}" for name in config if name.endswith("optimizer")], constraint)
    for name, modality in MODALITIES.items():
        validate_keys(config, [f"augment.{key}" for key in modality.augment_options], FRACTION)
        if (encoding := modality.get_encoding(config)) not in modality.encodings:
            raise make_unknown_name_error(f"config.{name}_input", encoding, modality.encodings)
        modality.validate_config(config)


def validate_keys(config: ConfigDict, keys: Iterable[str], constraint: Constraint) -> None:
    """Rejects the first of the dotted `keys` whose value violates `constraint`."""
    values = flatten_config(config)
    for key in keys:
        if not constraint.is_satisfied(values[key]):
            raise SodError(f"config.{key} must be {constraint.description}, not {values[key]}.")
