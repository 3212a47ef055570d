import jax
import numpy as np
import pytest

from sod_jax.models import SynergyNet
from sod_jax.nn import tuned_for
from sod_jax.training.methods.base import Batch
from sod_jax.training.state import init_random_state
from tests.helpers import assert_close, load_method, sample_normal
from tests.models import conversion

RGB, RGBD = sample_normal(0, 2, 64, 80, 3), sample_normal(1, 2, 64, 80, 3)
MASK = (sample_normal(2, 2, 64, 80, 1) > 0.5).astype(np.float32)
DEPTH = np.random.default_rng(3).random(MASK.shape, np.float32)
DEPTH[0, :50] = DEPTH[1, :, :3] = np.nan
BATCHES = {"rgb": Batch((RGB,), mask=MASK), "rgbd": Batch((RGBD,), depth=DEPTH)}


@pytest.fixture(scope="module")
def method():
    return load_method("synergy", {"model.width": "0.125", "dtype": "float32"})


@pytest.fixture(scope="module")
def pytorch(reference):
    weights, outputs, terms, gradients = reference("runs.synergy_step", 0.125, RGB, MASK, RGBD, DEPTH)
    return conversion.convert_param_groups(weights), outputs, terms, conversion.convert_param_groups(gradients)


def test_outputs_match_pytorch(method, pytorch):
    params, expected, _, _ = pytorch

    @jax.jit
    def compute_outputs(params):
        output = method.module.apply({"params": params["network"]}, RGB)
        with tuned_for("cpu", "inference"):
            tuned = method.module.apply({"params": params["network"]}, RGB).maps()
        actual = {"F": output.initial_saliency, "R": output.initial_depth, "P": output.saliency, "Q": output.depth}
        for task, name in (("saliency", "ds"), ("depth", "dt")):
            v = actual[f"{task}_features"] = [getattr(output, f"{task}_features")[level] for level in (3, 4, 5)]
            maps = [*v, jax.nn.sigmoid(getattr(output, task))]
            actual[name] = method.discriminator.apply({"params": params["discriminators"][name]}, maps)
        return actual, tuned

    actual, tuned = compute_outputs(params)
    assert_close(actual, expected)
    assert_close(tuned, {"saliency": expected["P"], "depth": expected["Q"]})


def test_losses_and_both_groups_gradients_match_pytorch(method, pytorch):
    """PyTorch takes each group's gradient from its own loss alone, so any leak between the two would show."""
    params, _, expected, gradients = pytorch

    def compute_total_loss(params):
        losses, terms = method.losses(params, BATCHES)
        return sum(losses.values()), losses | terms

    with tuned_for("cpu", "training"):
        actual, terms = jax.jit(jax.grad(compute_total_loss, has_aux=True))(params)
    assert terms.keys() - expected.keys() == {"ds_accuracy", "dt_accuracy"}
    assert_close({name: terms[name] for name in expected}, expected)
    for group in gradients:
        assert_close(actual[group], gradients[group])


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("synergy_b", {"fin_s"}),
        ("synergy_bm", {"fin_s"}),
        ("synergy_bma", {"init_s", "init_d", "fin_s", "fin_d"}),
    ],
)
def test_ablations_omit_their_modules(name, expected):
    method = load_method(name)
    params = jax.eval_shape(lambda: init_random_state(method)).params
    losses, terms = jax.eval_shape(method.losses, params, BATCHES)
    assert (set(losses), set(terms)) == ({"network"}, expected)
    assert ("fam3" in params["network"]["saliency_decoder"]) == (name != "synergy_b")
    assert ("depth_trunk" in params["network"]) == (name == "synergy_bma")
    assert method.config.batch_size // len(method.fields_by_stream) == 8


def test_the_default_network_has_the_papers_parameter_count():
    variables = jax.eval_shape(SynergyNet().init, jax.random.key(0), np.zeros((1, 256, 256, 3), np.float32))
    assert sum(leaf.size for leaf in jax.tree.leaves(variables)) == 46_169_676
