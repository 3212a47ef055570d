from unittest import mock

import jax
import numpy as np
import pytest
import safetensors.numpy

from sod_jax import SodError
from sod_jax.backbones import BACKBONES, Backbone, BackboneInstance, make_backbone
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
    shapes, indices = {"weight": (1, 1, 3, 3), "bias": (1,)}, (0, 2, 5, 7, 10, 12, 14, 17, 19, 21, 24, 26, 28)
    write_weights(
        "narrow.safetensors", {f"features.{i}.{key}": np.zeros(shapes[key]) for i in indices for key in shapes}
    )
    (tmp_path / "truncated.safetensors").write_bytes((tmp_path / "narrow.safetensors").read_bytes()[:-8])
    with pytest.raises(SodError, match=message):
        load_pretrained_backbones(init_abstract_backbone(name)[1], {("trunk",): BackboneInstance(name)}, source)


def load_resnet18(tensor_shapes, path, last):
    module = make_backbone("resnet18", last=last)
    params = {"trunk": jax.eval_shape(module.init, jax.random.key(0), IMAGE)["params"]}
    source = write_weights(path, {name: np.ones(shape, np.float32) for name, shape in tensor_shapes.items()})
    return load_pretrained_backbones(params, {("trunk",): BackboneInstance("resnet18")}, source)["trunk"]


def test_unread_tensors_are_rejected_only_in_the_levels_in_use(tmp_path):
    """The file has the stem and the first stage of torchvision's ResNet-34: three blocks instead of two."""
    shapes = {"conv1.weight": (64, 3, 7, 7), "fc.weight": (10, 512), "bn1.num_batches_tracked": ()}
    shapes |= {f"layer1.{block}.conv{i}.weight": (64, 64, 3, 3) for block in range(3) for i in (1, 2)}
    norms = ["bn1", *(f"layer1.{block}.bn{i}" for block in range(3) for i in (1, 2))]
    shapes |= {f"{norm}.{name}": (64,) for norm in norms for name in ("weight", "bias", "running_mean", "running_var")}
    np.testing.assert_allclose(load_resnet18(shapes, tmp_path / "a.safetensors", 2)["conv1"]["kernel"], 1, rtol=1e-5)
    with pytest.raises(SodError, match=r"has tensors that resnet18 does not: layer1\.2\.bn1\.bias"):
        load_resnet18(shapes, tmp_path / "a.safetensors", 3)


def test_the_first_blocks_of_vgg19_are_not_taken_for_vgg16s(tmp_path):
    channels = {0: (8, 3), 2: (8, 8), 5: (16, 8), 7: (16, 16), 10: (32, 16), 12: (32, 32), 14: (32, 32), 16: (32, 32)}
    weights = {f"features.{i}.weight": np.zeros((*shape, 3, 3)) for i, shape in channels.items()}
    weights |= {f"features.{i}.bias": np.zeros(shape[0]) for i, shape in channels.items()}
    params = jax.eval_shape(make_backbone("vgg16", last=3, width=0.125).init, jax.random.key(0), IMAGE)
    source = write_weights(tmp_path / "a.safetensors", weights)
    with pytest.raises(SodError, match=r"vgg16 does not: features\.16\.bias, features\.16\.weight"):
        load_pretrained_backbones(params, {("params",): BackboneInstance("vgg16")}, source)


@pytest.mark.usefixtures("restore_registries")
def test_a_misspelt_parameter_and_unread_blocks_of_a_users_backbone_are_named(tmp_path, monkeypatch):
    class Misspelt(Backbone):
        def convert_weights(self, layer, state_dict):
            return {"kernal": state_dict["blocks.0.weight"]}

    BACKBONES["misspelt"] = Misspelt
    monkeypatch.setattr("sod_jax.backbones.conversion.log", log := mock.Mock())
    source = write_weights(tmp_path / "a.safetensors", dict.fromkeys(["blocks.0.weight", "blocks.1.weight", "fc"], 1.0))
    with pytest.raises(SodError, match="parameter trunk/conv/kernal, but the network has trunk/conv/kernel"):
        load_pretrained_backbones(
            {"trunk": {"conv": {"kernel": 0.0}}}, {("trunk",): BackboneInstance("misspelt")}, source
        )
    assert log.warning.call_args.args[-1] == "blocks.1.weight"
