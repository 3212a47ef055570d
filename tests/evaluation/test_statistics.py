import numpy as np
import pytest
import scipy.stats

from sod_jax.evaluation import EvaluationReport
from sod_jax.evaluation.results import Result, SystemResults
from sod_jax.evaluation.statistics import DatasetStatistics, apply_holm_correction


def make_statistics(metric, **values_by_method):
    """Each keyword is a method's list of runs, and a run is its per-image values by key."""

    def make_result(method, values):
        image_count = len(next(iter(values.values())))
        return Result(method, "set", list(map(str, range(image_count))), values, selected_metrics=[metric])

    groups = [[make_result(method, values) for values in runs] for method, runs in values_by_method.items()]
    return DatasetStatistics(list(map(SystemResults, groups)))


def compare_runs(reference_runs, other_runs):
    """Compares two arrays [runs, images] of S."""
    a, b = ([{"s_measure": scores} for scores in runs] for runs in (reference_runs, other_runs))
    [comparison] = make_statistics("s_measure", a=a, b=b).compare("a")
    return comparison


def compute_f_mean_pr(precision, recall, axis=-1):
    precision, recall = precision.mean(axis), recall.mean(axis)
    return 1.3 * precision * recall / (0.3 * precision + recall)


def test_intervals_match_scipy():
    values = np.random.default_rng(0).beta(8, 2, 150)
    expected = scipy.stats.bootstrap([values], np.mean, method="percentile", rng=0).confidence_interval
    actual = make_statistics("s_measure", a=[{"s_measure": values}]).compute_intervals("a")
    assert actual["s_measure"] == pytest.approx(expected, abs=0.002)


@pytest.mark.parametrize("gain", [0.0, 0.004, 0.02])
def test_p_values_match_scipy(gain):
    """The gain is far below the spread between images, so only a paired test can detect it."""
    rng = np.random.default_rng(1)
    a = rng.uniform(0.3, 0.9, 60)
    b = a + rng.normal(gain, 0.02, 60)
    actual = compare_runs([a], [b])
    expected = scipy.stats.permutation_test([b - a], np.mean, permutation_type="samples", rng=0).pvalue
    assert actual.p_value == pytest.approx(expected, abs=0.03)
    assert actual.difference == pytest.approx((b - a).mean())
    assert actual.low < actual.difference < actual.high


def test_intervals_and_p_values_of_f_from_mean_precision_and_recall_match_scipy():
    rng = np.random.default_rng(3)
    a = rng.beta(4, 2, (2, 80))
    b = np.clip(a + rng.normal(0.005, 0.05, a.shape), 0, 1)
    runs = {name: [{"adaptive_precision": x[0], "adaptive_recall": x[1]}] for name, x in {"a": a, "b": b}.items()}
    statistics = make_statistics("adaptive_f_mean_pr", **runs)
    expected = scipy.stats.bootstrap(a, compute_f_mean_pr, paired=True, method="percentile", rng=0).confidence_interval
    assert statistics.compute_intervals("a")["adaptive_f_mean_pr"] == pytest.approx(expected, abs=0.003)

    def compute_difference(first_indices, second_indices):
        values = np.hstack([a, b])
        return compute_f_mean_pr(*values[:, first_indices]) - compute_f_mean_pr(*values[:, second_indices])

    indices = np.arange(160).reshape(2, 80)
    expected = scipy.stats.permutation_test(indices, compute_difference, permutation_type="samples", rng=0).pvalue
    assert statistics.compare("a")[0].p_value == pytest.approx(expected, abs=0.03)


@pytest.mark.slow
@pytest.mark.parametrize("metric", ["max_f", "max_f_mean_pr"])
def test_maxima_over_thresholds_have_the_nominal_false_positive_rate(metric):
    rejection_count = 0
    for pair in np.random.default_rng(2).random((200, 2, 3, 20, 8)):
        a, b = ([dict(zip(("f_curve", "precision", "recall"), curves, strict=True))] for curves in pair)
        rejection_count += make_statistics(metric, a=a, b=b).compare("a")[0].p_value < 0.05
    assert 3 <= rejection_count <= 18


