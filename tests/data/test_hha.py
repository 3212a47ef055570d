"""Scenes whose HHA is known in closed form."""

import jax
import numpy as np
import pytest

from sod_jax import SodError
from sod_jax.data.depth import hha
from sod_jax.data.depth.loading import read_depth
from sod_jax.data.depth.maps import Depth, DepthSettings
from tests.helpers import load_image, run_command, save_image

HEIGHT, WIDTH, CAMERA = 120, 160, (140.0, 150.0, 78.0, 63.0)


def render_room(pitch, roll=0.0, above_floor=150.0, to_wall=400.0):
    """Returns the centimetres to a floor and a wall from a tilted camera, the heights, and the floor's mask."""
    rows, columns = np.indices((HEIGHT, WIDTH)) + 1
    rays = np.dstack([(columns - CAMERA[2]) / CAMERA[0], (rows - CAMERA[3]) / CAMERA[1], np.ones_like(rows)])
    pitch, roll = np.radians([pitch, roll])
    down = np.array([np.sin(roll) * np.cos(pitch), np.cos(roll) * np.cos(pitch), np.sin(pitch)])
    ahead = np.array([-np.sin(roll) * np.sin(pitch), -np.cos(roll) * np.sin(pitch), np.cos(pitch)])
    floor, wall = above_floor / np.maximum(rays @ down, 1e-9), to_wall / (rays @ ahead)
    z = np.minimum(floor, wall)
    return z, above_floor - z * (rays @ down), floor < wall


def encode_centimetres(centimetres, **options):
    return hha.encode(Depth(centimetres.astype(np.float32), "metric", 100.0, CAMERA), **options).astype(int)


def erode_region(region):
    """Returns the pixels whose 7x7 window lies wholly in `region`."""
    return np.lib.stride_tricks.sliding_window_view(np.pad(region, 3, mode="edge"), (7, 7)).all(axis=(2, 3))


@pytest.mark.parametrize(("pitch", "roll"), [(10, 0), (25, 0), (20, 8)])
def test_a_tilted_floor_and_a_wall(pitch, roll):
    z, height, floor = render_room(pitch, roll)
    actual = encode_centimetres(z)
    np.testing.assert_allclose(actual[..., 0], 31000 / z, atol=0.51)
    np.testing.assert_allclose(actual[..., 1], np.minimum(height, 255), atol=2)
    np.testing.assert_allclose(actual[erode_region(floor), 2], 38, atol=1)
    np.testing.assert_allclose(actual[erode_region(~floor), 2], 38 + 90, atol=1)


def test_without_a_floor_in_view_the_camera_is_130_cm_up():
    actual = encode_centimetres(np.full((HEIGHT, WIDTH), 110.0))
    below_camera = 110 * (np.arange(1, HEIGHT + 1) - CAMERA[3]) / CAMERA[1]
    np.testing.assert_allclose(actual[:, 0, 1], 130 - below_camera, atol=0.51)
    np.testing.assert_array_equal(actual[..., 0], 255)
    np.testing.assert_array_equal(actual[..., 2], 128)


def test_holes_do_not_look_near_or_bend_their_surroundings():
    z, _, _ = render_room(20)
    holed = z.copy()
    holed[5:9, 40:44] = np.nan
    np.testing.assert_allclose(encode_centimetres(holed), encode_centimetres(z), atol=7)
    np.testing.assert_allclose(encode_centimetres(holed)[..., 2], encode_centimetres(z)[..., 2], atol=1)


def test_stretching_recovers_near_scenes():
    z = render_room(20)[0] / 5
    assert np.ptp(encode_centimetres(z)[..., 0]) == 0
    assert np.ptp(encode_centimetres(z, stretched=True)[..., 0]) == 255


def test_a_batch_equals_its_single_images():
    distances = np.stack([render_room(10)[0], render_room(25)[0]]).astype(np.float32)
    batch = jax.device_get(hha.hha(distances, distances > 0, np.float32([CAMERA] * 2)))
    np.testing.assert_allclose(batch, [encode_centimetres(z) for z in distances], atol=1)


@pytest.mark.parametrize("region", [np.s_[110, 80], np.s_[108:114, 70:76], np.s_[100::9, 10::40]], ids=str)
@pytest.mark.parametrize("distance", [400, 900, 6000])
def test_outliers_do_not_move_the_floor(region, distance):
    z = render_room(20)[0]
    corrupted = z.copy()
    corrupted[region] = distance
    is_unchanged = corrupted == z
    actual, expected = (encode_centimetres(x)[is_unchanged, 1] for x in (corrupted, z))
    np.testing.assert_allclose(actual, expected, atol=1)


def test_an_outlier_in_a_hole_does_not_move_the_floor():
    z = render_room(20)[0]
    z[90:, 40:120] = np.nan
    corrupted = z.copy()
    corrupted[110, 80] = 900
    np.testing.assert_allclose(encode_centimetres(corrupted)[:85, :, 1], encode_centimetres(z)[:85, :, 1], atol=1)


@pytest.mark.parametrize(
    "convert",
    [lambda z: 5 * np.round(10 * z), lambda z: 8 * np.round(10 * z), lambda z: np.round(100 * z)],
    ids=["TUM", "SUN RGB-D", "tenths of a millimetre"],
)
def test_a_finer_unit_needs_its_scale(convert):
    z = render_room(20)[0]
    raw = convert(z).astype(np.uint16)
    with pytest.raises(SodError, match=r"another unit.*depth_scale \(--depth-scale\)"):
        hha.encode(read_depth(raw, DepthSettings()))
    settings = DepthSettings(scale=round(100 * raw.mean() / z.mean()), intrinsics=CAMERA)
    np.testing.assert_allclose(hha.encode(read_depth(raw, settings))[..., :2], encode_centimetres(z)[..., :2], atol=2)


@pytest.mark.parametrize(
    ("room", "scale"),
    [
        ({"pitch": 0, "above_floor": 130, "to_wall": 1500}, None),
        ({"pitch": 20, "above_floor": 900, "to_wall": 3000}, 1000),
    ],
)
def test_saturated_height_is_accepted_outdoors_or_with_a_stated_scale(room, scale):
    raw = np.round(10 * render_room(**room)[0][:100]).astype(np.uint16)
    actual = hha.encode(read_depth(raw, DepthSettings(scale=scale, intrinsics=CAMERA)))
    assert np.mean(actual[..., 1] == 255) > 1 / 3


def test_the_command_writes_hha(tmp_path):
    z = np.round(render_room(20)[0] * 20)
    path = save_image(tmp_path / "in/a b.png", z.astype(np.uint16))
    intrinsics = ",".join(map(str, CAMERA))
    run_command("hha", path.parent, "--out", tmp_path / "out", "--depth-scale=2000", "--intrinsics", intrinsics)
    np.testing.assert_allclose(load_image(tmp_path / "out/a b.png"), encode_centimetres(z / 20), atol=1)
