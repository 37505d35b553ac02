"""The validations of admission policies that a live pod passes, in fields which a snapshot of it leaves out.

`snapshot` evaluates them while it has the whole pod, and keeps their digests. They then hold for its replacement.
It does the same for the rules of Kyverno and Gatekeeper, and also keeps digests of the fields that those read.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator

import msgspec

from podfit.scenarios.admission.api_requests import PASSED_VALIDATIONS, POD, ApiRequest, ShownObject, fields_of_pods
from podfit.scenarios.admission.engines.rules import EngineRule
from podfit.scenarios.admission.stored_objects import MAY_DIFFER_IN_REPLACEMENT
from podfit.scenarios.admission.validating.expressions import fields_read, on_request_alone, truth_of
from podfit.scenarios.admission.validating.policies import validations_of_pods
from podfit.scenarios.formats.decoding import Document, plain
from podfit.scenarios.inventory import Identity
from podfit.scenarios.workloads.expansion import digest

_REQUEST = {"operation": "CREATE", "kind": {"group": "", "version": "v1", "kind": "Pod"}}


class ValidationRecorder:
    def __init__(self, policies: Iterable[Document], rules: Iterable[EngineRule] = ()) -> None:
        self._rules = list(rules)
        self._expressions = sorted(
            {each for policy in policies for each in validations_of_pods(policy) if _is_lost(each)}
        )
        self._passed: dict[Hashable, str] = {}
        """By owner and labels, which the pods of one template share."""

    def annotate(self, excerpt: Document, whole: msgspec.Raw) -> None:
        """Adds the digests to a pod's excerpt. One with no owner gets none, as nothing replaces it."""
        metadata = excerpt["metadata"]
        if not ((self._expressions or self._rules) and metadata.get("ownerReferences")):
            return
        key = msgspec.json.encode([metadata.get(each) for each in ("namespace", "ownerReferences", "labels")])
        if key not in self._passed:
            self._passed[key] = self._digests(plain(whole))
        if self._passed[key]:
            metadata.setdefault("annotations", {})[PASSED_VALIDATIONS] = self._passed[key]

    def _digests(self, pod: Document) -> str:
        pod["spec"].pop("ephemeralContainers", None)  # No pod is created with any.
        request = _REQUEST | {"namespace": pod["metadata"].get("namespace", "")}
        values = {"object": pod, "oldObject": None, "request": request}
        passed = [digest(each) for each in self._expressions if truth_of(each, values)]
        return ",".join((*passed, *self._digests_for_engines(pod)))

    def _digests_for_engines(self, pod: Document) -> Iterator[str]:
        metadata = pod["metadata"]
        shown = ShownObject(pod, lambda _: True)
        identity = Identity(*POD, metadata.get("namespace", ""), metadata.get("name", ""))
        request = ApiRequest(identity, metadata.get("labels") or {}, {}, lambda: shown)
        for rule in self._rules:
            if rule.reads.needs_whole_pods:
                yield rule.reads.fingerprint(pod)
            if rule.reads.can_be_recorded and rule.holds(request):
                yield rule.digest


def _is_lost(expression: str) -> bool:
    """Whether only the whole pod gives it a value, and that value is its replacement's too."""
    fields = fields_read(expression)
    if fields <= fields_of_pods() and not {"ports", "name"} <= fields:
        return False
    is_about_pods = truth_of(on_request_alone(expression), {"request": _REQUEST}) is None
    return is_about_pods and fields.isdisjoint(MAY_DIFFER_IN_REPLACEMENT)
