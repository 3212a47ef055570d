"""Each family in the built-in networks and a user's, in the training step and in the exports."""

import functools

import flax.linen as nn
import jax
import numpy as np
import pytest
import safetensors.numpy
from flax import nnx
from flax.traverse_util import flatten_dict

import sod_jax
from sod_jax import SodError
from sod_jax.backbones import load_backbone, make_backbone
from sod_jax.data.preprocess import Preprocessing
from sod_jax.inference.model_file import SavedModel, load_model, save_model
from sod_jax.models import LeanNet, PCANet, SynergyNet
from sod_jax.models.base import TrainingMode, init_variables
from sod_jax.models.registry import make_network
from sod_jax.nn import tuned_for
from tests.backbones.shallow import DEPTHS, FAMILIES, register_shallow_variants
from tests.helpers import format_overrides, load_method, make_random_variables, run_command, sample_normal

IMAGE = sample_normal(0, 2, 40, 40, 3)


class Probe(nn.Module):
    backbone: str = "swin"
    last: int = 6

    @nn.compact
    def __call__(self, image):
        return nn.Dense(1)(make_backbone(self.backbone, last=self.last, name="trunk")(image)[self.last])


@pytest.fixture(autouse=True)
def register_variants(restore_registries):
    register_shallow_variants()
    sod_jax.register_network("probe")(Probe)


@pytest.mark.parametrize("name", FAMILIES)
def test_the_built_in_networks_take_each_family(name):
    image = np.zeros((1, 70, 90, 3), np.float32)
    for module in (PCANet(name, depth_backbone="mobilenet"), SynergyNet(name), LeanNet(name)):
        output, _ = jax.eval_shape(module.init_with_output, jax.random.key(0), *[image] * len(module.inputs))
        assert output.saliency.shape == ((1, 35, 45, 1) if isinstance(module, PCANet) else (1, 70, 90, 1))


@pytest.mark.slow
@pytest.mark.parametrize("name", FAMILIES)
def test_both_exports_agree_with_the_model(name, tmp_path):
    """`export` fails if the file's output differs."""
    params = make_random_variables(Probe(name), (IMAGE,))["params"]
    params = jax.tree.map(lambda x: x / np.float32(0.3 * (x.size / x.shape[-1]) ** 0.5), params)
    save_model(SavedModel("probe", {"backbone": name}, params, Preprocessing.create(40)), tmp_path / "model")
    for suffix in ("onnx", "stablehlo"):
        assert sod_jax.export(tmp_path / "model", tmp_path / f"model.{suffix}").stat().st_size


@pytest.mark.parametrize("name", FAMILIES)
def test_the_gradients_lower_for_tpu(name):
    module = make_backbone(name, last=6, dtype="bfloat16")

    def compute_loss(variables):
        with tuned_for("tpu", "training"):
            return module.apply(variables, IMAGE, rngs={"dropout": jax.random.key(0)})[6].sum()

    variables = jax.eval_shape(module.init, jax.random.key(0), IMAGE)
    text = jax.jit(jax.grad(compute_loss)).trace(variables).lower(lowering_platforms=("tpu",)).as_text()
    assert "bf16" in text and "stablehlo.gather" not in text


@pytest.mark.slow
def test_a_frozen_transformer_trains_its_adapters_and_exports_as_compact(reference, scenes, tmp_path, monkeypatch):
    (weights_path := tmp_path / "swin/model.safetensors").parent.mkdir()
    options = {"depths": DEPTHS, "embed_dim": 32, "num_heads": (1, 2, 4, 8)}
    reference("families.run_random", "timm/swin_tiny_patch4_window7_224", str(weights_path), [], options)
    settings = {"network": "probe", "model.backbone": "swin+lora2", "model.last": 3, "weights": weights_path}
    settings |= {"steps": 2, "size": 32, "batch_size": 2}
    run_command(
        "train", "supervised", "--rgb", scenes / "more", "--workdir", tmp_path / "run", *format_overrides(settings)
    )
    trained = flatten_dict(load_model(tmp_path / "run").params["trunk"])
    pretrained = flatten_dict(load_backbone("swin", weights_path, last=3)[1]["params"])
    np.testing.assert_equal({path: trained[path] for path in pretrained}, jax.device_get(pretrained))
    assert all(np.abs(trained["block0_0", layer, "up"]).max() > 0 for layer in ("qkv", "proj", "fc1", "fc2"))

    monkeypatch.setenv("SOD_JAX_BACKBONE", str(tmp_path))
    run_command("export", tmp_path / "run", "--format=compact", "--out", tmp_path / "compact")
    assert not {"/".join(("trunk", *path)) for path in pretrained} & set(
        safetensors.numpy.load_file(tmp_path / "compact")
    )
    restored = flatten_dict(load_model(tmp_path / "compact").params["trunk"])
    np.testing.assert_equal(restored, {path: x if path in pretrained else np.float16(x) for path, x in trained.items()})
    weights_path.write_bytes(weights_path.read_bytes()[:-1] + b"\1")
    with pytest.raises(SodError, match="SHA-256"):
        load_model(tmp_path / "compact")


def test_an_nnx_network_trains_with_stochastic_depth():
    @sod_jax.register_network("nnx_probe")
    class NNXProbe(nnx.Module):
        def __init__(self, rngs):
            self.trunk = nnx.bridge.ToNNX(make_backbone("swin", last=3, depths=(2,), drop_path_rate=0.5), rngs=rngs)

        def __call__(self, image):
            return self.trunk(image)[3][..., :1]

    network, images = make_network("nnx_probe", {}, size=8), np.repeat(IMAGE[:1, :8, :8], 16, axis=0)
    variables = init_variables(network, 8)
    apply = functools.partial(network.apply_in_training, mode=TrainingMode(0, jax.random.key(1), []))
    assert jax.jit(apply)(variables, [images])[0].saliency.std(axis=0).min() > 1e-3
    assert jax.jit(network.apply)(variables, images).saliency.std(axis=0).max() < 1e-5


@pytest.mark.parametrize(("name", "family"), [("pcanet_swin", "swin"), ("pcanet_mobile", "mobilenet")])
def test_the_configs_give_both_streams_their_backbone(name, family):
    backbones = load_method(name, {"size": 64}).backbones
    assert {path: family in backbone.name for path, backbone in backbones.items()} == {
        ("rgb_trunk",): True,
        ("depth_trunk",): True,
    }
