"""What a release stored must open in every later one. Never regenerate an archive here; add one for a new format.

`format1.tar.xz` was written by 0.1.0, and each other file by the release in its name. `expected.npz` in an archive
holds that release's predictions and the losses of its uninterrupted runs.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import sod_jax
from sod_jax import SodError
from sod_jax.data_builders import open_dataset
from sod_jax.io.images import read_image
from tests.helpers import (
    REPOSITORY,
    format_overrides,
    load_image,
    read_latest_checkpoint,
    read_metrics,
    run_command,
    save_image,
)

IMAGE, DEPTH = "scenes/RGB/scene_0000.png", "scenes/depth/scene_0000.png"
SETTINGS = {"size": 32, "dtype": "float32", "batch_size": 2}


@pytest.fixture
def extract(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TFDS_DATA_DIR", "tfds")
    return lambda name: shutil.unpack_archive(Path(__file__).with_name(f"{name}.tar.xz"), tmp_path, filter="data")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["pcanet", "synergy"])
def test_model_files_of_the_papers_networks_predict_as_before(name, extract):
    extract("format1")
    prediction = sod_jax.load(f"{name}.safetensors", dtype="float32").predict(
        IMAGE, DEPTH if name == "pcanet" else None
    )
    np.testing.assert_allclose(prediction.saliency[::4, ::4], np.load("saliency.npz")[name], atol=2e-4)


@pytest.mark.parametrize(
    ("release", "name", "output"),
    [
        ("0.3.0", "lean", "saliency"),
        ("0.3.0", "lean", "depth"),
        ("0.3.0", "lean_rgbd", "saliency"),
        ("0.5.0", "lean_rgbd", "saliency"),
    ],
)
def test_lean_model_files_predict_as_before(release, name, output, extract):
    extract(f"release-{release}")
    prediction = sod_jax.load(f"{name}.safetensors", dtype="float32").predict(IMAGE, DEPTH if "rgbd" in name else None)
    expected = np.load("expected.npz")[f"{name}_{output}"]
    np.testing.assert_allclose(getattr(prediction, output)[::4, ::4], expected, atol=2e-4)


@pytest.mark.pretrained
def test_a_compact_model_predicts_as_before(extract):
    extract("release-0.3.0")
    model, expected = (
        sod_jax.load(Path(__file__).with_name("compact-0.3.0.safetensors"), dtype="float32"),
        np.load("expected.npz"),
    )
    prediction = model.predict(REPOSITORY / "sod_jax/demo/sample/motorcycle.jpg")
    np.testing.assert_allclose(prediction.saliency[::10, ::10], expected["compact_saliency"], atol=2e-4)
    np.testing.assert_allclose(prediction.depth[::10, ::10], expected["compact_depth"], atol=2e-4)


@pytest.mark.parametrize(
    ("archive", "intrinsics"),
    [("format1", (110, 110, 64, 48)), ("release-0.3.0", None), ("release-0.5.0", (110, 110, 64, 48))],
)
def test_a_prepared_dataset_holds_its_source(archive, intrinsics, extract):
    extract(archive)
    record = open_dataset("scenes:train", {"mask", "depth"})[0]
    np.testing.assert_array_equal(record.read("image"), read_image(IMAGE))
    np.testing.assert_array_equal(record.read("mask"), load_image("scenes/GT/scene_0000.png"))
    np.testing.assert_array_equal(record.read("depth").values, load_image(DEPTH))
    assert (record.read("depth").scale, record.read("depth").intrinsics) == (1000, intrinsics)


@pytest.mark.slow
def test_a_finished_adversarial_run_takes_another_step(extract):
    extract("format1")
    before, overrides = read_latest_checkpoint(Path("workdir").resolve()), SETTINGS | {"model.width": 0.016, "steps": 3}
    data = ["--rgb=scenes:train", "--rgbd=scenes:train"]
    run_command("train", "synergy_tiny", "--workdir=workdir", *data, *format_overrides(overrides))
    after = read_latest_checkpoint(Path("workdir").resolve())
    assert [value for name, value in after.items() if name.endswith(".count")] == [3] * 4
    assert 0 < max(np.abs(after[name] - before[name]).max() for name in before if name.startswith("params")) < 1e-3


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("fine_tuning", ["--init", "lean.safetensors", "--rgb=scenes:train", "--config.loss.absolute=0"]),
        ("pcanet", ["pcanet_tiny", "--rgbd=scenes", "--config.model.width=0.008"]),
    ],
)
def test_an_interrupted_run_continues_as_its_release_would_have(name, arguments, extract):
    extract("release-0.3.0")
    workdir, settings = Path(f"{name}_workdir"), SETTINGS | {"steps": 6, "log_every": 1, "checkpoint_every": 3}
    command = ["train", *arguments, "--workdir", workdir, *format_overrides(settings)]
    assert len(read_metrics(workdir)) == 3
    for _ in range(2):  # The second call reads the config that the first has rewritten.
        run_command(*command)
    losses = [row["loss"] for row in read_metrics(workdir)]
    np.testing.assert_allclose(losses, np.load("expected.npz")[f"{name}_losses"], rtol=1e-5)
    assert "content_digests" in json.loads((workdir / "config.json").read_text())
    if name == "pcanet":
        save_image(Path("scenes/GT/scene_0000.png"), load_image("scenes/GT/scene_0001.png"))
        with pytest.raises(SodError, match="content_digests"):
            run_command(*command)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "config", "settings"),
    [
        ("two_streams", "rgb_small", {"data.rgb": "scenes:train", "rgb_per_rgbd": 1, "augment.darken": 0.5}),
        (
            "depth_input",
            "rgbd_small",
            {"depth_input": "stretched-hha", "augment.depth_invert": 0, "augment.depth_swap": 0.5, "ema_decay": 0.9},
        ),
    ],
)
def test_a_run_with_a_seed_and_augmentation_continues_with_the_same_batches(name, config, settings, extract):
    extract("release-0.5.0")
    settings = SETTINGS | settings | {"steps": 6, "seed": 5, "log_every": 1, "optimizer.warmup_steps": 0}
    settings |= {"weights": "random", "model.backbone": "vgg16", "model.width": 0.016}
    settings |= {"augment.color_jitter": 0.3, "augment.rotation": 10}
    workdir = Path(f"{name}_workdir")
    assert len(read_metrics(workdir)) == 3
    sod_jax.train(sod_jax.load_config(config, settings, rgbd="scenes:train"), workdir)
    losses = [row["loss"] for row in read_metrics(workdir)]
    np.testing.assert_allclose(losses, np.load("expected.npz")[f"{name}_losses"], rtol=1e-5)
