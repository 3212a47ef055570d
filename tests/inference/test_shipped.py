"""The shipped models. `make test` puts their backbones in the Hugging Face cache first."""

import csv
import pathlib
import shutil

import huggingface_hub.constants
import numpy as np
import pytest

import sod_jax
from sod_jax import SodError
from sod_jax.data.modalities.image import underexpose_image
from sod_jax.data.synthetic import make_scene
from sod_jax.demo import SAMPLE_DEPTH_PATH, SAMPLE_IMAGE_PATH
from sod_jax.inference import model_file
from tests.helpers import load_image, run_command, save_image

pytestmark = [pytest.mark.pretrained, pytest.mark.slow]

IMAGE, MILLIMETRES = load_image(SAMPLE_IMAGE_PATH), load_image(SAMPLE_DEPTH_PATH)
LEVELS = (MILLIMETRES.clip(2000) // 20).astype(np.uint8)
# (Row, column) of the tank, the engine, the seat and both wheels; and of the floor, the wall and the shelves.
FOREGROUND_POINTS = [(190, 400), (310, 380), (185, 250), (310, 200), (370, 600)]
BACKGROUND_POINTS = [(480, 60), (480, 370), (30, 40), (30, 690), (40, 250)]


def assert_finds_the_motorcycle(saliency):
    assert saliency[*np.transpose(FOREGROUND_POINTS)].min() > 0.5
    assert saliency[*np.transpose(BACKGROUND_POINTS)].max() < 0.5


@pytest.fixture(scope="module")
def rgbd_model():
    return sod_jax.load("rgbd-small")


@pytest.fixture
def backbone_directory(monkeypatch, tmp_path):
    """A directory with the backbone's weights. The hub's cache is empty."""
    directory = tmp_path / "backbone"
    directory.mkdir()
    snapshots = f"{huggingface_hub.constants.HF_HUB_CACHE}/models--facebook--dinov2-small/snapshots"
    shutil.copy(next(pathlib.Path(snapshots).glob("*/model.safetensors")), directory)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "empty"))
    return directory


def test_an_image_needs_no_other_option(tmp_path):
    run_command("predict", SAMPLE_IMAGE_PATH, "--out", tmp_path, "--save=mask,cutout,depth")
    assert_finds_the_motorcycle(load_image(tmp_path / "motorcycle.png") / 255)
    alpha = load_image(tmp_path / "cutout/motorcycle.png")[..., 3] / 255
    assert_finds_the_motorcycle(alpha)
    assert np.mean(alpha[alpha > 0.05] < 0.95) < 0.08  # A quarter of the mask's visible pixels are translucent.
    predicted, is_measured = load_image(tmp_path / "depth/motorcycle.png")[::2, ::2], MILLIMETRES > 0
    assert np.corrcoef(predicted[is_measured], MILLIMETRES[is_measured])[0, 1] < -0.7


def test_the_base_model_cuts_out_the_motorcycle(tmp_path):
    run_command("predict", SAMPLE_IMAGE_PATH, "--model", "rgb-base", "--out", tmp_path, "--save=mask,cutout")
    assert_finds_the_motorcycle(load_image(tmp_path / "motorcycle.png") / 255)
    assert_finds_the_motorcycle(load_image(tmp_path / "cutout/motorcycle.png")[..., 3] / 255)


def test_the_base_model_has_the_settings_of_its_config():
    model, config = model_file.read_model_header("rgb-base"), sod_jax.load_config("rgb_base")
    assert model.preprocessing.size == config.size
    defaults = {"drop_path_rate": None, "modality": "depth", "refine_edges": False}
    assert defaults | model.module_kwargs == config.model.to_dict()
    for key in ("loss", "optimizer"):
        assert model.config[key] == config[key].to_dict()


def test_the_largest_size_keeps_the_headlamp():
    assert sod_jax.load("rgb-small", size=640).predict(IMAGE).saliency[140:170, 525:550].mean() > 0.8


