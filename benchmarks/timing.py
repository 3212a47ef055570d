"""Running a process and measuring its time and peak memory."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

SOD_JAX = str(Path(sys.executable).with_name("sod-jax"))
REFERENCE_PYTHON = ".venv-reference/bin/python"


class ProcessResult(NamedTuple):
    seconds: float
    peak_megabytes: float
    output: str
    log: str

    @property
    def result(self) -> Any:
        """The JSON on the last line of the output."""
        return json.loads(self.output.splitlines()[-1])


def run(*command: object, **environment: str) -> ProcessResult:
    """Runs a process to completion."""
    with tempfile.TemporaryFile("w+") as stdout, tempfile.TemporaryFile("w+") as stderr:
        start_time = time.perf_counter()
        process = subprocess.Popen(list(map(str, command)), stdout=stdout, stderr=stderr, env=os.environ | environment)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start_time
        stdout.seek(0)
        stderr.seek(0)
        if status:
            raise RuntimeError(f"{command} failed:\n{stderr.read()}")
        return ProcessResult(seconds, usage.ru_maxrss / 1024, stdout.read(), stderr.read())
