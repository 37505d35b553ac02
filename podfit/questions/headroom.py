"""How many more copies of this pod, workload or gang?"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from functools import cached_property
from itertools import chain, islice, repeat
from typing import TYPE_CHECKING

import numpy as np

from podfit.answer import Answer, Figure, Frame
from podfit.arguments import assumed_ids, names_of, search_options
from podfit.claims import Findings, Scope, caveats_of_refusals, pending_templates
from podfit.diagnosis.bottleneck import HOLD_NAMES, Obstacles, refusal_kind, stuck_pod
from podfit.encoding.arrays import NO_INTS, Ints
from podfit.encoding.bindings import Bindings
from podfit.encoding.caveats import caveat, listing, merged
from podfit.encoding.errors import InputError
from podfit.encoding.model import Pod
from podfit.encoding.rules.volumes import Attachment
from podfit.output.placements import placements_table
from podfit.output.tables import Section, Table
from podfit.output.text import counted
from podfit.questions.growth_answer import RoomToGrow
from podfit.questions.queueing import through_queues
from podfit.questions.room_to_grow import room_to_grow
from podfit.questions.untried import keeps_time_limit
from podfit.scenarios.cluster import Cluster, as_cluster
from podfit.scenarios.copier import copy_name
from podfit.scenarios.copying import add_copies, min_resources_caveats, with_copies
from podfit.scenarios.formats.sources import Source
from podfit.scenarios.originals import Original, read_original
from podfit.searching import DEFAULT_TIME_LIMIT, FixedWork, searching, stop_warnings
from podfit.solver.budget import Budget
from podfit.solver.copies import Copies, CopySearch, most_copies
from podfit.solver.placement import place_batch
from podfit.solver.prepared import Prepared, prepare_in_queue_order
from podfit.solver.problem import Problem
from podfit.solver.queues.admitted import Admitted
from podfit.solver.queues.copies import AdmittedCopies, admit_copies
from podfit.solver.queues.limits import limit_message
from podfit.solver.queues.partial_starts import PartialStarts, partial_starts
from podfit.solver.sequential.kube_placer import AWAY_FROM_DISK, KEEP_TOGETHER

if TYPE_CHECKING:
    import polars as pl

_MOST_PODS = 2_000_000
"""Counting stops at this many pods."""
_MOST_SIGNATURES = 10_000
"""Where rules tell the copies apart, counting stops at this many kinds of pod."""


@keeps_time_limit
def headroom(
    cluster: Cluster | Source,
    add: Source = None,
    *,
    growth: str | None = None,
    today: date | str | None = None,
    fixed: str | Sequence[str] = (),
    assume: str | Sequence[str] = (),
    time_limit: float | timedelta = DEFAULT_TIME_LIMIT,
    seed: int = 0,
    deterministic: bool = False,
) -> Headroom | RoomToGrow:
    """Count the whole copies of some pods that fit, once the cluster's own pending pods have their places.

    Without `add`, find how much all demand can grow, as `room_to_grow` does.

    Parameters
    ----------
    cluster
        A Cluster, or anything that `load` reads.
    add
        Anything that `load` reads: a pod, a workload, a gang or a mix. All the pods that it wants are one copy.
    growth
        Without `add`: a rate such as 8%/month, to learn when the room runs out.
    today
        The day from which `growth` counts, as in 2026-03-31; by default the present one.
    fixed
        Without `add`: workloads that keep their size.
    assume
        The ids of caveats to accept, so that they no longer stand against the answer.
    time_limit
        Seconds for the whole search.
    seed
        Decides ties.
    deterministic
        Count work in place of time, so that the same input and `seed` always give the same answer.
    """
    if add is None:
        return room_to_grow(
            cluster,
            growth=growth,
            today=today,
            fixed=fixed,
            assume=assume,
            time_limit=time_limit,
            seed=seed,
            deterministic=deterministic,
        )
    if growth is not None or today is not None or names_of("fixed", fixed):
        raise InputError("growth, today and fixed are about all demand, and do not go with add")
    assumed = assumed_ids(assume)
    options = search_options(time_limit, seed, deterministic)
    cluster, admitted = through_queues(as_cluster(cluster))
    with searching(options, FixedWork(cluster.snapshot, least=5.5, late=3)) as budget:
        offer = _offer_copies(cluster, admitted, read_original(cluster, add))
        count = _count_copies(offer, budget, options.seed)
        partial = PartialStarts()
        if count.own_placed < len(offer.own_pods):
            partial = partial_starts(offer.prepared, admitted, (), budget.overtime(), options.seed)
    return Headroom(cluster, offer, count, partial, assumed, budget.used, stop_warnings(budget))


@dataclass(frozen=True)
class _CopiesOnOffer:
    """The encoded cluster with as many pending copies as could fit, or as will be counted."""

    original: Original
    prepared: Prepared
    own_pods: Ints
    """The cluster's own pending pods, as indices into the snapshot's."""
    signatures: Ints
    """(offered + 1, pods of one copy). The last copy is only there to show what stops it."""
    bound: int
    """No more copies than this fit, by counting."""
    allowed: int | None
    """How many copies would reach the scheduler, if there is a limit."""
    refusal: tuple[str, str]
    """The name and the words of what stops one more from reaching it."""
    queued: AdmittedCopies

    @property
    def offered(self) -> int:
        return len(self.signatures) - 1


def _offer_copies(cluster: Cluster, admitted: Admitted, original: Original) -> _CopiesOnOffer:
    pods_per_copy = len(original.pods)
    most = max(_MOST_PODS // pods_per_copy, 1)
    allowed, refusal = _admission(original)
    queued = admit_copies(cluster.snapshot, admitted.admission, original.pods, most + 1)
    if queued.hold and queued.allowed is not None and (allowed is None or queued.allowed < allowed):
        allowed = queued.allowed
        refusal = HOLD_NAMES[queued.hold.reason], queued.hold.message
    # A copy counts only after all those before it, so a stretch of flavors that lacks room ends the count.
    stretches: list[tuple[int, Sequence[Pod]]] = []
    bound = 0
    for stretch in queued.stretches:
        copied = add_copies(cluster.snapshot, original, [stretch.pods] * 2)
        prepared = prepare_in_queue_order(copied.snapshot, before=copied.first)
        signatures = copied.by_copy(prepared.signature_of)
        room = most_copies(prepared.problem.start, *signatures)
        stretches.append((stretch.copies, stretch.pods))
        is_last = room < stretch.copies or stretch is queued.stretches[-1]
        bound += room if is_last else stretch.copies
        if is_last:
            break
    if allowed is not None:
        bound = min(bound, allowed)
    offered = min(bound, most)
    if len(stretches) == 1 and np.array_equal(*signatures):
        signatures = np.broadcast_to(signatures[0], (offered + 1, pods_per_copy))
    else:
        if not np.array_equal(*signatures):
            offered = min(offered, max(_MOST_SIGNATURES // len(np.unique(signatures[0])), 1))
        if offered > 1 or len(stretches) > 1:
            each_copy = chain(*(repeat(pods, copies) for copies, pods in stretches), repeat(stretches[-1][1]))
            copied = add_copies(cluster.snapshot, original, list(islice(each_copy, offered + 1)))
            prepared = prepare_in_queue_order(copied.snapshot, before=copied.first)
        signatures = copied.by_copy(prepared.signature_of)[: offered + 1]
    own_pods = prepared.queued[prepared.queued < copied.first]
    return _CopiesOnOffer(original, prepared, own_pods, signatures, bound, allowed, refusal, queued)


@dataclass(frozen=True)
class _Count:
    """What the search for copies found."""

    best: Copies
    bound: int
    own_placed: int
    """How many of the cluster's own pending pods keep a place."""
    own_settled: bool
    """It is proved that no plan places more of them."""
    kube_copies: int
    """How many kube-scheduler placed whole, before it failed or the search ended."""
    kube_finished: bool
    obstacles: Obstacles | None
    """What keeps the next pod off each node; None if there is still room for it."""
    message: str
    queue_limit: str
    """The one that the next copy would exceed, if any."""


