"""Invalid maps raise an error in an eager call, and score NaN when traced."""

import jax
import numpy as np
import pytest

from sod_jax import SodError, metrics

MASK = np.hypot(*(np.indices((12, 16)) - 6)) < 4
DISTANCE = metrics.distance_to_foreground(MASK)
VALID_MAP = np.where(MASK, 0.9, 0.2)
INVALID_MAPS = {
    "nan": np.full(MASK.shape, np.nan),
    "one nan": np.where(np.arange(MASK.size).reshape(MASK.shape) == 77, np.nan, VALID_MAP),
    "infinity": np.where(MASK, np.inf, 0),
    "logits": np.where(MASK, 4.0, -4.0),
    "negative": VALID_MAP - 0.5,
    "0..255": 255 * VALID_MAP,
}
JITTABLE_FUNCTIONS = {
    **{name: getattr(metrics, name) for name in ("scores", "mae", "s_measure", "f_measure", "e_measure", "overlap")},
    "weighted_f": lambda prediction, mask, size=None: metrics.weighted_f(prediction, mask, DISTANCE, size),
}


@pytest.mark.parametrize("name", ["score", *JITTABLE_FUNCTIONS])
@pytest.mark.parametrize("dtype", [np.float64, np.float16, jax.numpy.bfloat16])
def test_an_eager_call_rejects_invalid_maps(name, dtype):
    for map_name, prediction in INVALID_MAPS.items():
        with pytest.raises(SodError, match="contains NaN" if "nan" in map_name else r"must be in 0\.\.1"):
            JITTABLE_FUNCTIONS.get(name, metrics.score)(prediction.astype(dtype), MASK)


def test_under_jit_only_the_invalid_maps_of_a_batch_score_nan():
    def compute_all(prediction):
        return [function(prediction, MASK) for function in JITTABLE_FUNCTIONS.values()]

    for scores in jax.tree.leaves(jax.jit(jax.vmap(compute_all))(np.stack([VALID_MAP, *INVALID_MAPS.values()]))):
        assert np.isfinite(scores[0]).all()
        assert np.isnan(scores[1:]).all()


def test_padding_may_hold_any_value_but_size_must_fit():
    prediction, mask = np.pad(MASK * 1.0, (0, 2), constant_values=np.nan), np.pad(~MASK, (0, 2))
    sizes = np.array([MASK.shape, MASK.shape[::-1], (0, 16)])
    np.testing.assert_equal(np.array(jax.jit(jax.vmap(metrics.mae, (None, None, 0)))(prediction, mask, sizes))[0], 1)
    assert np.isnan(jax.jit(jax.vmap(metrics.mae, (None, None, 0)))(VALID_MAP, MASK, sizes[1:])).all()
    with pytest.raises(SodError, match=r"size=\(16, 12\)"):
        metrics.mae(VALID_MAP, MASK, (16, 12))


def test_rounding_errors_beyond_0_and_1_are_accepted():
    assert metrics.score(np.where(MASK, 1 + 1e-6, -1e-6), MASK)["mae"] == 0


def test_distances_need_a_bool_mask_and_its_shape():
    with pytest.raises(TypeError, match="bool mask"):
        metrics.distance_to_foreground(INVALID_MAPS["nan"])
    with pytest.raises(ValueError, match="distance and mask"):
        metrics.score(VALID_MAP, MASK, distance=np.pad(DISTANCE, 1))
    with pytest.raises(ValueError, match="distance and mask"):
        metrics.weighted_f(VALID_MAP, MASK, DISTANCE.T)
