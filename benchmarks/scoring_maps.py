"""The workload of `benchmarks.scoring`: reading it, and deriving saliency maps from real masks.

python -m benchmarks.scoring_maps MASK_DIRECTORY OUTPUT_DIRECTORY [--count N] [--methods N]

It writes OUTPUT_DIRECTORY/gt/*.png and OUTPUT_DIRECTORY/pred/method_<index>/*.png.
"""

import argparse
import shutil
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np

LOGIT_SIZE = 88
ARRAY_COUNT = 200  # The maps that the in-memory benchmarks decode.


def list_map_paths(predictions: Path) -> list[Path]:
    return sorted(predictions.rglob("*.png"))


def read_pairs(predictions: Path, masks: Path, count: int | None = None) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yields the first `count` maps below `predictions`, each with the mask of the same name, as uint8."""
    for path in list_map_paths(predictions)[:count]:
        yield cv2.imread(path, cv2.IMREAD_GRAYSCALE), cv2.imread(masks / path.name, cv2.IMREAD_GRAYSCALE)


def derive_map(mask: np.ndarray, noise_scale: float, rng: np.random.Generator) -> np.ndarray:
    """Returns a uint8 map like a network's: the sigmoid of upsampled, low-resolution logits with smooth errors."""
    size = (LOGIT_SIZE, LOGIT_SIZE)
    coarse_mask = cv2.GaussianBlur(cv2.resize(mask / np.float32(255), size, interpolation=cv2.INTER_AREA), (0, 0), 1)
    noise = sum(
        weight * cv2.resize(rng.standard_normal((side, side), np.float32), size, interpolation=cv2.INTER_CUBIC)
        for side, weight in ((5, 1.0), (16, 0.5))
    )
    logits = 14 * coarse_mask - 8 + noise_scale * rng.lognormal(0, 0.4) * noise
    return np.rint(127.5 + 127.5 * np.tanh(cv2.resize(logits, mask.shape[::-1]) / 2)).astype(np.uint8)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mask_directory", type=Path)
    parser.add_argument("output_directory", type=Path)
    parser.add_argument("--count", type=int)
    parser.add_argument("--methods", type=int, default=1)
    arguments = parser.parse_args()
    directories = [arguments.output_directory / f"pred/method_{index}" for index in range(arguments.methods)]
    for directory in (arguments.output_directory / "gt", *directories):
        directory.mkdir(parents=True)
    rng = np.random.default_rng(0)
    for path in sorted(arguments.mask_directory.glob("*.png"))[: arguments.count]:
        shutil.copy(path, arguments.output_directory / "gt")
        mask = cv2.imread(path, cv2.IMREAD_GRAYSCALE)
        for index, directory in enumerate(directories):
            cv2.imwrite(directory / path.name, derive_map(mask, 2.5 + 0.2 * index, rng))


if __name__ == "__main__":
    main()
