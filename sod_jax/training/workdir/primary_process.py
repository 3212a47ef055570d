"""Choosing the one process that reads and writes the workdir, and sharing its results with the others."""

import json
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from etils import epath
from jax.experimental import multihost_utils

from sod_jax.errors import SodError
from sod_jax.training.workdir.config_file import get_latest_checkpoint_step


def elect_primary_process(workdir: epath.Path) -> bool:
    """Returns whether this is the process that sees the newest checkpoint. Ties go to the lowest index.

    With a workdir on local disks, the run's files are on one machine, whose process index can change at a restart.
    """
    if jax.process_count() == 1:
        return True
    steps = multihost_utils.process_allgather(np.int32(get_latest_checkpoint_step(workdir)))
    return int(np.argmax(steps)) == jax.process_index()


def broadcast_arrays[T](arrays: T, is_primary: bool) -> T:
    """Returns the primary process's tree of arrays. The other processes pass any arrays of the same shapes."""
    return arrays if jax.process_count() == 1 else multihost_utils.broadcast_one_to_all(arrays, is_primary)


def call_on_primary(function: Callable[[], Any], is_primary: bool) -> Any:
    """Calls `function` on the primary process. Every process returns its JSON result, or raises its `SodError`."""
    if jax.process_count() == 1:
        return function()
    try:
        outcome = {"result": function() if is_primary else None}
    except SodError as error:
        outcome = {"error": str(error)}
    encoded = np.frombuffer(json.dumps(outcome).encode(), np.uint8)
    length = int(broadcast_arrays(np.int32(len(encoded)), is_primary))
    outcome = json.loads(broadcast_arrays(np.resize(encoded, length), is_primary).astype(np.uint8).tobytes())
    if "error" in outcome:
        raise SodError(outcome["error"])
    return outcome["result"]
