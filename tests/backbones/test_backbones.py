import jax
import numpy as np
import pytest
import safetensors.numpy

from sod_jax import SodError
from sod_jax.backbones import BackboneInstance, make_backbone
from sod_jax.backbones.weights import load_pretrained_backbones
from tests.helpers import assert_close, sample_normal

IMAGE = sample_normal(0, 1, 64, 70, 3)


def init_abstract_backbone(name):
    module = make_backbone(name, last=6, width=0.125)
    return module, {"trunk": jax.eval_shape(module.init, jax.random.key(0), IMAGE)["params"]}


def write_weights(path, weights):
    safetensors.numpy.save_file({key: np.array(value) for key, value in weights.items()}, path)
    return str(path)


@pytest.mark.parametrize("name", ["vgg16", "vgg19", "resnet18", "resnet50"])
def test_converted_weights_reproduce_pytorch_features(name, reference, tmp_path):
    weights, expected = reference("runs.backbone", name, 0.125, IMAGE)
    module, params = init_abstract_backbone(name)
    loaded = load_pretrained_backbones(
        params, {("trunk",): BackboneInstance(name)}, write_weights(tmp_path / "weights.safetensors", weights)
    )
    assert_close(jax.jit(module.apply)({"params": loaded["trunk"]}, IMAGE), expected)


@pytest.mark.parametrize(
    ("name", "source", "message"),
    [
        ("vgg16", "nobody/nothing", "Could not download"),
        ("vgg16", "absent.safetensors", "does not exist"),
        ("vgg16", "truncated.safetensors", "not a valid safetensors file"),
        ("resnet18", "narrow.safetensors", "does not contain resnet18"),
        ("vgg16", "narrow.safetensors", "other shapes"),
    ],
)
def test_unusable_weights_are_rejected(name, source, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shapes = {"weight": (1, 1, 3, 3), "bias": (1,)}
    write_weights(
        "narrow.safetensors", {f"features.{i}.{key}": np.zeros(shapes[key]) for i in range(30) for key in shapes}
    )
    (tmp_path / "truncated.safetensors").write_bytes((tmp_path / "narrow.safetensors").read_bytes()[:-8])
    with pytest.raises(SodError, match=message):
        load_pretrained_backbones(init_abstract_backbone(name)[1], {("trunk",): BackboneInstance(name)}, source)
