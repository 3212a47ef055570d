"""What `prepare`, `train` and `evaluate --data` read from directories with other names."""

import numpy as np
import pytest

from sod_jax import SodError
from sod_jax.data.synthetic import make_scene
from sod_jax.data_builders import open_dataset, open_dataset_for_fields, prepare
from tests.helpers import run_command, save_image


def test_a_source_whose_masks_have_no_role_is_rejected_until_they_are_named(source, data_dir):
    (source / "GT").rename(source / "labels")
    with pytest.raises(SodError, match="::masks=labels"):
        run_command("prepare", "mine", "--source", source)
    assert not data_dir.exists()
    with pytest.raises(SodError, match="::masks=labels"):
        open_dataset_for_fields(str(source), ["image"], ["mask"])
    run_command("prepare", "mine", "--source", f"{source}::masks=labels")
    np.testing.assert_array_equal(open_dataset("mine:train", {"mask"})[2].read("mask"), make_scene(2)[2])


def test_only_the_listed_images_of_voc_need_masks(source, tmp_path):
    (source / "RGB").rename(source / "JPEGImages")
    (source / "GT").rename(source / "SegmentationClass")
    (source / "SegmentationClass/scene_0001.png").unlink()
    with pytest.raises(SodError, match=r"No mask file .*scene_0001.*--split NAME=LIST_FILE"):
        prepare("mine", source)
    (tmp_path / "train.txt").write_text("scene_0000\nscene_0001\n")
    with pytest.raises(SodError, match=r"No mask file .*scene_0001"):
        prepare("mine", source, splits={"train": tmp_path / "train.txt"})
    (tmp_path / "train.txt").write_text("scene_0000\nscene_0002\nscene_0004\n")
    assert (
        "left out: scene_0001, scene_0003." in prepare("mine", source, splits={"train": tmp_path / "train.txt"}).summary
    )
    np.testing.assert_array_equal(open_dataset("mine:train", {"mask"})[1].read("mask"), make_scene(2)[2])


def test_the_registered_depth_is_stored(source):
    (source / "depth").rename(source / "aligned_depth")
    for index in range(5):
        save_image(source / f"depth/scene_000{index}.png", np.roll(make_scene(index)[1], 9, axis=1))
    actual = open_dataset(str(source), {"depth"})[3].read("depth").values
    np.testing.assert_array_equal(np.nan_to_num(actual), make_scene(3)[1])
