"""A quick model of how kube-scheduler fills a running cluster and its new nodes. It only chooses what gets a trial.

It places classes of pods in two orders. With the largest first, the small pods level all nodes, which leaves the least
room for a large one. With the smallest first, and with the new nodes joining late, many nodes end full, which leaves
the fewest hosts. After either, each workload must still have had room if it had come last.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

import numpy as np
from scipy.sparse.csgraph import connected_components

from podfit.encoding.arrays import Bools, Floats, Ints
from podfit.encoding.offerings import Offerings
from podfit.encoding.resources import POD_SLOT
from podfit.encoding.spec import ZONE
from podfit.solver.budget import Budget
from podfit.solver.prepared import Prepared
from podfit.solver.sizing.filling_nodes import FillingNodes, PodsOnNodes
from podfit.solver.sizing.pod_classes import PodClass, pod_classes
from podfit.solver.sizing.terms import FleetTerms

_MOST_PROBES = 3
"""Of a class's workloads, so many with the most pods and so many with the largest are tried as the last to come."""
_MOST_REFILLS = 3
"""For one order, the nodes are filled again without a bulky workload at most this often."""
_BULKY = 0.3
"""A pod that takes more than this part of a typical node is bulky."""


class EvenFilling:
    """`sample` is the cluster with one node of each offering after its own. A fleet is `counts`: (offerings,).

    Classes that share no node, even through others, are in different *parts*. Each part is filled by itself, and only
    once for any one choice of its nodes.

    Parameters
    ----------
    comes_back
        (pods of the sample,): those that need a node again once their zone is lost.
    left_out
        The pods that no node has room for.
    """

    def __init__(
        self, sample: Prepared, offerings: Offerings, terms: FleetTerms, comes_back: Bools, left_out: Ints
    ) -> None:
        problem = sample.problem
        resources = sample.encoding.resources
        self._own = len(problem.start.free) - len(offerings)
        self._ceiling = terms.ceiling
        self._demand: Floats = resources.demand.astype(float)
        self._devices = slice(POD_SLOT + 1, resources.spec_columns.stop)
        self._free: Floats = problem.start.free.T.astype(float)
        self._capacity: Floats = resources.allocatable[:, :POD_SLOT].T.clip(1).astype(float)
        self._packs = all(each.strategy != "LeastAllocated" for each in sample.snapshot.profiles)
        self._zone = sample.encoding.nodes.domains(ZONE)
        self._lost_zones = np.unique(self._zone[self._zone >= 0]).tolist() if terms.survive == ZONE else []
        signatures = np.arange(len(problem.asked))
        returns = np.isin(signatures, sample.signature_of[comes_back])
        is_pending = np.array([name in terms.waiting for name in sample.names(sample.queued)], bool)
        waits = np.isin(signatures, problem.queue[is_pending])
        nodes = self._nodes(np.arange(len(problem.start.free)))
        fits = ~np.isin(signatures, sample.signature_of[left_out])
        classes = pod_classes(problem.start, problem.waiting * fits, returns & fits)
        self.classes = [part for each in classes for part in self._with_room(each, nodes)]
        self.per_node: Floats = np.zeros((len(self.classes), len(offerings)))
        """(classes, offerings): how many pods an empty node takes."""
        for number, (where, room) in enumerate(map(nodes.room, self.classes)):
            self.per_node[number, where[where >= self._own] - self._own] = room[where >= self._own]
        self._pods: Ints = np.array([each.pods.sum() for each in self.classes], np.int64)
        self._waiting = self._part_with(waits)
        self._returning = self._part_with(returns)
        self._probes = [self._probes_of(each) for each in self.classes]
        self._running = self._running_by_zone(sample, comes_back)
        gives_way = sample.bound[sample.encoding.priority[sample.bound.signature] < 0]
        self._of_placeholders = np.zeros_like(self._free)
        np.add.at(self._of_placeholders.T, gives_way.node, resources.demand[gives_way.signature])
        uses = np.array([each.per_node > 0 for each in self.classes], np.float32).reshape(-1, len(problem.start.free))
        parts, self._part_of = connected_components(uses @ uses.T, directed=False)
        self._nodes_of = [uses[self._part_of == part].any(axis=0) for part in range(parts)]
        self._known: dict[tuple[int, float, bytes], Floats] = {}

    def _with_room(self, pods: PodClass, nodes: FillingNodes) -> list[PodClass]:
        """The class or, if no node has room for its largest requests together, each of its workloads that has room."""
        if nodes.room(pods).pods.any():
            return [pods]
        workloads = (self._workload(pods, each) for each in range(len(pods.signatures)))
        return [each for each in workloads if nodes.room(each).pods.any()]

    def _workload(self, pods: PodClass, number: int) -> PodClass:
        """One signature of a class, as a class of its own."""
        demand = self._demand[pods.signatures[number]]
        return dataclasses.replace(
            pods, signatures=pods.signatures[[number]], pods=pods.pods[[number]], mean=demand, largest=demand
        )

    def _part_with(self, is_marked: Bools) -> Floats:
        """(classes,): the part of the pods whose signatures are marked."""
        pods = np.array([each.pods @ is_marked[each.signatures] for each in self.classes], float)
        part: Floats = pods / self._pods.clip(1)
        return part

    def _probes_of(self, pods: PodClass) -> list[PodClass]:
        """The workloads of a class that are hardest to place last, each as a class of its own."""
        demand = self._demand[pods.signatures]
        size = (demand / pods.largest.clip(1))[:, :POD_SLOT].T * (pods.pods > 0)
        chosen = {*np.argsort(-pods.pods * size.max(axis=0))[:_MOST_PROBES].tolist(), *size.argmax(axis=1).tolist()}
        return [self._workload(pods, each) for each in sorted(chosen) if pods.pods[each]]

    def _running_by_zone(self, sample: Prepared, comes_back: Bools) -> Floats:
        """(classes, zones): the running pods that come back."""
        class_of = np.full(len(sample.problem.asked), len(self.classes))
        for number, each in enumerate(self.classes):
            class_of[each.signatures] = number
        running = sample.bound[comes_back[sample.bound_pods]]
        pods = np.zeros((len(self.classes) + 1, self._zone.max(initial=0) + 2))
        np.add.at(pods, (class_of[running.signature], self._zone[running.node]), 1)
        return pods[:-1]

    def _nodes(self, origin: Ints) -> FillingNodes:
        own = int(np.searchsorted(origin, self._own))
        free = self._free.take(origin, axis=1)
        return FillingNodes(origin, own, free, self._capacity.take(origin, axis=1), self._packs)

    def slack(self, counts: Ints, load: float, budget: Budget) -> Floats:
        """(classes,): for how many more pods each has room at the worst; below 0 if some have none.

        The classes have `load` times their pods, as far as that makes whole pods.
        """
        slack = np.zeros(len(self.classes))
        for part, is_used in enumerate(self._nodes_of):
            bought = counts * is_used[self._own :]
            key = part, load, bought.tobytes()
            classes = np.flatnonzero(self._part_of == part)
            if key not in self._known:
                new = np.repeat(np.arange(self._own, len(is_used)), bought)
                origin = np.append(np.flatnonzero(is_used[: self._own]), new)
                passes = 2 + len(self._lost_zones) + (self._ceiling < 1)
                budget.count_arrays(60 * len(classes) * passes, len(origin) // 2)
                self._known[key] = self._slack_of_part(classes, self._nodes(origin), load)[classes]
            slack[classes] = self._known[key]
        return slack

    def tightest_signatures(self, counts: Ints, load: float, budget: Budget) -> tuple[Ints, Bools]:
        """For each part, a large workload of the class with the least slack, and whether the part has new nodes."""
        slack = self.slack(counts, load, budget)
        size = np.array([each.size for each in self.classes])
        tightest = []
        has_new_nodes = []
        for part, is_used in enumerate(self._nodes_of):
            classes = np.flatnonzero((self._part_of == part) & (self._pods > 0))
            if len(classes):
                probes = self._probes[classes[((slack[classes] + 1) / size[classes].clip(1e-3)).argmin()]]
                tightest.append(max(probes, key=lambda each: each.pods[0] * each.mean[0] ** 2).signatures[0])
                has_new_nodes.append(counts[is_used[self._own :]].any())
        return np.array(tightest, np.int64), np.array(has_new_nodes, bool)

    def _slack_of_part(self, classes: Ints, start: FillingNodes, load: float) -> Floats:
        """(all classes,), of which only those count."""
        pods = self._pods + (self._pods * (load - 1)).astype(np.int64)
        slack = np.full(len(pods), np.inf)
        largest_first = classes[::-1].tolist()
        if self._ceiling < 1:
            smaller = start.with_free(start.free.copy())
            smaller.free[:POD_SLOT] -= (1 - self._ceiling) * start.capacity
            missing = self._fill(smaller, largest_first, pods)[1]
            slack[missing > 0] = -missing[missing > 0]
        for order, waiting in ((classes.tolist(), self._waiting), (largest_first, None)):
            end, missing, placed = self._fill(start, order, pods, waiting)
            own = -missing if missing.any() else self._slack_if_last(start, end, order, pods, waiting)
            slack = np.minimum(slack, own)
        for zone in self._lost_zones:
            is_lost = self._zone[start.origin] == zone
            left = end.with_free((end.free + self._of_placeholders[:, start.origin]) * ~is_lost)
            displaced = self._running[:, zone] * load
            for number, (nodes, taken) in placed.items():
                displaced[number] += taken[is_lost[nodes]].sum() * self._returning[number]
            # A pod that is held to the lost zone gains nothing from any fleet.
            displaced *= [each.per_node[self._zone != zone].any() for each in self.classes]
            slack = np.minimum(slack, self._slack_after_loss(left, largest_first, displaced.astype(np.int64)))
        return slack

    def _fill(
        self, start: FillingNodes, order: Sequence[int], pods: Ints, waiting: Floats | None = None
    ) -> tuple[FillingNodes, Floats, dict[int, PodsOnNodes]]:
        """The nodes once they have (classes,) so many pods; how many of each found none; and where the others are."""
        nodes = start.with_free(start.free.copy())
        missing = np.zeros(len(pods))
        placed = {}
        for number in order:
            if count := int(pods[number]):
                already = 0 if waiting is None else round(count * waiting[number])
                placed[number] = nodes.place(self.classes[number], count, already)
                missing[number] = count - placed[number].pods.sum()
        return nodes, missing, placed

    def _slack_if_last(
        self, start: FillingNodes, end: FillingNodes, order: list[int], pods: Ints, waiting: Floats | None
    ) -> Floats:
        """(classes,). Without one workload, each node is taken to have the same part less of its new load.

        That is far off for a few bulky pods, or for devices, so for those the nodes are filled again.
        """
        load = start.free - end.free
        total = load.sum(axis=1).clip(1e-9)
        slack = np.full(len(pods), np.inf)
        refills = 0
        for number in order:
            spare = end.room(self.classes[number]).pods.sum()
            for probe in self._probes[number]:
                count = int(probe.pods[0])
                room = spare
                if room < 2 * count:
                    room = end.with_free(end.free + load * (count * probe.mean / total)[:, None]).room(probe).pods.sum()
                if room < count and refills < _MOST_REFILLS and self._is_bulky(probe):
                    refills += 1
                    others = np.maximum(pods - count * (np.arange(len(pods)) == number), 0)
                    room = self._fill(start, order, others, waiting)[0].room(probe).pods.sum()
                slack[number] = min(slack[number], room - count)
        return slack

    def _is_bulky(self, pods: PodClass) -> bool:
        """Whether a few of them fill a node, or its devices."""
        return bool(pods.size > _BULKY or pods.mean[self._devices].any())

    def _slack_after_loss(self, left: FillingNodes, order: list[int], displaced: Ints) -> Floats:
        """(classes,). A loss takes few pods of any one workload, so there must be room for one more in the end."""
        end, missing, _ = self._fill(left, order, displaced)
        slack = np.full(len(displaced), np.inf)
        if any(displaced[number] and self._is_bulky(self.classes[number]) for number in order):
            # The smaller pods may come first, and each then takes the emptiest node.
            missing = np.maximum(missing, self._fill(left, order[::-1], displaced)[1])
        for number in order:
            pods = self.classes[number]
            if displaced[number]:
                is_exact = pods.mean[self._devices].any() or pods.per_node.max() == 1
                room = end.room(pods).pods.sum() - (not is_exact)
                slack[number] = -missing[number] if missing[number] else room
        return slack
