"""Checkpoints of a workdir in a bucket: written locally, then uploaded as one object each, which is atomic."""

import contextlib
import tarfile
import tempfile
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

from etils import epath

from sod_jax.io.storage import open_local_copy
from sod_jax.training.workdir.checkpoints import Checkpoint, CheckpointStore


class BucketCheckpointStore(CheckpointStore):
    def __init__(self, bucket: epath.Path) -> None:
        self._bucket, self._staging = bucket, tempfile.TemporaryDirectory()
        self._uploader = ThreadPoolExecutor(1)
        self._pending_upload: Future[None] = self._uploader.submit(lambda: None)
        local_directory = Path(self._staging.name, "checkpoints")
        for path in self._list_archives():
            (local_directory / path.stem).mkdir(parents=True)
            # An archive that cannot be extracted is left incomplete, and `restore` finds it corrupt.
            with open_local_copy(path) as file, contextlib.suppress(tarfile.TarError), tarfile.open(file) as tar:
                tar.extractall(local_directory / path.stem, filter="data")
        super().__init__(epath.Path(local_directory))

    def save(self, checkpoint: Checkpoint) -> None:
        self._pending_upload.result()
        super().save(checkpoint)
        self._pending_upload = self._uploader.submit(self._upload_checkpoint, checkpoint.step)

    def close(self) -> None:
        with self._staging, self._uploader:
            self._pending_upload.result()
            super().close()

    def _list_archives(self) -> list[epath.Path]:
        return [path for path in self._bucket.iterdir() if path.suffix == ".tar"] if self._bucket.exists() else []

    def _upload_checkpoint(self, step: int) -> None:
        with self._wrap_write_errors():
            self._manager.wait_until_finished()
            with (self._bucket / f"{step}.tar").open("wb") as file, tarfile.open(None, "w|", file) as tar:
                tar.add(self.directory / str(step), ".")
            for path in self._list_archives():
                if not (self.directory / path.stem).exists():
                    path.unlink()
