"""Each block of `sod_jax.nn` with its fields and inputs: odd, non-square and of unequal widths."""

import jax

from sod_jax.nn import BPDC, FAM, AdaptedDense, CAFuse, NonLocalAttention, PatchDiscriminator, PredictionGuidedAttention
from tests.helpers import sample_normal

X = sample_normal(0, 2, 9, 11, 6)
BLOCKS = {
    "ca_fuse": (CAFuse, {"adaptation": ((4, 3),)}, (X, sample_normal(1, 2, 9, 11, 5), sample_normal(2, 2, 5, 6, 3))),
    "bpdc": (BPDC, {}, ([X, X[::-1]],)),
    "non_local": (NonLocalAttention, {"inner": 4}, (X,)),
    "guided": (PredictionGuidedAttention, {"inner": 8}, (X, sample_normal(1, 2, 20, 21, 2))),
    "adapted": (AdaptedDense, {"features": 5, "rank": 2}, (X,)),
    "fam": (FAM, {}, (X,)),
    "discriminator": (PatchDiscriminator, {"embedding": 2, "widths": (3, 4)}, ([X, sample_normal(1, 2, 5, 4, 1)],)),
}


def compute_value_and_gradients(function, *arguments):
    """Returns the result of `function` and its VJP with a fixed random cotangent."""

    def compute(*arguments):
        y, backward = jax.vjp(function, *arguments)
        return y, backward(sample_normal(9, *y.shape))

    return jax.jit(compute)(*arguments)
