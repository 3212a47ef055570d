import struct

import cv2
import numpy as np
import pytest

from sod_jax import SodError
from sod_jax.inference.postprocessing.geometry import PointCloud
from tests.inference.stubs import RED, RednessPredictor, draw_boxes

MODEL = RednessPredictor("unsigned", size=128)
SHAPE = {"height": 240, "width": 320}
LARGE_BOX, SMALL_BOX = [180, 60, 280, 180], [30, 100, 80, 160]
IMAGE = draw_boxes(LARGE_BOX, SMALL_BOX, **SHAPE)
FX, FY, CX, CY = INTRINSICS = (300, 310, 150, 125)


def draw_depth(distances, wall=4.0):
    metres = np.full((240, 320), wall, np.float32)
    for (left, top, right, bottom), distance in distances:
        metres[top:bottom, left:right] = distance
    return metres


DEPTH = draw_depth([(LARGE_BOX, 2.0), (SMALL_BOX, 1.25)])


@pytest.mark.parametrize("step", [1, 2])
def test_objects_of_an_analytic_scene(step):
    objects = MODEL.predict(IMAGE, DEPTH[::step, ::step], intrinsics=INTRINSICS).objects()
    assert [record["box"] for record in objects] == [LARGE_BOX, SMALL_BOX]
    assert [record["area"] for record in objects] == pytest.approx([100 * 120, 50 * 60], rel=0.01)
    assert [record["distance"] for record in objects] == [2.0, 1.25]
    assert objects[0]["centroid"] == pytest.approx([2 * (230.5 - CX) / FX, 2 * (120.5 - CY) / FY, 2], abs=1e-3)
    saliency = MODEL.predict(IMAGE, DEPTH).saliency
    assert objects[0]["score"] == pytest.approx(saliency[60:180, 180:280].mean(), abs=0.005)


def test_points_project_back_to_the_objects_pixels():
    cloud = MODEL.predict(IMAGE, (5000 * DEPTH).astype(np.uint16), depth_scale=5000, intrinsics=INTRINSICS).points()
    x, y, z = cloud.positions.T
    pixels = np.array([FY * y / z + CY - 1, FX * x / z + CX - 1])
    np.testing.assert_allclose(pixels, pixels.round(), atol=1e-3)
    np.testing.assert_array_equal(DEPTH[*pixels.round().astype(int)], z)
    assert len(z) == pytest.approx(100 * 120 + 50 * 60, rel=0.01)
    assert (cloud.colors == RED).all()


def test_the_default_camera_spans_58_degrees():
    cloud = MODEL.predict(np.full_like(IMAGE, RED), draw_depth([], wall=1.5)).points()
    assert cloud.positions[:, 0].max() == pytest.approx(1.5 * np.tan(np.radians(29)) * 319 / 320, rel=1e-5)


@pytest.mark.parametrize("wall", [2.3, 6.0])
@pytest.mark.parametrize("defect", ["blur", "offset", "holes"])
def test_depth_at_the_edge_does_not_trail_into_the_background(defect, wall):
    depth = draw_depth([(LARGE_BOX, 2.0)], wall)
    depth = cv2.blur(depth, (5, 5)) if defect == "blur" else np.roll(depth, (4, -5), axis=(0, 1))
    if defect == "holes":
        depth[np.random.default_rng(0).random(depth.shape) < 0.05] = 0
    positions = MODEL.predict(draw_boxes(LARGE_BOX, **SHAPE), depth).points().positions
    assert len(positions) > 0.8 * 100 * 120
    assert positions[:, 2].min() >= 2 - 1e-6
    assert positions[:, 2].max() < 2.05


def test_background_seen_through_a_gap_is_excluded():
    depth = draw_depth([(LARGE_BOX, 2.0), ([220, 100, 245, 130], 4.0)])
    assert MODEL.predict(draw_boxes(LARGE_BOX, **SHAPE), depth).points().positions[:, 2].max() == 2


def test_isolated_points_are_excluded():
    depth = draw_depth([(LARGE_BOX, 2.0), ([220, 100, 222, 102], 2.2)])
    assert MODEL.predict(draw_boxes(LARGE_BOX, **SHAPE), depth).points().positions[:, 2].max() == 2


def test_a_slanted_object_keeps_its_full_depth_range():
    depth = draw_depth([(LARGE_BOX, np.linspace(1.5, 2.5, 100))])
    distances = MODEL.predict(draw_boxes(LARGE_BOX, **SHAPE), depth).points().positions[:, 2]
    assert [distances.min(), distances.max()] == pytest.approx([1.5, 2.5], abs=0.02)


@pytest.mark.parametrize("depth", [None, (50 * DEPTH).astype(np.uint8), 0 * DEPTH], ids=["none", "relative", "holes"])
def test_objects_without_metric_readings_have_no_distance(depth):
    objects = RednessPredictor(size=128).predict(IMAGE).objects(depth)
    assert [sorted(record) for record in objects] == [["area", "box", "score"]] * 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "need a metric depth map"),
        ({"depth": (50 * DEPTH).astype(np.uint8)}, "--depth-scale"),
        ({"depth": DEPTH.T}, "swapped"),
        ({"intrinsics": INTRINSICS}, "cannot use intrinsics"),
    ],
)
def test_points_reject_unusable_depth(arguments, message):
    with pytest.raises(SodError, match=message):
        RednessPredictor().predict(IMAGE).points(**arguments)


def test_an_empty_scene_has_no_points():
    assert MODEL.predict(draw_boxes(**SHAPE), DEPTH).points().positions.shape == (0, 3)


def test_the_ply_format(tmp_path):
    PointCloud(np.float32([[1, -2, 3.5]]), np.uint8([[7, 8, 9]])).save(tmp_path / "a.ply")
    assert (tmp_path / "a.ply").read_bytes() == (
        b"ply\nformat binary_little_endian 1.0\nelement vertex 1\nproperty float x\nproperty float y\n"
        b"property float z\nproperty uchar red\nproperty uchar green\nproperty uchar blue\nend_header\n"
    ) + struct.pack("<3f3B", 1, -2, 3.5, 7, 8, 9)