@pytest.mark.parametrize("run_count", [1, 2])
def test_equal_methods_do_not_differ(run_count):
    runs = [np.linspace(0, 1, 9)] * run_count
    assert compare_runs(runs, runs)[4:8] == pytest.approx((0, 0, 0, 1), abs=1e-9)


def test_the_seed_test_is_welchs_when_images_add_no_variance():
    a, b, image_offsets = np.array([0.80, 0.83, 0.81]), np.array([0.84, 0.85, 0.88, 0.83]), np.linspace(-0.1, 0.1, 30)
    actual = compare_runs(a[:, None] + image_offsets, b[:, None] + image_offsets)
    expected = scipy.stats.ttest_ind(b, a, equal_var=False)
    assert (actual.low, actual.high, actual.p_value) == pytest.approx(
        (*expected.confidence_interval(), expected.pvalue)
    )


@pytest.mark.slow
@pytest.mark.parametrize(("seed_deviation", "image_deviation"), [(0.02, 0.005), (0.002, 0.05)])
def test_the_seed_test_has_at_most_the_nominal_false_positive_rate(seed_deviation, image_deviation):
    """A test over images alone rejects most trials of the first case, and one over seeds alone those of the second."""
    rng, rejection_count = np.random.default_rng(4), 0
    for _ in range(200):
        scores = rng.normal(0.8, seed_deviation, (2, 3, 1)) + rng.normal(0, image_deviation, (2, 1, 40))
        rejection_count += compare_runs(*scores).p_value < 0.05
    assert 2 <= rejection_count <= 18


def test_a_single_run_is_given_the_seed_variance_of_the_other_method():
    """That is the pooled t-test, in which the single run adds no degree of freedom."""
    a, b, image_offsets = np.array([0.80, 0.83, 0.81]), np.array([0.86]), np.linspace(-0.1, 0.1, 30)
    actual = compare_runs(a[:, None] + image_offsets, b[:, None] + image_offsets)
    expected = scipy.stats.ttest_ind(b, a)
    assert (actual.low, actual.high, actual.p_value) == pytest.approx(
        (*expected.confidence_interval(), expected.pvalue)
    )


def compare_methods(scores, against=None):
    """Returns the p-values of a report on S [methods, images]."""
    names = list(map(str, range(scores.shape[1])))
    results = [Result(str(index), "set", names, {"s_measure": row}) for index, row in enumerate(scores)]
    return [comparison.p_value for comparison in EvaluationReport(results, against=against).comparisons]


@pytest.mark.slow
def test_selecting_the_best_method_as_reference_keeps_the_nominal_false_positive_rate():
    trials = np.random.default_rng(5).normal(0.8, 0.05, (200, 10, 30))
    assert 2 <= sum(min(compare_methods(scores)) < 0.05 for scores in trials) <= 15


def test_a_named_reference_is_corrected_for_fewer_tests_than_the_best_method():
    scores = np.random.default_rng(6).normal([[0.85], [0.82], [0.82], [0.82]], 0.05, (4, 40))
    assert min(compare_methods(scores)) == pytest.approx(min(compare_methods(scores, against="0")) * 6 / 3)


def test_a_clear_difference_is_significant_among_many_methods():
    scores = np.random.default_rng(7).normal(0.7, 0.05, (20, 100))
    scores[0] += 0.1
    assert max(compare_methods(scores)) < 0.001


def test_p_values_below_the_resampling_resolution_are_at_least_the_exact_ones():
    signs = np.repeat([1, -1], [80, 20])
    actual = compare_runs([np.full(100, 0.5)], [0.5 + 0.1 * signs]).p_value
    assert scipy.stats.binomtest(80, 100).pvalue <= actual < 1e-6


def test_holm_correction():
    assert apply_holm_correction([0.04, 0.01, 0.03, 0.6]) == pytest.approx([0.09, 0.04, 0.09, 0.6])
