import jax
import jax.numpy as jnp
import numpy as np
import pytest

from sod_jax.training import objectives
from sod_jax.training.step_runner import shard_batches


def compute_linear_adversarial_losses(weight, source, target):
    return objectives.adversarial_terms(lambda weight, x: weight * x, weight, source, target)


def test_the_supervised_set_is_labelled_0_and_the_generator_pushes_the_other_towards_it():
    source, target = jnp.array([-2.0]), jnp.array([3.0])
    discriminator_loss, generator_loss, accuracy = compute_linear_adversarial_losses(1.0, source, target)
    assert discriminator_loss == pytest.approx(np.log1p(np.exp(-2)) + np.log1p(np.exp(-3)))
    assert generator_loss == pytest.approx(np.log1p(np.exp(3)))
    assert (accuracy, compute_linear_adversarial_losses(-1.0, source, target)[2]) == (1, 0)


def test_each_adversarial_loss_has_gradients_only_for_its_own_parameters():
    gradients = jax.jacobian(lambda *x: compute_linear_adversarial_losses(*x)[:2], (0, 1, 2))(0.7, -2.0, 3.0)
    assert (np.array(gradients) != 0).tolist() == [[True, False, False], [False, False, True]]


@pytest.mark.parametrize("device_count", [1, 2, 4])
def test_every_device_gets_both_streams_and_microbatches_do_not_depend_on_the_device_count(device_count, monkeypatch):
    monkeypatch.setattr(jax, "local_device_count", lambda: device_count)
    shards = shard_batches({"rgb": {"image": np.arange(8)}, "rgbd": {"image": 100 + np.arange(8)}}, 2)
    assert shards["rgb"]["image"].shape == (device_count, 2, 4 // device_count)
    assert shards["rgb"]["image"].swapaxes(0, 1).reshape(2, 4).tolist() == [[0, 2, 4, 6], [1, 3, 5, 7]]
    np.testing.assert_array_equal(shards["rgbd"]["image"], 100 + shards["rgb"]["image"])
