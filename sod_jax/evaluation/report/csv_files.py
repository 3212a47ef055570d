"""The CSV files of a report."""

import csv
import io
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from sod_jax.evaluation.metric_registry import METRICS
from sod_jax.evaluation.results import Result, ResultsByDataset, escape_control_characters
from sod_jax.evaluation.statistics import Comparison
from sod_jax.metrics.measures import combine_precision_and_recall

CURVE_COLUMNS = {"precision": "precision", "recall": "recall", "f": "f_curve", "e": "e_curve"}


def format_image_scores(results: Sequence[Result], metrics: Iterable[str]) -> str:
    """Returns per_image.csv, whose columns average to the scores. It omits the metrics for which none would."""
    names = [name for name in metrics if name in METRICS and METRICS[name].reduction != "mean_pr"]

    def make_rows(result: Result) -> Iterator[dict[str, Any]]:
        columns = {name: result.compute_image_scores(name).round(7).tolist() for name in result.metrics}
        for index, image in enumerate(result.names):
            scores = {name: values[index] for name, values in columns.items()}
            yield {"method": result.system_name, "dataset": result.dataset, "image": image, "run": result.run, **scores}

    run_column = ["run"] if any(result.run for result in results) else []
    rows = (row for result in results for row in make_rows(result))
    return _format_csv(["method", "dataset", "image", *names, *run_column], rows)


def format_comparisons(comparisons: Iterable[Comparison]) -> str:
    """Returns comparisons.csv."""
    return _format_csv(Comparison._fields, (comparison._asdict() for comparison in comparisons))


def format_curves(results: ResultsByDataset) -> str:
    """Returns curves.csv: a row per method, dataset and threshold."""
    rows: list[dict[str, Any]] = []
    for system in (system for systems in results.values() for system in systems):
        curves = {name: system.compute_mean_curve(key) for name, key in CURVE_COLUMNS.items() if system.has_values(key)}
        curves["f_mean_pr"] = combine_precision_and_recall(curves["precision"], curves["recall"])
        rows += [
            {"method": system.system_name, "dataset": system.dataset, "threshold": threshold}
            | {name: round(float(curve[threshold]), 7) for name, curve in curves.items()}
            for threshold in range(256)
        ]
    return _format_csv(["method", "dataset", "threshold", *CURVE_COLUMNS, "f_mean_pr"], rows)


def _format_csv(columns: Sequence[str], rows: Iterable[dict[str, Any]]) -> str:
    def escape_cell(cell: Any) -> Any:  # A spreadsheet would evaluate a name that starts like a formula.
        if not isinstance(cell, str):
            return cell
        return "'" * cell.startswith(("=", "+", "-", "@")) + escape_control_characters(cell)

    writer = csv.DictWriter(text := io.StringIO(), columns, extrasaction="ignore")
    writer.writeheader()
    writer.writerows({column: escape_cell(cell) for column, cell in row.items()} for row in rows)
    return text.getvalue()
