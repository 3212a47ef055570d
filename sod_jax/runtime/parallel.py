"""A thread pool that overlaps file I/O with computation."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor

WORKERS = min(os.process_cpu_count() or 1, 16)


def ordered_map[T, U](function: Callable[[T], U], items: Iterable[T], workers: int = WORKERS) -> Iterator[U]:
    """Like `map`, on `workers` threads. At most `2 * workers` results are buffered, so memory stays bounded."""
    # An unfinished generator may be closed at exit, when the threads have ended and modules have lost their globals.
    pool, is_finalizing = ThreadPoolExecutor(workers), sys.is_finalizing
    try:
        yield from pool.map(function, items, buffersize=2 * workers)
    finally:
        if not is_finalizing():
            pool.shutdown()
