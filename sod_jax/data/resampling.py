"""Resampling an example's arrays to a network's input size."""

import cv2
import numpy as np

from sod_jax.data.augmentation import CropBox
from sod_jax.io import images

MAX_SAMPLING_FACTOR = 3  # An image of more than this many times the target size is averaged down first.


def downscale(image: np.ndarray, size: int, crop_box: CropBox | None) -> np.ndarray:
    """Averages down an image that is so large that bilinear sampling would skip most of its pixels."""
    if max(image.shape[:2]) <= MAX_SAMPLING_FACTOR * size:
        return image
    side = size if crop_box is None else 2 * size
    return cv2.resize(image, (side, side), interpolation=cv2.INTER_AREA)


def crop_and_resize(image: np.ndarray, size: int, crop_box: CropBox | None = None) -> np.ndarray:
    """Resamples `crop_box` of an image, or all of it, to size x size. A NaN spreads to each pixel it touches."""
    image = downscale(image, size, crop_box)
    if crop_box is None:
        return images.resize(image, (size, size))
    height, width = image.shape[:2]
    left, top, right, bottom, angle = crop_box
    x_step, y_step = (right - left) * width / size, (bottom - top) * height / size
    matrix = np.array([[x_step, 0, left * width + (x_step - 1) / 2], [0, y_step, top * height + (y_step - 1) / 2]])
    if angle:  # The rotation acts on the output's pixels, as an example's fields differ in aspect ratio.
        matrix = matrix @ np.vstack([cv2.getRotationMatrix2D(((size - 1) / 2,) * 2, -angle, 1), [0, 0, 1]])
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return cv2.warpAffine(image, matrix, (size, size), flags=flags, borderMode=cv2.BORDER_REPLICATE)
