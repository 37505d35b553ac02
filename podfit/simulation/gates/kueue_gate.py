"""Kueue over time: a pod meets the scheduler only once its workload is admitted, and goes when that is evicted."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import count

from msgspec.structs import replace

from podfit.encoding.caveats import Caveat, caveat
from podfit.encoding.model import Pod, Snapshot, Template
from podfit.encoding.queues import QueueHold, RecordedWorkload
from podfit.events.pods import PodRun
from podfit.simulation.gates.api import GateApi
from podfit.simulation.gates.kueue_arrivals import ArrivalComparison
from podfit.simulation.gates.kueue_backlog import BackloggedKueue
from podfit.simulation.gates.late_starts import ReleasedPod, of_late_start
from podfit.solver.queues.admission import Decisions, KueueScheduler
from podfit.solver.queues.caveats import of_checks, of_missing_input, of_order
from podfit.solver.queues.decisions import hold_if_ineligible
from podfit.solver.queues.membership import (
    Members,
    flavor_choices,
    members_of,
    pod_set_name,
    records_by_key,
    restore_started,
    workload_key,
    workload_of,
)
from podfit.solver.queues.templates import as_admitted, as_submitted
from podfit.solver.queues.workloads import QueuedWorkload, resized


@dataclass(eq=False)
class _Job:
    """The pods of one of Kueue's workloads."""

    key: str
    record: RecordedWorkload | None
    existed: bool
    """It was in the input, which may show that it has been admitted."""
    pods: dict[PodRun, None] = field(default_factory=dict)
    """Those that have not ended."""
    workload: QueuedWorkload | None = None
    """None until it has all the pods that Kueue waits for."""


