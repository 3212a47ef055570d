import jax
import numpy as np
import pytest

from sod_jax.models import PCANet
from sod_jax.nn import tuned_for
from sod_jax.training.methods.base import Batch
from tests.helpers import assert_close, load_method, sample_normal
from tests.models import conversion

RGB, HHA = sample_normal(0, 2, 64, 96, 3), sample_normal(1, 2, 64, 96, 3)
MASK = (sample_normal(2, 2, 64, 96, 1) > 0.5).astype(np.float32)


def load_method_and_reference(name, reference):
    method = load_method(name, {"model.width": "0.0625", "dtype": "float32"})
    fields = {key: method.config.model[key] for key in ("width", "cross_modal", "bpdc")}
    return method, reference("runs.pcanet_step", fields, RGB, HHA, MASK)


def group_by_head(output):
    sides = {"rgb": output.rgb_sides, "depth": output.depth_sides, "joint": output.joint_sides}
    return sides | {"unmixed": output.unmixed_sides, "mixture": output.mixture}


def test_outputs_losses_and_gradients_match_pytorch(reference):
    method, (weights, outputs, terms, gradients) = load_method_and_reference("pcanet", reference)

    def compute_loss(params):
        losses, terms = method.losses({"network": params}, {"rgbd": Batch((RGB, HHA), MASK)})
        output = method.module.apply({"params": params}, RGB, HHA)
        return losses["network"], (group_by_head(output), {"loss": losses["network"], **terms})

    with tuned_for("cpu", "training"):
        actual_gradients, (actual_outputs, actual_terms) = jax.jit(jax.grad(compute_loss, has_aux=True))(
            conversion.convert_pcanet(weights)
        )
    assert len(actual_terms) == 1 + 16
    assert_close(actual_outputs, outputs)
    assert_close(actual_terms, terms)
    assert_close(actual_gradients, conversion.convert_pcanet(gradients))
    with tuned_for("cpu", "inference"):
        inferred = jax.jit(method.module.apply)({"params": conversion.convert_pcanet(weights)}, RGB, HHA)
    assert_close(group_by_head(inferred), outputs)


@pytest.mark.parametrize("name", ["pcanet_3a", "pcanet_3b", "pcanet_3b_bpdc", "pcanet_paper"])
def test_other_configs_match_pytorch(name, reference):
    method, (weights, _, terms, _) = load_method_and_reference(name, reference)
    losses, _ = jax.jit(method.losses)(
        {"network": conversion.convert_pcanet(weights)}, {"rgbd": Batch((RGB, HHA), MASK)}
    )
    expected = {"pcanet_3a": terms["joint_2"], "pcanet_paper": 32 * 48 * terms["loss"]}.get(name, terms["loss"])
    assert_close(losses["network"], expected)


def test_the_default_network_has_the_papers_parameter_count():
    image = np.zeros((1, 224, 224, 3), np.float32)
    output, variables = jax.eval_shape(PCANet().init_with_output, jax.random.key(0), image, image)
    assert sum(leaf.size for leaf in jax.tree.leaves(variables)) == 131_576_513
    assert output.saliency.shape == (1, 112, 112, 1)
