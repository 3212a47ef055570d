"""Reading the config of a workdir that an earlier release wrote. Every new or renamed key needs an entry here."""

import logging
from collections.abc import Mapping
from typing import Any

from ml_collections import ConfigDict

from sod_jax.configs import rgb_small_final

log = logging.getLogger(__name__)

_OPTIMIZER_KEYS = {"power": 0.9, "decay_every": 1000, "decay_factor": 0.1, "backbone_rate_factor": 1.0}
# For each key that was added after workdir format 1, the value that reproduces the behaviour from before it existed.
# A key that is neither recorded nor listed was off.
FORMER_VALUES: dict[str, Any] = {
    **{f"loss.{term}": 1.0 for term in ("saliency", "coarse", "depth", "sides")},
    **{
        f"{optimizer}.{key}": value
        for optimizer in ("optimizer", "discriminator_optimizer")
        for key, value in _OPTIMIZER_KEYS.items()
    },
}
RENAMED_KEYS: dict[str, str] = {}  # The current key, by its former name.


def migrate_config(stored: Mapping[str, Any], current: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the `stored` values by their current keys, completed with the keys that only `current` has."""
    former_values = {key: FORMER_VALUES.get(key, None if value else value) for key, value in current.items()}
    return former_values | {RENAMED_KEYS.get(key, key): value for key, value in stored.items()}


def keep_former_defaults(config: ConfigDict, stored: Mapping[str, Any]) -> list[str]:
    """Resets the keys whose defaults changed after the stored run began, and returns them.

    They stay out of `config.json`, so that the command that started the run keeps resuming it.
    """
    is_default = config.init and config.get("loss.absolute") == rgb_small_final.get_config().loss.absolute
    if not is_default or not stored or "loss.absolute" in stored:
        return []
    log.info("This run began without loss.absolute, and continues without it.")
    config.loss.absolute = 0.0
    return ["loss.absolute"]
