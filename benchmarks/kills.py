"""Kills a run at random moments, and checks that it ends bit-identical to one that was never interrupted.

python -m benchmarks.kills pcanet 20
"""

import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.timing import SOD_JAX, run
from sod_jax.data.synthetic import write_scenes


def main(network: str, kill_count: int) -> None:
    with tempfile.TemporaryDirectory() as directory:
        root, rng, interrupted_save_count = Path(directory), random.Random(0), 0
        scenes, step_count = write_scenes(root / "scenes", range(9)), 6 * kill_count
        settings = {"steps": step_count, "checkpoint_every": 2, "log_every": 1, "size": 32, "model.width": 1 / 16}
        overrides = [f"--config.{key}={value}" for key, value in settings.items()]
        command = [SOD_JAX, "train", f"{network}_tiny", "--rgb", scenes, "--rgbd", scenes, *overrides, "--workdir"]
        expected, actual = root / "uninterrupted", root / "killed"
        run(*command, expected)
        log = actual / "metrics.jsonl"
        for _ in range(kill_count):
            modification_time = log.stat().st_mtime_ns if log.exists() else 0
            process = subprocess.Popen([*command, actual], stderr=subprocess.DEVNULL)
            for _ in range(2):  # The log is truncated when the run starts, and grows once the step has compiled.
                while process.poll() is None and (not log.exists() or log.stat().st_mtime_ns == modification_time):
                    time.sleep(0.01)
                modification_time = log.stat().st_mtime_ns
            time.sleep(rng.uniform(0, 1))
            process.kill()
            assert process.wait() == -9, "The run finished before it was killed."
            interrupted_save_count += any(not path.name.isdigit() for path in (actual / "checkpoints").iterdir())
        run(*command, actual)
        # A checkpoint's metadata holds the checksum of all its arrays.
        for name in ("metrics.jsonl", "model.safetensors", f"checkpoints/{step_count}/notes/metadata"):
            assert (actual / name).read_bytes() == (expected / name).read_bytes(), name
        print(f"Bit-identical after {kill_count} kills, {interrupted_save_count} of them during a save.")


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
