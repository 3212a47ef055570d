"""The converter on random chains of operations and on extreme values. JAX computes the expected values."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from sod_jax import SodError
from tests.inference.onnx_chains import sample_chain, sample_values
from tests.inference.test_onnx_conversion import convert, run_model

MAGNITUDES = [0, 1e-20, 1e-8, 1e-4, 0.3, 0.49999997, 0.5, 1, 1.5, 2.5, 4.5, 8, 20, 80, 300, 2**23 + 1, 2**31, np.inf]
FLOATS = np.float32([*MAGNITUDES, *-np.array(MAGNITUDES), np.nan])
INTEGER_DTYPES = ["int8", "uint8", "int16", "uint16", "int32", "uint32"]


def assert_matches_jax(function, x, rtol=1e-5, atol=0):
    def compute_outputs(x):
        return jax.tree.leaves(function(x))

    outputs = zip(run_model(convert(compute_outputs, x.shape[1:]), x), jax.jit(compute_outputs)(x), strict=True)
    for index, (actual, expected) in enumerate(outputs):
        np.testing.assert_allclose(actual, np.asarray(expected), rtol, atol, err_msg=f"output {index}", strict=True)


@pytest.mark.parametrize("seed", range(40))
def test_random_chain_matches_jax(seed):
    shape, run_chain = sample_chain(seed)
    assert_matches_jax(run_chain, sample_values(np.random.default_rng(seed), 1 + seed % 3, *shape), atol=1e-5)


UNARY_NAMES = "abs acos acosh asin asinh atan atanh cbrt ceil cosh erf erfc exp exp2 expm1 floor is_finite log log1p"
UNARY_NAMES += " logistic rsqrt sign sinh sqrt tanh"


@pytest.mark.parametrize("name", UNARY_NAMES.split())
def test_function_keeps_its_relative_precision(name):
    assert_matches_jax(getattr(lax, name), FLOATS[None], atol=1e-37)


@pytest.mark.parametrize("name", ["softplus", "log_sigmoid", "elu", "relu", "relu6", "leaky_relu"])
def test_activation_keeps_its_relative_precision(name):
    assert_matches_jax(getattr(nn, name), FLOATS[None], atol=1e-37)


@pytest.mark.parametrize("name", ["atan2", "div", "max", "min", "pow", "rem", "eq", "ne", "le", "gt"])
def test_binary_function_of_extreme_values(name):
    assert_matches_jax(lambda x: getattr(lax, name)(x[:, None, :], x[:, :, None]), FLOATS[None], atol=1e-37)


def test_rounding_is_exact():
    assert_matches_jax(lambda x: [jnp.round(x), lax.round(x)], FLOATS[None], rtol=0)


def test_cast_to_an_integer_saturates():
    assert_matches_jax(lambda x: [x.astype(dtype) for dtype in ["bool", *INTEGER_DTYPES]], FLOATS[None], rtol=0)


@pytest.mark.parametrize("dtype", INTEGER_DTYPES)
def test_integer_arithmetic_is_exact(dtype):
    def compute_pairs(x):
        x = x.astype(dtype)
        functions = (lax.div, lax.rem, jnp.floor_divide, jnp.remainder, lax.add, lax.mul, lax.max, lax.min, lax.lt)
        return [[function(x[:, None, :], x[:, :, None]) for function in functions], x**5, x.max(1), jnp.sort(x)]

    assert_matches_jax(compute_pairs, FLOATS[None], rtol=0)


def test_nan_is_ordered_as_in_jax():
    x = np.float32([[1, np.nan, 3, np.nan], [np.nan, np.inf, 0, -np.inf], [2, -1, 5, np.nan], [-np.inf] * 4])
    functions = (jnp.max, jnp.min, jnp.argmax, jnp.argmin, jnp.sort, jnp.argsort, jnp.nanmedian, jnp.nanmax)
    assert_matches_jax(lambda x: [function(x, axis=1) for function in functions], x)


def pad_map(x, mode="constant"):
    return jnp.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0)), mode)


def sum_windows(x, side):
    return lax.reduce_window(x, 0.0, lax.add, (1, side, side, 1), (1,) * 4, "SAME")


CASES = {
    "edge_padding": lambda x: pad_map(x, "edge"),
    "mean_padding": lambda x: pad_map(x, "mean"),
    "empty_reductions": lambda x: [function(x[:, :0], 1) for function in (jnp.sum, jnp.prod, jnp.any, jnp.all)],
    "empty_scan": lambda x: lax.scan(lambda y, row: (y + 1, y), x, length=0),
    "empty_batch": lambda x: jnp.concatenate([x[3:].reshape(-1, 7), x.reshape(-1, 7)]),
    "window_counts": lambda x: [sum_windows(jnp.float32(x > 0), side) % 1 == 0 for side in (5, 7)],
    "zero_padded_max_pool": lambda x: nn.max_pool(pad_map(-abs(x) - 1), (3, 3)),
    "masked_max_pool": lambda x: nn.max_pool(jnp.where(x > 1, x, -jnp.inf), (2, 2)),
    "unsigned_min_pool": lambda x: lax.reduce_window(
        x.astype(jnp.uint8), np.uint8(255), lax.min, (1, 1, 2, 1), (1,) * 4, "SAME"
    ),
    "scalar_update": lambda x: lax.dynamic_update_slice(x.sum(), x.max(), ()),
    "endless_loop_in_an_unused_branch": lambda x: lax.cond(
        x.min() > 0, lambda: lax.while_loop(lambda y: y < 100, lambda y: 2 * y, x.min()), x.max
    ),
    "histogram": lambda x: jnp.zeros(3).at[jnp.tile(x.ravel() > 0, 5000).astype(int)].add(1),
}


@pytest.mark.parametrize("name", CASES)
def test_edge_case_matches_jax(name):
    assert_matches_jax(CASES[name], sample_values(np.random.default_rng(0), 3, 6, 7, 2), atol=1e-6)


def test_pool_does_not_read_a_pad_that_older_runtimes_would_merge():
    nodes = convert(CASES["zero_padded_max_pool"]).graph.node
    producers = {node.output[0]: node.op_type for node in nodes}
    assert [producers[node.input[0]] for node in nodes if node.op_type == "MaxPool"] == ["Max"]


def test_scatter_with_a_function_is_rejected():
    with pytest.raises(SodError, match="primitive 'scatter'"):
        convert(lambda x: x.at[:, np.array([0, 2])].apply(jnp.sin))
