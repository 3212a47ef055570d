"""Scores of the contours of a binary prediction: boundary IoU and multi-scale IoU. Arrays are uint8 of 0 and 1."""

import math

import cv2
import numpy as np

from sod_jax.metrics.measures import safe_divide

BOUNDARY_WIDTH_FRACTION = 0.02
SCALE_COUNT = 10


def extract_boundary(labels: np.ndarray) -> np.ndarray:
    """Returns the foreground whose chessboard distance to the background or border is at most 2% of the diagonal."""
    width = max(round(BOUNDARY_WIDTH_FRACTION * math.hypot(*labels.shape)), 1)
    kernel = np.ones((2 * width + 1, 2 * width + 1), np.uint8)
    return labels - cv2.erode(labels, kernel, borderType=cv2.BORDER_CONSTANT, borderValue=0)


def compute_boundary_iou(binary_prediction: np.ndarray, mask_boundary: np.ndarray) -> float:
    """Returns boundary IoU (Cheng et al., 2021), given `extract_boundary` of the mask. Two empty maps score 0."""
    boundary = extract_boundary(binary_prediction)
    return safe_divide(np.count_nonzero(boundary & mask_boundary), np.count_nonzero(boundary | mask_boundary))


def build_edge_pyramid(labels: np.ndarray) -> list[np.ndarray]:
    """Returns which cells of side 1, 2, 4, ..., 512 contain a Sobel edge. Grids are aligned to the bottom right."""
    gradients = [cv2.Sobel(labels, cv2.CV_16S, dx, 1 - dx, borderType=cv2.BORDER_CONSTANT) for dx in (0, 1)]
    pyramid = [(gradients[0] | gradients[1]) != 0]
    while len(pyramid) < SCALE_COUNT:
        edges = np.pad(pyramid[-1], [(side % 2, 0) for side in pyramid[-1].shape])
        rows = edges[::2] | edges[1::2]
        pyramid.append(rows[:, ::2] | rows[:, 1::2])
    return pyramid


def compute_multiscale_iou(binary_prediction: np.ndarray, mask_pyramid: list[np.ndarray]) -> float:
    """Returns multi-scale IoU (Ahmadzadeh et al., 2021), given `build_edge_pyramid` of the mask."""
    ratios = [
        (np.count_nonzero(edges & mask_edges) + 1) / (np.count_nonzero(mask_edges) + 1)
        for edges, mask_edges in zip(build_edge_pyramid(binary_prediction), mask_pyramid, strict=True)
    ]
    return float(np.trapezoid(ratios, dx=1 / (SCALE_COUNT - 1)))
