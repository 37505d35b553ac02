"""What a controller does, given the pods that it has: which it lets go, and which it creates."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Container, Iterable, Iterator, Mapping, Sequence
from itertools import count, islice
from typing import NamedTuple

from msgspec.structs import replace

from podfit.encoding.errors import InputError
from podfit.encoding.model import Node
from podfit.scenarios.admission.mutating.injectors import INJECTION_ANNOTATIONS
from podfit.scenarios.admission.requests import container_resources
from podfit.scenarios.formats.decoding import located, suggestion
from podfit.scenarios.inventory import Draft, Manifest, PodRecord
from podfit.scenarios.kinds import api
from podfit.scenarios.kinds.podspec import pairs
from podfit.scenarios.kinds.volumes import claim_spec
from podfit.scenarios.workloads.argo import ROLLOUT
from podfit.scenarios.workloads.controllers import CONTROLLERS
from podfit.scenarios.workloads.drafts import SpecPool, placement_annotations, with_requests
from podfit.scenarios.workloads.expansion import (
    DURATION,
    JOB_LABELS,
    QUEUE,
    REVISION_LABELS,
    TEMPLATE_HASH,
    Expansion,
    Part,
    count_in,
    digest,
    is_queued,
)
from podfit.scenarios.workloads.field_ownership import FIELD_OWNERSHIP
from podfit.scenarios.workloads.ownership import EXPANDERS
from podfit.scenarios.workloads.references import REFERENCE_DIGESTS
from podfit.scenarios.workloads.stages import plan_stages
from podfit.scenarios.workloads.surge import pods_at_peak
from podfit.scenarios.workloads.template_digests import TEMPLATE_DIGESTS


def expand(manifest: Manifest) -> Expansion:
    """What one workload wants, whatever else is in the cluster."""
    with located(manifest.place):
        expansion = EXPANDERS[manifest.identity[:2]](manifest)
        for part in expansion.parts:
            if not part.template.spec.containers:
                raise InputError(f"{part.field}.spec.containers: a pod needs at least one container")
        tasks = dict.fromkeys(part.task for part in expansion.parts)
        for change in manifest.requests:
            if change.role and change.role not in tasks:
                raise InputError(f"it has no role {change.role!r}{suggestion(change.role, tasks)}")
    return Expansion() if manifest.metadata.deletion_timestamp else expansion


def stated_size(manifest: Manifest) -> int:
    """How many pods a workload's object asks for, whatever an autoscaler or a what-if has set."""
    return sum(part.count for part in expand(replace(manifest, scale=None, requests=())).parts)


class Member(NamedTuple):
    """A pod of a workload."""

    record: PodRecord
    part: Part | None
    ordinal: int | None
    """Its index in the part, where that is known."""


