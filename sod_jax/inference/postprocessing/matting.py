"""Turning a low-resolution saliency map into a full-resolution alpha and foreground colour.

The outline and the local colour models are estimated at a bounded working resolution. Only the tiles that the outline
crosses are evaluated at the image's resolution. Radii are in cells, the size of one pixel of the network's input.
"""

import dataclasses
import itertools

import cv2
import numpy as np
from PIL import Image

from sod_jax.inference.postprocessing.guided_filter import GuidedFilter, apply_coefficients
from sod_jax.io import images

# The constants were chosen on DUTS-TR's validation images, with benchmarks/cutouts.py.
PIXELS_PER_CELL = 3  # At the working resolution.
TILE_SIZE = 192
ITERATION_COUNT = 3
LOGIT_LIMIT = 8.0  # Below NEIGHBOR_WEIGHT / 2, so that the pairwise term can exceed the logit.
NEIGHBOR_WEIGHT = 24.0
OUTLINE_RADIUS, OUTLINE_EPSILON = 4.0, 5e-4
MIN_PEAK_PROBABILITY = 0.75
EDGE_RADIUS, EDGE_EPSILON, EDGE_CONTRAST = 1.0, 2e-3, 1.6
BAND_RADIUS = 1.3  # Pixels within twice this distance of the outline may be mixtures of two colours.
COLOR_RADIUS = 2.4
VARIANCE_WEIGHT, COLOR_NOISE = 12.0, 2e-3
SPILL_GAIN = 8.0  # The background colour is removed in full once alpha is below 1 - 1 / SPILL_GAIN.


def compute_sigmoid(logit: np.ndarray) -> np.ndarray:
    """Returns the logistic function of `logit`. It allocates one array, which matters at 50 megapixels."""
    result = 0.5 * logit
    np.tanh(result, out=result)
    result *= 0.5
    result += 0.5
    return result


@dataclasses.dataclass(frozen=True)
class _EdgeModel:
    """Float32 maps at the working resolution."""

    coefficients: np.ndarray  # [h, w, 4]: the guided filter's alpha as an affine function of colour.
    foreground: np.ndarray  # [h, w, 3]: the mean colour of the object nearby.
    background: np.ndarray  # [h, w, 3]
    confidence: np.ndarray  # [h, w]: how well those two colours explain the pixels of the edge.


def compute_cutout(
    image: images.SourceImage, logit: np.ndarray, input_size: int, denoised: np.ndarray | None = None
) -> np.ndarray:
    """Returns the salient object as uint8 RGBA [H, W, 4], in the colour space of `image.pixels`.

    Args:
        image: The image. The result is nowhere more opaque than its alpha.
        logit: The saliency logits, at any size.
        input_size: The side of the network's input, which sets the scale of the refinement.
        denoised: A less noisy version of an opaque image's pixels, to estimate alpha from.

    Returns:
        Straight (not premultiplied) alpha. Opaque pixels keep their colour, and transparent pixels are 0.
    """
    height, width = image.pixels.shape[:2]
    scale = min(1.0, PIXELS_PER_CELL * input_size / max(height, width))
    size = (max(1, round(width * scale)), max(1, round(height * scale)))
    cell_size = max(1.0, max(size) / input_size)
    pixels = image.pixels
    if image.alpha is not None:  # The colours under transparent pixels are arbitrary.
        white = Image.new("RGB", (width, height), "white")
        pixels = np.asarray(Image.composite(Image.fromarray(pixels), white, Image.fromarray(image.alpha)))
    if denoised is None or image.alpha is not None:
        denoised = pixels

    guide = cv2.resize(denoised, size, interpolation=cv2.INTER_AREA) * np.float32(1 / 255)
    logit = images.resize(logit, guide.shape)
    mask = _refine_outline(guide, logit, cell_size)
    mask = _remove_faint_regions(mask, compute_sigmoid(logit))
    model = _fit_edge_model(guide, mask, cell_size)

    # Beyond this radius from a fractional mask value, alpha is exactly 0 or 1.
    kernel = np.ones((4 * _to_pixels(max(EDGE_RADIUS, BAND_RADIUS), cell_size) + 3,) * 2, np.uint8)
    lower, upper = cv2.erode(mask, kernel), cv2.dilate(mask, kernel)
    cutout = np.zeros((height, width, 4), np.uint8)
    scale_x, scale_y = size[0] / width, size[1] / height
    for top, left in itertools.product(range(0, height, TILE_SIZE), range(0, width, TILE_SIZE)):
        tile = np.s_[top : top + TILE_SIZE, left : left + TILE_SIZE]
        footprint = np.s_[
            int(top * scale_y) : int((top + TILE_SIZE) * scale_y) + 1,
            int(left * scale_x) : int((left + TILE_SIZE) * scale_x) + 1,
        ]
        if upper[footprint].max() == 0:
            continue
        if lower[footprint].min() == 1:
            rgba = cv2.cvtColor(pixels[tile], cv2.COLOR_RGB2RGBA)
        else:
            matrix = np.array([[scale_x, 0, (left + 0.5) * scale_x - 0.5], [0, scale_y, (top + 0.5) * scale_y - 0.5]])
            rgba = _render_edge_tile(pixels[tile], denoised[tile], model, matrix)
        if image.alpha is not None:  # Translucent pixels have been matted already, so their colours stay.
            colors = np.where(image.alpha[tile][..., None] < 255, image.pixels[tile], rgba[..., :3])
            rgba = np.dstack([colors, np.minimum(rgba[..., 3], image.alpha[tile])])
        cutout[tile] = cv2.bitwise_and(rgba, rgba, mask=rgba[..., 3])
    return cutout


