"""`doctor`'s checks pass each platform-specific op as it is, and fail a plausible wrong one."""

from types import SimpleNamespace

import flax.linen as nn
import jax
import jax.numpy as jnp
import pytest

from sod_jax.nn import (
    activations,
    attention,
    attention_ops,
    ca_fuse,
    conv_ops,
    depthwise,
    kernel_checks,
    matmul,
    pooling,
    resample,
    winograd,
)

DOT_PRODUCT_ATTENTION = jax.nn.dot_product_attention


@pytest.fixture
def passes(monkeypatch):
    """passes(name, platform, dtype) runs one check. XLA computes in place of cuDNN."""

    def attend_with_xla(*arrays, implementation, **options):
        return DOT_PRODUCT_ATTENTION(*map(jnp.float32, arrays), implementation="xla", **options).astype(arrays[0].dtype)

    monkeypatch.setattr(jax.nn, "dot_product_attention", attend_with_xla)
    monkeypatch.setattr(jax, "local_devices", lambda: [SimpleNamespace(compute_capability="9.0")])

    def run_check(name, platform, dtype):
        error = kernel_checks.measure_kernel_error(kernel_checks.make_checks()[name], dtype, platform, jax.devices()[0])
        return error <= kernel_checks.TOLERANCES[dtype]

    return run_check


def ignore_queries(original, query, key, value):
    return original(0 * query, key, value)


def omit_padding_mask(original, *arrays, query_seq_lengths, key_value_seq_lengths, **options):
    return original(*arrays, **options)


def scale_logits(original, *arrays, scale, **options):
    return original(*arrays, **options)


def flip_kernel(original, x, kernel, *arguments):
    return original(x, kernel[::-1, ::-1], *arguments)


def transpose_kernel(original, *arguments):
    return original(*arguments).swapaxes(0, 1)


def spread_gradient(original, x, window=2):
    mean = nn.avg_pool(x, (window, window), (2, 2), [((window - 1) // 2,) * 2] * 2)
    return jax.lax.stop_gradient(pooling._max_pool_direct(x, window) - mean) + mean


def omit_residuals(original, module, streams):
    return module._split_joint_kernel(streams)


def swap_joint_kernels(original, module, streams):
    (rgb, depth, deeper), bias = original(module, streams)
    return [rgb[:, :, ::-1], depth, deeper], bias


def omit_query_bias(original, *arguments):
    query, key = original(*arguments)
    return query[..., :-1], key[..., :-1]


def omit_head_bias(original, module, f, query, head):
    u, logit = original(module, f, query, head)
    return u, logit - attention.is_kernel_target("cpu", "inference")


FAULTS = [
    ("attention, length 1024", "gpu", attention_ops, "_attend_with_cudnn", ignore_queries),
    ("attention, length 485", "gpu", jax.nn, "dot_product_attention", omit_padding_mask),
    ("attention, length 1024", "gpu", jax.nn, "dot_product_attention", scale_logits),
    ("attention, length 485", "cpu", attention_ops, "attend", ignore_queries),
    ("conv 3x3", "cpu", conv_ops, "_conv_with_custom_vjp", flip_kernel),
    ("conv 3x3", "gpu", conv_ops, "materialize_gradient", lambda _, x: jax.lax.stop_gradient(x)),
    ("conv 3x3, 64 channels", "cpu", winograd, "transform_kernel", lambda original, kernel: original(kernel[::-1])),
    ("conv 3x3, 64 channels", "cpu", winograd, "compute_kernel_gradient", transpose_kernel),
    ("conv 4x4, stride 2", "cpu", conv_ops, "_conv_space_to_depth", flip_kernel),
    ("conv 13x13", "cpu", conv_ops, "_conv_by_kernel_rows", flip_kernel),
    ("conv 13x13", "cpu", jax.lax, "optimization_barrier", lambda _, x: x[::-1]),  # In `multiply_transposed`.
    ("conv 1x1, 4,096 pixels", "cpu", matmul, "contract_rows", lambda original, x, y: original(x[:-1], y[:-1])),
    ("depthwise conv 3x3, stride 2", "cpu", depthwise, "correlate", flip_kernel),
    ("depthwise conv 5x5", "cpu", depthwise, "correlate_with_custom_vjp", flip_kernel),
    ("max pool 2x2", "gpu", pooling, "_max_pool_with_indices", spread_gradient),
    ("max pool 3x3", "cpu", pooling, "_max_pool_with_elementwise_gradient", spread_gradient),
    ("resize", "gpu", resample, "_double_size", lambda _, x: x.repeat(2, axis=1).repeat(2, axis=2)),
    ("relu", "gpu", activations, "_fusible_relu", lambda _, x: x + jax.lax.stop_gradient(jax.nn.relu(-x))),
    ("gelu", "cpu", jax.lax, "erf", lambda _, x: jnp.tanh(1.128379 * x + 0.100909 * x**3)),
    ("guided attention", "cpu", attention, "_project_query_key", omit_query_bias),
    ("guided attention", "cpu", attention.NonLocalAttention, "apply_with_head", omit_head_bias),
    ("CA-Fuse", "cpu", ca_fuse.CAFuse, "_fold_residuals", omit_residuals),
    ("CA-Fuse", "gpu", ca_fuse.CAFuse, "_split_joint_kernel", swap_joint_kernels),
]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "platform", "owner", "attribute", "fault"), FAULTS, ids=[f"{x[3]}-{x[4].__name__}" for x in FAULTS]
)
def test_a_wrong_op_fails_its_check(name, platform, owner, attribute, fault, passes, monkeypatch):
    dtype = "bfloat16" if name.startswith("attention") else "float32"
    assert passes(name, platform, dtype)
    original = getattr(owner, attribute)
    monkeypatch.setattr(owner, attribute, lambda *arguments, **options: fault(original, *arguments, **options))
    assert not passes(name, platform, dtype)