class Controller:
    """One workload and its pods."""

    def __init__(self, manifest: Manifest, records: Sequence[PodRecord], specs: SpecPool) -> None:
        self.manifest = manifest
        self.expansion = expand(manifest)
        self._specs = specs
        self.members: list[Member] = []
        """The existing pods that stay."""
        self.outdated: list[PodRecord] = []
        """The existing pods that are replaced because their template has changed."""
        self._surge = self.expansion.surge
        """How many new pods `surge` adds. Below 0, it is how many fewer there are, as old pods stand for them."""
        self._of_part: defaultdict[Part | None, list[Member]] = defaultdict(list)
        self._models: dict[Part, Draft] = {}
        self.runs_in_turn = False
        """Whether the pods of each task are left to be created once the tasks before it have completed."""
        self._waiting: Container[str] = ()
        """The tasks whose turn has not come."""
        if records:
            self._adopt(records)

    def _adopt(self, records: Sequence[PodRecord]) -> None:
        manifest = self.manifest
        parts = self.expansion.parts
        by_role = {pairs(part.role): part for part in parts}
        keys = sorted({tuple(sorted(part.role)) for part in parts}, key=len, reverse=True)
        old = {pairs(part.role): part for part in expand(manifest.replaced).parts} if manifest.replaced else {}
        # Only a size that the user has stated drops pods. A live workload may have extra ones, as during a rollout.
        applied = not manifest.live and (manifest.replaced or any(each.draft.admitted for each in records))
        resized = manifest.scale is not None or bool(applied and parts and manifest.kind != "CronJob")
        by_name = {f"{manifest.namespace}/{part.prefix}": part for part in parts if part.bare_name}
        verdicts: dict[tuple[Draft, Part | None], tuple[Part | None, bool]] = {}
        for record in records:
            key = (record.draft, by_name.get(record.name))
            if key not in verdicts:
                labels = dict(record.draft.labels)
                roles = (tuple((label, labels.get(label, "")) for label in each) for each in keys)
                part = key[1] or next((by_role[role] for role in roles if role in by_role), None)
                verdicts[key] = part, part is not None and self._is_current(record.draft, part, old)
            part, current = verdicts[key]
            if current or record.finished or record.terminating or (part is None and not resized):
                self._of_part[part].append(Member(record, part, _index(record, part)))
            elif part is not None:
                self.outdated.append(record)
        for part, members in self._of_part.items():
            if part is not None and manifest.kind != "DaemonSet" and resized:
                members[:] = _trimmed(part, members)
            self.members += members

    def _is_current(self, draft: Draft, part: Part, old: dict[tuple[tuple[str, str], ...], Part]) -> bool:
        """Whether an existing pod stays. One that was made from the template is noted as the model for new pods."""
        with located(f"{self.manifest.place}: {part.field}.spec"):
            made_from = is_made_from(draft.spec, part.template.spec, self.manifest.kind == "DaemonSet")
            before = old.get(pairs(part.role))
            same = made_from if before is None else _placement(before.template) == _placement(part.template)
            if made_from and (same or self.manifest.live):
                self._models[part] = draft
            if self._with_changes(draft.spec, part) != draft.spec:
                return False
        return self.manifest.live or same or (before is None and not draft.admitted)

    def _with_changes(self, spec: api.PodSpec, part: Part) -> api.PodSpec:
        for change in self.manifest.requests:
            if change.role in ("", part.task):
                spec = with_requests(spec, change)
        return spec

    def replace_terminating_pods(self, never_ends: Callable[[PodRecord], bool]) -> None:
        """Drops the terminating pods that it waits for, so that `created` gives their replacements.

        Such a pod and its replacement never exist together, so only one of them may count. A terminating pod that gets
        no replacement, as when the workload shrinks, still holds its room. Nor is one replaced that `never_ends`.
        """
        replaced: set[str] = set()
        for part, members in self._of_part.items():
            if part is not None and part.waits:
                ending = (each for each in members if each.record.terminating and not each.record.finished)
                leaving = [each for each in ending if not never_ends(each.record)]
                names = {each.record.name for each in leaving}
                members[:] = [each for each in members if each.record.name not in names]
                wanted = [each.record.name for each in leaving if not part.name_label or _is_in_range(part, each)]
                replaced.update(wanted[: self.missing(part)])
        if replaced:
            self.members = [each for each in self.members if each.record.name not in replaced]

    def keep_old_pods(self) -> None:
        """For the peak of a rolling update: outdated pods stay where they are, at their size, in place of new ones."""
        running = [record for record in self.outdated if record.node]
        if not (running and self.expansion.surge):
            return
        (part,) = self.expansion.parts
        old = running[0].draft.spec
        if self.manifest.replaced and (before := expand(self.manifest.replaced).parts):
            old = before[0].template.spec
        new = self._with_changes(part.template.spec, part)
        same_rules = is_made_from(old, replace(new, containers=(), init_containers=()), daemon=False)
        old_pods, new_pods = pods_at_peak(old, new, part.count, self.expansion.surge, same_rules=same_rules)
        kept = running[:old_pods]
        self.members += (Member(record, None, None) for record in kept)
        self._surge = max(new_pods - part.count, self.expansion.surge - len(kept))

    def order_stages(
        self,
        nodes: Collection[Node],
        running: Mapping[str, int],
        admitted_requests: Callable[[Controller, Part], Mapping[str, int]],
        *,
        over_time: bool,
    ) -> None:
        """Sees that tasks which wait for others to complete are not counted beside them, as far as that is safe.

        `over_time`, they wait their turn if the others have a duration. Or else one that fits in the room of another is
        left out. `running` is how many pods each node has.
        """
        expansion = self.expansion
        if not any(part.after for part in expansion.parts):
            return
        live = Counter(each.part for each in self.members if not each.record.finished)
        started = {part.task for part in expansion.parts if live[part] and part.count}
        completed = {task for part in expansion.parts if live[part] for task in part.after}
        sizes = {part: live[part] + self.missing(part) for part in expansion.parts if part.task not in completed}
        unfinished = [part for part, size in sizes.items() if size and part.count]
        awaited = [part for part in unfinished if any(part.task in other.after for other in unfinished)]
        annotations = (self.manifest.metadata.annotations | part.template.metadata.annotations for part in awaited)
        if over_time and all(DURATION in each for each in annotations):
            self.runs_in_turn = True
            self._waiting = {part.task for part in unfinished if any(each.task in part.after for each in awaited)}
            self._want_none_of(completed)
            return
        # Kueue reserves quota and room for all the stages at once.
        fixed = {part.task for part in unfinished} if is_queued(self.manifest) else started
        requests = {part.task: admitted_requests(self, part) for part in unfinished}
        with located(self.manifest.place):
            parts = [self._as_changed(part, sizes[part]) for part in unfinished]
            staging = plan_stages(parts, requests, fixed, nodes, running)
        self._want_none_of(completed | staging.left_out)
        self.expansion = replace(
            self.expansion,
            caveat_id=expansion.caveat_id or ("staged-jobs" if staging.overcounts else ""),
            warning="Stages that fit in the room of another are not listed, of {}." if staging.left_out else "",
        )

    def _as_changed(self, part: Part, count: int) -> Part:
        template = replace(part.template, spec=self._with_changes(part.template.spec, part))
        return replace(part, template=template, count=count)

    def _want_none_of(self, tasks: Container[str]) -> None:
        parts = tuple(replace(part, count=0) if part.task in tasks else part for part in self.expansion.parts)
        self.expansion = replace(self.expansion, parts=parts)

    def missing(self, part: Part) -> int:
        """How many pods a part lacks."""
        if part.task in self._waiting:
            return 0
        records = [member.record for member in self._of_part.get(part, ())]
        live = sum(not each.finished and (part.waits or not each.terminating) for each in records)
        succeeded = sum(each.phase == "Succeeded" for each in records)
        wanted = part.count if part.completions is None else min(part.count, part.completions - succeeded)
        return max(0, wanted - live + min(self._surge, 0))

    def has_pending_pods(self) -> bool:
        """Counting those that it has yet to create."""
        return any(map(self.missing, self.expansion.parts)) or any(not each.record.node for each in self.members)

    def draft(self, part: Part) -> Draft:
        """The draft of a part's new pods, before admission."""
        manifest = self.manifest
        spec = part.template.spec
        labels = {**part.template.metadata.labels, **part.labels, **part.role}
        if model := self._models.get(part):
            named = {change.container for change in manifest.requests} - {""}
            names_sidecar = not named <= {each.name for each in spec.all_containers}
            # An operator adds containers of its own to a template, which only its existing pods show.
            if names_sidecar or manifest.identity[:2] not in (*CONTROLLERS, ROLLOUT):
                spec = replace(spec, containers=model.spec.containers, init_containers=model.spec.init_containers)
            revision = {key: value for key, value in model.labels if key in REVISION_LABELS}
            if not manifest.requests:
                labels |= revision
        with located(manifest.place):
            spec = self._with_changes(spec, part)
        group, kind, namespace, name = manifest.identity
        for_podfit = {key: value for key, value in manifest.metadata.annotations.items() if key.startswith("podfit/")}
        for note in (TEMPLATE_DIGESTS, REFERENCE_DIGESTS, FIELD_OWNERSHIP):
            for_podfit.pop(note, None)
        return Draft(
            self._specs.shared(spec),
            namespace,
            pairs(labels),
            placement_annotations(for_podfit | part.template.metadata.annotations),
            api.OwnerReference(kind, name, f"{group}/v1" if group else "v1", manifest.metadata.uid, controller=True),
            place=f"{manifest.place}: {part.field}.spec",
            claims=tuple((each.metadata.name, each.spec) for each in part.named_claims),
            queue=manifest.metadata.labels.get(QUEUE, ""),
            implicit_namespace=not manifest.metadata.namespace,
        )

    def created(self, taken: Container[str]) -> Iterator[Member]:
        """The pods that the workload lacks. A name that is `taken` is not used, if the kind leaves any choice."""
        for part in self.expansion.parts:
            if not (missing := self.missing(part)):
                continue
            members = self._of_part.get(part, ())
            draft = self.draft(part)
            holders = [each for each in members if each.record.phase == "Succeeded" or not each.record.finished]
            used = {each.ordinal for each in holders if not (part.name_label and each.record.finished)}
            known = part.index_labels or not holders
            stem = f"{draft.namespace}/{part.prefix}"
            free: Iterable[int] = (index for index in count(part.first) if index not in used)
            if not part.index_labels:
                free = (index for index in free if f"{stem}-{index}" not in taken)
            for index in islice(free, missing):
                name = stem if part.bare_name else f"{stem}-{index}"
                own = personal_draft(draft, part, name, index) if part.index_labels else draft
                while name in taken:
                    name += "-new"
                yield Member(self.record(name, own), part, index if known else None)

    def surge(self, taken: Container[str]) -> Iterator[Member]:
        """The extra pods of a rolling update, which belong to a revision of their own."""
        if self._surge <= 0:
            return
        for part in self.expansion.parts:
            draft = self.draft(part)
            draft = replace(draft, labels=pairs(dict(draft.labels) | {TEMPLATE_HASH: digest(draft.labels, "next")}))
            names = (f"{draft.namespace}/{part.prefix}-surge-{index}" for index in count())
            for name in islice((name for name in names if name not in taken), self._surge):
                yield Member(self.record(name, draft), part, None)

    def record(self, name: str, draft: Draft) -> PodRecord:
        return PodRecord(name, draft, self.manifest.source)


