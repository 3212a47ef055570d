from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from sod_jax.backbones.vit import Block
from sod_jax.nn import attend, tuned_for
from tests.helpers import CUDNN_VERSION_CHECK, assert_close, sample_normal
from tests.nn.blocks import compute_value_and_gradients


def attend_directly(query, key, value):
    return jax.nn.softmax(query @ key.mT) @ value


def select_gpu(monkeypatch, capability):
    with monkeypatch.context() as patch:
        patch.setattr(jax, "local_devices", lambda: [SimpleNamespace(compute_capability=capability)])
        return tuned_for("gpu", "training")


def test_blocked_attention_matches_the_definition():
    arguments = sample_normal(0, 2, 2101, 8), sample_normal(1, 2, 333, 8), sample_normal(2, 2, 333, 5)
    expected = compute_value_and_gradients(attend_directly, *arguments)
    assert_close(compute_value_and_gradients(attend, *arguments), expected, 1e-5)


def test_attention_memory_is_linear_in_the_length():
    def measure_temporary_bytes(length):
        x = jax.ShapeDtypeStruct((1, length, 16), jnp.float32)
        gradient = jax.jit(jax.grad(lambda x: attend(x, x, x).sum()))
        return gradient.lower(x).compile().memory_analysis().temp_size_in_bytes

    assert measure_temporary_bytes(8192) < 4.5 * measure_temporary_bytes(2048)


@pytest.mark.parametrize("length", [65, 66])
def test_padded_attention_matches_the_definition(length, monkeypatch):
    """XLA computes in place of cuDNN. The logits are negative, so an unmasked zero key would dominate."""
    query, key, value = (jnp.bfloat16(sample_normal(seed, 2, length, 8) + mean) for seed, mean in enumerate((1, -1, 0)))
    dot_product_attention, lengths = jax.nn.dot_product_attention, []

    def attend_with_xla(*arrays, implementation, **options):
        lengths.append(arrays[0].shape[1])
        return dot_product_attention(*map(jnp.float32, arrays), implementation="xla", **options)

    monkeypatch.setattr(jax.nn, "dot_product_attention", attend_with_xla)
    with select_gpu(monkeypatch, "9.0"):
        actual = compute_value_and_gradients(attend, query, key, value)
    expected = compute_value_and_gradients(attend_directly, *map(jnp.float32, (query, key, value)))
    assert lengths == [66]
    assert_close(actual[0], expected[0], 1e-5)
    assert_close(actual[1], expected[1], 2**-8)  # The gradients are rounded to bfloat16.


@pytest.mark.parametrize(
    ("capability", "dtype", "token_count", "expected"),
    [
        ("9.0", jnp.bfloat16, 485, 2),
        ("8.0", jnp.bfloat16, 484, 2),
        ("9.0", jnp.float32, 485, 0),
        ("7.5", jnp.bfloat16, 485, 0),
        ("gfx942", jnp.bfloat16, 485, 0),
    ],
)
def test_a_transformer_block_lowers_for_cuda(capability, dtype, token_count, expected, monkeypatch):
    monkeypatch.setattr(CUDNN_VERSION_CHECK, lambda: 93000)
    block, tokens = Block(heads=2, rank=0, dtype=dtype), np.zeros((1, 2, token_count, 128), np.float32)
    variables = jax.eval_shape(block.init, jax.random.key(0), tokens[0])
    step = jax.pmap(jax.grad(lambda variables, x: block.apply(variables, x).sum()), in_axes=(None, 0))
    with select_gpu(monkeypatch, capability):
        text = jax.jit(step).trace(variables, tokens).lower(lowering_platforms=("cuda",)).as_text()
    assert text.count("__cudnn$fmha") == expected  # The forward and the backward kernel.
