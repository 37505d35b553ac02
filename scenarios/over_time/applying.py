"""What applied objects amount to: the workloads, pods and rules that a simulated cluster is to take on."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import reduce
from typing import NamedTuple

from msgspec.structs import replace

from podfit.encoding.caveats import Caveat
from podfit.encoding.model import Gang, Node, Pod, Snapshot, Template
from podfit.encoding.storage import Claim
from podfit.scenarios.admission.quotas import Quotas
from podfit.scenarios.assembly import Assembler
from podfit.scenarios.inventory import Draft, Manifest
from podfit.scenarios.kinds.podspec import pairs
from podfit.scenarios.workloads.expansion import Part
from podfit.scenarios.workloads.reconciling import Controller, personal_draft
from podfit.scenarios.workloads.revisions import revision_label, revision_of
from podfit.scenarios.workloads.templates import BuiltTemplate, TemplateBuilder
from podfit.scenarios.workloads.updates import UpdateStrategy


class NewPod(NamedTuple):
    """A pod to be created, with what admission and its controller need to know of it."""

    pod: Pod
    built: BuiltTemplate
    claims: Mapping[str, Claim]
    """Has the pod's claims, as far as they are known."""
    refusal: str = ""
    """Why the API server would not admit it, quotas apart."""
    part: Part | None = None
    ordinal: int | None = None
    created: bool = False
    """A controller made it, so it was not in the input."""
    revision: str = ""
    """Which version of its workload's template it was made from; empty for the present one, whichever that is."""

    def renamed(self, name: str, target: str = "") -> NewPod:
        """A pending pod like it, as admission would have it today."""
        if built := self.built.replacement:
            return self._replace(
                pod=Pod(name, built.template, target=target), built=built, refusal=built.admitted.refusal
            )
        return self._replace(pod=Pod(name, self.pod.template, target=target))


@dataclass
class LatestAdmission:
    """Holds the builder that has seen the latest LimitRanges, namespaces and autoscalers."""

    builder: TemplateBuilder | None = None


@dataclass(frozen=True)
class AppliedWorkload:
    """A workload's object, and the means to make more of its pods."""

    controller: Controller
    assembler: Assembler
    gangs: tuple[str, ...]
    """Those that it implies."""
    latest: LatestAdmission
    strategy: UpdateStrategy | None = None
    """None for a kind whose pods are all replaced at once when their template changes."""
    revision: str = ""
    """The hash that its new pods have. Only a workload with a `strategy` has one."""
    edits: tuple[Callable[[Template], Template], ...] = ()
    """What-ifs on its new pods."""
    _drafts: dict[Part, Draft] = field(default_factory=dict, init=False)
    _edited: dict[Template, Template] = field(default_factory=dict, init=False)

    @property
    def manifest(self) -> Manifest:
        return self.controller.manifest

    @property
    def parts(self) -> tuple[Part, ...]:
        return self.controller.expansion.parts

    @property
    def ordered(self) -> bool:
        """A pod is created only once those before it run."""
        return self.controller.expansion.ordered

    @property
    def is_under_way(self) -> bool:
        """Whether the input shows it in the middle of an update, with pods of another revision."""
        drafts = dict.fromkeys(each.record.draft for each in self.controller.members if not each.record.finished)
        return bool(self.revision) and any(revision_of(draft) not in ("", self.revision) for draft in drafts)

    @property
    def succeeded(self) -> int:
        """The completions that a Job has behind it, whether or not their pods still exist."""
        if self.manifest.identity[:2] != ("batch", "Job"):
            return 0
        return int((self.manifest.document().get("status") or {}).get("succeeded") or 0)

    def make_pod(self, part: Part, ordinal: int, name: str) -> NewPod:
        if part not in self._drafts:
            self._drafts[part] = self._draft(part)
        draft = personal_draft(self._drafts[part], part, name, ordinal) if part.index_labels else self._drafts[part]
        record = self.controller.record(name, draft)
        if self.latest.builder and self.latest.builder.admission is not self.assembler.builder.admission:
            self.assembler.builder.admit_like(self.latest.builder)
            self.assembler.built.clear()
        built = self.assembler.built.get(draft) or self.assembler.build(record, self.controller, part, ordinal)
        pod = Pod(name, self._with_edits(built.template), record.node, record.phase)
        claims = self.assembler.builder.storage.claims
        return NewPod(pod, built, claims, built.admitted.refusal, part, ordinal, True, self.revision)

    def pod_at(self, part: Part, ordinal: int) -> NewPod:
        """The pod with that ordinal, named after it."""
        return self.make_pod(part, ordinal, f"{self.manifest.namespace}/{part.prefix}-{ordinal}")

    def daemon_pattern(self, pattern: NewPod) -> NewPod:
        """The pattern of a DaemonSet's pods, at this workload's revision."""
        return pattern._replace(pod=Pod("", self._with_edits(pattern.pod.template)), revision=self.revision)

    def _draft(self, part: Part) -> Draft:
        draft = self.controller.draft(part)
        if not self.revision:
            return draft
        return replace(draft, labels=pairs(dict(draft.labels) | {revision_label(self.manifest.kind): self.revision}))

    def _with_edits(self, template: Template) -> Template:
        if not self.edits:
            return template
        if template not in self._edited:
            self._edited[template] = reduce(lambda edited, edit: edit(edited), self.edits, template)
        return self._edited[template]


@dataclass
class AppliedObjects:
    """What a batch of objects amounts to."""

    nodes: list[Node] = field(default_factory=list)
    pods: list[NewPod] = field(default_factory=list)
    workloads: list[AppliedWorkload] = field(default_factory=list)
    daemon_sets: list[NewPod] = field(default_factory=list)
    """A pattern for the pods of each."""
    gangs: Mapping[str, Gang] = field(default_factory=dict)
    karmada: list[Manifest] = field(default_factory=list)
    background: Snapshot | None = None
    """If they may have changed: the namespaces, Services, budgets and profiles."""
    storage: Assembler | None = None
    """If claims or volumes may have changed: what resolves them now."""
    quotas: Quotas | None = None
    """If they have changed. No pod is charged to them yet."""
    warnings: tuple[str, ...] = ()
    caveats: tuple[Caveat, ...] = ()
    """Those of the whole cluster."""
    defaults: tuple[Caveat, ...] = ()
    """Those of these objects and, for the first batch, of the whole cluster."""
