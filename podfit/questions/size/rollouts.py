"""Whether the workloads have room for a rollout on the fleet that `size` chose."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from podfit.claims import Claims, Scope
from podfit.encoding.caveats import listing
from podfit.encoding.model import Node, Snapshot
from podfit.encoding.unknowns import of_all
from podfit.output.patches import Patch
from podfit.output.placements import placements_table
from podfit.output.tables import Section, Table
from podfit.output.text import counted
from podfit.releases.room import RestartRoom, room_for_restarts
from podfit.scenarios.cluster import Cluster
from podfit.scenarios.edits import add_bought_nodes
from podfit.scenarios.patching import apply_additions
from podfit.solver.budget import Budget
from podfit.solver.evidence import are_too_few_for_a_yes
from podfit.solver.sizing.bought_fleet import BoughtFleet

_SECONDS_TO_ASSEMBLE_POD = 6e-5
_MOST_ASSEMBLING_SHARE = 0.05
_NEGLIGIBLE_SECONDS = 0.2
_TOO_FEW_TRIALS = "It had too few trials; raise the time limit."
_SCHEMA = {
    "workload": str,
    "kind": str,
    "has_room": bool,
    "trials": int,
    "failed_trials": int,
    "reason": str,
    "fix": str,
}


def with_fleet(cluster: Cluster, nodes: Sequence[Node], patches: Sequence[Patch]) -> Cluster:
    """The cluster with the new nodes, and with its workloads patched."""
    inventory = cluster.inventory
    add_bought_nodes(inventory, nodes)
    for patch in patches:
        apply_additions(inventory, patch.target, patch.additions)
    return Cluster(inventory, cluster.options)


def has_time_for_restarts(snapshot: Snapshot, time_limit: float) -> bool:
    """They need the cluster to be assembled again with its new nodes, which cannot be interrupted."""
    running = sum(bool(pod.node) for pod in snapshot.pods)
    return _SECONDS_TO_ASSEMBLE_POD * running <= max(_MOST_ASSEMBLING_SHARE * time_limit, _NEGLIGIBLE_SECONDS)


def restarts_on_fleet(
    cluster: Cluster, bought: BoughtFleet, patches: Sequence[Patch], budget: Budget, seed: int
) -> list[RestartRoom]:
    """Empty if the fleet leaves pods out. The room that the option `surge` has bought is free for the rollouts."""
    prepared = bought.prepared
    if len(bought.plan) < len(prepared.queued):
        return []
    nodes = prepared.snapshot.nodes[len(cluster.snapshot.nodes) :]
    grown = with_fleet(cluster, nodes, patches) if nodes or patches else cluster
    if cluster.options.surge:
        grown = grown.with_options(surge=False)
    if bought.policy == "optimal":
        pending = {pod.name for pod in grown.snapshot.pods if not pod.node}
        planned = placements_table(prepared, prepared.pods_of(bought.plan), bought.plan).columns
        grown = grown.bind(
            {pod: node for pod, node in zip(planned["pod"], planned["node"], strict=True) if pod in pending}
        )
    return room_for_restarts(grown, budget, seed)


def rollouts_table(rooms: Sequence[RestartRoom], snapshot: Snapshot, claims: Claims) -> Table:
    """The workloads with no room come first. A caveat of a workload's pods counts even if they run already."""
    rows = []
    for room in rooms:
        passed = room.trials if room.has_room and not room.is_proved else 0
        own = Claims(
            [Scope(snapshot, room.templates, scores=True, passed_trials=passed)], claims.assumed, room.has_room
        )
        has_room = claims.proved(own.proved(room.has_room))
        reason = room.obstacles[0] if room.obstacles else None
        if room.strategy is None:
            reason = "Its update strategy is not in the input, or is not modelled."
        elif room.has_room is None or (has_room is None and are_too_few_for_a_yes(passed)):
            reason = _TOO_FEW_TRIALS
        elif has_room is None:
            caveats = [*own.against(room.has_room), *claims.against(room.has_room)]
            reason = f"It is subject to caveats: {listing(dict.fromkeys(each.id for each in caveats))}."
        rows.append((room.key.name, room.key.kind, has_room, room.trials, len(room.obstacles), reason, room.fix))
    rows.sort(key=lambda row: (False, None, True).index(row[2]))
    return Table.of_rows(_SCHEMA, rows)


@dataclass(frozen=True)
class RolloutRoom:
    """What `rollouts_table` comes to."""

    table: Table
    is_sized_for_surge: bool

    @property
    def for_all(self) -> bool | None:
        """None also if there is no workload to restart."""
        return of_all(self.table.columns["has_room"]) if len(self.table) else None

    def sentence(self) -> str:
        if not len(self.table):
            return ""
        workloads = counted(len(self.table), "workload")
        if self.for_all:
            return f"A rollout has room for {'the' if len(self.table) == 1 else 'each of the'} {workloads}."
        clauses = []
        if roomy := self._names(True):
            clauses.append(f"has room for {len(roomy):,}")
        if lacking := self._names(False):
            clauses.append(f"may stick for {len(lacking):,} ({listing(lacking)})")
        unknown = [row for row in self.table.rows() if row["has_room"] is None]
        if unknown:
            clauses.append(f"is undecided for {len(unknown):,}")
        sentence = f"Of {workloads}, a rollout {' and '.join(clauses)}."
        if not unknown:
            return sentence
        if not roomy and not lacking:
            sentence = "Whether a rollout has room is undecided."
        if all(row["reason"] == _TOO_FEW_TRIALS for row in unknown):
            return f"{sentence} A longer time limit would allow more trials."
        first = next(row for row in unknown if row["reason"] != _TOO_FEW_TRIALS)
        return f"{sentence} One undecided workload is {first['workload']}. {first['reason']}"

    def steps(self) -> Iterator[str]:
        """What to do about the workloads that have no room."""
        lacking = [row for row in self.table.rows() if row["has_room"] is False]
        surge = "" if self.is_sized_for_surge else ", or buy room for the extra pods with `--surge`"
        for fix in dict.fromkeys(row["fix"] for row in lacking if row["fix"]):
            cured = [row for row in lacking if row["fix"] == fix]
            alternative = surge if all(row["kind"] == "Deployment" for row in cured) else ""
            names = listing(row["workload"] for row in cured)
            yield f"before the next release, set `{fix}` in {names}, so that an old pod stops first{alternative}"
        if others := [row["workload"] for row in lacking if not row["fix"]]:
            yield f"before the next release of {listing(others)}, have `podfit rollout` find a fix"

    def section(self) -> Section:
        rows = [
            (row["workload"], f"{row['failed_trials']} of {row['trials']} trials", row["fix"], row["reason"])
            for row in self.table.rows()
            if row["has_room"] is False
        ]
        schema = dict.fromkeys(("workload", "fails in", "fix", "reason"), str)
        return Section("No room for a rollout", Table.of_rows(schema, rows))

    def _names(self, has_room: bool) -> list[str]:
        return [row["workload"] for row in self.table.rows() if row["has_room"] is has_room]
