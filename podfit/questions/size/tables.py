"""The tables of the answer of `size`."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from podfit.diagnosis.reasons import Reason
from podfit.diagnosis.unplaced import unplaced_table, untried_table
from podfit.encoding.arrays import Ints
from podfit.encoding.model import Node, Snapshot
from podfit.encoding.offerings import Offerings
from podfit.encoding.owners import Owner, owner_of
from podfit.encoding.spec import HOSTNAME
from podfit.encoding.verdicts import unavailable_message
from podfit.output.node_groups import NodeGroup
from podfit.output.tables import Table
from podfit.solver.losses.casualties import Casualty, Cause
from podfit.solver.sizing.policies import Fleets
from podfit.solver.sizing.trial_results import TrialResults
from podfit.solver.steering.rules import POOL_LABEL

_STRANDED_ANYWAY = "in some layouts, a rule or a disk leaves its replacement no node, however many there are"


@dataclass(frozen=True)
class PricedFleet:
    """The nodes that one policy buys."""

    offerings: Offerings
    counts: Ints
    """(offerings,)."""
    evidence: TrialResults | None = None
    """None for a fleet that rests on its plan."""

    @property
    def cost(self) -> float:
        """In the catalog's unit."""
        return int(self.counts @ self.offerings.price) / self.offerings.scale

    @property
    def nodes(self) -> int:
        return int(self.counts.sum())

    def by_type(self) -> dict[str, PricedFleet]:
        return self._split([each.node.name for each in self.offerings])

    def by_pool(self) -> dict[str, PricedFleet]:
        return self._split(self.pool_names())

    def pool_names(self) -> list[str]:
        """For each offering, its steering label or else its type. Pools of one type are told apart by a number."""
        names: dict[int, str] = {}
        taken: Counter[str] = Counter()
        for number in np.flatnonzero(self.counts).tolist():
            node, type_number = self.offerings[number]
            if type_number not in names:
                name = node.labels.get(POOL_LABEL, node.name)
                taken[name] += 1
                names[type_number] = name if taken[name] == 1 else f"{name}-{taken[name]}"
        return [names.get(each.type_number, "") for each in self.offerings]

    def _split(self, names: Sequence[str]) -> dict[str, PricedFleet]:
        """The dearest part first."""
        of_offering = np.array(names, object)
        used = dict.fromkeys(of_offering[self.counts > 0].tolist())
        parts = {name: PricedFleet(self.offerings, self.counts * (of_offering == name)) for name in used}
        return dict(sorted(parts.items(), key=lambda part: -part[1].cost))


def priced_fleets(fleets: Fleets) -> dict[str, PricedFleet]:
    """The fleets that were found, by policy. `packing_profile` stands for kube-scheduler under `MostAllocated`.

    That one is listed only if it saves something.
    """
    tried = {"kube": fleets.kube, "packing_profile": fleets.packing_profile, "steered": fleets.steered}
    priced = {
        policy: PricedFleet(fleet.offerings, fleet.counts, fleet.evidence)
        for policy, fleet in tried.items()
        if fleet and (fleet.is_shown_to_hold or policy == fleets.bought.policy)
    }
    if fleets.kube and fleets.packing_profile and fleets.packing_profile.cost >= fleets.kube.cost:
        priced.pop("packing_profile", None)
    if fleets.packed.is_found or fleets.bought.policy == "optimal":
        priced["optimal"] = PricedFleet(fleets.packed.offerings, fleets.packed.counts)
    return priced


def policies_table(priced: Mapping[str, PricedFleet], bound: float | None) -> Table:
    rows = []
    for policy, fleet in priced.items():
        evidence = fleet.evidence
        kind = "plan" if evidence is None else "proof" if evidence.proved else "trials"
        over_bound = fleet.cost / bound - 1 if bound else None
        trials = evidence.trials if evidence else 0
        rows.append((policy, fleet.cost, over_bound, fleet.nodes, len(fleet.by_pool()), kind, trials))
    schema = {"policy": str, "cost": float, "over_bound": float, "nodes": int, "pools": int, "evidence": str}
    return Table.of_rows({**schema, "trials": int}, rows)


def types_table(chosen: PricedFleet, priced: Mapping[str, PricedFleet]) -> Table:
    """The types of the chosen fleet first, and then those that only other policies buy."""
    own = chosen.by_type()
    policies = ("kube", "steered", "optimal", "packing_profile")
    others = {policy: priced[policy].by_type() if policy in priced else None for policy in policies}
    names = dict.fromkeys([*own, *(name for types in others.values() for name in types or ())])

    def nodes(types: Mapping[str, PricedFleet] | None, name: str) -> int | None:
        if types is None:
            return None
        return types[name].nodes if name in types else 0

    def cost(types: Mapping[str, PricedFleet] | None, name: str) -> float | None:
        if types is None:
            return None
        return types[name].cost if name in types else 0.0

    rows = [
        (
            name,
            nodes(own, name),
            cost(own, name),
            *(nodes(each, name) for each in others.values()),
            *(cost(each, name) for each in others.values()),
        )
        for name in names
    ]
    by_policy = {f"{each}_nodes": int for each in others} | {f"{each}_cost": float for each in others}
    return Table.of_rows({"type": str, "nodes": int, "cost": float, **by_policy}, rows)


