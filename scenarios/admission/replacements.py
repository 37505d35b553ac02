"""The pod that would be created in an existing one's place today. Admission has its say again, and may differ."""

from __future__ import annotations

from msgspec.structs import replace

from podfit.encoding.caveats import caveat
from podfit.encoding.model import Template
from podfit.encoding.node_loss import NOT_READY_KEYS
from podfit.encoding.spec import PodSpec
from podfit.scenarios.admission.job_retries import JobRetries
from podfit.scenarios.admission.mutating.injectors import INJECTION_ANNOTATIONS
from podfit.scenarios.admission.mutating.origins import Origin, Origins
from podfit.scenarios.inventory import Draft, Identity, PodRecord
from podfit.scenarios.kinds import api
from podfit.scenarios.workloads.controllers import Object, StatefulSetSpec
from podfit.scenarios.workloads.expansion import QUEUE, Part
from podfit.scenarios.workloads.reconciling import Controller, personal_draft
from podfit.scenarios.workloads.templates import BuiltTemplate, TemplateBuilder


class Replacements:
    """Gives built templates their `replacement`, and says of which there would be none."""

    def __init__(self, builder: TemplateBuilder, origins: Origins) -> None:
        self._builder = builder
        self._origins = origins
        self._jobs: dict[Identity, JobRetries] = {}
        self._specs: dict[tuple[int, int, str], api.PodSpec] = {}
        """By the ids of a pod's spec and of its template, and its namespace."""
        self._is_alike: dict[tuple[PodSpec, PodSpec], bool] = {}

    def added_to(
        self,
        built: BuiltTemplate,
        record: PodRecord,
        controller: Controller | None,
        part: Part | None,
        index: int | None,
    ) -> BuiltTemplate:
        """`record` is a pod of that template: number `index` of a part of its controller, if it has one."""
        template = built.template
        draft = built.draft
        if template.workload is None or template.daemon or template.mirror or draft.copied:
            return built
        if job := self._job_of(draft):
            if caveat_id := job.caveat_id(draft):
                template = replace(template, caveats=(*template.caveats, caveat(caveat_id, template.workload.name)))
                built = self._with_template(built, template)
            reason = job.why_not_replaced(draft)
            template = replace(template, retries=job.left, awaits_end=job.awaits_end, irreplaceable=reason)
        if not draft.admitted or record.finished:
            return self._with_template(built, template)
        origin = self._origins.of(draft)
        if controller and part and index is not None and _takes_new_revision(controller, origin, index):
            new_draft = personal_draft(controller.draft(part), part, record.name, index)
            new = self._builder.build(new_draft, record.name, controller, part, index)
            new = new._replace(template=replace(new.template, gang=template.gang, task=template.task))
            built = built._replace(for_one_pod=True)
            has_labels = set(part.template.metadata.labels.items()) <= set(template.labels)
            differs = not has_labels or set(new.template.claims) != set(template.claims)
        else:
            owner = self._origins.direct_owner(draft) if origin and origin.relation == "made from" else None
            stored = owner and (owner.replaced or owner)
            new = self._builder.readmit(built, self._before_admission(draft, origin), record.name, stored)
            differs = False
        if new.admitted.refusal and self._builder.admission.is_valid(draft.spec):
            template = replace(template, irreplaceable=f"its replacement would be refused: {new.admitted.refusal}")
        elif new.admitted.refusal:
            # No API server has stored this pod, so nothing follows from its refusing another like it.
            return self._with_template(built, template)
        if differs or not self._places_alike(template.spec, new.template.spec):
            own = replace(
                new.template,
                retries=template.retries,
                awaits_end=template.awaits_end,
                irreplaceable=template.irreplaceable,
            )
            new = self._with_template(new, own)
            built = self._with_template(built, replace(template, replacement=new.template))
        else:
            if not set(new.template.caveats) <= set(template.caveats):
                template = replace(template, caveats=tuple(dict.fromkeys(template.caveats + new.template.caveats)))
            built = self._with_template(built, template)
            new = new._replace(template=built.template)
        return built._replace(replacement=new)

    def _with_template(self, built: BuiltTemplate, template: Template) -> BuiltTemplate:
        return built if template is built.template else built._replace(template=self._builder.shared(template))

    def _job_of(self, draft: Draft) -> JobRetries | None:
        owner = self._origins.direct_owner(draft) if draft.owner and draft.owner.kind in ("Job", "CronJob") else None
        if owner is None:
            return None
        if owner.identity not in self._jobs:
            self._jobs[owner.identity] = JobRetries(owner)
        return self._jobs[owner.identity]

    def _before_admission(self, draft: Draft, origin: Origin | None) -> Draft:
        """The pod with its template's containers. It keeps the rest, which a webhook that is not known may have set."""
        template = origin.template if origin and origin.relation == "made from" else None
        key = (id(draft.spec), id(template), draft.namespace)
        if key not in self._specs:
            self._specs[key] = self._spec_before_admission(draft, template.spec if template else None)
        annotations = draft.annotations
        if template and annotations:
            # Linkerd copies its namespace's annotations to a pod.
            stated = template.metadata.annotations
            annotations = tuple(
                each for each in annotations if each[0] in stated or each[0] not in INJECTION_ANNOTATIONS
            )
        return replace(draft, spec=self._specs[key], annotations=annotations, admitted=False)

    def _spec_before_admission(self, draft: Draft, template: api.PodSpec | None) -> api.PodSpec:
        spec = draft.spec
        policy = self._builder.admission.namespaces.get(draft.namespace)
        if policy and policy.node_selector is not None:
            is_flavored = any(key == QUEUE for key, _ in draft.labels)
            selector = (
                template.node_selector if template and not is_flavored else spec.node_selector | policy.node_selector
            )
            spec = replace(spec, node_selector=selector)
        if template is None:
            return spec
        return replace(
            spec, containers=template.containers, init_containers=template.init_containers, resources=template.resources
        )

    def _places_alike(self, old: PodSpec, new: PodSpec) -> bool:
        if old is new:
            return True
        if (old, new) not in self._is_alike:
            self._is_alike[old, new] = what_filters_see(old) == what_filters_see(new)
        return self._is_alike[old, new]


def _takes_new_revision(controller: Controller, origin: Origin | None, ordinal: int) -> bool:
    """Whether a StatefulSet would replace a pod from a template other than the one that the pod was made from."""
    manifest = controller.manifest
    if manifest.identity[:2] != ("apps", "StatefulSet") or origin is None:
        return False
    strategy = manifest.read(Object[StatefulSetSpec]).spec.update_strategy
    if strategy.type == "OnDelete":
        return origin.relation != "made from" or manifest.replaced is not None
    return origin.relation in ("outdated", "mid-rollout") and ordinal >= strategy.rolling_update.partition


def what_filters_see(spec: PodSpec) -> tuple[object, ...]:
    """Without what only scores, what every pod is given, and the order of the tolerations."""
    tolerations = {each for each in spec.tolerations if each.key not in NOT_READY_KEYS}
    rest = replace(
        spec, tolerations=(), images=(), volume_images=(), scoring_requests=(0, 0), container_scoring_requests=None
    )
    return tolerations, rest
