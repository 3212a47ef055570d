"""Images in the formats, colour spaces and orientations that users have."""

import hashlib
import io
import struct
import zlib

import cv2
import numpy as np
import pytest
from PIL import Image, ImageCms

from sod_jax import SodError
from sod_jax.io import images
from tests.helpers import save_image
from tests.io.profiles import BLACK_INK_CMYK, DISPLAY_P3, LINEAR_GREY, SRGB, convert_p3_to_srgb, encode_srgb

IMAGE = np.kron(
    np.uint8([[[200, 60, 50], [90, 200, 90]], [[50, 60, 200], [90, 90, 90]]]), np.ones((16, 32, 1), np.uint8)
)
GREY = IMAGE[..., 0]
ALPHA = np.tile(np.arange(0, 256, 4, dtype=np.uint8), (32, 1))


def make_exif(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return exif


@pytest.mark.parametrize(
    ("name", "mode", "options", "tolerance"),
    [
        ("a.png", "P", {}, 0),
        ("a.png", "RGBA", {}, 0),
        ("a.bmp", "RGB", {}, 0),
        ("a.tif", "CMYK", {}, 0),
        ("a.tga", "RGB", {}, 0),
        ("a.jp2", "RGB", {}, 0),
        ("a.gif", "P", {}, 0),
        ("a.webp", "RGB", {"lossless": True}, 0),
        ("a.JPG", "RGB", {"quality": 100, "subsampling": 0}, 2),
        ("a.jfif", "RGB", {"quality": 100, "subsampling": 0}, 2),
        ("a.jpg", "CMYK", {"quality": 100, "subsampling": 0}, 2),
        ("a.avif", "RGB", {"quality": 100, "subsampling": "4:4:4"}, 2),
        ("a.heic", "RGB", {"quality": -1, "chroma": 444}, 2),
    ],
)
def test_formats_read_as_rgb(tmp_path, name, mode, options, tolerance):
    image = Image.fromarray(IMAGE).quantize(4) if mode == "P" else Image.fromarray(IMAGE).convert(mode)
    np.testing.assert_allclose(images.read_image(save_image(tmp_path / name, image, **options)), IMAGE, atol=tolerance)


@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.pgm"])
@pytest.mark.parametrize("factor", [np.uint8(1), np.uint16(257)])
def test_grey_images_of_8_and_16_bits(tmp_path, name, factor):
    np.testing.assert_array_equal(images.read_image(save_image(tmp_path / name, GREY * factor)), np.dstack([GREY] * 3))


def test_16_bit_rgb(tmp_path):
    cv2.imwrite(tmp_path / "a.png", IMAGE[..., ::-1] * np.uint16(257))
    np.testing.assert_array_equal(images.read_image(tmp_path / "a.png"), IMAGE)


def test_transparency_is_composited_over_white_and_also_returned(tmp_path):
    actual = images.read_source_image(save_image(tmp_path / "a.png", np.dstack([IMAGE, ALPHA])))
    np.testing.assert_allclose(actual.rgb, 255 + (IMAGE - 255.0) * ALPHA[..., None] / 255, atol=0.51)
    np.testing.assert_array_equal(actual.pixels, IMAGE)
    np.testing.assert_array_equal(actual.alpha, ALPHA)


def test_an_opaque_srgb_image_is_held_once(tmp_path):
    actual = images.read_source_image(
        save_image(tmp_path / "a.png", Image.fromarray(IMAGE).convert("RGBA"), icc_profile=SRGB)
    )
    assert actual.pixels is actual.rgb
    assert (actual.alpha, actual.icc_profile, actual.dpi) == (None, None, None)


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.tif", "a.webp", "a.avif", "a.heic"])
def test_exif_orientation_is_applied(tmp_path, name):
    options = {"quality": 100, "lossless": True} if name != "a.tif" else {}
    path = save_image(tmp_path / name, np.rot90(GREY), exif=make_exif(6).tobytes(), **options)
    np.testing.assert_allclose(images.read_image(path)[..., 0], GREY, atol=3)


@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.webp"])
def test_an_rgb_profile_is_applied_and_also_returned(tmp_path, name):
    path = save_image(tmp_path / name, IMAGE, icc_profile=DISPLAY_P3, lossless=True)
    actual = images.read_source_image(path)
    np.testing.assert_allclose(actual.rgb, convert_p3_to_srgb(IMAGE), atol=2)
    np.testing.assert_array_equal(images.read_image(path), actual.rgb)
    np.testing.assert_array_equal(actual.pixels, IMAGE)
    assert actual.icc_profile == DISPLAY_P3


def test_a_cmyk_profile_is_applied(tmp_path):
    image = Image.frombytes("CMYK", (2, 1), bytes([255, 0, 0, 0, 0, 0, 0, 255]))
    actual = images.read_source_image(save_image(tmp_path / "a.tif", image, icc_profile=BLACK_INK_CMYK))
    np.testing.assert_allclose(actual.pixels, [[[255] * 3, [0] * 3]], atol=2)
    assert actual.icc_profile is None


def test_a_grey_profile_is_applied(tmp_path):
    actual = images.read_source_image(save_image(tmp_path / "a.png", GREY, icc_profile=LINEAR_GREY))
    np.testing.assert_allclose(actual.pixels, np.dstack([encode_srgb(GREY / 255)] * 3), atol=1)
    assert actual.icc_profile is None


@pytest.mark.parametrize(
    "profile", [b"not a profile", LINEAR_GREY, ImageCms.ImageCmsProfile(ImageCms.createProfile("LAB")).tobytes()]
)
def test_a_corrupt_or_mismatched_profile_is_ignored(tmp_path, profile):
    np.testing.assert_array_equal(images.read_image(save_image(tmp_path / "a.png", IMAGE, icc_profile=profile)), IMAGE)


def test_the_digest_is_that_of_the_pixels_before_the_profile(tmp_path):
    _, digest = images.read_image_and_digest(save_image(tmp_path / "a.png", IMAGE, icc_profile=DISPLAY_P3))
    assert digest == hashlib.sha256(IMAGE.tobytes()).hexdigest()[:16]


@pytest.mark.parametrize(
    ("name", "options", "expected"),
    [
        ("a.jpg", {"dpi": (300, 150)}, (300, 150)),
        ("a.jpg", {"dpi": (300, 150), "exif": make_exif(6)}, (150, 300)),
        ("a.tif", {"dpi": (600, 600)}, (600, 600)),
        ("a.tif", {}, None),
    ],
)
def test_the_print_resolution_is_read(tmp_path, name, options, expected):
    assert images.read_source_image(save_image(tmp_path / name, IMAGE, **options)).dpi == expected


def test_png_files_store_the_profile_and_the_resolution():
    rgba = np.dstack([IMAGE, ALPHA])
    actual = Image.open(io.BytesIO(images.encode_png(rgba, icc_profile=DISPLAY_P3, dpi=(300, 150))))
    np.testing.assert_array_equal(actual, rgba)
    assert actual.info["icc_profile"] == DISPLAY_P3
    assert actual.info["dpi"] == pytest.approx((300, 150), abs=0.02)


def test_hha_images_ignore_a_profile(tmp_path):
    np.testing.assert_array_equal(images.read_hha(save_image(tmp_path / "a.png", IMAGE, icc_profile=DISPLAY_P3)), IMAGE)


@pytest.mark.parametrize("source", [IMAGE, IMAGE / 255, Image.fromarray(IMAGE)], ids=["uint8", "float", "pil"])
def test_arrays_and_pil_images(source):
    np.testing.assert_array_equal(images.read_image(source), IMAGE)


@pytest.mark.parametrize(
    ("source", "message"),
    [(IMAGE.astype(float), "within 0..1"), (IMAGE.transpose(2, 0, 1), "must be"), (None, "not NoneType")],
)
def test_invalid_arrays_are_rejected(source, message):
    with pytest.raises(SodError, match=message):
        images.read_image(source)


@pytest.mark.parametrize("suffix", ["jpg", "png", "bmp", "gif", "webp", "tif", "avif", "heic"])
@pytest.mark.filterwarnings("ignore:Corrupt EXIF")
def test_a_truncated_file_is_named(tmp_path, suffix):
    path = save_image(tmp_path / f"cut.{suffix}", np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8))
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(SodError, match=f"cut.{suffix} cannot be read"):
        images.read_image(path)


