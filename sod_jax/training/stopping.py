"""The two reasons to end a run early: a signal, and values that stay non-finite."""

import contextlib
import dataclasses
import logging
import math
import signal
import threading
from collections.abc import Iterator, Mapping

from sod_jax.errors import SodError, format_list

log = logging.getLogger(__name__)


@dataclasses.dataclass
class StopRequest:
    signal: int = 0


@contextlib.contextmanager
def capture_stop_signals() -> Iterator[StopRequest]:
    """Records SIGTERM and SIGINT instead of exiting. A second SIGINT interrupts at once."""
    request = StopRequest()

    def handle_signal(number: int, _: object) -> None:
        if number == request.signal == signal.SIGINT:
            raise KeyboardInterrupt
        request.signal = number

    with contextlib.ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGTERM, signal.SIGINT):
                stack.callback(signal.signal, number, signal.signal(number, handle_signal) or signal.SIG_DFL)
        yield request


@dataclasses.dataclass
class NonFiniteStepCounter:
    """Counts consecutive skipped steps, and raises at `limit`."""

    limit: int
    count: int = 0

    def record_step(self, step: int, is_finite: bool, scalars: Mapping[str, float]) -> None:
        self.count = 0 if is_finite else self.count + 1
        if is_finite:
            return
        names = [name for name, value in scalars.items() if not math.isfinite(value)]
        term_names = [name for name in names if name not in ("loss", "gradient_norm")]
        non_finite_names = format_list(term_names or names or ["a gradient"])
        if self.count >= self.limit:
            raise SodError(
                f"Stopped at step {step}: {self.count} consecutive steps were not finite, in {non_finite_names}. "
                "They were skipped. Lower config.optimizer.learning_rate, in a new workdir."
            )
        log.warning("Step %d was skipped: not finite in %s.", step, non_finite_names)
