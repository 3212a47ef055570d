"""S-measure with underexposed images or corrupt depth, on a dataset with masks and metric depth.

python -m benchmarks.robustness nlpr:test rgb-small rgbd-small
"""

import argparse

import numpy as np

import sod_jax
from sod_jax.data.dataset import Dataset
from sod_jax.data.modalities.image import underexpose_image
from sod_jax.data_builders import open_dataset
from sod_jax.evaluation.evaluator import score_logits
from sod_jax.inference.prediction import quantize_to_uint8
from sod_jax.inference.predictor import Predictor
from sod_jax.runtime.parallel import ordered_map

BRIGHTNESS = {"dark": 0.05, "darker": 0.01}
RGB_CASES = ("clean", *BRIGHTNESS)
CASES = (*RGB_CASES, "dark-no-depth", "darker-no-depth", "inverted", "swapped", "holed")


def degrade_example(dataset: Dataset, index: int, case: str) -> tuple[np.ndarray, np.ndarray]:
    """Returns a frame's degraded image and depth, as arrays that `predict` accepts."""
    rng, record = np.random.default_rng(index), dataset[index]
    image, depth = record.read("image"), record.read("depth")
    metres = depth.to_metres()
    if brightness := BRIGHTNESS.get(case.removesuffix("-no-depth")):
        image = underexpose_image(image, rng, brightness, read_noise=2)
    if case.endswith("-no-depth"):
        metres = np.zeros_like(metres)
    elif case == "inverted":  # Near becomes bright, in 8 bits with no stated polarity.
        return image, quantize_to_uint8(np.nan_to_num(depth.to_relative_depth()))
    elif case == "swapped":
        metres = dataset[(index + len(dataset) // 2) % len(dataset)].read("depth").resize(metres.shape).to_metres()
    elif case == "holed":  # A rectangle of a quarter of the area, anywhere.
        height, width = (side // 2 for side in metres.shape)
        metres[rng.integers(height) :, rng.integers(width) :][:height, :width] = 0
    return image, np.rint(1000 * np.nan_to_num(metres)).astype(np.uint16)


def compute_s_measure(model: Predictor, dataset: Dataset, case: str) -> float:
    has_depth = "depth" in model.module.inputs

    def prepare_example(index: int) -> tuple[int, dict[str, np.ndarray]]:
        image, depth = degrade_example(dataset, index, case)
        return index, model.read_example(
            image, model.preprocessing.open_readers({"depth": depth} if has_depth else {})
        ).inputs

    results = model.runner.run(ordered_map(prepare_example, range(len(dataset))))
    return float(np.mean([score_logits(logits, dataset[index])["saliency"]["s_measure"] for index, logits in results]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data")
    parser.add_argument("models", nargs="+")
    parser.add_argument("--cases", nargs="+", choices=CASES, default=CASES)
    options = parser.parse_args()
    sod_jax.tune_process()
    dataset = open_dataset(options.data, {"mask", "depth"})
    for name in options.models:
        model = sod_jax.load(name)
        for case in options.cases:
            if case in RGB_CASES or "depth" in model.module.inputs:
                print(f"{name}, {case}: S {compute_s_measure(model, dataset, case):.4f}", flush=True)


if __name__ == "__main__":
    main()