def personal_draft(draft: Draft, part: Part, name: str, index: int) -> Draft:
    """The draft with what sets one pod of an indexed part apart."""
    short = name.partition("/")[2]
    labels = dict(draft.labels) | dict.fromkeys(part.index_labels, str(index))
    if part.name_label:
        labels[part.name_label] = short
    claims = tuple((f"{each.metadata.name}-{short}", claim_spec(each.metadata, each.spec)) for each in part.claims)
    return replace(draft, labels=pairs(labels), claims=draft.claims + claims)


def _index(record: PodRecord, part: Part | None) -> int | None:
    if part is None or not part.index_labels:
        return None
    text = dict(record.draft.labels).get(part.index_labels[0]) or record.name.rpartition("-")[2]
    return count_in(text)


def _is_in_range(part: Part, member: Member) -> bool:
    """Whether a pod has one of the ordinals that the part wants."""
    return part.first <= (member.ordinal or 0) < part.first + part.count


def _trimmed(part: Part, members: list[Member]) -> list[Member]:
    """Without the pods beyond a part's size: those of the highest indices, or else pending ones and then the last."""
    live = [each for each in members if not each.record.finished and not each.record.terminating]
    if part.name_label:
        extra = [each for each in live if not _is_in_range(part, each)]
    else:
        extra = sorted(live, key=lambda each: (each.ordinal or 0, not each.record.node))[part.count :]
    gone = {each.record.name for each in extra}
    return [each for each in members if each.record.name not in gone]


