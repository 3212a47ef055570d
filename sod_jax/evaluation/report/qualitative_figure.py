"""The qualitative figure: a row per image, and columns for each input, the mask and each method."""

import textwrap
from collections.abc import Sequence

import cv2
import numpy as np
from matplotlib.figure import Figure

from sod_jax.data.modalities import list_other_modalities
from sod_jax.evaluation.report.examples import Example
from sod_jax.evaluation.results import ResultsByDataset, SystemResults, escape_control_characters

DPI = 200
# Sizes in pixels at `DPI`.
CELL_WIDTH, GAP, LABEL_WIDTH, LINE_HEIGHT = 240, 6, 80, 32
HEADING_CHARACTERS = 15


def make_qualitative_figure(
    results: ResultsByDataset, system_names: Sequence[str], examples: Sequence[Example]
) -> Figure:
    """Returns the figure of `examples`. A method with several runs is represented by the first."""
    rows = [_load_cells(results[dataset], system_names, position) for dataset, position in examples]
    input_headings = ["RGB", *map(str.capitalize, list_other_modalities()), "Mask"]
    headings = [*input_headings, *map(escape_control_characters, system_names)]
    columns = [column for column in range(len(headings)) if any(column in cells for cells in rows)]
    heading_lines = [textwrap.wrap(headings[column], HEADING_CHARACTERS) for column in columns]
    row_heights = [len(next(iter(cells.values()))) for cells in rows]
    footer_height = LINE_HEIGHT * max(map(len, heading_lines)) + 2 * GAP
    width = LABEL_WIDTH + len(columns) * (CELL_WIDTH + GAP)
    height = sum(row_heights) + GAP * len(rows) + footer_height

    figure = Figure((width / DPI, height / DPI))
    axes = figure.add_axes((0, 0, 1, 1))
    axes.set_axis_off()
    lefts, top = [LABEL_WIDTH + index * (CELL_WIDTH + GAP) for index in range(len(columns))], GAP
    for (dataset, position), cells, row_height in zip(examples, rows, row_heights, strict=True):
        strip = np.full((row_height, width, 3), 255, np.uint8)
        for column, left in zip(columns, lefts, strict=True):
            strip[:, left : left + CELL_WIDTH] = np.atleast_3d(cells.get(column, 255))
        axes.imshow(strip, extent=(0, width, top + row_height, top), interpolation="none", aspect="auto")
        names = dataset, results[dataset][0].runs[0].names[position]
        label = "\n".join(_shorten(escape_control_characters(name), row_height // 11) for name in names)
        axes.text(LABEL_WIDTH / 2, top + row_height / 2, label, rotation=90, ha="center", va="center", fontsize=6)
        top += row_height + GAP
    for lines, left in zip(heading_lines, lefts, strict=True):
        axes.text(left + CELL_WIDTH / 2, top + GAP, "\n".join(lines), ha="center", va="top", fontsize=9)
    axes.set(xlim=(0, width), ylim=(height, 0))
    return figure


def _load_cells(results: Sequence[SystemResults], system_names: Sequence[str], position: int) -> dict[int, np.ndarray]:
    """Returns one image's uint8 cells by column index, all with the mask's aspect ratio."""
    cells: dict[int, np.ndarray] = {}
    for system in results:
        run = system.runs[0]
        assert run.load_images
        arrays = run.load_images(position)
        mask_height, mask_width = arrays["mask"].shape
        size = CELL_WIDTH, int(np.clip(CELL_WIDTH * mask_height // mask_width, CELL_WIDTH // 4, 2 * CELL_WIDTH))
        previews = [
            run.read_preview(position, name) if run.read_preview and column not in cells else None
            for column, name in enumerate(list_other_modalities(), start=1)
        ]
        sources = dict(enumerate([arrays.get("image"), *previews, arrays["mask"]]))
        sources[len(sources) + system_names.index(system.system_name)] = arrays["prediction"]
        for column, array in sources.items():
            if array is not None and column not in cells:
                cells[column] = cv2.resize(array, size, interpolation=cv2.INTER_AREA)
    return cells


def _shorten(name: str, max_length: int) -> str:
    return name if len(name) <= max_length else "…" + name[1 - max_length :]
