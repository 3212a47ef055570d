"""`prepare`, as a command and as a function."""

import hashlib
import json
import os
import subprocess
import sys
import time
import zipfile

import numpy as np
import pytest
import tensorflow_datasets as tfds

from sod_jax import SodError
from sod_jax.data.synthetic import make_scene, write_scenes
from sod_jax.data_builders import BENCHMARKS, folder_builder, open_dataset, prepare
from tests.helpers import load_image, run_command, save_image, start_command


def convert_depth_to_8_bit(source):
    for path in (source / "depth").iterdir():
        save_image(path, (load_image(path) // 32).astype(np.uint8))


def write_list(path, names):
    path.write_text("".join(f"{name}\n" for name in names))
    return path


@pytest.mark.multiprocess
def test_plain_tfds_reads_a_prepared_dataset_losslessly(source):
    run_command("prepare", "DES", "--source", source, "--intrinsics=500,501,64,48")
    script = """
import sys, numpy as np, tensorflow_datasets as tfds
np.savez(sys.argv[1], **tfds.data_source("rgbd135", split="test")[3])
assert not {"sod_jax", "tensorflow"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script, source / "example.npz"], check=True, timeout=120)
    image, depth, mask = make_scene(3)
    expected = {"image": image, "depth": depth, "mask": mask, "depth_scale": 1000, "intrinsics": [500, 501, 64, 48]}
    expected |= {"name": b"scene_0003", "depth_kind": b"metric"}
    with np.load(source / "example.npz") as actual:
        for key, value in expected.items():
            np.testing.assert_array_equal(actual[key], value)


def test_the_function_does_what_the_command_does(source):
    output = run_command("prepare", "DES", "--source", source, "--intrinsics=500,501,64,48", "--depth-scale=1000")
    dataset = prepare("DES", source, intrinsics=[500, 501, 64, 48], depth_scale=1000)  # Equal settings: no overwrite.
    assert output == f"{dataset}\n"
    assert "5 images, where 135 are published" in dataset.summary
    assert "distance in millimetres" in dataset.summary
    assert (dataset.name, dataset.split_sizes) == ("rgbd135", {"test": 5})
    assert load_image(dataset.contact_sheet).shape == (3 * 130, 5 * 130, 3)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"name": None}, "name must be"),
        ({"name": "stereo"}, "stereo797 or stereo1000"),
        ({"name": "my set"}, "cannot name a dataset"),
        ({"source": []}, "at least one"),
        ({"source": None}, "not as None"),
        ({"source": "nlpr:train"}, "not a split"),
        ({"splits": ["train.txt"]}, "splits must map"),
        ({"splits": {"train": "missing.txt"}}, "missing.txt cannot be read"),
        ({"draw_splits": "1"}, "draw_splits must be"),
        ({"draw_splits": 1}, "only njud and nlpr"),
        ({"overwrite": "no"}, "overwrite must be"),
        ({"depth_scale": "mm"}, "depth_scale"),
    ],
)
def test_invalid_arguments_are_rejected(source, arguments, message):
    with pytest.raises(SodError, match=message):
        prepare(**{"name": "mine", "source": source, **arguments})


@pytest.mark.parametrize("name", BENCHMARKS)
def test_benchmarks_are_registered_and_described(name, source, data_dir):
    builder = tfds.builder_cls(name)(data_dir=data_dir)
    assert "author = {" in builder.info.citation
    assert builder.info.homepage in builder.MANUAL_DOWNLOAD_INSTRUCTIONS
    with pytest.raises(SodError, match=f"sod-jax prepare {name}"):
        open_dataset(f"{name}:test", {"mask"})
    source.rename(source.with_name(name))
    builder.download_and_prepare(download_config=tfds.download.DownloadConfig(manual_dir=source.parent))
    assert len(tfds.data_source(name, split=builder.DEFAULT_SPLIT, data_dir=data_dir)) == 5
    np.testing.assert_array_equal(
        open_dataset(f"{name}:{builder.DEFAULT_SPLIT}", ())[4].read("image"), make_scene(4)[0]
    )


def test_a_prepared_dataset_stores_its_depth_kind(source):
    convert_depth_to_8_bit(source)
    with pytest.raises(SodError, match="--depth-kind"):
        prepare("mine", source)
    assert "nearer than its surroundings in 5 of 5" in prepare("mine", f"{source}::kind=near-dark").summary
    assert open_dataset("mine:train", {"depth"})[0].read("depth").kind == "near-dark"
    with pytest.raises(SodError, match="--overwrite"):
        prepare("mine", source, depth_kind="near-bright")


def test_inverted_depth_is_rejected_unless_the_check_is_off(source):
    convert_depth_to_8_bit(source)
    arguments = ["prepare", "mine", "--source", source, "--depth-kind=near-bright"]
    with pytest.raises(SodError, match=r"seems inverted.* 5 of 5 images.* to near-dark.*--no-polarity-check"):
        run_command(*arguments)
    assert "suggests the opposite" in run_command(*arguments, "--no-polarity-check")


def test_one_inverted_source_among_several_is_rejected(source, tmp_path):
    inverted = write_scenes(tmp_path / "inverted", range(10, 13))
    with pytest.raises(SodError, match="inverted/depth seems inverted"):
        prepare("mine", [source, f"{inverted}::kind=near-bright"])


def test_a_disparity_directory_is_near_bright(source):
    for path in (source / "depth").iterdir():
        save_image(source / "disparity" / path.name, (10**7 // load_image(path).astype(int)).astype(np.uint16))
        path.unlink()
    assert "read as relative depth, near-bright" in prepare("mine", source).summary


def test_flat_depth_and_empty_masks_are_reported(source):
    save_image(source / "depth/scene_0001.png", np.zeros((50, 50), np.uint16))
    save_image(source / "GT/scene_0002.png", make_scene(2)[2] // 2)
    summary = prepare("mine", source).summary
    assert "wholly missing in scene_0001" in summary
    assert "1 of 5 masks are empty: scene_0002" in summary


def test_masks_that_the_threshold_empties_are_rejected(source):
    for path in (source / "GT").iterdir():
        save_image(path, load_image(path) // 2)
    with pytest.raises(SodError, match=r"Every mask of .*GT is empty"):
        prepare("mine", source)


@pytest.mark.parametrize("directory", ["depth", "GT"])
def test_swapped_height_and_width_are_rejected(source, directory):
    path = source / directory / "scene_0002.png"
    save_image(path, load_image(path).T.copy())
    with pytest.raises(SodError, match=f"{directory}/scene_0002.png .* swapped"):
        prepare("mine", source)


def test_splits_come_from_directories_or_lists(tmp_path):
    write_scenes(tmp_path / "set/train", range(3))
    write_scenes(tmp_path / "set/test", range(3, 5))
    prepare("a", tmp_path / "set")
    assert open_dataset("a:test", ()).names == ["scene_0003", "scene_0004"]
    list_file = write_list(tmp_path / "val.txt", ["scene_0004", "scene_0000"])
    output = run_command("prepare", "b", "--source", tmp_path / "set", "--split", f"val={list_file}")
    assert "3 images of the source are in no list" in output
    np.testing.assert_array_equal(open_dataset("b:val[1:]", ())[0].read("image"), make_scene(4)[0])


@pytest.mark.slow
def test_drawn_splits_partition_the_listed_images_in_the_papers_sizes(tmp_path):
    for index in range(760):
        save_image(tmp_path / f"set/RGB/{index}.png", np.random.default_rng(index).integers(0, 256, (4, 4, 3), "u1"))
    list_file = write_list(tmp_path / "train.txt", range(720))
    output = run_command(
        "prepare", "nlpr", "--source", tmp_path / "set", f"--split=train={list_file}", "--draw-splits=1"
    )
    assert "not the authors' own lists" in output
    names = [open_dataset(f"nlpr:drawn_{split}", ()).names for split in ("train", "val", "test")]
    assert list(map(len, names)) == [650, 50, 20]
    assert set().union(*names) == set(map(str, range(720)))


@pytest.mark.parametrize("split", ["test", "holdout"])
def test_equal_images_overlap_and_equal_names_do_not(tmp_path, split):
    save_image(tmp_path / "set/train/RGB/0001.png", make_scene(0)[0])
    save_image(tmp_path / f"set/{split}/RGB/0001.png", make_scene(1)[0])
    assert prepare("disjoint", tmp_path / "set").split_sizes == {"train": 1, split: 1}
    save_image(tmp_path / f"set/{split}/RGB/copy.bmp", make_scene(0)[0])
    with pytest.raises(SodError, match=f"{split}/copy = train/0001"):
        prepare("overlapping", tmp_path / "set")


def test_duts_is_prepared_without_the_training_copy_of_its_test_image(tmp_path):
    training, test = tmp_path / "DUTS/DUTS-TR/DUTS-TR-Image", tmp_path / "DUTS/DUTS-TE/DUTS-TE-Image"
    save_image(training / "ILSVRC2014_train_00019441.png", make_scene(0)[0])
    save_image(training / "other.png", make_scene(1)[0])
    assert prepare("duts", tmp_path / "DUTS").split_sizes == {"train": 2}

    save_image(test / "ILSVRC2013_test_00005864.png", make_scene(0)[0])
    dataset = prepare("duts", tmp_path / "DUTS", overwrite=True)
    assert list(open_dataset("duts:train", ()).names) == ["other"]
    assert list(open_dataset("duts:test", ()).names) == ["ILSVRC2013_test_00005864"]
    assert "train/ILSVRC2014_train_00019441 is left out, as a copy of test/ILSVRC2013_test_00005864" in dataset.summary

    save_image(test / "unknown_copy.png", make_scene(1)[0])
    with pytest.raises(SodError, match="test/unknown_copy = train/other"):
        prepare("duts", tmp_path / "DUTS", overwrite=True)


def test_a_zip_is_read_in_place(source, tmp_path):
    with zipfile.ZipFile(tmp_path / "set.zip", "w") as archive:
        for path in source.rglob("*.png"):
            archive.write(path, path.relative_to(tmp_path))
        for name in ("../escaped.png", f"{tmp_path}/escaped.png", "__MACOSX/source/RGB/._a.png"):
            archive.writestr(name, b"x")
    prepare("zipped", tmp_path / "set.zip")
    np.testing.assert_array_equal(open_dataset("zipped:train", {"mask"})[4].read("mask"), make_scene(4)[2])
    assert not list(tmp_path.parent.rglob("escaped.png"))


@pytest.mark.parametrize("directory", ["RGB", "depth", "GT"])
def test_a_truncated_file_is_named_and_the_old_dataset_stays(source, directory):
    prepare("mine", source)
    path = source / directory / "scene_0003.png"
    os.truncate(path, path.stat().st_size // 2)
    with pytest.raises(SodError, match=f"{directory}/scene_0003.png cannot be read"):
        prepare("mine", source, overwrite=True)
    np.testing.assert_array_equal(open_dataset("mine:train", ())[3].read("image"), make_scene(3)[0])


def test_an_unsupported_image_is_named(tmp_path):
    save_image(tmp_path / "set/RGB/a.png", make_scene(0)[0])
    (tmp_path / "set/RGB/b.jxl").write_bytes(b"\xff\x0a")
    with pytest.raises(SodError, match=r"b\.jxl cannot be read"):
        prepare("mine", tmp_path / "set")


@pytest.mark.multiprocess
def test_a_killed_prepare_leaves_no_dataset(source, data_dir):
    pipe = source / "RGB/scene_0004.png"
    pipe.unlink()
    os.mkfifo(pipe)  # Reading it blocks.
    with start_command("prepare", "mine", "--source", source) as process:
        try:
            deadline = time.monotonic() + 120
            while not list(data_dir.rglob("*array_record*")):
                assert process.poll() is None, process.stdout.read()
                assert time.monotonic() < deadline
                time.sleep(0.05)
        finally:
            process.kill()
    with pytest.raises(SodError, match="neither a directory nor a dataset"):
        open_dataset("mine:train", ())
    pipe.unlink()
    prepare("mine", write_scenes(source, range(5)))
    assert [path.name for path in (data_dir / "mine").iterdir()] == ["1.0.0"]


def test_examples_keep_their_order_over_several_shards(source, monkeypatch, data_dir):
    monkeypatch.setattr(folder_builder, "SHARD_BYTES", 30_000)
    prepare("mine", source)
    assert len(list(data_dir.rglob("*array_record*"))) > 2
    dataset = open_dataset("mine:train", ())
    np.testing.assert_array_equal([dataset[i].read("image") for i in range(5)], [make_scene(i)[0] for i in range(5)])


def test_a_truncated_dataset_is_rejected_and_prepared_again(source):
    [shard] = prepare("mine", source).directory.glob("*array_record*")
    os.truncate(shard, 1000)
    with pytest.raises(SodError, match="missing or truncated"):
        open_dataset("mine:train", ())
    prepare("mine", source)
    np.testing.assert_array_equal(open_dataset("mine:train", ())[4].read("image"), make_scene(4)[0])


def test_a_newer_format_is_rejected(source):
    path = prepare("mine", source).directory / "metadata.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"sod_jax_format": 2}))
    with pytest.raises(SodError, match="newer sod-jax"):
        open_dataset("mine:train", ())
    with pytest.raises(SodError, match="newer sod-jax"):
        prepare("mine", source, overwrite=True)


def test_a_dataset_of_release_0_3_0_is_rebuilt_without_overwrite(tmp_path):
    source = write_scenes(tmp_path / "source", range(1))
    path = prepare("mine", source).directory / "metadata.json"
    files = []
    for role, directory in (("depth", "depth"), ("image", "RGB"), ("mask", "GT")):
        stat = (file := source / directory / "scene_0000.png").stat()
        files.append((role, str(file), (stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)))
    text = f"1('train', 'scene_0000', {files!a}, DepthSettings(kind=None, scale=None, intrinsics=None))"
    metadata = json.loads(path.read_text()) | {"fingerprint": hashlib.sha256(text.encode()).hexdigest()[:24]}
    del metadata["reader_version"]
    path.write_text(json.dumps(metadata))
    (path.parent / "file_sizes.json").unlink()
    prepare("mine", source)
    assert json.loads(path.read_text())["reader_version"] == 2
