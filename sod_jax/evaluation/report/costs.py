"""The parameter and FLOP counts that table_wide.tex shows beside the scores."""

import csv
import math
from collections.abc import Collection
from typing import NamedTuple

from sod_jax.errors import SodError, make_unknown_name_error
from sod_jax.io.storage import as_path


class Cost(NamedTuple):
    """A method's parameter count and its FLOPs per image, where known."""

    parameters: float | None = None
    flops: float | None = None


def read_cost_file(path: str, system_names: Collection[str]) -> dict[str, Cost]:
    """Reads a CSV file with the columns method, parameters and flops. Either count may be empty or absent."""
    try:
        lines = as_path(path).read_text(encoding="utf-8-sig").strip().splitlines() or [""]
    except (OSError, UnicodeDecodeError) as error:
        raise SodError(f"cost_file (--cost-file) {path} cannot be read: {error}") from None
    reader = csv.reader(lines, delimiter=max(",;\t", key=lines[0].count), skipinitialspace=True)
    columns = [name.strip().lower() for name in next(reader)]
    if not {"method"} < set(columns) - {""} <= {"method", *Cost._fields}:
        raise SodError(f"{path} must have the header method,parameters,flops, not '{lines[0]}'.")
    costs = {}
    for cells in reader:
        row = {"method": ""} | dict(zip(columns, map(str.strip, cells), strict=False))
        if not any(row.values()):
            continue
        if row["method"] in costs or any(map(str.strip, cells[len(columns) :])):
            raise SodError(f"Line {reader.line_num} of {path} repeats a method, or has more cells than the header.")
        if row["method"] not in system_names:
            raise make_unknown_name_error(f"method in {path}", row["method"], system_names)
        costs[row["method"]] = Cost(*(_parse_count(row.get(column), column, path) for column in Cost._fields))
    return costs


def _parse_count(text: str | None, column: str, path: str) -> float | None:
    if not text:
        return None
    try:
        count = float(text)
    except ValueError:
        count = math.nan
    if not 0 <= count < math.inf:
        raise SodError(f"In {path}, {column} must be a plain count such as 49.8e6, not '{text}'.")
    return count
