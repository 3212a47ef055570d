"""The separate objects of a mask, and their points in the camera's frame: x right, y down and z forward, in metres."""

import dataclasses
import os
from typing import Any, NotRequired, TypedDict

import cv2
import numpy as np

from sod_jax.data.depth.camera import get_default_intrinsics
from sod_jax.data.depth.maps import Depth, fill_holes
from sod_jax.io import images
from sod_jax.io.arguments import PathLike, validate_type
from sod_jax.io.storage import write_atomically

MIN_AREA_FRACTION = 0.01  # Of the largest object's area.
MARGIN_FRACTION = 0.03  # Of the longer side: how far the mask's outline may lie from the edge in the depth map.
MIN_RELATIVE_STEP = 0.015  # A depth step below this fraction of the distance is noise or quantisation.
MAX_SLOPE = 4.0  # A steeper surface, in depth per lateral distance, is treated as a discontinuity.
MIN_NEIGHBOR_COUNT = 6  # A point with fewer is isolated. A rectangle's corner has 8.


class SalientObject(TypedDict):
    """One connected region of a cut-out.

    Attributes:
        box: [left, top, right, bottom] in pixels. Right and bottom are exclusive.
        area: The number of pixels.
        score: The mean saliency of those pixels.
        distance: The median depth of its points along the optical axis, in metres. It needs metric depth.
        centroid: The mean [x, y, z] of its points, in metres. It needs metric depth.
    """

    box: list[int]
    area: int
    score: float
    distance: NotRequired[float]
    centroid: NotRequired[list[float]]


@dataclasses.dataclass(frozen=True)
class PointCloud:
    """Coloured points in the camera's frame: x right, y down and z forward.

    Attributes:
        positions: Float32 [N, 3], in metres.
        colors: uint8 [N, 3], in sRGB.
    """

    positions: np.ndarray
    colors: np.ndarray

    def encode_ply(self) -> bytes:
        """Returns the content of a binary PLY file."""
        header = ["ply", "format binary_little_endian 1.0", f"element vertex {len(self.positions)}"]
        header += [f"property float {axis}" for axis in "xyz"]
        header += [f"property uchar {channel}" for channel in ("red", "green", "blue")]
        vertices = np.empty(len(self.positions), [("position", "<f4", 3), ("color", "u1", 3)])
        vertices["position"], vertices["color"] = self.positions, self.colors
        return "\n".join([*header, "end_header\n"]).encode() + vertices.tobytes()

    def save(self, path: PathLike) -> None:
        """Writes a binary PLY file. Like `PIL.Image.Image.save`, it replaces any file at `path`."""
        validate_type("path", path, str | os.PathLike, "a path")
        write_atomically(path, self.encode_ply())


@dataclasses.dataclass(frozen=True)
class Segmentation:
    """The connected regions of a mask, largest first, without specks."""

    labels: np.ndarray  # Int32 [H, W].
    boxes: dict[int, list[int]]  # By label.

    @classmethod
    def from_mask(cls, mask: np.ndarray) -> Segmentation:
        count, labels, statistics, _ = cv2.connectedComponentsWithStats(mask.view(np.uint8))
        areas = statistics[:, cv2.CC_STAT_AREA]
        min_area = MIN_AREA_FRACTION * areas[1:].max(initial=0)
        boxes = {}
        for label in sorted(range(1, count), key=lambda label: -areas[label]):
            if areas[label] >= min_area:
                left, top, width, height = statistics[label, :4].tolist()
                boxes[label] = [left, top, left + width, top + height]
        return cls(labels, boxes)


def describe_objects(segmentation: Segmentation, saliency: np.ndarray, depth: Depth | None) -> list[SalientObject]:
    """Returns each region's record. `depth` is metric, or None."""
    objects = []
    for label, box in segmentation.boxes.items():
        window = np.s_[box[1] : box[3], box[0] : box[2]]
        scores = saliency[window][segmentation.labels[window] == label]
        objects.append(SalientObject(box=list(box), area=scores.size, score=round(float(scores.mean()), 4)))
    if depth is not None:
        for record, (positions, _) in zip(objects, _backproject_objects(segmentation, depth), strict=True):
            if len(positions):
                record["distance"] = round(float(np.median(positions[:, 2])), 4)
                record["centroid"] = positions.mean(axis=0, dtype=np.float64).round(4).tolist()
    return objects


