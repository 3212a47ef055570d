"""Depth in a prepared dataset: its values and settings, its statistics, and the check of its polarity."""

import collections
import dataclasses
import logging
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import tensorflow_datasets as tfds

from sod_jax.data.depth.encoding import get_max, get_min, mark_invalid_values
from sod_jax.data.depth.loading import interpret_depth, report_depth
from sod_jax.data.depth.maps import UNSIGNED, Depth, DepthSettings
from sod_jax.data.discovery.spec import DataSpec
from sod_jax.data_builders.storage import ByteMapStorage, Features, RoleStorage, encode_map, make_map_feature
from sod_jax.errors import SodError, format_list
from sod_jax.io import images
from sod_jax.io.depth_files import read_raw_depth
from sod_jax.io.files import File

if TYPE_CHECKING:
    from sod_jax.data_builders.example_reader import ExampleMetadata
    from sod_jax.data_builders.schema import StoredRecord

log = logging.getLogger(__name__)

# An object counts as nearer or farther than its surroundings if their mean relative depths differ by this much.
MIN_DEPTH_CONTRAST = 0.05


class DepthStatistics(NamedTuple):
    unit_description: str
    is_scale_stated: bool
    dtype: str
    min_value: float
    max_value: float
    hole_fraction: float
    is_object_nearer: bool | None  # None without a mask, or without a clear difference.


class DepthFile(NamedTuple):
    raw: np.ndarray
    depth: Depth
    is_scale_stated: bool


class HHAStorage(ByteMapStorage):
    doc = "An HHA image that came with the source."
    channels = (3,)

    def read(self, file: File) -> np.ndarray:
        return images.read_hha(file)


class DepthStorage(RoleStorage):
    def make_features(self) -> Features:
        doc = "The file's own values and size. NaN is missing, as are 0 and 65535 in metric depth."
        return {
            "depth": make_map_feature(np.float32, doc),
            "depth_kind": tfds.features.Text(doc="metric, near-bright or near-dark."),
            "depth_scale": tfds.features.Scalar(np.float32, doc="Units per metre; 0 if relative or unknown."),
            "intrinsics": tfds.features.Tensor(shape=(4,), dtype=np.float32, doc="fx, fy, cx, cy; 0 if unknown."),
        }

    def read_file(self, file: File | None, settings: DepthSettings, image_shape: tuple[int, ...]) -> DepthFile | None:
        if file is None:
            return None
        raw = read_raw_depth(file)
        depth = interpret_depth(raw, file, settings)
        depth.validate_for_image(image_shape)
        return DepthFile(raw, depth, settings.scale is not None)

    def encode(self, content: DepthFile | None) -> Features:
        depth = content.depth if content else None
        return {
            "depth": encode_map(mark_invalid_values(content.raw) if content else np.zeros((0, 0), np.float32)),
            "depth_kind": depth.kind if depth else "",
            "depth_scale": (depth and depth.scale) or 0.0,
            "intrinsics": np.full(4, (depth and depth.intrinsics) or 0, np.float32),
        }

    def decode(self, record: StoredRecord) -> Depth:
        fields, source = record.fields, record.source
        camera = tuple(map(float, fields["intrinsics"]))
        kind, scale = fields["depth_kind"].decode(), float(fields["depth_scale"]) or None
        settings = source.settings.with_defaults(DepthSettings(kind, scale, camera if any(camera) else None))
        if settings.kind == "metric" and not settings.scale:
            settings = dataclasses.replace(settings, scale=scale)
        is_scale_stated = bool(source.settings.scale or source.metadata["depth"].get("is_scale_stated"))
        values, name = record.decode_feature("depth"), fields["name"].decode()
        return Depth.restore(values, settings, name, is_scale_stated=is_scale_stated)

    def get_digest_inputs(self, record: StoredRecord) -> tuple[np.ndarray, Any]:
        depth = self.decode(record)
        return np.nan_to_num(depth.values, nan=-np.inf), (depth.kind, depth.scale, depth.intrinsics)

    def make_thumbnail(self, record: StoredRecord) -> np.ndarray:
        return self.decode(record).to_relative_depth() if record.fields["depth_kind"] else np.zeros((0, 0), np.uint8)

    def measure(self, content: DepthFile, contents: Mapping[str, Any]) -> DepthStatistics:
        depth, mask = content.depth, contents["mask"]
        return DepthStatistics(
            unit_description=depth.unit_description,
            is_scale_stated=content.is_scale_stated,
            dtype=content.raw.dtype.name,
            min_value=get_min(depth.values),
            max_value=get_max(depth.values),
            hole_fraction=np.count_nonzero(np.isnan(depth.values)) / depth.values.size,
            is_object_nearer=_is_object_nearer(depth, mask) if mask.size else None,
        )

    def summarize(self, examples: Sequence[ExampleMetadata]) -> dict[str, Any]:
        depth_by_name = {x.source.name: x.statistics["depth"] for x in examples if "depth" in x.statistics}
        if not (depths := depth_by_name.values()):
            return {}
        measured = [depth for depth in depths if depth.hole_fraction < 1]
        votes = [depth.is_object_nearer for depth in depths]
        summary = {
            "readings": sorted({depth.unit_description for depth in depths}),
            "is_scale_stated": all(depth.is_scale_stated for depth in depths),
            "stored_as": sorted({depth.dtype for depth in depths}),
            "range": [
                min((depth.min_value for depth in measured), default=0),
                max((depth.max_value for depth in measured), default=0),
            ],
            "holes": float(np.mean([depth.hole_fraction for depth in depths])),
            "flat": [name for name, depth in depth_by_name.items() if not depth.min_value < depth.max_value],
            "object_nearer": votes.count(True),
            "object_farther": votes.count(False),
        }
        return {"depth": summary}

    def format_notes(self, split_metadata: Mapping[str, Any]) -> list[str]:
        return _format_depth_notes(split_metadata["depth"]) if "depth" in split_metadata else []

    def report(self, split_metadata: Mapping[str, Any], names: Sequence[str], label: str, spec: DataSpec) -> None:
        depth, is_overridden = split_metadata["depth"], spec.depth.kind or spec.depth.scale
        descriptions = [f"{spec.depth.kind or 'metric'}, as given"] if is_overridden else depth["readings"]
        report_depth(descriptions, sorted(set(depth["flat"]).intersection(names)), f"Depth of {label}")


