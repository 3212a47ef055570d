"""The prediction of the objects that boxes and points select, in the whole image's frame."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from sod_jax.data.augmentation import CropBox
from sod_jax.data.preprocess import Inputs, Preprocessing
from sod_jax.data.resampling import MAX_SAMPLING_FACTOR, crop_and_resize
from sod_jax.inference.postprocessing.matting import compute_cutout
from sod_jax.inference.postprocessing.segmentation import Region, split_by_depth
from sod_jax.inference.postprocessing.surfaces import DepthGrid
from sod_jax.inference.prediction import Prediction, PredictionInputs, convert_to_probability, find_opaque_pixels
from sod_jax.inference.prompts import (
    BACKGROUND_LOGIT,
    Box,
    Prompts,
    Selection,
    WindowNetwork,
    get_slices,
    select_objects,
)
from sod_jax.io import images
from sod_jax.io.files import File


def predict_prompts(
    run_network: Callable[[Inputs], Mapping[str, np.ndarray]],
    preprocessing: Preprocessing,
    inputs: PredictionInputs,
    prompts: Prompts,
) -> Prediction:
    """Selects the objects. As in training, other modalities are encoded for the whole image, and then cropped."""
    prompts.validate_for_image(inputs.shape, f"{inputs.image}: " if isinstance(inputs.image, File) else "")
    rgb, (height, width), size = inputs.read_image().rgb, inputs.shape, preprocessing.size
    full_frame = dataclasses.replace(preprocessing, size=min(max(height, width), MAX_SAMPLING_FACTOR * size))
    other_names = list(preprocessing.encodings)[1:]
    encoded = {name: full_frame.make_input(name, inputs.values[name], inputs.shape) for name in other_names}

    @functools.cache
    def run_window(window: Box) -> Mapping[str, np.ndarray]:
        crop_box = CropBox(*np.divide(window, (width, height) * 2))
        others = {name: crop_and_resize(array, size, crop_box) for name, array in encoded.items()}
        return run_network({"image": crop_and_resize(rgb[get_slices(window)], size), **others})

    def run_window_without_depth(window: Box) -> Mapping[str, np.ndarray]:
        return {name: logit for name, logit in run_window(window).items() if name != "depth"}

    return PromptedPrediction(select_objects(run_window_without_depth, prompts, inputs.shape), run_window, inputs, size)


class PromptedPrediction(Prediction):
    """Its `logits` have the image's size. Predicted depth is that of the whole image, which takes one more pass."""

    def __init__(
        self, selections: Sequence[Selection], network: WindowNetwork, inputs: PredictionInputs, input_size: int
    ) -> None:
        self._selections, self._network = selections, network
        names = {"saliency", *(name for selection in selections for name in selection.logits)}
        logits = {name: np.full(inputs.shape, BACKGROUND_LOGIT, np.float32) for name in sorted(names)}
        for selection in selections:
            for name, values in logits.items():
                np.maximum(values[selection.slices], selection.logits[name], out=values[selection.slices])
        super().__init__(logits, inputs, input_size)

    @functools.cached_property
    def depth(self) -> np.ndarray | None:
        return self.get_map("depth") if "depth" in self._run_whole_image() else None

    def get_map(self, name: str) -> np.ndarray:
        return convert_to_probability(
            (self.logits if name in self.logits else self._run_whole_image())[name], self.shape
        )

    def _run_whole_image(self) -> Mapping[str, np.ndarray]:
        return self._network((0, 0, self.shape[1], self.shape[0]))

    @functools.cached_property
    def _cutouts(self) -> list[tuple[np.ndarray, Region]]:
        """Each object's RGBA cut-out in its window, and its opaque pixels."""
        cutouts = []
        for selection in self._selections:
            image = _crop_image(self._image, selection.slices)
            rgba = compute_cutout(image, selection.logits["saliency"], self._input_size)
            cutouts.append((rgba, Region(*selection.window[:2], find_opaque_pixels(rgba, image))))
        return cutouts

    @functools.cached_property
    def _rgba(self) -> np.ndarray:
        result = np.zeros((*self.shape, 4), np.uint8)
        for rgba, region in self._cutouts:
            np.copyto(result[region.window], rgba, where=rgba[..., 3:] > result[region.window][..., 3:])
        return result

    def _find_objects(self, grid: DepthGrid | None) -> list[Region]:
        regions = [region for _, region in self._cutouts]
        for index, selection in enumerate(self._selections):
            if grid and (point := selection.point):
                parts = split_by_depth(regions[index], grid)
                regions[index] = next((x for x in parts if x.expand(self.shape)[point[::-1]]), regions[index])
        is_free = np.ones(self.shape, bool)  # A pixel of two objects belongs to the smaller.
        for index, region in sorted(enumerate(regions), key=lambda pair: np.count_nonzero(pair[1].mask)):
            regions[index] = region._replace(mask=region.mask & is_free[region.window])
            is_free[region.window] &= ~region.mask
        return regions


def _crop_image(image: images.SourceImage, slices: tuple[slice, slice]) -> images.SourceImage:
    arrays = {key: np.ascontiguousarray(x[slices]) for key, x in vars(image).items() if isinstance(x, np.ndarray)}
    return dataclasses.replace(image, **arrays)  # type: ignore[arg-type]
