"""The random geometry that an example's fields share, and the context of each modality's own augmentation."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

# The keys of `config.augment` that no modality owns, with their defaults.
GEOMETRY_OPTIONS: Mapping[str, Any] = {"crop": 0.1, "flip": True, "rotation": 0.0, "sizes": ()}


class AugmentationContext(NamedTuple):
    """What the augmentation of one example's input can read.

    Attributes:
        options: The keys of `config.augment`.
        rng: The example's generator, which all its inputs share.
        seed: The seed of `rng`. An option that appends its own key changes no other random number.
        example_count: The number of examples in the stream.
        load_example: Returns this input of the example at an index, with the same crop.
    """

    options: Mapping[str, Any]
    rng: np.random.Generator
    seed: tuple[int, ...]
    example_count: int
    load_example: Callable[[int], np.ndarray]

    def draw_option(self, key: str) -> bool:
        """Returns True with the probability that the option `key` gives."""
        return self.rng.random() < self.options.get(key, 0.0)


def round_to_uint8(values: np.ndarray) -> np.ndarray:
    return np.rint(values).clip(0, 255).astype(np.uint8)


class CropBox(NamedTuple):
    """A crop, by its edges as fractions of the image. If left > right, it is mirrored."""

    left: float
    top: float
    right: float
    bottom: float
    angle: float = 0.0  # Degrees of rotation about the crop's centre.

    @classmethod
    def sample(cls, rng: np.random.Generator, crop: float, flip: bool) -> CropBox:
        """Crops up to `crop` off each border. With `flip`, it mirrors with probability 0.5."""
        left, top, right, bottom = rng.uniform(0, crop, 4)
        is_mirrored = rng.random() < 0.5 and flip
        return cls(1 - right, top, left, 1 - bottom) if is_mirrored else cls(left, top, 1 - right, 1 - bottom)
