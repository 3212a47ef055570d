"""Dividing a mask into objects: by connectivity in the image and, with metric depth, by distance in space."""

import dataclasses
import itertools
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import cv2
import numpy as np

from sod_jax.data.depth.maps import fill_holes
from sod_jax.inference.postprocessing.surfaces import MARGIN_FRACTION, MAX_SLOPE, DepthGrid

MIN_AREA_FRACTION = 0.01  # Of the largest region's area.
MIN_PART_FRACTION = 0.1  # Of a region's area. A smaller surface belongs to the nearest larger one in the image.
# Two surfaces are apart if their gap, in space and in mean depth, exceeds both of these.
MIN_RELATIVE_GAP = 0.35  # Of the square root of their area.
MIN_GAP_TOLERANCES = 2  # A multiple of `DepthGrid.tolerance`.
MAX_POINT_COUNT = 2000  # Of each surface, in the measurement of a gap.


class Region(NamedTuple):
    """The bool `mask` of a window whose top left pixel is (`left`, `top`)."""

    left: int
    top: int
    mask: np.ndarray

    @property
    def window(self) -> tuple[slice, slice]:
        return np.s_[self.top : self.top + self.mask.shape[0], self.left : self.left + self.mask.shape[1]]

    def expand(self, shape: tuple[int, ...]) -> np.ndarray:
        """Returns the mask in an image of `shape`."""
        mask = np.zeros(shape, bool)
        mask[self.window] = self.mask
        return mask


@dataclasses.dataclass(frozen=True)
class Segmentation:
    """Numbered objects.

    Attributes:
        labels: uint16 [H, W]: 0 for the background, and otherwise an index of `boxes` plus 1.
        boxes: Each object's [left, top, right, bottom].
    """

    labels: np.ndarray
    boxes: list[list[int]]

    @classmethod
    def from_regions(cls, regions: Iterable[Region], shape: tuple[int, ...]) -> Segmentation:
        """Numbers those of the disjoint `regions` that are not empty, in order."""
        labels, boxes = np.zeros(shape, np.uint16), []
        for region in itertools.islice((x for x in regions if x.mask.any()), np.iinfo(np.uint16).max):
            boxes.append((compute_bounds(region.mask) + (region.left, region.top) * 2).tolist())
            labels[region.window][region.mask] = len(boxes)
        return cls(labels, boxes)


def compute_bounds(mask: np.ndarray) -> np.ndarray:
    """Returns the [left, top, right, bottom] of a bool `mask`."""
    left, top, width, height = cv2.boundingRect(mask.view(np.uint8))
    return np.array([left, top, left + width, top + height])


def label_regions(mask: np.ndarray, connectivity: int = 8) -> np.ndarray:
    """Numbers the connected regions of a bool `mask` from 1."""
    return np.asarray(cv2.connectedComponents(mask.view(np.uint8), connectivity=connectivity)[1])


def find_objects(mask: np.ndarray, grid: DepthGrid | None) -> list[Region]:
    """Returns the objects of `mask`, largest first, without specks."""
    _, labels, statistics, _ = cv2.connectedComponentsWithStats(mask.view(np.uint8))
    regions, min_area = [], MIN_AREA_FRACTION * statistics[1:, cv2.CC_STAT_AREA].max(initial=0)
    for label, (left, top, width, height, area) in enumerate(statistics.tolist()):
        if label and area >= min_area:
            region = Region(left, top, labels[top : top + height, left : left + width] == label)
            regions += split_by_depth(region, grid) if grid else [region]
    return sorted(regions, key=lambda region: -np.count_nonzero(region.mask))


def split_by_depth(region: Region, grid: DepthGrid) -> list[Region]:
    """Divides a region among its groups of surfaces that are apart in space."""
    shape = grid.image_shape
    surfaces = list(_find_surfaces(grid.sample(region.expand(shape)), grid))
    groups = np.arange(len(surfaces))
    for first, second in itertools.combinations(range(len(surfaces)), 2):
        if not _are_apart(surfaces[first], surfaces[second], grid):
            groups[groups == groups[second]] = groups[first]
    if len(set(groups)) < 2:
        return [region]
    seeds = np.select(surfaces, list(groups.astype(np.float32)), np.nan)
    nearest = cv2.resize(fill_holes(seeds, 0), shape[::-1], interpolation=cv2.INTER_NEAREST_EXACT)[region.window]
    return [region._replace(mask=region.mask & (nearest == group)) for group in np.unique(groups)]


def _find_surfaces(mask: np.ndarray, grid: DepthGrid) -> Iterator[np.ndarray]:
    """Yields the large parts of `mask` that are continuous in depth, and stand in front of its surroundings."""
    is_valid = mask & grid.is_valid
    if not is_valid.any():
        return
    # A surface continues across a hole if a slope of at most MAX_SLOPE can join the hole's two sides.
    is_hole = mask & np.isnan(grid.metres)
    metres = fill_holes(np.where(mask, grid.metres, np.nan), 0)
    hole_widths = 2 * cv2.distanceTransform(is_hole.view(np.uint8), cv2.DIST_L2, 3)
    tolerance = (grid.relative_tolerance + MAX_SLOPE * grid.pixel_angle * hole_widths) * metres
    steps = (np.abs(np.diff(metres, axis=axis, append=metres.take([-1], axis))) for axis in (0, 1))
    is_smooth = mask & (np.maximum(*steps) <= tolerance)
    labels = label_regions(is_smooth, connectivity=4)
    areas = np.bincount(labels[is_valid])
    large_labels = np.flatnonzero(areas[1:] >= MIN_PART_FRACTION * np.count_nonzero(mask)) + 1
    if len(large_labels) < 2:
        return
    distance = cv2.distanceTransform((~mask).view(np.uint8), cv2.DIST_L2, 3)
    is_exterior = grid.is_valid & (distance > MARGIN_FRACTION / 2 * max(mask.shape))
    is_in_front = fill_holes(np.where(is_exterior, grid.metres, np.nan), np.inf) - grid.metres > grid.tolerance
    for label in large_labels:
        surface = is_valid & (labels == label)
        if is_in_front[surface].mean() > 0.5:  # Otherwise it is background that the mask covers.
            yield surface


def _are_apart(first: np.ndarray, second: np.ndarray, grid: DepthGrid) -> bool:
    pixels = [np.argwhere(surface) for surface in (first, second)]
    points, other_points = (grid.backproject(*x[:: len(x) // MAX_POINT_COUNT + 1].T) for x in pixels)
    distances, _ = cv2.batchDistance(points, other_points, cv2.CV_32F, normType=cv2.NORM_L2, K=1)
    gap = min(distances.min(), abs(points[:, 2].mean() - other_points[:, 2].mean()))
    size = grid.pixel_angle * np.linalg.norm(grid.metres[first | second])
    tolerance = np.median(grid.tolerance[first | second])
    return bool(gap > max(MIN_RELATIVE_GAP * size, MIN_GAP_TOLERANCES * tolerance))