def _count_copies(offer: _CopiesOnOffer, budget: Budget, seed: int) -> _Count:
    problem = offer.prepared.problem
    own = Bindings()
    own_under_kube: Bindings | None = own
    own_settled = True
    if len(offer.own_pods):
        own_problem = Problem(problem.start, offer.prepared.signature_of[offer.own_pods], problem.gangs)
        outcome = place_batch(own_problem, budget, prefer=None, seed=seed, share=0.5)
        own = outcome.plan
        own_under_kube = outcome.kube.plan if outcome.kube.finished else None
        own_settled = outcome.optimal

    search = CopySearch(problem.start, problem.gangs, offer.signatures[: offer.offered], seed)
    best = kube = Copies(0, own)
    kube_finished = False
    if own_under_kube is not None:
        budget.report("the kube policy")
        kube, kube_finished = search.under_kube(own_under_kube, budget.part(0.4))
        if np.array_equal(np.sort(own.signature), np.sort(own_under_kube.signature)):
            best = kube
    bound = offer.bound
    # Room that is free only because some pending pods never had their turn is not room for copies.
    if own_settled or own_under_kube is not None:
        best, bound = search.best(own, best, bound, budget)

    after = search.problem(own.signature, 0).after(best.plan)
    stuck = stuck_pod(after, offer.signatures[best.count], budget.overtime())
    obstacles, message = stuck or (None, "The search ended before it found what stops the next copy.")
    limit = ""
    if problem.encoding.queue_limits:
        following = offer.signatures[best.count]
        if exceeded := Problem(after, following, problem.gangs).quotas:
            limit = exceeded[0].name
    return _Count(best, bound, len(own), own_settled, kube.count, kube_finished, obstacles, message, limit)


