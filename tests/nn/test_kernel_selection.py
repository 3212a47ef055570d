import jax
import jax.numpy as jnp
import pytest

from sod_jax import SodError
from sod_jax.nn import max_pool, tuned_for

X = jnp.arange(16.0).reshape(1, 4, 4, 1)


def test_a_trace_made_inside_the_context_is_not_reused_outside():
    pool = jax.jit(lambda x: max_pool(x))
    with tuned_for("cpu", "training"):
        pool(X)
    assert jax.jvp(pool, (X,), (X,))[1].ravel().tolist() == [5, 7, 13, 15]


def test_a_trace_made_outside_the_context_is_not_reused_inside():
    pool = jax.jit(lambda x: max_pool(x))
    assert "custom_vjp" not in str(pool.trace(X).jaxpr)
    with tuned_for("cpu", "training"):
        assert "custom_vjp" in str(pool.trace(X).jaxpr)


@pytest.mark.parametrize(
    ("platform", "use", "message"), [("cuda", "training", "platform 'cuda'"), ("cpu", "train", "use 'train'")]
)
def test_unknown_targets_are_rejected(platform, use, message):
    with pytest.raises(SodError, match=message), tuned_for(platform, use):
        pass
