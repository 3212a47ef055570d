"""From images to network inputs: the one path that training, evaluation and prediction share."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import cv2
import jax
import jax.numpy as jnp
import numpy as np

from sod_jax.data.augmentation import CropBox
from sod_jax.data.depth import hha as hha_encoding
from sod_jax.data.depth.loading import read_depth
from sod_jax.data.depth.maps import UNSIGNED, Depth, DepthSettings, fill_holes, normalize_by_percentiles
from sod_jax.errors import SodError, make_unknown_name_error
from sod_jax.io import images

IMAGENET_MEAN = (123.675, 116.28, 103.53)
IMAGENET_STD = (58.395, 57.12, 57.375)
DEPTH_INPUTS = ("hha", "stretched-hha", "plain", UNSIGNED)
MIN_SIZE = 32  # The smallest input size of a network, in training and in prediction.
HHA_SIDE = 640  # HHA's windows are sized for Kinect frames, so larger maps are downscaled to this first.


@dataclasses.dataclass(frozen=True)
class Preprocessing:
    """How a model's inputs are made. The model file stores these fields.

    Attributes:
        size: Inputs are resized to size x size.
        depth: The form of the network's depth input, one of `DEPTH_INPUTS`, or None if it takes none.
        depth_mean: The channel means of that form on the training set.
    """

    size: int
    depth: str | None = None
    depth_mean: tuple[float, ...] = (127.5, 127.5, 127.5)

    def __post_init__(self) -> None:
        if self.depth not in (None, *DEPTH_INPUTS):
            raise make_unknown_name_error("depth input", str(self.depth), DEPTH_INPUTS)

    def downscale(self, image: np.ndarray, crop_box: CropBox | None) -> np.ndarray:
        """Averages down an image that is so large that bilinear sampling would skip most of its pixels."""
        if max(image.shape[:2]) <= 3 * self.size:
            return image
        side = self.size if crop_box is None else 2 * self.size
        return cv2.resize(image, (side, side), interpolation=cv2.INTER_AREA)

    def crop_and_resize(self, image: np.ndarray, crop_box: CropBox | None = None) -> np.ndarray:
        """Resamples `crop_box` of an image, or all of it, to the input size. A NaN spreads to each pixel it touches."""
        size, image = self.size, self.downscale(image, crop_box)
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

    def depth_input(
        self,
        depth: images.Source | Depth | None,
        image_shape: tuple[int, ...],
        *,
        hha: images.Source | None = None,
        depth_kind: str | None = None,
        depth_scale: float | None = None,
        intrinsics: Sequence[float] | None = None,
    ) -> np.ndarray:
        """Reads depth as `Predictor.predict` does, and returns what that gives to the network.

        Args:
            depth: The image's depth map: a path, a PIL image or an array. None if `hha` is given.
            image_shape: The image's (height, width), or the shape of its array.
            hha: A precomputed HHA image, in place of `depth`.
            depth_kind: As in `Predictor.predict`.
            depth_scale: As in `Predictor.predict`.
            intrinsics: As in `Predictor.predict`.

        Returns:
            uint8 [size, size, 3].

        Raises:
            SodError: If the model takes no depth, or `predict` would reject these arguments.
        """
        if not self.depth:
            raise SodError("This model takes RGB alone, so it has no depth input.")
        if np.shape(image_shape) not in ((2,), (3,)):
            raise SodError(f"image_shape must be the image's (height, width), not {image_shape!r:.80}.")
        settings = DepthSettings.from_user_input(depth_kind, depth_scale, intrinsics)
        if hha is not None:
            if depth is not None or settings != DepthSettings():
                raise SodError("hha is read as it is, so depth, depth_kind, depth_scale and intrinsics must be None.")
            hha_image = images.read_hha(hha)
            images.validate_orientation(hha_image.shape, image_shape, images.describe_source(hha))
            return self.encode_depth(hha_image, image_shape)
        if depth is None:
            raise SodError("This model needs a depth map: pass depth or hha.")
        if not isinstance(depth, Depth):
            depth = read_depth(depth, resolve_depth_settings(self.depth, settings))
        return self.encode_depth(depth, image_shape)

    def encode_depth(self, depth: Depth | np.ndarray, image_shape: tuple[int, ...]) -> np.ndarray:
        """Returns the uint8 [size, size, 3] depth input of a `Depth`, or of an HHA image that `read_hha` returned."""
        if isinstance(depth, Depth):
            depth.validate_for_image(image_shape)
        if self.depth in ("plain", UNSIGNED):
            if isinstance(depth, np.ndarray):  # HHA's first channel is disparity.
                depth = Depth(depth[..., 0].astype(np.float32), "near-bright")
            relative_depth = fill_holes(self.depth_target(depth), 0.5)
            relative_depth = _normalize_polarity(relative_depth) if self.depth == UNSIGNED else relative_depth
            return np.dstack([np.rint(255 * relative_depth).astype(np.uint8)] * 3)
        if isinstance(depth, np.ndarray):
            if self.depth == "stretched-hha":  # The model was trained on disparity that fills its range.
                disparity = np.rint(255 * normalize_by_percentiles(depth[..., 0].astype(np.float32))).astype(np.uint8)
                depth = np.dstack([disparity, depth[..., 1:]])
            return self.crop_and_resize(depth)
        factor = min(1.0, HHA_SIDE / max(image_shape[:2]))
        depth = depth.resize(tuple(max(1, round(side * factor)) for side in image_shape[:2]))
        if depth.intrinsics:
            fx, fy, cx, cy = depth.intrinsics
            camera = (fx * factor, fy * factor, (cx - 0.5) * factor + 0.5, (cy - 0.5) * factor + 0.5)
            depth = dataclasses.replace(depth, intrinsics=camera)
        return self.crop_and_resize(hha_encoding.encode(depth, stretched=self.depth == "stretched-hha"))

    def depth_target(self, depth: Depth) -> np.ndarray:
        """Returns float32 [size, size] relative depth, with near = 1 and NaN in the holes."""
        return dataclasses.replace(depth, values=depth.to_relative_depth()).resize((self.size, self.size)).values

    def normalize(self, batch: Mapping[str, Any]) -> tuple[jax.Array, ...]:
        """Returns the network's arguments, from a batch's uint8 "image" and "depth". It runs on the device."""
        means = {"image": IMAGENET_MEAN} | ({"depth": self.depth_mean} if self.depth else {})
        scale = 1 / np.float32(IMAGENET_STD)
        return tuple((jnp.asarray(batch[key], jnp.float32) - np.float32(mean)) * scale for key, mean in means.items())


def resolve_depth_settings(depth_input: str | None, settings: DepthSettings) -> DepthSettings:
    """Returns the settings that depth files are read with for a model whose form of depth is `depth_input`."""
    return settings.allow_unknown_polarity() if depth_input == UNSIGNED else settings


def _normalize_polarity(relative_depth: np.ndarray) -> np.ndarray:
    """Returns the square map or its inverse, whichever is nearer at the bottom and in the centre."""
    y, x = np.meshgrid(*[np.linspace(-1, 1, len(relative_depth), dtype=np.float32)] * 2, indexing="ij")
    prior = y - (y**2 + x**2)
    return relative_depth if np.mean((relative_depth - relative_depth.mean()) * prior) >= 0 else 1 - relative_depth
