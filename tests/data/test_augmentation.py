"""Colour jitter, degradations, and the forms of depth that models take."""

import numpy as np
import pytest
from PIL import Image, ImageEnhance

from sod_jax.data.augmentation import AugmentationContext
from sod_jax.data.depth.degradations import make_hole_mask
from sod_jax.data.depth.maps import Depth, DepthSettings
from sod_jax.data.modalities import MODALITIES
from sod_jax.data.modalities.depth import resolve_settings
from sod_jax.data.modalities.image import jitter_colors, underexpose_image
from sod_jax.data.preprocess import Preprocessing

RAMP = np.dstack([np.tile(np.arange(100, 164, dtype=np.uint8), (64, 1))] * 3)
FLOOR = np.tile(np.linspace(10, 250, 48)[:, None], (1, 64)).astype(np.uint8)
FLOOR_MILLIMETRES = 3000 - 8 * FLOOR.astype(np.uint16)
UNSIGNED_SETTINGS = resolve_settings(DepthSettings(), {"depth": "unsigned"})


def augment(modality, array, seed=0, **options):
    context = AugmentationContext(options, np.random.default_rng(seed), (seed,), 2, lambda _: RAMP[:, ::-1])
    return MODALITIES[modality].augment(array, context)


def degrade_depth(seed=0, **probabilities):
    return augment("depth", RAMP, seed, **probabilities)


@pytest.mark.parametrize("seed", range(3))
def test_colour_jitter_matches_pillow(seed):
    image = np.random.default_rng(0).integers(70, 130, (32, 32, 3), np.uint8)
    factors = np.random.default_rng(seed).uniform(0.6, 1.4, 3)
    expected = Image.fromarray(image)
    for enhancer, factor in zip(
        (ImageEnhance.Brightness, ImageEnhance.Contrast, ImageEnhance.Color), factors, strict=True
    ):
        expected = enhancer(expected).enhance(factor)
    # Pillow truncates after each of the three steps.
    np.testing.assert_allclose(jitter_colors(image, np.random.default_rng(seed), 0.4), expected, atol=3)


def test_underexposure_has_its_brightness_and_noise():
    actual = underexpose_image(np.full((200, 200, 3), 200, np.uint8), np.random.default_rng(0), 0.1, 2.0)
    assert actual.mean() == pytest.approx(20, abs=0.05)
    assert actual.var() == pytest.approx(20 / 4 + 4 + 1 / 12, rel=0.02)


def test_holes_cover_their_fraction():
    assert make_hole_mask((48, 64), np.random.default_rng(0), 0.25).mean() == pytest.approx(0.25, abs=0.002)


@pytest.mark.parametrize(
    ("probabilities", "expected"),
    [({}, RAMP), ({"depth_invert": 1}, 255 - RAMP), ({"depth_swap": 1}, RAMP[:, ::-1]), ({"depth_drop": 1}, 128)],
)
def test_deterministic_depth_degradations(probabilities, expected):
    np.testing.assert_array_equal(degrade_depth(**probabilities), expected)


def test_depth_noise_keeps_the_structure():
    actual = degrade_depth(depth_noise=1)
    assert (actual != RAMP).mean() > 0.5
    assert np.corrcoef(actual.ravel(), RAMP.ravel())[0, 1] > 0.8


def test_depth_holes_are_filled_or_black():
    samples = [degrade_depth(seed, depth_holes=1) for seed in range(20)]
    assert all(0 < (sample != RAMP).mean() <= 0.41 for sample in samples)
    assert {sample.min() >= 100 for sample in samples} == {False, True}


def test_image_degradations_darken_and_blur():
    rng = np.random.default_rng(0)
    np.testing.assert_array_equal(augment("image", RAMP), RAMP)
    assert augment("image", RAMP, darken=1).mean() < 0.21 * RAMP.mean()
    noise = rng.integers(0, 256, (352, 352, 3), np.uint8)
    assert augment("image", noise, blur=1).std() < noise.std() / 3


def test_a_degradation_has_its_probability():
    assert 40 < sum(degrade_depth(seed, depth_invert=0.3)[0, 0, 0] != 100 for seed in range(200)) < 80


@pytest.mark.parametrize(
    "raw",
    [255 - FLOOR, FLOOR_MILLIMETRES, FLOOR / 255, 257 * FLOOR.astype(np.uint16), FLOOR - 128.0],
    ids=["inverted", "millimetres", "0..1", "16-bit", "zero-centred"],
)
def test_unsigned_depth_has_a_near_floor_in_any_encoding(raw):
    expected, actual = (
        Preprocessing.create(32, depth="unsigned").make_input(
            "depth", Depth.interpret(values, UNSIGNED_SETTINGS, "depth"), FLOOR.shape
        )
        for values in (FLOOR, raw)
    )
    assert expected[0].max() < 5
    assert expected[-1].min() > 250
    np.testing.assert_allclose(actual, expected, atol=1)


def test_unsigned_reading_keeps_the_holes_of_metric_depth():
    raw = FLOOR_MILLIMETRES.copy()
    raw[:4] = 0
    assert np.isnan(Depth.interpret(raw, UNSIGNED_SETTINGS, "depth").values[:4]).all()


@pytest.mark.parametrize("form", ["plain", "unsigned"])
def test_models_of_plain_depth_take_only_the_disparity_of_hha(form):
    disparity = np.tile(np.linspace(40, 200, 32)[:, None], (1, 32)).astype(np.uint8)
    actual = Preprocessing.create(32, depth=form).depth_input(
        None, (32, 32), hha=np.dstack([disparity, disparity.T, disparity[::-1]])
    )
    np.testing.assert_allclose(actual, np.dstack([(disparity - 40) / 160 * 255] * 3), atol=0.51)
