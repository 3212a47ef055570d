"""The training loop."""

import collections
import contextlib
import functools
import logging
import math
import os
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
from etils import epath
from ml_collections import ConfigDict

from sod_jax.data.pipeline.streams import make_batch_iterator
from sod_jax.errors import SodError
from sod_jax.inference.local_paths import omit_path_arguments
from sod_jax.inference.model_file import SavedModel, read_model_header, save_model
from sod_jax.inference.predictor import Predictor
from sod_jax.io.storage import resolve_path
from sod_jax.runtime.host_memory import copy_aligned
from sod_jax.runtime.progress import make_progress_bar
from sod_jax.training import validation
from sod_jax.training.config import recording
from sod_jax.training.config.resolution import resolve_config
from sod_jax.training.config.streams import get_sources
from sod_jax.training.digests import compute_run_digests
from sod_jax.training.fine_tuning import load_initial_model
from sod_jax.training.inputs import TrainingData, count_steps, open_training_data, validate_streams
from sod_jax.training.methods import Method, make_method
from sod_jax.training.state import add_teachers, create_train_state, get_model_variables, init_random_state
from sod_jax.training.step import StepMetrics
from sod_jax.training.step_runner import StepRunner, prefetch_to_devices, replicate_state, validate_batch_size
from sod_jax.training.stopping import NonFiniteStepCounter, capture_stop_signals
from sod_jax.training.throughput import ThroughputMeter
from sod_jax.training.workdir.checkpoints import Checkpoint
from sod_jax.training.workdir.primary_process import call_on_primary, elect_primary_process
from sod_jax.training.workdir.resume import open_workdir
from sod_jax.training.workdir.run_writer import RunWriter

log = logging.getLogger(__name__)

MAX_SKIPPED_STEPS = 10
MIN_STEPS_FOR_PROCESSES = 200
PROFILE_DELAY_STEPS = 3  # The trace starts after compilation and the pipeline's start-up.


class TrainResult(NamedTuple):
    """How a call of `train` ended.

    Attributes:
        step: The number of completed steps.
        signal: The number of the signal that stopped the run before `config.steps`, or 0.
        model_step: The step whose weights `model.safetensors` holds. It is 0 if no step beat the model of
            `config.init` on the validation data.
    """

    step: int
    signal: int = 0
    model_step: int = 0


def train(config: ConfigDict, workdir: str | os.PathLike[str]) -> TrainResult:
    """Trains for `config.steps` or `config.epochs`, from the workdir's newest checkpoint if it has one.

    SIGTERM, Ctrl-C or a notebook's interrupt saves a checkpoint and returns.

    Args:
        config: A config from `load_config`. It is not modified.
        workdir: The directory or `gs://` path for checkpoints, logs and `model.safetensors`.

    Raises:
        SodError: The config, the network or the data is invalid, or differs from that of the workdir's run.
    """
    if not isinstance(workdir, str | os.PathLike):
        raise SodError(f"workdir={workdir!r} must be a path.")
    config, workdir = resolve_config(config), epath.Path(resolve_path(workdir))
    is_primary = elect_primary_process(workdir)
    method = make_method(config)
    validate_streams(method)
    validate_batch_size(method)
    abstract_state = jax.eval_shape(functools.partial(init_random_state, method))
    method.validate(abstract_state.params, abstract_state.collections)
    omit_path_arguments(method.network, config.model.to_dict(), config.size)  # Fails now, not at the first save.
    initial_model = load_initial_model(method)
    data = open_training_data(method, initial_model)
    if config.epochs:
        config.steps = count_steps(data, config.epochs)
        log.info("%g epochs are %d steps.", config.epochs, config.steps)
        method = make_method(config)  # The learning rate schedules depend on `steps`.
    settings = recording.get_workdir_settings(method) | data.fingerprints
    digests = compute_run_digests(method, abstract_state, data, initial_model)
    with contextlib.ExitStack() as stack:
        uncompared_keys = recording.list_uncompared_keys(method)
        writer, start = open_workdir(stack, workdir, settings, uncompared_keys, abstract_state, is_primary)
        trainer = Trainer(
            method, data, writer, start or Checkpoint(0, create_train_state(method, initial_model), -math.inf), digests
        )
        del start, initial_model  # The step donates the state, and these would keep a copy.
        stack.enter_context(contextlib.closing(trainer)).run_steps()
    model_step = call_on_primary(lambda: read_model_header(workdir).step, is_primary)
    return TrainResult(trainer.step, trainer.stop_signal if trainer.step < config.steps else 0, model_step)


