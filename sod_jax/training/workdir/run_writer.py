"""Everything that a run writes. Only the primary process has a `RunWriter`."""

import contextlib
import dataclasses

import jax
from etils import epath

from sod_jax.inference import model_file
from sod_jax.training.workdir.checkpoints import Checkpoint, CheckpointStore
from sod_jax.training.workdir.metric_writer import MetricWriter


@dataclasses.dataclass(frozen=True)
class RunWriter:
    model_path: epath.Path
    checkpoints: CheckpointStore
    metrics: MetricWriter

    def save_checkpoint(self, checkpoint: Checkpoint, model: model_file.SavedModel | None, is_final: bool) -> None:
        """Writes `model`, if any, and starts writing a checkpoint. A run that is killed in between repeats both."""
        has_stored_model = is_final and not model and self.model_path.exists()
        if has_stored_model and model_file.read_model_header(self.model_path).step != checkpoint.step:
            model = model_file.load_model(self.model_path)  # An earlier step was the best. Only its `steps` change.
        if model:
            steps = {"steps": checkpoint.step} if is_final else {}
            model_file.save_model(dataclasses.replace(model, config={**model.config, **steps}), self.model_path)
        self.metrics.flush()
        self.checkpoints.save(checkpoint)

    def record_profile(self) -> contextlib.AbstractContextManager[object]:
        """Records a profiler trace of the enclosed code."""
        options = jax.profiler.ProfileOptions()
        options.python_tracer_level = 0  # Tracing every Python call would slow the input pipeline.
        return jax.profiler.trace(self.metrics.local_directory, profiler_options=options)
