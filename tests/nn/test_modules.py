"""Each module in isolation."""

import subprocess
import sys

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from sod_jax.nn import KERNEL_CACHE, CAFuse, PredictionGuidedAttention, tuned_for
from tests.helpers import assert_close, make_random_variables, sample_normal
from tests.nn.blocks import BLOCKS, X, compute_value_and_gradients


@pytest.mark.slow
@pytest.mark.parametrize("name", BLOCKS)
def test_modules_support_vmap_jvp_remat_and_bfloat16(name):
    module_class, fields, inputs = BLOCKS[name]
    module = module_class(**fields)
    variables = make_random_variables(module, inputs)

    def compute_loss(module, variables):
        return sum(jnp.sin(leaf).sum() for leaf in jax.tree.leaves(module.apply(variables, *inputs)))

    @jax.jit
    def apply_transformations(variables):
        gradient = jax.grad(compute_loss, 1)(module, variables)
        per_example = jax.vmap(lambda x: module.apply(variables, *x))(jax.tree.map(lambda x: x[:, None], inputs))
        return {
            "direct": module.apply(variables, *inputs),
            "vmap": jax.tree.map(lambda x: x[:, 0], per_example),
            "bfloat16": module_class(**fields, dtype=jnp.bfloat16).apply(variables, *inputs),
            "directional_derivative": sum(
                map(jnp.vdot, jax.tree.leaves(gradient), jax.tree.leaves(variables), strict=True)
            ),
            "jvp": jax.jvp(lambda v: compute_loss(module, v), (variables,), (variables,))[1],
            "remat": jax.jvp(lambda v: compute_loss(nn.remat(module_class)(**fields), v), (variables,), (variables,))[
                1
            ],
        }

    actual = apply_transformations(variables)
    assert_close(actual["vmap"], actual["direct"])
    assert_close(actual["bfloat16"], actual["direct"], 0.05)
    assert_close([actual["jvp"], actual["remat"]], [actual["directional_derivative"]] * 2, 1e-3)


@pytest.mark.parametrize("use", ["training", "inference"])
def test_guided_attention_and_its_head_match_equation_6(use):
    guide, module = sample_normal(1, 2, 9, 11, 2), PredictionGuidedAttention(inner=8)
    variables = make_random_variables(module, (X, guide))

    def apply_layer(name, x):
        return x @ variables["params"][name]["kernel"][0, 0] + variables["params"][name]["bias"]

    u = X.reshape(2, 99, 6)
    weights = np.exp(apply_layer("theta", guide.reshape(2, 99, 2)) @ apply_layer("phi", u).mT / np.sqrt(8))
    v = (apply_layer("z", weights / weights.sum(-1, keepdims=True) @ apply_layer("g", u)) + u).reshape(X.shape)

    def head(v):
        return v @ sample_normal(5, 6, 2) + 3

    @jax.jit
    def apply(variables):
        return module.apply(variables, X, guide), *module.apply(variables, X, guide, head, method="apply_with_head")

    with tuned_for("cpu", use):
        assert_close(apply(variables), (v, v, head(v)), 1e-5)


@pytest.mark.parametrize("deeper", [None, sample_normal(2, 2, 4, 5, 3)])
def test_ca_fuse_is_the_same_when_folded_for_inference(deeper):
    module, inputs = CAFuse(features=7), (X, sample_normal(1, 2, 9, 11, 4), deeper)
    variables = make_random_variables(module, inputs)

    @jax.jit
    def apply_folded(variables):
        with tuned_for("cpu", "inference"):
            output, kernel_cache = module.apply(variables, *inputs, mutable=KERNEL_CACHE)
            return [output, module.apply(variables | kernel_cache, *inputs)], kernel_cache

    actual, kernel_cache = apply_folded(variables)
    assert "folded" in kernel_cache[KERNEL_CACHE]
    assert_close(actual, [jax.jit(module.apply)(variables, *inputs)] * 2, 1e-5)


@pytest.mark.parametrize("deeper", [None, sample_normal(2, 2, 4, 5, 3)])
@pytest.mark.parametrize("cross_modal", [True, False])
def test_ca_fuse_has_the_same_values_and_gradients_in_gpu_training(cross_modal, deeper):
    module, inputs = CAFuse(7, ((4, 3),), cross_modal), (X[:, :8, :10], sample_normal(1, 2, 8, 10, 4), deeper)
    variables = make_random_variables(module, inputs)

    def apply(variables, inputs):
        return jnp.concatenate(jax.tree.leaves(module.apply(variables, *inputs)), axis=-1)

    expected = compute_value_and_gradients(apply, variables, inputs)
    with tuned_for("gpu", "training"):
        assert_close(compute_value_and_gradients(apply, variables, inputs), expected, 1e-5)


def test_folded_ca_fuse_does_not_trace_the_unfolded_convolution():
    module, inputs = CAFuse(features=7), (X, X)
    variables = make_random_variables(module, inputs)
    with tuned_for("cpu", "inference"):
        assert "concatenate" not in str(jax.make_jaxpr(module.apply)(variables, *inputs))


@pytest.mark.multiprocess
def test_imports_load_no_heavy_modules_and_start_no_backend():
    script = """
import os, sys
flags = os.environ["XLA_FLAGS"]
import sod_jax.cli
assert "jax" not in sys.modules and "numpy" not in sys.modules
import sod_jax.nn, sod_jax.models
import jax
jax.config.update("jax_num_cpu_devices", 2)  # It raises once a backend has started.
assert os.environ["XLA_FLAGS"] == flags
import sod_jax.inference.files.file_prediction
import sod_jax.evaluation.saved_maps, sod_jax.evaluation.report.evaluation_report
assert not {"tensorflow_datasets", "orbax.checkpoint", "array_record", "grain"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=120)
