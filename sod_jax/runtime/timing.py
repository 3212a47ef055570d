"""Timing a call. It needs only the standard library, so the PyTorch benchmarks use it too."""

import statistics
import time
from collections.abc import Callable


def time_calls(call: Callable[[], object], seconds: float = 3) -> dict[str, float]:
    """Returns the seconds of the first call, and the median of at least seven more. `call` must block until done."""
    durations: list[float] = []
    # Two or three early calls may still fault in new memory, and must not be the median.
    while len(durations) < 8 or sum(durations[1:]) < seconds:
        start = time.perf_counter()
        call()
        durations.append(time.perf_counter() - start)
    return {"first": durations[0], "median": statistics.median(durations[1:])}
