"""Gangs as conditions on how many pods of each signature are placed."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np
from msgspec.structs import replace

from podfit.encoding.arrays import Ints
from podfit.encoding.encode import Encoding
from podfit.encoding.model import Gang, Snapshot
from podfit.encoding.spec import PODS
from podfit.encoding.state import State


@dataclass(frozen=True, eq=False)
class Quorum:
    """No pod of `members` is placed unless, for each need, that many pods of its signatures are."""

    members: tuple[int, ...]
    needs: tuple[tuple[tuple[int, ...], int], ...]
    name: str
    is_gang: bool = True
    """Otherwise it is a StatefulSet's wait for its earlier pods."""

    def met(self, placed: Ints) -> bool:
        return all(placed[list(signatures)].sum() >= least for signatures, least in self.needs)

    def broken(self, placed: Ints) -> bool:
        return bool(placed[list(self.members)].any()) and not self.met(placed)


def with_history(snapshot: Snapshot) -> dict[str, Gang]:
    """The snapshot's gangs, marked as satisfied where a member has been bound."""
    if not snapshot.gangs:
        return {}
    started = {pod.template.gang for pod in (*snapshot.pods, *snapshot.finished) if pod.node}
    return {name: replace(gang, satisfied=True) if name in started else gang for name, gang in snapshot.gangs.items()}


def linked_groups(gangs: Mapping[str, Gang]) -> dict[str, tuple[str, ...]]:
    """For each gang that is named anywhere, all that must start with it, itself included."""
    groups: dict[str, set[str]] = {}
    for gang in gangs.values():
        merged = set().union(*(groups.get(name, {name}) for name in (gang.name, *gang.linked)))
        groups.update(dict.fromkeys(merged, merged))
    return {name: tuple(sorted(group)) for name, group in groups.items()}


def _signatures_in_gangs(encoding: Encoding) -> Ints:
    """The signatures of the gang members that are not terminating."""
    traits = encoding.signatures.traits
    members = [number for number, template in enumerate(encoding.templates) if template.gang]
    return np.array([each for each in members if not traits[encoding.traits_of[each]].terminating], np.int64)


class GangRules:
    """The quorums for a batch of pending pods, and the signatures whose gangs cannot start whatever is placed."""

    def __init__(self, state: State, wanted: Ints, gangs: Mapping[str, Gang]) -> None:
        self._state = state
        self._wanted = wanted
        self._gangs = gangs
        encoding = state.encoding
        self.quorums: list[Quorum] = []
        self.blocked: dict[int, str] = {}
        self._members: defaultdict[str, list[int]] = defaultdict(list)
        in_gangs = encoding.context.once(GangRules, partial(_signatures_in_gangs, encoding))
        for signature in in_gangs[wanted[in_gangs] + state.bound[in_gangs] > 0].tolist():
            self._members[encoding.templates[signature].gang].append(signature)
        with_pending = {encoding.templates[each].gang for each in in_gangs[wanted[in_gangs] > 0].tolist()}
        waiting = [name for name in self._members if name in with_pending]
        groups = linked_groups(gangs) if waiting else {}
        for group in dict.fromkeys(groups.get(name, (name,)) for name in waiting):
            self._add_group(group)
        for later, earlier in encoding.signatures.follows.items():
            if wanted[later] and wanted[earlier] and (workload := encoding.templates[later].workload):
                self.quorums.append(Quorum((later,), (((earlier,), int(wanted[earlier])),), workload.name, False))

    def _add_group(self, names: tuple[str, ...]) -> None:
        members = tuple(each for name in names for each in self._members[name] if self._wanted[each])
        obstacles = [f"gang {name} has no PodGroup in the input" for name in names if name not in self._gangs]
        gangs = [self._gangs[name] for name in names if name in self._gangs]
        started = any(gang.satisfied or self._state.bound[self._members[gang.name]].any() for gang in gangs)
        needs = []
        for gang in gangs:
            if gang.policy == "once-satisfied" and started:
                continue
            for part, signatures, minimum in self._minimums(gang):
                bound = 0 if gang.policy == "only-waiting" else int(self._state.bound[signatures].sum())
                exist = bound + int(self._wanted[signatures].sum())
                if exist < minimum:
                    counted = "waiting " if gang.policy == "only-waiting" else ""
                    obstacles.append(f"{part} has {exist} {counted}of the {minimum} members that it needs")
                elif bound < minimum:
                    needs.append((tuple(each for each in signatures if self._wanted[each]), minimum - bound))
            obstacles.extend(self._shortages(gang))
        if obstacles:
            self.blocked.update(dict.fromkeys(members, obstacles[0]))
        elif needs:
            self.quorums.append(Quorum(members, tuple(needs), " + ".join(names)))

    def _minimums(self, gang: Gang) -> Iterator[tuple[str, list[int], int]]:
        members = self._members[gang.name]
        templates = self._state.encoding.templates
        yield f"gang {gang.name}", members, gang.min_member
        for task, minimum in gang.task_minimums:
            yield (
                f"task {task} of gang {gang.name}",
                [each for each in members if templates[each].task == task],
                minimum,
            )

    def _shortages(self, gang: Gang) -> Iterator[str]:
        """`minResources` is checked against what is free in all, with the gang's own pods counted as free."""
        state = self._state
        members = self._members[gang.name]
        resources = state.encoding.resources
        nodes = state.encoding.snapshot.nodes
        if not gang.min_resources:
            return
        for name, amount in (dict(gang.min_resources) | {PODS: gang.min_member}).items():
            if name in resources.names:
                column = resources.names.index(name)
                free = sum(np.maximum(state.free[state.present, column], 0).tolist())
                free = (free + int(state.bound[members] @ resources.demand[members, column])) // resources.unit(name)
            else:
                free = sum(nodes[row].allocatable.get(name, 0) for row in np.flatnonzero(state.present).tolist())
            if free < amount:
                yield f"the cluster has less {name} free than the minResources of gang {gang.name}"
