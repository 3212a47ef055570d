"""Every platform's implementation of each op, run on the CPU, against the direct form or PyTorch."""

import functools

import flax.linen as nn
import jax
import numpy as np
import pytest

from sod_jax.nn import KERNEL_CACHE, Conv, avg_pool, max_pool, resize, resize_bicubic, tuned_for
from sod_jax.nn.activations import gelu, relu
from sod_jax.nn.conv_ops import conv2d
from tests.helpers import assert_close, make_random_variables, sample_normal
from tests.nn.blocks import compute_value_and_gradients

WINOGRAD = pytest.param(29, 14, 64, 3, 1, id="winograd")
LARGE_KERNEL = pytest.param(7, 3, 4, 13, 1, id="13x13")


def convolve_directly(x, kernel, stride):
    padding = [((len(kernel) - 1) // 2,) * 2] * 2
    return jax.lax.conv_general_dilated(x, kernel, (stride,) * 2, padding, dimension_numbers=("NHWC", "HWIO", "NHWC"))


@pytest.mark.parametrize(
    ("height", "width", "channels", "size", "stride"),
    [
        WINOGRAD,
        pytest.param(13, 16, 64, 3, 1, id="winograd-few-tiles"),
        LARGE_KERNEL,
        pytest.param(6, 5, 4, 3, 1, id="3x3"),
        pytest.param(9, 8, 3, 7, 2, id="7x7/2"),
        pytest.param(8, 9, 5, 4, 2, id="4x4/2"),
        pytest.param(7, 8, 5, 3, 2, id="3x3/2"),
        pytest.param(7, 8, 5, 1, 2, id="1x1/2"),
    ],
)
@pytest.mark.parametrize("target", [("cpu", "training"), ("cpu", "inference"), ("gpu", "training")], ids="-".join)
def test_convolutions_match_the_direct_form(height, width, channels, size, stride, target):
    x, kernel = sample_normal(0, 2, height, width, channels), sample_normal(1, size, size, channels, channels + 1)
    expected = compute_value_and_gradients(functools.partial(convolve_directly, stride=stride), x, kernel)
    with tuned_for(*target):
        assert_close(compute_value_and_gradients(functools.partial(conv2d, stride=stride), x, kernel), expected, 2e-5)


@pytest.mark.parametrize(("height", "width", "channels", "size", "stride"), [WINOGRAD, LARGE_KERNEL])
def test_cached_kernels_replace_the_parameter(height, width, channels, size, stride):
    module, x = Conv(channels + 1, size, use_bias=False), sample_normal(0, 2, height, width, channels)
    variables = make_random_variables(module, (x,))
    with tuned_for("cpu", "inference"):
        _, kernel_cache = jax.jit(functools.partial(module.apply, mutable=KERNEL_CACHE))(variables, x)
        actual = jax.jit(module.apply)(jax.tree.map(np.zeros_like, variables) | kernel_cache, x)
    assert_close(actual, convolve_directly(x, variables["params"]["kernel"], stride), 2e-5)


@pytest.mark.parametrize("window", [2, 3])
@pytest.mark.parametrize("platform", ["cpu", "gpu"])
@pytest.mark.parametrize("size", [(7, 10), (8, 5)])
def test_max_pool_and_its_gradient_match_flax_with_ties(window, platform, size):
    x, padding = np.round(sample_normal(0, 2, *size, 3)), [((window - 1) // 2,) * 2] * 2
    expected = compute_value_and_gradients(lambda x: nn.max_pool(x, (window, window), (2, 2), padding), x)
    with tuned_for(platform, "training"):
        assert_close(compute_value_and_gradients(lambda x: max_pool(x, window), x), expected, 1e-6)


def test_gelu_matches_jax_in_cpu_inference():
    x = np.linspace(-12, 12, 1001, dtype=np.float32)
    with tuned_for("cpu", "inference"):
        actual = gelu(x)
    np.testing.assert_allclose(actual, jax.nn.gelu(x, approximate=False), rtol=1e-6, atol=2e-6)


def test_relu_and_its_gradient_are_unchanged_in_gpu_training():
    x = np.float32([-np.inf, -1, -0.0, 0, 1e-30, 2, np.inf, np.nan])
    with tuned_for("gpu", "training"):
        actual = compute_value_and_gradients(relu, x)
    jax.tree.map(np.testing.assert_array_equal, actual, compute_value_and_gradients(jax.nn.relu, x))


@pytest.mark.parametrize(("height", "width"), [(5, 4), (1, 2)])
def test_upsampling_by_two_and_its_gradient_match_jax_in_gpu_training(height, width):
    x, size = sample_normal(0, 2, height, width, 3), (2 * height, 2 * width)
    expected = compute_value_and_gradients(lambda x: jax.image.resize(x, (2, *size, 3), "linear"), x)
    with tuned_for("gpu", "training"):
        assert_close(compute_value_and_gradients(lambda x: resize(x, size), x), expected, 1e-6)


@pytest.mark.parametrize(
    ("function", "argument", "name", "options", "tolerance"),
    [
        *(
            (resize, size, "interpolate", {"size": size, "mode": "bilinear"}, 1e-6)
            for size in [(14, 20), (3, 4), (9, 5)]
        ),
        (resize_bicubic, (12, 4), "interpolate", {"size": (12, 4), "mode": "bicubic"}, 1e-5),
        (avg_pool, 4, "avg_pool2d", {"kernel_size": 4, "ceil_mode": True}, 1e-6),
        (max_pool, 2, "max_pool2d", {"kernel_size": 2}, 0),
        (max_pool, 3, "max_pool2d", {"kernel_size": 3, "stride": 2, "padding": 1}, 0),
    ],
)
def test_resampling_matches_pytorch(function, argument, name, options, tolerance, reference):
    x = sample_normal(0, 1, 7, 10, 2)
    assert_close(function(x, argument), reference("runs.functional", name, x, options), tolerance)
