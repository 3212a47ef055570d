import numpy as np
import pytest

from sod_jax import SodError
from sod_jax.configs.base import make_optimizer_config
from sod_jax.training.config.loading import load_config
from sod_jax.training.optimizers import get_update_count, make_optimizer

STEPS = np.arange(4)


def test_the_papers_solver_is_sgd_with_momentum_and_decay():
    optimizer = make_optimizer(load_config("pcanet_paper").optimizer, 10)
    params, gradients = np.float32([[2.0]]), np.float32([[3.0]])
    first, state = optimizer.update(gradients, optimizer.init(params), params)
    second, _ = optimizer.update(gradients, state, params)
    np.testing.assert_allclose(np.ravel([first, second]), -1e-8 * (3 + 5e-4 * 2) * np.array([1, 1.9]), rtol=1e-5)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"schedule": "constant"}, np.ones(4)),
        ({"schedule": "cosine", "warmup_steps": 2}, (1 + np.cos(np.pi * STEPS / 4)) / 2 * [0.5, 1, 1, 1]),
        ({"schedule": "polynomial", "power": 0.7}, (1 - STEPS / 4) ** 0.7),
        ({"schedule": "step", "decay_every": 2, "decay_factor": 0.3}, [1, 1, 0.3, 0.3]),
    ],
)
def test_learning_rates_follow_the_schedule(options, expected):
    optimizer, ones = make_optimizer(make_optimizer_config("adam", 0.1, **options), 4), np.ones(1, np.float32)
    state, rates = optimizer.init(ones), []
    for _ in STEPS:
        update, state = optimizer.update(ones, state, ones)
        rates.append(-update[0])
    np.testing.assert_allclose(rates, 0.1 * np.array(expected), rtol=1e-4)


def test_backbones_have_their_own_learning_rate():
    config = make_optimizer_config("adam", 0.1, schedule="constant", backbone_rate_factor=0.25)
    params = {"encoder": {"rgb": {"w": np.float32(1)}, "head": {"w": np.float32(1)}}}
    optimizer = make_optimizer(config, 4, [("encoder", "rgb")])
    updates = optimizer.update(params, optimizer.init(params), params)[0]["encoder"]
    np.testing.assert_allclose([updates["rgb"]["w"], updates["head"]["w"]], [-0.025, -0.1], rtol=1e-4)
    with pytest.raises(SodError, match="no part from make_backbone"):
        make_optimizer(config, 4)


def test_muon_orthogonalises_kernels_and_gives_biases_the_direction_of_adam():
    rng = np.random.default_rng(0)
    gradient = rng.standard_normal((3, 3, 4, 6), np.float32) * np.geomspace(1, 20, 6, dtype=np.float32)
    gradients = {"conv": {"kernel": gradient, "bias": np.float32([3, -0.01])}}
    optimizer = make_optimizer(make_optimizer_config("muon", 0.1, schedule="constant"), 4)
    updates, state = optimizer.update(gradients, optimizer.init(gradients), gradients)
    left, _, right = np.linalg.svd(gradient.reshape(36, 6), full_matrices=False)
    # In the gradient's singular basis, five Newton-Schulz steps leave a diagonal between 0.68 and 1.21.
    diagonal = left.T @ np.reshape(updates["conv"]["kernel"], (36, 6)) @ right.T / (-0.1 * 0.2 * np.sqrt(36))
    np.testing.assert_allclose(diagonal, np.diag(np.diag(diagonal)), atol=1e-3)
    np.testing.assert_allclose(np.diag(diagonal), 1, atol=0.33)
    bias_update = updates["conv"]["bias"].tolist()
    assert bias_update[0] < 0 and bias_update[0] == pytest.approx(-bias_update[1], rel=1e-4)
    assert get_update_count(state) == 1
