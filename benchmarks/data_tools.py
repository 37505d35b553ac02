"""Clusters from the generators in the data folder."""

import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import podfit


@contextmanager
def made_file(tool, *arguments):
    """A temporary file with what one of the data folder's tools prints."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "cluster.json"
        with path.open("wb") as file:
            subprocess.run(
                [sys.executable, tool, *map(str, arguments)], stdout=file, stderr=subprocess.DEVNULL, check=True
            )
        yield path


def made(tool, *arguments):
    """The cluster that one of the data folder's tools prints."""
    with made_file(tool, *arguments) as path:
        return podfit.load(path)
