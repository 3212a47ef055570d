import cv2
import jax
import numpy as np
import pytest
import scipy.ndimage

from sod_jax import metrics
from sod_jax.metrics import boundaries
from sod_jax.metrics.host import MaskScorer


def make_random_pair(seed, max_side=150):
    """Returns a noisy prediction of any range and a soft mask of one or more objects, at a random size."""
    rng = np.random.default_rng(seed)
    size = rng.integers(9, max_side, 2)
    field = cv2.resize(rng.normal(size=(5, 5)), size, interpolation=cv2.INTER_CUBIC)
    mask = np.clip(128 + 400 * (field - np.quantile(field, rng.uniform(0.3, 0.9))), 0, 255).astype(np.uint8)
    low, high = np.sort(rng.choice(256, 2, replace=False)) if seed % 2 else (0, 255)
    noise = rng.normal(0, 0.5, field.shape) if seed % 3 else cv2.resize(rng.normal(size=(9, 9)), size)
    probability = 1 / (1 + np.exp(-rng.uniform(1, 6) * (field + noise)))
    return np.rint(low + (high - low) * probability).astype(np.uint8), mask


def make_extreme_pairs():
    prediction, mask = make_random_pair(1)
    single_pixel = np.zeros_like(mask)
    single_pixel[4, 5] = 255
    masks = [mask, np.zeros_like(mask), np.full_like(mask, 255), single_pixel]
    predictions = [prediction, np.zeros_like(mask), np.full_like(mask, 255), mask, 255 - mask]
    constant_pairs = [(np.full_like(mask, level), mask) for level in (1, 77, 127, 128, 200)]
    return [(prediction, mask) for prediction in predictions for mask in masks] + constant_pairs


def score_pair(prediction, mask):
    return metrics.score(prediction, mask > 128, distance=metrics.distance_to_foreground(mask > 128))


def assert_scores_match(pairs, expected_scores):
    for index, ((prediction, mask), expected) in enumerate(zip(pairs, expected_scores, strict=True)):
        actual = MaskScorer(mask > 128).score(prediction, expected)
        for name, value in expected.items():
            np.testing.assert_allclose(actual[name], value, rtol=0, atol=1e-6, err_msg=f"{name} of pair {index}")


@pytest.mark.slow
@pytest.mark.parametrize("function", ["compute_scores", "compute_optional_scores"])
def test_random_maps_match_pysodmetrics(function, reference):
    """The last maps span several tiles in both directions."""
    pairs = [make_random_pair(seed, 150 if seed < 150 else 700) for seed in range(156)]
    assert_scores_match(pairs, reference(f"peer_metrics.{function}", pairs))


def test_extreme_maps_match_pysodmetrics(reference):
    pairs = make_extreme_pairs()
    assert_scores_match(pairs, reference("peer_metrics.compute_scores", pairs))


def test_optional_scores_of_extreme_maps_match_pysodmetrics(reference):
    pairs = [(prediction, mask) for prediction, mask in make_extreme_pairs() if not mask.all()]  # It raises on those.
    assert_scores_match(pairs, reference("peer_metrics.compute_optional_scores", pairs))


def test_size_invariant_scores_of_a_full_mask_are_the_plain_scores():
    prediction, mask = make_random_pair(1)
    actual = MaskScorer(np.ones_like(mask, bool)).score(prediction, ["si_mae", "si_mean_f", "mae", "f_curve"])
    assert actual["si_mae"] == pytest.approx(actual["mae"])
    assert actual["si_mean_f"] == pytest.approx(actual["f_curve"].mean())


def test_false_positives_far_from_a_small_object_match_pysodmetrics(reference):
    mask = np.zeros((300, 400), np.uint8)
    mask[100:140, 150:190] = 255
    prediction = np.maximum(mask, np.random.default_rng(0).integers(0, 5, mask.shape, np.uint8))
    assert_scores_match([(prediction, mask)], reference("peer_metrics.compute_scores", [(prediction, mask)]))


def test_a_map_wider_than_8192_pixels_matches_pysodmetrics(reference):
    pairs = [tuple(np.tile(array[:40], 75) for array in make_random_pair(0))]
    assert pairs[0][0].shape[1] > 8192
    assert_scores_match(pairs, reference("peer_metrics.compute_scores", pairs))


