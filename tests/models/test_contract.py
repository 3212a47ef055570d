"""Modules that break the contract of `register_network` are rejected before any data is read."""

import flax.linen as nn
import jax.numpy as jnp
import pytest

import sod_jax
from sod_jax import SodError

pytestmark = pytest.mark.usefixtures("restore_registries")


def make_module(function):
    class Net(nn.Module):
        @nn.compact
        def __call__(self, image, *, train=False):
            return function(image, train)

    return Net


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
    ],
)
def test_invalid_modules_are_rejected_before_data_is_read(function, message, tmp_path):
    sod_jax.register_network("net")(make_module(function))
    config = sod_jax.load_config("supervised", {"network": "net", "size": 32, "augment.sizes": [48]}, rgb="absent")
    with pytest.raises(SodError, match=message):
        sod_jax.train(config, tmp_path)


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