def test_a_raw_file_is_rejected_and_not_read_as_its_thumbnail(tmp_path):
    with pytest.raises(SodError, match=r"a\.dng cannot be read \(\.dng is not a supported format"):
        images.read_image(save_image(tmp_path / "a.dng", IMAGE, format="TIFF"))


@pytest.mark.filterwarnings("ignore:Image size")
@pytest.mark.parametrize("side", [13_000, 60_000])
def test_a_huge_image_is_rejected_from_its_header(tmp_path, side):
    """The file holds one pixel, so decoding it would raise another error."""
    content = bytearray(save_image(tmp_path / "huge.png", IMAGE[:1, :1]).read_bytes())
    content[16:24] = struct.pack(">II", side, side)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    (tmp_path / "huge.png").write_bytes(content)
    with pytest.raises(SodError, match=r"huge\.png has more than 160 megapixels"):
        images.read_image(tmp_path / "huge.png")


@pytest.mark.parametrize(("shape", "image_shape"), [((600, 400), (400, 600)), ((400, 396), (396, 400))])
def test_swapped_height_and_width_are_rejected(shape, image_shape):
    with pytest.raises(SodError, match=r"a\.png is .* swapped"):
        images.validate_orientation(shape, image_shape, "a.png")


@pytest.mark.parametrize(
    ("transfer", "primaries", "stored", "expected"),
    [
        pytest.param(16, 9, (97, 97, 97), (100, 100, 100), id="PQ grey"),
        pytest.param(13, 12, (234, 51, 35), (255, 0, 0), id="Display P3 red"),
        pytest.param(13, 1, (234, 51, 35), (234, 51, 35), id="sRGB"),
    ],
)
def test_a_heif_files_colour_tags_are_applied(transfer, primaries, stored, expected, tmp_path):
    """In PQ, 38% is 26 cd/m2 (ITU-R BT.2408): 12.8% of reference white, which is sRGB's level 100."""
    tags = {"transfer_characteristics": transfer, "color_primaries": primaries, "matrix_coefficients": 0}
    path = save_image(tmp_path / "a.heic", np.full((64, 64, 3), stored, np.uint8), quality=-1, chroma=444, **tags)
    image = images.read_source_image(path)
    np.testing.assert_allclose(image.rgb[8, 8], expected, atol=2)
    np.testing.assert_array_equal(image.pixels, images.read_image(path))
