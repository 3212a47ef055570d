import json
import runpy
import shutil
import subprocess
import sys

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import sod_jax
from sod_jax import SodError
from sod_jax.data.preprocess import Preprocessing
from sod_jax.data.synthetic import make_scene
from sod_jax.inference import model_file
from sod_jax.inference.shipped import SHIPPED
from sod_jax.models.base import init_variables
from tests.helpers import REPOSITORY, TIMEOUT_SECONDS, run_command

SIZE = 32
# The constructor's arguments, the form of the depth input, and the file that registers the network.
NETWORKS = {
    "pcanet": ({"width": 1 / 16}, "stretched-hha", None),
    "synergy": ({"width": 1 / 16}, None, None),
    "lean": ({"width": 1 / 8, "depth": "input", "refine_edges": True}, "plain", None),
    "two_stream": ({"features": 8}, "plain", "examples/own_network.py"),
    "small_nnx": ({}, None, "examples/own_nnx_network.py"),
    "linen": ({"attention": True}, "hha", "tests/training/user_networks.py"),
}


def save_random_model(directory, name, **overrides):
    """Writes a model whose random variables give maps with contrast, and returns its path."""
    module_kwargs, depth_input, registration_path = NETWORKS[name]
    module_kwargs = module_kwargs | overrides
    if registration_path:
        runpy.run_path(REPOSITORY / registration_path)
    preprocessing, rng = Preprocessing.create(SIZE, depth=depth_input), np.random.default_rng(0)

    def sample_leaf(path, leaf):
        if path[-1].key in ("var", "scale"):
            return rng.uniform(0.5, 1, leaf.shape).astype(leaf.dtype)
        return (rng.normal(size=leaf.shape) / np.sqrt(np.prod(leaf.shape[:-1]) if leaf.ndim > 1 else 9)).astype(
            leaf.dtype
        )

    network = model_file.SavedModel(name, module_kwargs, {}, preprocessing).module()
    variables = jax.tree.map_with_path(sample_leaf, jax.eval_shape(lambda: init_variables(network, SIZE)))
    model = model_file.SavedModel(name, module_kwargs, variables.pop("params"), preprocessing, collections=variables)
    model_file.save_model(model, directory / "model.safetensors")
    return directory / "model.safetensors"


def save_resized_model(name, directory):
    """Writes a shipped model with an input of 96 pixels, which is quick to run, and returns its path."""
    model_file.save_model(sod_jax.load(name, size=96).model, directory / "model.safetensors")
    return directory / "model.safetensors"


def predict_scenes(model, count=3):
    """Returns a batch of the network's inputs, and the maps that `predict` gives for images of the input size."""
    predictor = sod_jax.load(model, dtype="float32")
    examples, predictions = [], []
    for seed in range(count):
        image, depth = map(predictor.preprocessing.crop_and_resize, make_scene(seed)[:2])
        arguments = {"depth": depth} if "depth" in predictor.module.inputs else {}
        examples.append(predictor.read_example(image, predictor.preprocessing.open_readers(arguments)).inputs)
        predictions.append(predictor.predict(image, **arguments))
    maps = {"saliency": np.stack([prediction.saliency for prediction in predictions])}
    if predictions[0].depth is not None:
        maps["predicted_depth"] = np.stack([prediction.depth for prediction in predictions])
    assert maps["saliency"].std() > 0.001
    return {field: np.stack([inputs[field] for inputs in examples]) for field in examples[0]}, maps


def assert_onnx_matches_predict(model, path, reference):
    run_command("export", model, "--out", path)
    batch, expected = predict_scenes(model)
    batches = [{field: array[:count] for field, array in batch.items()} for count in (1, 3)]
    _, outputs = reference("onnx_runtime.run_model", str(path), batches)
    for count, actual in zip((1, 3), outputs, strict=True):
        assert list(actual) == list(expected)
        for name, maps in expected.items():
            np.testing.assert_allclose(actual[name], maps[:count], rtol=0, atol=1e-4, strict=True)


@pytest.mark.slow
@pytest.mark.parametrize("name", NETWORKS)
def test_onnx_matches_predict(name, reference, tmp_path, restore_registries):
    assert_onnx_matches_predict(save_random_model(tmp_path, name), tmp_path / "model.onnx", reference)


@pytest.mark.slow
@pytest.mark.pretrained
def test_onnx_of_the_base_model_matches_predict(reference, tmp_path):
    assert_onnx_matches_predict(save_resized_model("rgb-base", tmp_path), tmp_path / "model.onnx", reference)


@pytest.mark.slow
def test_int8_onnx_is_small_and_close_to_float32(reference, tmp_path):
    model = save_random_model(tmp_path, "lean", width=1 / 2)
    paths = [sod_jax.export(model, tmp_path / f"{name}.onnx", format=name) for name in ("onnx", "onnx-int8")]
    assert paths[1].stat().st_size < paths[0].stat().st_size / 3
    image = make_scene(0)[0][None, 30 : 30 + SIZE, 50 : 50 + SIZE]
    [expected], [actual] = (
        reference("onnx_runtime.run_model", str(path), [{"image": image, "depth": image}])[1] for path in paths
    )
    assert np.abs(actual["saliency"] - expected["saliency"]).mean() < 0.1 * expected["saliency"].std()


