"""The running pods that a rule is known to let through, and what they have in the fields that it reads."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping

from msgspec.structs import replace

from podfit.scenarios.admission.ages import is_newer
from podfit.scenarios.admission.api_requests import ApiRequest, PodToAdmit, passed_by, request_for_pod
from podfit.scenarios.admission.engines.audits import Finding
from podfit.scenarios.admission.engines.rules import EngineRule
from podfit.scenarios.admission.mutating.additions import Additions
from podfit.scenarios.admission.observations import Observations
from podfit.scenarios.admission.pods import Admission
from podfit.scenarios.admission.security.admission import shows_security_contexts
from podfit.scenarios.inventory import Draft, Manifest


class PassedPods:
    """Finds the running pods that a rule has passed. `is_called` says whether a rule's webhook gets a request."""

    def __init__(
        self,
        observations: Observations,
        namespace_labels: Mapping[str, Mapping[str, str]],
        is_called: Callable[[EngineRule, ApiRequest], bool],
    ) -> None:
        self._observations = observations
        self._namespace_labels = namespace_labels
        self._is_called = is_called
        self._plain_admission = Admission(())
        self._requests: dict[int, list[ApiRequest]] = {}
        self._fingerprints: dict[tuple[EngineRule, str], frozenset[str]] = {}

    def finding(self, rule: EngineRule, pod: Additions) -> bool | None:
        """Whether the engine's audit has passed a pod; None if it says nothing of it."""
        if not rule.is_live:
            return None
        found = self._findings(rule, pod)
        if "fail" in found:
            return False
        return True if found or rule.is_fully_audited else None

    def _findings(self, rule: EngineRule, pod: Additions) -> set[Finding]:
        of_drafts = (self._observations.audits.get(each, {}) for each in pod.drafts)
        return {each[rule.name] for each in of_drafts if rule.name in each}

    def lets_through(self, rule: EngineRule, pod: Additions) -> bool:
        """Whether a snapshot or the audit has found a pod to meet the rule, or else the pod was created under it."""
        finding = self.finding(rule, pod)
        if finding is not None:
            return finding
        return is_newer(pod.draft, rule.changed_at) or rule.digest in passed_by(pod.draft)

    def passed(self, rule: EngineRule, pods: Iterable[Additions]) -> list[Additions]:
        """Those of the pods that the rule applies to, and lets through."""
        requests = ((pod, self._requests_of(pod)[0]) for pod in pods if self.lets_through(rule, pod))
        return [pod for pod, each in requests if rule.applies(each) is not False and self._is_called(rule, each)]

    def fingerprints_of(
        self, rule: EngineRule, pods: Iterable[Additions], ignored: Collection[str] = ()
    ) -> frozenset[str]:
        """What the rule reads of the pods and of their templates, as digests, in the fields not `ignored`."""
        fingerprints: set[str] = set()
        for pod in pods:
            fingerprints |= passed_by(pod.draft)
            for request in self._requests_of(pod):
                if ignored or rule.reads.is_shown_by(request):
                    fingerprints.add(rule.reads.fingerprint(request.shown.document, ignored))
        return frozenset(fingerprints)

    def fingerprints_near(self, rule: EngineRule, namespace: str) -> Iterator[frozenset[str]]:
        """The fingerprints of the pods that the rule has passed in that namespace, and in each that it treats alike."""
        if rule.reads.differs_by_workload:
            return
        yield self._fingerprints_in(rule, namespace)
        if rule.is_same_everywhere:
            yield from (
                self._fingerprints_in(rule, each) for each in self._observations.namespaces if each != "kube-system"
            )

    def mended_in(self, rule: EngineRule, namespace: str) -> list[Additions]:
        """The running pods of a namespace that meet the rule, whether or not their templates do."""
        return [pod for pod in self._observations.pods_in(namespace) if rule.verdict(self._requests_of(pod)[0])]

    def _fingerprints_in(self, rule: EngineRule, namespace: str) -> frozenset[str]:
        if (rule, namespace) not in self._fingerprints:
            # An exception for one workload does not hold for the next.
            judged = (pod for pod in self._observations.pods_in(namespace) if "skip" not in self._findings(rule, pod))
            self._fingerprints[rule, namespace] = self.fingerprints_of(rule, self.passed(rule, judged))
        return self._fingerprints[rule, namespace]

    def _requests_of(self, pod: Additions) -> list[ApiRequest]:
        """The request for the pod as it is and, if its template is known, those before any webhook changed it."""
        if id(pod) not in self._requests:
            requests = [self._request(pod.draft, None)]
            if pod.origin and pod.is_exact:
                template = pod.origin.template
                before = replace(pod.draft, spec=template.spec, labels=tuple(template.metadata.labels.items()))
                requests += (self._request(each, pod.origin.owner) for each in (pod.draft, before))
            self._requests[id(pod)] = requests
        return self._requests[id(pod)]

    def _request(self, draft: Draft, owner: Manifest | None) -> ApiRequest:
        admitted = self._plain_admission.admit(draft.spec, draft.namespace, done=True)
        workload = (draft.owner.kind, draft.owner.name) if draft.owner else None
        pod = PodToAdmit(draft, draft.spec, admitted, workload, owner, shows_security_contexts(draft, None))
        name = f"{draft.owner.name}-0" if draft.owner else ""
        request = request_for_pod(pod, name, self._namespace_labels[draft.namespace])
        return dataclasses.replace(request, passed=passed_by(draft))
