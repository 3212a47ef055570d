"""Measures `evaluate` and `sod_jax.metrics` beside PySODMetrics.

python -m benchmarks.scoring command PREDICTIONS MASKS    # Wall time of both processes, from start to exit.
python -m benchmarks.scoring arrays PREDICTIONS MASKS     # MAE, S, F and E of decoded maps, on one thread.
python -m benchmarks.scoring agreement PREDICTIONS MASKS  # The largest difference in each per-image score.
python -m benchmarks.scoring memory                       # Peak memory for 8200x6200 masks.

PREDICTIONS is a directory of maps that are named like the masks, or a directory of such directories.
"""

import statistics
import sys
import tempfile
from pathlib import Path

import cv2
import numpy as np

from benchmarks.scoring_maps import ARRAY_COUNT, derive_map, list_map_paths, read_pairs
from benchmarks.timing import REFERENCE_PYTHON, SOD_JAX, run
from sod_jax import metrics
from sod_jax.metrics.host import MaskScorer
from sod_jax.runtime.timing import time_calls
from tests.reference.client import Reference

PEER = (REFERENCE_PYTHON, "-m", "benchmarks.scoring_peer")


def time_command(predictions: Path, masks: Path) -> None:
    peer_seconds = run(*PEER, "command", predictions, masks).seconds
    print(f"PySODMetrics: {peer_seconds:.1f} s for {len(list_map_paths(predictions))} maps")
    with tempfile.TemporaryDirectory() as directory:
        command = (SOD_JAX, "evaluate", "--pred", predictions, "--gt", masks)
        cases = {"median of 3": (3, ()), "with --out": (1, ("--out", directory))}
        for name, (repeat_count, options) in cases.items():
            runs = [run(*command, *options) for _ in range(repeat_count)]
            seconds = statistics.median(process.seconds for process in runs)
            print(f"sod-jax, {name}: {seconds:.2f} s, {peer_seconds / seconds:.1f}x, {runs[0].peak_megabytes:.0f} MB")


def time_arrays(predictions: Path, masks: Path) -> None:
    peer_seconds = run(*PEER, "arrays", predictions, masks).result
    pairs = list(read_pairs(predictions, masks, ARRAY_COUNT))
    seconds = time_calls(lambda: [metrics.score(prediction, mask > 128) for prediction, mask in pairs])["median"]
    print(f"{len(pairs)} maps: {seconds:.3f} s against {peer_seconds:.2f} s, {peer_seconds / seconds:.1f}x")


def measure_agreement(predictions: Path, masks: Path) -> None:
    pairs, reference = list(read_pairs(predictions, masks, ARRAY_COUNT)), Reference()
    differences: dict[str, float] = {}
    for function in ("compute_scores", "compute_optional_scores"):
        for (prediction, mask), expected in zip(pairs, reference(f"peer_metrics.{function}", pairs), strict=True):
            for key, actual in MaskScorer(mask > 128).score(prediction, expected).items():
                differences[key] = max(differences.get(key, 0), np.abs(actual.astype(float) - expected[key]).max())
    reference.close()
    print(f"{len(pairs)} maps:", ", ".join(f"{key} {difference:.0e}" for key, difference in differences.items()))


def measure_memory() -> None:
    mask = cv2.ellipse(np.zeros((6200, 8200), np.uint8), (4100, 3100), (3500, 2500), 20, 0, 360, 255, cv2.FILLED)
    prediction = derive_map(mask, 2.5, np.random.default_rng(0))
    contents = {"gt": cv2.imencode(".png", mask)[1], "pred": cv2.imencode(".png", prediction)[1]}
    for mask_count, method_count, core_count, writes_report in ((1, 1, 2, False), (1, 5, 2, True), (4, 2, 16, False)):
        with tempfile.TemporaryDirectory() as directory:
            for name in ("gt", *(f"pred/{index}" for index in range(method_count))):
                Path(directory, name).mkdir(parents=True)
                for index in range(mask_count):
                    Path(directory, name, f"{index}.png").write_bytes(contents[name.partition("/")[0]])
            options = ("--out", f"{directory}/report") if writes_report else ()
            command = (SOD_JAX, "evaluate", "--pred", f"{directory}/pred", "--gt", f"{directory}/gt", *options)
            process = run(*command, PYTHON_CPU_COUNT=str(core_count))
        print(f"{mask_count=} {method_count=} {core_count=} {writes_report=}: {process.peak_megabytes:.0f} MB")


if __name__ == "__main__":
    benchmarks = {"command": time_command, "arrays": time_arrays, "agreement": measure_agreement}
    (benchmarks | {"memory": measure_memory})[sys.argv[1]](*map(Path, sys.argv[2:]))
