"""Everything that a run writes. Only the primary process has a `RunWriter`."""

import contextlib
import dataclasses
from collections.abc import Iterator, Mapping

import jax
import numpy as np
from etils import epath

from sod_jax.inference import model_file
from sod_jax.training.workdir.checkpoints import Checkpoint, CheckpointStore
from sod_jax.training.workdir.metric_writer import MetricWriter


class NullRunWriter:
    """The writer of all other processes, which discards everything."""

    def write_scalars(self, step: int, values: Mapping[str, float], timings: Mapping[str, float]) -> None:
        """Logs `values` to `metrics.jsonl` and TensorBoard, and `timings`, which vary between runs, to the latter."""

    def write_image(self, step: int, tag: str, image: np.ndarray) -> None:
        """Logs a uint8 [H, W, 3] image to TensorBoard."""

    def save_model(self, model: model_file.SavedModel, *, replace: bool = True) -> None:
        """Writes the workdir's model file. Without `replace`, an existing one is kept."""

    def record_step_count(self, step_count: int) -> None:
        """Sets `steps` in the model file's config, which is lower if an earlier step was the best."""

    def save_checkpoint(self, checkpoint: Checkpoint) -> None:
        """Starts writing a checkpoint in the background."""

    @contextlib.contextmanager
    def record_profile(self) -> Iterator[None]:
        """Records a profiler trace of the enclosed code."""
        yield


class RunWriter(NullRunWriter):
    def __init__(self, workdir: epath.Path, checkpoints: CheckpointStore, metrics: MetricWriter) -> None:
        self._model_path, self._checkpoints, self._metrics = workdir / model_file.FILE_NAME, checkpoints, metrics

    def write_scalars(self, step: int, values: Mapping[str, float], timings: Mapping[str, float]) -> None:
        self._metrics.write_scalars(step, values, timings)

    def write_image(self, step: int, tag: str, image: np.ndarray) -> None:
        self._metrics.write_image(step, tag, image)

    def save_model(self, model: model_file.SavedModel, *, replace: bool = True) -> None:
        if replace or not self._model_path.exists():
            model_file.save_model(model, self._model_path)

    def record_step_count(self, step_count: int) -> None:
        if self._model_path.exists() and model_file.read_model_header(self._model_path).step != step_count:
            model = model_file.load_model(self._model_path)
            self.save_model(dataclasses.replace(model, config={**model.config, "steps": step_count}))

    def save_checkpoint(self, checkpoint: Checkpoint) -> None:
        self._metrics.flush()
        self._checkpoints.save(checkpoint)

    @contextlib.contextmanager
    def record_profile(self) -> Iterator[None]:
        options = jax.profiler.ProfileOptions()
        options.python_tracer_level = 0  # Tracing every Python call would slow the input pipeline.
        with jax.profiler.trace(self._metrics.local_directory, profiler_options=options):
            yield
