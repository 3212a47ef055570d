"""A network's result for one image, and the images and geometry that are derived from it."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any

import cv2
import numpy as np
from PIL import Image

from sod_jax.data.depth.loading import read_depth
from sod_jax.data.depth.maps import Depth, DepthSettings
from sod_jax.errors import SodError, reject_unused_arguments
from sod_jax.inference.postprocessing import geometry
from sod_jax.inference.postprocessing.backgrounds import BackgroundSource, read_background, replace_background
from sod_jax.inference.postprocessing.matting import compute_cutout, compute_sigmoid
from sod_jax.inference.postprocessing.segmentation import Region, Segmentation, find_objects
from sod_jax.inference.postprocessing.surfaces import DepthGrid
from sod_jax.io import images
from sod_jax.io.files import File

TINT_COLOR, TINT_OPACITY = (255, 64, 32), 0.55


def convert_to_probability(logit: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Returns a logit map as probabilities of size `shape[:2]`."""
    return compute_sigmoid(images.resize(logit, shape))


def quantize_to_uint8(probability: np.ndarray) -> np.ndarray:
    """Returns the 8-bit map that is saved and scored."""
    return (probability * 255 + 0.5).astype(np.uint8)


def find_opaque_pixels(rgba: np.ndarray, image: images.SourceImage) -> np.ndarray:
    """Returns where the cut-out `rgba` is more than half as opaque as its `image`."""
    return rgba[..., 3] > (127 if image.alpha is None else image.alpha // 2)


def read_geometry_depth(source: images.Source, settings: DepthSettings) -> Depth:
    """Reads depth that the network does not use. Relative depth needs no polarity, as it gives no distances."""
    return read_depth(source, settings.allow_unknown_polarity())


@dataclasses.dataclass(frozen=True)
class PredictionInputs:
    """The inputs that a `Prediction` was made from.

    Attributes:
        image: The image. A `File` is decoded again on demand, so that queued predictions hold no pixels.
        shape: Its height and width.
        dpi: Its print resolution, if it states one.
        values: What was read for each other modality, by its name.
        denoised: For a video frame, its pixels averaged over time where nothing moves.
    """

    image: images.SourceImage | File
    shape: tuple[int, ...]
    dpi: tuple[float, float] | None = None
    values: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    denoised: np.ndarray | None = None

    def read_image(self) -> images.SourceImage:
        return images.read_source_image(self.image) if isinstance(self.image, File) else self.image


class Prediction:
    """The result of `Predictor.predict`. All maps and images have the input's size and are computed on first use.

    The images are PIL images, and their `save` method writes the input's ICC profile and print resolution.

    Attributes:
        logits: The network's outputs by name, at their own resolution.
    """

    def __init__(self, logits: Mapping[str, np.ndarray], prediction_inputs: PredictionInputs, input_size: int) -> None:
        self.logits, self._inputs, self._input_size = logits, prediction_inputs, input_size

    def __repr__(self) -> str:
        return f"Prediction(shape={self.shape}, outputs={list(self.logits)})"

    @property
    def shape(self) -> tuple[int, ...]:
        """The image's height and width."""
        return self._inputs.shape

    @functools.cached_property
    def saliency(self) -> np.ndarray:
        """The network's probability, as float32 [H, W] in 0..1."""
        return self.get_map("saliency")

    @functools.cached_property
    def depth(self) -> np.ndarray | None:
        """Predicted relative depth as float32 [H, W] in 0..1, with near = 1. None if the model predicts no depth."""
        return self.get_map("depth") if "depth" in self.logits else None

    def get_map(self, name: str) -> np.ndarray:
        """Returns the sigmoid of one of `logits`, as float32 [H, W]."""
        return convert_to_probability(self.logits[name], self.shape)

    def mask(self) -> Image.Image:
        """Returns `saliency` as an 8-bit grey image."""
        return self.make_image(quantize_to_uint8(self.saliency))

    def overlay(self) -> Image.Image:
        """Returns the RGB image with the object tinted."""
        image = self._image
        pixels, icc_profile = (image.pixels, image.icc_profile) if image.alpha is None else (image.rgb, None)
        overlay = Image.fromarray(pixels)
        overlay.paste(TINT_COLOR, mask=Image.fromarray(quantize_to_uint8(TINT_OPACITY * self.saliency)))
        return self.make_image(np.asarray(overlay), icc_profile)

    def cutout(self, background: BackgroundSource | None = None) -> Image.Image:
        """Returns the object with refined edges, and without the background's colour in them.

        Args:
            background: A CSS colour such as "white", an (R, G, B) tuple, an image, or "blur".

        Returns:
            An RGBA image, or an RGB image if `background` is given.

        Raises:
            SodError: If `background` is invalid.
        """
        return self.make_image(self._composite(background), self._image.icc_profile)

    def crop(self, background: BackgroundSource | None = None) -> Image.Image:
        """Returns `cutout(background)` cropped to its visible pixels, or uncropped if there are none."""
        left, top, width, height = cv2.boundingRect(self._rgba[..., 3])
        window = np.s_[top : top + height, left : left + width] if width else np.s_[:, :]
        return self.make_image(self._composite(background)[window], self._image.icc_profile)

    def objects(
        self,
        depth: images.Source | None = None,
        *,
        depth_kind: str | None = None,
        depth_scale: float | None = None,
        intrinsics: Sequence[float] | None = None,
    ) -> list[geometry.SalientObject]:
        """Returns the separate objects of the cut-out: largest first or, with boxes and points, in their order.

        With metric depth, objects that touch in the image but are apart in space are separate.

        Args:
            depth: A depth map registered to the image. By default the one that was passed to `predict`, if any.
            depth_kind: As in `Predictor.predict`, for `depth`.
            depth_scale: As in `Predictor.predict`, for `depth`.
            intrinsics: As in `Predictor.predict`, for `depth`.

        Returns:
            One dict per object. It has "distance" and "centroid" if the object has metric depth readings.

        Raises:
            SodError: If `depth` cannot be read, its unit is implausible, or `intrinsics` cannot be the image's.
        """
        grid = self._make_depth_grid(self._resolve_depth(depth, depth_kind, depth_scale, intrinsics))
        return geometry.describe_objects(self._segment(grid), self.saliency, grid)

    def labels(self, depth: images.Source | None = None, **settings: Any) -> Image.Image:
        """Returns a 16-bit grey image with n on the n-th of `objects` and 0 elsewhere. It takes the same arguments."""
        grid = self._make_depth_grid(self._resolve_depth(depth, **settings))
        return self.make_image(self._segment(grid).labels)

    def points(
        self,
        depth: images.Source | None = None,
        *,
        depth_kind: str | None = None,
        depth_scale: float | None = None,
        intrinsics: Sequence[float] | None = None,
    ) -> geometry.PointCloud:
        """Returns the coloured points of all objects. The arguments are those of `objects`.

        Raises:
            SodError: If there is no metric depth, or as in `objects`.
        """
        measured = self._resolve_depth(depth, depth_kind, depth_scale, intrinsics)
        if measured is None:
            raise SodError("Points need a metric depth map. Pass depth (--depth).")
        if measured.kind != "metric":
            raise SodError(
                f"Points need metric depth, but {measured.name} is read as {measured.unit_description}. If it holds "
                "distances, set depth_scale (--depth-scale) to its units per metre."
            )
        grid = DepthGrid(measured, self.shape)
        return geometry.make_point_cloud(self._segment(grid), self._image.rgb, grid)

    @functools.cached_property
    def _image(self) -> images.SourceImage:
        return self._inputs.read_image()

    @functools.cached_property
    def _rgba(self) -> np.ndarray:
        return compute_cutout(self._image, self.logits["saliency"], self._input_size, self._inputs.denoised)

    def _make_depth_grid(self, depth: Depth | None) -> DepthGrid | None:
        return DepthGrid(depth, self.shape) if depth and depth.kind == "metric" else None

    def _segment(self, grid: DepthGrid | None) -> Segmentation:
        return Segmentation.from_regions(self._find_objects(grid), self.shape)

    def _find_objects(self, grid: DepthGrid | None) -> list[Region]:
        return find_objects(find_opaque_pixels(self._rgba, self._image), grid)

    def _composite(self, background: BackgroundSource | None) -> np.ndarray:
        if background is None:
            return self._rgba
        return replace_background(self._rgba, self._image, read_background(background))

    def make_image(self, pixels: np.ndarray, icc_profile: bytes | None = None) -> Image.Image:
        """Returns uint8 `pixels` as a PIL image that is saved with `icc_profile` and the input's print resolution."""
        image = Image.fromarray(pixels)
        image.info = {
            key: value for key, value in {"icc_profile": icc_profile, "dpi": self._inputs.dpi}.items() if value
        }
        image.encoderinfo = dict(image.info)  # `save` takes the resolution from here only.
        return image

    def _resolve_depth(
        self,
        source: images.Source | None,
        depth_kind: str | None = None,
        depth_scale: float | None = None,
        intrinsics: Sequence[float] | None = None,
    ) -> Depth | None:
        if source is None:
            reject_unused_arguments(
                "This call has no depth", depth_kind=depth_kind, depth_scale=depth_scale, intrinsics=intrinsics
            )
            depth = self._inputs.values.get("depth")
        else:
            depth = read_geometry_depth(source, DepthSettings.from_user_input(depth_kind, depth_scale, intrinsics))
        if not isinstance(depth, Depth):  # There is none, or only an HHA image.
            return None
        depth.validate_for_image(self.shape)
        return depth
