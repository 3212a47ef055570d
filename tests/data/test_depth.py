"""Depth in the containers, units and encodings that users have."""

import cv2
import numpy as np
import pytest
import scipy.io
from PIL import Image

from sod_jax import SodError
from sod_jax.data.depth.loading import read_depth
from sod_jax.data.depth.maps import Depth, DepthSettings
from sod_jax.data.preprocess import Preprocessing
from sod_jax.io.files import list_files
from tests.helpers import save_image

MILLIMETRES = np.linspace(500, 4000, 40 * 60).reshape(40, 60).round().astype(np.uint16)
METRES = MILLIMETRES / np.float32(1000)
BYTES = (MILLIMETRES // 16).astype(np.uint8)
DEFAULT = DepthSettings()

IMAGE_WRITERS = {
    "a.png": lambda path: save_image(path, MILLIMETRES),
    "a.tif": lambda path: save_image(path, MILLIMETRES),
    "big-endian.tif": lambda path: save_image(path, Image.frombytes("I;16B", (60, 40), MILLIMETRES.byteswap())),
    "three-channels.png": lambda path: cv2.imwrite(path, np.dstack([MILLIMETRES] * 3)),
    "three-channels.tif": lambda path: cv2.imwrite(path, np.dstack([MILLIMETRES] * 3)),
    "uint32.tif": lambda path: cv2.imwrite(path, MILLIMETRES.astype(np.uint32)),
    "float32.tiff": lambda path: save_image(path, METRES),
    "a.pfm": lambda path: path.write_bytes(b"Pf\n60 40\n-1.0\n" + METRES[::-1].tobytes()),
    "max-4095.pgm": lambda path: path.write_bytes(b"P5\n60 40\n4095\n" + MILLIMETRES.astype(">u2").tobytes()),
}
WRITERS = IMAGE_WRITERS | {
    "float64.tif": lambda path: cv2.imwrite(path, METRES.astype(np.float64)),
    "a.npy": lambda path: np.save(path, METRES[..., None]),
    "integer.npy": lambda path: np.save(path, np.asfortranarray(MILLIMETRES, int)),
    "a.mat": lambda path: scipy.io.savemat(path, {"smoothedDepth": METRES}),
}


@pytest.mark.parametrize("name", WRITERS)
def test_distances_keep_their_precision(tmp_path, name):
    WRITERS[name](tmp_path / name)
    np.testing.assert_allclose(read_depth(tmp_path / name, DEFAULT).to_metres(), METRES, rtol=1e-6)


@pytest.mark.parametrize("name", IMAGE_WRITERS)
def test_a_pil_image_gives_the_values_of_its_file(tmp_path, name):
    WRITERS[name](tmp_path / name)
    with Image.open(tmp_path / name) as image:
        np.testing.assert_allclose(read_depth(image, DEFAULT).to_metres(), METRES, rtol=1e-6)


def test_a_modified_pil_image_is_not_replaced_by_its_file(tmp_path):
    with Image.open(save_image(tmp_path / "a.png", BYTES)) as image:
        image.putpixel((0, 0), 7)
        assert read_depth(image, DepthSettings("near-dark")).values[0, 0] == 7


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("name", ["a.png", "a.tif", "float32.tiff", "three-channels.png"])
def test_the_exif_orientation_is_applied(tmp_path, name, orientation):
    path, exif = tmp_path / name, Image.Exif()
    exif[0x0112] = orientation
    if name == "three-channels.png":
        metadata = np.frombuffer(exif.tobytes()[6:], np.uint8)
        cv2.imwriteWithMetadata(path, np.dstack([MILLIMETRES] * 3), [cv2.IMAGE_METADATA_EXIF], [metadata])
    else:
        save_image(path, METRES if "float" in name else MILLIMETRES, exif=exif)
    views = [METRES, METRES[:, ::-1], METRES[::-1, ::-1], METRES[::-1]]
    views += [METRES.T, np.rot90(METRES, -1), METRES[::-1, ::-1].T, np.rot90(METRES)]
    np.testing.assert_allclose(read_depth(path, DEFAULT).to_metres(), views[orientation - 1], rtol=1e-6)
    with Image.open(path) as image:
        np.testing.assert_allclose(read_depth(image, DEFAULT).to_metres(), views[orientation - 1], rtol=1e-6)


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.filterwarnings("ignore:Corrupt EXIF", "ignore:Truncated File")
def test_a_truncated_file_is_named(tmp_path, name):
    path = tmp_path / name
    WRITERS[name](path)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(SodError, match=f"{name} cannot be read"):
        read_depth(path, DEFAULT)


AMBIGUOUS_MAPS = {
    "8-bit": BYTES,
    "three channels": np.dstack([BYTES] * 3),
    "8-bit in uint16": BYTES.astype(np.uint16),
    "0..1": METRES / 4,
    "0..255": METRES / 4 * 255,
    "0..65535": (METRES / 4 * 65535).astype(np.uint16),
    "zero-centred": METRES - 2,
    "negative": METRES - 5,
    "signed": MILLIMETRES.astype(np.int16) - 2000,
}


@pytest.mark.parametrize("name", AMBIGUOUS_MAPS)
def test_ambiguous_depth_needs_its_kind(name):
    raw = AMBIGUOUS_MAPS[name]
    with pytest.raises(SodError, match=r"depth_kind \(--depth-kind\)"):
        read_depth(raw, DEFAULT)
    dark, bright = (read_depth(raw, DepthSettings(kind)).to_relative_depth() for kind in ("near-dark", "near-bright"))
    assert (dark[0, 0], dark[-1, -1]) == (1, 0)
    np.testing.assert_allclose(dark, 1 - bright, atol=1e-6)


def test_negative_values_are_no_distances_at_any_scale():
    with pytest.raises(SodError, match="many negative values"):
        read_depth(METRES - 2, DepthSettings(scale=1.0))


def test_an_implausible_unit_is_an_error_only_where_it_matters():
    depth = read_depth(MILLIMETRES.astype(np.float32), DEFAULT)
    np.testing.assert_array_equal(depth.to_relative_depth(), read_depth(MILLIMETRES, DEFAULT).to_relative_depth())
    with pytest.raises(SodError, match="--depth-scale"):
        depth.to_metres()
    np.testing.assert_allclose(read_depth(MILLIMETRES * 5, DepthSettings(scale=5000)).to_metres(), METRES)


@pytest.mark.parametrize("name", ["jet.png", "jet.jpg"])
def test_a_colour_map_is_rejected(tmp_path, name):
    path = save_image(tmp_path / name, cv2.applyColorMap(BYTES, cv2.COLORMAP_JET))
    with pytest.raises(SodError, match="colour map"):
        read_depth(path, DepthSettings("near-bright"))


@pytest.mark.parametrize("hole_width", [1, 45])
@pytest.mark.parametrize(
    ("dtype", "marker"),
    [
        *(("float32", marker) for marker in (0, np.nan, np.inf, -np.inf, -1, 1e10, 3.4e38, 65.535, 65535, 1000)),
        *(("float64", 1e300), ("uint16", 65535), ("int16", 32767), ("int16", -32768), ("uint32", 2**32 - 1)),
    ],
)
def test_markers_are_holes(dtype, marker, hole_width):
    raw = (METRES if "float" in dtype else MILLIMETRES).astype(dtype)
    raw[:, :hole_width] = marker
    expected = np.where(np.arange(60) < hole_width, np.nan, METRES)
    np.testing.assert_allclose(read_depth(raw, DEFAULT).to_metres(), expected, rtol=1e-6)


def test_holes_stay_out_of_the_normalisation():
    actual = read_depth(np.where(np.arange(60) < 30, 0, METRES), DEFAULT).to_relative_depth()
    assert np.isnan(actual[:, :30]).all()
    np.testing.assert_array_equal(actual[:, 30:], read_depth(METRES[:, 30:], DEFAULT).to_relative_depth())


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.uint32])
def test_relative_depth_has_no_markers(dtype):
    raw = np.linspace(0, np.iinfo(dtype).max, 2400).astype(dtype).reshape(40, 60)
    assert np.isfinite(read_depth(raw, DepthSettings("near-bright")).values).all()