@pytest.mark.parametrize("seed", range(12))
def test_boundary_iou_matches_its_definition(seed):
    prediction, mask = make_random_pair(2 * seed, 300)
    levels = prediction / 255
    levels = (levels - levels.min()) / (levels.max() - levels.min())
    width = max(round(0.02 * np.hypot(*mask.shape)), 1)
    first, second = (
        region & (scipy.ndimage.distance_transform_cdt(np.pad(region, 1))[1:-1, 1:-1] <= width)
        for region in (levels > 0.5, mask > 128)
    )
    actual = MaskScorer(mask > 128).score(prediction, ["boundary_iou"])
    assert actual == {"boundary_iou": pytest.approx((first & second).sum() / (first | second).sum())}


def test_a_mask_is_transformed_once_and_only_for_selected_scores(monkeypatch):
    calls, build_edge_pyramid = [], boundaries.build_edge_pyramid
    monkeypatch.setattr(cv2, "distanceTransform", None)
    monkeypatch.setattr(boundaries, "build_edge_pyramid", lambda labels: calls.append(1) or build_edge_pyramid(labels))
    prediction, mask = make_random_pair(0)
    scorer = MaskScorer(mask > 128)
    for _ in range(3):
        scorer.score(prediction, ["multiscale_iou"])
    assert len(calls) == 3 + 1


def test_a_mask_in_the_last_row_has_finite_scores():
    mask = np.zeros((20, 30), np.uint8)
    mask[-1] = 255
    assert score_pair(mask, mask)["s_measure"] == pytest.approx(1)
    assert np.isfinite(np.hstack(list(score_pair(make_random_pair(0)[0][:20, :30], mask).values()))).all()


@pytest.mark.slow
@pytest.mark.parametrize("function", [metrics.score, lambda *pair: jax.jit(metrics.scores)(*pair)._asdict()])
def test_counts_are_exact_above_2_to_the_24(function):
    mask = np.zeros((4097, 4202), bool)
    mask[0, 0] = True
    prediction = np.full(mask.shape, 255, np.uint8)
    prediction[-1, -3:] = 0
    actual = function(prediction, mask)
    assert actual["iou"] == pytest.approx(1 / (mask.size - 3), rel=1e-6)
    assert function(255 - prediction, mask)["mae"] == pytest.approx(4 / mask.size, rel=1e-6)


@pytest.mark.slow
def test_padded_batches_under_jit_and_vmap_match_the_host():
    pairs = [make_random_pair(seed) for seed in range(40)] + make_extreme_pairs()

    def pad(array, fill_value):
        return np.pad(array, [(0, 150 - side) for side in array.shape], constant_values=fill_value)

    predictions = np.stack([pad(prediction / np.float32(255), 0.9) for prediction, _ in pairs])
    masks = np.stack([pad(mask > 128, True) for _, mask in pairs])
    distances = np.stack([pad(metrics.distance_to_foreground(mask > 128), 0) for _, mask in pairs])
    sizes = np.array([mask.shape for _, mask in pairs])
    actual = jax.jit(jax.vmap(metrics.scores))(predictions, masks, sizes)._asdict()
    actual["weighted_f"] = jax.jit(jax.vmap(metrics.weighted_f))(predictions, masks, distances, sizes)
    expected = [score_pair(*pair) for pair in pairs]
    assert actual.keys() == expected[0].keys()
    for name, values in actual.items():
        np.testing.assert_allclose(values, [scores[name] for scores in expected], atol=1e-6, err_msg=name)


def test_named_metrics_are_the_fields_of_scores():
    prediction, mask = make_random_pair(1)
    functions = (metrics.mae, metrics.s_measure, metrics.f_measure, metrics.e_measure, metrics.overlap)
    actual = jax.jit(lambda *pair: [function(*pair) for function in functions])(prediction, mask > 128)
    names = ["mae", "s_measure", "f_curve", "adaptive_f", "e_curve", "adaptive_e", "iou", "dice"]
    for name, value in zip(names, jax.tree.leaves(actual), strict=True):
        np.testing.assert_allclose(value, score_pair(prediction, mask)[name], atol=1e-6)


def test_transposed_float_arrays_score_as_their_8_bit_copies():
    prediction, mask = make_random_pair(2)
    expected = score_pair(prediction.T.copy(), mask.T.copy())
    np.testing.assert_equal(score_pair(prediction.T / 255, mask.T), expected)


@pytest.mark.parametrize("function", [metrics.mae, metrics.score])
def test_a_mask_that_is_not_bool_is_rejected(function):
    with pytest.raises(TypeError, match="bool mask"):
        function(np.zeros((4, 4)), np.zeros((4, 4), np.uint8))
