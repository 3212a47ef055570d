"""The checks of the unit and the intrinsics, in each function that needs metres."""

import numpy as np
import pytest

import sod_jax
from sod_jax import SodError
from sod_jax.data.modalities.depth import precompute_inputs
from sod_jax.data.preprocess import Preprocessing
from sod_jax.data_builders import open_dataset
from tests.helpers import save_image
from tests.inference.stubs import RednessPredictor, draw_boxes

IMAGE = draw_boxes([50, 30, 110, 90], height=120, width=160)
ROWS, COLUMNS = np.indices((120, 160))
IS_OBJECT = IMAGE[..., 0] > 128
MILLIMETRES = np.where(IS_OBJECT, 2120 + COLUMNS, 4000 - 7 * ROWS).astype(np.uint16)  # The object is at 2.2 m.


def compute_dataset_input(directory, path, depth_scale=None, intrinsics=None):
    save_image(directory / "RGB/a.png", IMAGE)
    data = f"{directory}::scale={depth_scale or ''}::intrinsics={','.join(map(str, intrinsics or ()))}"
    return precompute_inputs(open_dataset(data, {"depth"}), Preprocessing.create(32, depth="hha"))


FUNCTIONS = {
    "hha": lambda _, path, **options: sod_jax.hha(path, **options),
    "objects": lambda _, path, **options: RednessPredictor().predict(IMAGE).objects(path, **options),
    "points": lambda _, path, **options: RednessPredictor().predict(IMAGE).points(path, **options),
    "objects of an RGB-D model": lambda _, path, **options: (
        RednessPredictor("unsigned").predict(IMAGE, path, **options).objects()
    ),
    "HHA input": lambda _, path, **options: RednessPredictor("stretched-hha").predict(IMAGE, path, **options),
    "depth_input": lambda _, path, **options: Preprocessing.create(32, depth="hha").depth_input(
        path, IMAGE.shape, **options
    ),
    "dataset": compute_dataset_input,
}


@pytest.mark.parametrize("function", FUNCTIONS)
@pytest.mark.parametrize(
    ("depth", "scale"),
    [
        (MILLIMETRES * 5, 5000),
        (MILLIMETRES * 8, 8000),
        (MILLIMETRES * 10 + ROWS % 7, 10000),
        (MILLIMETRES // 4 * 5, 5000),
    ],
    ids=["TUM", "SUN RGB-D", "tenths of a millimetre", "TUM within a metre"],
)
def test_a_finer_unit_is_the_same_error_everywhere(tmp_path, function, depth, scale):
    path = save_image(tmp_path / "depth/a.png", depth.astype(np.uint16))
    with pytest.raises(SodError, match=r"is probably in another unit than the default.*depth_scale \(--depth-scale\)"):
        FUNCTIONS[function](tmp_path, path)
    FUNCTIONS[function](tmp_path, path, depth_scale=scale)


def test_a_stated_scale_gives_the_distance_and_a_mask_needs_none():
    prediction = RednessPredictor("unsigned").predict(IMAGE, MILLIMETRES * 5)
    np.testing.assert_allclose(prediction.saliency, RednessPredictor().predict(IMAGE).saliency)
    for scale, expected in ((5000, 2.2), (1000, 11)):
        [record] = prediction.objects(MILLIMETRES * 5, depth_scale=scale)
        assert record["distance"] == pytest.approx(expected, rel=0.002)


def test_a_road_that_starts_far_away_is_in_the_default_unit():
    """The camera is 1.6 m above the road, the sky has no readings, and the object is 8 m away."""
    road = np.where(ROWS > 62, 1.6 * 200 / np.maximum(ROWS - 59.5, 1), np.nan)
    [record] = RednessPredictor().predict(IMAGE).objects(np.where(IS_OBJECT, 8, 1.1 * road))
    assert record["distance"] == 8


@pytest.mark.parametrize("function", FUNCTIONS)
@pytest.mark.parametrize(
    "intrinsics",
    [
        (525, 525, 319.5, 239.5),
        (210, 210, 120, 90),
        (70, 70, 40, 30),
        (140, 140, 60, 80),
        (0.9, 1.2, 0.5, 0.5),
        (4.2, 4.2, 80, 60),
    ],
    ids=["4 times", "1.5 times", "half", "portrait", "normalised", "millimetres"],
)
def test_intrinsics_of_another_image_are_rejected(tmp_path, function, intrinsics):
    path = save_image(tmp_path / "depth/a.png", MILLIMETRES)
    with pytest.raises(SodError, match=f"{','.join(map(str, intrinsics))}, which cannot be those of its 160x120 image"):
        FUNCTIONS[function](tmp_path, path, intrinsics=intrinsics)


@pytest.mark.parametrize("intrinsics", [(140, 140, 86, 55), (140, 140, 45, 61), (50, 50, 80, 60), (3000, 3000, 80, 60)])
def test_off_centre_wide_and_narrow_cameras_are_accepted(intrinsics):
    fx, fy, cx, cy = intrinsics
    depth = np.where(IS_OBJECT, 2.0, 4.0)[::2, ::2]  # The intrinsics are the image's, not the depth map's.
    [record] = RednessPredictor(size=128).predict(IMAGE).objects(depth, intrinsics=intrinsics)
    assert record["centroid"] == pytest.approx([2 * (80.5 - cx) / fx, 2 * (60.5 - cy) / fy, 2], abs=0.01)
