"""The table of scores, formatted for a terminal, Markdown and LaTeX. Users' names are escaped in each format."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from tabulate import tabulate

from sod_jax.evaluation.metric_registry import METRICS
from sod_jax.evaluation.report import published
from sod_jax.evaluation.results import ResultsByDataset, SystemResults, escape_control_characters

LATEX_SYMBOLS = {"\\": "backslash", "~": "asciitilde", "^": "asciicircum", "<": "less", ">": "greater", "|": "bar"}
RUNS_NOTE = "A score with ± is the mean and standard deviation over runs that differ in seed."


class Row(NamedTuple):
    """One method on one dataset. `ranks` holds its rank from 1 among the measured methods, if there are several."""

    dataset: str
    system_name: str
    images: int
    scores: Mapping[str, float]
    standard_deviations: Mapping[str, float] = {}
    ranks: Mapping[str, int] = {}
    is_published: bool = False

    def format_score(self, metric: str, extra_digits: int = 0) -> str:
        return f"{self.scores[metric]:.{3 if self.is_published else METRICS[metric].digits + extra_digits}f}"

    def format_deviation(self, metric: str, template: str = " ± %s", extra_digits: int = 0) -> str:
        """Returns `template` filled with the standard deviation over runs, or "" for a single run."""
        if metric not in self.standard_deviations:
            return ""
        return template % f"{self.standard_deviations[metric]:.{METRICS[metric].digits + extra_digits}f}"


class Table(NamedTuple):
    """The column `headings` by metric, the `rows`, and the `notes` that are printed below them."""

    headings: dict[str, str]
    rows: list[Row]
    notes: list[str]


def make_table(results: ResultsByDataset, *, with_published: bool = False) -> Table:
    """Returns a row for each dataset and method and, if `with_published`, for each published result."""
    rows, notes = [], []
    for dataset, systems in results.items():
        image_count = len(systems[0].runs[0].names)
        for system in systems:
            ranks = _compute_ranks(system, systems)
            rows.append(Row(dataset, system.system_name, image_count, system.scores, system.standard_deviations, ranks))
        if with_published:
            rows += [Row(dataset, *row, is_published=True) for row in published.get_published_rows(dataset)]
        if empty_count := systems[0].empty_mask_count:
            notes.append(escape_control_characters(f"{empty_count} of {image_count} masks of {dataset} are empty."))
    if any(row.standard_deviations for row in rows):
        notes.append(RUNS_NOTE)
    if any(row.is_published for row in rows):
        notes.append(published.NOTE)
    selected_metrics = next(iter(results.values()))[0].runs[0].selected_metrics
    headings = {name: METRICS[name].heading for name in selected_metrics} | published.HEADINGS
    return Table(
        {name: text for name, text in headings.items() if any(name in row.scores for row in rows)}, rows, notes
    )


def format_terminal(table: Table) -> str:
    return "\n".join([_format_table(table, "simple", str, "%s", extra_digits=1), *table.notes])


def format_markdown(table: Table) -> str:
    def escape_markdown(name: str) -> str:
        return re.sub(r"[\\`*_\[\]<>|&~$:@]", r"\\\g<0>", name)

    text = _format_table(table, "pipe", escape_markdown, "**%s**")
    return "\n\n".join([text, *map(escape_markdown, table.notes)]) + "\n"


def format_latex(table: Table) -> str:
    text = _format_table(table, "latex_raw", escape_latex, r"\textbf{%s}", deviation_template=r" $\pm$ %s")
    return "\n% ".join([text, *table.notes]) + "\n"


def escape_latex(name: str) -> str:
    """Returns LaTeX source that typesets `name` literally."""

    def escape_character(match: re.Match[str]) -> str:
        if match[0] in LATEX_SYMBOLS:
            return f"\\text{LATEX_SYMBOLS[match[0]]}{{}}"
        # Braces keep a row's leading [ or * from being parsed as an argument of the preceding line break.
        return f"{{{match[0]}}}" if match[0] in "[*" else f"\\{match[0]}"

    return re.sub(r"[\\~^<>|&%$#_{}\[*]", escape_character, escape_control_characters(name))


def _compute_ranks(system: SystemResults, systems: Sequence[SystemResults]) -> dict[str, int]:
    """Ranks the scores as they are rounded in a table, so that equal numbers have equal ranks."""

    def get_rounded_score(results: SystemResults, name: str) -> float:
        return METRICS[name].sign * round(results.scores[name], METRICS[name].digits)

    ranks = {}
    for name in system.scores:
        scores = [get_rounded_score(other, name) for other in systems if name in other.scores]
        if len(scores) > 1:
            ranks[name] = 1 + sum(score > get_rounded_score(system, name) for score in scores)
    return ranks


def _format_table(
    table: Table,
    style: str,
    escape: Callable[[str], str],
    bold_template: str,
    *,
    deviation_template: str = " ± %s",
    extra_digits: int = 0,
) -> str:
    def format_cell(row: Row, metric: str) -> str:
        if metric not in row.scores:
            return "-"
        score = (bold_template if row.ranks.get(metric) == 1 else "%s") % row.format_score(metric, extra_digits)
        return score + row.format_deviation(metric, deviation_template, extra_digits)

    cells = [
        [escape(escape_control_characters(row.dataset)), escape(escape_control_characters(row.system_name)), row.images]
        + [format_cell(row, metric) for metric in table.headings]
        for row in table.rows
    ]
    headings = ["dataset", "method", "images", *table.headings.values()]
    alignments = ["left", "left", *["right"] * (len(headings) - 2)]
    return tabulate(cells, headings, style, disable_numparse=True, colalign=alignments)
