"""Which pixels of a metric depth map measure an object's surface."""

import cv2
import numpy as np

from sod_jax.data.depth.camera import get_default_intrinsics
from sod_jax.data.depth.maps import Depth, fill_holes

MARGIN_FRACTION = 0.03  # Of the longer side: how far the mask's outline may lie from the edge in the depth map.
MIN_RELATIVE_STEP = 0.015  # A depth step below this fraction of the distance is noise or quantisation.
MAX_SLOPE = 4.0  # A steeper surface, in depth per lateral distance, is treated as a discontinuity.
MIN_NEIGHBOR_COUNT = 6  # A point with fewer is isolated. A rectangle's corner has 8.


class DepthGrid:
    """A metric depth map at its own resolution, and the camera of its image.

    Attributes:
        image_shape: The image's height and width.
        metres: The distances, with NaN in the holes.
        pixel_angle: The width of a depth pixel at 1 m.
        relative_tolerance: The largest step between neighbours on one surface, as a fraction of the distance.
        tolerance: That step in metres, at each pixel.
        is_valid: Whether a pixel is neither a hole nor a mixture of two surfaces.
    """

    def __init__(self, depth: Depth, image_shape: tuple[int, ...]) -> None:
        self.metres, self.image_shape = depth.to_metres(), image_shape
        height, width = image_shape
        self._intrinsics = depth.intrinsics or get_default_intrinsics(height, width)
        # The depth pixels' centres, measured from the image's top left corner.
        self._y = (np.arange(self.metres.shape[0]) + 0.5) * height / self.metres.shape[0]
        self._x = (np.arange(self.metres.shape[1]) + 0.5) * width / self.metres.shape[1]
        self.pixel_angle = width / self.metres.shape[1] / self._intrinsics[0]
        self.relative_tolerance = max(MIN_RELATIVE_STEP, MAX_SLOPE * self.pixel_angle)
        self.tolerance = self.relative_tolerance * self.metres
        self.is_valid = np.isfinite(self.metres) & ~_find_flying_pixels(self.metres, self.tolerance)

    def sample(self, values: np.ndarray) -> np.ndarray:
        """Returns a map of the image's size at the depth pixels' centres."""
        return values[np.ix_(self._y.astype(int), self._x.astype(int))]

    def backproject(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Returns the float32 positions [N, 3] of depth pixels."""
        fx, fy, cx, cy = self._intrinsics  # They count pixel centres from 1.
        rays = np.column_stack(
            [(self._x[columns] + 0.5 - cx) / fx, (self._y[rows] + 0.5 - cy) / fy, np.ones(len(rows))]
        )
        return (rays * self.metres[rows, columns, None]).astype(np.float32)


def select_surface(mask: np.ndarray, grid: DepthGrid) -> np.ndarray:
    """Returns the pixels of `mask` whose depth belongs to the object, not to its surroundings or a mixture of both."""
    metres, tolerance, is_valid = grid.metres, grid.tolerance, grid.is_valid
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
    diagonal = np.hypot(*cv2.boundingRect(mask.view(np.uint8))[2:]) * grid.pixel_angle * median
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
