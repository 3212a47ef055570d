import cv2
import numpy as np
import pytest
from PIL import Image

from sod_jax import SodError
from sod_jax.inference.files.file_prediction import predict_files
from sod_jax.inference.postprocessing import matting
from sod_jax.inference.postprocessing.guided_filter import GuidedFilter
from sod_jax.io.images import SourceImage
from tests.helpers import save_image
from tests.inference.stubs import BLUE, RED, RednessPredictor, draw_boxes
from tests.io.profiles import DISPLAY_P3

MODEL = RednessPredictor()
IMAGE = draw_boxes((30, 20, 90, 70))
RADIUS = np.hypot(*(np.indices((600, 800)) - np.array([300, 400])[:, None, None]))


def compose_disc(edge_width):
    """Returns a red disc on blue, and its alpha."""
    alpha = np.clip(0.5 + (200 - RADIUS) / edge_width, 0, 1)
    return np.rint(BLUE + alpha[..., None] * np.subtract(RED, BLUE)).astype(np.uint8), alpha


@pytest.mark.parametrize("is_grey", [False, True])
def test_the_guided_filter_equals_windowed_ridge_regression(is_grey):
    rng = np.random.default_rng(0)
    guide, values = rng.random((9, 9, 3), np.float32), rng.random((9, 9), np.float32)
    guide = guide[..., [0, 0, 0]] if is_grey else guide
    estimates = []
    for row, column in np.ndindex(3, 3):
        window = np.s_[row + 2 : row + 5, column + 2 : column + 5]
        design = np.column_stack([guide[window].reshape(9, 3), np.ones(9)])
        solution = np.linalg.solve(design.T @ design + np.diag([9e-3] * 3 + [0]), design.T @ values[window].ravel())
        estimates.append(guide[4, 4] @ solution[:3] + solution[3])
    assert GuidedFilter(guide, 1, 1e-3).apply(values)[4, 4] == pytest.approx(np.mean(estimates), abs=1e-4)


@pytest.mark.parametrize("edge_width", [1, 16])
def test_alpha_and_colour_match_a_known_composite(edge_width):
    image, expected_alpha = compose_disc(edge_width)
    prediction = MODEL.predict(image)
    cutout = np.asarray(prediction.cutout(), float)
    is_near_edge = np.abs(RADIUS - 200) < 20
    alpha_error, mask_error = (
        np.abs(alpha - expected_alpha)[is_near_edge].mean() for alpha in (cutout[..., 3] / 255, prediction.saliency)
    )
    assert alpha_error < min(0.03, mask_error / 2)
    is_mixed = (expected_alpha > 0.05) & (expected_alpha < 0.95) & (cutout[..., 3] > 0)
    assert np.abs(cutout[is_mixed, :3] - RED).mean() < 0.2 * np.abs(image[is_mixed] - np.array(RED)).mean()


def test_opaque_pixels_keep_their_colour_and_transparent_pixels_store_nothing():
    image = cv2.add(compose_disc(4)[0], np.random.default_rng(0).integers(0, 20, (600, 800, 3), np.uint8))
    cutout = np.asarray(MODEL.predict(image).cutout())
    assert (cutout[RADIUS < 160, 3] == 255).all()
    assert (cutout[RADIUS > 240, 3] == 0).all()
    np.testing.assert_array_equal(cutout[cutout[..., 3] == 255, :3], image[cutout[..., 3] == 255])
    assert not cutout[cutout[..., 3] == 0].any()


def test_tiles_leave_no_seams(monkeypatch):
    image = compose_disc(8)[0]
    cutouts = []
    for tile_size in (800, 23):
        monkeypatch.setattr(matting, "TILE_SIZE", tile_size)
        cutouts.append(np.asarray(MODEL.predict(image).cutout("white"), int))
    np.testing.assert_allclose(*cutouts, atol=3)


@pytest.mark.parametrize(("main_logit", "expected"), [(6, [255, 0]), (-6, [0, 255])])
def test_a_faint_region_is_removed_unless_it_is_the_strongest(main_logit, expected):
    image, logit = draw_boxes((10, 20, 50, 70), (80, 20, 120, 70)), np.full((96, 128), -6, np.float32)
    logit[20:70, 10:50], logit[20:70, 80:120] = main_logit, 0.5
    assert matting.compute_cutout(SourceImage(image, image), logit, 128)[45, [30, 100], 3].tolist() == expected


