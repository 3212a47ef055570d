"""Timing a network's inference, its training step or its input pipeline."""

import contextlib
import os
import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np
from ml_collections import ConfigDict

from sod_jax.arithmetic import ceil_div
from sod_jax.errors import make_unknown_name_error
from sod_jax.inference.model_file import SavedModel
from sod_jax.inference.runner import BatchRunner
from sod_jax.models.base import init_variables
from sod_jax.runtime.timing import time_calls
from sod_jax.training.batches import make_random_fields
from sod_jax.training.config.loading import load_config_or_model
from sod_jax.training.config.resolution import resolve_config
from sod_jax.training.methods import Method, make_method
from sod_jax.training.state import add_teachers, init_random_state
from sod_jax.training.step_runner import StepRunner, replicate_state, shard_batches, validate_batch_size

MODES = ("infer", "train", "input")
MIN_INPUT_SECONDS = 1.0  # A shorter measurement would time only the batches that are already queued.


class BenchmarkResult(NamedTuple):
    """A measured rate.

    Attributes:
        description: The batch size, input size, dtype and devices.
        first_call_seconds: The time to the first result, which includes compilation or the pipeline's start-up.
        images_per_second: The rate after that.
    """

    description: str
    first_call_seconds: float
    images_per_second: float


def benchmark(
    source: str | os.PathLike[str] | ConfigDict,
    overrides: Mapping[str, Any] | None = None,
    *,
    mode: str = "infer",
    seconds: float = 5.0,
    **data_options: Any,
) -> BenchmarkResult:
    """Times the code that `predict` or `train` runs. Networks get random weights and inputs.

    Args:
        source: A config, a config's name or file, or a model, whose network and input size are used.
        overrides: Config values by dotted key, such as "batch_size", if `source` is a name.
        mode: "infer", "train" for the training step, or "input" for the input pipeline alone.
        seconds: The minimum time to measure for.
        **data_options: `load_config`'s `rgb`, `rgbd` and depth options, for the mode "input".

    Raises:
        SodError: An argument or the config is invalid.
    """
    if mode not in MODES:
        raise make_unknown_name_error("mode", str(mode), MODES)
    config = source if isinstance(source, ConfigDict) else load_config_or_model(source, overrides, **data_options)
    method = make_method(resolve_config(config, with_data=mode == "input"))
    if mode == "input":
        return measure_input_rate(method, seconds)
    timing = time_calls(make_call(method, mode), seconds)
    description = (
        f"batch {config.batch_size} at {config.size}x{config.size} in {np.dtype(method.module.dtype).name}, "
        f"on {jax.local_device_count()} x {jax.local_devices()[0].device_kind}"
    )
    return BenchmarkResult(description, timing["first"], config.batch_size / timing["median"])


def make_call(method: Method, mode: str) -> Callable[[], Any]:
    """Returns a function that runs one batch from host arrays, and waits for the result."""
    return (_make_inference_call if mode == "infer" else _make_training_call)(method)


def measure_input_rate(method: Method, seconds: float) -> BenchmarkResult:
    """Drains the pipeline's worker processes for one epoch to fill its caches, then measures it for `seconds`."""
    from sod_jax.data.pipeline.streams import make_batch_iterator  # Timing a network needs neither Grain nor TFDS.
    from sod_jax.training.inputs import open_training_data

    config, streams = method.config, open_training_data(method).streams
    start_time = time.perf_counter()
    with contextlib.closing(make_batch_iterator(streams, range(2**31), use_processes=True)) as batches:
        next(batches)
        first_call_seconds = time.perf_counter() - start_time
        for _ in range(max(ceil_div(len(stream.examples), stream.batch_size) for stream in streams.values())):
            next(batches)
        start_time, batch_count = time.perf_counter(), 0
        while time.perf_counter() - start_time < max(seconds, MIN_INPUT_SECONDS):
            next(batches)
            batch_count += 1
        rate = batch_count * config.batch_size / (time.perf_counter() - start_time)
    description = f"batch {config.batch_size} at {config.size}x{config.size}, on {os.process_cpu_count()} CPU cores"
    return BenchmarkResult(description, first_call_seconds, rate)


def _make_inference_call(method: Method) -> Callable[[], Any]:
    config = method.config
    variables = init_variables(method.module, config.size)
    params, preprocessing = variables.pop("params"), method.default_preprocessing
    model = SavedModel(method.network, config.model.to_dict(), params, preprocessing, collections=variables)
    runner = BatchRunner(model, dtype=config.dtype, batch_size=ceil_div(config.batch_size, jax.local_device_count()))
    batch = make_random_fields(method.module.inputs, config.batch_size, config.size)
    examples = [(i, {field: values[i] for field, values in batch.items()}) for i in range(config.batch_size)]
    return lambda: list(runner.run(examples))


def _make_training_call(method: Method) -> Callable[[], Any]:
    validate_batch_size(method)
    batches = {
        stream: make_random_fields(fields, method.get_batch_size(stream), method.config.size)
        for stream, fields in method.fields_by_stream.items()
    }
    state, run_step = (
        replicate_state(add_teachers(init_random_state(method), method)),
        StepRunner(method, method.default_preprocessing),
    )

    def call() -> None:
        nonlocal state
        state, _ = jax.block_until_ready(run_step(state, shard_batches(batches, method.config.accumulate), 0))

    return call
