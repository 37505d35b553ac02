"""Changes that might free a rollout. Each kind goes one step further whenever a trial still sticks."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import partial
from typing import ClassVar

import numpy as np
from msgspec import structs

from podfit.controllers.replicas import WorkloadKey
from podfit.diagnosis.changes import (
    RuleRelaxation,
    in_spec,
    large_enough,
    more_nodes,
    relaxations_to_use_nodes,
    uncordon,
)
from podfit.diagnosis.extra_nodes import node_lists
from podfit.encoding.arrays import Bools
from podfit.encoding.caveats import naming
from podfit.encoding.model import Node, Snapshot
from podfit.encoding.spec import PodSpec
from podfit.encoding.state import State
from podfit.events.pods import PodRun
from podfit.releases.progress import WorkloadProgress
from podfit.releases.release import Release
from podfit.releases.trials import RolloutTrials
from podfit.scenarios.admission.quotas import QuotaLimit
from podfit.scenarios.workloads.expansion import TEMPLATE_HASH
from podfit.scenarios.workloads.updates import UpdateStrategy

Stuck = dict[WorkloadKey, WorkloadProgress]


@dataclass(frozen=True)
class Amendment:
    """What is done differently from the release and the cluster as they were given."""

    strategies: dict[WorkloadKey, tuple[str, UpdateStrategy]] = field(default_factory=dict)
    """Each with the words for it, in which `{}` stands for the workload."""
    rules: dict[WorkloadKey, RuleRelaxation] = field(default_factory=dict)
    quotas: dict[QuotaLimit, int] = field(default_factory=dict)
    models: tuple[Node, ...] = ()
    """A node like each of these is added."""
    uncordoned: tuple[str, ...] = ()

    def phrases(self) -> Iterator[str]:
        for key, (text, _) in self.strategies.items():
            yield naming(text, [key.name])
        for key, relaxation in self.rules.items():
            yield naming(relaxation.text, [key.name])
        for limit, amount in self.quotas.items():
            yield f"raise {limit.key} of ResourceQuota {limit.namespace}/{limit.quota} to {limit.formatted(amount)}"
        if self.models:
            yield more_nodes(self.models).text
        if self.uncordoned:
            yield uncordon(self.uncordoned).text

    def targets(self) -> list[str]:
        """The workloads, quotas and nodes by name; for new nodes, the one that each is like."""
        workloads = (key.name for key in {**self.strategies, **self.rules})
        quotas = dict.fromkeys(f"{limit.namespace}/{limit.quota}" for limit in self.quotas)
        return [*workloads, *quotas, *self.uncordoned, *(model.name for model in self.models)]

    def applied_to(self, release: Release) -> Release:
        changes = []
        for change in release.changes:
            workload = change.workload
            if workload and change.key in self.strategies:
                workload = replace(workload, strategy=self.strategies[change.key][1])
            if workload and change.key in self.rules:
                workload = replace(workload, edits=(self.rules[change.key].edit,))
            if workload and workload is not change.workload:
                change = change.with_workload(workload)
            changes.append(change)
        background = release.background
        if self.quotas:
            quotas = release.store.quotas()
            quotas.set_limits(self.quotas)
            background = replace(background, quotas=quotas)
        return replace(release, changes=tuple(changes), background=background)

    def changed_nodes(self, existing: Sequence[Node]) -> Sequence[Node]:
        """The nodes that it uncordons, and those that it adds."""
        cordoned = tuple(node for node in existing if node.name in self.uncordoned)
        nodes = uncordon(self.uncordoned).apply(Snapshot(cordoned)).nodes
        if self.models:
            nodes += more_nodes(self.models).apply(Snapshot(tuple(existing))).nodes[len(existing) :]
        return nodes


class RolloutRemedy(ABC):
    """One kind of change. It looks at the cluster as the trial that stuck has left it."""

    kind: ClassVar[str]

    def __init__(self, trials: RolloutTrials, release: Release) -> None:
        self._cluster = trials.cluster
        self._workloads = {change.key: change.workload for change in release.changes}

    @abstractmethod
    def next_step(self, amendment: Amendment, stuck: Stuck) -> Amendment | None:
        """None if it has nothing more for those workloads."""

    def _pending_pod(self, progress: WorkloadProgress) -> PodRun | None:
        """Its signature is that of the cluster's present encoding."""
        self._cluster.occupancy.refresh(self._cluster.now)
        pending = progress.obstacle.pending if progress.obstacle else None
        return self._cluster.pods.get(pending.pod.name) if pending else None

    def _large_enough_for(self, pod: PodRun) -> Bools:
        """(nodes,): those that would have room for a pending pod if they were empty."""
        state = self._cluster.occupancy.state
        return large_enough(State(state.encoding), pod.signature) & state.present


