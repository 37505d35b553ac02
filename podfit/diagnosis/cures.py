"""What would save the workloads that a rule or a budget fails in a loss of nodes. Each cure is tried."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from msgspec.structs import replace

from podfit.diagnosis.changes import (
    RuleRelaxation,
    in_spec,
    preferred_affinity,
    preferred_anti_affinity,
    soft_spread,
    without_selector,
)
from podfit.encoding.caveats import naming
from podfit.encoding.model import DisruptionBudget, Snapshot, Template
from podfit.encoding.node_labels import ARCH, OS
from podfit.encoding.node_loss import UNREACHABLE, NodeLoss
from podfit.encoding.owners import Owner, owner_of
from podfit.encoding.spec import PodSpec
from podfit.solver.budget import Budget
from podfit.solver.evidence import LEAST_TRIALS
from podfit.solver.losses.casualties import Cause
from podfit.solver.losses.displacement import RunningCluster, seconds_to_encode
from podfit.solver.losses.loss import Loss
from podfit.solver.losses.outcomes import LossSearch

_MOST_CASES = 5
_TRIALS = 20
_TRIAL_SECONDS_PER_POD = 2e-4
_SECONDS_TOLERATED = 300


@dataclass(frozen=True)
class Cure:
    """A change with which some workloads no longer make a case fail, and no other starts to."""

    case: str
    kind: str
    text: str
    workloads: list[str]
    survives: bool
    """With this change alone, the whole case is survived."""


@dataclass(frozen=True)
class _Remedy:
    kind: str
    text: str
    """With `{}` where the names of the workloads go."""
    owners: frozenset[Owner]
    apply: Callable[[Snapshot], Snapshot] = lambda snapshot: snapshot
    way: NodeLoss | None = None


def find_cures(cluster: RunningCluster, failing: Mapping[str, Loss], budget: Budget, seed: int) -> list[Cure]:
    """For the first few of the failing cases. The least intrusive change comes first."""
    cases = dict(list(failing.items())[:_MOST_CASES])
    cures: list[Cure] = []
    if not has_time_for_a_cure(cluster.snapshot, budget):
        return cures
    failed = {name: _failing_owners(cluster, loss) for name, loss in cases.items()}
    for remedy in _remedies(cluster, list(cases.values())):
        relevant = {name: loss for name, loss in cases.items() if remedy.owners & failed[name]}
        displaced = sum(len(loss.displacement.pods) for loss in relevant.values())
        if not has_time_for_a_cure(cluster.snapshot, budget, displaced):
            continue
        budget.report("what would save the stranded workloads")
        budget.count(seconds_to_encode(cluster.snapshot))
        snapshot = remedy.apply(dataclasses.replace(cluster.snapshot, foreseen=()))
        changed = RunningCluster.of(snapshot, cluster.terms._replace(way=remedy.way or cluster.terms.way))
        nodes = [loss.displacement.nodes for loss in relevant.values()]
        outcomes = LossSearch(changed, seed).judge(nodes, budget, trials=_TRIALS, plans=False)
        for name, after in zip(relevant, outcomes, strict=True):
            failed_before = failed[name]
            failing_now = _failing_owners(changed, after)
            is_judged = after.certain or after.trials >= LEAST_TRIALS or (after.trials and after.survives is False)
            saved = sorted(key for _, key in (failed_before & remedy.owners) - failing_now)
            if is_judged and saved and failing_now < failed_before:
                text = naming(remedy.text, saved)
                cures.append(Cure(name, remedy.kind, text, saved, after.survives is True))
    return cures


def has_time_for_a_cure(snapshot: Snapshot, budget: Budget, displaced: int = 0) -> bool:
    """Whether the changed cluster could be encoded, which cannot be interrupted, and that many pods tried once."""
    return budget.left >= 2 * seconds_to_encode(snapshot) + _TRIAL_SECONDS_PER_POD * displaced


def _failing_owners(cluster: RunningCluster, loss: Loss) -> frozenset[Owner]:
    pods = {*loss.ever_failing, *(each.pod for each in loss.displacement.casualties)}
    return frozenset(owner_of(cluster.snapshot.pods[pod]) for pod in pods)


def _remedies(cluster: RunningCluster, losses: Collection[Loss]) -> Iterator[_Remedy]:
    casualties = [each for loss in losses for each in loss.casualties]
    pods = cluster.snapshot.pods
    relaxations: dict[str, RuleRelaxation] = {}
    owners_of: dict[str, set[Owner]] = {}
    held_back: dict[int, set[Owner]] = {}
    for each in casualties:
        pod = pods[each.pod]
        for relaxation in rule_relaxations(pod.template, each.cause, cluster.terms.way):
            relaxations.setdefault(relaxation.text, relaxation)
            owners_of.setdefault(relaxation.text, set()).add(owner_of(pod))
        selecting = cluster.evictions.selecting(int(cluster.bindings.signature[each.pod]))
        if each.cause is Cause.EVICTION_REFUSED and len(selecting) == 1:
            held_back.setdefault(selecting[0], set()).add(owner_of(pod))
    for number, owners in held_back.items():
        for text, budget in budget_edits(cluster.snapshot.budgets[number]):
            yield _Remedy("relax_budget", text, frozenset(owners), partial(_with_budget, budget))
    for text, relaxation in relaxations.items():
        owners = owners_of[text]
        yield _Remedy(relaxation.kind, text, frozenset(owners), partial(with_edited_pods, owners, relaxation.edit))
    stranded = frozenset(owner_of(pods[each.pod]) for each in casualties if each.cause is not Cause.OWNERLESS)
    if cluster.terms.way is NodeLoss.OUTAGE and stranded:
        yield _Remedy("delete_nodes", "delete the dead Nodes, which saves {}", stranded, way=NodeLoss.DELETED)


def rule_relaxations(template: Template, cause: Cause, way: NodeLoss) -> Iterator[RuleRelaxation]:
    """The changes to a pod's own rules that might save it."""
    spec = template.spec
    imposed = template.as_recreated.imposed
    if cause in (Cause.NEVER_EVICTED, Cause.SENT_TO_DEAD_NODE):
        text = f"let {{}} tolerate {UNREACHABLE.key} only as NoExecute, for {_SECONDS_TOLERATED} seconds"
        yield RuleRelaxation("limit_toleration", text, in_spec(_leaving_dead_nodes))
    if cause is not Cause.NO_NODE:
        return
    keys = [each.topology_key for each in spec.spread if each.hard]
    needing_change = []
    for key in dict.fromkeys(keys):
        if relaxation := _counting_live_domains(spec, [key], way):
            needing_change.append(key)
            yield relaxation
        yield soft_spread(key, keys.count(key))
    # The nodes of a lost zone hold back a spread over hosts as well as one over zones.
    if len(needing_change) > 1 and (relaxation := _counting_live_domains(spec, needing_change, way)):
        yield relaxation
    yield from preferred_anti_affinity(spec)
    yield from preferred_affinity(spec)
    for label in spec.node_selector:
        if not label[0].endswith((OS, ARCH)) and label not in imposed.node_selector:
            yield without_selector(label)


