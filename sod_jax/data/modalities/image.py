"""The colour image: every network's first input."""

from collections.abc import Mapping
from typing import ClassVar

import cv2
import numpy as np

from sod_jax.data.augmentation import AugmentationContext, round_to_uint8
from sod_jax.data.modalities.base import IMAGENET_MEAN, Modality, Role, register_modality
from sod_jax.io import images

LUMA_WEIGHTS = np.array([0.299, 0.587, 0.114])
JITTER_KEY = 4  # Of its own random generator.


@register_modality("image")
class ImageModality(Modality):
    mean = IMAGENET_MEAN
    augment_options: ClassVar[Mapping[str, float]] = {"color_jitter": 0.0, "darken": 0.0, "blur": 0.0}
    stream = "rgb"

    @property
    def roles(self) -> dict[str, Role]:
        directory_words = ("rgb", "image", "images", "im", "img", "imgs", "lr", "color", "colour")
        return {"image": Role("images", directory_words, ("rgb", "ori", "image", "img", "color", "colour"))}

    def read(self, source: images.Source) -> np.ndarray:
        return images.read_image(source)

    def augment(self, array: np.ndarray, context: AugmentationContext) -> np.ndarray:
        rng = context.rng
        if strength := context.options.get("color_jitter"):
            array = jitter_colors(array, np.random.default_rng([*context.seed, JITTER_KEY]), strength)
        if context.draw_option("blur"):
            array = cv2.GaussianBlur(array, (0, 0), rng.uniform(0.003, 0.012) * len(array))
        if context.draw_option("darken"):
            # DINOv2 is so robust to dim images that only a nearly black one makes a model rely on another input.
            brightness = np.exp(rng.uniform(np.log(0.002), np.log(0.15)))
            array = underexpose_image(array, rng, brightness, rng.uniform(0.5, 3))
        return array


def jitter_colors(image: np.ndarray, rng: np.random.Generator, strength: float) -> np.ndarray:
    """Scales the brightness, contrast and saturation of a uint8 RGB image, each by a factor within 1 +- `strength`."""
    brightness, contrast, saturation = rng.uniform(1 - strength, 1 + strength, 3)
    # All three are affine in the colour, so they are applied as one matrix, and the result is clipped once.
    matrix = brightness * contrast * (saturation * np.eye(3) + (1 - saturation) * LUMA_WEIGHTS)
    offset = brightness * (1 - contrast) * (LUMA_WEIGHTS @ cv2.mean(image)[:3])
    return cv2.transform(image, np.column_stack([matrix, np.full(3, offset)]))


def underexpose_image(image: np.ndarray, rng: np.random.Generator, brightness: float, read_noise: float) -> np.ndarray:
    """Scales a uint8 image by `brightness`, and adds shot noise and read noise of `read_noise` grey levels."""
    signal = image * np.float32(brightness)
    return round_to_uint8(signal + np.sqrt(signal / 4 + read_noise**2) * rng.standard_normal(image.shape, np.float32))
