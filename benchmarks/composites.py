"""Composites with a known foreground colour and a soft alpha, made from a dataset's images and masks."""

import cv2
import numpy as np

from sod_jax.data.depth.maps import fill_holes

SCALE = 3
STRAND_COUNT = 400


def make_composite(image: np.ndarray, mask: np.ndarray, seed: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns the uint8 composite, its foreground colour, and its alpha in 0..1, `SCALE` times as large as `image`.

    The object gets a defocused outline for even seeds and hair-like strands for odd ones. The background is a smooth
    random colour field with fine noise.
    """
    rng = np.random.default_rng(seed)
    is_interior = cv2.erode(mask.view(np.uint8), np.ones((5, 5), np.uint8)) > 0
    channels = [fill_holes(np.where(is_interior, channel, np.float32("nan")), 0) for channel in cv2.split(image)]
    foreground = cv2.resize(np.dstack(channels), None, fx=SCALE, fy=SCALE)
    height, width = foreground.shape[:2]
    alpha = cv2.resize(mask * np.uint8(255), (width, height))
    if seed % 2:
        rows, columns = np.nonzero((alpha > 64) & (alpha < 192))
        for index in rng.integers(len(rows), size=STRAND_COUNT):
            start = np.array([columns[index], rows[index]])
            cv2.line(alpha, start.tolist(), (start + rng.integers(-14, 15, 2)).tolist(), (255,), 1, cv2.LINE_AA)
    opacity = cv2.GaussianBlur(alpha / np.float32(255), (0, 0), 0.7 if seed % 2 else 3)
    background = cv2.resize(rng.uniform(0, 255, (3, 3, 3)), (width, height)) + rng.normal(0, 3, foreground.shape)
    composite = background + opacity[..., None] * (foreground - background)
    return np.clip(composite + 0.5, 0, 255).astype(np.uint8), foreground, opacity
