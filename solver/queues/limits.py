"""The pods that Volcano's and KAI's queues let through, for questions that do not leave the choice to the optimizer."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from podfit.encoding.caveats import caveat
from podfit.encoding.model import Pod, Snapshot, Template
from podfit.encoding.queues import QueueHold
from podfit.solver.queues.templates import with_caveats, with_hold

LIMIT_EXCEEDED = "It would exceed"


def limit_message(name: str) -> str:
    return f"{LIMIT_EXCEEDED} {name}."


class LimitLedger:
    """What pods use of each limit."""

    def __init__(self, templates: Iterable[Template] = ()) -> None:
        self._used: Counter[str] = Counter()
        self.charge(templates)

    @staticmethod
    def of_running(snapshot: Snapshot) -> LimitLedger:
        """Charged with the pods that have a node and are not terminating."""
        return LimitLedger(pod.template for pod in snapshot.pods if pod.node and not pod.terminating)

    def charge(self, templates: Iterable[Template], times: int = 1) -> None:
        for template in templates:
            for limit in template.limits:
                self._used[limit.name] += limit.usage * times

    def used(self, name: str) -> int:
        return self._used[name]

    def exceeded_by(self, template: Template) -> list[str]:
        """Those of a pod's limits that are exceeded already."""
        return [limit.name for limit in template.limits if self._used[limit.name] > limit.most]

    def room_for(self, templates: Iterable[Template]) -> tuple[int | None, str]:
        """How many times over such pods are within all limits, or None if they have none; and the tightest limit."""
        asked: Counter[tuple[str, int]] = Counter()
        for template in templates:
            asked.update({(limit.name, limit.most): limit.usage for limit in template.limits})
        room = ((max(most - self._used[name], 0) // usage, name) for (name, most), usage in asked.items() if usage)
        return min(room, default=(None, ""))

    def admit(self, templates: Sequence[Template], least: int) -> list[str]:
        """Charges a job's pods in turn, unless fewer than `least` are within the limits.

        Returns for each pod the limit that stops it, or an empty string.
        """
        refusals = []
        for template in templates:
            times, name = self.room_for([template])
            refusals.append(name if times == 0 else "")
            if times != 0:
                self.charge([template])
        if any(refusals) and refusals.count("") < least:
            self.charge((each for each, name in zip(templates, refusals, strict=True) if not name), -1)
            return [next(filter(None, refusals))] * len(templates)
        return refusals


def with_replacement_caveats(snapshot: Snapshot) -> Snapshot:
    """The snapshot with a caveat on each running pod that counts against a limit with no room for all its demand."""
    limited = [pod for pod in snapshot.pods if pod.template.limits and not pod.terminating]
    ledger = LimitLedger(pod.template for pod in limited)
    doubted = {}
    for key, template in {id(pod.template): pod.template for pod in limited if pod.node}.items():
        if found := tuple(caveat("queue-replacement", name) for name in ledger.exceeded_by(template)):
            doubted[key] = with_caveats(template, found)
    if not doubted:
        return snapshot
    pods = (
        replace(pod, template=doubted[id(pod.template)]) if pod.node and id(pod.template) in doubted else pod
        for pod in snapshot.pods
    )
    return dataclasses.replace(snapshot, pods=tuple(pods))


def held_at_limits(snapshot: Snapshot) -> Snapshot:
    """The snapshot with a gate on each pending pod that the limits keep out, taking the pods by priority."""
    pending = [pod for pod in snapshot.pods if pod.template.limits and not pod.node and not pod.template.spec.gates]
    if not pending:
        return snapshot
    ledger = LimitLedger.of_running(snapshot)
    started = Counter(pod.template.gang for pod in snapshot.pods if pod.node)
    jobs: dict[str, list[Pod]] = {}
    for pod in sorted(pending, key=lambda pod: -pod.template.spec.priority):
        jobs.setdefault(pod.template.gang or pod.name, []).append(pod)
    refused: dict[str, str] = {}
    for pods in jobs.values():
        gang = snapshot.gangs.get(pods[0].template.gang)
        refusals = ledger.admit([pod.template for pod in pods], gang.min_member - started[gang.name] if gang else 1)
        refused.update(zip((pod.name for pod in pods), refusals, strict=True))
    templates: dict[tuple[int, str], Template] = {}
    changed = []
    for pod in snapshot.pods:
        if (name := refused.get(pod.name)) and (id(pod.template), name) not in templates:
            templates[id(pod.template), name] = with_hold(pod.template, QueueHold("quota", limit_message(name)))
        changed.append(replace(pod, template=templates[id(pod.template), name]) if name else pod)
    return dataclasses.replace(snapshot, pods=tuple(changed))