def _counting_live_domains(spec: PodSpec, keys: Sequence[str], way: NodeLoss) -> RuleRelaxation | None:
    """The change with which the hard spreads over those labels leave out lost nodes. None if they do already."""
    constraints = [each for each in spec.spread if each.hard and each.topology_key in keys]
    steps = []
    if way.taints and not all(each.honor_taints for each in constraints):
        steps.append("set nodeTaintsPolicy: Honor")
    if any(each.min_domains > 1 for each in constraints):
        steps.append("drop minDomains")
    if not steps:
        return None
    spreads = "spreads" if len(keys) > 1 else "spread"
    text = f"{' and '.join(steps)} in the {spreads} over {' and '.join(keys)} of {{}}"
    return RuleRelaxation("relax_rule", text, in_spec(partial(_over_live_domains, keys, bool(way.taints))))


def _over_live_domains(keys: Collection[str], honor_taints: bool, spec: PodSpec) -> PodSpec:
    spread = (
        replace(each, honor_taints=each.honor_taints or honor_taints, min_domains=1)
        if each.hard and each.topology_key in keys
        else each
        for each in spec.spread
    )
    return replace(spec, spread=tuple(spread))


def _leaving_dead_nodes(spec: PodSpec) -> PodSpec:
    """A toleration of every key is left as it is, as only its owner knows which taints it is for."""
    tolerations = (
        replace(each, effect="NoExecute", seconds=_SECONDS_TOLERATED) if each.key == UNREACHABLE.key else each
        for each in spec.tolerations
    )
    return replace(spec, tolerations=tuple(tolerations))


def budget_edits(budget: DisruptionBudget) -> Iterator[tuple[str, DisruptionBudget]]:
    """Looser versions of a budget, each with the words for the change."""
    if budget.fixed:
        return
    budget = replace(budget, status=None)
    place = f"in the budget {budget.name} of {{}}"
    if not budget.always_evicts_unhealthy:
        yield f"set unhealthyPodEvictionPolicy: AlwaysAllow {place}", replace(budget, always_evicts_unhealthy=True)
    if budget.max_unavailable != 1:
        yield f"use maxUnavailable: 1 {place}", replace(budget, min_available=None, max_unavailable=1)
    if isinstance(budget.min_available, int) and budget.min_available > 1:
        lower = budget.min_available - 1
        yield f"lower minAvailable to {lower} {place}", replace(budget, min_available=lower)


def _with_budget(budget: DisruptionBudget, snapshot: Snapshot) -> Snapshot:
    budgets = tuple(budget if each.name == budget.name else each for each in snapshot.budgets)
    return dataclasses.replace(snapshot, budgets=budgets)


def with_edited_pods(owners: Collection[Owner], edit: Callable[[Template], Template], snapshot: Snapshot) -> Snapshot:
    """The running pods are edited too, and stay where they are."""
    edited: dict[int, Template] = {}
    pods = list(snapshot.pods)
    for number, pod in enumerate(pods):
        template = pod.template
        if owner_of(pod) in owners:
            if id(template) not in edited:
                replacement = edit(template.replacement) if template.replacement else None
                edited[id(template)] = replace(edit(template), replacement=replacement)
            pods[number] = replace(pod, template=edited[id(template)])
    return dataclasses.replace(snapshot, pods=tuple(pods))
