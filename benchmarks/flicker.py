"""Flicker and lag of `rgb-small` on noisy frames of the sample image, with and without temporal smoothing.

python -m benchmarks.flicker
"""

import cv2
import numpy as np
from tabulate import tabulate

import sod_jax
from sod_jax.demo import SAMPLE_IMAGE_PATH
from sod_jax.io import images

FRAME_COUNT, WIDTH = 12, 640
NOISE_LEVELS = 4


def compute_centroid_column(values: np.ndarray) -> float:
    return float(np.average(np.arange(values.shape[1]), weights=values.sum(axis=0)))


def main() -> None:
    sod_jax.tune_process()
    model, image, rng = sod_jax.load("rgb-small"), images.read_image(SAMPLE_IMAGE_PATH), np.random.default_rng(0)
    rows = []
    for speed in (0, 1, 6):
        frames = [image[:, 100 - speed * index :][:, :WIDTH] for index in range(FRAME_COUNT)]
        frames = [cv2.convertScaleAbs(np.clip(rng.normal(frame, NOISE_LEVELS), 0, 255)) for frame in frames]
        centroids = []
        for is_smoothed in (False, True):
            predictions = list(model.predict_batch(frames, temporal_smoothing=is_smoothed))
            masks = np.array([255 * prediction.saliency for prediction in predictions])
            alphas = np.array([np.asarray(prediction.cutout(), float)[..., 3] for prediction in predictions])
            # Each frame is compared with the previous one, shifted by the camera's motion.
            changes = [np.abs(maps[1:, :, speed:] - maps[:-1, :, : WIDTH - speed]).mean() for maps in (masks, alphas)]
            centroids.append(np.mean([compute_centroid_column(mask) for mask in masks]))
            rows.append([speed, is_smoothed, *changes, centroids[0] - centroids[-1]])
    print(tabulate(rows, ["pixels a frame", "smoothed", "mask change", "alpha change", "lag, pixels"], floatfmt=".2f"))


if __name__ == "__main__":
    main()
