"""table_wide.tex: a row per method and a group of columns per dataset, as papers print it."""

import importlib.resources
import itertools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import jinja2

from sod_jax.arithmetic import ceil_div
from sod_jax.evaluation.metric_registry import METRICS
from sod_jax.evaluation.report.costs import Cost
from sod_jax.evaluation.report.tables import Row, escape_latex

RANK_TEMPLATES = {1: r"\textbf{%s}", 2: r"\underline{%s}", 3: r"\textit{%s}"}
COST_COLUMNS = {"parameters": ("Params", "(M)", 1e6), "flops": ("FLOPs", "(G)", 1e9)}
# Approximate sizes in points, which only select the number of blocks. LaTeX does the final scaling.
PAGE_WIDTH, PAGE_HEIGHT, NAME_WIDTH, COLUMN_WIDTH, ROW_HEIGHT = 500, 550, 60, 33, 11
LAST_LATIN_CODE_POINT = 0x17F


class Block(NamedTuple):
    """The LaTeX cells of some datasets. A table that is too wide for a page stacks several blocks."""

    dataset_headings: list[str]
    dataset_spans: list[tuple[int, int]]
    metric_headings: list[str]
    rows: list[list[str]]


def format_wide_table(
    rows: Sequence[Row], system_names: Sequence[str], metrics: Sequence[str], costs: Mapping[str, Cost]
) -> str:
    """Returns the LaTeX source of `metrics` in `rows`, with `methods` in order and columns for any `costs`."""
    datasets = list(dict.fromkeys(row.dataset for row in rows))
    has_deviations = any(row.standard_deviations for row in rows)
    dataset_width = len(metrics) * COLUMN_WIDTH * (1.5 if has_deviations else 1)
    block_size = _select_block_size(len(datasets), dataset_width, len(system_names))
    blocks = [
        _make_block(block_datasets, rows, system_names, metrics, costs)
        for block_datasets in itertools.batched(datasets, block_size, strict=False)
    ]
    caption = r"$\uparrow$ marks metrics for which higher is better, and $\downarrow$ the reverse."
    if len(system_names) > 1:
        caption += r" The \textbf{best}, \underline{second} and \textit{third} scores are marked."
    if has_deviations:
        caption += " Subscripts are standard deviations over seeds."
    characters = {*"".join(map(escape_latex, [*datasets, *system_names]))}
    source = importlib.resources.files(__package__).joinpath("table_wide.tex.jinja").read_text(encoding="utf-8")
    template = jinja2.Template(source, "((*", "*))", "(((", ")))", "((#", "#))", trim_blocks=True)
    return template.render(
        blocks=blocks,
        caption=caption,
        column_count=len(blocks[0].metric_headings),
        unsupported_code_points=[
            f"{code:04X}" for code in sorted(map(ord, characters)) if code > LAST_LATIN_CODE_POINT
        ],
    )


def _select_block_size(dataset_count: int, dataset_width: float, system_count: int) -> int:
    """Returns the datasets per block that need the least scaling to fit a page, in as few blocks as possible."""

    def estimate_scale(block_count: int) -> float:
        width = NAME_WIDTH + ceil_div(dataset_count, block_count) * dataset_width
        return min(PAGE_WIDTH / width, PAGE_HEIGHT / (block_count * (system_count + 3) * ROW_HEIGHT), 0.75)

    return ceil_div(dataset_count, max(range(1, dataset_count + 1), key=estimate_scale))


def _make_block(
    datasets: Sequence[str],
    rows: Sequence[Row],
    system_names: Sequence[str],
    metrics: Sequence[str],
    costs: Mapping[str, Cost],
) -> Block:
    rows_by_key = {(row.dataset, row.system_name): row for row in rows}
    cost_fields = [name for name in Cost._fields if any(getattr(cost, name) is not None for cost in costs.values())]
    headings = [
        METRICS[name].heading + (r"$\downarrow$" if METRICS[name].is_lower_better else r"$\uparrow$")
        for name in metrics
    ]
    first_columns = [2 + len(cost_fields) + index * len(metrics) for index in range(len(datasets))]
    return Block(
        ["", *(COST_COLUMNS[name][0] for name in cost_fields)]
        + [f"\\multicolumn{{{len(metrics)}}}{{c}}{{{escape_latex(dataset)}}}" for dataset in datasets],
        [(first, first + len(metrics) - 1) for first in first_columns],
        ["Method", *(COST_COLUMNS[name][1] for name in cost_fields), *headings * len(datasets)],
        [
            [escape_latex(system_name), *(_format_cost(costs.get(system_name, Cost()), name) for name in cost_fields)]
            + [_format_score(rows_by_key.get((dataset, system_name)), name) for dataset in datasets for name in metrics]
            for system_name in system_names
        ],
    )


def _format_cost(cost: Cost, field: str) -> str:
    if (count := getattr(cost, field)) is None:
        return "--"
    scaled = count / COST_COLUMNS[field][2]
    return f"{scaled:.{1 if scaled >= 1 else 3}f}"


def _format_score(row: Row | None, metric: str) -> str:
    if row is None or metric not in row.scores:
        return "--"
    score = RANK_TEMPLATES.get(row.ranks.get(metric, 0), "%s") % row.format_score(metric)
    return score + row.format_deviation(metric, r"$_{\pm %s}$").replace(" 0.", " .")
