"""Finding the object in a box or under a point, by running a saliency network on windows around it."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import cv2
import numpy as np

from sod_jax.data.depth.maps import fill_holes
from sod_jax.errors import SodError
from sod_jax.inference.postprocessing.segmentation import compute_bounds, label_regions
from sod_jax.io import images

type Box = tuple[int, int, int, int]  # Left, top, right and bottom. The last two are exclusive.
type Point = tuple[int, int]
type WindowNetwork = Callable[[Box], Mapping[str, np.ndarray]]  # Returns the logits of a window, by output name.

# The constants were chosen on DUTS-TR, with the objects of benchmarks/prompt_objects.py.
BOX_MARGINS = (0.2, 1.0, 3.0)  # Of the box's size. They are tried in order, until an object fills the box.
MIN_BOX_FIT = 0.6  # An object fills a box if its own box has this IoU with it.
BOX_TOLERANCE = 0.12  # An object that exceeds a side by more than this fraction of the box is cut at that side.
MIN_FIT_GAIN = 0.15  # A further region in the box is a part of the object if it improves the fit by this much.
POINT_WINDOW_FRACTIONS = (1.0, 0.5, 0.25, 0.12)  # Of the image's longer side. They are tried in order.
MAX_BOX_LABEL_COUNT = 5  # Only the largest labels in a box are considered, the background's included.
# A core is a connected region above the lower of CORE_LOGIT and this fraction of the point's logit.
CORE_LOGIT, CORE_LOGIT_FRACTION = 2.0, 0.6
# The smallest core that is an object, and the smallest under the point, as fractions of the point's region.
MIN_CORE_FRACTION, MIN_POINT_CORE_FRACTION = 0.1, 0.02
EDGE_FRACTION = 0.02  # Of the window's longer side: the band around the object in which logits are kept.
BACKGROUND_LOGIT = -16.0


@dataclasses.dataclass(frozen=True)
class Prompts:
    """Boxes [N, 4] and points [M, 2], as the user gave them."""

    boxes: np.ndarray
    points: np.ndarray

    @classmethod
    def parse(cls, box: Any, point: Any) -> Prompts | None:
        """Parses the arguments `box` and `point`. It returns None if both are None."""
        if box is None and point is None:
            return None
        boxes, points = _parse_rows("box", box, "left, top, right, bottom"), _parse_rows("point", point, "x, y")
        for row in boxes:
            if (row[2:] <= row[:2]).any():
                raise SodError(f"box (--box) {row.tolist()} must be left, top, right, bottom, and not be empty.")
        return cls(boxes, points)

    def validate_for_image(self, shape: tuple[int, ...], message_prefix: str) -> None:
        size = np.array(shape[1::-1])
        outside = [f"box (--box) {x.tolist()}" for x in self.boxes if x.min() < 0 or (x[2:] > size).any()]
        outside += [f"point (--point) {x.tolist()}" for x in self.points if x.min() < 0 or (x >= size).any()]
        if outside:
            raise SodError(
                f"{message_prefix}{outside[0]} is not inside the image, which is {size[0]} wide and {size[1]} high."
            )


def _parse_rows(name: str, value: Any, columns: str) -> np.ndarray:
    length = columns.count(",") + 1
    try:
        rows = np.array([] if value is None else value, float)
    except TypeError, ValueError:
        rows = np.array(np.nan)
    if rows.size and (rows.ndim > 2 or rows.shape[-1:] != (length,) or not np.isfinite(rows).all()):
        raise SodError(
            f"{name} (--{name}) must be the {length} numbers {columns}, or a list of those, not {value!r:.80}."
        )
    return rows.reshape(-1, length)


class Selection(NamedTuple):
    """One object.

    Attributes:
        window: The part of the image that the network saw.
        logits: Its outputs at the window's size. Away from the object they are `BACKGROUND_LOGIT`.
        fit: How well it matches the prompt. A higher value is better.
        point: The point that selected it, if any.
    """

    window: Box
    logits: Mapping[str, np.ndarray]
    fit: float
    point: Point | None = None

    @property
    def slices(self) -> tuple[slice, slice]:
        return get_slices(self.window)

    def contains(self, point: Point) -> bool:
        left, top, right, bottom = self.window
        x, y = point
        return left <= x < right and top <= y < bottom and bool(self.logits["saliency"][y - top, x - left] > 0)


def get_slices(box: Box) -> tuple[slice, slice]:
    return np.s_[box[1] : box[3], box[0] : box[2]]


def select_objects(network: WindowNetwork, prompts: Prompts, shape: tuple[int, ...]) -> list[Selection]:
    """Returns the object of each box, and then of each point that no earlier object holds."""
    selections = [_select_box(network, box, shape) for box in prompts.boxes]
    for x, y in prompts.points.astype(int).tolist():
        if not any(selection.contains((x, y)) for selection in selections):
            selections.append(_select_point(network, (x, y), shape)._replace(point=(x, y)))
    return selections


def _select_box(network: WindowNetwork, box: np.ndarray, shape: tuple[int, ...]) -> Selection:
    candidates = []
    for window in dict.fromkeys(_enlarge_box(box, margin, shape) for margin in BOX_MARGINS):
        logits, local_box = _run_window(network, window), box - window[:2] * 2
        candidates.append(_keep_mask(window, logits, *_find_box_object(logits["saliency"] > 0, local_box)))
        if candidates[-1].fit >= MIN_BOX_FIT:
            return candidates[-1]
    best = max(candidates, key=lambda candidate: candidate.fit)
    if best.fit >= MIN_BOX_FIT / 2:
        return best
    # The network finds no object there, so the more salient half of the box is taken.
    window = candidates[0].window
    logits, local_box = _run_window(network, window), box - window[:2] * 2
    logits["saliency"] -= np.median(logits["saliency"][get_slices(_round_box(local_box))]) - 1e-3
    return _keep_mask(window, logits, *_find_box_object(logits["saliency"] > 0, local_box))


def _find_box_object(mask: np.ndarray, box: np.ndarray) -> tuple[np.ndarray, float, Box]:
    """Returns the regions of `mask` that make up the object in `box`, their fit, and the box to cut them to."""
    labels = label_regions(mask)
    areas = np.bincount(labels[get_slices(_round_box(box))].ravel())
    selected, fit, limits = np.zeros_like(mask), 0.0, _round_box(box)
    for label in [x for x in np.argsort(-areas)[:MAX_BOX_LABEL_COUNT] if x and areas[x]]:
        candidate = selected | (labels == label)
        is_exceeded = (compute_bounds(candidate) - box) * (-1, -1, 1, 1) > BOX_TOLERANCE * np.tile(box[2:] - box[:2], 2)
        candidate_limits = _round_box(np.where(is_exceeded, box, (0, 0, *mask.shape[::-1])))
        candidate_fit = _compute_box_iou(compute_bounds(candidate & _draw_box(candidate_limits, mask.shape)), box)
        if not fit or candidate_fit > fit + MIN_FIT_GAIN:
            selected, fit, limits = candidate, candidate_fit, candidate_limits
    return selected, fit, limits


def _select_point(network: WindowNetwork, point: Point, shape: tuple[int, ...]) -> Selection:
    candidates = []
    for fraction in POINT_WINDOW_FRACTIONS:
        size = np.minimum(max(1, round(fraction * max(shape))), shape[::-1])
        corner = np.clip(point - size // 2, 0, shape[::-1] - size)
        candidates.append(_select_region(network, _round_box(np.r_[corner, corner + size]), point))
        if candidates[-1].fit > 0:
            break
    best = max(candidates, key=lambda candidate: candidate.fit)
    # A window around the object gives a finer outline, and room for any part that the first window cut off.
    bounds = compute_bounds(best.logits["saliency"] > 0) + best.window[:2] * 2
    refined = _select_region(network, _enlarge_box(bounds, BOX_MARGINS[0], shape), point)
    return refined if refined.fit > min(best.fit, 0) else best


def _select_region(network: WindowNetwork, window: Box, point: Point) -> Selection:
    """Returns the region under `point`. If that is background, the threshold is lowered to just below its logit."""
    logits, index = _run_window(network, window), (point[1] - window[1], point[0] - window[0])
    fit = float(logits["saliency"][index])
    if fit <= 0:
        logits["saliency"] -= fit - 1
    mask = _find_point_object(logits["saliency"], index)
    return _keep_mask(window, logits, mask, fit, (0, 0, mask.shape[1], mask.shape[0]))


def _find_point_object(logit: np.ndarray, index: tuple[int, int]) -> np.ndarray:
    """Returns the region at `index`. If that has several cores, it is the part nearest to the core at `index`."""
    labels = label_regions(logit > 0)
    mask = labels == labels[index]
    cores = label_regions(mask & (logit > min(CORE_LOGIT, CORE_LOGIT_FRACTION * logit[index])))
    area, core_areas = np.count_nonzero(mask), np.bincount(cores.ravel())
    is_large = core_areas >= MIN_CORE_FRACTION * area
    is_large[[0, cores[index]]] = False, True
    if is_large.sum() == 1 or core_areas[cores[index]] < MIN_POINT_CORE_FRACTION * area:
        return mask
    return mask & (fill_holes(np.where(is_large[cores], np.float32(cores), np.nan), 0) == cores[index])


def _run_window(network: WindowNetwork, window: Box) -> dict[str, np.ndarray]:
    size = (window[3] - window[1], window[2] - window[0])
    return {name: np.array(images.resize(values, size)) for name, values in network(window).items()}


def _keep_mask(window: Box, logits: Mapping[str, np.ndarray], mask: np.ndarray, fit: float, limits: Box) -> Selection:
    """Removes all of `logits` but `mask` and its soft edge, within `limits`."""
    is_near = cv2.distanceTransform((~mask).view(np.uint8), cv2.DIST_L2, 3) <= EDGE_FRACTION * max(mask.shape)
    is_kept = (mask | (is_near & (logits["saliency"] <= 0))) & _draw_box(limits, mask.shape)
    return Selection(window, {name: np.where(is_kept, x, BACKGROUND_LOGIT) for name, x in logits.items()}, fit)


def _enlarge_box(box: np.ndarray, margin: float, shape: tuple[int, ...]) -> Box:
    """Adds a margin, which is relatively wider on the shorter sides, within an image of `shape`."""
    size = box[2:] - box[:2]
    extra = margin * np.sqrt(size * np.sqrt(size.prod()))
    return _round_box(np.r_[box[:2] - extra, box[2:] + extra].clip(0, shape[::-1] * 2))


def _round_box(box: np.ndarray) -> Box:
    return (*np.floor(box[:2]).astype(int).tolist(), *np.ceil(box[2:]).astype(int).tolist())


def _draw_box(box: Box, shape: tuple[int, ...]) -> np.ndarray:
    mask = np.zeros(shape, bool)
    mask[get_slices(box)] = True
    return mask


def _compute_box_iou(first: np.ndarray, second: np.ndarray) -> float:
    intersection = (np.minimum(first[2:], second[2:]) - np.maximum(first[:2], second[:2])).clip(0).prod()
    return float(intersection / (sum((x[2:] - x[:2]).prod() for x in (first, second)) - intersection))
