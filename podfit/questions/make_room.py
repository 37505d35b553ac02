"""What is the least disruption that admits the pending pods?"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Literal

from podfit.answer import Figure, Frame, YesOrNo
from podfit.arguments import assumed_ids, one_of, search_options, takes_one_input
from podfit.claims import Findings, Scope, pending_templates
from podfit.diagnosis.pins import pinned_section, such_as
from podfit.diagnosis.unplaced import why_section
from podfit.encoding.caveats import CAVEAT_KINDS
from podfit.encoding.disruption import Pin
from podfit.encoding.model import Pod
from podfit.encoding.node_loss import Fate, fate
from podfit.output.tables import Section, Table
from podfit.output.text import counted
from podfit.questions.rearrangement import Rearrangement, moves_pinned_pods
from podfit.runbooks.answers import RunbookAnswer
from podfit.runbooks.steps import Eviction, Runbook, Wave
from podfit.scenarios.cluster import Cluster, as_cluster
from podfit.scenarios.disruptions import evict
from podfit.scenarios.formats.sources import Source
from podfit.searching import DEFAULT_TIME_LIMIT, searching, stop_warnings
from podfit.solver.moves.making_room import RoomMade, room_by_evicting, room_by_moving
from podfit.solver.placement import BatchPlacement, place_batch
from podfit.solver.prepared import prepare_in_queue_order

By = Literal["moving", "evicting"]
_PLACING_SHARE = 0.2
_SEARCH_SHARE = 0.85


@takes_one_input
def make_room(
    cluster: Cluster | Source,
    *,
    by: By = "moving",
    assume: str | Sequence[str] = (),
    time_limit: float | timedelta = DEFAULT_TIME_LIMIT,
    seed: int = 0,
    deterministic: bool = False,
) -> Disruption:
    """Admit as many pending pods as can be, the highest priority first, and disturb the fewest running pods.

    Parameters
    ----------
    cluster
        A Cluster, or anything that `load` reads.
    by
        "moving" gives every pod that makes way another node. "evicting" preempts pods of lower priority: the fewest,
        and among those the lowest in priority.
    assume
        The ids of caveats to accept, so that they no longer stand against the answer.
    time_limit
        Seconds for the whole search.
    seed
        Decides ties.
    deterministic
        Count work in place of time, so that the same input and `seed` always give the same answer.
    """
    one_of("by", by, "moving", "evicting")
    assumed = assumed_ids(assume)
    options = search_options(time_limit, seed, deterministic)
    cluster = as_cluster(cluster)
    with searching(options) as budget:
        prepared = prepare_in_queue_order(cluster.snapshot)
        part = budget.part(_SEARCH_SHARE)
        undisturbed = place_batch(prepared.problem, part.part(_PLACING_SHARE), prefer=None, seed=options.seed)
        if by == "moving":
            room = room_by_moving(prepared, undisturbed.plan, part, options.seed, assumed)
            if Pin.CAVEAT in room.pins and room.impossible:
                # If there is no room even by moving the pods whose rules are not known, those rules do not matter.
                unpinned = room_by_moving(prepared, undisturbed.plan, part, options.seed, CAVEAT_KINDS)
                if unpinned.impossible and not moves_pinned_pods(unpinned.search, prepared, room.pins):
                    room = unpinned
        else:
            room = room_by_evicting(prepared, undisturbed.plan, part, options.seed)
    return Disruption(cluster, _found_room(room, undisturbed), by, assumed, budget.used, stop_warnings(budget))


def _found_room(room: RoomMade, undisturbed: BatchPlacement) -> FoundRoom:
    """All that the answer reads of the search."""
    search = room.search
    prepared = search.prepared
    pins = dict(zip(prepared.names(prepared.bound_pods), room.pins, strict=True))
    evicted = search.pods[search.best.solution.steps[:, 0]].tolist() if search.best.problem.eviction else []
    return FoundRoom(
        plan=Rearrangement.of(search, pins),
        evicted=[prepared.snapshot.pods[pod] for pod in evicted],
        bound=room.fewest_steps,
        optimal=room.optimal,
        impossible=room.impossible,
        undisturbed=undisturbed,
    )


@dataclass(frozen=True, kw_only=True)
class FoundRoom:
    """What the search for room found."""

    plan: Rearrangement
    evicted: list[Pod]
    bound: int
    """No plan that admits as much has fewer moves or evictions."""
    optimal: bool
    impossible: bool
    """It is proved that no plan admits every pending pod."""
    undisturbed: BatchPlacement
    """What could be placed with every running pod where it is."""


class Disruption(RunbookAnswer):
    """The answer of `make_room`. Carry out the moves or the evictions in order, and then the placements.

    `value` is the number of moves or evictions, and no plan that admits as much has fewer than `bound`.
    `kube_scheduler` has the pods that it has `placed` with no running pod disturbed.
    """

    question = "make-room"
    fits = YesOrNo(
        "True if the plan places every pending pod, False if it is proved that no plan does, otherwise None."
    )
    by = Figure[By]('How room is made: "moving" or "evicting".')
    placed = Figure[int]("How many pending pods the plan places.")
    wanted = Figure[int]("How many pods want a node.")
    moves = Frame("`pod`, `from`, `to`. Each pod is running again before the next is evicted.")
    evictions = Frame("`pod`, `node`, `priority`, `gang`, and `lost` for a pod that nothing will create again.")
    placements = Frame("`pod`, `node`, in binding order.")
    unplaced = Frame("`pod`, `reason`, `message`: the pods that the plan leaves out.")

    def __init__(
        self, cluster: Cluster, found: FoundRoom, by: By, assumed: Collection[str], seconds: float, notes: list[str]
    ) -> None:
        plan = found.plan
        self.cluster = cluster
        self.prepared = plan.prepared
        self.own_nodes = len(cluster.snapshot.nodes)
        self._found = found
        self.by = by
        self.placed = len(plan.placements)
        self.wanted = self.placed + len(plan.unplaced)
        self.disruptions = len(plan.moves) + len(found.evicted)
        fits = None
        if self.placed == self.wanted:
            fits = True
        elif found.impossible or cluster.snapshot.refused:
            fits = False
        snapshot = cluster.snapshot
        if fits and not self.disruptions:
            scope = Scope(snapshot, pending_templates(snapshot))
        elif by == "evicting":
            scope = Scope(snapshot, pending_templates(snapshot), evicts=bool(found.evicted), preempts=True)
        else:
            scope = plan.scope(snapshot)
        kube = found.undisturbed.kube
        super().__init__(
            Findings(
                shown=fits,
                scopes=[scope],
                assumed=assumed,
                value=self.disruptions,
                bound=found.bound,
                optimal=found.optimal,
                kube_scheduler={"placed": len(plan.prepared.daemons) + len(kube.plan) if kube.finished else None},
                seconds=seconds,
            ),
            cluster,
        )
        self.fits = fits
        self._pinned = [(name, pin) for name, pin in plan.pins.items() if pin and pin is not Pin.DAEMON]
        self.tables = {
            "moves": plan.moves,
            "evictions": self._evictions(),
            "placements": plan.placements,
            "unplaced": plan.unplaced,
        }
        self.warnings = plan.prepared.warnings + self._losses() + notes

    def apply(self) -> Cluster:
        """The cluster with the plan carried out. Evicted pods that have an owner are pending again."""
        inventory = self.cluster.inventory
        evict(inventory, self._found.evicted)
        return self._found.plan.apply(Cluster(inventory, self.cluster.options))

    def runbook(self) -> Runbook:
        """One wave. Each move is steered by cordoning every node but the one that the pod is to go to."""
        nodes = [node.name for node in self.cluster.snapshot.nodes if not node.unschedulable]
        moves = [
            Eviction(move["pod"], move["from"], tuple(node for node in nodes if node != move["to"]))
            for move in self.tables["moves"].rows()
        ]
        evictions = [Eviction(pod.name, pod.node, returns=False) for pod in self._found.evicted]
        admitted = tuple(row["pod"] for row in self.tables["placements"].rows())
        return Runbook(self.question, (Wave(evictions=(*moves, *evictions), admitted=admitted),))

    def _evictions(self) -> Table:
        pods = sorted(self._found.evicted, key=lambda pod: (pod.template.spec.priority, pod.template.gang))
        rows = [
            (pod.name, pod.node, pod.template.spec.priority, pod.template.gang or None, fate(pod.template) is Fate.LOST)
            for pod in pods
        ]
        return Table.of_rows({"pod": str, "node": str, "priority": int, "gang": str, "lost": bool}, rows)

    def _losses(self) -> list[str]:
        lost = [row["pod"] for row in self.tables["evictions"].rows() if row["lost"]]
        if not lost:
            return []
        return [f"An evicted pod with no owner is lost for good: {counted(len(lost), 'pod')}, such as {lost[0]}."]

    def _about_the_plan(self) -> str:
        if not self.wanted:
            return "there are no pending pods."
        steps = counted(self.disruptions, "move" if self.by == "moving" else "eviction")
        if self.disruptions and self.bound:
            is_least = self.bound >= self.disruptions
            steps += ", the fewest possible" if is_least else f" (no fewer than {self.bound:,} could do)"
        return f"{self.placed:,} of {counted(self.wanted, 'pending pod')} placed with {steps}."

    def _say_yes(self) -> str:
        return f"Fits: {self._about_the_plan()}"

    def _say_no(self) -> str:
        found = "" if self._proved_best else "in the best plan found, "
        text = f"Does not fit, even by {self.by}: {found}{self._about_the_plan()}"
        if self._pinned:
            text += f" {counted(len(self._pinned), 'running pod')} cannot make way: {such_as(self._pinned)}."
        return text

    def _say_found(self) -> str:
        if self._shown is None:
            doubt = "The search ended without proving that no plan places them all."
            return f"in the best plan found, {self._about_the_plan()} {doubt}"
        return self._about_the_plan()

    def summary(self) -> Iterator[str | Section]:
        if self.disruptions:
            undisturbed = self._found.undisturbed
            placed = len(self.prepared.daemons) + len(undisturbed.plan)
            yield f"With no pod disturbed, {'' if undisturbed.optimal else 'at least '}{placed:,} would be placed."
        yield Section("Moves, in order", self.tables["moves"])
        yield Section("Evictions", self.tables["evictions"])
        yield Section("Placements", self.tables["placements"])
        yield why_section(self.tables["unplaced"])
        if self.placed < self.wanted:
            yield pinned_section("Running pods that cannot make way", self._pinned)
