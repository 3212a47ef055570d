"""Human correction effort (Qin et al., 2022): the mouse clicks that would correct a binary prediction."""

import cv2
import numpy as np

from sod_jax.errors import SodError

TOLERANCE = 5  # Errors within this many pixels of the outline need no correction.
POLYGON_EPSILON = 2.0
CROSS = cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3))


def compute_skeleton(mask: np.ndarray) -> np.ndarray:
    """Returns the bool skeleton of a bool mask. The published scores depend on scikit-image's thinning rule."""
    try:
        from skimage.morphology import skeletonize
    except ImportError:
        raise SodError("The metric 'hce' needs scikit-image. Run: pip install 'sod-jax[hce]'") from None
    return skeletonize(mask)


def count_corrections(binary_prediction: np.ndarray, mask: np.ndarray, skeleton: np.ndarray) -> int:
    """Returns the number of polygon vertices and whole-region selections that correct the prediction. All are bool."""
    interior = cv2.erode((binary_prediction | mask).view(np.uint8), CROSS, iterations=TOLERANCE).view(bool)
    false_positives = _select_significant_errors(binary_prediction, mask, interior)
    false_negatives = _select_significant_errors(mask, binary_prediction, interior) | (skeleton & ~binary_prediction)
    foreground = (binary_prediction & mask) | false_negatives
    return _count_clicks(false_positives, foreground) + _count_clicks(false_negatives, ~(foreground | false_positives))


def _dilate(region: np.ndarray) -> np.ndarray:
    return cv2.dilate(region.view(np.uint8), CROSS).view(bool)


def _select_significant_errors(region: np.ndarray, excluded: np.ndarray, interior: np.ndarray) -> np.ndarray:
    """Returns the pixels of `region` outside `excluded` within `TOLERANCE` steps of such a pixel in `interior`."""
    allowed = ~excluded
    errors = region & allowed & interior
    for _ in range(TOLERANCE):
        errors = _dilate(errors) & allowed
    return errors & region


def _count_clicks(errors: np.ndarray, neighbours: np.ndarray) -> int:
    """Counts polygon vertices along the contours where `errors` touch `neighbours`, plus one per other component."""
    is_pending = _dilate(neighbours)
    label_count, components = cv2.connectedComponents(errors.view(np.uint8))
    isolated_components, vertex_count = set(range(1, label_count)), 0
    for contour in cv2.findContours(errors.view(np.uint8), cv2.RETR_TREE, cv2.CHAIN_APPROX_NONE)[0]:
        points = contour[:, 0]
        columns, rows = points.T
        # A contour can pass a pixel twice, and only the first visit counts.
        first_visits = np.unique(rows * errors.shape[1] + columns, return_index=True)[1]
        indices = np.sort(first_visits[is_pending[rows[first_visits], columns[first_visits]]])
        if not len(indices):
            continue
        is_pending[rows, columns] = False
        isolated_components.discard(components[rows[0], columns[0]])
        segments = np.split(points[indices], np.flatnonzero(np.diff(indices) > 1) + 1)
        if len(segments) > 1 and np.abs(segments[0][0] - segments[-1][-1]).max() == 1:
            # The reference implementation appends the first segment in reverse, which affects the vertex count.
            segments = [*segments[1:-1], np.vstack([segments[-1], segments[0][::-1]])]
        vertex_count += sum(len(cv2.approxPolyDP(segment, POLYGON_EPSILON, False)) for segment in segments)
    return vertex_count + len(isolated_components)
