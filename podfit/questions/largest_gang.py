"""What is the largest gang that can start now inside each rack, block or other domain?"""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from msgspec.structs import replace

from podfit.answer import Answer, Frame
from podfit.arguments import search_options
from podfit.claims import Findings, Scope, pending_templates
from podfit.diagnosis.bottleneck import Obstacles, refusal_kind
from podfit.encoding.arrays import Bools, Ints, group_rows, split_by
from podfit.encoding.bindings import Bindings
from podfit.encoding.encode import RuleSet
from podfit.encoding.errors import InputError
from podfit.encoding.model import Node, Pod
from podfit.encoding.nodes import NodeTable
from podfit.encoding.scorers import Scorer
from podfit.encoding.spec import GPU, HOSTNAME
from podfit.encoding.state import State
from podfit.output.placements import pending_warnings
from podfit.output.tables import Section, Table
from podfit.output.text import counted
from podfit.questions.drain import domains_of
from podfit.scenarios.copies import Original, read_original
from podfit.scenarios.copying import add_copies
from podfit.searching import DEFAULT_TIME_LIMIT, searching, stop_warnings
from podfit.solver.budget import Budget
from podfit.solver.prepared import Prepared
from podfit.solver.problem import Problem
from podfit.solver.running import schedule_pending
from podfit.solver.sequential.runs import Placer
from podfit.solver.sequential.scheduler import Scheduler, runs_of, seeded_ties
from podfit.solver.sequential.uncontended import fill, fixed_room

if TYPE_CHECKING:
    from podfit.scenarios.cluster import Cluster
    from podfit.scenarios.formats.sources import Source

_MOST_WORKERS = 100_000
_DOMAINS = {"level": str, "domain": str, "nodes": int, "workers": int, "bound": int, "gpus": float, "limited_by": str}


def largest_gang(
    cluster: Cluster,
    add: Source = (),
    *,
    gpus: int | None = None,
    level: str | Sequence[str] = (),
    time_limit: float = DEFAULT_TIME_LIMIT,
    seed: int = 0,
    deterministic: bool = False,
) -> LargestGang:
    """Count the workers of one gang that could start together inside each domain.

    Parameters
    ----------
    add
        A pod or a job to scale. Its workers are the pods that ask for most GPUs in all; the others stay as they are.
    gpus
        In place of `add`: a worker that asks for this many GPUs and nothing else. By default, for all that a node has.
    level
        Node labels, widest first. By default those of a Kueue Topology, or else those that the input's gangs name.
    """
    with searching(search_options(time_limit, seed, deterministic)) as budget:
        if add is None or (isinstance(add, list | tuple) and not add):
            add = _plain_worker(cluster.snapshot.nodes, gpus)
        elif gpus is not None:
            raise InputError("give either the gang (--add) or the GPUs of a worker (--gpus), not both")
        original = read_original(cluster, add)
        levels = topology_levels(cluster, level, original.pods)
        if not levels:
            raise InputError("level: the input names no topology, so give the node labels, as in --level rack")
        return LargestGang(cluster, original, levels, budget, seed)


def _plain_worker(nodes: Sequence[Node], gpus: int | None) -> dict[str, Any]:
    """It tolerates the taints of GPU nodes, but not those that Kubernetes puts on a node that is unwell."""
    holders = [node for node in nodes if node.allocatable.get(GPU)]
    if not holders:
        raise InputError(f"no node has {GPU}; describe the gang with --add")
    if gpus is None:
        gpus = Counter(node.allocatable[GPU] for node in holders).most_common(1)[0][0]
    if isinstance(gpus, bool) or not isinstance(gpus, int) or gpus < 1:
        raise InputError(f"gpus: {gpus!r} is not a whole number from 1 up")
    keys = {taint.key for node in holders for taint in node.taints if not taint.by_kubernetes}
    spec = {
        "containers": [{"name": "worker", "resources": {"limits": {GPU: str(gpus)}}}],
        "tolerations": [{"key": key, "operator": "Exists"} for key in sorted(keys)],
    }
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "worker", "namespace": "podfit"}, "spec": spec}


