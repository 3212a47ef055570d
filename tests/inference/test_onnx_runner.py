"""Exported ONNX files in `predict`, `evaluate` and `load`, and the manual's RGB-D client."""

import dataclasses
import subprocess
import sys

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
import onnx
import pytest

import sod_jax
from sod_jax import SodError
from sod_jax.data.preprocess import Preprocessing
from sod_jax.data.synthetic import make_scene
from sod_jax.inference import model_file
from sod_jax.io.images import compute_digest
from sod_jax.models.registry import NETWORKS
from tests.helpers import REPOSITORY, TIMEOUT_SECONDS, load_image, run_command, save_image
from tests.test_docs import CODE_BLOCK, read_page

SAMPLE_DIRECTORY = REPOSITORY / "sod_jax/demo/sample"
IMAGE, DEPTH, _ = make_scene(40)


class PixelNet(nn.Module):
    """Each pixel of each input reaches the outputs, so no difference in preprocessing is hidden."""

    @nn.compact
    def __call__(self, image, depth):
        x = nn.Dense(2)(jnp.concatenate([image, depth], axis=-1))
        return {"saliency": x[..., :1], "depth": x[..., 1:]}


@pytest.fixture
def model_paths(restore_registries, tmp_path):
    """A model file and its ONNX export. The model was trained on scene 0."""
    sod_jax.register_network("pixels", inputs=("image", "depth"))(PixelNet)
    params = {"Dense_0": {"kernel": np.linspace(-0.3, 0.5, 12, dtype="f").reshape(6, 2), "bias": np.zeros(2, "f")}}
    model = model_file.SavedModel("pixels", {}, params, Preprocessing.create(320, depth="unsigned"))
    model = dataclasses.replace(model, training_image_digests=frozenset({compute_digest(make_scene(0)[0])}))
    model_file.save_model(model, tmp_path / "model.safetensors")
    return tmp_path / "model.safetensors", sod_jax.export(tmp_path / "model.safetensors", tmp_path / "model.onnx")


def test_an_export_has_the_originals_outputs_and_scores(model_paths, dataset):
    expected = sod_jax.load(model_paths[0]).predict(IMAGE, DEPTH)
    rows = sod_jax.evaluate(model_paths, dataset, cost=True).rows
    assert [row["method"] for row in rows] == [model_paths[0].parent.name, "model.onnx"]
    for key in ("s_measure", "mae", "depth_error"):
        assert rows[1][key] == pytest.approx(rows[0][key], abs=1e-4)
    del NETWORKS["pixels"]
    for actual in sod_jax.load(model_paths[1]).predict_batch([IMAGE] * 3, [DEPTH] * 3):
        np.testing.assert_allclose([actual.saliency, actual.depth], [expected.saliency, expected.depth], atol=1e-4)


@pytest.mark.parametrize("name", ["small.onnx", "small.safetensors"])
def test_an_export_at_another_size_predicts_as_the_original_does_at_that_size(name, model_paths, tmp_path):
    run_command("export", model_paths[0], "--size", 48, "--out", tmp_path / name)
    actual = sod_jax.load(tmp_path / name).predict(IMAGE, DEPTH).saliency
    resized, original = (sod_jax.load(model_paths[0], size=size).predict(IMAGE, DEPTH).saliency for size in (48, None))
    np.testing.assert_allclose(actual, resized, atol=1e-4)
    assert np.abs(actual - original).max() > 0.01


@pytest.mark.parametrize(("size", "message"), [(16, "from 32 to 1024"), (656, "at most 640")])
def test_an_export_has_the_size_limits_of_load(size, message, model_paths, tmp_path):
    with pytest.raises(SodError, match=message):
        sod_jax.export(model_paths[0], tmp_path / "resized.onnx", size=size)
    assert not (tmp_path / "resized.onnx").exists()


def test_training_images_are_rejected_unless_the_file_does_not_record_them(model_paths, scenes):
    with pytest.raises(SodError, match="trained on"):
        sod_jax.evaluate(model_paths[1], scenes / "train")
    model = onnx.load(model_paths[1])
    onnx.helper.set_model_props(model, {x.key: x.value for x in model.metadata_props if "_" not in x.key})
    onnx.save(model, model_paths[1])
    assert sod_jax.evaluate(model_paths[1], scenes / "train").rows[0]["images"] == 12


@pytest.mark.multiprocess
def test_predict_imports_no_jax(model_paths, dataset, tmp_path):
    script = (
        "import sys; from sod_jax.cli import commands; commands(standalone_mode=False); assert 'jax' not in sys.modules"
    )
    options = [
        "--model",
        model_paths[1],
        "--depth",
        dataset / "depth",
        "--out",
        tmp_path / "out",
        "--save=mask,depth,objects",
    ]
    subprocess.run(
        [sys.executable, "-c", script, "predict", dataset / "RGB", *options], check=True, timeout=TIMEOUT_SECONDS
    )
    expected = sod_jax.load(model_paths[0]).predict(IMAGE, DEPTH).mask()
    np.testing.assert_allclose(load_image(tmp_path / "out/scene_0040.png"), expected, atol=1)


@pytest.mark.multiprocess
@pytest.mark.parametrize("is_upside_down", [False, True])
def test_the_manuals_client_gives_predicts_mask(is_upside_down, model_paths, tmp_path):
    [code] = [code for _, name, code in CODE_BLOCK.findall(read_page("docs/export.md")) if name == "rgbd_client.py"]
    inputs = [tmp_path / "a.png", tmp_path / "depth.png"]
    arrays = [load_image(SAMPLE_DIRECTORY / name) for name in ("motorcycle.jpg", "motorcycle_depth.png")]
    assert arrays[1].dtype == np.uint16
    assert 0.01 < np.mean(arrays[1] == 0) < 0.5
    for path, array in zip(inputs, arrays, strict=True):  # At the network's size, no map is resized again.
        save_image(
            path, sod_jax.load(model_paths[1]).preprocessing.crop_and_resize(array) if array.ndim == 3 else array
        )
        if is_upside_down:
            save_image(path, load_image(path)[::-1])
    guard = "import sys; sys.modules.update(sod_jax=None, jax=None, PIL=None, scipy=None)\n"
    command = [sys.executable, "-c", guard + code, model_paths[1], *inputs, tmp_path / "client.png"]
    subprocess.run(command, check=True, timeout=TIMEOUT_SECONDS)
    run_command("predict", inputs[0], "--depth", inputs[1], "--model", model_paths[0], "--out", tmp_path / "out")
    expected = load_image(tmp_path / "out/a.png")
    assert expected.std() > 20
    np.testing.assert_allclose(load_image(tmp_path / "client.png"), expected, atol=1)


def test_what_an_onnx_file_cannot_do_is_an_error(model_paths, tmp_path):
    with pytest.raises(SodError, match=r"320 pixels .* cannot use size"):
        sod_jax.load(model_paths[1], size=64)
    with pytest.raises(SodError, match="no Flax variables"):
        sod_jax.load(model_paths[1]).params  # noqa: B018
    with pytest.raises(SodError, match="only predict and evaluate"):
        sod_jax.export(model_paths[1], tmp_path / "copy.safetensors")
    with pytest.raises(SodError, match="does not exist"):
        sod_jax.load(tmp_path / "missing.onnx")
    model = onnx.load(model_paths[1])
    onnx.helper.set_model_props(model, {})
    for content in (b"", model_paths[1].read_bytes()[:-99], model.SerializeToString()):
        model_paths[1].write_bytes(content)
        with pytest.raises(SodError, match="is corrupt, or is not an ONNX file that"):
            sod_jax.load(model_paths[1])
