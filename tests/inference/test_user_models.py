"""Model files of users' networks: their adapters, input sizes and local paths."""

import dataclasses
import json

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
import pytest
import safetensors

import sod_jax
from sod_jax import SodError
from sod_jax.backbones import BACKBONES, Backbone
from sod_jax.data.preprocess import Preprocessing
from sod_jax.inference.cost import count_flops
from sod_jax.inference.model_file import SavedModel, load_model, save_model
from sod_jax.nn import AdaptedDense
from tests.helpers import make_random_variables

pytestmark = pytest.mark.usefixtures("restore_registries")

IMAGE = np.random.default_rng(0).integers(0, 256, (32, 32, 3), np.uint8)


class Bottleneck(nn.Module):
    """It has the parameter names of `AdaptedDense`, but another function."""

    @nn.compact
    def __call__(self, x):
        shapes = {"kernel": (x.shape[-1], 4), "bias": (4,), "down": (x.shape[-1], 2), "up": (2, 4)}
        kernel, bias, down, up = (self.param(name, nn.initializers.ones, shape) for name, shape in shapes.items())
        return x @ kernel + bias + jnp.tanh(x @ down) @ up


class AdaptedNet(nn.Module):
    @nn.compact
    def __call__(self, image):
        return AdaptedDense(1, rank=2, name="adapted")(Bottleneck(name="bottleneck")(image))


class BottleneckBackbone(Backbone):
    @nn.nowrap
    def level(self, level, x):
        return Bottleneck(name=f"bottleneck{level}")(x[:, ::2, ::2])


class PositionNet(nn.Module):
    @nn.compact
    def __call__(self, image):
        return nn.Dense(1)(image) + self.param("positions", nn.initializers.zeros, (*image.shape[1:3], 1))


class PriorNet(nn.Module):
    prior: str = ""
    reads_in_inference: bool = False

    @nn.compact
    def __call__(self, image):
        def read_prior():
            return np.load(self.prior) if self.prior else np.zeros(1, np.float32)

        prior = read_prior() if self.reads_in_inference else self.variable("state", "prior", read_prior).value
        return 0 * nn.Dense(1)(image) + prior


def make_model(network, **module_kwargs):
    model = SavedModel(network, module_kwargs, {}, Preprocessing(32))
    variables = make_random_variables(model.module(), [np.zeros((1, 32, 32, 3), np.float32)])
    return dataclasses.replace(model, params=variables["params"])


@pytest.mark.parametrize(("network", "kwargs"), [("net", {}), ("lean", {"backbone": "bottleneck", "depth": "none"})])
def test_only_adapted_dense_layers_are_merged(network, kwargs):
    sod_jax.register_network("net")(AdaptedNet)
    BACKBONES["bottleneck"] = BottleneckBackbone
    model = make_model(network, **kwargs)
    predictor = sod_jax.Predictor(model, dtype="float32")
    [(_, actual)] = predictor.runner.run([(0, {"image": IMAGE})])
    expected = model.module().apply(model.variables, *model.preprocessing.normalize({"image": IMAGE[None]}))
    np.testing.assert_allclose(actual["saliency"], expected.saliency[0, ..., 0], atol=1e-4)
    assert "down" not in predictor.params.get("adapted", {})


def test_merged_adapters_cost_no_flops():
    sod_jax.register_network("net")(AdaptedNet)
    assert count_flops(make_model("net")) == 2 * 32 * 32 * (3 * 4 + 3 * 2 + 2 * 4 + 4 * 1)


def test_a_prediction_of_nan_is_an_error():
    sod_jax.register_network("net")(PositionNet)
    model = make_model("net")
    model.params["positions"][0, 0] = np.nan
    with pytest.raises(SodError, match="prediction has NaN or infinite values in saliency"):
        sod_jax.Predictor(model).predict(IMAGE)


def test_a_size_that_changes_a_parameters_shape_is_rejected(tmp_path):
    sod_jax.register_network("net")(PositionNet)
    save_model(make_model("net"), path := tmp_path / "model.safetensors")
    assert sod_jax.load(path, size=32).preprocessing.size == 32
    with pytest.raises(SodError, match=r"size=48 \(--size\).*trained at 32.*positions of shape \(32, 32, 1\)"):
        sod_jax.load(path, size=48)


@pytest.fixture
def prior_config(scenes, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    sod_jax.register_network("net")(PriorNet)
    np.save(tmp_path / "prior.npy", np.float32([2]))
    overrides = {"network": "net", "size": 32, "steps": 1, "model.prior": tmp_path / "prior.npy"}
    return sod_jax.load_config("supervised", overrides, rgb=scenes / "train")


def test_no_local_path_reaches_a_model_file(prior_config, tmp_path):
    (tmp_path / "private/teacher").mkdir(parents=True)
    test_sets = ["duts:test", str(tmp_path / "set"), "private/set", f"set::masks={tmp_path}"]
    prior_config.unlock().teachers = ("private/teacher", "~/private", "gs://private/a", "timm/resnet18.a1_in1k")
    prior_config.data.test = tuple(test_sets)
    sod_jax.train(prior_config, "run")
    assert load_model("run").test_sets == test_sets  # They are in the workdir's config.
    for path in ("run/model.safetensors", sod_jax.export("run", "exported.safetensors")):
        with safetensors.safe_open(path, "numpy") as file:
            text = file.metadata()["sod_jax"]
        assert tmp_path.name not in text
        assert "private" not in text
        assert json.loads(text)["config"]["teachers"][-1] == "timm/resnet18.a1_in1k"
        assert load_model(path).test_sets == ["duts:test"]
        np.testing.assert_allclose(sod_jax.load(path).predict(IMAGE).saliency, 1 / (1 + np.exp(-2)), rtol=1e-6)


def test_a_path_that_inference_reads_is_rejected_before_training(prior_config, tmp_path):
    prior_config.model.reads_in_inference = True
    with pytest.raises(SodError, match=r"config.model.prior=.* is a local path"):
        sod_jax.train(prior_config, "run")
    assert not (tmp_path / "run").exists()