class KueueGate:
    """Is told of each pod that comes or goes. `settle` then admits and evicts.

    The manifests of one instant reach their queues at once or, with `one_by_one`, each after Kueue has tried the last.
    """

    def __init__(self, cluster: GateApi, *, one_by_one: bool) -> None:
        self._cluster = cluster
        self._one_by_one = one_by_one
        self._new: dict[QueuedWorkload, Members] = {}
        """The workloads of the manifests that this `settle` has to submit."""
        self.arrival_changes: list[str] = []
        """What workloads would get `one_by_one`, at the first instant at which that differs. Each is a clause."""
        self.admission: KueueScheduler | None = None
        self._records: dict[str, RecordedWorkload] = {}
        """The Workload objects of the input whose jobs have not ended, by `workload_key`."""
        self._jobs: dict[str, _Job] = {}
        self._job_of: dict[PodRun, _Job] = {}
        self._workloads: dict[QueuedWorkload, _Job | None] = {}
        """None for a Workload of which the input has no pod."""
        self._changed: dict[_Job, None] = {}
        self._is_settled = True
        self._has_started = False
        self._ages = count()
        self._flavored: dict[tuple[int, tuple[str, ...]], tuple[Template, Template]] = {}
        """By the id of a template, which is the first of the pair, and the names of its flavors."""
        self._caveats: dict[Caveat, None] = {}
        self._of_order: dict[Caveat, None] = {}
        """The caveats about the order of admission, which count only if some workload had to wait for quota."""
        self._was_contended = False
        self._admitted: list[ReleasedPod] = []
        self.circling: list[QueuedWorkload] = []
        """The workloads that evict each other over and over. None keeps its quota for long, so their pods are held."""
        self._circle_time = 0.0
        self._circle_evictions: Counter[QueuedWorkload] = Counter()
        """How often each workload was evicted in the circles of that instant."""

    def set_queues(self, background: Snapshot) -> None:
        """Takes on new or changed queues. Workloads keep their quota and their places."""
        queues = background.queues
        old = self.admission
        if queues is None or not queues.is_complete:
            if old:
                self._caveats[caveat("queue-quota", "the last of Kueue's queues or flavors was deleted")] = None
            return
        if old and (old.queues, old.namespaces) == (queues, background.namespaces):
            return
        self.admission = BackloggedKueue(queues, background.namespaces)
        self._flavored.clear()
        self._is_settled = False
        if old is None:
            self._records = records_by_key(queues)
            self._ages = count(1 + int(max((each.created or 0 for each in queues.workloads), default=0)))
        for workload, job in self._workloads.items():
            if workload.assignment and workload.cluster_queue in queues.cluster_queues:
                self.admission.restore(workload, workload.cluster_queue, workload.assignment, workload.reserved_at)
            elif workload.assignment:
                # The real queue lingers until its workloads have ended, and they go on using its cohort's quota.
                self._caveats[caveat("queue-quota", f"the deleted ClusterQueue {workload.cluster_queue}")] = None
                workload.assignment = None
                workload.cluster_queue = ""
            else:
                self._submit(workload, self._members(job) if job and job.pods else None)

    def variants(self, template: Template) -> list[Template]:
        """What a pod may turn into by its flavors, so that it can be encoded ahead."""
        if self.admission is None or not any(each.id == "kueue-flavors" for each in template.caveats):
            return []
        return [self._with_flavors(template, each) for each in flavor_choices(template, self.admission.queues) if each]

    def takes(self, pod: PodRun, *, existing: bool) -> bool:
        """Notes a new pod. Returns whether it is one of Kueue's."""
        if self.admission is None or pod.template.submission is None or pod.terminating:
            return False
        key = workload_key(pod.name, pod.template)
        record = self._records.get(key)
        key = record.name if record else key
        job = self._jobs.setdefault(key, _Job(key, record, existing or bool(pod.node)))
        job.pods[pod] = None
        self._job_of[pod] = job
        self._changed[job] = None
        return True

    def pod_gone(self, pod: PodRun) -> None:
        if job := self._job_of.pop(pod, None):
            del job.pods[pod]
            self._changed[job] = None
            if pod.template.submission and not pod.template.submission.workload:
                self._end(job)

    def settle(self) -> bool:
        """Returns whether it has done anything that controllers may have to follow."""
        admission = self.admission
        if admission is None or (self._is_settled and not self._changed):
            return False
        changed = self._changed
        self._changed = {}
        for job in changed:
            self._update(job)
        if not self._has_started:
            self._has_started = True
            self._take_podless_workloads()
        if not self._is_settled:
            self._is_settled = True
            admission.drain_stopped_queues()
        decisions = self._submit_new_and_settle(admission)
        were_circling = self.circling
        self.circling = self._caught_in_circle(decisions) if decisions.is_endless else []
        self._was_contended |= bool(decisions.evicted)
        for workload in decisions.evicted:
            self._stop(workload)
        for workload in decisions.admitted:
            self._note_admission(workload)
        for workload in (*decisions.admitted, *were_circling):
            if admitted := self._workloads.get(workload):
                changed[admitted] = None
        for job in changed:
            self._release_or_explain(job)
        return True

    def explain_waits(self) -> None:
        """Brings the messages of the pods that wait up to date."""
        for job in self._jobs.values():
            if job.workload and not job.workload.assignment:
                self._release_or_explain(job)

    def caveats(self) -> Iterator[Caveat]:
        yield from self._caveats
        if self._was_contended:
            yield from self._of_order
        if self.admission:
            for each in self._admitted:
                yield from of_late_start(each, self.admission.queues.readiness, contended=self._was_contended)

    def _caught_in_circle(self, decisions: Decisions) -> list[QueuedWorkload]:
        """Those evicted more than once at this instant. A long circle takes several `settle`s to come round."""
        self._caveats[caveat("queue-order", "workloads that keep evicting each other")] = None
        if self._circle_time != self._cluster.history.clock.now:
            self._circle_time = self._cluster.history.clock.now
            self._circle_evictions.clear()
        self._circle_evictions.update(decisions.evicted)
        return [each for each, times in self._circle_evictions.items() if times > 1 and each in self._workloads]

    def _submit_new_and_settle(self, admission: KueueScheduler) -> Decisions:
        new = self._new
        self._new = {}
        for workload, members in new.items():
            self._submit(workload, members)
            if self._one_by_one:
                admission.run_cycles()
        if len(new) < 2 or self._one_by_one or self.arrival_changes:
            return admission.settle()
        comparison = ArrivalComparison(admission, self._workloads, new)
        decisions = admission.settle()
        self.arrival_changes = comparison.changes(decisions)
        return decisions

    def _members(self, job: _Job) -> Members:
        """A job's pods, with those that an ordered workload has yet to create: Kueue reserves quota for them too."""
        pods = [Pod(pod.name, pod.source.pod.template, pod.node) for pod in job.pods]
        submission = pods[0].template.submission
        if submission and submission.workload:
            owners = {self._cluster.controllers.replicated.owner_of(pod): pod for pod in job.pods}
            for owner, pod in owners.items():
                pods += [Pod("", pod.source.pod.template)] * (owner.missing if owner and owner.ordered else 0)
        return Members(workload_key(pods[0].name, pods[0].template).partition("/")[2], pods, job.record)

    def _update(self, job: _Job) -> None:
        """Brings its workload in line with its pods."""
        admission = self.admission
        assert admission is not None
        if not job.pods:
            self._end(job)
            return
        members = self._members(job)
        old = job.workload
        group = self._cluster.gangs.current.get(members.pods[0].template.gang)
        is_new = old is None and not (job.existed and members.has_started)
        if is_new and group and members.is_incomplete(group.minimum):
            return
        new = workload_of(members, admission.queues, old.created if old else next(self._ages))
        if old is None:
            job.workload = new
            self._workloads[new] = job
            self._of_order.update(dict.fromkeys(of_order(admission.queues, new, members)))
            if job.existed and members.has_started:
                restore_started(admission, new, members, self._cluster.nodes)
            elif members.is_to_be_created:
                self._new[new] = members
            else:
                self._submit(new, members)
            if new.assignment and job.record and (job.record.is_evicted or not job.record.active):
                admission.evict(new, "evicted already" if job.record.active else "deactivated")
                hold_if_ineligible(admission, new, members)
        elif old.pod_sets != new.pod_sets and (old.assignment or old.hold or old.cluster_queue):
            self._resize(old, new, members)

    def _resize(self, workload: QueuedWorkload, like: QueuedWorkload, members: Members) -> None:
        """It gives back the quota of pods that have succeeded. If it has outgrown its quota, it waits again."""
        admission = self.admission
        assert admission is not None
        queue = workload.cluster_queue
        had_quota = workload.assignment is not None
        assignment = resized(workload, like.pod_sets)
        admission.withdraw(workload)
        workload.set_pod_sets(like.pod_sets)
        if assignment:
            admission.restore(workload, queue, assignment, workload.reserved_at)
            return
        self._submit(workload, members)
        if had_quota:
            workload.evicted_for = "queued again, as it has outgrown its admission"
            self._stop(workload)

    def _submit(self, workload: QueuedWorkload, members: Members | None) -> None:
        admission = self.admission
        assert admission is not None
        admission.submit(workload)
        self._caveats.update(dict.fromkeys(of_missing_input(admission, workload)))
        if members:
            hold_if_ineligible(admission, workload, members)

    def _take_podless_workloads(self) -> None:
        """Queues or restores the input's Workloads that have no pods. They never give their quota back."""
        admission = self.admission
        assert admission is not None
        for members in members_of([pod.source.pod for pod in self._job_of], admission.queues):
            if not members.pods:
                workload = workload_of(members, admission.queues, next(self._ages))
                self._workloads[workload] = None
                if members.has_started:
                    restore_started(admission, workload, members, {})
                else:
                    self._submit(workload, members)

    def _end(self, job: _Job) -> None:
        if self._jobs.get(job.key) is job:
            del self._jobs[job.key]
        for key in job.record.stands_for if job.record else ():
            self._records.pop(key, None)
        if job.workload and self.admission:
            self.admission.withdraw(job.workload)
            del self._workloads[job.workload]
            job.workload = None

    def _stop(self, workload: QueuedWorkload) -> None:
        """The pods of a workload that has lost its quota are deleted, which no Job counts as a failure."""
        job = self._workloads.get(workload)
        started = [pod for pod in job.pods if not pod.is_held] if job else []
        if started:
            self._cluster.history.note("Evicted", workload.name, message=f"it is {workload.evicted_for}")
        for pod in started:
            pod.template = replace(pod.template, retries=None)
            self._cluster.terminate(pod, "preempted")
            self.pod_gone(pod)

    def _note_admission(self, workload: QueuedWorkload) -> None:
        if workload.assignment and self.admission:
            queue = self.admission.queues.cluster_queues[workload.cluster_queue]
            flavors = workload.assignment.flavor_names
            message = f"by ClusterQueue {queue.name}, with {', '.join(flavors) or 'no flavor'}"
            self._cluster.history.note("Admitted", workload.name, message=message)
            self._caveats.update(dict.fromkeys(of_checks(queue, workload.assignment)))
            if self._workloads[workload] is None:
                self._caveats[caveat("operator-pods", f"Workload {workload.name}")] = None

    def _release_or_explain(self, job: _Job) -> None:
        admission = self.admission
        workload = job.workload
        waiting = [pod for pod in job.pods if pod.is_held]
        if admission is None or not waiting:
            return
        hold = QueueHold("queue", "Kueue waits for the rest of its group.")
        if workload in self.circling:
            hold = QueueHold("quota", "Kueue admits and preempts it over and over, in a circle with other workloads.")
        elif workload and workload.assignment:
            waiting = self._release(job, workload, waiting)
            hold = QueueHold("quota", "Kueue admits only some of its job's pods, as the quota has no room for more.")
        elif workload and (workload.cluster_queue or workload.hold):
            hold = admission.hold_of(workload)
            self._was_contended |= hold.reason == "quota"
        elif workload:
            # It started in a queue that the input lacks.
            for pod in waiting:
                self._cluster.queueing.let_through(pod, pod.template)
            return
        for pod in waiting:
            self._cluster.queueing.keep_waiting(pod, hold)

    def _release(self, job: _Job, workload: QueuedWorkload, waiting: list[PodRun]) -> list[PodRun]:
        """Lets through as many pods as are admitted, and returns the rest."""
        admission = self.admission
        assignment = workload.assignment
        assert admission is not None
        assert assignment is not None
        numbers = {pod_set.name: number for number, pod_set in enumerate(workload.pod_sets)}
        running = Counter(pod_set_name(pod.template) for pod in job.pods if not pod.is_held)
        queue = admission.queues.cluster_queues[workload.cluster_queue]
        has_topology = admission.has_topology(assignment)
        rest = []
        for pod in waiting:
            name = pod_set_name(pod.template)
            if running[name] >= assignment.pods[numbers[name]]:
                rest.append(pod)
                continue
            running[name] += 1
            template = as_submitted(pod.template, job.record, admission.queues)
            self._cluster.queueing.let_through(pod, self._with_flavors(template, assignment.flavors[numbers[name]]))
            self._admitted.append(ReleasedPod(pod, queue, has_topology, is_alone=sum(assignment.pods) == 1))
        return rest

    def _with_flavors(self, template: Template, flavors: tuple[str, ...]) -> Template:
        """The template with the flavors' node labels and tolerations; the same object if they add nothing."""
        assert self.admission is not None
        if (id(template), flavors) not in self._flavored:
            flavored = as_admitted(template, flavors, self.admission.queues)
            self._flavored[id(template), flavors] = template, template if flavored.spec is template.spec else flavored
        return self._flavored[id(template), flavors][1]