class Trainer:
    """A run in progress. Every process executes the same steps and takes the same decisions."""

    def __init__(
        self, method: Method, data: TrainingData, writer: RunWriter | None, start: Checkpoint, digests: dict[str, str]
    ) -> None:
        self.method, self.config, self.data, self.writer = method, method.config, data, writer
        self.step, self.state, self.best_score = (
            start.step,
            replicate_state(add_teachers(start.state, method)),
            start.best_score,
        )
        self.stop_signal, self._digests = 0, digests
        self._unsaved_model: SavedModel | None = None  # The best so far, until the next checkpoint or a better one.
        self._pending_metrics: collections.deque[tuple[int, StepMetrics]] = collections.deque()
        self._skipped_steps = NonFiniteStepCounter(min(MAX_SKIPPED_STEPS, self.config.steps - self.step))
        self._throughput = ThroughputMeter(self.config.batch_size, self.step)
        self._profile_start, self._profiler = self.step + PROFILE_DELAY_STEPS, contextlib.ExitStack()
        options: dict[str, Any] = {"disable": True} if jax.process_index() else {"leave": True}
        self._progress = make_progress_bar(
            None, "Training", self.config.steps, initial=self.step, unit="step", **options
        )

    def run_steps(self) -> None:
        if self.config.init and self.data.validation_datasets and self.step == 0:
            self._write_scalars(0, self._validate(), {})
        config, run_step = self.config, StepRunner(self.method, self.data.preprocessing)
        steps = range(self.step, config.steps)
        # On a CPU, threads keep up with the step. Elsewhere processes are worth their start-up in all but short runs.
        use_processes = jax.default_backend() != "cpu" and len(steps) >= MIN_STEPS_FOR_PROCESSES
        hosts = {"host_index": jax.process_index(), "host_count": jax.process_count()}
        source = make_batch_iterator(self.data.streams, steps, **hosts, use_processes=use_processes)
        with capture_stop_signals() as request, contextlib.closing(source):
            for batches in prefetch_to_devices(self._throughput.measure_wait(source), config.accumulate):
                self._update_profiler()
                with jax.profiler.StepTraceAnnotation("train_step", step_num=self.step):
                    self.state, metrics = run_step(self.state, batches, self.step, request.signal)
                self.step += 1
                self._pending_metrics.append((self.step, metrics))
                # Reading a step's metrics only after the next is dispatched keeps the devices busy.
                if len(self._pending_metrics) > 1:
                    self._log_next_step()
                if jax.process_count() == 1:  # Several processes learn of a signal together, through the metrics.
                    self.stop_signal = request.signal

                is_final = bool(self.stop_signal) or self.step == config.steps
                should_validate = self.step % config.validate_every == 0 or self.step == config.steps
                should_save = is_final or self.step % config.checkpoint_every == 0
                if should_validate or should_save:
                    self._log_next_step(validate=should_validate)
                if should_save:
                    self._save_checkpoint(is_final)
                if is_final:
                    return
        if self.writer and not self.writer.model_path.exists():  # No step was left to run.
            save_model(self._snapshot_model(), self.writer.model_path)

    def close(self) -> None:
        self._profiler.close()
        self._progress.close()

    def _update_profiler(self) -> None:
        if self.config.profile_steps and self.step == self._profile_start and self.writer:
            self._profiler.enter_context(self.writer.record_profile())
        elif self.config.profile_steps and self.step == self._profile_start + self.config.profile_steps:
            jax.block_until_ready(self.state)
            self._profiler.close()

    def _log_next_step(self, *, validate: bool = False) -> None:
        """Waits for the oldest pending step, and logs it."""
        step, metrics = self._pending_metrics.popleft()
        metrics = jax.device_get(metrics)
        scalars = {name: float(value) for name, value in metrics.scalars.items()}
        self.stop_signal = self.stop_signal or int(metrics.stop_signal)
        self._skipped_steps.record_step(step, bool(metrics.is_finite), scalars)
        timings = self._throughput.get_timings(step)
        self._progress.set_postfix(loss=f"{scalars['loss']:.4g}", refresh=False)
        self._progress.update()
        if self._progress.disable and step % max(self.config.steps // 20, 1) == 0:
            rate = timings["images_per_second"]
            log.info("Step %d of %d: loss %.4g, %.3g images a second.", step, self.config.steps, scalars["loss"], rate)
        if validate or step == 1 or step % self.config.log_every == 0:
            self._write_scalars(step, scalars | (self._validate() if validate else {}), timings)
            self._throughput.reset(step)

    def _write_scalars(self, step: int, values: Mapping[str, float], timings: Mapping[str, float]) -> None:
        if self.writer:
            self.writer.metrics.write_scalars(step, values, timings)

    def _validate(self) -> dict[str, float]:
        model, datasets = self._snapshot_model(), self.data.validation_datasets
        predictor = Predictor(model, dtype=self.config.dtype)
        if self.writer:
            samples = validation.render_samples(predictor, self.data.sample_dataset)
            self.writer.metrics.write_image(self.step, "samples", samples)
        if not datasets:
            return {}
        scores, selection_score = validation.score_datasets(predictor, datasets)
        is_best = selection_score > self.best_score
        log.info("Step %d: %s%s.", self.step, validation.format_summary(scores), " (the best so far)" * is_best)
        if is_best:
            self._unsaved_model, self.best_score = model, selection_score
        # A run that fails in its first steps leaves no model, so it can restart with another config.
        if self.step and self._unsaved_model and self.writer:
            save_model(self._unsaved_model, self.writer.model_path)
            self._unsaved_model = None
        return scores

    def _save_checkpoint(self, is_final: bool) -> None:
        model, self._unsaved_model = self._unsaved_model, None
        if self.writer:
            model = self._snapshot_model() if is_final and self.best_score == -math.inf else model
            checkpoint = Checkpoint(self.step, self.state._replace(teachers={}), self.best_score)
            self.writer.save_checkpoint(checkpoint, model, is_final)

    def _snapshot_model(self) -> SavedModel:
        variables = jax.tree.map(copy_aligned, get_model_variables(self.state))
        return SavedModel(
            network=self.method.network,
            module_kwargs=self.config.model.to_dict(),
            params=variables.pop("params"),
            preprocessing=self.data.preprocessing,
            step=self.step,
            test_sets=get_sources(self.config, "test"),
            training_image_digests=self.data.training_image_digests,
            collections=variables,
            config=recording.get_model_config(self.method) | {"steps": self.step, "digests": self._digests},
        )
