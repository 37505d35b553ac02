"""Group pods that placement cannot tell apart."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from podfit.encoding.arrays import Ints
from podfit.encoding.model import Pod, Snapshot, Template
from podfit.encoding.spec import Labels, PodSpec, PodTerm, Selector, SpreadConstraint, Value
from podfit.encoding.storage import Claim
from podfit.encoding.topology import Colocation


class TargetNodes(Value, frozen=True):
    """The nodes that some equal DaemonSet pods in the queue are for, in the order of the pods. None comes twice."""

    nodes: tuple[str, ...]
    first_pod: int
    """It keeps apart two sets of pods that are for the same nodes."""


class Traits(Value, frozen=True):
    """What the rules see of a pod, apart from its size. Signatures with equal traits share one rule set."""

    spec: PodSpec
    """With no requests and no priority."""
    namespace: str
    labels: Labels
    """Only the keys that some selector in the cluster reads."""
    spread_selector: Selector | None
    claims: tuple[Claim, ...]
    """A claim that no other pod uses has no name and no volume id, so that it does not split its workload."""
    colocations: tuple[Colocation, ...]
    terminating: bool
    daemon: bool
    targets: TargetNodes | None
    template: Template | None
    """The whole template, where a user's plugin may read any of it."""


@dataclass(frozen=True)
class Signatures:
    """The signatures of a snapshot, and which pod has which."""

    of_pod: Ints
    """(pods,): the signature of each pod of the snapshot."""
    of_foreseen: Ints
    """The same for each of `Snapshot.foreseen`."""
    first_replica: Ints
    """(pods,): the first pod that has the same template object."""
    templates: list[Template]
    """One pod's template for each signature."""
    traits_of: Ints
    """(signatures,): an index into `traits`."""
    traits: list[Traits]
    follows: dict[int, int]
    """For a signature of an ordered workload, the one whose pods are created before its own."""
    read_keys: set[str]
    """The pod label keys that some selector reads."""

    def __len__(self) -> int:
        return len(self.templates)

    def by_template(self) -> tuple[Ints, Ints]:
        """The first pod of each template object, and (pods,) each pod's position among those.

        A fact of a template can so be worked out once, and then be spread over its replicas.
        """
        first_pods, position = np.unique(self.first_replica, return_inverse=True)
        return first_pods, position


def sign(snapshot: Snapshot, marks: Mapping[int, Hashable] | None = None) -> Signatures:
    """Gives each pod of a snapshot its signature.

    Signatures are numbered in the order of their first pods. Those of the DaemonSets and foreseen pods follow.
    `marks` sets some bound pods apart, by their indices: they share a signature only if their marks are equal.
    """
    marks = marks or {}
    pods = (*snapshot.pods, *(Pod("", template) for template in snapshot.daemon_sets), *snapshot.foreseen)
    first_foreseen = len(pods) - len(snapshot.foreseen)
    # Replicas share a template object, so the only work for each pod is to read its address.
    addresses = np.array([id(pod.template) + pod.terminating for pod in pods], np.int64)
    targets = {}
    for rows in _queued_daemons(snapshot):
        addresses[rows] = -1 - rows[0]
        targets[rows[0]] = TargetNodes(tuple(pods[row].target for row in rows), rows[0])
    first_marked: dict[Hashable, int] = {}
    for row, mark in marks.items():
        addresses[row] = -1 - first_marked.setdefault((int(addresses[row]), mark), row)
    _, first, group = np.unique(addresses, return_index=True, return_inverse=True)
    copies = np.bincount(group[:first_foreseen], minlength=len(first))
    signer = _Signer(snapshot, [pods[row] for row in first.tolist()], copies.tolist())
    of_group = np.empty(len(first), np.int64)
    for each in np.argsort(first).tolist():
        of_group[each] = signer.sign(pods[first[each]], targets.get(first[each]), marks.get(first[each]))
    traits_of = np.array(signer.traits_of, np.int64)
    of_foreseen = of_group[group[first_foreseen:]]
    group = group[: len(snapshot.pods)]
    return Signatures(
        of_group[group],
        of_foreseen,
        first[group],
        signer.templates,
        traits_of,
        list(signer.traits),
        signer.follows,
        signer.read_keys,
    )


def _queued_daemons(snapshot: Snapshot) -> list[list[int]]:
    """The indices of the pods of `Snapshot.queued_daemons`, in sets of equal pods that are for different nodes."""
    if not snapshot.queued_daemons:
        return []
    nodes = {node.name for node in snapshot.nodes}
    earlier: Counter[tuple[Template, str]] = Counter()
    sets: defaultdict[tuple[Template, int], list[int]] = defaultdict(list)
    for row, pod in enumerate(snapshot.pods):
        if pod.name in snapshot.queued_daemons and not pod.node and pod.target in nodes:
            sets[pod.template, earlier[pod.template, pod.target]].append(row)
            earlier[pod.template, pod.target] += 1
    return list(sets.values())


