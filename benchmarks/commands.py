"""Times the commands against the bare network, on real files.

python -m benchmarks.commands predict MODEL IMAGE_DIR [--depth DIR]
python -m benchmarks.commands train CONFIG [TRAIN_OPTIONS...]
"""

import re
import statistics
import sys
import tempfile
from pathlib import Path

from benchmarks.timing import SOD_JAX, run


def measure_network_rate(*arguments: str) -> float:
    return float(run(SOD_JAX, "benchmark", *arguments, "--seconds=10").output.split()[-1])


def time_predict(model: str, image_directory: str, *options: str) -> None:
    paths = sorted(Path(image_directory).iterdir())
    with tempfile.TemporaryDirectory() as output_directory:
        command = (SOD_JAX, "predict", "--model", model, "--out", output_directory, *options)
        _, warm_run = (run(*command, paths[0]) for _ in range(2))
        rate = len(paths) / run(*command, image_directory).seconds
    network_rate = measure_network_rate(model, "--batch=4")
    print(f"--help: {run(SOD_JAX, '--help').seconds:.2f} s. A second predict of one image: {warm_run.seconds:.1f} s.")
    print(
        f"{len(paths)} files, with start-up: {rate:.2f} a second against {network_rate:.2f}, {rate / network_rate:.0%}"
    )


def time_train(*arguments: str) -> None:
    """Compares the median of the rates that `train` logs with the rate of the step alone."""
    with tempfile.TemporaryDirectory() as workdir:
        log = run(SOD_JAX, "train", *arguments, "--workdir", workdir).log
    rate = statistics.median(map(float, re.findall(r"([\d.e+]+) images a second", log)))
    network_rate = measure_network_rate(*arguments, "--mode=train")
    print(f"{rate:.2f} images a second against {network_rate:.2f}, {rate / network_rate:.0%}")


if __name__ == "__main__":
    {"predict": time_predict, "train": time_train}[sys.argv[1]](*sys.argv[2:])
