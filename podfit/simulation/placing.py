"""What a cycle asks of the solver. Answers are remembered, so that the same question about the same state is free."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from functools import cache, reduce
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np
from msgspec.structs import replace

from podfit.encoding.arrays import Bools, Ints
from podfit.encoding.bindings import Bindings
from podfit.encoding.constraints import Capacity
from podfit.encoding.gangs import Quorum
from podfit.encoding.labels import matches
from podfit.encoding.model import DisruptionBudget, Gang
from podfit.encoding.rules.colocation import GangTopology
from podfit.encoding.verdicts import unavailable_message, verdicts
from podfit.events.pods import PodRun
from podfit.events.waking import AFFINITY, GANG, SPREAD
from podfit.output.text import counted
from podfit.scenarios.applying import NewPod
from podfit.scenarios.workloads.controllers import percentage
from podfit.simulation.cluster import World
from podfit.simulation.occupancy import is_lasting
from podfit.simulation.settings import Settings
from podfit.solver.budget import Budget
from podfit.solver.objectives import admission_goals
from podfit.solver.problem import Problem
from podfit.solver.sequential.batching import BatchingPlacer
from podfit.solver.sequential.fragmentation import FragmentationRanking
from podfit.solver.sequential.runs import KubeRanking, Placer, Ranking
from podfit.solver.sequential.scheduler import Scheduler, runs_of
from podfit.solver.sequential.victims import Nomination, Preemptor, Resident
from podfit.solver.stages.placing import solve
from podfit.solver.verify.replay import check_plan

T = TypeVar("T")
_MOST_REMEMBERED = 50_000
_MOST_ARRIVALS_PER_MIX = 500


class Refusal(NamedTuple):
    rejectors: frozenset[str]
    message: str
    final: bool = False
    """It is certain, and binding others would not change it."""


class Engine:
    """`sync` must come before any other call, whenever the cluster may have changed."""

    placer: BatchingPlacer

    def __init__(self, world: World, settings: Settings) -> None:
        self._world, self._live, self._settings = world, world.live, settings
        self.solves = 0
        """How often the optimizer has run."""
        self._encodings = self._epoch = -1
        self._mix_due = math.inf
        self._answers: dict[Hashable, Any] = {}
        self._unhurried = Budget(math.inf, deterministic=True)

    def ranking(self) -> Ranking:
        """How the nodes are ranked for a pod. The mix of shapes is that of the pods that are there now."""
        live = self._live
        if self._settings.scoring == "fragmentation":
            self._mix_due = live.arrivals + min(live.arrivals // 4 + 1, _MOST_ARRIVALS_PER_MIX)
            mix = np.bincount(_signatures(list(live.pods)), minlength=len(live.encoding.signatures))
            if FragmentationRanking.applies(live.encoding, mix):
                return FragmentationRanking(live.encoding, mix)
        return KubeRanking()

    def sync(self) -> None:
        live, now = self._live, self._world.now
        live.refresh(now)
        if live.encodings != self._encodings:
            self._world.queue.disperse(pod.entry for pod in live.pods if pod.entry)
        if live.encodings != self._encodings or live.arrivals >= self._mix_due:
            self._encodings, rescoring = live.encodings, self._settings.rescoring
            self.placer = BatchingPlacer(live.state, self.ranking(), live.ties, self._unhurried, rescoring=rescoring)
        if live.epoch != self._epoch or len(self._answers) > _MOST_REMEMBERED:
            self._epoch, self._answers = live.epoch, {}
        self.placer.now = now

    def problem(self, pods: Sequence[PodRun], gangs: Mapping[str, Gang]) -> Problem:
        return Problem(self._live.state, _signatures(pods), gangs)

    def seat_one(self, pod: PodRun, within: Bools | None) -> bool:
        if self._live.encoding.rules(pod.signature).groups:
            return bool(self.seat_all([pod], self.problem([pod], {}), within))
        if (key := ("full", self._live.contents, pod.signature)) in self._answers:
            self.placer.forget()
            return False
        if placed := self.placer.place_one(pod.signature, within):
            self._live.seat(pod, self._live.encoding.nodes.names[placed[0]], placed[1], placed=True)
            pod.batched = placed[2]
        elif within is None:
            self._answers[key] = None
        return placed is not None

    def seat_all(self, pods: Sequence[PodRun], problem: Problem, within: Bools | None) -> list[PodRun]:
        """Seats as many of the problem's pods as the sequential policy can, counting those that have seats."""
        rest = [pod for pod in pods if not pod.seat]
        placed = np.bincount(_signatures([pod for pod in pods if pod.seat]), minlength=len(problem.wanted))
        scopes = None if within is None else dict.fromkeys((pod.signature for pod in rest), within)
        plan = Scheduler(problem, self.placer, placed).schedule(runs_of(_signatures(rest)), scopes)
        seated = self.seat_plan(rest, plan, placed=True)
        for pod, batched in zip(seated, self.placer.batched(plan), strict=True):
            pod.batched = batched
        return seated

    def seat_plan(self, pods: Sequence[PodRun], plan: Bindings, *, placed: bool = False) -> list[PodRun]:
        """A signature's pods take its placements in queue order."""
        waiting: defaultdict[int, list[PodRun]] = defaultdict(list)
        for pod in reversed(pods):
            waiting[pod.signature].append(pod)
        seated, names = (
            [waiting[signature].pop() for signature in plan.signature.tolist()],
            self._live.encoding.nodes.names,
        )
        for pod, node, devices in zip(seated, plan.node.tolist(), plan.devices.tolist(), strict=True):
            self._live.seat(pod, names[node], devices, placed=placed)
            pod.batched = False
        return seated

    def plan_of(self, pods: Sequence[PodRun]) -> Bindings:
        rows, devices = [self._live.rows[pod.seat] for pod in pods], [pod.devices for pod in pods]
        return Bindings(_signatures(pods), np.array(rows, np.int64), np.array(devices, np.int64))

    def unseat(self, pods: Iterable[PodRun]) -> None:
        for pod in pods:
            self._live.unseat(pod)
            pod.devices = 0

    def most_pods(self, signature: int) -> int:
        """No plan could place more such pods."""
        live = self._live
        return self._once(("room", live.contents, signature), lambda: int(live.state.copies(signature).sum()))

    def shape(self, pods: Sequence[PodRun], gangs: Mapping[str, Gang]) -> Hashable:
        """Equal for entries that get the same verdicts, as do like gangs that have no member bound."""
        if not pods[0].template.gang:
            return pods[0].signature
        group = self._world.groups.current[pods[0].template.gang]
        if len(gangs) != 1 or group.satisfied or not group.gang or group.gang.linked:
            return tuple([pod.signature for pod in pods]), tuple(gangs.values()), group.status
        traits = self._live.encoding.traits_of
        members = tuple([(traits[pod.signature], pod.template.spec, pod.template.task) for pod in pods])
        return members, replace(gangs[group.name], name="")

    def room_for(self, pattern: NewPod) -> int:
        """How many more such pods the sequential policy would place."""
        live, pod = self._live, PodRun("", pattern, pattern.pod.template, 0, -1)
        live.track(pod)
        self.sync()
        live.untrack(pod)
        most = int(live.state.copies(pod.signature).sum())
        if all(isinstance(each, Capacity) for each in live.encoding.rules(pod.signature).changing):
            return most
        return len(Placer(live.state.copy(), KubeRanking(), live.ties, self._unhurried).place(pod.signature, most))

    def improved(self, pods: Sequence[PodRun], gangs: Mapping[str, Gang], plan: Bindings) -> Bindings:
        """The optimizer's plan, if it admits more than this one; else this one."""

        def search() -> Bindings | None:
            problem, settings = self.problem(pods, gangs), self._settings
            if problem.wanted.sum() == len(plan):
                return None
            self.solves += 1
            budget = Budget(settings.cycle_limit, deterministic=True)
            best = solve(problem, admission_goals(problem), plan, budget, settings.seed).plan
            if best is plan:
                return None
            check_plan(problem, best)
            return best

        asked = tuple(sorted(pod.signature for pod in pods))
        better = self._once(("solve", self._live.contents, asked, tuple(gangs.values()), len(plan)), search)
        if better is None:
            return plan
        self.placer.forget()
        return better

    def refusal(self, pod: PodRun) -> Refusal:
        """Why no node takes a pod."""
        live = self._live
        if not pod.target and (known := self._answers.get(("refusal", live.contents, pod.signature))):
            return cast(Refusal, known)

        def judge() -> Refusal:
            among = live.only(pod.target) if pod.target in live.rows else None
            found = verdicts(live.state, pod.signature)
            plugins = {each.plugin for each in found if among is None or (each.nodes & among).any()}
            refused = np.count_nonzero(reduce(np.logical_or, [each.nodes for each in found], ~live.state.present))
            final = refused == len(live.ties) and plugins.isdisjoint((AFFINITY, SPREAD, GangTopology.name))
            message = unavailable_message(live.state, pod.signature, among, found)
            return Refusal(frozenset(plugins or {"NoNodes"}), message, bool(final))

        return judge() if pod.target else self._once(("refusal", live.contents, pod.signature), judge)

    def gang_refusal(self, pods: Sequence[PodRun], gangs: Mapping[str, Gang], within: Bools | None) -> Refusal:
        """Tries the members as if they were no gang, to see how far they get and what stops them."""

        def judge() -> Refusal:
            problem = self.problem(pods, gangs)
            if problem.blocked:
                obstacle = next(iter(problem.blocked.values())).removesuffix(f"gang {pods[0].template.gang}")
                message = f"Cannot start: {obstacle}{'its gang' * obstacle.endswith(' ')}."
                return Refusal(frozenset({GANG, "MinResources"}), message, final=True)
            quorum, problem.quorums = next(iter(problem.quorums), None), []
            self.placer.forget()
            seated = self.seat_all(pods, problem, within)
            stuck = {pod.signature: pod for pod in pods if not pod.seat}.values()
            refusals = [self.refusal(pod) for pod in stuck] or [Refusal(frozenset({"NoOrder"}), "")]
            falls_short = quorum is not None and not quorum.met(self.plan_of(seated).counts(len(problem.wanted)))
            # Where the members differ, another order of them may get further.
            certain = not seated or (falls_short and len({pod.signature for pod in pods}) == 1)
            certain = certain or (quorum is not None and self._lacks_slots(problem, quorum, seated))
            self.unseat(seated)
            self.placer.forget()
            rejectors = frozenset({GANG}).union(*(each.rejectors for each in refusals))
            message = (_shortfall(quorum, len(seated)) + refusals[0].message).strip()
            return Refusal(rejectors, message, certain and all(each.final for each in refusals))

        return self._once(self._gang_key("gang", pods, gangs, within), judge)

    def _lacks_slots(self, problem: Problem, quorum: Quorum, seated: list[PodRun]) -> bool:
        """Whether the gang would fall short even if its members were never in each other's way."""
        with self._live.without(seated):
            most = np.zeros_like(problem.wanted)
            most[list(quorum.members)] = [min(self.most_pods(each), problem.wanted[each]) for each in quorum.members]
        return not quorum.met(most)

    def is_hopeless(self, pods: Sequence[PodRun], gangs: Mapping[str, Gang], within: Bools | None) -> bool:
        known = self._answers.get(self._gang_key("gang", pods, gangs, within))
        return known is not None and known.final

    def usable(self, pods: Sequence[PodRun], gangs: Mapping[str, Gang]) -> Bools:
        """(rows,): the nodes that the pods could use if all other jobs ended; none if they could not start then."""
        live = self._live

        def judge() -> Bools:
            nodes: Bools = np.any([live.lasting.copies(each) > 0 for each in {pod.signature for pod in pods}], axis=0)
            if not gangs or not nodes.any():
                return nodes
            state = live.lasting.copy()
            for group in filter(None, map(self._world.groups.current.get, gangs)):
                for pod in group.members:
                    if pod.seat and pod.node and not is_lasting(pod.template):
                        state.bind(pod.signature, live.rows[pod.seat], pod.devices)
            problem, placer = (
                Problem(state, _signatures(pods), gangs),
                Placer(state, KubeRanking(), live.ties, self._unhurried),
            )
            return nodes & bool(len(Scheduler(problem, placer).schedule(runs_of(problem.queue))))

        asked = tuple(pod.signature for pod in pods)
        return self._once(("usable", live.lasting_contents, asked, tuple(gangs.values())), judge)

    def preemption(self, pods: Sequence[PodRun], gangs: Mapping[str, Gang], within: Bools | None) -> Nomination | None:
        live, key = self._live, self._gang_key("preemption", pods, gangs, within)
        if key in self._answers:
            return None
        within = live.state.present if within is None else within
        nodes, found = live.clearable(pod.signature for pod in pods) & within, None
        if nodes.any():
            placer = Placer(live.state, self.placer.ranking, live.ties, self._unhurried)
            preemptor = Preemptor(placer, cache(self._residents), cache(self._disruptions_allowed))
            if gangs:
                found = preemptor.for_gang(self.problem(pods, gangs), nodes, within)
            else:
                found = preemptor.for_pod(pods[0].signature, nodes)
        if found is None:
            self._answers[key] = None
        return found

    def _residents(self, row: int) -> list[Resident]:
        live, now = self._live, self._world.now
        return [
            Resident(
                pod,
                pod.signature,
                row,
                pod.devices,
                pod.priority,
                now if pod.bound_at is None else pod.bound_at,
                tuple(each.name for each in live.setting.budgets if _selects(each, pod)),
            )
            for pod in live.seated.get(live.encoding.nodes.names[row], ())
            if pod.node and not pod.terminating and not pod.template.mirror
        ]

    def _disruptions_allowed(self, name: str) -> int:
        budget = next(each for each in self._live.setting.budgets if each.name == name)
        pods = [pod for pod in self._live.pods if _selects(budget, pod) and not pod.terminating]
        owners = {pod.replicas for pod in pods if pod.replicas}
        expected = sum(each.count for each in owners) + sum(not pod.replicas for pod in pods)
        if budget.max_unavailable is not None:
            least = expected - percentage(budget.max_unavailable, expected, "maxUnavailable")
        else:
            least = percentage(budget.min_available or 0, expected, "minAvailable")
        return sum(pod.phase == "Running" for pod in pods) - max(least, 0)

    def _gang_key(self, what: str, pods: Sequence[PodRun], gangs: Mapping[str, Gang], within: Bools | None) -> Hashable:
        return what, self._live.contents, self.shape(pods, gangs), None if within is None else within.tobytes()

    def _once(self, key: Hashable, make: Callable[[], T]) -> T:
        if key not in self._answers:
            self._answers[key] = make()
        return cast(T, self._answers[key])


def _signatures(pods: Sequence[PodRun]) -> Ints:
    return np.array([pod.signature for pod in pods], np.int64)


def _selects(budget: DisruptionBudget, pod: PodRun) -> bool:
    """For preemption, an empty selector matches nothing."""
    template = pod.template
    return budget.name.startswith(f"{template.namespace}/") and matches(budget.selector or None, dict(template.labels))


def _shortfall(quorum: Quorum | None, room: int) -> str:
    if quorum is None:
        return ""
    needed = max(least for _, least in quorum.needs)
    needs = (
        f"Gangs {quorum.name} start together"
        if " + " in quorum.name
        else f"Its gang needs {counted(needed, 'more pod')}"
    )
    return f"{needs}, and there is room for {room:,}. Then "