@pytest.mark.parametrize("shape", [(1, 1), (1, 900), (900, 2), (5, 7)])
@pytest.mark.parametrize(("color", "expected_alpha"), [(RED, 255), (BLUE, 0)])
def test_uniform_and_tiny_images(shape, color, expected_alpha):
    prediction = MODEL.predict(np.full((*shape, 3), color, np.uint8))
    np.testing.assert_array_equal(np.asarray(prediction.crop())[..., 3], np.full(shape, expected_alpha), strict=False)
    assert prediction.cutout("blur").size == shape[::-1]
    assert len(prediction.objects()) == bool(expected_alpha)


@pytest.mark.parametrize("opacity", [255, 200])
def test_a_transparent_input_gets_no_more_opaque_and_no_fringe(opacity):
    alpha = np.rint(opacity * compose_disc(16)[1] * (RADIUS > 10)).astype(np.uint8)
    colors = np.where(alpha[..., None], RED, (0, 255, 0)).astype(np.uint8)
    cutout = np.asarray(MODEL.predict(np.dstack([colors, alpha])).cutout())
    assert (cutout[..., 3] <= alpha).all()
    assert (cutout[(RADIUS > 60) & (RADIUS < 150), 3] == opacity).all()
    assert np.abs(cutout[cutout[..., 3] > 0, :3] - np.array(RED)).max() <= 2


@pytest.mark.parametrize("kind", ["cutout", "crop", "overlay"])
@pytest.mark.parametrize("interface", ["files", "pil"])
def test_saved_images_keep_the_profile_and_print_size(kind, interface, tmp_path):
    source = save_image(tmp_path / "in/a.png", IMAGE, icc_profile=DISPLAY_P3, dpi=(300, 150))
    path = tmp_path / kind / "a.png"
    if interface == "files":
        predict_files(source, tmp_path, model=MODEL, save=kind)
    else:
        save_image(path, getattr(MODEL.predict(source), kind)())
    with Image.open(path) as actual:
        assert actual.info["icc_profile"] == DISPLAY_P3
        assert actual.info["dpi"] == pytest.approx((300, 150), abs=0.02)
        position, expected = ((0, 0), BLUE) if kind == "overlay" else ((45, 35), RED)
        assert actual.getpixel(position)[:3] == expected


def test_a_background_colour_is_converted_to_the_inputs_profile(tmp_path):
    source = save_image(tmp_path / "a.png", IMAGE, icc_profile=DISPLAY_P3)
    # sRGB's pure green in Display P3 is (0.458, 0.985, 0.298).
    assert MODEL.predict(source).cutout("lime").getpixel((0, 0)) == pytest.approx((117, 251, 76), abs=2)


@pytest.mark.parametrize("background", ["#0a141e", "rgb(10, 20, 30)", (10, 20, 30)])
def test_a_background_colour_is_composited_under_the_cutout(background):
    prediction = MODEL.predict(compose_disc(16)[0])
    cutout = np.asarray(prediction.cutout(), float)
    expected = (10, 20, 30) + cutout[..., 3:] / 255 * (cutout[..., :3] - (10, 20, 30))
    np.testing.assert_allclose(prediction.cutout(background), expected, atol=1)


def test_a_background_image_covers_the_result_without_distortion(tmp_path):
    ramp = np.tile(np.arange(256, dtype=np.uint8), (96, 1))
    actual = np.asarray(MODEL.predict(IMAGE).cutout(save_image(tmp_path / "ramp.png", ramp)))
    np.testing.assert_allclose(actual[0, :, 0], np.arange(64, 192), atol=1)


def test_a_blurred_background_loses_its_texture_and_has_no_halo():
    image = compose_disc(1)[0]
    image[(RADIUS > 202) & (np.arange(800) % 8 < 4), 1] += 40
    actual = np.asarray(MODEL.predict(image).cutout("blur"), int)
    assert np.abs(actual[RADIUS > 210] - np.add(BLUE, (0, 20, 0))).max() <= 6
    assert (actual[RADIUS < 160] == RED).all()


@pytest.mark.parametrize("background", ["absent.png", (1, 2), (0, 0, 256), (0.5, 0.5, 0.5), "#00000080", 7])
def test_an_invalid_background_is_rejected(background):
    with pytest.raises(SodError):
        MODEL.predict(IMAGE).cutout(background)


def test_crop_is_the_visible_part_of_the_cutout():
    prediction = MODEL.predict(IMAGE)
    box = prediction.cutout().getbbox()
    assert box == pytest.approx((30, 20, 90, 70), abs=2)
    np.testing.assert_array_equal(prediction.crop(), prediction.cutout().crop(box))
    np.testing.assert_array_equal(prediction.crop("white"), prediction.cutout("white").crop(box))
