import jax
import numpy as np
import pytest
import scipy.special

from sod_jax.nn import NonLocalAttention, PredictionGuidedAttention
from tests.helpers import make_random_variables, sample_normal

FEATURES, QUERY = sample_normal(0, 2, 3, 4, 6), sample_normal(1, 2, 3, 4, 2)

pytestmark = pytest.mark.parametrize("module", [NonLocalAttention(4), PredictionGuidedAttention(16)])


def test_sown_weights_are_the_softmax_of_the_scaled_logits(module):
    variables = make_random_variables(module, (FEATURES, QUERY))
    theta, phi = (variables["params"][name] for name in ("theta", "phi"))
    query = QUERY.reshape(2, 12, -1) @ theta["kernel"][0, 0] + theta["bias"]
    key = FEATURES.reshape(2, 12, -1) @ phi["kernel"][0, 0] + phi["bias"]
    expected = scipy.special.softmax(query @ key.swapaxes(1, 2) / np.sqrt(module.inner), axis=-1)
    _, state = jax.jit(lambda: module.apply(variables, FEATURES, QUERY, mutable="intermediates"))()
    (actual,) = state["intermediates"]["attention_weights"]
    np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_weights_are_not_sown_at_init(module):
    assert set(jax.eval_shape(lambda: module.init(jax.random.key(0), FEATURES, QUERY, mutable=True))) == {"params"}


def test_weights_are_not_traced_unless_requested(module):
    variables = make_random_variables(module, (FEATURES, QUERY))

    def count_exponentials(mutable):
        return str(jax.make_jaxpr(lambda: module.apply(variables, FEATURES, QUERY, mutable=mutable))()).count(" exp ")

    assert [count_exponentials(mutable) for mutable in (False, "batch_stats", "intermediates")] == [1, 1, 2]
