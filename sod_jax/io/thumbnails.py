"""Grids of thumbnails."""

from collections.abc import Sequence

import cv2
import numpy as np


def make_thumbnail_grid(rows: Sequence[Sequence[np.ndarray]], side: int = 128) -> np.ndarray:
    """Returns a uint8 RGB grid of images, which are uint8, or floats in 0..1 whose NaN is drawn red."""
    stride = side + 2
    grid = np.full((len(rows) * stride, max(map(len, rows)) * stride, 3), 128, np.uint8)
    for row_index, row in enumerate(rows):
        for column_index, image in enumerate(row):
            if image.size:
                thumbnail = np.atleast_3d(cv2.resize(image, (side, side), interpolation=cv2.INTER_AREA))
                if thumbnail.dtype != np.uint8:
                    thumbnail = np.where(np.isnan(thumbnail), (200, 0, 0), np.rint(255 * thumbnail))
                grid[row_index * stride + 1 :, column_index * stride + 1 :][:side, :side] = thumbnail
    return grid
