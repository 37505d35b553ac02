"""Outages of a cluster, in each of many layouts of its pending pods."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from podfit.encoding.arrays import Bools, Ints, group_rows
from podfit.encoding.bindings import Bindings
from podfit.encoding.node_loss import Fate, NodeLoss
from podfit.encoding.spec import HOSTNAME
from podfit.encoding.state import State
from podfit.solver.budget import Budget
from podfit.solver.losses.casualties import SCHEDULING_CAUSES
from podfit.solver.losses.displacement import RunningCluster
from podfit.solver.losses.domains import failure_domains
from podfit.solver.losses.trials import Rehearsal
from podfit.solver.sequential.order_trials import Layouts, OrderTrials, interleaved_orders
from podfit.solver.sequential.parallel_states import ParallelStates, marked_positions
from podfit.solver.sequential.rule_tables import NONE

MOST_CASES_ONE_BY_ONE = 6
"""For each layout, where trials cannot run side by side. The next layout takes the next cases."""


class StrandedByOutages(NamedTuple):
    """An entry for each pod that an outage left with no node."""

    trial: Ints
    domain: Ints
    pod: Ints


class OutageTrials:
    """Whether kube-scheduler finds a node for each replacement. Why a pod might have none is not looked at.

    `cluster` still has its pending pods, and `label` names the domains of which one at a time is lost.
    """

    def __init__(self, cluster: RunningCluster, label: str, *, one_by_one: bool = False) -> None:
        self._cluster = cluster
        prepared = cluster.prepared
        running = np.flatnonzero(cluster.bindings.node >= 0)
        self._running = np.setdiff1d(running, cluster.with_fate(running, Fate.GOES_WITH_NODE))
        self._pods: Ints = np.concatenate([prepared.queued, self._running])
        """Those that an outage may displace."""
        pods = self._pods
        goes_with_node = np.isin(pods, cluster.with_fate(pods, Fate.GOES_WITH_NODE))
        self._replacement = np.where(goes_with_node, NONE, cluster.replacement[pods])
        self._lingering = np.where(np.isin(pods, cluster.lingering(pods)), cluster.once_terminating[pods], NONE)
        counted = np.unique(np.append(prepared.signature_of[pods], self._lingering))
        later = np.unique(self._replacement)
        self.arrivals = OrderTrials(
            prepared.problem, later[later != NONE].tolist(), counted[counted != NONE].tolist(), one_by_one=one_by_one
        )
        self._disk_domains, self._disks_of = self._new_disks()
        self._domain_of = np.full(len(cluster.encoding.nodes) + 1, NONE)
        for number, nodes in enumerate(failure_domains(cluster.encoding.nodes, label).values()):
            self._domain_of[nodes] = number
        self._cases_tried = 0
        self._is_placeholder: Bools = cluster.encoding.priority[prepared.signature_of[pods]] < 0
        self._preempts = np.array(
            [cluster.snapshot.may_preempt(each.spec) for each in cluster.encoding.templates], bool
        )
        """(signatures,)."""

    def _new_disks(self) -> tuple[Ints, Ints]:
        """A disk that is made for a pending pod holds its replacement to the nodes with the same values of some labels.

        Returns (sets of labels, nodes) a number for each node's values, and for each pod its set. The first is empty.
        """
        snapshot = self._cluster.snapshot
        nodes = self._cluster.encoding.nodes
        numbers: dict[frozenset[str], int] = {frozenset(): 0}
        set_of = np.zeros(len(self._pods), np.int64)
        for position, pod in enumerate(self._cluster.prepared.queued.tolist()):
            claims = snapshot.claims_of(snapshot.pods[pod].template)
            keys = frozenset(key for claim in claims if claim.awaits_pod for key in claim.topology_keys)
            set_of[position] = numbers.setdefault(keys, len(numbers))
        domains = np.zeros((len(numbers), len(nodes)), np.int64)
        for keys, number in numbers.items():
            if keys:
                columns = (np.arange(len(nodes)) if key == HOSTNAME else nodes.domains(key) for key in keys)
                domains[number] = group_rows(*columns)[1]
        return domains, set_of

    def cases(self, start: State) -> Ints:
        """The numbers of the domains that have a node."""
        domains = np.unique(self._domain_of[:-1][start.present])
        cases: Ints = domains[domains != NONE]
        return cases

    def run(
        self, layouts: Layouts, start: State, most_cases: int, random: np.random.Generator, budget: Budget
    ) -> StrandedByOutages | None:
        """Up to `most_cases` outages in each layout, taking the domains in turn. None if the time ran out."""
        cases = self.cases(start)
        each = min(len(cases), most_cases if layouts.states else MOST_CASES_ONE_BY_ONE)
        trials = np.repeat(np.arange(len(layouts.nodes)), each)
        lost = cases[(self._cases_tried + np.arange(len(trials))) % max(len(cases), 1)]
        self._cases_tried += len(trials)
        if layouts.states is None:
            return self._one_by_one(layouts, trials, lost, random, budget)
        return self._side_by_side(layouts.nodes, layouts.states, trials, lost, random, budget)

    def _side_by_side(
        self,
        layouts: Ints,
        states: ParallelStates,
        trials: Ints,
        lost: Ints,
        random: np.random.Generator,
        budget: Budget,
    ) -> StrandedByOutages | None:
        """As `RunningCluster.state_after` and a `Rehearsal`, but only placeholders are preempted."""
        cluster = self._cluster
        running = np.tile(cluster.bindings.node[self._running], (len(layouts), 1))
        hosts = np.hstack([layouts, running])[trials]
        displaced = marked_positions((self._domain_of[hosts] == lost[:, None]) & (self._replacement != NONE))
        orders = interleaved_orders(self._replacement[displaced], random)
        displaced = np.take_along_axis(displaced, orders, axis=1)
        is_pod = displaced != NONE
        old_nodes = np.where(is_pod, np.take_along_axis(hosts, displaced, axis=1), NONE)

        states = states.taken(trials)
        states.add(cluster.prepared.signature_of[self._pods][displaced], old_nodes, -1)
        if (self._lingering != NONE).any():
            states.add(self._lingering[displaced], old_nodes)
        states.close(self._domain_of[:-1] == lost[:, None], NodeLoss.OUTAGE.taints)
        budget.count_arrays(20, hosts.size)

        def near_disk(positions: Ints) -> Bools:
            rows = np.arange(len(positions))
            domains = self._disk_domains[self._disks_of[displaced[rows, positions]]]
            near: Bools = domains == domains[rows, old_nodes[rows, positions], None]
            return near

        queues = np.where(is_pod, self._replacement[displaced], NONE)
        within = near_disk if self._disks_of.any() else None
        new_nodes = states.schedule(queues, random, budget, within)
        if new_nodes is None:
            return None
        is_stranded = is_pod & (new_nodes == NONE) & ~cluster.expendable[self._pods][displaced]
        if is_stranded.any() and self._is_placeholder.any():
            # A pod with no node may preempt any placeholder, so it has the room of them all to choose from.
            signatures = cluster.prepared.signature_of[self._pods]
            elsewhere = np.where(self._domain_of[hosts] == lost[:, None], NONE, hosts)[:, self._is_placeholder]
            states.add(np.broadcast_to(signatures[self._is_placeholder], elsewhere.shape), elsewhere, -1)
            states.add(np.where(self._is_placeholder[displaced], queues, NONE), new_nodes, -1)
            preemptors = np.where(is_stranded & self._preempts[queues], queues, NONE)
            new_nodes = states.schedule(preemptors, random, budget, within)
            if new_nodes is None:
                return None
            is_stranded &= new_nodes == NONE
        rows, steps = np.nonzero(is_stranded)
        return StrandedByOutages(trials[rows], lost[rows], self._pods[displaced[rows, steps]])

    def _one_by_one(
        self, layouts: Layouts, trials: Ints, lost: Ints, random: np.random.Generator, budget: Budget
    ) -> StrandedByOutages | None:
        prepared = self._cluster.prepared
        found: list[tuple[int, int, int]] = []
        for trial, (nodes, devices) in enumerate(zip(layouts.nodes, layouts.devices, strict=True)):
            budget.count(5e-3 + 1e-5 * len(prepared.snapshot.pods))
            placed = Bindings(prepared.problem.queue, nodes, devices)[nodes != NONE]
            pods = np.append(prepared.daemon_pods, prepared.queued[nodes != NONE])
            running = RunningCluster.after_binding(
                prepared, pods, Bindings.join([prepared.daemons, placed]), self._cluster.terms
            )
            for domain in lost[trials == trial].tolist():
                displacement = running.displacement(np.flatnonzero(self._domain_of[:-1] == domain))
                outcome = Rehearsal(running, displacement).trial(int(random.integers(2, 2**31)), 0, budget)
                if outcome is None:
                    return None
                found += [(trial, domain, each.pod) for each in outcome.casualties if each.cause in SCHEDULING_CAUSES]
        return StrandedByOutages(*np.array(found, np.int64).reshape(-1, 3).T)
