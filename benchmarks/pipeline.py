"""Times the input pipeline on augmented 256x256 examples, in the first epoch and with the decode cache warm.

python -m benchmarks.pipeline duts:train[:2000] image mask
python -m benchmarks.pipeline nlpr:train image depth_target
"""

import contextlib
import itertools
import os
import statistics
import sys
import time
from collections.abc import Iterator

import cv2

from sod_jax.arithmetic import ceil_div
from sod_jax.data.pipeline.examples import ExampleSource
from sod_jax.data.pipeline.streams import Example, Stream, make_batch_iterator
from sod_jax.data.preprocess import Preprocessing
from sod_jax.data_builders import open_dataset_for_fields

BATCH_SIZE = 16
STEPS_PER_TIMING, TIMING_COUNT = 50, 7


def measure_rate(iterator: Iterator[dict[str, Example]], step_count: int) -> float:
    """Returns the examples a second of the next `step_count` batches."""
    start_time = time.perf_counter()
    for batches in itertools.islice(iterator, step_count):
        for array in batches["stream"].values():
            array.ravel()[::1024].max()  # Maps every page, as the transfer to a device would.
    return BATCH_SIZE * step_count / (time.perf_counter() - start_time)


def main(data: str, *fields: str) -> None:
    cv2.setNumThreads(1)  # So that one worker uses one core.
    examples = ExampleSource(
        [open_dataset_for_fields(data, fields)], fields, Preprocessing.create(256, depth="stretched-hha")
    )
    streams = {"stream": Stream(examples, BATCH_SIZE, seed=0)}
    epoch_steps = ceil_div(len(examples), BATCH_SIZE)
    cold_rate = measure_rate(make_batch_iterator(streams, range(epoch_steps), worker_count=1), epoch_steps)
    print(f"First epoch, 1 thread: {cold_rate:.0f} examples a second")
    for processes, workers in itertools.product((False, True), sorted({1, 2, os.process_cpu_count() or 1})):
        iterator = make_batch_iterator(streams, range(10**6), worker_count=workers, use_processes=processes)
        with contextlib.closing(iterator):
            measure_rate(iterator, 10 * workers)  # Starts the workers.
            rate = statistics.median(measure_rate(iterator, STEPS_PER_TIMING * workers) for _ in range(TIMING_COUNT))
        print(f"Warm, {workers} {'processes' if processes else 'threads'}: {rate:.0f} examples a second")


if __name__ == "__main__":
    main(*sys.argv[1:])
