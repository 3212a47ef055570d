"""Which files `predict_files` reads and writes."""

import json
import zipfile

import numpy as np
import pytest

from sod_jax import SodError
from sod_jax.inference.files.file_prediction import predict_files
from tests.helpers import load_image, save_image
from tests.inference.stubs import RednessPredictor, draw_boxes, list_outputs

IMAGE = draw_boxes((30, 20, 90, 70))
RGB_MODEL, RGBD_MODEL = RednessPredictor(), RednessPredictor("unsigned")


def read_tree(directory):
    return {path: path.is_file() and path.read_bytes() for path in directory.rglob("*")}


def save_depth(path, millimetres):
    return save_image(path, np.where(IMAGE[..., 0] > 128, millimetres, 5000).astype(np.uint16))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"output_directory": "in", "save": "depth"}, "did not write.*in/depth/scene_0040.png"),
        ({"output_directory": "in/GT"}, "did not write"),
        ({"output_directory": "link", "overwrite": True}, "overwrite the inputs"),
        ({"output_directory": "in/depth", "depth": "in/depth", "model": RGBD_MODEL, "overwrite": True}, "the inputs"),
        ({"output_directory": "in/GT", "background": "in/GT/scene_0040.png", "save": "mask,crop"}, "the inputs"),
        ({"output_directory": 3}, "output_directory must be a non-empty string or a path"),
        ({"output_directory": "gs://bucket/out"}, "must be a local path"),
        ({"sources": ["in/RGB", "more/scene_0040.jpg"]}, "same stem"),
        ({"sources": "in"}, "--recursive"),
        ({"sources": []}, "sources is empty"),
        ({"sources": [IMAGE]}, "sources must be a non-empty string or a path"),
        ({"save": "masks"}, "Did you mean 'mask'"),
        ({"save": 3}, "save must be"),
        ({"save": []}, "Unknown output type"),
        ({"save": "points"}, "metric depth"),
        ({"save": "mask", "background": "white"}, "applies to cutout"),
        ({"background": "whit"}, "neither an existing image"),
        ({"model": RGBD_MODEL}, "predicts from RGB alone"),
        ({"model": RGBD_MODEL, "depth": "more"}, "with the stem of .*scene_0041"),
        ({"model": RGBD_MODEL, "depth": "in/depth", "hha": "in/depth"}, "not both"),
        ({"model": 3}, "model must be"),
        ({"depth": "in/depth"}, "cannot use depth"),
        ({"depth": IMAGE}, "depth must be a path"),
        ({"size": 64}, "cannot use size"),
        ({"video_format": "gif"}, "Unknown video_format"),
        ({"overwrite": "no"}, "overwrite must be True or False"),
        ({"recursive": 1}, "recursive must be True or False"),
    ],
)
def test_invalid_arguments_are_rejected_before_anything_is_written(arguments, message, dataset, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "link").symlink_to(dataset / "RGB")
    save_image(tmp_path / "more/scene_0040.jpg", IMAGE)
    expected = read_tree(tmp_path)
    with pytest.raises(SodError, match=message):
        predict_files(**{"sources": "in/RGB", "output_directory": "out", "model": RGB_MODEL, **arguments})
    assert read_tree(tmp_path) == expected


def test_a_second_run_replaces_the_first_runs_outputs(tmp_path):
    for image in (draw_boxes(), IMAGE):
        predict_files(save_image(tmp_path / "in/a.png", image), tmp_path / "out", model=RGB_MODEL)
    assert load_image(tmp_path / "out/a.png")[45, 60] == 255


def test_unused_depth_can_be_a_warning(dataset, tmp_path, caplog):
    predict_files(dataset / "RGB", tmp_path / "out", model=RGB_MODEL, depth="absent", allow_unused_depth=True)
    assert "absent is not read" in caplog.text


@pytest.mark.parametrize("readable_names", [[], ["a.jfif", "b.avif", "c.gif", "d é 图.v2.JPG"]])
def test_every_unreadable_image_is_named(readable_names, tmp_path):
    unreadable_names = ["e.jxl", "f.cr2", "g.heic", "h.png", "i.jpg"]
    (tmp_path / "in").mkdir()
    for name in readable_names:
        save_image(tmp_path / "in" / name, IMAGE)
    for name in [*unreadable_names, "README.txt", "._a.jpg"]:
        (tmp_path / "in" / name).write_bytes(b"not an image")
    with pytest.raises(SodError, match=f"(?s)5 of {5 + len(readable_names)} .*" + ".*".join(unreadable_names)):
        predict_files(tmp_path / "in", tmp_path / "out", model=RGB_MODEL)
    assert list_outputs(tmp_path / "out") == [name.rpartition(".")[0] + ".png" for name in readable_names]


@pytest.mark.parametrize("depth_directory", ["depth", "in/depth"])
def test_recursive_mirrors_the_tree_and_pairs_depth_within_it(depth_directory, tmp_path):
    distances = {"a": 1000, "x/a": 2000, "x/y/a": 3000}
    for name, millimetres in distances.items():
        save_image(tmp_path / f"in/{name}.png", IMAGE)
        save_depth(tmp_path / f"{depth_directory}/{name}_depth.png", millimetres)
    output, depth = tmp_path / "in/out", tmp_path / depth_directory
    for _ in range(2):  # The second run finds the first one's outputs inside the input tree.
        count = predict_files(
            tmp_path / "in", output, model=RGBD_MODEL, depth=depth, save="mask,objects", recursive=True
        )
        assert count == 3
    assert list_outputs(output) == sorted(
        path for name in distances for path in (f"{name}.png", f"objects/{name}.json")
    )
    for name, millimetres in distances.items():
        assert json.loads((output / f"objects/{name}.json").read_text())[0]["distance"] == millimetres / 1000


def test_recursive_into_the_input_directory_skips_earlier_results(tmp_path):
    save_image(tmp_path / "x/a.png", IMAGE)
    for _ in range(2):
        predict_files(tmp_path, tmp_path, model=RGB_MODEL, save="cutout", recursive=True)
    assert list_outputs(tmp_path) == ["cutout/x/a.png", "x/a.png"]


def test_recursive_mirrors_a_zip(tmp_path):
    with zipfile.ZipFile(tmp_path / "in.zip", "w") as archive:
        for name in ("x/a.png", "y/a.png"):
            archive.write(save_image(tmp_path / "a.png", IMAGE), name)
    predict_files(tmp_path / "in.zip", tmp_path / "out", model=RGB_MODEL, save="crop", recursive=True)
    assert list_outputs(tmp_path / "out") == ["crop/x/a.png", "crop/y/a.png"]


def test_an_rgb_model_uses_depth_for_geometry(tmp_path):
    image_path, depth_path = save_image(tmp_path / "a.png", IMAGE), save_depth(tmp_path / "other name.png", 1500)
    predict_files(image_path, tmp_path / "out", model=RGB_MODEL, depth=depth_path, save=["objects", "points"])
    prediction = RGB_MODEL.predict(IMAGE)
    assert json.loads((tmp_path / "out/objects/a.json").read_text()) == prediction.objects(depth_path)
    assert (tmp_path / "out/points/a.ply").read_bytes() == prediction.points(depth_path).encode_ply()


def test_a_background_selects_the_cutout(tmp_path):
    predict_files(save_image(tmp_path / "a.png", IMAGE), tmp_path / "out", model=RGB_MODEL, background="#00b140")
    assert list_outputs(tmp_path / "out") == ["cutout/a.png"]
    assert load_image(tmp_path / "out/cutout/a.png")[0, 0].tolist() == [0, 0xB1, 0x40]
