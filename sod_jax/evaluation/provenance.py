"""What a model file and its workdir record about a training run, to decide which runs differ only in seed."""

import hashlib
import json
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from sod_jax.evaluation.naming import Provenance
from sod_jax.inference.model_file import SavedModel
from sod_jax.models.base import Network, make_abstract_inputs

# The keys of config.json that are not compared. It records the datasets by content too, under other keys.
IGNORED_KEYS = frozenset({"seed", "format", "log_every", "checkpoint_every", "profile_steps"})


def read_provenance(model: SavedModel, module: Network, workdir: Any = None) -> Provenance:
    """Describes the run that trained `model`.

    Args:
        model: The model. If its config has no "digests", it does not identify the steps, masks or initial weights.
        module: The network that `model` was loaded into. A loaded model keeps it when its name is registered again.
        workdir: The directory of the model file, whose config.json can supply what the file lacks.
    """
    config = dict(model.config)
    digests = config.pop("digests", {})
    workdir_config = {} if digests or workdir is None else _read_workdir_config(workdir)
    shapes = jax.tree.map(np.shape, model.variables)
    inputs = make_abstract_inputs(module, model.preprocessing.size)
    computation = compute_function_digest(lambda *arguments: module.apply(*arguments).maps(), model.variables, *inputs)
    settings = [_select_compared_keys(config), _select_compared_keys(workdir_config), digests]
    return Provenance(
        code=compute_json_digest([model.network, shapes, computation, digests.get("code")]),
        settings=compute_json_digest([*settings, repr(model.preprocessing), sorted(model.training_image_digests)]),
        seed=(workdir_config | config).get("seed"),
        is_complete=bool(digests or workdir_config),
    )


def compute_function_digest(function: Callable[..., Any], *arguments: Any) -> str:
    """Returns a digest of the operations and constants of `function`, for the shapes of `arguments`."""
    return compute_json_digest(jax.jit(function).lower(*arguments).as_text())


def compute_json_digest(value: Any) -> str:
    """Returns a digest of a JSON-serialisable `value`, whatever the order of its keys."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def _read_workdir_config(workdir: Any) -> dict[str, Any]:
    try:
        config = json.loads((workdir / "config.json").read_text())
    except OSError, ValueError:  # The model file was copied out of its workdir.
        return {}
    return config if isinstance(config, dict) and "seed" in config else {}


def _select_compared_keys(config: dict[str, Any]) -> dict[str, Any]:
    data = {key: value for key, value in config.get("data", {}).items() if not isinstance(value, list)}  # No paths.
    return {key: value for key, value in config.items() if key not in IGNORED_KEYS} | {"data": data}
