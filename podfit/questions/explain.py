"""Why here, or why nowhere?"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

import msgspec
import numpy as np

from podfit.answer import Answer, Figure, Frame
from podfit.arguments import assumed_ids
from podfit.claims import Findings, Scope, templates_of
from podfit.diagnosis.reasons import Reasons, quota_in_the_way
from podfit.encoding.arrays import NO_INTS, Ints
from podfit.encoding.model import Pod, Snapshot
from podfit.encoding.state import State
from podfit.encoding.verdicts import unavailable_message, verdicts
from podfit.output.tables import Section, Table
from podfit.output.text import amount, counted
from podfit.questions.shared_parameters import describes_shared_parameters
from podfit.scenarios.cluster import Cluster, as_cluster
from podfit.scenarios.formats.decoding import located
from podfit.scenarios.formats.sources import Source
from podfit.scenarios.names import Candidate, find
from podfit.searching import DEFAULT_TIME_LIMIT
from podfit.solver.budget import Budget
from podfit.solver.prepared import Prepared
from podfit.solver.queues.admitted import admit
from podfit.solver.queues.limits import limit_message
from podfit.solver.queues.sharing import caveats_of_lacking_room, caveats_of_task_order, with_sharing_caveats
from podfit.solver.queues.templates import without_hold
from podfit.solver.sequential.kube_placer import AWAY_FROM_DISK, KEEP_TOGETHER, may_miss_disk
from podfit.solver.sequential.scheduler import sequential_pass


@describes_shared_parameters
def explain(cluster: Cluster | Source, pod: str, *, assume: str | Sequence[str] = ()) -> Explanation:
    """Each node's verdict on one pod, if it were the next to be scheduled. A bound pod is first taken off its node.

    Parameters
    ----------
    pod
        A pod, or a workload, which stands for its first pending pod: `web`, `shop/web` or `Deployment/shop/web`.
    """
    assumed = assumed_ids(assume)
    snapshot = admit(as_cluster(cluster).snapshot).snapshot
    found = _find(snapshot, pod)
    own_refusal = tuple(each for each in snapshot.refused if each.pod is found)
    refusal = own_refusal[0].message if own_refusal else ""
    pods = [*snapshot.pods, found] if refusal else list(snapshot.pods)
    index = next(index for index, each in enumerate(pods) if each is found)
    queue_hold = found.template.hold.message if found.template.hold else ""
    if queue_hold:
        # The nodes are judged as if the queue had let the job through.
        job = {found.template} | {pod.template for pod in pods if pod.template.gang == found.template.gang != ""}
        pods = [
            msgspec.structs.replace(pod, template=without_hold(pod.template)) if pod.template in job else pod
            for pod in pods
        ]
    pods[index] = msgspec.structs.replace(pods[index], node="", target="")
    prepared = Prepared(with_sharing_caveats(replace(snapshot, pods=tuple(pods), refused=own_refusal)))
    budget = Budget(DEFAULT_TIME_LIMIT, deterministic=True)
    signature = int(prepared.signature_of[index])
    if quota := quota_in_the_way(prepared.problem, signature, np.zeros_like(prepared.problem.wanted)):
        queue_hold = queue_hold or limit_message(quota.name)
    gang = _try_gang(prepared, signature, budget)
    return Explanation(prepared, index, found.node or found.target, refusal, queue_hold, gang, assumed, budget.used)


def _find(snapshot: Snapshot, name: str) -> Pod:
    """The pod of that name or, failing that, the first pod of the workload of that name, pending ones first."""
    pods = snapshot.pods_and_refused
    first_of: dict[tuple[str, str], Pod] = {}
    for pod in sorted(pods, key=lambda pod: bool(pod.node)):
        if workload := pod.template.workload:
            first_of.setdefault((workload.kind, workload.name), pod)
    workloads = [Candidate(kind, key, pod) for (kind, key), pod in first_of.items()]
    with located("pod"):
        return find(name, [Candidate("Pod", pod.name, pod) for pod in pods], workloads, what="pod or workload")


@dataclass(frozen=True)
class _GangTrial:
    """What kube-scheduler would make of a pod's gang, if that came next. A pod with no gang starts alone."""

    members: Ints
    """The pending members, as indices into the snapshot's pods."""
    starts: bool | None = True
    """None if the trial was cut short."""
    obstacle: str = ""
    is_partial: bool = False
    """It starts, and some of the members get no node."""


