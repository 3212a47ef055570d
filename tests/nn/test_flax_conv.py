"""Flax's own convolution layers compute the same inside `tuned_for`, with this package's kernels."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import pytest
from flax import nnx

import sod_jax
from sod_jax.models.base import init_variables
from sod_jax.models.registry import make_network
from sod_jax.nn import KERNEL_CACHE, tuned_for
from tests.helpers import assert_close, make_random_variables, sample_normal

X = sample_normal(0, 2, 9, 12, 4)
LAYERS = {
    "same, stride 2": nn.Conv(6, (3, 3), 2),
    "valid": nn.Conv(6, (3, 3), padding="VALID"),
    "even kernel": nn.Conv(6, (4, 4)),
    "uneven padding, stride 3": nn.Conv(6, (5, 5), 3, padding=((0, 3), (2, 1))),
    "padded 1x1": nn.Conv(6, (1, 1), padding=1),
    "padded 1x1, stride 2": nn.Conv(6, (1, 1), 2, padding=1),
    "patches": nn.Conv(6, (4, 4), 4, padding="VALID"),
    "circular": nn.Conv(6, (3, 3), padding="CIRCULAR"),
    "depthwise": nn.Conv(4, (7, 7), feature_group_count=4),
    "depthwise, stride 2": nn.Conv(4, (3, 3), 2, feature_group_count=4),
    "depthwise, valid, stride 3": nn.Conv(4, (2, 2), 3, padding="VALID", feature_group_count=4),
    "depthwise, wide padding": nn.Conv(4, (3, 3), padding=4, feature_group_count=4),
    "depth multiplier": nn.Conv(8, (3, 3), feature_group_count=4),
    "groups": nn.Conv(4, (3, 3), feature_group_count=2),
    "dilated": nn.Conv(6, (3, 3), kernel_dilation=2),
    "not square": nn.Conv(6, (1, 3)),
    "negative padding": nn.Conv(6, (3, 3), padding=-1),
    "1-D": nn.Conv(6, 3),
}


@pytest.mark.parametrize("layer", LAYERS.values(), ids=LAYERS)
def test_results_and_gradients_are_unchanged(layer):
    variables = make_random_variables(layer, (X,))
    differentiate = jax.grad(lambda *arguments: jnp.sin(layer.apply(*arguments)).sum(), (0, 1))

    def compute_tuned(variables, x):
        with tuned_for("cpu", "inference"):
            y = layer.apply(variables, x)
        with tuned_for("cpu", "training"):
            return y, differentiate(variables, x)

    expected = jax.jit(lambda *arguments: (layer.apply(*arguments), differentiate(*arguments)))(variables, X)
    assert_close(jax.jit(compute_tuned)(variables, X), expected, 1e-5)


class LinenNet(nn.Module):
    @nn.compact
    def __call__(self, image):
        x = nn.Conv(64, (3, 3))(nn.Dense(64)(image))
        return nn.Conv(64, (5, 5), feature_group_count=64)(x)[..., :1]


class NNXNet(nnx.Module):
    def __init__(self, rngs):
        self.layers = nnx.Sequential(
            nnx.Linear(3, 64, rngs=rngs),
            nnx.Conv(64, 64, (3, 3), rngs=rngs),
            nnx.Conv(64, 64, (5, 5), feature_group_count=64, rngs=rngs),
        )

    def __call__(self, image):
        return self.layers(image)[..., :1]


@pytest.mark.usefixtures("restore_registries")
@pytest.mark.parametrize("module", [LinenNet, NNXNet])
def test_a_users_network_gets_winograd_and_the_depthwise_kernel(module):
    sod_jax.register_network("net")(module)
    network, image = make_network("net", {}, size=16), sample_normal(0, 1, 16, 16, 3)
    variables, apply = init_variables(network, 16), jax.jit(network.apply)
    expected = apply(variables, image)
    assert apply.lower(variables, image).as_text().count("stablehlo.convolution") == 2
    with tuned_for("cpu", "inference"):
        assert "stablehlo.convolution" not in apply.lower(variables, image).as_text()
        cache = network.apply(variables, image, mutable=KERNEL_CACHE)[1]
        assert_close(apply(variables | cache, image), expected)