def _placement(template: api.PodTemplate) -> tuple[object, ...]:
    """What a change of which would place the pods differently. The API server's defaults make no difference to it."""
    spec = template.spec
    ports = {
        port.host_port for each in spec.containers for port in each.ports if port.host_port and not spec.host_network
    }
    return (
        [(each.name, each.requests, each.sidecar) for each in container_resources(spec)],
        (spec.resources, spec.node_selector, spec.affinity, spec.topology_spread_constraints, spec.node_name),
        [(each.key, each.operator or "Equal", each.value, each.effect) for each in spec.tolerations],
        (spec.priority_class_name, spec.runtime_class_name, spec.host_network, ports),
        {key: value for key, value in template.metadata.labels.items() if not key.endswith(JOB_LABELS)},
        {key: value for key, value in template.metadata.annotations.items() if key in INJECTION_ANNOTATIONS},
    )


def is_made_from(pod: api.PodSpec, template: api.PodSpec, daemon: bool) -> bool:
    """Whether a pod has all that a template asks for. Admission may have added to it."""
    have = {each.name: each.requests for each in container_resources(pod)}
    needs = container_resources(template)

    def rules(spec: api.PodSpec) -> tuple[object, ...]:
        # The API server rewrites the selectors of terms that have `matchLabelKeys`, so those are left out.
        affinity = spec.affinity or api.Affinity()
        terms = [each.required if each else () for each in (affinity.pod_affinity, affinity.pod_anti_affinity)]
        return (
            None if daemon else affinity.node_affinity,
            [[term.topology_key for term in each] for each in terms],
            [(each.topology_key, each.max_skew, each.when_unsatisfiable) for each in spec.topology_spread_constraints],
        )

    return (
        all(each.name in have and each.requests.items() <= have[each.name].items() for each in needs)
        and template.node_selector.items() <= pod.node_selector.items()
        and rules(pod) == rules(template)
    )
