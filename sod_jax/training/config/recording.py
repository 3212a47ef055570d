"""Which of a run's config keys its workdir and its model file record."""

from typing import Any

from flax.traverse_util import unflatten_dict

from sod_jax.training.config.overrides import flatten_config
from sod_jax.training.config.streams import list_dataset_keys
from sod_jax.training.methods import Method

# These keys do not affect the steps already taken.
MUTABLE_KEYS = frozenset(
    {
        "steps",
        "epochs",
        "log_every",
        "validate_every",
        "checkpoint_every",
        "profile_steps",
        "accumulate",
        "deterministic",
    }
)


def get_workdir_settings(method: Method) -> dict[str, Any]:
    """Returns the values by dotted key, without those of modalities and targets that the run does not use."""
    return {key: value for key, value in flatten_config(method.config).items() if key not in method.unused_keys}


def list_uncompared_keys(method: Method) -> set[str]:
    """Returns the keys in which a resumed run may differ. Datasets are compared by content, not by path."""
    dataset_keys = (*list_dataset_keys(method.config), *method.fields_by_stream)
    return {*MUTABLE_KEYS, *method.unused_keys, *(f"data.{key}" for key in dataset_keys)}


def get_model_config(method: Method) -> dict[str, Any]:
    """Returns the nested config without data, initial weights or anything that a resumed run may change."""
    excluded_sections = {"data", "init", "weights", *MUTABLE_KEYS}
    settings = get_workdir_settings(method).items()
    return unflatten_dict({key: x for key, x in settings if key.partition(".")[0] not in excluded_sections}, sep=".")
