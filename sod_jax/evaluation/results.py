"""The per-image scores of one run on one dataset, and their grouping into table rows."""

import dataclasses
import functools
import re
from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np

from sod_jax.evaluation.metric_registry import DEFAULT_METRICS, METRICS


@dataclasses.dataclass(frozen=True)
class Result:
    """The scores of one run, which is a model's output or a directory of maps, on one dataset.

    Attributes:
        system_name: The table row. Runs that differ only in seed have the same one.
        dataset: The dataset's label.
        names: The image names.
        values: Arrays with a row per image, by the keys of `MaskScorer.score` and "depth_error".
        load_images: Returns, for an image index, the uint8 "image" (if available), "mask" and "prediction".
        read_preview: Returns, for an image index and a modality's name, the uint8 image of that input, or None.
        selected_metrics: The metrics to report, where `values` has their keys.
        run: What distinguishes this run from the method's others, such as "seed0".
    """

    system_name: str
    dataset: str
    names: Sequence[str]
    values: Mapping[str, np.ndarray]
    load_images: Callable[[int], dict[str, np.ndarray]] | None = None
    read_preview: Callable[[int, str], np.ndarray | None] | None = None
    selected_metrics: Sequence[str] = DEFAULT_METRICS
    run: str = ""

    @property
    def metrics(self) -> list[str]:
        """The names of the reported metrics."""
        return [name for name in self.selected_metrics if self.values.keys() >= set(METRICS[name].keys)]

    @functools.cached_property
    def column_means(self) -> dict[str, np.ndarray]:
        """By metric, the mean over images of `Metric.get_columns`."""
        return {name: self.get_columns(name).mean(axis=0) for name in self.metrics}

    def get_columns(self, name: str) -> np.ndarray:
        """Returns `Metric.get_columns` for the metric `name`."""
        return METRICS[name].get_columns(self.values)

    def summary(self) -> dict[str, float]:
        """Returns the dataset's score in each metric."""
        return {name: float(METRICS[name].compute_score(means)) for name, means in self.column_means.items()}

    def compute_image_scores(self, name: str) -> np.ndarray:
        """Returns each image's score in the metric `name`, at the dataset's best threshold if there are several."""
        metric = METRICS[name]
        threshold = metric.compute_curve(self.column_means[name]).argmax()
        return metric.compute_curve(self.get_columns(name))[:, threshold]


@dataclasses.dataclass(frozen=True)
class SystemResults:
    """One method's runs on one dataset."""

    runs: Sequence[Result]

    @property
    def system_name(self) -> str:
        return self.runs[0].system_name

    @property
    def dataset(self) -> str:
        return self.runs[0].dataset

    @functools.cached_property
    def run_scores(self) -> dict[str, np.ndarray]:
        """Each run's score, for the metrics that all runs have."""
        summaries = [run.summary() for run in self.runs]
        names = [name for name in summaries[0] if all(name in summary for summary in summaries)]
        return {name: np.array([summary[name] for summary in summaries]) for name in names}

    @functools.cached_property
    def scores(self) -> dict[str, float]:
        """The mean over runs, by metric."""
        return {name: float(scores.mean()) for name, scores in self.run_scores.items()}

    @property
    def standard_deviations(self) -> dict[str, float]:
        """The sample standard deviation over runs, by metric. It is empty for a single run."""
        return {name: float(scores.std(ddof=1)) for name, scores in self.run_scores.items() if len(scores) > 1}

    @property
    def empty_mask_count(self) -> int:
        return int(np.sum(self.runs[0].values.get("is_mask_empty", 0)))

    def has_values(self, key: str) -> bool:
        """Returns whether every run has per-image values for `key`."""
        return all(key in run.values for run in self.runs)

    def compute_mean_curve(self, key: str) -> np.ndarray:
        """Returns the curve `key` [256], averaged over images and runs."""
        return np.mean([run.values[key].mean(axis=0, dtype=np.float64) for run in self.runs], axis=0)


type ResultsByDataset = Mapping[str, Sequence[SystemResults]]


def group_results(results: Iterable[Result], datasets: Iterable[str] = ()) -> ResultsByDataset:
    """Groups `results` by dataset and then by method, in the order of `datasets` and then of first appearance."""
    runs: dict[str, dict[str, list[Result]]] = {dataset: {} for dataset in datasets}
    for result in results:
        runs.setdefault(result.dataset, {}).setdefault(result.system_name, []).append(result)
    return {dataset: list(map(SystemResults, by_system.values())) for dataset, by_system in runs.items() if by_system}


def get_output_system_name(system_name: str, output: str) -> str:
    """Returns the table row of a model's `output`."""
    return system_name if output == "saliency" else f"{system_name}/{output}"


def stack_rows(rows: Sequence[Mapping[str, np.ndarray]]) -> dict[str, np.ndarray]:
    """Stacks per-image scores into one array per key."""
    return {key: np.array([row[key] for row in rows]) for key in rows[0]}


def escape_control_characters(name: str) -> str:
    """Replaces control characters and undecodable bytes in a user's `name` by their escape sequences."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]", lambda match: ascii(match[0])[1:-1], name)
