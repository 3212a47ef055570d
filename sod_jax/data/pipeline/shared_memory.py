"""Memory that a process shares with its Grain workers."""

import itertools
import mmap
import os
import pickle
import tempfile
import weakref
from multiprocessing import reduction
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

SHARED_MEMORY_DIRECTORY = Path("/dev/shm") if Path("/dev/shm").is_dir() else Path(tempfile.gettempdir())
ALIGNMENT_BYTES = 64


class SharedFile:
    """A temporary file without a name, which cannot outlive its processes. Pickling passes on its descriptor."""

    def __init__(self, directory: Path) -> None:
        self._attach(tempfile.TemporaryFile(dir=directory))  # noqa: SIM115

    def _attach(self, file: IO[bytes]) -> None:
        self.descriptor = file.fileno()
        weakref.finalize(self, file.close)

    def __getstate__(self) -> Any:
        return reduction.DupFd(self.descriptor)

    def __setstate__(self, duplicate: Any) -> None:
        self._attach(os.fdopen(duplicate.detach(), "r+b"))


class PooledValue(NamedTuple):
    """A pickled value whose arrays are in a slot of a `BufferPool`, at the given (start, stop) offsets."""

    slot: int
    pickled: bytes
    extents: list[tuple[int, int]]


class BufferPool:
    """Reusable slots of shared memory, through which workers pass arrays to their parent.

    Grain allocates new shared memory for each array, and the page faults cost as much as making the batch. A slot is
    free again when the parent holds no reference to its arrays.
    """

    def __init__(self, slot_count: int, value_bytes: int) -> None:
        self._slot_count = slot_count
        # A slot starts with a flag that is set while it is in use. One more page covers that and the alignment.
        self._slot_bytes = (value_bytes // mmap.PAGESIZE + 2) * mmap.PAGESIZE
        self._file = SharedFile(SHARED_MEMORY_DIRECTORY)
        os.ftruncate(self._file.descriptor, slot_count * self._slot_bytes)
        self._memory = mmap.mmap(self._file.descriptor, 0)

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "_memory"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _memory=mmap.mmap(state["_file"].descriptor, 0))

    def put[T](self, value: T, worker_index: int, worker_count: int) -> PooledValue | T:
        """Copies the arrays of `value` to one of this worker's slots. If none is free, it returns `value` itself."""
        slots = range(worker_index, self._slot_count, worker_count)
        slot = next((slot for slot in slots if not self._memory[slot * self._slot_bytes]), None)
        if slot is None:
            return value
        buffers: list[pickle.PickleBuffer] = []
        pickled = pickle.dumps(value, protocol=5, buffer_callback=buffers.append)
        sizes = [buffer.raw().nbytes for buffer in buffers]
        starts = itertools.accumulate((size + -size % ALIGNMENT_BYTES for size in sizes), initial=ALIGNMENT_BYTES)
        extents = [(start, start + size) for start, size in zip(starts, sizes, strict=False)]
        memory = self._get_slot(slot)
        memory[0] = True
        for buffer, (start, stop) in zip(buffers, extents, strict=True):
            memory[start:stop] = np.frombuffer(buffer.raw(), np.uint8)
        return PooledValue(slot, pickled, extents)

    def get(self, result: Any) -> Any:
        """Returns the value for a result of `put`, without copying its arrays."""
        if not isinstance(result, PooledValue):
            return result
        memory = self._get_slot(result.slot)
        weakref.finalize(memory, self._memory.__setitem__, result.slot * self._slot_bytes, 0)
        return pickle.loads(result.pickled, buffers=[memory[start:stop] for start, stop in result.extents])

    def _get_slot(self, slot: int) -> np.ndarray:
        return np.frombuffer(self._memory, np.uint8, self._slot_bytes, slot * self._slot_bytes)
