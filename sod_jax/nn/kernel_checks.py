"""Compares each op that has a platform-specific implementation with its definition, for `doctor`.

A whole network on random weights hides a wrong op: its attention is nearly uniform, and most of its shapes select no
special kernel. Each branch on `is_kernel_target` therefore needs an entry in `make_checks` whose shapes reach it.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from sod_jax.nn import activations, attention_ops, conv_ops, pooling, resample
from sod_jax.nn.attention import PredictionGuidedAttention
from sod_jax.nn.ca_fuse import CAFuse
from sod_jax.nn.tuning import tuned_for
from sod_jax.runtime.dtypes import get_compiler_options, matmul_precision

# The largest relative L2 error of a result or a gradient that rounding explains.
TOLERANCES = {"float32": 3e-5, "bfloat16": 3e-2}


class KernelCheck(NamedTuple):
    """An op, its definition and float32 arguments for both."""

    function: Callable[..., Any]
    definition: Callable[..., Any]
    arguments: Sequence[Any]
    supports_bfloat16: bool = True  # False for modules, whose rounding can change the sign of a ReLU's input.


def make_checks() -> dict[str, KernelCheck]:
    """Returns the checks by name. Maps are not square, and their sides are no multiple of a tile or a stride."""
    rng = np.random.default_rng(0)

    def sample(*shape: int, mean: float = 0.0, deviation: float = 1.0) -> np.ndarray:
        # bfloat16 holds these values exactly, so both dtypes have the same maxima and signs.
        return rng.normal(mean, deviation, shape).astype(jnp.bfloat16).astype(np.float32)

    def check_conv(size: int, stride: int, *shape: int, groups: int = 1) -> KernelCheck:
        padding, features = [((size - 1) // 2,) * 2] * 2, shape[-1] + 8 * (groups == 1)
        return KernelCheck(
            lambda x, kernel: conv_ops.conv2d(x, kernel, stride),
            lambda x, kernel: jax.lax.conv_general_dilated(
                x,
                kernel,
                (stride, stride),
                padding,
                dimension_numbers=("NHWC", "HWIO", "NHWC"),
                feature_group_count=groups,
            ),
            (sample(*shape), sample(size, size, shape[-1] // groups, features)),
        )

    def check_pooling(window: int) -> KernelCheck:
        padding = [((window - 1) // 2,) * 2] * 2
        return KernelCheck(
            lambda x: pooling.max_pool(x, window),
            lambda x: nn.max_pool(x, (window, window), (2, 2), padding),
            (rng.permutation(256).reshape(2, 8, 16, 1)[:, :7, :13].astype(np.float32) - 128,),  # No two are equal.
        )

    def check_attention(length: int) -> KernelCheck:
        # A few keys dominate each softmax. The logits are negative, so an unmasked key of padding would dominate all.
        query, key = (sample(2, length, 64, mean=mean, deviation=0.5) for mean in (0.6, -0.6))
        arguments = (query, key, sample(2, length, 64))
        return KernelCheck(attention_ops.attend, lambda q, k, v: jax.nn.softmax(q @ k.mT) @ v, arguments)

    def sample_variables(module: nn.Module, *inputs: np.ndarray) -> Any:
        shapes = jax.eval_shape(module.init, jax.random.key(0), *inputs)
        return jax.tree.map(lambda x: sample(*x.shape, deviation=0.3), shapes)

    def check_guided_attention(*inputs: np.ndarray) -> KernelCheck:
        module = PredictionGuidedAttention(8)
        variables = sample_variables(module, *inputs)
        apply = functools.partial(module.apply, variables, head=_apply_head, method="apply_with_head")
        return KernelCheck(apply, functools.partial(_define_guided_attention, variables["params"]), inputs, False)

    def check_fusion(*inputs: np.ndarray) -> KernelCheck:
        apply = functools.partial(CAFuse().apply, sample_variables(CAFuse(), *inputs))
        return KernelCheck(apply, apply, inputs, False)  # Outside `tuned_for`, it computes the paper's equations.

    x = sample(2, 9, 11, 8)
    return {
        "conv 3x3": check_conv(3, 1, *x.shape),
        "conv 3x3, 64 channels": check_conv(3, 1, 1, 15, 17, 64),
        "conv 4x4, stride 2": check_conv(4, 2, *x.shape),
        "conv 13x13": check_conv(13, 1, 1, 7, 6, 8),
        "conv 1x1, 4,096 pixels": check_conv(1, 1, 2, 32, 64, 8),
        "depthwise conv 3x3, stride 2": check_conv(3, 2, *x.shape, groups=8),
        "depthwise conv 5x5": check_conv(5, 1, *x.shape, groups=8),
        "max pool 2x2": check_pooling(2),
        "max pool 3x3": check_pooling(3),
        "resize": KernelCheck(
            lambda x: resample.resize(x, (18, 22)), lambda x: jax.image.resize(x, (2, 18, 22, 8), "linear"), (x,)
        ),
        "relu": KernelCheck(activations.relu, jax.nn.relu, (x,)),
        "gelu": KernelCheck(activations.gelu, functools.partial(jax.nn.gelu, approximate=False), (x,)),
        "attention, length 485": check_attention(485),
        "attention, length 1024": check_attention(1024),
        "guided attention": check_guided_attention(x, sample(2, 9, 11, 2)),
        "CA-Fuse": check_fusion(x, sample(2, 9, 11, 5), sample(2, 5, 6, 3)),
    }


def _apply_head(u: jax.Array) -> jax.Array:
    return u[..., :1] - 2 * u[..., 1:2] + 1


def _define_guided_attention(params: Any, f: jax.Array, query: jax.Array) -> tuple[jax.Array, jax.Array]:
    def project(name: str, x: jax.Array) -> jax.Array:
        return x.reshape(len(x), -1, x.shape[-1]) @ params[name]["kernel"][0, 0] + params[name]["bias"]

    key = project("phi", f)
    weights = jax.nn.softmax(project("theta", query) @ key.mT / key.shape[-1] ** 0.5)
    u = project("z", weights @ project("g", f)).reshape(f.shape) + f
    return u, _apply_head(u)


def measure_kernel_error(check: KernelCheck, dtype: str, platform: str, reference_device: Any) -> float:
    """Returns the largest relative error of an op's results for inference and training, and of its gradients.

    Args:
        check: The op, which runs on the default device.
        dtype: The name of its compute dtype.
        platform: The platform whose implementations are selected.
        reference_device: The device that computes the definition in float32.
    """

    def compute_actual(*arguments: Any) -> Any:
        with matmul_precision(getattr(jnp, dtype)):
            with tuned_for(platform, "inference"):
                result = check.function(*arguments)
            with tuned_for(platform, "training"):
                return result, *_differentiate(check.function, *arguments)

    def compute_expected(*arguments: Any) -> Any:
        with matmul_precision(jnp.float32):
            result, gradients = _differentiate(check.definition, *arguments)
        return result, result, gradients

    options = get_compiler_options(getattr(jnp, dtype))
    actual = jax.jit(compute_actual, compiler_options=options)(*(x.astype(dtype) for x in check.arguments))
    expected = jax.jit(compute_expected)(*jax.device_put(check.arguments, reference_device))
    return max(jax.tree.leaves(jax.tree.map(compute_relative_error, actual, expected)))


def compute_relative_error(actual: Any, expected: Any) -> float:
    """Returns the L2 norm of the difference over that of `expected`. It is infinite for NaN or unequal shapes."""
    actual, expected = np.asarray(actual, np.float64), np.asarray(expected, np.float64)
    if actual.shape != expected.shape or not np.isfinite(actual).all():
        return math.inf
    return float(np.linalg.norm(actual - expected) / np.linalg.norm(expected))


def _differentiate(function: Callable[..., Any], *arguments: Any) -> tuple[Any, Any]:
    """Returns the result, and the arguments' gradients for a fixed random cotangent."""
    result, backward = jax.vjp(function, *arguments)
    rng = np.random.default_rng(0)
    return result, backward(jax.tree.map(lambda y: rng.integers(-8, 9, y.shape).astype(y.dtype), result))
