"""Opening datasets, and the caches behind them."""

import dataclasses
import os
import shutil
import time

import numpy as np
import pytest
from etils import epath

from sod_jax import SodError
from sod_jax.data.discovery.splits import validate_no_overlap
from sod_jax.data.modalities import MODALITIES
from sod_jax.data.modalities.depth import precompute_inputs, precompute_targets
from sod_jax.data.preprocess import Preprocessing
from sod_jax.data.synthetic import make_scene, write_scenes
from sod_jax.data_builders import example_reader, open_dataset, open_dataset_for_fields, prepare
from sod_jax.data_builders.storage import encode_map
from sod_jax.io.images import read_image
from tests.helpers import load_image, save_image
from tests.io.memory_bucket import mount_memory_bucket
from tests.io.profiles import DISPLAY_P3, convert_p3_to_srgb


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("SOD_JAX_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def read_depth_targets(source):
    return np.array(precompute_targets(open_dataset(str(source), {"depth"}), Preprocessing(32)))


def test_stored_images_decode_like_their_files(tmp_path):
    image = make_scene(0, 91, 117)[0]
    paths = [save_image(tmp_path / f"set/RGB/{i}.jpg", image, subsampling=i, progressive=i == 1) for i in range(3)]
    paths += [
        save_image(tmp_path / "set/RGB/3.jpg", image[..., 0]),
        save_image(tmp_path / "set/RGB/4.png", image[..., [0, 1, 2, 0]]),
        save_image(tmp_path / "set/RGB/5.jpg", image, icc_profile=DISPLAY_P3),
    ]
    dataset = open_dataset(str(tmp_path / "set"), ())
    np.testing.assert_array_equal([dataset[i].read("image") for i in range(6)], list(map(read_image, paths)))


def test_records_of_release_0_3_0_get_holes_and_srgb(source):
    """That release stored depth markers as distances, and images with their profile."""
    record = open_dataset(str(source), {"depth"})[0]
    image = np.full((2, 2, 3), (200, 60, 50), np.uint8)
    fields = {
        "depth": encode_map(np.float32([[1000, 65535], [1e10, 2000]])) | {"shape": np.array([2, 2])},
        "image": save_image(source / "p3.png", image, icc_profile=DISPLAY_P3).read_bytes(),
    }
    record = dataclasses.replace(record, fields={**record.fields, **fields})
    np.testing.assert_array_equal(record.read("depth").to_metres(), [[1, np.nan], [np.nan, 2]])
    np.testing.assert_allclose(record.read("image"), convert_p3_to_srgb(image), atol=2)


@pytest.mark.parametrize(
    ("directory", "field", "option"),
    [("GT", "mask", "masks"), ("depth", "depth", "depth"), ("depth", "depth_target", "depth")],
)
def test_a_missing_role_is_an_error_only_if_required(source, directory, field, option):
    shutil.rmtree(source / directory)
    with pytest.raises(SodError, match=f"the field '{field}' needs.*::{option}=DIRECTORY"):
        open_dataset_for_fields(str(source), ["image", field])
    assert not open_dataset_for_fields(str(source), ["image"], [field]).has_field(field)


def test_optional_depth_of_unknown_kind_is_left_out(source):
    save_image(source / "depth/scene_0000.png", make_scene(0)[0][..., 0])
    assert open_dataset_for_fields(str(source), ["mask"], ["depth_target"]).roles == {"mask"}
    with pytest.raises(SodError, match="--depth-kind"):
        open_dataset_for_fields(str(source), ["depth_target"])


def test_precomputed_hha_is_used_unchanged(tmp_path):
    image = make_scene(0, 32, 32)[0]
    save_image(tmp_path / "set/RGB/a.png", image)
    save_image(tmp_path / "set/HHA/a.png", image[::-1])
    dataset = open_dataset_for_fields(str(tmp_path / "set"), ["depth"])
    np.testing.assert_array_equal(precompute_inputs(dataset, Preprocessing.create(32, depth="hha")), [image[::-1]])


def test_another_unit_needs_its_scale_once(source):
    for path in (source / "depth").iterdir():
        save_image(path, load_image(path) * 5)
    prepare("assumed", source)
    prepare("stated", source, depth_scale=1000)
    actual = [
        open_dataset(data, {"depth"})[0].read("depth").has_suspect_scale
        for data in ("assumed:train", "assumed:train::scale=5000", "stated:train")
    ]
    assert actual == [True, False, False]


def test_opening_reports_empty_masks_and_inverted_depth(source, caplog):
    save_image(source / "GT/scene_0001.png", np.zeros((96, 128), np.uint8))
    open_dataset(f"{source}::kind=near-bright", {"mask", "depth"})
    assert "1 of 5 masks of source are empty: scene_0001" in caplog.text
    assert "Depth of source seems inverted" in caplog.text


@pytest.mark.parametrize(("role", "directory"), [("mask", "GT"), ("depth", "depth")])
def test_the_content_digest_depends_only_on_the_content(source, tmp_path, role, directory):
    def get_digest(data):
        return open_dataset(str(data), {"mask", "depth"}).get_content_digest(role)

    expected, expected_slice = get_digest(source), get_digest(f"{source}::split=train[:4]")
    copy = write_scenes(tmp_path / "copy", range(5))
    path = copy / directory / "scene_0004.png"
    array = load_image(path)
    path.unlink()
    save_image(path.with_suffix(".tif"), array)
    prepare("copy", copy)
    assert get_digest("copy:train") == expected
    array[0, 0] = 255
    save_image(path.with_suffix(".tif"), array)
    assert get_digest(copy) != expected
    assert get_digest(f"{copy}::split=train[:4]") == expected_slice


def test_overlap_between_datasets_is_rejected(source):
    first, second, third = (open_dataset(f"{source}::split=train[{rows}]", ()) for rows in (":2", "2:", "1:3"))
    assert validate_no_overlap([first], [second], "Hint.", training_digests={"0": "other"}).keys() == {
        "0",
        *first.digests,
    }
    with pytest.raises(SodError, match=r"1 held-out images .*scene_0001. Hint\."):
        validate_no_overlap([first], [third], "Hint.")


def test_a_directory_is_read_again_only_when_its_files_change(source, monkeypatch):
    calls, read_example = [], example_reader.read_example
    monkeypatch.setattr(example_reader, "read_example", lambda *arguments: calls.append(1) or read_example(*arguments))
    for _ in range(2):
        open_dataset(str(source), {"mask"})
    assert len(calls) == 5
    shutil.copy(source / "GT/scene_0001.png", source / "GT/scene_0000.png")
    np.testing.assert_array_equal(open_dataset(str(source), {"mask"})[0].read("mask"), make_scene(1)[2])


@pytest.mark.parametrize("kept_fraction", [None, 0, 0.5], ids=["missing", "empty", "truncated"])
@pytest.mark.parametrize(
    "pattern", ["*.npy", "*array_record*", "metadata.json", "features.json", "dataset_info.json", "file_sizes.json"]
)
def test_a_missing_or_truncated_cache_file_is_rebuilt(source, cache, pattern, kept_fraction):
    expected = read_depth_targets(source)
    [path] = cache.rglob(pattern)
    if kept_fraction is None:
        path.unlink()
    else:
        os.truncate(path, int(kept_fraction * path.stat().st_size))
    np.testing.assert_array_equal(read_depth_targets(source), expected)
    np.testing.assert_array_equal(open_dataset(str(source), {"depth"})[4].read("image"), make_scene(4)[0])


@pytest.mark.parametrize("change", ["edit", "move"])
def test_stale_cache_entries_are_removed(source, cache, change):
    read_depth_targets(source)
    if change == "edit":
        save_image(source / "depth/scene_0000.png", make_scene(9)[1])
    else:
        source = source.rename(source.with_name("moved"))
    read_depth_targets(source)
    assert [len(list(cache.rglob(pattern))) for pattern in ("*.npy", "*array_record*")] == [1, 1]


def test_another_installation_leaves_an_open_copy_in_the_cache(source, cache, monkeypatch):
    dataset, read = open_dataset(str(source), ()), type(MODALITIES["image"]).read
    monkeypatch.setattr(read, "__code__", read.__code__.replace(co_filename="/other/environment/image.py"))
    open_dataset(str(source), ())
    assert len(list(cache.rglob("*array_record*"))) == 2
    np.testing.assert_array_equal(dataset[4].read("image"), make_scene(4)[0])


def test_only_unused_entries_and_those_of_release_0_3_0_expire(source, cache, tmp_path):
    read_depth_targets(write_scenes(tmp_path / "unused", range(1)))
    (cache / "depth/0123-hha-224.npy").touch()
    for path in (*cache.rglob(".source"), cache / "depth/0123-hha-224.npy"):
        os.utime(path, (time.time() - 31 * 24 * 3600,) * 2)
    read_depth_targets(write_scenes(tmp_path / "recent", range(2)))
    read_depth_targets(source)
    assert sorted(len(np.load(path)) for path in cache.rglob("*.npy")) == [2, 5]


def test_a_zip_is_prepared_within_a_bucket_and_a_truncated_download_is_repeated(source, cache, monkeypatch):
    mount_memory_bucket(monkeypatch)
    monkeypatch.setenv("TFDS_DATA_DIR", "gs://datasets/tfds")
    epath.Path(shutil.make_archive(source, "zip", source)).copy("gs://datasets/source.zip")
    prepare("mine", "gs://datasets/source.zip")
    [shard] = cache.rglob("*array_record*")
    os.truncate(shard, 1000)
    np.testing.assert_array_equal(open_dataset("mine:train", ())[4].read("image"), make_scene(4)[0])


def test_an_unwritable_cache_names_its_variable(source, cache):
    cache.touch()
    with pytest.raises(SodError, match="SOD_JAX_CACHE"):
        open_dataset(str(source), ())
