"""Depth maps: what their values mean, and their conversion to relative depth and to metres."""

import dataclasses
import math
import numbers
from collections.abc import Iterable, Sequence
from typing import Any

import cv2
import numpy as np

from sod_jax.data.depth import camera, encoding
from sod_jax.errors import SodError, make_unknown_name_error
from sod_jax.io import images

KINDS = ("metric", "near-bright", "near-dark")
# Internal depth kind. Used when `depth_input` is "unsigned" and the file's polarity is ambiguous.
UNSIGNED = "unsigned"
KIND_HINT = (
    "View it, and set depth_kind (--depth-kind) to near-bright if near objects are brighter, or to near-dark if they "
    "are darker. For one dataset, append ::kind=KIND to its name."
)
SCALE_HINT = (
    "If it holds distances, set depth_scale (--depth-scale) to their units per metre. For one dataset, append "
    "::scale=UNITS to its name."
)


class UnknownDepthKind(SodError):
    """Neither a depth map nor its settings say whether large values are near or far."""


def _is_finite_number(value: Any) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool) and math.isfinite(value)


@dataclasses.dataclass(frozen=True)
class DepthSettings:
    """What the user states about depth files. A field that is None is inferred from the file where that is safe.

    The `repr` of this class is part of a prepared dataset's fingerprint, so its name and fields must not change.

    Attributes:
        kind: "metric" for distances; "near-bright" or "near-dark" for relative depth.
        scale: Units per metre, for distances.
        intrinsics: (fx, fy, cx, cy), in the image's pixels, counted from 1.
    """

    kind: str | None = None
    scale: float | None = None
    intrinsics: tuple[float, ...] | None = None

    def __post_init__(self) -> None:
        if self.kind is not None and not (isinstance(self.kind, str) and self.kind in (*KINDS, UNSIGNED)):
            raise make_unknown_name_error("depth kind (depth_kind)", str(self.kind), KINDS)
        if self.scale is not None and not (_is_finite_number(self.scale) and self.scale > 0):
            raise SodError(
                f"depth_scale (--depth-scale) must be a positive number of units per metre, not {self.scale!r}."
            )
        if self.scale is not None and self.kind not in (None, "metric"):
            raise SodError(
                f"depth_scale (--depth-scale) is for metric depth, but depth_kind (--depth-kind) is {self.kind}. "
                "Set only one of them."
            )
        values = self.intrinsics
        if values is not None and not (
            isinstance(values, tuple)
            and len(values) == 4
            and all(map(_is_finite_number, values))
            and min(values[:2]) > 0
        ):
            raise SodError(
                "intrinsics (--intrinsics) must be four numbers, FX,FY,CX,CY, with positive focal lengths, "
                f"not {values!r}."
            )

    @classmethod
    def from_user_input(
        cls, kind: str | None, scale: float | None, intrinsics: Sequence[float] | None
    ) -> DepthSettings:
        """Validates the `depth_kind`, `depth_scale` and `intrinsics` arguments of a public function."""
        is_sequence = isinstance(intrinsics, Iterable) and not isinstance(intrinsics, str | bytes)
        settings = cls(kind, scale, tuple(intrinsics) if is_sequence else intrinsics)  # type: ignore[arg-type]
        if kind == UNSIGNED:
            raise make_unknown_name_error("depth kind (depth_kind)", kind, KINDS)
        # As floats, equal settings have equal fingerprints.
        return cls(kind, scale and float(scale), settings.intrinsics and tuple(map(float, settings.intrinsics)))

    @classmethod
    def parse(cls, kind: str | None = None, scale: str | None = None, intrinsics: str | None = None) -> DepthSettings:
        """Parses the text of the command line's options."""
        try:
            values = tuple(map(float, intrinsics.split(","))) if intrinsics else None
            return cls.from_user_input(kind, float(scale) if scale else None, values)
        except ValueError as error:
            raise SodError(
                f"depth_scale (--depth-scale) and intrinsics (--intrinsics FX,FY,CX,CY) must be numbers: {error}."
            ) from None

    def allow_unknown_polarity(self) -> DepthSettings:
        """Returns these settings, under which depth of ambiguous polarity is read as `UNSIGNED`, not rejected."""
        return self.with_defaults(DepthSettings(UNSIGNED))

    def with_defaults(self, defaults: DepthSettings) -> DepthSettings:
        """Returns these settings, completed from `defaults`. Kind and scale always come from the same one."""
        source = self if self.kind or self.scale else defaults
        return DepthSettings(source.kind, source.scale, self.intrinsics or defaults.intrinsics)


