"""ResourceQuotas, charged as pods come and go, and the pods that the API server has refused."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from podfit.controllers.replicas import Replicas
from podfit.encoding.caveats import Caveat, caveat
from podfit.encoding.model import Workload
from podfit.events.history import History
from podfit.events.pods import PodRun
from podfit.scenarios.admission.quota_charges import quota_subject
from podfit.scenarios.admission.quotas import Quotas
from podfit.scenarios.over_time.applying import NewPod

FINAL_PHASES = ("Succeeded", "Failed")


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
        self._ended: dict[str, NewPod] = {}
        """By name, the pods that have ended in the run or stay terminating, and that `count/pods` still counts."""
        self._deleted_from_input: dict[str, NewPod] = {}
        """Those that had ended in the dump and are now gone. New `Quotas` come with them counted."""

    def set_quotas(self, quotas: Quotas) -> None:
        """The caller charges the pods that have not ended."""
        self.quotas = quotas
        for new in self._ended.values():
            self._count_ended(new, 1)
        for new in self._deleted_from_input.values():
            self._count_ended(new, -1)

    def keep_object(self, name: str, new: NewPod) -> None:
        """For a pod that has been released, and whose object remains."""
        if name not in self._ended:
            self._ended[name] = new
            self._count_ended(new, 1)

    def restore_object(self, new: NewPod) -> None:
        """For a pod that is created as finished, which may be one of the dump that is put back."""
        if self._deleted_from_input.pop(new.pod.name, None):
            self._count_ended(new, 1)

    def delete_object(self, name: str, new: NewPod) -> bool:
        """For a pod that has been released. Returns whether that may have made room in a quota."""
        if not self._ended.pop(name, None):
            if not (new.pod.phase in FINAL_PHASES and new.pod.node and new.built.draft.admitted):
                return False
            self._deleted_from_input[name] = new
        self._count_ended(new, -1)
        return new.built.draft.namespace in self.quotas.namespaces

    def _count_ended(self, new: NewPod, change: int) -> None:
        self.quotas.count_ended_pod(*quota_subject(new.built), change)

    def caveats(self, existing: Mapping[str, PodRun]) -> Iterator[Caveat]:
        """For pods that `count/pods` refuses while it counts ended ones, which a TTL or a clean-up job may delete.

        A Job keeps its own pods until it is over.
        """
        owners: defaultdict[str, set[Workload | None]] = defaultdict(set)
        for name, new in self._ended.items() if self.refused else ():
            if existing[name].ended_at is not None:
                owners[new.pod.template.namespace].add(new.pod.template.workload)
        for each in self.refused.values():
            template = each.new.pod.template
            own = {template.workload} if template.workload and template.workload.kind == "Job" else set()
            if owners[template.namespace] - own and self.quotas.lacks_pod_objects(*quota_subject(each.new.built)):
                yield caveat("ended-pods", template.namespace)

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