def _try_gang(prepared: Prepared, signature: int, budget: Budget) -> _GangTrial:
    problem = prepared.problem
    if obstacle := problem.blocked.get(signature):
        return _GangTrial(NO_INTS, False, f"It cannot start, since {obstacle}.")
    gang = problem.gang_of.get(signature)
    if gang is None:
        return _GangTrial(NO_INTS)
    members = prepared.queued[np.isin(problem.queue, gang.members)]
    alone = prepared.problem_of(members)
    kube = sequential_pass(alone, budget, 0)
    if signature in kube.plan.signature:
        return _GangTrial(members, is_partial=len(kube.plan.signature) < len(members))
    if not kube.finished:
        return _GangTrial(members, None)
    return _GangTrial(members, False, Reasons(alone, kube.plan).why(signature)[1])


class Explanation(Answer):
    """The answer of `explain`.

    `value` is `feasible`. `kube_scheduler` has the `node` that scores best, or None if the pod would get no node.
    """

    question = "explain"
    pod = Figure[str]("The pod's `namespace/name`.")
    requests = Figure[dict[str, float]]("What it requests: millicores, bytes, devices.")
    feasible = Figure[int]("How many nodes pass every filter.")
    message = Figure[str]("What the scheduler says to a pod that passes on no node; otherwise empty.")
    queue_hold = Figure[str | None]("Why its queue holds the pod back, whatever room the nodes have; else None.")
    nodes = Frame(
        "Best first: `node`, `feasible`, `reasons` (as the scheduler gives them: of the first filter that fails), "
        "`rules` (every rule that fails), `scores` (weighted, by plugin), `score` (their sum), `free` (by resource)."
    )

    def __init__(
        self,
        prepared: Prepared,
        index: int,
        home: str,
        refusal: str,
        queue_hold: str,
        gang: _GangTrial,
        assumed: Collection[str],
        seconds: float,
    ) -> None:
        self.pod = prepared.snapshot.pods[index].name
        self._home = home
        self._refusal = refusal
        self.queue_hold = queue_hold or None
        self._gang = gang
        self._rivals = int((prepared.queued != index).sum())
        state = prepared.problem.start
        signature = int(prepared.signature_of[index])
        resources = state.encoding.resources
        self._columns = {
            resources.names[each]: each
            for each in np.flatnonzero(resources.demand[signature]).tolist()
            if prepared.encoding.is_shown(resources.names[each])
        }
        self.requests = {
            name: self._in_units(state, name, int(resources.demand[signature, column]))
            for name, column in self._columns.items()
        }
        self.feasible = int(state.feasible(signature).sum())
        self.message = "" if self.feasible else unavailable_message(state, signature)
        nodes = self._nodes(state, signature)
        self._may_miss_disk = may_miss_disk(state, signature)
        gets_a_node = gang.starts if self.feasible and not (refusal or queue_hold or self._may_miss_disk) else False
        scheduled = templates_of(prepared.snapshot, np.append(gang.members, index))
        met = []
        if gang.is_partial:
            met = caveats_of_task_order(prepared.snapshot, [prepared.snapshot.pods[index]])
        if gets_a_node is False and not (refusal or queue_hold) and state.encoding.rules(signature).allowed.any():
            asked = [prepared.snapshot.pods[each] for each in {*gang.members.tolist(), index}]
            found = caveats_of_lacking_room(prepared.snapshot, asked, asked, is_only_obstacle=True)
            met = [each for each in found if each.hides == "capacity"]
        super().__init__(
            Findings(
                shown=gets_a_node,
                scopes=[Scope(prepared.snapshot, scheduled, met=met, needs_refused=True)],
                assumed=assumed,
                value=self.feasible,
                kube_scheduler={"node": nodes.columns["node"][0] if gets_a_node else None},
                seconds=seconds,
            )
        )
        self.tables = {"nodes": nodes}
        self.warnings = prepared.warnings

    @staticmethod
    def _in_units(state: State, name: str, value: int) -> float:
        unit = state.encoding.resources.unit(name)
        return value if unit == 1 else value / unit

    def _nodes(self, state: State, signature: int) -> Table:
        names = state.encoding.nodes.names
        feasible = np.flatnonzero(state.feasible(signature))
        reasons: list[list[str]] = [[] for _ in names]
        rules: list[dict[str, None]] = [{} for _ in names]
        scores: list[dict[str, int]] = [{} for _ in names]
        for verdict in verdicts(state, signature):
            for node in np.flatnonzero(verdict.nodes).tolist():
                reasons[node].append(verdict.reason)
        for verdict in verdicts(state, signature, first_only=False):
            for node in np.flatnonzero(verdict.nodes).tolist():
                rules[node][verdict.plugin] = None
        for plugin, values in state.scores(signature, feasible).items() if len(feasible) else ():
            for node, value in zip(feasible.tolist(), values.tolist(), strict=True):
                scores[node][plugin] = value
        rows = [
            (
                name,
                not reasons[node],
                reasons[node],
                list(rules[node]),
                scores[node],
                None if reasons[node] else sum(scores[node].values()),
                {
                    each: self._in_units(state, each, int(state.free[node, column]))
                    for each, column in self._columns.items()
                },
            )
            for node, name in enumerate(names)
        ]
        rows.sort(key=lambda row: (not row[1], len(row[3]), -(row[5] or 0)))
        schema = {
            "node": str,
            "feasible": bool,
            "reasons": list[str],
            "rules": list[str],
            "scores": dict,
            "score": int,
            "free": dict,
        }
        return Table.of_rows(schema, rows)

    def _say_found(self) -> str:
        if self._refusal:
            return f"{self.pod} is refused before it reaches the scheduler: {self._refusal}"
        if self.queue_hold:
            room = "has room" if self.feasible and self._gang.starts else "has no room either"
            return f"{self.pod} is held back by its queue. {self.queue_hold} The cluster {room} for it."
        if self._may_miss_disk:
            return f"{self.pod} is not sure to start: {AWAY_FROM_DISK}. {KEEP_TOGETHER}"
        if not self.feasible:
            return f"{self.pod} fits nowhere now. {self.message}"
        nodes = self.tables["nodes"]
        passes = f"passes on {self.feasible:,} of {counted(len(nodes), 'node')}"
        if self._gang.starts is False:
            return f"{self.pod} would get no node, as its gang cannot start. Alone it {passes}."
        if self._gang.starts is None:
            return f"{self.pod} {passes}, but the search ended before its whole gang was tried."
        text = f"{self.pod} {passes}; {nodes.columns['node'][0]} scores best."
        if self._rivals:
            return f"{text} That is if it goes first: {counted(self._rivals, 'other pending pod')} may take its place."
        return text

    # These open with the pod's name, which takes no capital.
    _say_yes = _say_no = _say_found

    def summary(self) -> Iterator[str | Section]:
        yield f"It requests {', '.join(f'{name} {amount(name, value)}' for name, value in self.requests.items())}."
        if self._home:
            yield f"Its own node is {self._home}; it is judged as if it were not bound yet."
        if self._gang.obstacle:
            yield self._gang.obstacle
        rows = self.tables["nodes"].rows()
        free = dict.fromkeys((f"free {name}" for name in self.requests), str)
        amounts = [[amount(name, value) for name, value in row["free"].items()] for row in rows]
        plugins = dict.fromkeys(rows[0]["scores"] if rows else (), int)
        passing = [
            (row["node"], row["score"], *row["scores"].values(), *left)
            for row, left in zip(rows, amounts, strict=True)
            if row["feasible"]
        ]
        failing = [
            (row["node"], *left, row["rules"], row["reasons"])
            for row, left in zip(rows, amounts, strict=True)
            if not row["feasible"]
        ]
        yield Section("Nodes that pass", Table.of_rows({"node": str, "score": int, **plugins, **free}, passing))
        yield Section(
            "Nodes that refuse", Table.of_rows({"node": str, **free, "rules": list[str], "reasons": list[str]}, failing)
        )