class _Signer:
    def __init__(self, snapshot: Snapshot, samples: Sequence[Pod], copies: Sequence[int]) -> None:
        self.claims = snapshot.claims
        self.has_plugins = any(profile.plugins for profile in snapshot.profiles)
        self.withholds_whole_gpus = any("whole" not in node.gpu_sharing.systems for node in snapshot.nodes)
        self.read_keys = _keys_read(snapshot, [pod.template for pod in samples])
        self.users: Counter[str] = Counter()
        for pod, count in zip(samples, copies, strict=True):
            for claim in self._claims(pod.template):
                self.users[claim.volume or claim.name] += count
        self.signatures: dict[Hashable, int] = {}
        self.traits: dict[Traits, int] = {}
        self.templates: list[Template] = []
        self.traits_of: list[int] = []
        self.follows: dict[int, int] = {}
        self.latest: dict[str, tuple[Hashable, int]] = {}

    def sign(self, pod: Pod, targets: TargetNodes | None, mark: Hashable) -> int:
        template = pod.template
        spec = pod.template.spec
        workload = pod.template.workload
        traits = self.traits.setdefault(self._traits(pod, targets), len(self.traits))
        # These decide whether a bound pod can move, and what becomes of it when its node goes.
        fate = (workload is None, template.daemon, template.mirror, template.do_not_disrupt, template.local_storage)
        caveat_ids = frozenset(each.id for each in template.caveats)
        key: Hashable = (
            traits,
            spec,
            template.gang,
            template.task,
            fate,
            caveat_ids,
            template.limits,
            template.hold,
            mark,
        )
        if workload is None or not workload.ordered or pod.node:
            return self._number(key, template, traits)
        # Each stretch of equal pods in an ordered workload is a signature that waits for the stretch before it.
        last_key, last = self.latest.get(workload.name, (None, -1))
        if key == last_key:
            return last
        signature = self._number((key, workload.name, last), template, traits)
        self.latest[workload.name] = key, signature
        if last >= 0:
            self.follows[signature] = last
        return signature

    def _number(self, key: Hashable, template: Template, traits: int) -> int:
        signature = self.signatures.setdefault(key, len(self.templates))
        if signature == len(self.templates):
            self.templates.append(template)
            self.traits_of.append(traits)
        return signature

    def _claims(self, template: Template) -> list[Claim]:
        return [self.claims[name] for name in dict.fromkeys(template.claims) if name in self.claims]

    def _traits(self, pod: Pod, targets: TargetNodes | None) -> Traits:
        template = pod.template
        claims = tuple(
            claim
            if self.users[claim.volume or claim.name] > 1
            else replace(claim, name="", volume="bound" if claim.volume else "", consumed=(), held_on="")
            for claim in self._claims(template)
        )
        gpu_system = template.spec.gpu_system
        if self.withholds_whole_gpus and template.spec.uses_gpus:
            # Traits have no requests, so only this tells the rules that the pod wants `nvidia.com/gpu`.
            gpu_system = gpu_system or "whole"
        return Traits(
            replace(template.spec, requests=(), scoring_requests=(0, 0), priority=0, gpu_system=gpu_system),
            template.namespace,
            tuple(label for label in template.labels if label[0] in self.read_keys),
            template.workload.spread_selector if template.workload else None,
            claims,
            template.colocations,
            pod.terminating,
            template.daemon,
            targets,
            template if self.has_plugins else None,
        )


def _keys_read(snapshot: Snapshot, templates: Iterable[Template]) -> set[str]:
    """The pod label keys that any selector reads. The others, such as a pod's index, cannot change a placement."""
    keys = {key for _, selector in snapshot.services for key, _ in selector}
    selectors = [budget.selector for budget in snapshot.budgets]
    terms: set[PodTerm | SpreadConstraint] = set()
    for profile in snapshot.profiles:
        terms.update(profile.default_spread or ())
    for template in templates:
        terms.update(template.spec.affinity, template.spec.anti_affinity, template.spec.spread)
        if template.workload:
            selectors.append(template.workload.spread_selector)
    for term in terms:
        selectors.append(term.selector)
        keys.update(term.match_label_keys, term.mismatch_label_keys if isinstance(term, PodTerm) else ())
    return keys | {requirement.key for selector in selectors for requirement in selector or ()}
