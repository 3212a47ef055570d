"""The result of `evaluate`, and the contents of its output files."""

import functools
import json
from collections.abc import Mapping, Sequence
from typing import Any

from sod_jax.evaluation.metric_registry import HEADLINE_METRICS, METRICS, select_ranking_metric
from sod_jax.evaluation.report import csv_files, tables
from sod_jax.evaluation.report.costs import Cost
from sod_jax.evaluation.report.examples import Example, select_examples
from sod_jax.evaluation.results import Result, ResultsByDataset, SystemResults, escape_control_characters, group_results
from sod_jax.evaluation.statistics import Comparison, DatasetStatistics

OUTPUT_FILENAMES = (
    *("scores.json", "per_image.csv", "comparisons.csv", "curves.csv"),
    *("table.md", "table.tex", "table_wide.tex", "report.html"),
    *(f"{name}.{suffix}" for name in ("pr_curves", "f_curves", "comparison") for suffix in ("png", "pdf")),
)


class EvaluationReport:
    """The scores, intervals and paired tests of an evaluation. `str(report)` is the table that the command prints.

    `sod_jax.evaluate` creates it. The intervals and tests are computed on first use.

    Args:
        results: The per-image scores of each run on each dataset, in table order.
        against: The reference of the paired tests. By default it is the best method by S on each dataset.
        with_published: Whether the tables include the rows that the papers report.
        costs: The parameter and FLOP counts, by method.
        datasets: The order of the datasets. By default it is that of `results`.
    """

    def __init__(
        self,
        results: Sequence[Result],
        *,
        against: str | None = None,
        with_published: bool = False,
        costs: Mapping[str, Cost] | None = None,
        datasets: Sequence[str] = (),
    ) -> None:
        self.results, self._against, self._costs = results, against, costs or {}
        self._system_names = list(dict.fromkeys(result.system_name for result in results))
        self._groups = group_results(results, datasets)
        self._table = tables.make_table(self._groups, with_published=with_published)
        self._statistics = {dataset: DatasetStatistics(systems) for dataset, systems in self._groups.items()}

    @functools.cached_property
    def rows(self) -> list[dict[str, Any]]:
        """The content of scores.json: a dictionary per dataset and method, with its scores and their intervals."""
        return [self._make_row(system) for systems in self._groups.values() for system in systems]

    @functools.cached_property
    def comparisons(self) -> list[Comparison]:
        """The content of comparisons.csv: a named tuple per dataset, metric and method other than the reference."""
        comparisons = []
        for dataset, systems in self._groups.items():
            reference = self._select_reference(systems)
            comparisons += self._statistics[dataset].compare(reference, is_selected_by_score=reference != self._against)
        return comparisons

    def __repr__(self) -> str:
        lines = [
            escape_control_characters(
                f"{test.dataset}: {METRICS[test.metric].heading} of {test.method} minus {test.against} is "
                f"{test.difference:+.4f} (95% interval {test.low:+.4f} to {test.high:+.4f}, p = {test.p_value:.2g})."
            )
            for test in self.comparisons
            if test.metric == select_ranking_metric(list(self._groups[test.dataset][0].scores))
        ]
        return "\n".join([tables.format_terminal(self._table), "", *lines]).rstrip()

    def render_files(
        self, *, table_metrics: Sequence[str] = HEADLINE_METRICS, examples: Sequence[Example] = ()
    ) -> dict[str, bytes]:
        """Renders the output files.

        Args:
            table_metrics: The metrics of table_wide.tex.
            examples: The rows of the qualitative figure. By default they are where the methods differ most.

        Returns:
            The contents by file name. The figures are omitted if no masks, or no curves, were scored.
        """
        from sod_jax.evaluation.report import (
            html_report,
            wide_table,  # Jinja and Matplotlib are slow to import.
        )

        with_masks, with_curves = self._select_results("is_mask_empty"), self._select_results("f_curve")
        figures = self._render_figures(with_masks, with_curves, examples)
        curve_svgs = [figures.pop(name) for name in list(figures) if name.endswith(".svg")]
        gallery_runs = [system.runs[0] for systems in with_masks.values() for system in systems]
        intervals = {(row["dataset"], row["method"]): row["intervals"] for row in self.rows}
        measured_rows = [row for row in self._table.rows if not row.is_published]
        table_metrics = [name for name in table_metrics if name in self._table.headings] or list(self._table.headings)[
            :1
        ]
        texts = {
            "scores.json": json.dumps(self.rows, indent=2),
            "per_image.csv": csv_files.format_image_scores(self.results, self._table.headings),
            "comparisons.csv": csv_files.format_comparisons(self.comparisons),
            "curves.csv": csv_files.format_curves(with_curves),
            "table.md": tables.format_markdown(self._table),
            "table.tex": tables.format_latex(self._table),
            "table_wide.tex": wide_table.format_wide_table(
                measured_rows, self._system_names, table_metrics, self._costs
            ),
            "report.html": html_report.render_html(
                self._table, intervals, self.comparisons, gallery_runs, curve_svgs, figures.get("comparison.png")
            ),
        }
        return figures | {name: text.encode() for name, text in texts.items()}

    def _render_figures(
        self, with_masks: ResultsByDataset, with_curves: ResultsByDataset, examples: Sequence[Example]
    ) -> dict[str, bytes]:
        from sod_jax.evaluation.report import curves, plotting, qualitative_figure

        contents = {}
        for kind in curves.AXIS_LABELS if with_curves else ():
            make_figure = functools.partial(curves.make_curve_figure, with_curves, self._system_names, kind)
            contents[f"{kind}_curves"] = plotting.render_figure(make_figure, ("png", "pdf", "svg"))
        if with_masks:
            arguments = with_masks, self._system_names, examples or select_examples(with_masks)
            make_figure = functools.partial(qualitative_figure.make_qualitative_figure, *arguments)
            contents["comparison"] = plotting.render_figure(make_figure, ("png", "pdf"), qualitative_figure.DPI)
        return {f"{name}.{suffix}": content for name in contents for suffix, content in contents[name].items()}

    def _select_results(self, key: str) -> ResultsByDataset:
        return group_results((result for result in self.results if key in result.values), self._groups)

    def _select_reference(self, systems: Sequence[SystemResults]) -> str:
        name = select_ranking_metric(list(systems[0].scores))
        candidates = [system for system in systems if system.system_name == self._against]
        candidates = candidates or [system for system in systems if name in system.scores]
        return max(candidates, key=lambda system: METRICS[name].sign * system.scores.get(name, 0)).system_name

    def _make_row(self, system: SystemResults) -> dict[str, Any]:
        intervals = self._statistics[system.dataset].compute_intervals(system.system_name)
        row = {
            "method": system.system_name,
            "dataset": system.dataset,
            "images": len(system.runs[0].names),
            **system.scores,
        }
        row |= {"intervals": {name: list(interval) for name, interval in intervals.items()}}
        row |= {"empty_masks": system.empty_mask_count}
        if len(system.runs) > 1:
            row |= {"std": system.standard_deviations, "runs": {run.run: run.summary() for run in system.runs}}
        cost = self._costs.get(system.system_name, Cost())
        return row | {name: count for name, count in cost._asdict().items() if count is not None}
