"""Computing batches ahead of time: on threads or in Grain's worker processes."""

import contextlib
import ctypes
import multiprocessing
import os
import platform
import shutil
import signal
import sys
import threading
import types
from collections.abc import Callable, Iterator
from typing import Any

import cv2
import grain
import jax

from sod_jax.data.pipeline.shared_memory import SHARED_MEMORY_DIRECTORY, BufferPool
from sod_jax.errors import SodError
from sod_jax.runtime.host_memory import get_memory_limit

PROCESS_MEMORY_BYTES = 300 * 10**6
BATCHES_PER_WORKER = 6  # Being made, in Grain's queue and buffer, and held by the consumer.
M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4  # Parameters of glibc's `mallopt`.


class BatchIterator[T](Iterator[T]):
    """Yields `make_batch(step)` for each of `steps`, in order. `close` stops the workers."""

    def __init__(
        self,
        make_batch: Callable[[int], T],
        steps: range,
        *,
        worker_count: int,
        batch_bytes: int,
        use_processes: bool,
    ) -> None:
        """Starts the workers.

        Args:
            make_batch: A pure function that can be pickled.
            steps: The arguments of `make_batch`.
            worker_count: The largest number of threads or processes. Fewer are used if their batches would not fit in a
                quarter of the memory, or in half of the free shared memory.
            batch_bytes: The size of the largest batch.
            use_processes: Whether the workers are processes, if any fit, rather than threads.
        """
        self._remaining_count = len(steps)
        self._pool: BufferPool | None = None
        self._ready_results: list[Any] = []
        worker_bytes, memory_bytes = BATCHES_PER_WORKER * batch_bytes, get_memory_limit() // 4
        # Containers have 64 MB of shared memory by default, and exceeding that is fatal.
        shared_bytes = shutil.disk_usage(SHARED_MEMORY_DIRECTORY).free // 2
        limits = (memory_bytes // (worker_bytes + PROCESS_MEMORY_BYTES), shared_bytes // worker_bytes)
        process_count = min(worker_count, len(steps), *limits)
        # One process is slower than several threads. A daemon, such as a `multiprocessing.Pool` worker, can have none.
        if use_processes and process_count >= min(worker_count, 2) and not multiprocessing.current_process().daemon:
            self._start_processes(make_batch, steps, process_count, batch_bytes)
        else:
            thread_count = max(1, min(worker_count, memory_bytes // worker_bytes))
            self._iterator = _make_dataset(make_batch, steps, thread_count).__iter__()

    def __next__(self) -> T:
        if not self._remaining_count:
            self.close()
            raise StopIteration
        result = self._ready_results.pop(0) if self._ready_results else self._read_result()
        self._remaining_count -= 1
        return self._pool.get(result) if self._pool else result

    def close(self) -> None:
        """Stops the workers and frees the prefetched batches."""
        self._remaining_count = 0
        iterator, self._iterator = self._iterator, _make_dataset(str, range(0), 0).__iter__()
        iterator.close()

    def _read_result(self) -> Any:
        try:
            return next(self._iterator)
        except RuntimeError as error:
            if "terminated unexpectedly" not in str(error):  # Grain has no exception type for it.
                raise
            raise SodError(
                "A worker process of the input pipeline was killed, usually for lack of memory. Run the same command "
                "to resume from the last checkpoint; SOD_JAX_DECODE_CACHE_MB=0 makes it use less."
            ) from error

    def _start_processes(self, make_batch: Callable[[int], T], steps: range, count: int, batch_bytes: int) -> None:
        self._pool = pool = BufferPool(BATCHES_PER_WORKER * count, batch_bytes)

        def make_pooled_batch(step: int) -> Any:
            worker_index = steps.index(step) % count  # Grain assigns steps to workers round-robin.
            return pool.put(make_batch(step), worker_index, count)

        dataset = _make_dataset(make_pooled_batch, steps, 0)
        options = grain.MultiprocessingOptions(num_workers=count, per_worker_buffer_size=1)
        with _isolate_new_processes():
            self._iterator = dataset.mp_prefetch(options, _initialize_worker).__iter__()
            # Grain starts the processes in the background. Each has started once it has delivered a batch.
            self._ready_results = [self._read_result() for _ in range(count)]


def _make_dataset(function: Callable[[int], Any], steps: range, thread_count: int) -> grain.IterDataset[Any]:
    dataset = grain.MapDataset.range(steps.start, steps.stop, steps.step).map(function)
    return dataset.to_iter_dataset(grain.ReadOptions(thread_count, prefetch_buffer_size=2 * thread_count))


@contextlib.contextmanager
def _isolate_new_processes() -> Iterator[None]:
    """Keeps processes that start in this context from running the main script and from receiving stop signals.

    `multiprocessing` would import the main script again, which restarts a script that has no `__main__` guard. Ctrl-C
    and schedulers signal all processes, and the parent needs batches until it has saved a checkpoint.
    """
    main_module = sys.modules["__main__"]
    sys.modules["__main__"] = types.ModuleType("__main__")
    signal_mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGTERM})  # Children inherit it.
    try:
        yield
    finally:
        sys.modules["__main__"] = main_module
        signal.pthread_sigmask(signal.SIG_SETMASK, signal_mask)


def _initialize_worker(worker_index: int, worker_count: int) -> None:
    jax.config.update("jax_platforms", "cpu")  # Workers run no JAX code. This keeps an accidental call off the devices.
    cv2.setNumThreads(1)
    if platform.libc_ver()[0] == "glibc":  # Keeps freed memory, which would be faulted in again for every batch.
        ctypes.CDLL(None).mallopt(M_TRIM_THRESHOLD, -1)
        ctypes.CDLL(None).mallopt(M_MMAP_MAX, 0)
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