class UncordonedNodes(RolloutRemedy):
    kind = "uncordon"

    def next_step(self, amendment: Amendment, stuck: Stuck) -> Amendment | None:
        """All the cordoned nodes that a pending pod selects and that are large enough for it."""
        names = dict.fromkeys(amendment.uncordoned)
        for progress in stuck.values():
            if (pod := self._pending_pod(progress)) and not pod.target:
                nodes = self._cluster.occupancy.encoding.nodes
                useful = nodes.cordoned & nodes.selected_by(pod.template.spec) & self._large_enough_for(pod)
                names.update((nodes.names[node], None) for node in np.flatnonzero(useful).tolist())
        return replace(amendment, uncordoned=tuple(names)) if len(names) > len(amendment.uncordoned) else None


class OtherStrategy(RolloutRemedy):
    kind = "strategy"

    def __init__(self, trials: RolloutTrials, release: Release) -> None:
        super().__init__(trials, release)
        self._untried: dict[WorkloadKey, Iterator[tuple[str, UpdateStrategy]]] = {}

    def next_step(self, amendment: Amendment, stuck: Stuck) -> Amendment | None:
        steps = {}
        for key, progress in stuck.items():
            workload = self._workloads[key]
            strategy = workload.strategy if workload else None
            if key not in self._untried and strategy and (progress.old or strategy.paused):
                self._untried[key] = _strategies(key.kind, strategy, progress.wanted)
            if key in self._untried and (step := next(self._untried[key], None)):
                steps[key] = step
        return replace(amendment, strategies=amendment.strategies | steps) if steps else None