def test_depth_selects_the_rgbd_model_and_needs_no_kind(rgbd_model, tmp_path):
    expected = rgbd_model.predict(IMAGE, LEVELS).saliency
    assert_finds_the_motorcycle(expected)
    inverted_path = save_image(tmp_path / "inverted.png", 255 - LEVELS)
    run_command("predict", SAMPLE_IMAGE_PATH, "--depth", inverted_path, "--out", tmp_path / "out")
    assert np.abs(load_image(tmp_path / "out/motorcycle.png") / 255 - expected).mean() < 1e-3


@pytest.mark.parametrize("depth", [MILLIMETRES, 0 * MILLIMETRES, MILLIMETRES[::-1]], ids=["true", "blank", "flipped"])
def test_the_rgbd_model_tolerates_wrong_depth(depth, rgbd_model):
    assert_finds_the_motorcycle(rgbd_model.predict(IMAGE, depth).saliency)


def test_depth_helps_in_the_dark(rgbd_model):
    dark_image = underexpose_image(IMAGE, np.random.default_rng(0), 0.03, 3)
    expected = sod_jax.load("rgb-small").predict(IMAGE).saliency
    error_with_depth, error_without_depth = (
        np.abs(rgbd_model.predict(dark_image, depth).saliency - expected).mean()
        for depth in (MILLIMETRES, 0 * MILLIMETRES)
    )
    assert error_with_depth < error_without_depth


def test_evaluate_scores_both_depth_polarities_equally(tmp_path):
    image, millimetres, mask = make_scene(0)
    levels = (millimetres // 32).astype(np.uint8)
    for name, depth in {"near_dark": levels, "near_bright": 255 - levels, "flipped": levels[:, ::-1]}.items():
        for directory, pixels in {"RGB": image, "depth": depth, "GT": mask}.items():
            save_image(tmp_path / "data" / directory / f"{name}.png", pixels)
    run_command("evaluate", "--model", "rgbd-small", "--data", tmp_path / "data", "--out", tmp_path / "out")
    with (tmp_path / "out/per_image.csv").open() as file:
        flipped, near_bright, near_dark = (float(row["mae"]) for row in csv.DictReader(file))
    assert abs(near_bright - near_dark) < abs(flipped - near_dark) / 10


def test_a_backbones_own_subdirectory_takes_precedence(backbone_directory, tmp_path):
    expected = sod_jax.load("rgb-small", backbone=backbone_directory).params
    (tmp_path / "model.safetensors").write_bytes(b"The weights of another backbone.")
    with pytest.raises(SodError, match=r"SHA-256.*DIR/dinov2-small/"):
        sod_jax.load("rgb-small", backbone=tmp_path)
    backbone_directory.rename(tmp_path / "dinov2-small")
    np.testing.assert_equal(sod_jax.load("rgb-small", backbone=tmp_path).params, expected)


def test_the_backbone_can_come_from_a_directory_and_is_verified(backbone_directory, tmp_path, monkeypatch):
    with pytest.raises(SodError, match=r"Could not download.*--backbone"):
        sod_jax.load("rgb-small")
    run_command("predict", SAMPLE_IMAGE_PATH, "--out", tmp_path / "out", "--backbone", backbone_directory)
    assert_finds_the_motorcycle(load_image(tmp_path / "out/motorcycle.png") / 255)
    monkeypatch.setenv("SOD_JAX_BACKBONE", str(backbone_directory))
    run_command("export", "rgb-small", "--out", tmp_path / "complete.safetensors")
    expected = sod_jax.load("rgb-small").params
    with (backbone_directory / "model.safetensors").open("r+b") as file:
        file.seek(-9, 2)
        file.write(b"corrupt")
    with pytest.raises(SodError, match="SHA-256"):
        sod_jax.load("rgb-small")
    np.testing.assert_equal(sod_jax.load(tmp_path / "complete.safetensors").params, expected)
