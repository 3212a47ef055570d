"""`gs://` paths in this process's memory."""

from etils import epath
from fsspec.implementations.memory import MemoryFileSystem


class MemoryBucket(MemoryFileSystem):
    @classmethod
    def _strip_protocol(cls, path):
        return "/" + str(path).removeprefix("gs://").strip("/")

    def info(self, path, **options):
        return super().info(path, **options) | {"updated": "2020-01-01T00:00:00.000Z", "mtime": 1.0}


def mount_memory_bucket(monkeypatch):
    backend_class = type(epath.backend.fsspec_backend)
    get_filesystem = backend_class._get_filesystem
    monkeypatch.setattr(
        backend_class,
        "_get_filesystem",
        lambda backend, name: MemoryBucket() if name == "gcs" else get_filesystem(backend, name),
    )
