"""What a cluster's pending pods get if nothing changes. A consolidation must leave none of them worse off."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from podfit.encoding.arrays import NO_INTS, Bools, Floats, Ints
from podfit.encoding.bindings import Bindings
from podfit.encoding.owners import Owner, owner_of
from podfit.encoding.state import State
from podfit.solver.budget import Budget
from podfit.solver.losses.displacement import RunningCluster, is_untested
from podfit.solver.problem import NOWHERE, Problem
from podfit.solver.sequential.long_queues import LongQueue
from podfit.solver.sequential.order_trials import Layouts, OrderTrials
from podfit.solver.sequential.uncontended import has_ample_room

_MOST_TRIALS = 200
_LEAST_TRIALS = 2
_FEW_OTHER_NODES = 20
"""A rival of a pod that runs only by chance keeps its other nodes too, if it has no more than this."""
_LOSS_BY_CHANCE = 0.05
"""Of the pods that run only by chance, this much less may find a node in new trials than in the worst so far."""


class PendingNeeds:
    """Arrays of pods are by position in `pods`, and the others are (signatures,). Call `measure` first.

    With an `apply_order` the pods of each of those workloads come in turn. Without one they come in any order.
    """

    def __init__(self, cluster: RunningCluster, own: Bools, pods: Ints, apply_order: Sequence[Owner] = ()) -> None:
        prepared = cluster.prepared
        self._cluster = cluster
        self._own = own
        self.pods = pods
        """Indices into the snapshot's, in queue order."""
        self.signatures = prepared.signature_of[pods]
        self._problem = Problem(cluster.state, self.signatures, prepared.problem.gangs)
        self.is_daemon: Bools = cluster.encoding.is_queued_daemon[self.signatures]
        self.target = prepared.targets_or_nowhere(self.pods)
        """The node that each DaemonSet pod is for."""
        self.apply_order = apply_order
        turns = {owner: turn for turn, owner in enumerate(apply_order, 1)}
        self._turn = np.zeros(len(pods), np.int64)
        if turns:
            self._turn[:] = [turns.get(owner_of(cluster.snapshot.pods[pod]), 0) for pod in pods]
        self.is_first_start = is_untested(prepared, len(self.pods))
        """No workload runs yet, and some are to."""
        self.long_queue = LongQueue(self._problem) if LongQueue.suits(self._problem) else None
        self._is_measured = not len(pods)
        self.today = Bindings.of(self.signatures, np.full(len(self.pods), NOWHERE))
        """Where each lands in the trial that placed the fewest."""
        self.placed_by_luck = 0
        """How many more pods the best trial placed than that one, not counting DaemonSet pods."""
        self.is_required: Bools = np.zeros(len(self.pods), bool)
        """As many pods of each signature as must find a node. A DaemonSet pod must only if its node is kept."""
        self.contested: dict[int, int] = {}
        """The nodes for which pods compete so that chance decides which of them run, each with one such pod."""
        self._size_by_chance: Floats = np.zeros(len(pods))
        """The size of each pod that runs only by chance, if it has rivals whose nodes may go; otherwise 0."""
        self._least_by_chance = 0.0

    @cached_property
    def _trials(self) -> OrderTrials:
        return OrderTrials(self._problem)

    def measure(self, seed: int, budget: Budget) -> bool:
        """Try the pods on the cluster's own nodes, unless that has been done. False if the time ran out first."""
        if self._is_measured:
            return True
        random = np.random.default_rng(seed)
        start = self._cluster.state.copy()
        start.set_present(self._own)
        enough = budget.part(0.1)
        batch = min(self._trials.batch_size(start), _MOST_TRIALS) if self.long_queue is None else 1
        is_ample = self.long_queue is None and has_ample_room(Problem(start, self.signatures, self._problem.gangs))
        most = 1 if is_ample else _MOST_TRIALS
        runs: list[Layouts] = []
        while len(runs) * batch < most and (len(runs) * batch < _LEAST_TRIALS or enough.left):
            if (layouts := self.play(start, min(batch, most), random, budget, turn=len(runs))) is None:
                return False
            runs.append(layouts)
        nodes = np.concatenate([each.nodes for each in runs])
        devices = np.concatenate([each.devices for each in runs])
        placed = nodes != NOWHERE
        worst = int(placed.sum(axis=1).argmin())
        self.today = Bindings(self.signatures, nodes[worst], devices[worst])
        counts = placed[:, ~self.is_daemon].sum(axis=1)
        self.placed_by_luck = int(counts.max() - counts[worst])
        self.is_required = placed.all(axis=0)
        self._leave_contests_alone(start, placed)
        self.is_required |= self.is_daemon & ~np.append(self._own, True)[self.target]
        self._is_measured = True
        return True

    def _leave_contests_alone(self, start: State, placed: Bools) -> None:
        """No count can be asked of pods that run only by chance. So their nodes stay, and those of their rivals.

        A rival with many other nodes keeps none of those, and must find one. `placed` is (trials, pods).
        """
        is_unsure = placed.any(axis=0) & ~self.is_required
        if not is_unsure.any():
            return
        signatures, first = np.unique(self.signatures, return_index=True)
        reach = np.array([start.copies(each) > 0 for each in signatures.tolist()])
        wanted = reach[np.isin(signatures, self.signatures[is_unsure])].any(axis=0)
        meets = (reach & wanted).any(axis=1)
        is_rival = meets & (np.count_nonzero(reach & ~wanted, axis=1) <= _FEW_OTHER_NODES)
        by_chance = np.isin(self.signatures, signatures[is_rival])
        self.is_required &= ~by_chance
        rivals = self.pods[first[is_rival]]
        nodes = np.flatnonzero(reach[is_rival].any(axis=0))
        self.contested = dict(zip(nodes.tolist(), rivals[reach[is_rival].argmax(axis=0)[nodes]].tolist(), strict=True))
        if (meets & ~is_rival).any():
            sizes = self._problem.size[self.signatures] * by_chance
            least = float((placed @ sizes).min())
            self._size_by_chance = sizes
            self._least_by_chance = least - max(_LOSS_BY_CHANCE * least, sizes.max())

    def crowded_out(self, placed: Bools) -> Bools:
        """(trials, pods), as `placed` is: the pods that run only by chance and have no node, if rivals took their room.

        That is so if clearly less of them runs, on average, than in the worst trial of the cluster as it is.
        """
        is_worse = (placed @ self._size_by_chance).mean() < self._least_by_chance
        crowded_out: Bools = ~placed & (self._size_by_chance > 0) & (self.today.node != NOWHERE) & is_worse
        return crowded_out

    @property
    def waiting(self) -> Ints:
        """The positions of the pods that may have no node today, not counting DaemonSet pods."""
        return np.flatnonzero((self.today.node == NOWHERE) & ~self.is_daemon)

    def required_with(self, kept: Bools) -> Bools:
        """The pods that must find a node if those nodes are kept."""
        required: Bools = self.is_required & np.append(kept, True)[self.target]
        return required

    def play(
        self,
        start: State,
        trials: int,
        random: np.random.Generator,
        budget: Budget,
        absent: Ints = NO_INTS,
        turn: int = 0,
    ) -> Layouts | None:
        """Schedule the pods, but for those at the positions `absent`, in some orders. None if the time ran out.

        Of equal pods the first ones get the nodes, and a DaemonSet pod gets its own. `turn` is as for `LongQueue`.
        """
        if self.long_queue:
            orders = self.long_queue.orders(trials, random, turn)
            is_worst = self.long_queue.is_worst_order(len(orders), turn)[:, None]
        else:
            orders = self._trials.orders(trials, random, start)
            is_worst = np.zeros((trials, 1), bool)
            if self.is_first_start:
                orders = self._trials.with_large_pods_last(orders, random)
        priority = self._cluster.encoding.priority[self.signatures]
        # Pods that wait together are tried by priority, with DaemonSet pods first among equals. New ones need not be.
        by_priority = ((random.random((len(orders), 1)) < 0.5) & ~is_worst) | self.is_daemon.any()
        rank = -2 * priority[orders] * by_priority - self.is_daemon[orders]
        if self.apply_order:
            rank = self._turn[orders]
        orders = np.take_along_axis(orders, np.argsort(rank, axis=1, kind="stable"), axis=1)
        orders = orders[~np.isin(orders, absent)].reshape(len(orders), -1)
        if self.long_queue:
            layouts = self.long_queue.run(orders, trials, random, budget, start, turn)
        else:
            layouts = self._trials.run(orders, random, budget, start)
        if layouts is None:
            return None
        nodes = np.full_like(layouts.nodes, NOWHERE)
        devices = np.zeros_like(layouts.devices)
        problem = self._problem
        is_whole = (layouts.nodes != NOWHERE).all(axis=1) & ~self.is_daemon.any()
        nodes[is_whole] = layouts.nodes[is_whole]
        devices[is_whole] = layouts.devices[is_whole]
        for trial in np.flatnonzero(~is_whole).tolist():
            plan = Bindings(self.signatures, layouts.nodes[trial], layouts.devices[trial])
            plan = plan[plan.node != NOWHERE]
            positions = problem.positions(plan)
            nodes[trial, positions] = plan.node
            devices[trial, positions] = plan.devices
            budget.count(5e-5)
        return Layouts(nodes, devices, None)