def make_point_cloud(segmentation: Segmentation, rgb: np.ndarray, depth: Depth) -> PointCloud:
    """Returns one point for each pixel of the metric `depth` that measures one of the regions."""
    colors = images.resize(rgb, depth.values.shape)
    clouds = [(positions, colors[pixels]) for positions, pixels in _backproject_objects(segmentation, depth)]
    clouds.append((np.empty((0, 3), np.float32), np.empty((0, 3), np.uint8)))
    return PointCloud(*(np.concatenate(arrays) for arrays in zip(*clouds, strict=True)))


def _backproject_objects(segmentation: Segmentation, depth: Depth) -> list[tuple[np.ndarray, tuple[Any, Any]]]:
    """Returns each region's positions [N, 3], and their rows and columns in the depth map."""
    metres = depth.to_metres()
    height, width = segmentation.labels.shape
    fx, fy, cx, cy = depth.intrinsics or get_default_intrinsics(height, width)
    # The depth pixels' centres, measured from the image's top left corner.
    y = (np.arange(metres.shape[0]) + 0.5) * height / metres.shape[0]
    x = (np.arange(metres.shape[1]) + 0.5) * width / metres.shape[1]
    labels = segmentation.labels[np.ix_(y.astype(int), x.astype(int))]
    pixel_angle = width / metres.shape[1] / fx
    results = []
    for label in segmentation.boxes:
        rows, columns = np.nonzero(_select_surface(labels == label, metres, pixel_angle))
        # The intrinsics count pixel centres from 1.
        rays = np.column_stack([(x[columns] + 0.5 - cx) / fx, (y[rows] + 0.5 - cy) / fy, np.ones(len(rows))])
        results.append(((rays * metres[rows, columns, None]).astype(np.float32), (rows, columns)))
    return results


def _select_surface(mask: np.ndarray, metres: np.ndarray, pixel_angle: float) -> np.ndarray:
    """Returns the pixels of `mask` whose depth belongs to the object, not to its surroundings or a mixture of both."""
    tolerance = max(MIN_RELATIVE_STEP, MAX_SLOPE * pixel_angle) * metres
    is_valid = np.isfinite(metres) & ~_find_flying_pixels(metres, tolerance)
    selected = mask & is_valid
    if not selected.any():
        return selected

    # A pixel near the outline goes with the closer in depth of the nearest interior and exterior pixels.
    margin = MARGIN_FRACTION * max(mask.shape)
    inner_distance = cv2.distanceTransform(mask.view(np.uint8), cv2.DIST_L2, 3)
    is_interior = selected & (inner_distance >= min(margin, inner_distance[selected].max() / 2))
    is_exterior = is_valid & ~mask
    interior_gap, exterior_gap = (
        np.abs(metres - fill_holes(np.where(region, metres, np.nan), np.inf)) for region in (is_interior, is_exterior)
    )
    selected &= interior_gap <= np.maximum(tolerance, exterior_gap)

    # Background seen through a gap that the mask covers lies outside the object's plausible depth range.
    first_quartile, median, third_quartile = np.percentile(metres[is_interior], (25, 50, 75))
    diagonal = np.hypot(*cv2.boundingRect(mask.view(np.uint8))[2:]) * pixel_angle * median
    fence = 3 * (third_quartile - first_quartile) + diagonal / 2
    selected &= (metres >= first_quartile - fence) & (metres <= third_quartile + fence)
    selected[selected] = _count_neighbors(selected, metres, tolerance) >= MIN_NEIGHBOR_COUNT
    return selected


def _count_neighbors(selected: np.ndarray, metres: np.ndarray, tolerance: np.ndarray) -> np.ndarray:
    """Returns, for each selected pixel, the number of other selected pixels of similar depth in its 5x5 window."""
    padded = np.pad(np.where(selected, metres, np.nan), 2, constant_values=np.nan)
    windows = np.lib.stride_tricks.sliding_window_view(padded, (5, 5))
    centres, limits = metres[selected], tolerance[selected]
    return np.sum([np.abs(windows[..., *offset][selected] - centres) <= limits for offset in np.ndindex(5, 5)], 0) - 1


def _find_flying_pixels(metres: np.ndarray, tolerance: np.ndarray) -> np.ndarray:
    """Returns the pixels that have both a much nearer and a much farther neighbour, as those that straddle an edge."""
    kernel = np.ones((3, 3), np.uint8)
    nearest = cv2.erode(np.nan_to_num(metres, nan=np.inf), kernel)
    farthest = cv2.dilate(np.nan_to_num(metres), kernel)
    return np.minimum(metres - nearest, farthest - metres) > tolerance
