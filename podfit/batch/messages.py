"""What passes between a batch and its workers."""

from __future__ import annotations

import traceback
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from podfit.encoding.errors import InputError
from podfit.scenarios.files.scenario import Inputs


@dataclass(frozen=True)
class RunRequest:
    """One run for a worker to carry out."""

    inputs: Inputs
    threads: int
    """For the solver."""
    contents: dict[str, bytes]
    """Of its files, by digest. Large ones are left out until a worker lacks them."""


@dataclass(frozen=True)
class RunReply:
    """A run's answer, or its error, or else word that the worker needs the large files."""

    error: str = ""
    lacks_files: bool = False
    verdict: str = ""
    figures: dict[str, Any] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    seconds: float = 0.0
    files: dict[str, bytes] = field(default_factory=dict)
    """What goes into the run's folder, by name."""


def message_of(error: Exception) -> str:
    """What the row of a failed run says."""
    if isinstance(error, InputError):
        return str(error)
    if isinstance(error, MemoryError):
        return "the run needs more memory than there is"
    place = traceback.extract_tb(error.__traceback__)[-1]
    return f"a fault in podfit, at {Path(place.filename).name}:{place.lineno}: {error!r}"