def test_outliers_do_not_flatten_the_map():
    raw = MILLIMETRES.copy()
    raw[-1, -10:], raw[0, :10] = 30000, 1
    expected = read_depth(MILLIMETRES, DEFAULT).to_relative_depth()
    np.testing.assert_allclose(read_depth(raw, DEFAULT).to_relative_depth(), expected)


def test_an_outlier_does_not_flatten_a_small_object_before_a_wall():
    raw = np.full((100, 100), 2000, np.uint16)
    raw[50:57, 50:57], raw[0, 0] = 1500, 30000
    actual = read_depth(raw, DEFAULT).to_relative_depth()
    assert (actual[53, 53], actual[10, 10]) == (1, 0)


@pytest.mark.parametrize(
    ("path", "expected_kind"),
    [
        ("disparity/a.png", "near-bright"),
        ("train_Disp/a_depth.png", "near-bright"),
        ("disparity/scene/left/a.png", "near-bright"),
        ("scene/a_disparity.png", "near-bright"),
        ("disparity/depth/a.png", "metric"),
        ("disparity_study/maps/a.png", "metric"),
    ],
)
def test_disparity_is_never_read_as_distance(tmp_path, monkeypatch, path, expected_kind):
    path = save_image(tmp_path / "data" / path, MILLIMETRES)
    monkeypatch.chdir(path.parent)
    with Image.open(path) as image:
        sources = [path, path.name, image, *list_files(path.parent)]
        assert [read_depth(source, DEFAULT).kind for source in sources] == [expected_kind] * 4