def test_onnx_metadata_describes_preprocessing(reference, tmp_path, restore_registries):
    path = sod_jax.export(save_random_model(tmp_path, "linen"), tmp_path / "model.onnx")
    metadata, _ = reference("onnx_runtime.run_model", str(path), [])
    assert metadata["network"] == "linen"
    expected = {"size": SIZE, "depth": "hha", "depth_mean": [127.5] * 3, "channels": "RGB", "resize": "bilinear"}
    assert json.loads(metadata["preprocessing"]) == expected | {"thermal": None, "thermal_mean": [127.5] * 3}


@pytest.mark.parametrize("suffix", [".onnx", ".stablehlo"])
def test_network_that_needs_a_concrete_batch_size_is_rejected(suffix, tmp_path, monkeypatch, restore_registries):
    @sod_jax.register_network("batch_loop")
    class BatchLoopNet(nn.Module):
        @nn.compact
        def __call__(self, image):
            return nn.Dense(1)(jnp.stack([image[index] for index in range(image.shape[0])]))

    monkeypatch.setitem(NETWORKS, "batch_loop", ({}, None, None))
    with pytest.raises(SodError, match=r"'batch_loop' fails with a symbolic batch size at .*test_export\.py"):
        sod_jax.export(save_random_model(tmp_path, "batch_loop"), tmp_path / f"model{suffix}")


@pytest.mark.parametrize("package", ["onnx", "onnxruntime"])
def test_onnx_export_without_the_extra_names_it(package, tmp_path, monkeypatch, restore_registries):
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(SodError, match=r"pip install 'sod-jax\[onnx\]'"):
        sod_jax.export(save_random_model(tmp_path, "small_nnx"), tmp_path / "model.onnx")
    assert not (tmp_path / "model.onnx").exists()


@pytest.mark.parametrize(
    ("file_name", "options", "message"),
    [
        ("model.pt", {}, r"ends in \.pt.*\.onnx"),
        ("model.onnx", {"format": "stablehlo"}, r"ends in \.onnx.*Use: \.stablehlo"),
        ("model.safetensors", {"format": "onnx-int8"}, r"Use: \.onnx"),
        ("model.onnx", {"format": "int8"}, "Unknown format 'int8'"),
    ],
)
def test_mismatched_format_is_rejected(file_name, options, message, tmp_path):
    with pytest.raises(SodError, match=message):
        sod_jax.export("rgb-small", tmp_path / file_name, **options)


@pytest.mark.slow
@pytest.mark.multiprocess
@pytest.mark.parametrize("name", ["pcanet", "synergy"])
def test_stablehlo_runs_without_this_package(name, tmp_path):
    model = save_random_model(tmp_path, name)
    run_command("export", model, "--out", tmp_path / "model.stablehlo")
    batch, expected = predict_scenes(model)
    np.savez(tmp_path / "inputs.npz", *batch.values())
    script = """
import pathlib, sys
sys.modules["sod_jax"] = sys.modules["flax"] = None
import jax, numpy as np
model = jax.export.deserialize(bytearray(pathlib.Path("model.stablehlo").read_bytes()))
np.save("saliency.npy", model.call(*np.load("inputs.npz").values())["saliency"])
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True, timeout=TIMEOUT_SECONDS)
    np.testing.assert_allclose(np.load(tmp_path / "saliency.npy"), expected["saliency"], atol=1e-4)


def test_export_does_not_replace_its_source(tmp_path):
    with pytest.raises(SodError, match="would overwrite the inputs"):
        run_command("export", tmp_path, "--out", save_random_model(tmp_path, "pcanet"))


def test_exported_model_file_is_self_contained(workdirs, tmp_path):
    workdir = shutil.copytree(workdirs("synergy"), tmp_path / "workdir")
    run_command("export", workdir, "--out", tmp_path / "copy.safetensors")
    expected = sod_jax.load(workdir).predict(make_scene(40)[0])
    shutil.rmtree(workdir)
    actual = sod_jax.load(tmp_path / "copy.safetensors").predict(make_scene(40)[0])
    np.testing.assert_equal(dict(actual.logits), dict(expected.logits))


@pytest.mark.slow
@pytest.mark.pretrained
@pytest.mark.parametrize("name", SHIPPED)
def test_stablehlo_of_shipped_model_matches_predict(name, tmp_path):
    model = save_resized_model(name, tmp_path)
    run_command("export", model, "--out", tmp_path / "model.stablehlo")
    network = jax.export.deserialize(bytearray((tmp_path / "model.stablehlo").read_bytes()))
    batch, expected = predict_scenes(model, 1)
    np.testing.assert_allclose(network.call(*batch.values())["saliency"], expected["saliency"], atol=1e-4)
