"""Put the waves of an upgrade together, each as large as its trials allow."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from podfit.encoding.arrays import Bools, Ints, ranks_within
from podfit.encoding.spec import ZONE
from podfit.solver.budget import Budget
from podfit.solver.upgrades.blockers import Blocker, BlockerKind
from podfit.solver.upgrades.rehearsal import UpgradeRehearsal
from podfit.solver.upgrades.room import RoomNeeded
from podfit.solver.upgrades.self_contained import self_contained_nodes
from podfit.solver.upgrades.upgraded_cluster import PlannedWave

_MOST_PUT_OFF = 8
"""After so many nodes have failed by themselves in one wave, no other is tried."""
_SHRINKS_TO = 0.8
_FEW_NODES = 5
"""The failure of a wave of no more nodes says little about how large the next may be."""


class WaveStyle(NamedTuple):
    """How one attempt chooses its waves."""

    surge: int
    boldness: float
    """The part of the spare room that a wave may count on. With 0, no node is drained before its replacement joins."""
    cordons_all: bool = False
    """Every old node is cordoned in the first wave, so that no pod moves twice."""


class WaveBuilder:
    """One attempt. Nodes are positions among the old ones."""

    def __init__(
        self, rehearsals: Sequence[UpgradeRehearsal], room: RoomNeeded, style: WaveStyle, random: np.random.Generator
    ) -> None:
        """Each wave must pass in all the `rehearsals`, which have played none yet."""
        self._rehearsals = list(rehearsals)
        self._cluster = rehearsals[0].cluster
        self._room = room
        self._style = style
        self._order = self._mixed(random)
        self._is_left: Bools = np.ones(len(self._order), bool)
        self._is_surged: Bools = np.zeros(len(self._order), bool)
        self._wants_surge: Bools = room.needs_surge.copy()
        self._boldness = np.full(len(room.needs), float(style.boldness))
        """(needs,): it falls for those whose nodes a wave has found too full."""
        self.blocker: Blocker | None = None
        """What the last wave that failed ran into."""

    def build(self, budget: Budget, only: Ints | None = None) -> tuple[PlannedWave, ...] | None:
        """Waves for all the nodes, or `only` some. None if it got stuck, or the time ran out."""
        is_wanted = True if only is None else np.isin(np.arange(len(self._order)), only)
        while (may_go := self._is_left & is_wanted).any():
            if not self._add_wave(may_go, budget):
                return None
        return self._rehearsals[0].waves

    def build_until_proved(self, budget: Budget) -> tuple[PlannedWave, ...] | None:
        """One wave at least, and as many more as it takes until every node that is left is self-contained."""
        if len(self._cluster.added) and not self._add_wave(self._is_left.copy(), budget):
            return None  # Until the pending pods have their nodes, little can be proved.
        while True:
            is_proved = np.all([self_contained_nodes(each, budget) for each in self._rehearsals], axis=0)
            unproved = self._is_left & ~is_proved
            if not unproved.any():
                if not self._is_left.all():
                    return self._rehearsals[0].waves
                unproved[self._order[0]] = True
            pending = self._still_pending()
            # Once a pending pod has a node, many more nodes may be proved.
            while (unproved & self._is_left).any() and self._still_pending() >= pending:
                if not self._add_wave(unproved & self._is_left, budget):
                    return None

    def _still_pending(self) -> int:
        return sum(len(each.still_pending()) for each in self._rehearsals)

    def _mixed(self, random: np.random.Generator) -> Ints:
        """The nodes in an order of which every stretch has its share of each zone and each kind of node."""
        cluster = self._cluster
        nodes = cluster.encoding.nodes
        shuffled = random.permutation(len(cluster.old))
        old = cluster.old[shuffled]
        traits = [nodes.domains(ZONE)[old], nodes.taint_codes[old], *cluster.encoding.resources.allocatable[old, :2].T]
        _, kind, sizes = np.unique(np.array(traits), axis=1, return_inverse=True, return_counts=True)
        order: Ints = shuffled[np.argsort((ranks_within(kind) + 0.5) / sizes[kind], kind="stable")]
        return order

    def _add_wave(self, may_go: Bools, budget: Budget) -> bool:
        budget.report(f"surge {self._style.surge:,}: {int(may_go.sum()):,} nodes to go")
        for _ in range(_MOST_PUT_OFF):
            wave = self._proposed(may_go)
            if not wave.drained:
                return False
            while wave.drained:
                if self._play(wave, budget):
                    return True
                if self.blocker is None or not budget.left:
                    return False
                if len(wave.drained) == 1 and self._more_surged(wave) == wave:
                    may_go[wave.drained[0]] = False
                    break
                wave = self._easier(wave, self.blocker)
        return False

    def _surge_left(self, surged: Sequence[int] = ()) -> int:
        return self._style.surge - int(np.count_nonzero(self._is_surged & self._is_left)) - len(surged)

    def _proposed(self, may_go: Bools) -> PlannedWave:
        """As many nodes as the sums of room allow. Those that need a replacement first get the surge."""
        room = self._room
        cluster = self._cluster
        style = self._style
        is_left = self._is_left
        spare = room.spare + room.new @ (self._is_surged | ~is_left) - room.old @ ~is_left
        surged_room = room.new @ (self._is_surged & is_left)
        usable = np.minimum(spare, self._boldness * spare + (1 - self._boldness) * surged_room)
        order = self._order[may_go[self._order]]
        order = order[np.lexsort((~self._wants_surge[order], ~self._is_surged[order]))]
        surged: list[int] = []
        drained: list[int] = []
        surge_left = self._surge_left()
        unavailable = len(order) if cluster.terms.max_unavailable is None else cluster.terms.max_unavailable
        if not style.boldness:
            unavailable = 0
        has_control_plane = False
        for node in order.tolist():
            surges = surge_left > len(surged) and not self._is_surged[node]
            is_unavailable = not surges and not self._is_surged[node]
            if is_unavailable and (not unavailable or cluster.is_control_plane[node]):
                continue
            change = room.new[:, node] * surges - room.old[:, node]
            is_short = (change < 0) & ((usable if drained else spare) + change < 0)
            if is_short.any() or (has_control_plane and cluster.is_control_plane[node]):
                continue
            usable += change
            unavailable -= is_unavailable
            has_control_plane |= bool(cluster.is_control_plane[node])
            drained.append(node)
            if surges:
                surged.append(node)
        if not drained and len(order) and surge_left and not self._is_surged[order[0]]:
            return self._more_surged(self._wave([int(order[0])], [int(order[0])]))
        return self._wave(surged, drained)

    def _wave(self, surged: Sequence[int], drained: Sequence[int]) -> PlannedWave:
        cordoned = []
        if self._style.cordons_all and self._is_left.all():
            cordoned = np.delete(np.arange(len(self._order)), drained).tolist()
        return PlannedWave(tuple(surged), tuple(drained), tuple(cordoned))

    def _easier(self, wave: PlannedWave, blocker: Blocker) -> PlannedWave:
        """With fewer of the nodes that the failing pod could use or, if one is left, all the surge that is allowed."""
        if len(wave.drained) == 1:
            return self._more_surged(wave)
        cluster = self._cluster
        failing = int(cluster.position[blocker.node])
        rivals = list(wave.drained)
        if blocker.pod is not None:
            allowed = cluster.encoding.rules(int(cluster.running.replacement[blocker.pod])).allowed[cluster.old]
            rivals = [node for node in rivals if allowed[node] or node == failing] or rivals
            if blocker.kind is BlockerKind.STRANDED and len(rivals) > _FEW_NODES:
                self._boldness[(self._room.old[:, ~allowed] == 0).all(axis=1)] *= _SHRINKS_TO
        if failing in rivals and failing not in wave.surged and not self._is_surged[failing]:
            self._wants_surge[failing] = True
            rivals.append(rivals.pop(rivals.index(failing)))
        elif failing in rivals and blocker.kind is not BlockerKind.STRANDED:
            rivals = [failing]
        spared = set(rivals[int(len(rivals) * _SHRINKS_TO) :])
        return self._wave(wave.surged, [node for node in wave.drained if node not in spared])

    def _more_surged(self, wave: PlannedWave) -> PlannedWave:
        """With the replacements of later nodes too, first those that are useful to the same pods as the drained one."""
        waiting = self._order[(self._is_left & ~self._is_surged)[self._order]]
        waiting = waiting[~np.isin(waiting, wave.surged)]
        is_useful = self._room.old[:, wave.drained[0]] > 0
        alike = np.count_nonzero(self._room.new[is_useful][:, waiting] > 0, axis=0)
        more = waiting[np.argsort(-alike, kind="stable")][: self._surge_left(wave.surged)]
        return self._wave([*wave.surged, *more.tolist()], wave.drained)

    def _play(self, wave: PlannedWave, budget: Budget) -> bool:
        """Go on from the wave if it passes every trial."""
        later = []
        for number, rehearsal in enumerate(self._rehearsals):
            after = rehearsal.after(wave, budget)
            if after is None:
                return False
            if after.failed:
                self.blocker = after.blocker
                # The layout that failed is the likeliest to fail the next try too.
                self._rehearsals.insert(0, self._rehearsals.pop(number))
                return False
            later.append(after)
        self._rehearsals = later
        self._is_surged[list(wave.surged)] = True
        self._is_left[list(wave.drained)] = False
        return True
