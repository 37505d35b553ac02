"""What some pictures read of an answer beyond its figures and tables."""

from __future__ import annotations

from typing import TYPE_CHECKING, Protocol

from podfit.encoding.bindings import Bindings
from podfit.output.protocols import AnswerData
from podfit.solver.placement import BatchPlacement
from podfit.solver.prepared import Prepared

if TYPE_CHECKING:
    import polars as pl


class EncodedAnswer(AnswerData, Protocol):
    prepared: Prepared


class PackedAnswer(EncodedAnswer, Protocol):
    """An answer that places pending pods."""

    bindings: Bindings
    """Of the pending DaemonSet pods, and then of the plan."""


class ComparedAnswer(PackedAnswer, Protocol):
    """An answer that also has kube-scheduler's plan for the same pods."""

    outcome: BatchPlacement


class MovesAnswer(EncodedAnswer, Protocol):
    """An answer that moves or evicts running pods."""

    own_nodes: int
    """How many of the encoding's nodes, from the first, are the cluster's. The others were on offer."""


class StoredRuns(AnswerData, Protocol):
    """A batch, whose runs have tables of their own."""

    def details(self, table: str, run: int | str | None = None) -> pl.DataFrame: ...
