"""Checkpoints, and all use of Orbax. They hold host arrays by name, so any number of devices can restore them."""

import contextlib
import logging
import uuid
import zlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
import orbax.checkpoint as ocp
from etils import epath

from sod_jax.errors import SodError
from sod_jax.inference.tensor_checks import validate_finite, validate_shapes

log = logging.getLogger(__name__)

MAX_TO_KEEP = 2


class Checkpoint(NamedTuple):
    step: int
    state: Any
    best_score: float  # The validation score of the workdir's model, or -inf if there is none.


class CheckpointStore:
    """Saves atomically in the background, and keeps the newest two. Only the primary process uses it."""

    def __init__(self, directory: epath.Path) -> None:
        self.directory = directory
        directory.mkdir(exist_ok=True)
        process_index = ocp.multihost.process_index()
        processes = ocp.options.MultiprocessingOptions(primary_host=process_index, active_processes={process_index})
        options = ocp.CheckpointManagerOptions(
            max_to_keep=MAX_TO_KEEP, create=False, cleanup_tmp_directories=True, multiprocessing_options=processes
        )
        handlers = {
            "arrays": ocp.PyTreeCheckpointHandler(use_compression=False, multiprocessing_options=processes),
            "notes": ocp.JsonCheckpointHandler(multiprocessing_options=processes),
        }
        self._manager = ocp.CheckpointManager(directory, options=options, item_handlers=handlers)

    def save(self, checkpoint: Checkpoint) -> None:
        # On a CPU these are views, which is safe as Orbax copies them before `save` returns.
        arrays = {name: np.asarray(value) for name, value in _flatten_state(checkpoint.state).items()}
        validate_finite(arrays, f"The checkpoint of step {checkpoint.step} was not saved, as it")
        best_score = checkpoint.best_score if np.isfinite(checkpoint.best_score) else None
        metadata = {"best": best_score, "crc32": _compute_checksum(arrays, best_score)}
        with self._wrap_write_errors():
            items = ocp.args.Composite(arrays=ocp.args.PyTreeSave(arrays), notes=ocp.args.JsonSave(metadata))
            self._manager.save(checkpoint.step, args=items, force=True)

    def close(self) -> None:
        """Waits for the last save."""
        with self._wrap_write_errors():
            self._manager.close()

    def restore(self, abstract_state: Any) -> Checkpoint | None:
        """Returns the newest intact checkpoint. Corrupt ones are moved out of the directory, not deleted."""
        corrupt_steps: list[int] = []
        for step in sorted(self._manager.all_steps(), reverse=True):
            try:
                checkpoint = self._read(step, abstract_state)
            except Exception as error:  # Orbax passes on the errors of whichever library parsed the corrupt file.
                cause = str(error) if isinstance(error, SodError) else type(error).__name__
                log.warning("The checkpoint of step %d cannot be restored (%s).", step, cause)
                corrupt_steps.append(step)
                continue
            for corrupt_step in corrupt_steps:
                backup_path = self.directory.with_name(f"corrupt-checkpoint-{corrupt_step}-{uuid.uuid4().hex[:6]}")
                (self.directory / str(corrupt_step)).rename(backup_path)
                log.warning("Falling back to step %d. The corrupt checkpoint is now %s.", step, backup_path)
            self._manager.reload()
            return checkpoint
        if corrupt_steps:
            raise SodError(f"No checkpoint in {self.directory} can be restored ({cause}). Use a new workdir.")
        return None

    def _read(self, step: int, abstract_state: Any) -> Checkpoint:
        items = ocp.args.Composite(arrays=ocp.args.PyTreeRestore(), notes=ocp.args.JsonRestore())
        restored, expected = self._manager.restore(step, args=items), _flatten_state(abstract_state)
        validate_shapes(restored.arrays, expected, f"The checkpoint of step {step}")
        arrays = {name: np.asarray(restored.arrays[name], leaf.dtype) for name, leaf in expected.items()}
        best_score = restored.notes["best"]
        if _compute_checksum(arrays, best_score) != restored.notes["crc32"]:
            raise ChecksumMismatch
        state = jax.tree.unflatten(jax.tree.structure(abstract_state), arrays.values())
        return Checkpoint(step, state, -np.inf if best_score is None else best_score)

    @contextlib.contextmanager
    def _wrap_write_errors(self) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError) as error:  # TensorStore reports a failed write as a ValueError.
            cause = "the disk is full" if "No space left" in str(error) else str(error)[:200]
            raise SodError(
                f"Could not write a checkpoint in {self.directory}: {cause}. The previous one is intact; "
                "free some space, and run the same command to resume from it."
            ) from error


class ChecksumMismatch(Exception):
    """A checkpoint could be read, but does not hold what was written."""


def _flatten_state(state: Any) -> dict[str, Any]:
    leaves = jax.tree.leaves_with_path(state)
    return {jax.tree_util.keystr(path, simple=True, separator="."): leaf for path, leaf in leaves}


def _compute_checksum(arrays: dict[str, np.ndarray], best_score: float | None) -> int:
    crc = zlib.crc32(repr(best_score).encode())
    for array in arrays.values():
        crc = zlib.crc32(np.ascontiguousarray(array).data, crc)
    return crc