@pytest.mark.parametrize(
    ("directory", "settings"), [("disparity", DepthSettings(scale=256)), ("depth_from_disparity", DEFAULT)]
)
def test_conflicting_evidence_of_disparity_needs_the_kind(tmp_path, directory, settings):
    path = save_image(tmp_path / directory / "a.png", MILLIMETRES)
    with pytest.raises(SodError, match=r"may hold disparity.*--depth-kind"):
        read_depth(path, settings)
    np.testing.assert_allclose(read_depth(path, DepthSettings("metric")).to_metres(), METRES)


@pytest.mark.parametrize(
    ("form", "value", "expected_disparity"),
    [("hha", 0, 31), ("hha", 1500, 207), ("stretched-hha", 0, 128), ("stretched-hha", 1500, 128)],
)
def test_hha_of_flat_depth_is_a_wall(form, value, expected_disparity):
    """Wholly missing depth is a wall at 10 m without normals."""
    depth = read_depth(np.full((32, 32), value, np.uint16), DEFAULT)
    assert depth.is_flat
    actual = Preprocessing.create(32, depth=form).make_input("depth", depth, (32, 32))
    below_camera = (value / 10 or 1000) * np.tan(np.radians(29)) * (np.arange(32) - 15.5) / 16
    floor = below_camera[-1] if below_camera[-1] >= 90 else 130
    np.testing.assert_array_equal(actual[..., 0], expected_disparity)
    np.testing.assert_allclose(actual[:, 5, 1], np.minimum(floor - below_camera, 255), atol=0.51)
    np.testing.assert_array_equal(actual[..., 2], 38 + (90 if value else 180))


@pytest.mark.parametrize("value", [0, 1500])
def test_plain_input_of_flat_depth_is_mid_grey(value):
    depth = read_depth(np.full((40, 60), value, np.uint16), DEFAULT)
    np.testing.assert_array_equal(
        Preprocessing.create(32, depth="plain").make_input("depth", depth, (40, 60)), np.full((32, 32, 3), 128)
    )


def test_resizing_blends_nothing_across_holes():
    values = np.full((16, 16), 1000, np.float32)
    values[:, 6:9], values[:, 9:] = np.nan, 3000
    resized = Depth(values, "metric", 1000).resize((25, 37)).values
    assert set(np.round(resized[np.isfinite(resized)])) == {1000, 3000}
    assert np.isnan(resized).mean() == pytest.approx(3 / 16, abs=0.03)


@pytest.mark.parametrize(
    ("arguments", "parameter"),
    [
        (("metres", None, None), "depth_kind"),
        (("unsigned", None, None), "depth_kind"),
        ((["metric"], None, None), "depth_kind"),
        ((None, -1, None), "depth_scale"),
        ((None, "1000", None), "depth_scale"),
        ((None, True, None), "depth_scale"),
        (("near-dark", 1000, None), "depth_scale"),
        ((None, None, (1, 2, 3)), "intrinsics"),
        ((None, None, "1,2,3,4"), "intrinsics"),
        ((None, None, 500), "intrinsics"),
        ((None, None, np.eye(4)), "intrinsics"),
    ],
)
def test_invalid_settings_name_the_parameter(arguments, parameter):
    with pytest.raises(SodError, match=parameter):
        DepthSettings.from_user_input(*arguments)


def test_settings_text_must_be_numeric():
    with pytest.raises(SodError, match="must be numbers"):
        DepthSettings.parse(None, "mm", None)