def topology_levels(cluster: Cluster, given: str | Sequence[str], pods: Sequence[Pod] = ()) -> list[str]:
    """Node labels, widest first: those given, those of a Kueue Topology, or those that gangs are held to."""
    nodes = NodeTable(cluster.snapshot.nodes)
    levels = [each.strip() for text in ([given] if isinstance(given, str) else given or ()) for each in text.split(",")]
    for label in levels:
        domains_of(nodes, label, "level")
    for topology in () if levels else cluster.objects("Topology", "kueue.x-k8s.io")[:1]:
        stated = (topology.get("spec") or {}).get("levels") or ()
        levels = [str(each.get("nodeLabel")) for each in stated if isinstance(each, dict)]
        levels = [label for label in levels if label != HOSTNAME] or levels
    if not levels:
        templates = {id(pod.template): pod.template for pod in (*pods, *cluster.snapshot.pods)}
        levels = sorted({each.key for template in templates.values() for each in template.colocations})
    sizes = {label: size for label in levels if (size := len(nodes.labels.column(label)[1]))}
    by_size = sorted(sizes, key=sizes.__getitem__)
    # The order of the labels matters only where their values do not show which lies inside which.
    paths = {label: sum(level == label for level, _, _ in nested_domains(nodes, by_size)) for label in by_size}
    return by_size if paths == sizes else list(sizes)


def nested_domains(nodes: NodeTable, levels: Sequence[str]) -> Iterator[tuple[str, str, Ints]]:
    """(level, name, nodes). A domain is named by its path, since racks in different blocks may share a name."""
    for depth, level in enumerate(levels, 1):
        labelled = np.flatnonzero(nodes.domains(level) >= 0)
        first, group = group_rows(*(nodes.domains(each)[labelled] for each in levels[:depth]))
        for node, rows in zip(labelled[first].tolist(), split_by(group, len(first)), strict=True):
            yield level, "/".join(nodes.nodes[node].labels.get(each, "-") for each in levels[:depth]), labelled[rows]


