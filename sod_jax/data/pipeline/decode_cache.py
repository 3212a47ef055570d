"""A cache of decoded images that is bounded in size and shared by threads and worker processes."""

import fcntl
import mmap
import os
import struct
import threading
from collections.abc import Callable

import numpy as np

from sod_jax.data.pipeline.shared_memory import SharedFile
from sod_jax.errors import SodError
from sod_jax.io.storage import get_cache_directory
from sod_jax.runtime.host_memory import get_memory_limit

SIZE_VARIABLE = "SOD_JAX_DECODE_CACHE_MB"
HEADER = struct.Struct("3I")  # Height, width and channel count, which is 0 for an array with two axes.
OFFSET_BYTES = 8


def get_max_cache_bytes() -> int:
    """Returns `$SOD_JAX_DECODE_CACHE_MB` in bytes, or by default a quarter of the memory limit."""
    megabytes = os.environ.get(SIZE_VARIABLE)
    if not megabytes:
        return get_memory_limit() // 4
    if not megabytes.isdecimal():
        raise SodError(f"{SIZE_VARIABLE} must be a whole number of megabytes, not {megabytes!r}.")
    return int(megabytes) * 10**6


class DecodeCache:
    """uint8 images by integer key, in a `SharedFile` in the cache directory.

    The operating system keeps the file in memory while there is room. The file holds the offset of each key's entry,
    or 0, and then the entries. Nothing is evicted: with a new random order in each epoch, no eviction policy beats
    keeping the first entries.
    """

    def __init__(self, key_count: int, max_bytes: int) -> None:
        self._file, self._key_count, self._max_bytes = SharedFile(get_cache_directory()), key_count, max_bytes
        os.pwrite(self._file.descriptor, bytes(OFFSET_BYTES * key_count), 0)
        self._attach()

    def _attach(self) -> None:
        self._offsets = np.frombuffer(mmap.mmap(self._file.descriptor, OFFSET_BYTES * self._key_count), np.int64)
        self._lock = threading.Lock()

    def __getstate__(self) -> tuple[SharedFile, int, int]:
        return self._file, self._key_count, self._max_bytes

    def __setstate__(self, state: tuple[SharedFile, int, int]) -> None:
        self._file, self._key_count, self._max_bytes = state
        self._attach()

    @property
    def size_bytes(self) -> int:
        """The size of all entries."""
        return os.fstat(self._file.descriptor).st_size - self._offsets.nbytes

    def get_or_decode(self, key: int, decode: Callable[[], np.ndarray]) -> np.ndarray:
        """Returns the image of `key`. On a miss it calls `decode`, and stores the result if that fits."""
        if offset := int(self._offsets[key]):
            height, width, channel_count = HEADER.unpack(os.pread(self._file.descriptor, HEADER.size, offset))
            image = np.empty((height, width, channel_count) if channel_count else (height, width), np.uint8)
            os.preadv(self._file.descriptor, [image.data], offset + HEADER.size)
            return image
        image = np.ascontiguousarray(decode())
        if offset := self._allocate(HEADER.size + image.nbytes):
            header = HEADER.pack(*(*image.shape, 0)[:3])
            if os.pwritev(self._file.descriptor, [header, image.data], offset) == HEADER.size + image.nbytes:
                self._offsets[key] = offset  # Last, so that no reader sees an incomplete entry.
        return image

    def _allocate(self, byte_count: int) -> int:
        """Extends the file and returns the offset of the new bytes, or 0 if the cache is full."""
        with self._lock:  # `lockf` excludes only other processes.
            fcntl.lockf(self._file.descriptor, fcntl.LOCK_EX)
            try:
                size_bytes, disk = self.size_bytes, os.fstatvfs(self._file.descriptor)
                # The disk's limit leaves room for checkpoints, however many caches share it.
                if size_bytes + byte_count > min(self._max_bytes, disk.f_bavail * disk.f_frsize // 3):
                    return 0
                offset = self._offsets.nbytes + size_bytes
                os.ftruncate(self._file.descriptor, offset + byte_count)
                return offset
            finally:
                fcntl.lockf(self._file.descriptor, fcntl.LOCK_UN)