class Headroom(Answer):
    """The answer of `headroom`.

    `value` is `copies`, and no plan holds more than `bound`. `kube_scheduler` has the `copies` that kube-scheduler
    would place whole, one after another. The verdict goes by that count.
    """

    question = "headroom"
    copies = Figure[int]("How many copies the best plan holds.")
    limited_by = Figure[str]("The resource or the rule that stops the next copy of that plan.")
    message = Figure[str]("What the scheduler would say to the next pod.")
    pods_per_copy = Figure[int]("How many pods one copy has.")
    nodes = Frame("`node`, the `pods` of copies that it takes, and what it is `limited_by`; the fullest first.")
    limits = Frame("`limited_by`, `nodes`: what keeps the next pod off how many nodes.")

    def __init__(
        self,
        cluster: Cluster,
        offer: _CopiesOnOffer,
        count: _Count,
        partial: PartialStarts,
        assumed: Collection[str],
        seconds: float,
        notes: list[str],
    ) -> None:
        self.cluster = cluster
        self._offer = offer
        self._count = count
        self.copies = count.best.count
        self.pods_per_copy = len(offer.original.pods)
        self.kube_copies = count.kube_copies if count.kube_finished else None
        """How many copies kube-scheduler would place whole, one after another; None if the time ran out first."""
        is_decided = count.kube_copies or count.kube_finished or not offer.bound
        snapshot = offer.prepared.snapshot
        scope = Scope(
            snapshot,
            pending_templates(snapshot),
            # The first copy of a lone pod gets a node whichever the scheduler prefers.
            scores=self.pods_per_copy + len(offer.own_pods) > 1 and count.bound > 0,
            met=[
                *min_resources_caveats(offer.original),
                *caveats_of_refusals(offer.original.snapshot.refused),
                *offer.queued.caveats,
                *merged(caveat("partial-start", job) for job in partial.jobs),
            ],
        )
        super().__init__(
            Findings(
                shown=count.kube_copies > 0 if is_decided else None,
                scopes=[scope],
                assumed=assumed,
                value=self.copies,
                bound=count.bound,
                optimal=self.copies == count.bound and (count.own_settled or not offer.bound),
                kube_scheduler={"copies": self.kube_copies},
                seconds=seconds,
            )
        )
        if self.copies == offer.allowed:
            self.limited_by, self.message = offer.refusal
        elif count.queue_limit:
            self.limited_by = HOLD_NAMES["quota"]
            self.message = limit_message(count.queue_limit)
        else:
            self.limited_by = count.obstacles.chief if count.obstacles else "the search"
            self.message = count.message
        self.tables = self._node_tables()
        self.warnings = [*offer.prepared.warnings, *self._remarks(), *notes]

    def apply(self) -> Cluster:
        """The cluster with the plan carried out: its pending pods and the copies are bound.

        Each copy is a workload of its own, named `NAME-copy-N`, that can be removed but not changed.
        """
        grown = with_copies(self.cluster, self._offer.original, self.copies)
        # With no copy, the DaemonSets that come with one are not added either.
        pods = [pod.name for pod in grown.snapshot.pods]
        return grown.bind(self.placements.filter(self.placements["pod"].is_in(pods)))

    def _remarks(self) -> Iterator[str]:
        offer = self._offer
        if placed := self._count.own_placed:
            yield f"Room is kept first for the cluster's {counted(placed, 'pending pod')}."
        held = sum(bool(offer.prepared.snapshot.pods[pod].template.hold) for pod in offer.own_pods.tolist())
        if held:
            yield f"No room is kept for {counted(held, 'pod')} that a queue holds back."
        if left := len(offer.own_pods) - placed - held:
            when = "" if self._count.own_settled else " before the search ended"
            yield f"No place was found for {counted(left, 'pending pod')}{when}, so no room is kept for them."
        if self.copies == offer.offered < self._count.bound:
            yield f"Counting stopped at {counted(offer.offered, 'copy', 'copies')}; more may fit."
        original = offer.original
        mounted = {name for pod in original.pods for name in pod.template.claims if name in original.snapshot.claims}
        if shared := mounted - original.own_claims:
            yield f"All copies mount the cluster's claim, which must allow that: {listing(sorted(shared))}."
        rules = offer.prepared.encoding.rules
        shares_disk = any(rules(each).of_kind(Attachment) for each in set(offer.signatures[0].tolist()))
        if shares_disk and self._count.kube_copies < self.copies:
            yield f"A pod is not counted as placed if {AWAY_FROM_DISK}. {KEEP_TOGETHER}"

    def _node_tables(self) -> dict[str, Table]:
        prepared = self._offer.prepared
        plan = self._count.best.plan
        obstacles = self._count.obstacles
        names = prepared.encoding.nodes.names
        of_copies = ~np.isin(plan.signature, prepared.signature_of[self._offer.own_pods])
        pods = np.bincount(plan.node[of_copies], minlength=len(names))
        order = np.argsort(-pods, kind="stable")
        reasons = [*(obstacles.names if obstacles else ()), None]
        of_node = obstacles.of_node[order].tolist() if obstacles else [-1] * len(names)
        limits = [reasons[each] for each in of_node]
        return {
            "nodes": Table(
                {"node": str, "pods": int, "limited_by": str},
                [[names[node] for node in order.tolist()], pods[order].tolist(), limits],
            ),
            "limits": Table.of_rows({"limited_by": str, "nodes": int}, Counter(filter(None, limits)).most_common()),
        }

    @cached_property
    def placements(self) -> pl.DataFrame:
        """`pod`, `node` in binding order, for the pending pods and the copies, which are named `NAME-copy-N`."""
        offer = self._offer
        prepared = offer.prepared
        plan = self._count.best.plan
        names = prepared.names(offer.own_pods)
        names += [copy_name(pod.name, number + 1) for number in range(self.copies) for pod in offer.original.pods]
        queue = np.concatenate([prepared.signature_of[offer.own_pods], offer.signatures[: self.copies].ravel()])
        positions = Problem(prepared.problem.start, queue, {}).positions(plan)
        table = placements_table(prepared, NO_INTS, Bindings.join([prepared.daemons, plan]))
        table.columns["pod"] = prepared.names(prepared.daemon_pods) + [names[each] for each in positions.tolist()]
        return table.frame

    def _say_found(self) -> str:
        count = self._count
        size = f" of {self.pods_per_copy:,} pods" if self.pods_per_copy > 1 else ""
        if count.kube_copies:
            stopped_counting = count.kube_copies == self._offer.offered < self._offer.bound
            is_exact = count.kube_finished and not stopped_counting and self.bound is not None
            copies = counted(count.kube_copies, "more copy", "more copies")
            under_kube = f"room for {copies}{size}" if is_exact else f"room for at least {copies}{size}"
        elif count.kube_finished or not self._offer.bound:
            under_kube = f"no room for a copy{size}"
        else:
            found = f" A plan holds {self.copies:,}{self._ceiling()}." if self.copies else ""
            return f"the search ended before kube-scheduler had placed a copy{size}.{found}"
        limit = "" if self.limited_by == "the search" else f"; limited by {self.limited_by}"
        if self.copies != count.kube_copies:
            return (
                f"{under_kube} under kube-scheduler. The best plan found holds {self.copies:,}{self._ceiling()}{limit}."
            )
        if self.bound is not None and self.bound > self.copies:
            return f"{under_kube} under kube-scheduler (no plan holds more than {self.bound:,}){limit}."
        return f"{under_kube}{limit}."

    def _ceiling(self) -> str:
        return f" (at most {self.bound:,})" if self.bound is not None and self.bound > self.copies else ""

    def summary(self) -> Iterator[str | Section]:
        if self.kube_copies is None:
            yield "The time ran out before the kube-scheduler policy had placed all that it could."
        elif self.kube_copies > self.copies:
            yield "kube-scheduler has more room than the plan, as it leaves out pending pods that the plan places."
        if self.copies and not self._count.own_settled:
            yield "Some of the plan's room may be needed by pending pods that the search did not place."
        yield self.message if self.limited_by == "the search" else f"The next pod: {self.message}"
        yield Section("What stops it", self.tables["limits"])
        if self.copies:
            yield Section("Pods of copies, by node", self.tables["nodes"])


def _admission(original: Original) -> tuple[int | None, tuple[str, str]]:
    """The most copies that would be let through to the scheduler; and the name and the words of what stops more."""
    if not original.snapshot.refused and any(pod.template.gang for pod in original.pods):
        for obstacle in Prepared(original.snapshot).problem.blocked.values():
            return 0, ("gang", f"Cannot start on any nodes: {obstacle}.")
    allowed, objection = original.allowed(original.pods)
    return allowed, (refusal_kind(objection), f"The API server would refuse it: {objection}.")
