"""A limit on the pixels that worker threads hold at once, so that memory does not grow with the core count."""

import contextlib
import threading
from collections.abc import Iterator


class PixelBudget:
    """A semaphore that counts pixels. An image larger than `capacity` is processed alone."""

    def __init__(self, capacity: int) -> None:
        self._capacity, self._reserved, self._condition = capacity, 0, threading.Condition()

    @contextlib.contextmanager
    def reserve(self, pixel_count: int) -> Iterator[None]:
        """Blocks until `pixel_count` fits, and holds it for the duration of the context. It is not reentrant."""
        with self._condition:
            self._condition.wait_for(lambda: not self._reserved or self._reserved + pixel_count <= self._capacity)
            self._reserved += pixel_count
        try:
            yield
        finally:
            with self._condition:
                self._reserved -= pixel_count
                self._condition.notify_all()


SCORING_BUDGET = PixelBudget(32_000_000)
# Shared by the threads that decode files and those that render them. Either takes about 12 bytes a pixel.
PREDICTION_BUDGET = PixelBudget(110_000_000)
