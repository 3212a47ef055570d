"""A run's `metrics.jsonl` and TensorBoard events."""

import json
import math
import os
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from etils import epath
from tensorboardX import summary
from tensorboardX.event_file_writer import EventsWriter
from tensorboardX.proto import event_pb2

from sod_jax.io.storage import is_bucket_path, write_atomically

METRICS_FILENAME = "metrics.jsonl"


class MetricWriter:
    """Continues the logs from `step`, dropping what an interrupted run logged after its last checkpoint.

    Objects in a bucket cannot be appended to, so there the logs are written locally and uploaded by `flush`. Events
    are written synchronously: `tensorboardX.SummaryWriter` blocks forever once a full disk has ended its thread.
    """

    def __init__(self, workdir: epath.Path, step: int) -> None:
        self._workdir = workdir
        self._staging = tempfile.TemporaryDirectory() if is_bucket_path(workdir) else None
        self.local_directory = Path(self._staging.name if self._staging else workdir)
        stored_path = workdir / METRICS_FILENAME
        lines = stored_path.read_text().splitlines(keepends=True) if stored_path.exists() else []
        kept_lines = [line for line in lines if step and line.endswith("}\n") and json.loads(line)["step"] <= step]
        write_atomically(self.local_directory / METRICS_FILENAME, "".join(kept_lines).encode())
        self._events = EventsWriter(os.fspath(self.local_directory / "events"), f".{step}.{os.getpid()}")
        self._write_event(step and step + 1, session_log=event_pb2.SessionLog(status=event_pb2.SessionLog.START))

    def write_scalars(self, step: int, values: Mapping[str, float], timings: Mapping[str, float]) -> None:
        row = {name: value if math.isfinite(value) else None for name, value in values.items()}
        with (self.local_directory / METRICS_FILENAME).open("a") as file:
            file.write(json.dumps({"step": step, **row}) + "\n")
        for name, value in {**values, **timings}.items():
            self._write_event(step, summary=summary.scalar(name, value))
        self._events.flush()

    def write_image(self, step: int, tag: str, image: np.ndarray) -> None:
        self._write_event(step, summary=summary.image(tag, image, dataformats="HWC"))

    def flush(self) -> None:
        self._events.flush()
        if self._staging:
            for path in filter(Path.is_file, self.local_directory.rglob("*")):
                write_atomically(self._workdir / path.relative_to(self.local_directory), path.read_bytes())

    def close(self) -> None:
        self.flush()
        self._events.close()

    def _write_event(self, step: int, **content: object) -> None:
        self._events.write_event(event_pb2.Event(step=step, wall_time=time.time(), **content))
