"""The last step of admission: policies and webhooks that change nothing, and may refuse."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from podfit.encoding.caveats import Caveat, caveat
from podfit.encoding.spec import NAMESPACE_NAME, Labels
from podfit.scenarios.admission.api_requests import (
    ApiRequest,
    PodToAdmit,
    passed_by,
    request_for_job,
    request_for_labels,
    request_for_object,
    request_for_pod,
)
from podfit.scenarios.admission.engines.judging import SPARED_BY_DEFAULT, Engines, PodRequest
from podfit.scenarios.admission.installed_webhooks import Webhook, installed_webhooks
from podfit.scenarios.admission.mutating.additions import Additions
from podfit.scenarios.admission.mutating.unseen_webhooks import LaterMutators
from podfit.scenarios.admission.observations import Observations
from podfit.scenarios.admission.pods import AdmittedPod
from podfit.scenarios.admission.validating.policies import Policies
from podfit.scenarios.admission.validating.precedents import Precedents
from podfit.scenarios.admission.validation import Objection
from podfit.scenarios.inventory import Draft, Identity, Manifest
from podfit.scenarios.workloads.drafts import without_plain_volumes
from podfit.scenarios.workloads.ownership import is_workload
from podfit.scenarios.workloads.template_digests import field_at, is_same_template, pod_template

_ANY_VALIDATOR = "any webhook or policy that the input lacks"


class _NamespaceLabels(dict[str, dict[str, str]]):
    """A namespace that is not in the input has only the label that the API server gives to all."""

    def __missing__(self, name: str) -> dict[str, str]:
        return {NAMESPACE_NAME: name}


class Validators:
    """A cluster's validating policies, policy engines and webhooks.

    It is false if it has nothing to say of any pod, so that callers can skip this step.
    """

    def __init__(self, manifests: Sequence[Manifest], observations: Observations) -> None:
        self._policies = Policies(manifests)
        opaque = [each for each in installed_webhooks(manifests) if each.is_opaque]
        self._mutating = [each for each in opaque if each.mutates]
        self._labels = _NamespaceLabels(
            (each.name, each.metadata.labels | {NAMESPACE_NAME: each.name})
            for each in manifests
            if each.kind == "Namespace" and not each.identity.group
        )
        validating = [each for each in opaque if not each.mutates]
        self._engines = Engines(manifests, validating, observations, self._labels)
        self._validating = [each for each in validating if not self._engines.has_rules_of(each)]
        """Those whose rules are not in the input."""
        self._observations = observations
        self._later_mutators = LaterMutators(self._mutating, observations, self._labels)
        self._precedents = Precedents(observations, self._labels)
        self._to_workloads: dict[Identity, tuple[ApiRequest, Objection | None]] = {}

    def __bool__(self) -> bool:
        unsaved_engine = self._observations.server.unsaved_engine
        return bool(self._policies or self._engines or self._validating or self._later_mutators or unsaved_engine)

    def objection_to_object(self, new: Manifest, old: Manifest | None) -> Objection | None:
        """Why a policy may refuse a manifest that is applied over `old`; None if none may."""
        request = request_for_object(new, old, self._labels[new.namespace])
        if (objection := self._objection_to(request)) or is_workload(new):
            return objection  # The engines' doubts about a workload are those of its pods.
        doubt = self._engines.doubt_about_object(request, old, is_workload=False)
        return Objection(doubt, is_certain=False) if doubt else None

    def unread_for_object(self, new: Manifest, old: Manifest | None) -> list[str]:
        """The webhooks that are called for a manifest and whose rules are not known, and the rules with no verdict."""
        if self._observations.server.lacks_webhooks:
            return [_ANY_VALIDATOR]
        request = request_for_object(new, old, self._labels[new.namespace])
        if not is_workload(new):
            return self._called_for([request]) + self._engines.unevaluated(request)
        pod = request_for_labels(new.namespace, _labels_of_pods(new), self._labels[new.namespace])
        return self._called_for([request, pod])

    def unread_for_pod(self, draft: Draft, workload: tuple[str, str] | None, owner: Manifest | None) -> tuple[str, ...]:
        """The webhooks of unknown rules that are called for a new pod or its new owner.

        There are none for a pod that repeats the running ones of its workload, which they have passed.
        """
        lacks_webhooks = self._observations.server.lacks_webhooks
        if not (lacks_webhooks or self._validating):
            return ()
        if self._repeats_running_pods(workload, owner):
            return ()
        if lacks_webhooks:
            return (_ANY_VALIDATOR,)
        requests = [request_for_labels(draft.namespace, draft.labels, self._labels[draft.namespace])]
        if owner and not (owner.live or owner.made):
            requests.append(self._applying(owner)[0])
        return tuple(self._called_for(requests))

    def _repeats_running_pods(self, workload: tuple[str, str] | None, owner: Manifest | None) -> bool:
        return workload in self._observations.workloads and _is_as_stored(owner)

    def _called_for(self, requests: Sequence[ApiRequest]) -> list[str]:
        """The names of the webhooks of unknown rules that may be called for any of the requests."""
        return [
            webhook.name
            for webhook in self._validating
            if any(webhook.is_called_for(each) is not False for each in requests)
        ]

    def judged(self, pod: PodToAdmit, name: str, *, is_running: bool) -> AdmittedPod:
        """What admission makes of a pod named `namespace/name`, with any refusal and caveats of this step.

        One that `is_running` is the replacement of a pod just like it, which every webhook that is older has passed.
        """
        admitted = pod.admitted
        if admitted.refusal or pod.draft.row:
            return admitted
        if later := self._later_mutators.caveats_of(pod):
            admitted = admitted._replace(caveats=(*admitted.caveats, *later))
        engine = self._observations.server.unsaved_engine
        if engine and pod.draft.namespace not in SPARED_BY_DEFAULT:
            unsaved = caveat("policy-engine", f"any workload ({engine} runs, and its rules need a new snapshot)")
            admitted = admitted._replace(caveats=(*admitted.caveats, unsaved))
        webhooks = [each for each in self._validating if not is_running or self._precedents.predates(each, pod)]
        if not (webhooks or self._policies or self._engines):
            return admitted
        if is_running and pod.owner and self._may_be_changed(pod, name):
            pod = pod._replace(owner=None)  # Its template is then not what a policy sees.
        request = request_for_pod(pod, name.rpartition("/")[2], self._labels[pod.draft.namespace])
        if is_running:
            request = replace(request, passed=passed_by(pod.draft))
        requests = [request]
        objections = [self._objection_to(request, may_change=not is_running)]
        if not is_running and pod.owner and not (pod.owner.live or pod.owner.made):
            of_workload, objection = self._applying(pod.owner)
            requests.append(of_workload)
            objections.append(objection and objection._replace(reason=f"its {pod.owner.kind}: {objection.reason}"))
            if pod.owner.kind == "CronJob":
                requests.append(request_for_job(pod.owner, self._labels[pod.draft.namespace]))
                objection = self._objection_to(requests[-1])
                objections.append(objection and objection._replace(reason=f"its Job: {objection.reason}"))
        found = [each for each in objections if each]
        if refusal := next((each.reason for each in found if each.is_certain), ""):
            return admitted._replace(refusal=refusal)
        subject = pod.workload[1] if pod.workload else name
        caveats = [caveat("admission-policy", f"{subject} ({each.reason})") for each in found]
        caveats += self._caveats_of_webhooks(webhooks, pod, subject, requests)
        if self._engines and (doubt := next(filter(None, self._doubts_of_engines(pod, requests, is_running)), "")):
            caveats.append(caveat("policy-engine", f"{subject} ({doubt})"))
        if self._engines and not (is_running or self._repeats_running_pods(pod.workload, pod.owner)):
            unevaluated = dict.fromkeys(rule for each in requests for rule in self._engines.unevaluated(each))
            admitted = admitted._replace(unevaluated_rules=tuple(unevaluated))
        return admitted._replace(caveats=(*admitted.caveats, *caveats)) if caveats else admitted

    def _may_be_changed(self, pod: PodToAdmit, name: str) -> bool:
        request = request_for_pod(pod, name, self._labels[pod.draft.namespace])
        return any(each.is_called_for(request) is not False for each in self._mutating)

    def _applying(self, workload: Manifest) -> tuple[ApiRequest, Objection | None]:
        if workload.identity not in self._to_workloads:
            request = request_for_object(workload, workload.replaced, self._labels[workload.namespace])
            self._to_workloads[workload.identity] = request, self._objection_to(request)
        return self._to_workloads[workload.identity]

    def _objection_to(self, request: ApiRequest, *, may_change: bool = True) -> Objection | None:
        """A denial is not certain if an unknown webhook `may_change` the object first."""
        objection = self._policies.objection_to(request)
        if objection and objection.is_certain and may_change:
            for webhook in self._mutating:
                if webhook.is_called_for(request) is not False:
                    return Objection(f"unless {webhook.name} mends it, {objection.reason}", is_certain=False)
        return objection

    def _doubts_of_engines(self, pod: PodToAdmit, requests: Sequence[ApiRequest], is_running: bool) -> Iterator[str]:
        """`requests` are for the pod and then, if they are new too, for its workload and that one's Job."""
        request, *of_owners = requests
        observed = self._observations.workloads.get(pod.workload) if pod.workload else None
        names = {each.name for each in pod.draft.spec.all_containers}
        needs = [each for each in pod.admitted.needs if each.name in names]
        alone = pod._replace(spec=pod.draft.spec, admitted=pod.admitted._replace(needs=needs))
        keeps_template = observed is not None and (is_running or _is_as_stored(pod.owner))
        siblings = observed.pods if observed else ()
        yield self._engines.doubt_about_pod(
            PodRequest(
                request,
                request_for_pod(alone, request.identity.name, request.namespace_labels),
                siblings,
                keeps_template,
                [each for each in siblings if keeps_template and _is_made_like(each, pod.draft)],
            )
        )
        if pod.owner and of_owners:
            yield self._engines.doubt_about_template(pod.owner, request)
            yield self._engines.doubt_about_object(of_owners[0], pod.owner.replaced, is_workload=True)
            yield from (self._engines.doubt_about_object(each, None, is_workload=True) for each in of_owners[1:])

    def _caveats_of_webhooks(
        self, webhooks: Sequence[Webhook], pod: PodToAdmit, subject: str, requests: Sequence[ApiRequest]
    ) -> Iterator[Caveat]:
        for webhook in webhooks:
            is_called = any(webhook.is_called_for(each) is not False for each in requests)
            if is_called and (doubt := self._precedents.doubt(webhook, pod)):
                yield caveat("validating-webhook", f"{subject} ({webhook.name}: {doubt})")


def _is_made_like(running: Additions, draft: Draft) -> bool:
    """Whether a running pod is of that draft, or was made from a template that equals it."""
    if draft.admitted:
        return draft in running.drafts
    template = running.origin.template if running.origin and running.is_exact else None
    if template is None or not template.metadata.labels.items() <= set(draft.labels):
        return False
    return without_plain_volumes(template.spec) == without_plain_volumes(draft.spec)


def _is_as_stored(workload: Manifest | None) -> bool:
    """Whether a pod's owner has the template that it has in the cluster. One that is not in the input does."""
    if workload is None or workload.live or workload.made:
        return True
    return workload.replaced is not None and is_same_template(workload, workload.replaced)


def _labels_of_pods(workload: Manifest) -> Labels:
    labels = field_at(pod_template(workload.document()), "metadata", "labels")
    return tuple(labels.items()) if isinstance(labels, dict) else ()
