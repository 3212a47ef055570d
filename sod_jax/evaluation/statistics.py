"""Confidence intervals and paired tests, over the choice of test images and, given several runs, of the seed.

Resampling draws whole images with a fixed seed. Max F and max E select their threshold again in every resample.
"""

import functools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from sod_jax.arithmetic import ceil_div
from sod_jax.evaluation.metric_registry import METRICS
from sod_jax.evaluation.results import Result, SystemResults

RESAMPLE_COUNT = 2000
MAX_CHUNK_SIZE = 1 << 22  # The resampling weights that are converted to float64 at once.
TIE_TOLERANCE = 1e-12

type Interval = tuple[float, float]


class Comparison(NamedTuple):
    """One row of comparisons.csv.

    Attributes:
        dataset: The dataset's label.
        metric: The metric's name.
        method: The method that is tested.
        against: The reference method.
        difference: The score of `method` minus that of `against`.
        low: The lower bound of the difference's 95% interval.
        high: Its upper bound.
        p_value: Two-sided, and Holm-corrected over the methods of this dataset and metric or, if the reference is
            the best-scoring method, over all their pairs.
        test: "permutation" or, if either method has several runs, "welch".
    """

    dataset: str
    metric: str
    method: str
    against: str
    difference: float
    low: float
    high: float
    p_value: float
    test: str


class DatasetStatistics:
    """The intervals and tests of `methods` on one dataset. Each run is bootstrapped once, for both."""

    def __init__(self, systems: Sequence[SystemResults]) -> None:
        names = list(systems[0].runs[0].names)
        if any(list(run.names) != names for system in systems for run in system.runs):
            raise ValueError("A paired test needs results on the same images.")
        self._systems, self._image_count = {system.system_name: system for system in systems}, len(names)

    def compute_intervals(self, system_name: str) -> dict[str, Interval]:
        """Returns the 95% interval of each score of `method`."""
        results = self._systems[system_name]
        return {
            name: self._run_welch_test(score, self._samples[system_name][name], [results.run_scores[name]])[0]
            if len(results.runs) > 1
            else _compute_percentile_interval(self._samples[system_name][name])
            for name, score in results.scores.items()
        }

    def compare(self, reference: str, *, is_selected_by_score: bool = False) -> list[Comparison]:
        """Tests every other method against `reference`, in each metric that both have.

        If the reference `is_selected_by_score`, any pair of methods could have been tested, so all pairs count in
        Holm's correction.
        """
        pairs = (
            self._compare_pair(system_name, reference) for system_name in self._systems if system_name != reference
        )
        uncorrected, comparisons = [test for tests in pairs for test in tests], []
        for name in self._systems[reference].scores:
            tests = [test for test in uncorrected if test.metric == name]
            test_count = math.comb(len(tests) + 1, 2) if is_selected_by_score else len(tests)
            p_values = apply_holm_correction([test.p_value for test in tests], test_count).tolist()
            comparisons += [test._replace(p_value=p_value) for test, p_value in zip(tests, p_values, strict=True)]
        return comparisons

    def _compare_pair(self, system_name: str, reference: str) -> Iterator[Comparison]:
        first, second = self._systems[system_name], self._systems[reference]
        differences = {
            name: score - second.scores[name] for name, score in first.scores.items() if name in second.scores
        }
        has_seeds = len(first.runs) > 1 or len(second.runs) > 1
        p_values = {} if has_seeds else self._run_permutation_tests(first.runs[0], second.runs[0], differences)
        for name, difference in differences.items():
            samples = self._samples[system_name][name] - self._samples[reference][name]
            if has_seeds:
                run_scores = first.run_scores[name], second.run_scores[name]
                (interval, p_value), test = self._run_welch_test(difference, samples, run_scores), "welch"
            else:
                interval, p_value, test = _compute_percentile_interval(samples), p_values[name], "permutation"
            yield Comparison(first.dataset, name, system_name, reference, difference, *interval, p_value, test)

    def _run_permutation_tests(self, first: Result, second: Result, differences: dict[str, float]) -> dict[str, float]:
        """Returns, by metric, the fraction of random per-image swaps that give at least as large a |difference|."""
        columns = {name: first.get_columns(name) - second.get_columns(name) for name in differences}
        p_values = {}
        for name, shifts in _compute_weighted_means(self._swap_masks, columns).items():
            first_scores = METRICS[name].compute_score(first.column_means[name] - shifts)
            second_scores = METRICS[name].compute_score(second.column_means[name] + shifts)
            p_values[name] = _compute_permutation_p_value(differences[name], first_scores - second_scores)
        return p_values

    def _run_welch_test(
        self, estimate: float, samples: np.ndarray, run_scores: Sequence[np.ndarray]
    ) -> tuple[Interval, float]:
        """Returns the t interval of `estimate` and the p-value against 0.

        Its variance is that of the bootstrap `samples` over images, plus that of each mean over `run_scores`. A method
        with one run is given the other's seed variance. The degrees of freedom are Welch-Satterthwaite's.
        """
        from scipy.special import stdtr, stdtrit

        single_run_count = sum(len(scores) == 1 for scores in run_scores)
        terms = [
            (scores.var(ddof=1) * (1 / len(scores) + single_run_count), len(scores) - 1)
            for scores in run_scores
            if len(scores) > 1
        ]
        variances, degrees = np.transpose([*terms, (samples.var(), max(self._image_count - 1, 1))])
        variances += TIE_TOLERANCE**2
        standard_error, total_degrees = np.sqrt(variances.sum()), variances.sum() ** 2 / (variances**2 / degrees).sum()
        margin = float(stdtrit(total_degrees, 0.975) * standard_error)
        return (estimate - margin, estimate + margin), float(2 * stdtr(total_degrees, -abs(estimate) / standard_error))

    @functools.cached_property
    def _samples(self) -> dict[str, dict[str, np.ndarray]]:
        """By method and metric, the bootstrap samples [RESAMPLE_COUNT] of the mean over runs."""
        weights = _sample_bootstrap_weights(self._image_count)

        def bootstrap_run(run: Result) -> dict[str, np.ndarray]:
            means = _compute_weighted_means(weights, {name: run.get_columns(name) for name in run.metrics})
            return {name: METRICS[name].compute_score(means[name]) for name in means}

        samples = {}
        for system_name, results in self._systems.items():
            run_samples = list(map(bootstrap_run, results.runs))
            samples[system_name] = {
                name: np.mean([run[name] for run in run_samples], axis=0) for name in results.scores
            }
        return samples

    @functools.cached_property
    def _swap_masks(self) -> np.ndarray:
        return np.random.default_rng(0).integers(2, size=(RESAMPLE_COUNT, self._image_count), dtype=np.uint8)


