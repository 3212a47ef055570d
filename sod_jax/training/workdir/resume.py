"""Opening a workdir: locking it, checking its config, and giving every process its newest checkpoint."""

import contextlib
import logging
import uuid
from collections.abc import Mapping, Set
from typing import Any

import jax
import numpy as np
from etils import epath

from sod_jax.errors import SodError
from sod_jax.inference.model_file import FILE_NAME
from sod_jax.io.storage import is_bucket_path
from sod_jax.training.state import TrainState
from sod_jax.training.workdir import config_file
from sod_jax.training.workdir.bucket_checkpoints import BucketCheckpointStore
from sod_jax.training.workdir.checkpoints import Checkpoint, CheckpointStore
from sod_jax.training.workdir.metric_writer import MetricWriter
from sod_jax.training.workdir.primary_process import broadcast_arrays, call_on_primary
from sod_jax.training.workdir.run_writer import RunWriter

log = logging.getLogger(__name__)


def open_workdir(
    stack: contextlib.ExitStack,
    workdir: epath.Path,
    settings: Mapping[str, Any],
    uncompared_keys: Set[str],
    abstract_state: TrainState,
    is_primary: bool,
) -> tuple[RunWriter | None, Checkpoint | None]:
    """Returns the primary process's writer, open until `stack` closes, and the checkpoint to resume from."""
    writer, checkpoint = None, None

    def open_on_primary() -> tuple[int, float] | None:
        nonlocal writer, checkpoint
        writer, checkpoint = _open_and_restore(stack, workdir, settings, uncompared_keys, abstract_state)
        return (checkpoint.step, checkpoint.best_score) if checkpoint else None

    if not (position := call_on_primary(open_on_primary, is_primary)):
        return writer, None
    state = checkpoint.state if checkpoint else jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), abstract_state)
    step, best_score = position
    log.info("Resuming from step %d.", step)
    return writer, Checkpoint(step, broadcast_arrays(state, is_primary), best_score)


def _open_and_restore(
    stack: contextlib.ExitStack,
    workdir: epath.Path,
    settings: Mapping[str, Any],
    uncompared_keys: Set[str],
    abstract_state: TrainState,
) -> tuple[RunWriter, Checkpoint | None]:
    stack.enter_context(config_file.lock_workdir(workdir))
    config_file.validate_resume_config(workdir, settings, uncompared_keys)
    if not (workdir / config_file.CONFIG_FILENAME).exists():  # It marks the directory as a workdir.
        config_file.write_config(workdir, settings)
    store_class = BucketCheckpointStore if is_bucket_path(workdir) else CheckpointStore
    store = stack.enter_context(contextlib.closing(store_class(workdir / config_file.CHECKPOINT_DIRECTORY_NAME)))
    checkpoint = store.restore(abstract_state)
    step = checkpoint.step if checkpoint else 0
    if step > settings["steps"]:
        raise SodError(f"{workdir} is at step {step} already, past config.steps={settings['steps']}.")
    if not checkpoint and (workdir / FILE_NAME).exists():  # The checkpoints were deleted, or none was finished.
        backup_path = workdir / f"model-{uuid.uuid4().hex[:6]}.safetensors"
        (workdir / FILE_NAME).rename(backup_path)
        log.warning("There is no checkpoint, so training starts at step 0. The earlier model is now %s.", backup_path)
    config_file.write_config(workdir, settings)
    metric_writer = stack.enter_context(contextlib.closing(MetricWriter(workdir, step)))
    return RunWriter(workdir / FILE_NAME, store, metric_writer), checkpoint
