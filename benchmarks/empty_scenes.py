"""What the shipped models report in scenes without an object: python -m benchmarks.empty_scenes IMAGES MASKS

Each scene is the largest corner square, if it has 128 pixels a side, that an image's mask leaves empty.
"""

import itertools
import statistics
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import sod_jax
from sod_jax.io import images, masks

MIN_SIDE, SCENE_COUNT = 128, 40


def generate_scenes(image_directory: Path, mask_directory: Path) -> Iterator[np.ndarray]:
    for path in sorted(image_directory.glob("*.jpg")):
        image, mask, squares = images.read_image(path), masks.read_mask(mask_directory / f"{path.stem}.png"), []
        for row_step, column_step in itertools.product((1, -1), repeat=2):
            side = min(np.argwhere(mask[::row_step, ::column_step]).max(axis=1).min(initial=10**6), *mask.shape)
            corner = image[::row_step, ::column_step][:side, :side]
            squares.append(corner[::row_step, ::column_step])
        if len(square := max(squares, key=len)) >= MIN_SIDE:
            yield square


def main() -> None:
    sod_jax.tune_process()
    scenes = list(itertools.islice(generate_scenes(*map(Path, sys.argv[1:])), SCENE_COUNT))
    for name in ("rgb-small", "rgb-base", "rgbd-small"):
        depths = [np.ones(scene.shape[:2]) for scene in scenes] if name == "rgbd-small" else None
        predictions = sod_jax.load(name, dtype="float32").predict_batch(scenes, depths)
        scores = [objects[0]["score"] for prediction in predictions if (objects := prediction.objects())]
        summary = f"median score {statistics.median(scores):.2f}, highest {max(scores):.2f}" if scores else ""
        print(f"{name}: an object in {len(scores)} of {len(scenes)} scenes; {summary}", flush=True)


if __name__ == "__main__":
    main()
