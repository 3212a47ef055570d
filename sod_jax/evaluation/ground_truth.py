"""The masks that maps are scored against, and the images and other inputs that figures show beside them."""

import dataclasses
import functools
import logging
import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Protocol

import numpy as np

from sod_jax.data.depth.loading import read_depth
from sod_jax.data.depth.maps import DepthSettings
from sod_jax.data.discovery.pairing import index_by_stem, match_by_stem
from sod_jax.data.modalities import MODALITIES
from sod_jax.errors import SodError
from sod_jax.io import images, masks
from sod_jax.io.files import File

if TYPE_CHECKING:
    from sod_jax.data.dataset import Dataset

log = logging.getLogger(__name__)


class GroundTruth(Protocol):
    """One dataset's examples, by index into `names`."""

    @property
    def label(self) -> str: ...

    @property
    def names(self) -> Sequence[str]: ...

    def count_pixels(self, index: int) -> int:
        """Returns the mask's pixel count, without decoding it."""

    def read_mask(self, index: int) -> np.ndarray:
        """Returns the bool mask."""

    def read_image(self, index: int) -> np.ndarray | None:
        """Returns the RGB image, if there is one."""

    def read_preview(self, index: int, modality_name: str) -> np.ndarray | None:
        """Returns the uint8 image that shows another input, if the example has it."""

    def report_empty_masks(self, empty_indices: Sequence[int], mask_count: int) -> None:
        """Logs the empty masks among the `mask_count` that were scored, or raises if the threshold emptied all."""


@dataclasses.dataclass(frozen=True)
class MaskFiles:
    """A `GroundTruth` that is read directly from a directory of masks.

    Attributes:
        label: The dataset's name in tables.
        files: The files by role: "mask" and, if they are in sibling directories, those of modalities.
        data: The `DATA` argument that opens the same examples for a model.
        depth_settings: How the depth files are read.
    """

    label: str
    files: Mapping[str, Sequence[File]]
    data: str
    depth_settings: DepthSettings

    @functools.cached_property
    def names(self) -> list[str]:
        return list(index_by_stem(self.files["mask"]))

    def count_pixels(self, index: int) -> int:
        try:
            with images.open_image(self.files["mask"][index]) as image:
                return image.width * image.height
        except SodError:  # `read_mask` supports sample types that Pillow does not, and reports corrupt files.
            return images.MAX_PIXELS

    def read_mask(self, index: int) -> np.ndarray:
        return masks.read_mask(self.files["mask"][index])

    def read_image(self, index: int) -> np.ndarray | None:
        file = self._paired_files["image"].get(self.names[index])
        return images.read_image(file) if file else None

    def read_preview(self, index: int, modality_name: str) -> np.ndarray | None:
        if not (file := self._paired_files[modality_name].get(self.names[index])):
            return None
        modality = MODALITIES[modality_name]
        try:
            if modality_name == "depth":
                return modality.make_preview(read_depth(file, self.depth_settings.allow_unknown_polarity()))
            return modality.make_preview(modality.read_values(file))
        except SodError as error:  # No score depends on this file.
            log.warning("The figure omits a %s map: %s", modality_name, error)
            return None

    def report_empty_masks(self, empty_indices: Sequence[int], mask_count: int) -> None:
        masks.report_empty_masks([self.files["mask"][index] for index in empty_indices], mask_count, self.label)

    @functools.cached_property
    def _paired_files(self) -> dict[str, dict[str, File]]:
        return {
            role: match_by_stem(self.names, {file.stem: file for file in self.files.get(role, ())})
            for role in MODALITIES
        }


@dataclasses.dataclass(frozen=True)
class DatasetMasks:
    """A `GroundTruth` that is read from an opened dataset."""

    dataset: Dataset

    @property
    def label(self) -> str:
        return self.dataset.label

    @property
    def names(self) -> Sequence[str]:
        return self.dataset.names

    def count_pixels(self, index: int) -> int:
        return math.prod(self.dataset[index].image_shape())

    def read_mask(self, index: int) -> np.ndarray:
        return self.dataset[index].read("mask") > masks.MASK_THRESHOLD

    def read_image(self, index: int) -> np.ndarray:
        return self.dataset[index].read("image")

    def read_preview(self, index: int, modality_name: str) -> np.ndarray | None:
        if modality_name not in self.dataset.roles:
            return None
        return MODALITIES[modality_name].make_preview(self.dataset[index].read(modality_name))

    def report_empty_masks(self, empty_indices: Sequence[int], mask_count: int) -> None:
        """Does nothing: opening the dataset has reported them."""