def warn_of_inverted_polarity(split_metadata: Mapping[str, Any], settings: DepthSettings, label: str) -> None:
    depth = split_metadata.get("depth")
    if depth and settings.kind != UNSIGNED and _is_polarity_inverted(depth["object_nearer"], depth["object_farther"]):
        log.warning(
            "Depth of %s seems inverted: the object is farther than its surroundings in %d images. Check depth_kind "
            "(--depth-kind).",
            label,
            depth["object_farther"],
        )


def _is_polarity_inverted(nearer_count: int, farther_count: int) -> bool:
    """Returns whether the object is farther than its surroundings in at least 3 images, and in 3 of every 4."""
    return farther_count >= max(3, 3 * nearer_count)


def validate_polarity(examples_by_directory: Mapping[str, Sequence[ExampleMetadata]]) -> None:
    """Rejects a directory of depth maps in which the salient objects are clearly farther than their surroundings."""
    for directory, examples in examples_by_directory.items():
        statistics = [example.statistics["depth"] for example in examples]
        votes = collections.Counter(depth.is_object_nearer for depth in statistics)
        if _is_polarity_inverted(votes[True], votes[False]):
            description = statistics[0].unit_description
            opposite_kind = "near-dark" if description.endswith("near-bright") else "near-bright"
            raise SodError(
                f"The depth in {directory} seems inverted: read as {description}, the salient object is farther than "
                f"its surroundings in {votes[False]} of {len(examples)} images. Set depth_kind (--depth-kind) to "
                f"{opposite_kind}, or keep this reading with check_polarity=False (--no-polarity-check)."
            )


def _format_depth_notes(depth: Mapping[str, Any]) -> list[str]:
    (min_value, max_value), nearer_count = depth["range"], depth["object_nearer"]
    notes = [
        f"depth is {format_list(depth['stored_as'])} from {min_value:g} to {max_value:g}, "
        f"read as {format_list(depth['readings'])}; "
        f"{depth['holes']:.1%} of it is missing."
    ]
    if depth["flat"]:
        notes.append(f"depth is constant or wholly missing in {format_list(depth['flat'], 20)}.")
    if vote_count := nearer_count + depth["object_farther"]:
        hint = " That suggests the opposite depth_kind (--depth-kind)." if 2 * nearer_count < vote_count else ""
        notes.append(f"the object is nearer than its surroundings in {nearer_count} of {vote_count} images.{hint}")
    return notes


def _is_object_nearer(depth: Depth, mask: np.ndarray) -> bool | None:
    relative_depth = depth.resize((64, 64)).to_relative_depth()
    is_valid, is_object = ~np.isnan(relative_depth), images.resize(mask, (64, 64)) > 128
    inside, outside = relative_depth[is_valid & is_object], relative_depth[is_valid & ~is_object]
    if not inside.size or not outside.size:
        return None
    contrast = inside.mean() - outside.mean()
    return bool(contrast > 0) if abs(contrast) >= MIN_DEPTH_CONTRAST else None
