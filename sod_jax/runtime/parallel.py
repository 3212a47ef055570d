"""A thread pool that overlaps file I/O with computation."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor

WORKERS = min(os.process_cpu_count() or 1, 16)


def ordered_map[T, U](function: Callable[[T], U], items: Iterable[T], workers: int = WORKERS) -> Iterator[U]:
    """Like `map`, on `workers` threads. At most `2 * workers` results are buffered, so memory stays bounded."""
    with ThreadPoolExecutor(workers) as pool:
        yield from pool.map(function, items, buffersize=2 * workers)