def nodes_table(chosen: PricedFleet, offering_of: Ints, nodes: Sequence[Node]) -> Table:
    pools = chosen.pool_names()
    alike = {
        number: (each.node.name, each.zone or None, each.node.price, pools[number], *_marks([each.node]))
        for number, each in enumerate(chosen.offerings)
        if chosen.counts[number]
    }
    rows = [(node.name, *alike[number]) for node, number in zip(nodes, offering_of.tolist(), strict=True)]
    schema = {"name": str, "type": str, "zone": str, "price": float, "pool": str, "labels": str, "taints": str}
    return Table.of_rows(schema, rows)


def node_groups(chosen: PricedFleet) -> list[NodeGroup]:
    return [
        NodeGroup(name, pool.offerings[number].node, int(pool.counts[number]))
        for name, pool in chosen.by_pool().items()
        for number in np.flatnonzero(pool.counts).tolist()
    ]


def pools_table(chosen: PricedFleet) -> Table:
    rows = []
    for name, pool in chosen.by_pool().items():
        used = np.flatnonzero(pool.counts).tolist()
        offerings = [pool.offerings[number] for number in used]
        zones = ",".join(
            f"{each.zone}={pool.counts[number]}" for number, each in zip(used, offerings, strict=True) if each.zone
        )
        nodes = [each.node for each in offerings]
        rows.append((name, nodes[0].name, pool.nodes, zones or None, pool.cost, *_marks(nodes)))
    schema = {"pool": str, "type": str, "nodes": int, "zones": str, "cost": float, "labels": str, "taints": str}
    return Table.of_rows(schema, rows)


def _marks(nodes: Sequence[Node]) -> tuple[str, str]:
    """The labels that the nodes have in common, and their taints, as the cells of a node table."""
    first = nodes[0]
    shared = (each for each in first.labels.items() if all(each in node.labels.items() for node in nodes))
    labels = ",".join(f"{key}={value}" for key, value in sorted(shared) if key != HOSTNAME)
    return labels, ",".join(each.text for each in first.taints)


def cannot_survive_table(fleets: Fleets) -> Table:
    """The workloads that a loss fails on this fleet, with the first reason that was seen for each."""
    bought = fleets.bought
    reasons = {owner: (Cause.NO_NODE.value, reason) for owner, reason in fleets.tied.items()}
    losses: defaultdict[Owner, list[str]] = defaultdict(list)
    if bought.survival:
        snapshot = bought.survival.cluster.snapshot
        for name, loss in bought.survival.losses.items():
            for owner, casualty in _by_owner(snapshot, loss.casualties).items():
                reasons.setdefault(owner, casualty)
                losses[owner].append(name)
    for owner in sorted(fleets.tried.cannot_survive if fleets.tried else ()):
        reasons.setdefault(owner, (Cause.NO_NODE.value, _STRANDED_ANYWAY))
    rows = [(owner[1], owner[0], losses[owner], *reason) for owner, reason in reasons.items()]
    return Table.of_rows({"workload": str, "kind": str, "losses": list[str], "cause": str, "message": str}, rows)


def _by_owner(snapshot: Snapshot, casualties: Iterable[Casualty]) -> dict[Owner, tuple[str, str]]:
    return {owner_of(snapshot.pods[each.pod]): (each.cause.value, each.message) for each in casualties}


def unplaced_on_fleet(fleets: Fleets) -> Table:
    """Whether a pod could ever fit is a question about the catalog, not about the nodes that were bought."""
    prepared = fleets.bought.prepared
    if not fleets.tried and not fleets.packed.is_found:
        return untried_table(prepared)
    table = unplaced_table(prepared, fleets.bought.plan)
    if not len(table) or not fleets.packed.is_found:
        return table
    problems = fleets.problems()
    sample = problems.sample
    on_offer = np.zeros(len(sample.start.free), bool)
    on_offer[problems.sample_node] = True
    queued = prepared.queued[~prepared.encoding.is_queued_daemon[prepared.problem.queue]]
    signature_of = dict(zip(prepared.names(queued), sample.encoding.signatures.of_pod[queued].tolist(), strict=True))
    rows = []
    words = {}
    for pod, reason, message in zip(*table.columns.values(), strict=True):
        signature = signature_of.get(pod)
        if signature is not None and reason != Reason.GATED and sample.wanted[signature] and on_offer.any():
            if signature not in words and not sample.start.copies(signature)[on_offer].any():
                words[signature] = unavailable_message(sample.start, signature, on_offer).replace(
                    "nodes are available", "offers of the catalog can hold it"
                )
            if signature in words and reason in (Reason.NEVER_FITS, Reason.NO_ROOM):
                message = words[signature]
            elif reason == Reason.NEVER_FITS:
                reason = Reason.NO_ROOM.value
                message = f"A type in the catalog could hold it, but none was added for it. {message}"
        rows.append((pod, reason, message))
    return Table.of_rows(table.schema, rows)
