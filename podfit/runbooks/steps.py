"""What `consolidate`, `make-room` and `upgrade` ask a user to do. Pods are named `namespace/name`."""

from __future__ import annotations

from dataclasses import dataclass

from podfit.encoding.model import Node


@dataclass(frozen=True)
class Eviction:
    """One pod is evicted, and the next step waits until its replacement is ready."""

    pod: str
    node: str
    """Where it runs when the plan is made or, if an earlier step has moved it, where that step sent its replacement."""
    cordoned: tuple[str, ...] = ()
    """More nodes that are cordoned for this step alone, so that the replacement goes where the plan needs it.

    A node that the next step cordons too stays cordoned in between, and that step's new cordons are set before the
    others are lifted. Pending pods would otherwise take the room that is being made.
    """
    returns: bool = True
    """False if the plan has no node for its replacement, so that nothing is waited for."""


@dataclass(frozen=True)
class LaterEvictions:
    """The pods of one workload that have come to a wave's drained nodes since the plan was made, if there are any.

    Their names cannot be known in advance. They are evicted one at a time, in any order, as for an `Eviction`.
    """

    kind: str
    workload: str
    """The `namespace/name` of their top owner, as in `Workload`."""
    returns: bool = True


@dataclass(frozen=True)
class Wave:
    """One stage of a runbook. Its parts happen in the order of these fields."""

    gone: tuple[str, ...] = ()
    """The user deletes these nodes, which earlier waves have drained, and the wave begins once they are gone."""
    new_nodes: tuple[Node, ...] = ()
    """The user adds nodes like these, and the wave begins once they are ready."""
    cordoned: tuple[str, ...] = ()
    """Nodes that are cordoned now, and stay so until a later wave drains them."""
    drained: tuple[str, ...] = ()
    """The nodes that are cordoned now, and that end with only the pods which go with a node."""
    evictions: tuple[Eviction, ...] = ()
    later_evictions: tuple[LaterEvictions, ...] = ()
    """Whatever else runs on the drained nodes by then, in this order. A workload that is not listed is a surprise."""
    reserved: tuple[str, ...] = ()
    """More nodes that are cordoned while the pods below are applied and admitted, as `Eviction.cordoned` has it."""
    applied: tuple[str, ...] = ()
    """Pods that are in the input but not in the cluster, and that must not be there before this point. The user is now
    asked to apply their workloads, and the wave goes on once each has at least one more pod than the snapshot shows."""
    admitted: tuple[str, ...] = ()
    """The pending pods that must then get a node. Any pod of the same workload may stand in for one of them."""


@dataclass(frozen=True)
class Runbook:
    """Waves that follow each other. Drained nodes stay cordoned, for the user to delete or replace."""

    waves: tuple[Wave, ...]
    preempted: tuple[str, ...] = ()
    """The running pods that kube-scheduler preempts along the way. Any pod of the same workload may go for one."""
    evicts_protected_pods: bool = False
    """Whether a pod that is annotated against an autoscaler's disruption is evicted all the same."""