class _SparingWorkers:
    """Ranks a node by how few workers it would give up for the pod, and then by how many it would keep."""

    def __init__(self, worker: int, room: Ints) -> None:
        self._worker, self._room = worker, room

    def scorers(self, rules: RuleSet) -> Sequence[Scorer]:
        return ()

    def load(self, state: State, signature: int, nodes: Ints, copies: int) -> Ints:
        demand = state.encoding.resources.demand
        asked = np.flatnonzero(demand[self._worker])
        free = state.free[nodes][:, asked] - (copies - 1) * demand[signature, asked]
        before, after = (
            np.maximum(each // demand[self._worker, asked], 0).min(axis=1)
            for each in (free, free - demand[signature, asked])
        )
        before, after = np.minimum([before, after], np.minimum(self._room[nodes], _MOST_WORKERS))
        rank: Ints = (after - before) * (_MOST_WORKERS + 1) + after
        return rank


class LargestGang(Answer):
    """The answer of `largest_gang`."""

    question = "largest-gang"
    domains = Frame()
    """`level`, `domain`, `nodes`, `workers`, `bound`, `gpus`, `limited_by`; narrowest and largest first."""
    levels = Frame()
    """`level`, `domains`, and the `domain`, `workers` and `gpus` of the largest gang in one of them."""

    def __init__(self, cluster: Cluster, original: Original, levels: list[str], budget: Budget, seed: int) -> None:
        copied = add_copies(cluster.snapshot, _as_one_worker(original), 2)
        prepared, self._budget = Prepared(copied.snapshot), budget
        running = schedule_pending(prepared, budget.part(0.5), seed, before=copied.first)
        self._state, encoding = running.state.copy(), prepared.encoding
        self._ties = seeded_ties(len(encoding.nodes), seed)
        pods, gpus = (
            copied.by_copy(prepared.signature_of)[0],
            encoding.resources.column(GPU) / encoding.resources.unit(GPU),
        )
        self._worker = int(pods[0])
        self._others = pods[pods != self._worker]
        job = _workers_first(original)
        confined = {each for each, pod in zip(pods.tolist(), job, strict=True) if pod.template.colocations}
        self._confined = confined or set(pods.tolist())
        """Where only some of a job's pods ask for a topology, the others may go anywhere."""
        self.worker = job[0].name
        """The pod that the workers are like."""
        self._room = self._state.copies(self._worker)
        allowed, objection = original.allowed(job[:1], job[1:])
        self._plain = self._plain_room()
        rows = []
        for level, name, nodes in nested_domains(encoding.nodes, levels):
            workers, bound, limit = self._largest(nodes)
            if allowed is not None and allowed <= workers:
                workers, limit = allowed, refusal_kind(objection)
            bound = bound if allowed is None else min(bound, allowed)
            rows.append((level, name, len(nodes), workers, bound, workers * float(gpus[self._worker]), limit))
        rows.sort(key=lambda row: (-levels.index(row[0]), -row[3], row[1]))
        best = {row[0]: row for row in reversed(rows)}
        sizes = Counter(row[0] for row in rows)
        schema = {"level": str, "domains": int, "domain": str, "workers": int, "gpus": float}
        tables = {
            "domains": Table.of_rows(_DOMAINS, rows),
            "levels": Table.of_rows(
                schema, [(each, sizes[each], best[each][1], best[each][3], best[each][5]) for each in levels]
            ),
        }
        self._best = rows[0]
        self.workers: int = self._best[3]
        """Of the largest gang inside one domain of the narrowest level."""
        bound = max(row[4] for row in rows if row[0] == self._best[0])
        shown = self.workers > 0 if running.finished and (self.workers or not bound) else None
        scope = Scope(prepared.snapshot, pending_templates(prepared.snapshot))
        super().__init__(Findings(shown=shown, scopes=[scope], value=self.workers, bound=bound, seconds=budget.used))
        self.tables = tables
        self.warnings = prepared.warnings + pending_warnings(running) + stop_warnings(budget)

    def _plain_room(self) -> tuple[Ints, Obstacles] | None:
        """Where each node's workers depend on that node alone: how many, and what stops more once they are there."""
        fixed = fixed_room(self._state, self._worker)
        if len(self._others) or fixed is None or fixed[1] is not None or fixed[0].sum() > _MOST_WORKERS:
            return None
        full = self._state.copy()
        full.add(Bindings.of(self._worker, np.repeat(np.arange(len(fixed[0])), fixed[0])))
        return fixed[0], Obstacles(full, self._worker)

    def _largest(self, nodes: Ints) -> tuple[int, int, str]:
        """The workers that are shown to fit in a domain, a bound on them, and what stops more."""
        within: Bools = np.zeros(len(self._room), bool)
        within[nodes] = True
        if self._plain:
            count = int(self._plain[0][nodes].sum())
            return count, count, self._plain[1].chief_among(nodes)
        state, bound = self._state, int(self._room[nodes].sum())
        if not self._budget.left:
            return 0, bound, "the search"
        most = min(bound, _MOST_WORKERS)
        scopes = dict.fromkeys(self._confined | {self._worker}, within)
        problem = Problem(state, self._others, {})
        placer = Placer(state, _SparingWorkers(self._worker, self._room), self._ties, self._budget)
        others = Scheduler(problem, placer).schedule(runs_of(self._others), scopes)
        left = problem.asked - others.counts(len(problem.asked))
        stuck = next((each for each in self._others.tolist() if left[each]), self._worker)
        workers = Bindings()
        if stuck == self._worker:
            filled = fill(state, stuck, most, within)
            workers = placer.place(stuck, most, within) if filled is None else state.add(Bindings.of(stuck, filled))
            if filled is not None and not len(others) and len(filled) < most:
                bound = len(filled)
        limit = Obstacles(state, stuck).chief_among(nodes if stuck in scopes else None)
        state.remove(Bindings.join([others, workers]))
        if not (self._state.copies(stuck) * scopes.get(stuck, True)).any():
            bound = 0
        return len(workers), bound, limit or "the search"

    def _say_found(self) -> str:
        level, domain, _, workers, _, gpus, limit = self._best
        if not workers:
            proved = not any(row["bound"] for row in self.tables["domains"].rows() if row["level"] == level)
            return f"no {level} {'has' if proved else 'was found with'} room for a gang; limited by {limit}."
        size = counted(workers, "worker") + f" ({counted(gpus, 'GPU')})" * bool(gpus)
        return f"the largest gang that can start now inside one {level} has {size}, in {domain}."

    def figures(self) -> dict[str, Any]:
        return {"workers": self.workers, "worker": self.worker} | super().figures()

    def summary(self) -> Iterator[str | Section]:
        if len(self.tables["levels"]) > 1:
            yield Section("The largest at each level", self.tables["levels"])
        yield Section("Domains", self.tables["domains"])


def _workers_first(original: Original) -> list[Pod]:
    """Workers are the pods of the kind that asks for most GPUs in all or, failing that, of the most numerous kind."""
    kinds = Counter(pod.template.spec for pod in original.pods)

    def weight(pod: Pod) -> tuple[float, int]:
        spec = pod.template.spec
        return kinds[spec] * (dict(spec.requests).get(GPU, 0) + 0.5 * bool(spec.gpu_share)), kinds[spec]

    worker = max(original.pods, key=weight)
    return [worker, *(pod for pod in original.pods if pod.template.spec != worker.template.spec)]


def _as_one_worker(original: Original) -> Original:
    """The levels that are asked about take the place of the gang's own. An exclusive domain must still be free."""

    def freed(pod: Pod) -> Pod:
        kept = tuple(replace(each, required=False) for each in pod.template.colocations if each.exclusive)
        return replace(pod, template=replace(pod.template, colocations=kept))

    return dataclasses.replace(original, pods=tuple(map(freed, _workers_first(original))))