def _to_pixels(radius: float, cell_size: float) -> int:
    return max(1, round(radius * cell_size))


def _refine_outline(guide: np.ndarray, logit: np.ndarray, cell_size: float) -> np.ndarray:
    """Mean-field inference in which each pixel follows its neighbours of similar colour, and the network's logit."""
    guided_filter = GuidedFilter(guide, _to_pixels(OUTLINE_RADIUS, cell_size), OUTLINE_EPSILON)
    prior, mask = np.clip(logit, -LOGIT_LIMIT, LOGIT_LIMIT), compute_sigmoid(logit)
    for _ in range(ITERATION_COUNT):
        mask = compute_sigmoid(prior + NEIGHBOR_WEIGHT * (guided_filter.apply(mask) - 0.5))
    return np.clip(1.04 * mask - 0.02, 0, 1)  # The sigmoid never reaches 0 or 1.


def _remove_faint_regions(mask: np.ndarray, probability: np.ndarray) -> np.ndarray:
    """Keeps the connected regions that reach `MIN_PEAK_PROBABILITY`, or else the most probable one."""
    is_visible = mask > 0
    labels = np.asarray(cv2.connectedComponents(is_visible.view(np.uint8))[1], np.int32)
    threshold = min(MIN_PEAK_PROBABILITY, probability.max(where=is_visible, initial=0))
    return mask * np.isin(labels, np.unique(labels[probability >= threshold]))


def _fit_edge_model(guide: np.ndarray, mask: np.ndarray, cell_size: float) -> _EdgeModel:
    edge_filter = GuidedFilter(guide, _to_pixels(EDGE_RADIUS, cell_size), EDGE_EPSILON)
    coefficients = EDGE_CONTRAST * np.dstack(edge_filter.fit_coefficients(mask - 0.5))
    coefficients[..., 3] += 0.5

    window = (2 * _to_pixels(BAND_RADIUS, cell_size) + 1,) * 2
    coverage = cv2.blur(cv2.blur(mask, window), window)
    radius = _to_pixels(COLOR_RADIUS, cell_size)
    # The high power selects the pixels farthest from the outline, which thin parts have too.
    foreground, foreground_variance = _fit_local_color(guide, mask * coverage**16, radius)
    background, background_variance = _fit_local_color(guide, (1 - mask) * (1 - coverage) ** 16, radius)
    separation = _dot(foreground - background, foreground - background)
    uncertainty = VARIANCE_WEIGHT * (foreground_variance + background_variance) + COLOR_NOISE
    band = np.clip(12 * np.minimum(coverage, 1 - coverage) - 0.1, 0, 1)
    return _EdgeModel(coefficients, foreground, background, band * separation**2 / (separation**2 + uncertainty**2))


def _fit_local_color(guide: np.ndarray, weight: np.ndarray, radius: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns the weighted local mean [h, w, 3] and total variance [h, w] of `guide`."""
    window = (2 * radius + 1,) * 2
    weight = weight + 1e-9
    moments = cv2.merge([*(weight * channel for channel in cv2.split(guide)), weight * _dot(guide, guide)])
    moments = cv2.blur(cv2.blur(moments, window), window) / cv2.blur(cv2.blur(weight, window), window)[..., None]
    mean = np.ascontiguousarray(moments[..., :3])
    return mean, np.maximum(moments[..., 3] - _dot(mean, mean), 0)


def _dot(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    product = first * second
    return product[..., 0] + product[..., 1] + product[..., 2]


def _render_edge_tile(pixels: np.ndarray, denoised: np.ndarray, model: _EdgeModel, matrix: np.ndarray) -> np.ndarray:
    """Returns the uint8 RGBA of one tile. `matrix` maps its pixels to the working resolution."""
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    coefficients, foreground, background, confidence = (
        cv2.warpAffine(values, matrix, pixels.shape[1::-1], flags=flags, borderMode=cv2.BORDER_REPLICATE)
        for values in vars(model).values()
    )
    color = denoised * np.float32(1 / 255)
    filtered_alpha = np.clip(apply_coefficients(cv2.split(coefficients), cv2.split(color)), 0, 1)
    # The compositing equation, color = alpha * foreground + (1 - alpha) * background, solved by least squares.
    difference = background - foreground
    background_fraction = np.clip(_dot(color - foreground, difference) / (_dot(difference, difference) + 1e-4), 0, 1)
    projected_alpha = np.clip(1.05 - 1.1 * background_fraction, 0, 1)
    alpha = np.rint(255 * (filtered_alpha + confidence * (projected_alpha - filtered_alpha)))

    transparency = 1 - alpha * np.float32(1 / 255)
    spill = (255 * background_fraction * np.minimum(SPILL_GAIN * transparency, 1))[..., None] * difference
    return cv2.merge([*cv2.split(np.clip(pixels - spill + 0.5, 0, 255).astype(np.uint8)), alpha.astype(np.uint8)])
