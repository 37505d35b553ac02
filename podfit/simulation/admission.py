"""ResourceQuotas, charged as pods come and go, and the pods that the API server has refused."""

from __future__ import annotations

from collections import deque
from typing import NamedTuple

from podfit.controllers.replicas import Replicas
from podfit.events.history import History
from podfit.scenarios.admission.quotas import Quotas
from podfit.scenarios.applying import NewPod


class RefusedPod(NamedTuple):
    time: float
    """Of the first refusal."""
    new: NewPod
    message: str
    owner: Replicas | None = None


class PodAdmission:
    def __init__(self, history: History) -> None:
        self._history = history
        self.quotas = Quotas((), ())
        self.refused: dict[str | Replicas, RefusedPod] = {}
        """By the workload that lacks pods, or else by the pod's name."""
        self.wanted_since: dict[Replicas, deque[float]] = {}
        """For each workload that lacks pods which were refused, since when it has lacked each."""

    def admit(self, new: NewPod, replicas: Replicas | None, *, exists: bool) -> bool:
        """Charges the pod to its quotas, or records why it is refused. No quota refuses one that `exists` already."""
        message = new.refusal or self.charge(new, exists=exists)
        subject = replicas or new.pod.name
        if message and subject not in self.refused:
            self._history.note("FailedCreate", new.pod.name, message=message)
            self.refused[subject] = RefusedPod(self._history.clock.now, new, message, replicas)
        if message and replicas:
            times = self.wanted_since.setdefault(replicas, deque())
            times.extend([self._history.clock.now] * (replicas.missing - len(times)))
            while len(times) > replicas.missing:
                times.pop()
        return not message

    def take_wanted_time(self, replicas: Replicas | None) -> float:
        """Since when the workload has wanted the pod that has just been admitted."""
        times = self.wanted_since.get(replicas) if replicas else None
        return times.popleft() if times else self._history.clock.now

    def forget(self, replicas: Replicas) -> None:
        """The workload lacks no pod any more."""
        self.refused.pop(replicas, None)
        self.wanted_since.pop(replicas, None)

    def charge(self, new: NewPod, *, exists: bool) -> str:
        """Returns the objection of a quota, if there is one."""
        draft = new.built.draft
        if draft.namespace not in self.quotas.namespaces:
            return ""
        return self.quotas.charge(draft.namespace, draft.spec, new.built.admitted, exists=exists)

    def release(self, new: NewPod) -> None:
        draft = new.built.draft
        if draft.namespace in self.quotas.namespaces:
            self.quotas.release(draft.namespace, draft.spec, new.built.admitted)
