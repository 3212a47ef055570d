"""Measures the S-measure against the rate of RGB models at several input sizes, in JAX and as int8 ONNX.

python -m benchmarks.sizes DUTS-TE rgb-small=160,256,352 rgb-base=224,320,448 --step 10 --figure sizes.png

The rate is that of `predict_batch` on the scored images, after they are decoded and the network is compiled.
"""

import argparse
import collections
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure

import sod_jax
from sod_jax import metrics
from sod_jax.data_builders import open_dataset_for_fields
from sod_jax.evaluation.report.curves import COLORS
from sod_jax.inference.predictor import Predictor

LINE_STYLES = {"JAX": "-", "int8 ONNX": "--"}  # By runtime.
WARMUP_IMAGE_COUNT = 8


class Measurement(NamedTuple):
    size: int
    s_measure: float
    images_per_second: float


def load_predictor(model: str, runtime: str, size: int) -> Predictor:
    if runtime == "JAX":
        return sod_jax.load(model, dtype="float32", size=size)
    with tempfile.TemporaryDirectory() as directory:
        return sod_jax.load(sod_jax.export(model, Path(directory, "model.onnx"), format="onnx-int8", size=size))


def measure_predictor(predictor: Predictor, images: Sequence[np.ndarray], masks: Sequence[np.ndarray]) -> Measurement:
    list(predictor.predict_batch(images[:WARMUP_IMAGE_COUNT]))
    start_time = time.perf_counter()
    maps = [prediction.saliency for prediction in predictor.predict_batch(images)]
    rate = len(images) / (time.perf_counter() - start_time)
    scores = [metrics.score(x, mask > 128)["s_measure"] for x, mask in zip(maps, masks, strict=True)]
    return Measurement(predictor.preprocessing.size, float(np.mean(scores)), rate)


def make_figure(curves: Mapping[tuple[str, str], Sequence[Measurement]]) -> Figure:
    """Returns a curve for each model and runtime, with its points labelled by size."""
    figure = Figure((7, 4), layout="constrained")
    axes = figure.add_subplot(xlabel="Images a second", ylabel="S-measure", xscale="log")
    colors = dict(zip(dict.fromkeys(model for model, _ in curves), COLORS, strict=False))
    for (model, runtime), measurements in curves.items():
        sizes, scores, rates = zip(*measurements, strict=True)
        axes.plot(rates, scores, LINE_STYLES[runtime], marker="o", color=colors[model], label=f"{model}, {runtime}")
        for size, score, rate in zip(sizes, scores, rates, strict=True):
            axes.annotate(str(size), (rate, score), (4, 4), textcoords="offset points", fontsize=8)
    axes.xaxis.set_major_formatter("{x:g}")
    axes.grid(alpha=0.3, which="both")
    axes.legend(frameon=False)
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", help="A dataset with masks, as for `evaluate --data`.")
    parser.add_argument("models", nargs="+", metavar="MODEL=SIZE,...")
    parser.add_argument("--step", type=int, default=1, help="Score every STEP-th image.")
    parser.add_argument("--figure", type=Path)
    options = parser.parse_args()

    dataset = open_dataset_for_fields(options.data, ("image", "mask"))
    records = [dataset[index] for index in range(0, len(dataset), options.step)]
    images, masks = ([record.read(role) for record in records] for role in ("image", "mask"))
    curves = collections.defaultdict(list)
    headings = [f"{runtime}: {column}" for runtime in LINE_STYLES for column in ("S", "images a second")]
    print(f"{len(images)} images.\n\n| Model | Size | {' | '.join(headings)} |\n{'|---' * (len(headings) + 2)}|")
    for model, sizes in (argument.rsplit("=", 1) for argument in options.models):
        for size in map(int, sizes.split(",")):
            cells = [f"`{model}`", str(size)]
            for runtime in LINE_STYLES:
                measurement = measure_predictor(load_predictor(model, runtime, size), images, masks)
                curves[model, runtime].append(measurement)
                cells += [f"{measurement.s_measure:.4f}", f"{measurement.images_per_second:.2f}"]
            print(f"| {' | '.join(cells)} |", flush=True)
    if options.figure:
        make_figure(curves).savefig(options.figure, dpi=120)


if __name__ == "__main__":
    sod_jax.tune_process()
    main()
