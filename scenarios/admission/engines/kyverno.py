"""The rules of Kyverno's ClusterPolicies, Policies and ValidatingPolicies that are enforced."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import msgspec
from msgspec import field
from msgspec.structs import replace

from podfit.encoding.errors import InputError
from podfit.encoding.unknowns import negated, of_all, of_any
from podfit.scenarios.admission.ages import changed_at
from podfit.scenarios.admission.api_requests import ApiRequest
from podfit.scenarios.admission.engines.conditions import Conditions
from podfit.scenarios.admission.engines.fields_read import FieldsRead
from podfit.scenarios.admission.engines.kyverno_match import ResourceMatch, namespace_of, selects
from podfit.scenarios.admission.engines.patterns import has_variables, matches_any
from podfit.scenarios.admission.engines.redaction import redacted
from podfit.scenarios.admission.engines.rules import EngineRule, Test, expressions_test, not_evaluated, stored_version
from podfit.scenarios.admission.engines.wildcards import is_like_any
from podfit.scenarios.admission.matching import Expression
from podfit.scenarios.admission.security.standards import standard_named
from podfit.scenarios.admission.validating.expressions import written_out
from podfit.scenarios.admission.validating.policies import PolicySpec
from podfit.scenarios.formats.decoding import Unchecked, convert, located
from podfit.scenarios.inventory import Manifest
from podfit.scenarios.kinds import api
from podfit.scenarios.kinds.known import KYVERNO_POLICIES
from podfit.scenarios.workloads.template_digests import field_at, pod_template

AUTOGEN_CONTROLLERS = "pod-policies.kyverno.io/autogen-controllers"
WEBHOOK_OF_KIND = {
    "ClusterPolicy": "validate.kyverno.svc",
    "Policy": "validate.kyverno.svc",
    "ValidatingPolicy": "vpol.validate.kyverno.svc",
    "NamespacedValidatingPolicy": "nvpol.validate.kyverno.svc",
}
_CONTROLLERS = ("DaemonSet", "Deployment", "Job", "StatefulSet", "ReplicaSet", "ReplicationController", "CronJob")
_IMAGE_FIELDS = " containers initContainers image"
_SECURITY_FIELDS = """ containers initContainers securityContext hostNetwork hostPID hostIPC hostUsers volumes hostPath
    ports hostPort privileged capabilities add drop runAsNonRoot runAsUser allowPrivilegeEscalation seccompProfile
    appArmorProfile seLinuxOptions type procMount sysctls"""


class _Override(Unchecked):
    action: str = ""
    namespaces: tuple[str, ...] = ()
    namespace_selector: api.LabelSelector | None = None

    def takes(self, request: ApiRequest) -> bool:
        is_named = not self.namespaces or is_like_any(namespace_of(request), self.namespaces)
        return is_named and selects(self.namespace_selector, request.namespace_labels)


class _PodSecurity(Unchecked):
    level: str = ""
    version: str = ""
    exclude: tuple[Any, ...] = ()


class _Cel(Unchecked):
    expressions: tuple[Expression, ...] = ()
    variables: tuple[Expression, ...] = ()


class _Validation(Unchecked):
    failure_action: str = ""
    failure_action_overrides: tuple[_Override, ...] = ()
    allow_existing_violations: bool = True
    pattern: Any = None
    any_pattern: tuple[Any, ...] = ()
    deny: Any = None
    foreach: Any = None
    pod_security: _PodSecurity | None = None
    cel: _Cel | None = None


class _ImageVerification(Unchecked):
    failure_action: str = ""
    image_references: tuple[str, ...] = ()


class _KyvernoRule(Unchecked):
    name: str = ""
    match: ResourceMatch = field(default_factory=ResourceMatch)
    exclude: ResourceMatch = field(default_factory=ResourceMatch)
    context: Any = None
    preconditions: Any = None
    cel_preconditions: tuple[Expression, ...] = ()
    validate: _Validation | None = None
    verify_images: tuple[_ImageVerification, ...] = ()

    def __post_init__(self) -> None:
        if not (self.validate or self.verify_images):
            # It refuses nothing, and its variables may hold what it writes into a Secret.
            self.context = self.preconditions = None


class _RulesSpec(Unchecked):
    rules: tuple[_KyvernoRule, ...] = ()
    validation_failure_action: str = "Audit"
    validation_failure_action_overrides: tuple[_Override, ...] = ()
    admission: bool = True


class RulesPolicy(Unchecked):
    """A ClusterPolicy or a Policy."""

    spec: _RulesSpec = field(default_factory=_RulesSpec)


class _Switch(Unchecked):
    enabled: bool = True


class _Evaluation(Unchecked):
    mode: str = "Kubernetes"
    admission: _Switch = field(default_factory=_Switch)


class _CelPolicySpec(PolicySpec):
    validation_actions: tuple[str, ...] = ()
    evaluation: _Evaluation = field(default_factory=_Evaluation)


class CelPolicy(Unchecked):
    """A ValidatingPolicy or a NamespacedValidatingPolicy."""

    spec: _CelPolicySpec = field(default_factory=_CelPolicySpec)


def kyverno_rules(manifests: Sequence[Manifest]) -> Iterator[EngineRule]:
    for manifest in manifests:
        if manifest.identity[:2] in KYVERNO_POLICIES:
            with located(manifest.place):
                yield from _of_rules(manifest) if manifest.identity.group == "kyverno.io" else _of_cel(manifest)


def _text(value: Any) -> str:
    """A part of a policy in JSON, the same whether it comes from a manifest or from a snapshot."""
    return msgspec.json.encode(redacted(value), order="sorted").decode()


def _of_cel(manifest: Manifest) -> Iterator[EngineRule]:
    spec = manifest.read(CelPolicy).spec
    is_enforced = "Deny" in (spec.validation_actions or ["Deny"])
    if is_enforced and spec.evaluation.admission.enabled and spec.evaluation.mode == "Kubernetes":
        stored = stored_version(manifest, CelPolicy)
        match = spec.match()
        validations = [each.expression for each in spec.written_validations()]
        yield EngineRule(
            manifest.key,
            WEBHOOK_OF_KIND[manifest.kind],
            lambda request: manifest.namespace in ("", request.identity.namespace) and match.takes(request),
            expressions_test(spec.written_conditions(), validations),
            FieldsRead(" ".join((*spec.written_conditions(), *validations))),
            changed_at(stored),
            is_live=stored.live,
        )


def _of_rules(manifest: Manifest) -> Iterator[EngineRule]:
    spec = manifest.read(RulesPolicy).spec
    if not spec.admission:
        return
    controllers = manifest.metadata.annotations.get(AUTOGEN_CONTROLLERS, ",".join(_CONTROLLERS)).split(",")
    is_extended = all(rule.match.is_for_any_owner and rule.exclude.is_for_any_owner for rule in spec.rules)
    stored = stored_version(manifest, RulesPolicy)
    for rule in spec.rules:
        actions = _actions(spec, rule)
        if (rule.validate or rule.verify_images) and any(map(_enforces, actions)):
            yield EngineRule(
                f"{manifest.key}/{rule.name}",
                WEBHOOK_OF_KIND[manifest.kind],
                partial(_applies, manifest.namespace, rule, actions),
                _test(rule),
                _fields_read(rule),
                changed_at(stored),
                is_live=stored.live,
                judged_templates=controllers if is_extended else (),
                allows_old_faults=rule.validate is not None and rule.validate.allow_existing_violations,
            )


def _actions(spec: _RulesSpec, rule: _KyvernoRule) -> list[_Override]:
    """Whether the rule audits or enforces: the first of these that takes a request decides, and the last takes all."""
    validation = rule.validate or _Validation()
    named = (validation.failure_action, *(each.failure_action for each in rule.verify_images))
    stated = [_Override(each) for each in named if each]
    if stated:
        return [*validation.failure_action_overrides, max(stated, key=_enforces)]
    of_policy = (*spec.validation_failure_action_overrides, _Override(spec.validation_failure_action))
    return [*validation.failure_action_overrides, *of_policy]


def _enforces(action: _Override) -> bool:
    return action.action.lower() == "enforce"


def _applies(namespace: str, rule: _KyvernoRule, actions: Sequence[_Override], request: ApiRequest) -> bool | None:
    if namespace not in ("", request.identity.namespace) or (matches := rule.match.takes(request)) is False:
        return False
    is_enforced = _enforces(next(each for each in actions if each.takes(request)))
    return is_enforced and of_all((matches, negated(rule.exclude.takes(request))))


def _fields_read(rule: _KyvernoRule) -> FieldsRead:
    validation = replace(rule.validate or _Validation(), failure_action="", failure_action_overrides=())
    if security := validation.pod_security:
        text = _text([rule.preconditions, security.exclude]) + _SECURITY_FIELDS + (" image" if security.exclude else "")
        return FieldsRead(f"{security.level} {security.version} {text}")
    text = _text([rule.context, rule.preconditions, rule.cel_preconditions, validation])
    verifies_images = bool(rule.verify_images) or '"imageRegistry"' in text
    # Kyverno's variable `images` has those of all containers.
    if verifies_images or "images." in text:
        text += _IMAGE_FIELDS
    return FieldsRead(text, verifies_images=verifies_images)


def _test(rule: _KyvernoRule) -> Test:
    """Whether an object meets the rule, as any does that does not meet its preconditions."""
    test = _test_without_preconditions(rule)
    if not rule.preconditions:
        return test
    are_met = partial(Conditions(_text(rule.preconditions)).are_met, rule.preconditions)
    return lambda request: of_any([test(request), negated(are_met(request))])


def _test_without_preconditions(rule: _KyvernoRule) -> Test:
    validation = rule.validate
    if validation is None:
        return partial(_has_no_image_to_verify, rule.verify_images)
    if validation.pod_security:
        return partial(_meets_standard, validation.pod_security)
    if validation.cel:
        spec = PolicySpec(variables=validation.cel.variables, validations=validation.cel.expressions)
        conditions = [written_out(each.expression, {}) for each in rule.cel_preconditions]
        return expressions_test(conditions, [each.expression for each in spec.written_validations()])
    patterns = validation.any_pattern if validation.pattern is None else (validation.pattern,)
    if validation.deny is not None or not patterns:
        given = {"deny": validation.deny, "foreach": validation.foreach}
        return partial(Conditions(_text(given)).is_valid, given)
    return (
        not_evaluated if has_variables(patterns) else partial(_matches_a_pattern, patterns, FieldsRead(_text(patterns)))
    )


def _matches_a_pattern(patterns: Sequence[Any], reads: FieldsRead, request: ApiRequest) -> bool | None:
    return matches_any(request.shown.document, patterns) if reads.is_shown_by(request) else None


def _pod_of(request: ApiRequest, *fields: str) -> api.PodTemplate | None:
    """The pod or the workload's template; None if there is none, or if the input does not show those fields of it."""
    document, shows = request.shown
    pod = document if request.identity.kind == "Pod" else pod_template(document)
    if not pod or not shows(frozenset(fields)):
        return None
    given = {"metadata": {"annotations": field_at(pod, "metadata", "annotations")}, "spec": field_at(pod, "spec")}
    try:
        return convert(given, api.PodTemplate)
    except InputError:
        return None


def _meets_standard(given: _PodSecurity, request: ApiRequest) -> bool | None:
    if (standard := standard_named(given.level, given.version)) is None:
        return True
    if (pod := _pod_of(request, "securityContext")) is None:
        return None
    if standard.forbidden(pod.spec, pod.metadata.annotations) or standard.missing(pod.spec):
        return None if given.exclude else False
    return True


def _has_no_image_to_verify(verifications: Sequence[_ImageVerification], request: ApiRequest) -> bool | None:
    if (pod := _pod_of(request, "image")) is None:
        return None
    references = [reference for each in verifications for reference in each.image_references or ["*"]]
    names = [f"{registry}{each.image}" for each in pod.spec.all_containers for registry in ("", "docker.io/")]
    has_one = any(is_like_any(name, references) or is_like_any(f"{name}:latest", references) for name in names)
    return None if has_one else True
