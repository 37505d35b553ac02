"""Put self-contained nodes into as few waves as `BatchProof` can vouch for."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np

from podfit.encoding.arrays import Bools, Floats, Ints, split_by
from podfit.encoding.spec import PODS, ZONE
from podfit.solver.budget import Budget
from podfit.solver.upgrades.batch_proof import BatchProof
from podfit.solver.upgrades.upgraded_cluster import PlannedWave, UpgradedCluster

_MOST_PRICES_A_RESOURCE = 3
_MOST_ROUNDS = 4
"""How often the nodes that no batch has kept are dealt again."""
_USABLE = 0.985
"""About the share of a node that a batch can fill, given that its last pod must still find room."""


def one_at_a_time(nodes: Ints) -> tuple[PlannedWave, ...]:
    """Waves that each drain one of the nodes into its replacement."""
    return _cordoning_all([PlannedWave((each,), (each,)) for each in nodes.tolist()])


def _cordoning_all(waves: list[PlannedWave]) -> tuple[PlannedWave, ...]:
    if not waves:
        return ()
    later = sorted(node for wave in waves[1:] for node in wave.drained)
    return (waves[0]._replace(cordoned=tuple(later)), *waves[1:])


class ProvedWaves:
    """A *group* is the nodes with the same taints and domains, and a batch is of one group.

    Batches share a wave if the pods of neither can land on the other's replacements.
    """

    def __init__(self, cluster: UpgradedCluster, proofs: Sequence[BatchProof], nodes: Ints) -> None:
        """Each batch must pass all the `proofs`. The `nodes` are positions among the old ones."""
        self._proofs = proofs
        self._is_control_plane = cluster.is_control_plane
        self._pod_slots = cluster.encoding.resources.names.index(PODS)
        table = cluster.encoding.nodes
        traits = [table.domains(ZONE)[cluster.new], table.taint_codes[cluster.new], cluster.is_control_plane]
        traits += {each.tobytes(): each for proof in proofs for each in proof.domains}.values()
        distinct, group = np.unique(np.array(traits)[:, nodes], axis=1, return_inverse=True)
        self._groups = [nodes[each] for each in split_by(group, distinct.shape[1])]
        self._reaches: Bools = np.zeros((len(cluster.old), len(self._groups)), bool)
        """(old nodes, groups): where the pods of each node may land."""
        for has_mask, allowed in (proof.reach() for proof in proofs):
            self._reaches |= has_mask @ np.column_stack([allowed[:, each].any(axis=1) for each in self._groups])
        self._pricings = [[(each, self._surplus(each)) for each in self._prices(group)] for group in self._groups]

    def within(self, surge: int, budget: Budget) -> tuple[PlannedWave, ...] | None:
        """Waves of at most so many nodes. None if the time ran out."""
        batches = []
        for group in range(len(self._groups)):
            batches += [(group, batch) for batch in self._batches(group, surge, budget)]
            if not budget.left:
                return None
        return _cordoning_all(self._packed(batches, surge))

    def _prices(self, nodes: Ints) -> Iterator[Floats]:
        """Prices at which the CPU of a node is worth as much as its memory, and that of some node as its pod slots."""
        room = self._proofs[0].room[nodes]
        ratios = np.maximum(room[:, :1], 1) / np.where(room > 0, room, np.inf)
        dearest = ratios.max(axis=0)
        shares = np.linspace(0, 1, _MOST_PRICES_A_RESOURCE)
        choices = (np.unique(np.quantile(ratios[:, each], shares, method="lower")) for each in (1, self._pod_slots))
        for memory, slots in itertools.product(*choices):
            prices = dearest.copy()
            prices[[1, self._pod_slots]] = memory, slots
            yield prices

    def _surplus(self, prices: Floats) -> Floats:
        """(old nodes,): about the weight that each replacement holds beyond that of its own node's pods."""
        proof = self._proofs[0]
        common = [0, 1, self._pod_slots]
        of_common = np.where(np.isin(np.arange(len(prices)), common), prices, 0)
        surplus: Floats = _USABLE * (proof.room * prices)[:, common].min(axis=1) - proof.weights(of_common)
        return surplus

    def _batches(self, group: int, size: int, budget: Budget) -> Iterator[Ints]:
        """Nodes with a surplus make up for full ones. Those that are left over go alone."""
        left = self._groups[group]
        for _ in range(0 if self._is_control_plane[left[0]] else _MOST_ROUNDS):
            prices, surplus = max(self._pricings[group], key=lambda each: _merit(each[1][left]))
            roomy = left[np.argsort(-surplus[left], kind="stable")][: _merit(surplus[left])[0]]
            for batch in _dealt(roomy, size):
                proved = self._proved_part(batch, prices, budget)
                if len(proved) > 1:
                    left = np.setdiff1d(left, proved)
                    yield proved
            if len(left) < 2:
                break
        yield from left[:, None]

    def _proved_part(self, batch: Ints, prices: Floats, budget: Budget) -> Ints:
        while len(batch) > 1 and budget.left:
            budget.count(sum(proof.layouts for proof in self._proofs) * (2e-4 + 5e-6 * len(batch)))
            verdicts = (proof.nodes_to_leave_out(batch, prices) for proof in self._proofs)
            left_out = next((each for each in verdicts if len(each)), None)
            if left_out is None:
                return batch
            batch = np.setdiff1d(batch, left_out)
        return batch[:0]

    def _packed(self, batches: list[tuple[int, Ints]], surge: int) -> list[PlannedWave]:
        """First fit, the largest batches first."""
        sizes = np.zeros(len(batches), np.int64)
        drains = np.zeros((len(batches), len(self._groups)), bool)
        reaches = np.zeros(drains.shape, bool)
        waves: list[list[Ints]] = [[] for _ in batches]
        for group, batch in sorted(batches, key=lambda each: -len(each[1])):
            reach = self._reaches[batch].any(axis=0)
            fits = (sizes + len(batch) <= surge) & ~reaches[:, group] & ~drains[:, reach].any(axis=1)
            is_alone = self._is_control_plane[batch[0]]
            wave = int((sizes == 0 if is_alone else fits).argmax())
            sizes[wave] += surge if is_alone else len(batch)
            drains[wave, group] = True
            reaches[wave] |= reach
            waves[wave].append(batch)
        return [_wave_of(each) for each in waves if each]


def _wave_of(batches: list[Ints]) -> PlannedWave:
    nodes = tuple(sorted(np.concatenate(batches).tolist()))
    return PlannedWave(nodes, nodes, by_workload=len(nodes) > len(batches))


def _merit(surplus: Floats) -> tuple[int, float]:
    """How many of the nodes make up for each other, and the share of all their surpluses that is to spare."""
    covered = int(np.count_nonzero(np.sort(surplus)[::-1].cumsum() >= 0))
    return covered, float(surplus.sum() / max(np.abs(surplus).sum(), 1))


def _dealt(nodes: Ints, size: int) -> Iterator[Ints]:
    """Batches of at most that size. The sorted nodes are dealt back and forth, so that the batches are alike."""
    count = math.ceil(len(nodes) / size)
    rounds, seats = np.divmod(np.arange(len(nodes)), max(count, 1))
    batch_of = np.where(rounds % 2, count - 1 - seats, seats)
    return (nodes[batch_of == each] for each in range(count))