def apply_holm_correction(p_values: Sequence[float], test_count: int | None = None) -> np.ndarray:
    """Returns `p_values` adjusted by Holm's method, which controls the family-wise error rate.

    `test_count` is the size of the family, if it also has tests that were not run. Those count as p = 1.
    """
    order = np.argsort(p_values)
    adjusted = np.maximum.accumulate(np.take(p_values, order) * ((test_count or len(order)) - np.arange(len(order))))
    return np.minimum(adjusted, 1)[np.argsort(order)]


def _compute_permutation_p_value(difference: float, permuted_differences: np.ndarray) -> float:
    """Returns the fraction of `permuted_differences` whose magnitude is at least that of `difference`.

    If there is none, Hoeffding's bound for sums with random signs extends the result below the resolution of
    1 / `RESAMPLE_COUNT`. Without it, no difference could be significant in a family of more than 100 tests.
    """
    count = np.count_nonzero(np.abs(permuted_differences) >= abs(difference) - TIE_TOLERANCE)
    p_value = float(1 + count) / (1 + RESAMPLE_COUNT)
    if count:
        return p_value
    variance = np.mean(permuted_differences**2) + TIE_TOLERANCE**2
    return min(p_value, 2 * math.exp(-(difference**2) / (2 * variance)))


@functools.lru_cache(maxsize=1)
def _sample_bootstrap_weights(image_count: int) -> np.ndarray:
    """Returns how often each image is drawn in each resample: uint8 [RESAMPLE_COUNT, image_count]."""
    rng = np.random.default_rng(0)
    draws = (rng.integers(image_count, size=image_count) for _ in range(RESAMPLE_COUNT))
    return np.array([np.bincount(indices, minlength=image_count).astype(np.uint8) for indices in draws])


def _compute_weighted_means(weights: np.ndarray, columns: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Returns, by metric, the means [RESAMPLE_COUNT, K] of its `columns` [images, K] under each row of `weights`."""
    if not columns:
        return {}
    table = np.hstack(list(columns.values())) / weights.shape[1]
    chunks = np.array_split(weights, ceil_div(weights.size, MAX_CHUNK_SIZE))
    means = np.vstack([chunk.astype(np.float64) @ table for chunk in chunks])
    boundaries = np.cumsum([array.shape[1] for array in columns.values()])[:-1]
    return dict(zip(columns, np.hsplit(means, boundaries), strict=True))


def _compute_percentile_interval(samples: np.ndarray) -> Interval:
    low, high = np.percentile(samples, (2.5, 97.5))
    return float(low), float(high)