def _strategies(kind: str, given: UpdateStrategy, pods: int) -> Iterator[tuple[str, UpdateStrategy]]:
    """Other strategies. Those that take the fewest pods out of service come first."""
    if given.paused:
        yield "resume {}", structs.replace(given, paused=False)
        return
    if given.type != "RollingUpdate" or kind == "StatefulSet":
        return
    surge = given.surge(pods)
    if kind == "DaemonSet":
        if surge:
            yield (
                "set maxSurge to 0 and maxUnavailable to 1 in {}",
                structs.replace(given, max_surge=0, max_unavailable=1),
            )
        return
    unavailable = given.unavailable(pods, round_up=False)
    if surge < pods:
        yield (
            f"set maxSurge to {surge + 1} in {{}}",
            structs.replace(given, max_surge=surge + 1, max_unavailable=unavailable),
        )
    if surge and unavailable:
        yield "set maxSurge to 0 in {}", structs.replace(given, max_surge=0)
    most = unavailable + 1
    while most <= pods:
        yield f"set maxUnavailable to {most} in {{}}", structs.replace(given, max_unavailable=most)
        if surge:
            text = f"set maxSurge to 0 and maxUnavailable to {most} in {{}}"
            yield text, structs.replace(given, max_surge=0, max_unavailable=most)
        most += max((most - unavailable) // 2, 1)
    if kind == "Deployment":
        yield "use the Recreate strategy in {}", structs.replace(given, type="Recreate")


class HigherQuota(RolloutRemedy):
    kind = "quota"

    def next_step(self, amendment: Amendment, stuck: Stuck) -> Amendment | None:
        """Enough for one more pod of each workload, or for all that it is short of."""
        quotas = deepcopy(self._cluster.admission.quotas)
        needed: dict[QuotaLimit, int] = {}
        for progress in stuck.values():
            if progress.obstacle and (new := progress.obstacle.refused):
                short = max(progress.wanted - progress.updated - progress.old - progress.pending, 1)
                draft = new.built.draft
                needed |= quotas.overdraw((draft.namespace, draft.spec, new.built.admitted), short)
        return replace(amendment, quotas=amendment.quotas | needed) if needed else None


class LooserRule(RolloutRemedy):
    kind = "relax_rule"

    def __init__(self, trials: RolloutTrials, release: Release) -> None:
        super().__init__(trials, release)
        self._untried: dict[WorkloadKey, Iterator[RuleRelaxation]] = {}

    def next_step(self, amendment: Amendment, stuck: Stuck) -> Amendment | None:
        steps = {}
        for key, progress in stuck.items():
            if key not in self._untried and self._workloads[key] and (pod := self._pending_pod(progress)):
                state = self._cluster.occupancy.state
                relaxations = relaxations_to_use_nodes(
                    state, pod.signature, self._large_enough_for(pod), pod.template.imposed
                )
                if key.kind == "Deployment" and _spread_by_revision(pod.template.spec) != pod.template.spec:
                    text = f"add matchLabelKeys: [{TEMPLATE_HASH}] to the spread constraints of {{}}"
                    relaxations.insert(0, RuleRelaxation(self.kind, text, in_spec(_spread_by_revision)))
                self._untried[key] = iter(relaxations)
            if key in self._untried and (step := next(self._untried[key], None)):
                steps[key] = step
        return replace(amendment, rules=amendment.rules | steps) if steps else None


def _spread_by_revision(spec: PodSpec) -> PodSpec:
    by_revision = partial(structs.replace, match_label_keys=(TEMPLATE_HASH,))
    spread = tuple(by_revision(each) if each.hard and not each.match_label_keys else each for each in spec.spread)
    return structs.replace(spec, spread=spread)


class MoreNodes(RolloutRemedy):
    kind = "add_nodes"

    def __init__(self, trials: RolloutTrials, release: Release) -> None:
        super().__init__(trials, release)
        self._given = {node.name for node in trials.nodes}

    def next_step(self, amendment: Amendment, stuck: Stuck) -> Amendment | None:
        """At first one node; where the pods are spread or differ, one of each kind that they may need."""
        pods = [pod for each in stuck.values() if (pod := self._pending_pod(each)) and not pod.target]
        if not pods:
            return None
        left = np.array([pod.signature for pod in pods], np.int64)
        lists = [
            [model for model in {each.name: each for each in models}.values() if model.name in self._given]
            for models in node_lists(self._cluster.occupancy.encoding, left)
        ]
        models = max(lists, key=len, default=[])
        if not models:
            return None
        # Each step adds half as many nodes again, so that a large shortage takes few steps.
        copies = max(len(amendment.models) // (2 * len(models)), 1)
        return replace(amendment, models=amendment.models + tuple(models * copies))


class SeveralChanges(RolloutRemedy):
    """A mix of changes, for a release that no one kind of change frees."""

    kind = "several"

    def __init__(self, trials: RolloutTrials, release: Release) -> None:
        super().__init__(trials, release)
        self._quota = HigherQuota(trials, release)
        self._nodes = MoreNodes(trials, release)
        self._strategy = OtherStrategy(trials, release)

    def next_step(self, amendment: Amendment, stuck: Stuck) -> Amendment | None:
        return (
            self._quota.next_step(amendment, stuck)
            or self._nodes.next_step(amendment, stuck)
            or self._strategy.next_step(amendment, stuck)
        )
