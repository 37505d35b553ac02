"""Whether the rules of Kyverno and Gatekeeper may refuse an object.

No verdict of theirs is a certain refusal: an engine's own settings and exceptions may exempt any object.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from podfit.scenarios.admission.api_requests import ApiRequest, request_for_object, request_for_template
from podfit.scenarios.admission.engines import gatekeeper, kyverno
from podfit.scenarios.admission.engines.passed_pods import PassedPods
from podfit.scenarios.admission.engines.rules import EngineRule
from podfit.scenarios.admission.installed_webhooks import Webhook
from podfit.scenarios.admission.mutating.additions import Additions
from podfit.scenarios.admission.observations import Observations
from podfit.scenarios.inventory import Manifest
from podfit.scenarios.kinds.known import CONSTRAINTS, KYVERNO_POLICIES, is_of_engine

SPARED_BY_DEFAULT = ("kube-system", "kube-public", "kube-node-lease", "kyverno", "gatekeeper-system")
"""The namespaces that the engines leave alone as they are usually installed."""
_WEBHOOKS = (*kyverno.WEBHOOK_OF_KIND.values(), gatekeeper.WEBHOOK)


class PodRequest(NamedTuple):
    """The request for a new pod or a replacement, with the running pods that may speak for it."""

    request: ApiRequest
    without_sidecars: ApiRequest
    """The input may have all of a pod's template, but never all of an injected container."""
    siblings: Sequence[Additions]
    """The running pods of its workload."""
    keeps_template: bool
    """It has the template of its siblings, so it is as they are in any field that the input lacks."""
    equal_siblings: Sequence[Additions]
    """The siblings that it is known to equal, but for what admission sets anew."""


def engine_rules(manifests: Sequence[Manifest]) -> list[EngineRule]:
    return [*kyverno.kyverno_rules(manifests), *gatekeeper.gatekeeper_rules(manifests)]


