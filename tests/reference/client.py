"""Calls functions of `tests.reference` in their own environment."""

import pickle
import subprocess
from pathlib import Path

ROOT = Path(__file__).parents[2]


class Reference:
    def __init__(self):
        python = ROOT / ".venv-reference/bin/python"
        assert python.exists(), "Run `make reference` first."
        command = [python, "-m", "tests.reference.server"]
        self.process = subprocess.Popen(command, cwd=ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    def __call__(self, function, *arguments):
        """`function` is "module.name"; arguments and results are NumPy arrays and plain containers."""
        pickle.dump((function, arguments), self.process.stdin)
        self.process.stdin.flush()
        return pickle.load(self.process.stdout)

    def close(self):
        self.process.communicate()