@dataclasses.dataclass(frozen=True)
class Depth:
    """A depth map and its meaning.

    Attributes:
        values: float32 [H, W] in the file's own units, with NaN in the holes.
        kind: One of `KINDS`, or `UNSIGNED`.
        scale: Units per metre. None for relative depth, and for distances whose unit is unknown.
        intrinsics: (fx, fy, cx, cy), if known.
        name: What messages call the map.
        has_suspect_scale: Whether `scale` is only the default, and the values suggest a finer unit.
    """

    values: np.ndarray
    kind: str
    scale: float | None = None
    intrinsics: tuple[float, ...] | None = None
    name: str = "The depth map"
    has_suspect_scale: bool = False

    @classmethod
    def interpret(cls, raw: np.ndarray, settings: DepthSettings, name: str) -> Depth:
        """Interprets a file's values. By default they are distances: integers in millimetres, floats in metres.

        Raises:
            UnknownDepthKind: If the values cannot be distances, and `settings` state no polarity.
        """
        values = encoding.mark_invalid_values(raw)
        kind, scale = settings.kind or "metric", settings.scale
        if kind not in ("metric", UNSIGNED):
            return cls(values, kind, None, settings.intrinsics, name)
        distances = encoding.mark_invalid_distances(values, scale or encoding.get_default_scale(raw.dtype))
        problem = None
        if encoding.has_negative_distances(values):
            problem = f"holds many negative values, which cannot be distances. {KIND_HINT}"
        elif settings.kind != "metric" and not scale:
            description = encoding.describe_relative_encoding(values, distances, raw.dtype)
            problem = description and f"{description}, so it does not say which way is near. {KIND_HINT} {SCALE_HINT}"
        if problem and kind == UNSIGNED:
            return cls(values, UNSIGNED, None, settings.intrinsics, name)
        if problem:
            raise UnknownDepthKind(f"{name} {problem}")
        scale = scale or encoding.get_plausible_scale(distances, raw.dtype)
        return cls._from_distances(distances, scale, settings.intrinsics, name, is_scale_stated=bool(settings.scale))

    @classmethod
    def restore(cls, raw: np.ndarray, settings: DepthSettings, name: str, *, is_scale_stated: bool) -> Depth:
        """Returns the map of a prepared dataset, whose `settings` are those that `interpret` arrived at."""
        values = encoding.mark_invalid_values(raw)
        if settings.kind not in (None, "metric"):
            return cls(values, settings.kind, None, settings.intrinsics, name)
        distances = encoding.mark_invalid_distances(values, settings.scale or 1.0)
        return cls._from_distances(
            distances, settings.scale, settings.intrinsics, name, is_scale_stated=is_scale_stated
        )

    @classmethod
    def _from_distances(
        cls,
        distances: np.ndarray,
        scale: float | None,
        intrinsics: tuple[float, ...] | None,
        name: str,
        *,
        is_scale_stated: bool,
    ) -> Depth:
        is_default = not is_scale_stated and scale in (1.0, encoding.MILLIMETRES_PER_METRE)
        is_suspect = is_default and encoding.suggests_finer_unit(distances, scale or 1.0)
        return cls(distances, "metric", scale, intrinsics, name, is_suspect)

    @property
    def unit_description(self) -> str:
        """How the values were interpreted, for messages."""
        if self.kind != "metric":
            return f"relative depth, {'either way round' if self.kind == UNSIGNED else self.kind}"
        units = {1000.0: "in millimetres", 1.0: "in metres", None: "in an unknown unit"}
        return f"distance {units.get(self.scale) or f'at {self.scale:g} units a metre'}"

    @property
    def is_flat(self) -> bool:
        """Whether the map is constant or wholly missing."""
        return not encoding.get_min(self.values) < encoding.get_max(self.values)

    def validate_for_image(self, image_shape: tuple[int, ...]) -> None:
        """Raises `SodError` if the map's orientation or its intrinsics cannot be those of an image of `image_shape`."""
        images.validate_orientation(self.values.shape, image_shape, self.name)
        if self.intrinsics:
            camera.validate_intrinsics(self.intrinsics, image_shape, self.name)

    def resize(self, size: tuple[int, ...]) -> Depth:
        """Resizes bilinearly where all neighbours are valid, and by nearest neighbour beside holes."""
        if self.values.shape == size[:2]:
            return self
        blended = images.resize(self.values, size)
        nearest = cv2.resize(self.values, (size[1], size[0]), interpolation=cv2.INTER_NEAREST_EXACT)
        return dataclasses.replace(self, values=np.where(np.isnan(blended), nearest, blended))

    def to_relative_depth(self) -> np.ndarray:
        """Returns the map scaled to 0..1 between its 1st and 99th percentile, with near = 1 and NaN in the holes."""
        return normalize_by_percentiles(self.values if self.kind == "near-bright" else -self.values)

    def to_metres(self) -> np.ndarray:
        """Returns distances. Relative depth is taken as disparity that runs from 10 m to 1.25 m.

        Raises:
            SodError: If no scale was stated, and the values contradict the default unit.
        """
        if self.kind != "metric":
            return 1 / (0.1 + 0.7 * self.to_relative_depth())
        if self.scale is None:
            raise SodError(
                f"{self.name} holds values around {np.nanmedian(self.values):g}, which is implausible in the default "
                f"unit (integers: millimetres; floats: metres). {SCALE_HINT} Otherwise set depth_kind (--depth-kind)."
            )
        if self.has_suspect_scale:
            raise SodError(
                f"{self.name} is probably in another unit than the default, {self.unit_description}. TUM has 5000 "
                "units per metre and SUN RGB-D 8000. Set depth_scale (--depth-scale) to its units per metre, or to "
                f"{self.scale:g} if the default is right. For one dataset, append ::scale=UNITS to its name."
            )
        return self.values / np.float32(self.scale)


def normalize_by_percentiles(values: np.ndarray) -> np.ndarray:
    """Scales to 0..1 between the 1st and 99th percentile of the finite values. A constant map gives 0.5."""
    valid = values[np.isfinite(values)]
    if not valid.size:
        return values
    low, high = np.percentile(valid, (1, 99))
    if low == high and (others := valid[valid != low]).size:  # A small object before a flat background.
        object_low, object_high = np.percentile(others, (10, 90), method="nearest")
        low, high = min(low, object_low), max(high, object_high)
    return np.clip((values - low) / (high - low), 0, 1).astype(np.float32) if low < high else values * 0 + 0.5


def fill_holes(values: np.ndarray, default: float) -> np.ndarray:
    """Replaces each NaN by the nearest valid value, or by `default` if there is none."""
    holes = np.isnan(values)
    if holes.all() or not holes.any():
        return np.nan_to_num(values, nan=default)
    _, labels = cv2.distanceTransformWithLabels(holes.view(np.uint8), cv2.DIST_L2, 5, labelType=cv2.DIST_LABEL_PIXEL)
    return values[~holes][np.asarray(labels, np.int32) - 1]
