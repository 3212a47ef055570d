import numpy as np
import pytest

from sod_jax import SodError
from sod_jax.configs.base import make_optimizer_config
from sod_jax.training.config.loading import load_config
from sod_jax.training.optimizers import make_optimizer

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
