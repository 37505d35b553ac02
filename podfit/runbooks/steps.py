"""What `consolidate`, `make-room` and `upgrade` ask a user to do. Pods are named `namespace/name`."""

from __future__ import annotations

from dataclasses import dataclass

from podfit.encoding.model import Node


@dataclass(frozen=True)
class Eviction:
    """One pod is evicted, and the next step waits until its replacement is ready."""

    pod: str
    node: str
    """Where it runs when the plan is made."""
    cordoned: tuple[str, ...] = ()
    """More nodes that are cordoned for this step alone, so that the replacement goes where the plan needs it."""
    returns: bool = True
    """False if the plan has no node for its replacement, so that nothing is waited for."""


@dataclass(frozen=True)
class Wave:
    """Its parts happen in the order of these fields."""

    new_nodes: tuple[Node, ...] = ()
    """The user adds nodes like these, and the wave begins once they are ready."""
    drained: tuple[str, ...] = ()
    """The nodes that are cordoned now, and that end with only the pods which go with a node."""
    evictions: tuple[Eviction, ...] = ()
    admitted: tuple[str, ...] = ()
    """The pending pods that must then get a node."""


@dataclass(frozen=True)
class Runbook:
    """Waves that follow each other. Drained nodes stay cordoned, for the user to delete or replace."""

    question: str
    waves: tuple[Wave, ...]
