"""Arrays with one row for each example of a dataset, computed once and then memory-mapped from the cache."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
from filelock import FileLock

from sod_jax.io.storage import open_atomic_output, remove_abandoned_partial_files
from sod_jax.runtime.parallel import ordered_map
from sod_jax.runtime.progress import make_progress_bar

# Increment this when the same stored example gives other network inputs or targets.
ROW_CACHE_VERSION = 3


def load_or_compute_rows(
    path: Path, row_count: int, compute_row: Callable[[int], np.ndarray], description: str
) -> np.ndarray:
    """Memory-maps the `.npy` file at `path`. If it is missing or truncated, it is written first.

    Args:
        path: The file, in an existing directory.
        row_count: The length of the array.
        compute_row: Returns the row of an index. All rows have the same shape and type.
        description: The label of the progress bar.
    """
    with FileLock(path.parent / ".lock"):
        try:
            return np.load(path, mmap_mode="r")
        except FileNotFoundError, ValueError, EOFError:
            pass
        remove_abandoned_partial_files(path.parent)
        rows = make_progress_bar(ordered_map(compute_row, range(row_count)), description, row_count)
        # Unlike writes to a memory map, these raise OSError on a full disk.
        with open_atomic_output(path) as temporary_path, temporary_path.open("wb") as file:
            for index, row in enumerate(rows):
                if index == 0:
                    header = {"descr": row.dtype.str, "fortran_order": False, "shape": (row_count, *row.shape)}
                    np.lib.format.write_array_header_1_0(file, header)
                file.write(row.tobytes())
        return np.load(path, mmap_mode="r")
