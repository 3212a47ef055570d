"""Masks and saliency maps as annotation tools and other projects save them."""

import cv2
import numpy as np
import pytest
from PIL import Image

from sod_jax import SodError
from sod_jax.io.masks import read_map, read_mask, report_empty_masks
from tests.helpers import save_image

RADIUS = np.hypot(*(np.indices((64, 96)) - np.array([32, 48])[:, None, None]))
MASK = RADIUS < 20
WHITE_MASK = MASK * np.uint8(255)
SOFT_MAP = np.rint(255 * np.clip((26 - RADIUS) / 12, 0, 1)).astype(np.uint8)
IS_LEFT = np.indices(MASK.shape)[1] < 48
NOISE = np.random.default_rng(0).integers(0, 256, (*MASK.shape, 3), np.uint8)
MARGIN_ALPHA = np.pad(np.full((56, 88), 255, np.uint8), 4)


def paint(foreground, background=(0, 0, 0)):
    return np.where(MASK[..., None], foreground, background).astype(np.uint8)


def make_palette_image(indices, colors):
    image = Image.fromarray(indices.astype(np.uint8)).convert("P")
    image.putpalette(np.uint8(colors).tobytes())
    return image


MASK_FILES = {
    "1-bit.png": Image.fromarray(MASK),
    "grey-palette.png": Image.fromarray(WHITE_MASK).convert("P"),
    "rgb.png": paint((255, 255, 255)),
    "opaque-rgba.png": paint((255, 255, 255, 255), (0, 0, 0, 255)),
    "lossy.jpg": WHITE_MASK,
    "threshold.png": np.where(MASK, 129, 128).astype(np.uint8),
    "zero-one.png": MASK.astype(np.uint8),
    "zero-one-16-bit.png": MASK.astype(np.uint16),
    "zero-one-float.tif": MASK.astype(np.float32),
    "16-bit.png": MASK * np.uint16(65535),
    "255-in-16-bit.png": MASK * np.uint16(255),
    "labelme.png": paint((128, 0, 0)),
    "labelme-palette.png": make_palette_image(MASK, [(0, 0, 0), (128, 0, 0)]),
    "two-classes.png": paint(np.where(IS_LEFT[..., None], (0, 64, 0), (192, 128, 0))),
    "voc-outline.png": make_palette_image(
        MASK + 2 * ((RADIUS < 23) & ~MASK), [(0, 0, 0), (128, 0, 0), (224, 224, 192)]
    ),
    "red-on-white.png": paint((200, 0, 0), (255, 255, 255)),
    "viridis.png": paint((253, 231, 37), (68, 1, 84)),
    "black-on-transparent.png": paint((0, 0, 0, 255), (0, 0, 0, 0)),
    "cutout.png": np.dstack([NOISE // 2, WHITE_MASK]),
    "grey-cutout.png": np.dstack([NOISE[..., 0], WHITE_MASK]),
    "translucent-overlay.png": paint((255, 0, 0, 100), (0, 0, 0, 0)),
    "transparent-margin.png": np.dstack([paint((255, 255, 255)), MARGIN_ALPHA]),
}


@pytest.mark.parametrize("name", MASK_FILES)
def test_the_object_is_the_foreground(tmp_path, name):
    np.testing.assert_array_equal(read_mask(save_image(tmp_path / name, MASK_FILES[name])), MASK)


@pytest.mark.parametrize("color", [(128, 0, 0), (0, 128, 0), (255, 0, 0)])
def test_a_coloured_jpeg_mask_is_right_up_to_its_edge(tmp_path, color):
    is_off_edge = np.abs(RADIUS - 20) > 1.5
    actual = read_mask(save_image(tmp_path / "a.jpg", paint(color)))
    np.testing.assert_array_equal(actual[is_off_edge], MASK[is_off_edge])


@pytest.mark.parametrize("color", [(0, 0, 0), (255, 255, 255), (128, 0, 0)])
def test_a_uniform_mask_is_empty_only_if_black(color):
    np.testing.assert_array_equal(read_mask(paint(color, color)), any(color))


@pytest.mark.parametrize(("image", "message"), [(MASK * np.uint8(7), "class indices"), (NOISE, "photograph")])
def test_other_images_are_rejected_as_masks(tmp_path, image, message):
    with pytest.raises(SodError, match=f"a.png .*{message}"):
        read_mask(save_image(tmp_path / "a.png", image))


MAP_FILES = {
    "8-bit.png": SOFT_MAP,
    "255-in-16-bit.png": SOFT_MAP.astype(np.uint16),
    "16-bit.png": SOFT_MAP * np.uint16(257),
    "float.tif": SOFT_MAP / np.float32(255),
    "255-in-float.tif": SOFT_MAP.astype(np.float32),
    "rgb.png": np.dstack([SOFT_MAP] * 3),
    "cutout.png": np.dstack([NOISE, SOFT_MAP]),
}


@pytest.mark.parametrize("name", MAP_FILES)
def test_maps_equal_their_8_bit_form(tmp_path, name):
    np.testing.assert_array_equal(read_map(save_image(tmp_path / name, MAP_FILES[name])), SOFT_MAP)


def test_a_map_of_255_in_three_16_bit_channels(tmp_path):
    cv2.imwrite(tmp_path / "a.png", np.dstack([SOFT_MAP.astype(np.uint16)] * 3))
    np.testing.assert_array_equal(read_map(tmp_path / "a.png"), SOFT_MAP)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_a_map_of_0_and_1_is_scaled(tmp_path, dtype):
    np.testing.assert_array_equal(read_map(save_image(tmp_path / "a.png", MASK.astype(dtype))), WHITE_MASK)


@pytest.mark.parametrize("name", ["a.png", "a.jpg"])
@pytest.mark.parametrize("color_map", [cv2.COLORMAP_JET, cv2.COLORMAP_VIRIDIS, cv2.COLORMAP_HOT, cv2.COLORMAP_BONE])
def test_a_colour_mapped_map_is_rejected(tmp_path, name, color_map):
    with pytest.raises(SodError, match=f"{name} is coloured"):
        read_map(save_image(tmp_path / name, cv2.applyColorMap(SOFT_MAP, color_map)))


def test_a_set_that_the_threshold_empties_is_rejected(tmp_path):
    paths = [save_image(tmp_path / f"{level}.png", MASK * np.uint8(level)) for level in (0, 100)]
    with pytest.raises(SodError, match=r"Every mask of set is empty.*100\.png is 100"):
        report_empty_masks(paths, 2, "set")


@pytest.mark.parametrize(("level", "mask_count"), [(100, 3), (0, 1)])
def test_other_empty_masks_are_counted(tmp_path, caplog, level, mask_count):
    report_empty_masks([save_image(tmp_path / "a.png", MASK * np.uint8(level))], mask_count, "set")
    assert f"1 of {mask_count} masks of set are empty" in caplog.text