class Engines:
    """The enforced rules of a cluster's policy engines; false if there are none. `webhooks` are the validating ones."""

    def __init__(
        self,
        manifests: Sequence[Manifest],
        webhooks: Sequence[Webhook],
        observations: Observations,
        namespace_labels: Mapping[str, Mapping[str, str]],
    ) -> None:
        own = [each for each in manifests if is_of_engine(*each.identity[:2])]
        self._rules = engine_rules(own)
        self._manifests = manifests
        self._audits = observations.audits
        self._namespace_labels = namespace_labels
        self._webhooks = {start: [each for each in webhooks if each.name.startswith(start)] for start in _WEBHOOKS}
        self._passed_pods = PassedPods(observations, namespace_labels, self._is_called)
        live = [each.identity for each in own if each.live or each.replaced]
        self._dumped = {kyverno.WEBHOOK_OF_KIND[each.kind] for each in live if each[:2] in KYVERNO_POLICIES}
        self._dumped.update(gatekeeper.WEBHOOK for each in live if each.group == CONSTRAINTS)

    def __bool__(self) -> bool:
        return bool(self._rules)

    def has_rules_of(self, webhook: Webhook) -> bool:
        """Whether all that a webhook enforces is in the input. A dump with some rules of a kind has them all."""
        start = next((each for each in _WEBHOOKS if webhook.name.startswith(each)), None)
        return start is not None and (start in self._dumped if webhook.rules_listed is None else webhook.rules_listed)

    def doubt_about_pod(self, pod: PodRequest) -> str:
        """Why some rule may refuse the pod; empty if none may."""
        return next(filter(None, (self._doubt_about_pod(rule, pod) for rule in self._applying_to(pod.request))), "")

    def doubt_about_template(self, workload: Manifest, pod: ApiRequest) -> str:
        """Why Kyverno may refuse a workload, whose template it judges like a pod, before any LimitRange acts."""
        for rule in self._applying_to(pod):
            if workload.kind in rule.judged_templates and rule.holds(request_for_template(workload, pod)) is False:
                old = workload.replaced if rule.allows_old_faults else None
                if old is None or rule.holds(request_for_template(old, pod)) is not False:
                    return f"the template of its {workload.kind} breaks {rule.name}"
        return ""

    def doubt_about_object(self, request: ApiRequest, old: Manifest | None, *, is_workload: bool) -> str:
        """Why some rule may refuse an object that is applied over `old`. Only a workload is compared with others."""
        for rule in self._applying_to(request):
            verdict = rule.verdict(request)
            if verdict is False and not (rule.allows_old_faults and old and self._broke(rule, old)):
                return f"it breaks {rule.name}"
            if verdict is None and is_workload and not self._has_passed_its_like(rule, request, old):
                return f"{rule.name} has passed no {request.identity.kind} that is the same in what it reads"
        return ""

    def unevaluated(self, request: ApiRequest) -> list[str]:
        """The names of the rules that may apply to a request, and give no verdict."""
        return [rule.name for rule in self._applying_to(request) if rule.verdict(request) is None]

    def _applying_to(self, request: ApiRequest) -> Iterator[EngineRule]:
        return (each for each in self._rules if each.applies(request) is not False and self._is_called(each, request))

    def _is_called(self, rule: EngineRule, request: ApiRequest) -> bool:
        if webhooks := self._webhooks[rule.webhook]:
            return any(each.is_called_for(request) is not False for each in webhooks)
        return request.identity.namespace not in SPARED_BY_DEFAULT

    def _doubt_about_pod(self, rule: EngineRule, pod: PodRequest) -> str:
        """Why the rule may refuse the pod; empty if it is known to pass.

        That is shown by an equal running pod, by evaluating the rule, or by a pod that it has passed and that is the
        same in the fields which it reads.
        """
        equals = pod.equal_siblings if rule.reads.is_same_for_replacement else ()
        if any(self._passed_pods.lets_through(rule, each) for each in equals):
            return ""
        request = pod.request
        namespace = request.identity.namespace
        verdict = rule.verdict(request)
        if verdict:
            return ""
        if pod.keeps_template and any(self._passed_pods.finding(rule, each) is False for each in pod.siblings):
            return f"the engine's audit lists it under {rule.name}"
        siblings = self._passed_pods.passed(rule, pod.siblings)
        if verdict is None and not rule.reads.is_shown_by(request):
            if pod.keeps_template:
                return self._doubt_in_shown_fields(rule, request, siblings)
            request = pod.without_sidecars
            if (verdict := rule.verdict(request)) and (siblings or self._passed_pods.mended_in(rule, namespace)):
                return ""
            if verdict is not False and not rule.reads.is_shown_by(request):
                return f"the input lacks a field that {rule.name} reads"
        fingerprint = rule.reads.fingerprint(request.shown.document)
        if fingerprint in self._passed_pods.fingerprints_of(rule, siblings):
            return ""
        if verdict is False:
            mended = self._passed_pods.mended_in(rule, namespace)
            return "" if fingerprint in self._passed_pods.fingerprints_of(rule, mended) else f"it breaks {rule.name}"
        if any(fingerprint in each for each in self._passed_pods.fingerprints_near(rule, namespace)):
            return ""
        return f"{rule.name} is not known to have passed a pod that is the same in what it reads"

    def _doubt_in_shown_fields(self, rule: EngineRule, request: ApiRequest, siblings: Sequence[Additions]) -> str:
        """Compares a pod with running ones of the same template, in only the fields that the input shows."""
        document, shows = request.shown
        # A snapshot lacks the names of ports, so no name is compared.
        hidden = {"name", *(each for each in rule.reads.pod_fields if not shows(frozenset([each])))}
        if rule.reads.fingerprint(document, hidden) in self._passed_pods.fingerprints_of(rule, siblings, hidden):
            return ""
        return f"{rule.name} is not known to have passed its workload's pods"

    def _stored_request(self, stored: Manifest) -> ApiRequest:
        return request_for_object(stored, None, self._namespace_labels[stored.namespace])

    def _broke(self, rule: EngineRule, stored: Manifest) -> bool:
        return rule.holds(self._stored_request(stored)) is False

    def _has_passed_its_like(self, rule: EngineRule, request: ApiRequest, old: Manifest | None) -> bool:
        """Whether the rule has passed `old`, or a live object of its kind and namespace, with the same fingerprint."""
        fingerprint = rule.reads.fingerprint(request.shown.document)
        others = (each.replaced or each for each in self._manifests if each.identity[:3] == request.identity[:3])
        neighbours = () if rule.reads.differs_by_workload else (each for each in others if each.live)
        for stored in (*filter(None, [old]), *neighbours):
            finding = self._audits.get((stored.kind, stored.key), {}).get(rule.name)
            is_audit_clean = finding == "pass" or (finding == "skip" and stored is old)
            is_passed = rule.is_live and (is_audit_clean if finding else rule.is_fully_audited)
            if is_passed or (stored is old and rule.allows_old_faults):
                other = self._stored_request(stored)
                is_whole = not rule.reads.needs_whole_pods or rule.reads.is_shown_by(other)
                if (
                    is_whole
                    and rule.applies(other) is not False
                    and rule.reads.fingerprint(other.shown.document) == fingerprint
                ):
                    return True
        return False
