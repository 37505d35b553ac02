"""Time a whole process."""

import json
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

# A child's peak memory starts from its parent's, so each command is started by a small process of its own.
LAUNCHER = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[2:], stdout=open(sys.argv[1], "w"), stderr=subprocess.DEVNULL, check=True)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""
RSS_UNIT = 1 if sys.platform == "darwin" else 1024


@dataclass(frozen=True)
class Measured:
    seconds: float
    peak_bytes: int
    output: bytes

    @property
    def answer(self):
        return json.loads(self.output)


def process(*command, repeats=1):
    """The run with the median wall time."""
    runs = []
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder, "output")
        for _ in range(repeats):
            seconds, peak = subprocess.check_output(
                [sys.executable, "-c", LAUNCHER, output, *map(str, command)]
            ).split()
            runs.append(Measured(float(seconds), int(peak) * RSS_UNIT, output.read_bytes()))
    return sorted(runs, key=lambda run: run.seconds)[repeats // 2]


def podfit(*arguments, repeats=1):
    return process(Path(sys.executable).with_name("podfit"), *arguments, repeats=repeats)
