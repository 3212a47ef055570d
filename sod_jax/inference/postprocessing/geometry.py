"""The separate objects of a mask, and their points in the camera's frame: x right, y down and z forward, in metres."""

import dataclasses
import os
from typing import Any

import numpy as np

from sod_jax.inference.postprocessing.segmentation import Segmentation
from sod_jax.inference.postprocessing.surfaces import DepthGrid, select_surface
from sod_jax.io import images
from sod_jax.io.arguments import PathLike, validate_type
from sod_jax.io.storage import write_atomically


class SalientObject(dict[str, Any]):
    """One object of a cut-out: a dict with these keys, which can be written as JSON, and the attribute `mask`.

    Attributes:
        box: [left, top, right, bottom] in pixels. Right and bottom are exclusive.
        area: The number of pixels.
        score: The mean saliency of those pixels.
        distance: The median depth of its points along the optical axis, in metres. It needs metric depth.
        centroid: The mean [x, y, z] of its points, in metres. It needs metric depth.
    """

    _labels: np.ndarray
    _label: int

    @property
    def mask(self) -> np.ndarray:
        """The object's pixels, as bool [H, W]."""
        return self._labels == self._label


@dataclasses.dataclass(frozen=True)
class PointCloud:
    """Coloured points in the camera's frame: x right, y down and z forward.

    Attributes:
        positions: Float32 [N, 3], in metres.
        colors: uint8 [N, 3], in sRGB.
        labels: uint16 [N]: each point's object, as its position in `Prediction.objects`, counted from 1.
    """

    positions: np.ndarray
    colors: np.ndarray
    labels: np.ndarray | None = None

    def encode_ply(self) -> bytes:
        """Returns the content of a binary PLY file."""
        header = ["ply", "format binary_little_endian 1.0", f"element vertex {len(self.positions)}"]
        header += [f"property float {axis}" for axis in "xyz"]
        header += [f"property uchar {channel}" for channel in ("red", "green", "blue")]
        columns = [np.asarray(self.positions, "<f4"), np.asarray(self.colors, "u1")]
        if self.labels is not None:
            header.append("property ushort label")
            columns.append(np.asarray(self.labels, "<u2")[:, None])
        vertices = np.hstack([np.ascontiguousarray(column).view("u1") for column in columns])
        return "\n".join([*header, "end_header\n"]).encode() + vertices.tobytes()

    def save(self, path: PathLike) -> None:
        """Writes a binary PLY file. Like `PIL.Image.Image.save`, it replaces any file at `path`."""
        validate_type("path", path, str | os.PathLike, "a path")
        write_atomically(path, self.encode_ply())


def describe_objects(segmentation: Segmentation, saliency: np.ndarray, grid: DepthGrid | None) -> list[SalientObject]:
    """Returns each region's record. `grid` is None without metric depth."""
    objects = []
    for label, box in enumerate(segmentation.boxes, start=1):
        window = np.s_[box[1] : box[3], box[0] : box[2]]
        scores = saliency[window][segmentation.labels[window] == label]
        objects.append(SalientObject(box=list(box), area=scores.size, score=round(float(scores.mean()), 4)))
        objects[-1]._labels, objects[-1]._label = segmentation.labels, label
    if grid is not None:
        for record, (positions, _) in zip(objects, _backproject_objects(segmentation, grid), strict=True):
            if len(positions):
                record["distance"] = round(float(np.median(positions[:, 2])), 4)
                record["centroid"] = positions.mean(axis=0, dtype=np.float64).round(4).tolist()
    return objects


def make_point_cloud(segmentation: Segmentation, rgb: np.ndarray, grid: DepthGrid) -> PointCloud:
    """Returns one point for each pixel of `grid` that measures one of the regions."""
    colors = images.resize(rgb, grid.metres.shape)
    clouds = [(positions, colors[pixels]) for positions, pixels in _backproject_objects(segmentation, grid)]
    labels = np.arange(1, len(clouds) + 1, dtype=np.uint16).repeat([len(positions) for positions, _ in clouds])
    clouds.append((np.empty((0, 3), np.float32), np.empty((0, 3), np.uint8)))
    return PointCloud(np.concatenate([x for x, _ in clouds]), np.concatenate([x for _, x in clouds]), labels)


def _backproject_objects(segmentation: Segmentation, grid: DepthGrid) -> list[tuple[np.ndarray, tuple[Any, Any]]]:
    """Returns each region's positions [N, 3], and their rows and columns in the depth map."""
    labels = grid.sample(segmentation.labels)
    pixels = (np.nonzero(select_surface(labels == label, grid)) for label in range(1, len(segmentation.boxes) + 1))
    return [(grid.backproject(*indices), indices) for indices in pixels]
