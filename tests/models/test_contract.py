"""Modules that break the contract of `register_network` are rejected before any data is read."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import pytest

import sod_jax
from sod_jax import SodError
from sod_jax.models.base import TrainingMode
from sod_jax.models.registry import make_network

pytestmark = pytest.mark.usefixtures("restore_registries")


def make_module(function):
    class Net(nn.Module):
        @nn.compact
        def __call__(self, image, *, train=False):
            return function(image, train)

    return Net


def apply_auxiliary_head_first(x, train):
    outputs = {"side": nn.Dense(1)(x)} if train else {}
    return outputs | {"saliency": nn.Dense(1)(x)}


class SowingHead(nn.Module):
    in_initialization: bool = True

    @nn.compact
    def __call__(self, x):
        if self.in_initialization or not self.is_initializing():
            self.sow("losses", "penalty", x.mean())
        return nn.Dense(1)(x)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x, train: nn.Dense(2)(x), r"'saliency' of Net is float32\[2, 32, 32, 2\].*\[B, h, w, 1\]"),
        (lambda x, train: nn.Dense(1)(x)[..., 0], r"must be float logits \[B, h, w, 1\]"),
        (lambda x, train: nn.Dense(1)(x)[:1], "for a batch of 2"),
        (lambda x, train: nn.Dense(1)(x) > 0, "is bool"),
        (lambda x, train: (nn.Dense(1)(x),) * 2, "returns a tuple"),
        (lambda x, train: {"mask": nn.Dense(1)(x)}, r"returns the keys \['mask'\]"),
        (lambda x, train: x[..., :1], "no parameters"),
        (lambda x, train: nn.Dense(1)(x + jnp.ones(5)), r"fails in initialisation at .*test_contract.py:\d+"),
        (lambda x, train: nn.Dropout(0.5, deterministic=False)(nn.Dense(1)(x)), "inference.*deterministic=not train"),
        (lambda x, train: nn.BatchNorm(False)(nn.Dense(1)(x)), "inference.*use_running_average=not train"),
        (lambda x, train: nn.Dense(1)(x.reshape(len(x), 1, 1, -1)), "config.augment.sizes"),
        (lambda x, train: nn.Dense(1, name="enc/conv1")(x), "cannot store the variable .*'enc/conv1'"),
        (lambda x, train: nn.Dense(1, name="@head")(x), "cannot store the variable .*'@head'"),
        (apply_auxiliary_head_first, "'saliency' of Net reads Dense_1 in training, but Dense_0 in inference"),
        (lambda x, train: [nn.Dense(1)(x) for _ in range(3 if train else 1)][-1], "reads Dense_2 in training"),
        (lambda x, train: SowingHead()(x), r"\('losses', 'SowingHead_0', 'penalty'\) must be one numeric array"),
        (lambda x, train: SowingHead(in_initialization=False)(x), "variables of the collection 'losses' in training"),
    ],
)
def test_invalid_modules_are_rejected_before_data_is_read(function, message, tmp_path):
    sod_jax.register_network("net")(make_module(function))
    config = sod_jax.load_config("supervised", {"network": "net", "size": 32, "augment.sizes": [48]}, rgb="absent")
    with pytest.raises(SodError, match=message):
        sod_jax.train(config, tmp_path)


def apply_auxiliary_head_last(x, train):
    return {"saliency": nn.Dense(1)(x)} | ({"side": nn.Dense(1)(x)} if train else {})


def average_heads_in_inference(x, train):
    main, side = nn.Dense(1)(x), nn.Dense(1)(x)
    return {"saliency": main, "side": side} if train else (main + side) / 2


@pytest.mark.parametrize("function", [apply_auxiliary_head_last, average_heads_in_inference])
def test_modes_may_differ_if_no_name_shifts(function):
    sod_jax.register_network("net")(make_module(function))
    assert sod_jax.info("supervised", {"network": "net", "size": 32}).parameter_count == 8


@pytest.mark.parametrize("stream", ["dropout", "noise"])
def test_every_rng_stream_exists_in_training_only(stream):
    @sod_jax.register_network("net")
    class Net(nn.Module):
        @nn.compact
        def __call__(self, image):
            return 0 * nn.Dense(1)(image) + self.has_rng(stream)

    network, image = make_network("net", {}, size=32), jnp.zeros((1, 32, 32, 3))
    variables = network.init(jax.random.key(0), image)
    assert (
        network.apply_in_training(variables, [image], TrainingMode(0, jax.random.key(0), []))[0].saliency == 1
    ).all()
    assert (network.apply(variables, image).saliency == 0).all()


class TakesTraining(nn.Module):
    def __call__(self, image, training=False):
        return image


@pytest.mark.parametrize(
    ("name", "inputs", "module", "message"),
    [
        ("pcanet", ("image",), make_module(None), "built-in network"),
        ("net", ("rgb",), make_module(None), "inputs=.* must be"),
        ("net", ("image", "depth"), make_module(None), r"does not match inputs=\('image', 'depth'\)"),
        ("net", ("image",), dict, "subclass of flax.linen.Module or nnx.Module"),
        ("net", ("image",), TakesTraining, "the mode is passed as `train`"),
        (TakesTraining, ("image",), None, "must be a non-empty string"),
    ],
)
def test_invalid_registrations_are_rejected(name, inputs, module, message):
    with pytest.raises(SodError, match=message):
        sod_jax.register_network(name, inputs=inputs)(module)


def test_a_loss_that_is_not_a_scalar_is_rejected_before_data_is_read(tmp_path):
    sod_jax.register_network("net")(make_module(lambda x, train: nn.Dense(1)(x)))
    sod_jax.register_loss("unreduced")(lambda logits, mask: logits - mask)
    config = sod_jax.load_config("supervised", {"network": "net", "loss.unreduced": 1}, rgb="absent")
    with pytest.raises(SodError, match="'unreduced' must return a scalar"):
        sod_jax.train(config, tmp_path)
