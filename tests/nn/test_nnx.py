"""Every block inside an NNX model."""

import jax
import pytest
from flax import nnx

from tests.helpers import assert_close
from tests.nn.blocks import BLOCKS


class Parent(nnx.Module):
    def __init__(self, block):
        self.block = nnx.bridge.ToNNX(block, rngs=nnx.Rngs(0))

    def __call__(self, *inputs):
        return self.block(*inputs)


def compute_loss(outputs):
    return sum(jax.numpy.sin(leaf).sum() for leaf in jax.tree.leaves(outputs))


@pytest.mark.slow
@pytest.mark.parametrize("name", BLOCKS)
def test_value_and_gradient_match_linen(name):
    module_class, fields, inputs = BLOCKS[name]
    block = module_class(**fields)
    parent = Parent(block)
    nnx.bridge.lazy_init(parent, *inputs)
    params = nnx.to_pure_dict(nnx.state(parent.block, nnx.Param))
    actual = nnx.jit(nnx.value_and_grad(lambda parent: compute_loss(parent(*inputs))))(parent)
    expected = jax.jit(jax.value_and_grad(lambda params: compute_loss(block.apply({"params": params}, *inputs))))(
        params
    )
    assert_close((actual[0], nnx.to_pure_dict(actual[1])["block"]), expected)
