import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import safetensors.numpy
from flax import nnx
from flax.traverse_util import flatten_dict

from sod_jax.backbones import BACKBONES, Backbone, BackboneInstance, BackboneSpec, find_backbones, make_backbone
from sod_jax.backbones.partition import partition_frozen
from sod_jax.backbones.weights import load_pretrained_backbones

IMAGE = np.ones((1, 8, 8, 3), np.float32)
KEY = jax.random.key(0)


class SingleConv(Backbone):
    """Its submodule has the same name as DINOv2's frozen transformer."""

    @nn.nowrap
    def level(self, level, x):
        return self.conv(2, name="vit")(x)

    @nn.nowrap
    def convert_weights(self, layer, state_dict):
        return {"kernel": state_dict[f"{layer}.weight"]}


class Encoder(nn.Module):
    backbone: str = "single"
    frozen: bool = False

    @nn.compact
    def __call__(self, image):
        backbone = make_backbone(self.backbone, last=2, frozen=self.frozen)
        return backbone(image)[2] + backbone(-image)[2]


class LinenNetwork(nn.Module):
    def setup(self):
        self.rgb = Encoder()
        self.depth = nn.remat(Encoder)("frozen_bias", frozen=True)
        self.head = nn.Dense(1)

    def __call__(self, image):
        return self.head(self.rgb(image) + self.depth(image))


class NNXNetwork(nnx.Module):
    def __init__(self, rngs):
        self.rgb = nnx.bridge.ToNNX(make_backbone("single", last=2), rngs=rngs).lazy_init(IMAGE)
        self.depth = nnx.bridge.ToNNX(Encoder(frozen=True), rngs=rngs).lazy_init(IMAGE)

    def __call__(self, image):
        return self.rgb(image)[2] + self.depth(image)


LINEN_BACKBONES = {
    ("rgb", "SingleConv_0"): BackboneInstance("single"),
    ("depth", "SingleConv_0"): BackboneInstance("frozen_bias", frozen=True),
}


@pytest.fixture(autouse=True)
def register_backbones(monkeypatch):
    monkeypatch.setitem(BACKBONES, "single", SingleConv)
    monkeypatch.setitem(
        BACKBONES, "frozen_bias", BackboneSpec(SingleConv, is_frozen=lambda path: path == ("vit", "bias"))
    )


def test_backbones_are_found_in_nested_and_lifted_linen_modules():
    image = jax.ShapeDtypeStruct(IMAGE.shape, jnp.float32)
    assert find_backbones(lambda: LinenNetwork().lazy_init(KEY, image)) == LINEN_BACKBONES


def test_discovery_does_not_share_traces_with_a_jitted_init():
    init = jax.jit(LinenNetwork().init)
    expected = jax.eval_shape(init, KEY, IMAGE)
    assert [find_backbones(lambda: init(KEY, IMAGE)) for _ in range(2)] == [LINEN_BACKBONES] * 2
    assert jax.eval_shape(init, KEY, IMAGE) == expected


@pytest.mark.parametrize(
    "init",
    [lambda: NNXNetwork(nnx.Rngs(0)), lambda: nnx.bridge.to_linen(NNXNetwork).init(KEY, IMAGE)],
    ids=["module", "variables"],
)
def test_backbones_are_found_in_nnx_modules(init):
    expected = {("rgb",): BackboneInstance("single"), ("depth", "SingleConv_0"): BackboneInstance("single", True)}
    assert find_backbones(init) == expected


@pytest.mark.parametrize(
    ("backbone", "frozen", "expected"),
    [("single", False, set()), ("frozen_bias", False, {"bias"}), ("single", True, {"kernel", "bias"})],
)
def test_only_declared_parameters_are_frozen(backbone, frozen, expected):
    def init():
        return Encoder(backbone, frozen).init(KEY, IMAGE)

    trainable_params, frozen_params = partition_frozen(jax.eval_shape(init)["params"], find_backbones(init))
    assert {path[-1] for path in flatten_dict(frozen_params)} == expected
    assert {path[-1] for path in flatten_dict(trainable_params)} == {"kernel", "bias"} - expected


def test_each_nested_backbone_gets_its_own_pretrained_weights(tmp_path, monkeypatch):
    for value, name in enumerate(["single", "frozen_bias"], start=1):
        path = tmp_path / f"{name}.safetensors"
        safetensors.numpy.save_file({"vit.weight": np.full((1, 1, 3, 2), value, np.float32)}, path)
        monkeypatch.setitem(BACKBONES, name, BackboneSpec(SingleConv, str(path)))
    params = jax.eval_shape(LinenNetwork().init, KEY, IMAGE)["params"]
    loaded = load_pretrained_backbones(params, LINEN_BACKBONES, "imagenet")
    assert [loaded[stream]["SingleConv_0"]["vit"]["kernel"].mean() for stream in ("rgb", "depth")] == [1, 2]
