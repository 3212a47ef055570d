"""Measuring a run's rate, and how much of its time it waits for the input pipeline."""

import time
from collections.abc import Iterable, Iterator


class ThroughputMeter:
    """Measures over the interval since the last `reset`."""

    def __init__(self, batch_size: int, step: int) -> None:
        self._batch_size = batch_size
        self.reset(step)

    def reset(self, step: int) -> None:
        """Starts a new interval after `step` steps."""
        self._start_step, self._start_time, self._wait_seconds = step, time.perf_counter(), 0.0

    def measure_wait[T](self, source: Iterable[T]) -> Iterator[T]:
        """Yields the items of `source`, and counts the time until each arrives."""
        start_time = time.perf_counter()
        for item in source:
            self._wait_seconds += time.perf_counter() - start_time
            yield item
            start_time = time.perf_counter()

    def get_timings(self, step: int) -> dict[str, float]:
        seconds = time.perf_counter() - self._start_time
        return {
            "images_per_second": (step - self._start_step) * self._batch_size / seconds,
            "input_wait_fraction": self._wait_seconds / seconds,
        }
