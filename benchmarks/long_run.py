"""Measures the memory, speed and compilations of a training run. It reads /proc, so it needs Linux.

    python -m benchmarks.long_run STEPS TRAIN_ARGUMENTS...

It runs `sod-jax train TRAIN_ARGUMENTS` in a temporary workdir, with a validation and a checkpoint in each of ten equal
intervals, and prints a row for each interval. Memory is the anonymous resident set.
Set SOD_JAX_EXECUTABLE to measure another installation.
"""

import dataclasses
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path

INTERVAL_COUNT = 10
SAMPLING_PERIOD_SECONDS = 0.03


@dataclasses.dataclass(frozen=True)
class Sample:
    step: int
    seconds: float
    resident_mib: float
    compilation_count: int


def sample_process(process: subprocess.Popen, metrics_path: Path, log_path: Path) -> Iterator[Sample]:
    """Yields samples from the first step until the process exits."""
    step = compilation_count = 0
    while process.poll() is None:
        resident_pages, file_pages = map(int, Path(f"/proc/{process.pid}/statm").read_text().split()[1:3])
        page_count = resident_pages - file_pages  # The kernel can evict file-backed pages at any time.
        if metrics_path.exists() and (row_count := metrics_path.read_bytes().count(b"\n")) > step:
            step, compilation_count = row_count, log_path.read_bytes().count(b"Finished XLA compilation")
        if step:
            yield Sample(step, time.monotonic(), page_count * resource.getpagesize() / 2**20, compilation_count)
        time.sleep(SAMPLING_PERIOD_SECONDS)


def print_row(samples: list[Sample]) -> None:
    first, last = samples[0], samples[-1]
    resident_mib = [sample.resident_mib for sample in samples]
    seconds_per_step = (last.seconds - first.seconds) / (last.step - first.step + 1)
    print(
        f"| {first.step}-{last.step} | {statistics.median(resident_mib):.0f} | {max(resident_mib):.0f} "
        f"| {seconds_per_step:.3f} | {last.compilation_count} |",
        flush=True,
    )


def main(step_count: int, train_arguments: list[str]) -> None:
    interval = step_count // INTERVAL_COUNT
    settings = {"steps": step_count, "log_every": 1, "validate_every": interval, "checkpoint_every": interval}
    executable = os.environ.get("SOD_JAX_EXECUTABLE", Path(sys.executable).with_name("sod-jax"))
    with tempfile.TemporaryDirectory() as directory:
        workdir, log_path = Path(directory, "workdir"), Path(directory, "log")
        command = [executable, "train", *train_arguments, "--workdir", workdir]
        command += [f"--config.{key}={value}" for key, value in settings.items()]
        environment = os.environ | {"JAX_LOG_COMPILES": "1"}
        print("| Steps | Median MiB | Peak MiB | Seconds a step | Compilations so far |\n|---|---|---|---|---|")
        with log_path.open("w") as log, subprocess.Popen(command, stdout=log, stderr=log, env=environment) as process:
            samples = sample_process(process, workdir / "metrics.jsonl", log_path)
            for _, group in groupby(samples, lambda sample: (sample.step - 1) // interval):
                print_row(list(group))
        if process.returncode:
            sys.exit(log_path.read_text()[-2000:])


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2:])
