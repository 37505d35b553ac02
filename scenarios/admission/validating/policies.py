"""ValidatingAdmissionPolicies that are bound with the action Deny."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from msgspec import field

from podfit.scenarios.admission.api_requests import ApiRequest
from podfit.scenarios.admission.matching import Expression, Match, RequestRule, Selectors, all_hold
from podfit.scenarios.admission.validating.expressions import written_out
from podfit.scenarios.admission.validation import Objection
from podfit.scenarios.formats.decoding import Document, Unchecked, convert, located
from podfit.scenarios.inventory import Manifest
from podfit.scenarios.kinds.known import POLICY, POLICY_BINDING

_ANY_REQUEST = (RequestRule(api_groups=("*",), operations=("*",), resources=("*",)),)
_LONGEST_MESSAGE = 200


class _MatchResources(Selectors):
    resource_rules: tuple[RequestRule, ...] = ()
    exclude_resource_rules: tuple[RequestRule, ...] = ()


class PolicySpec(Unchecked):
    match_constraints: _MatchResources = field(default_factory=_MatchResources)
    match_conditions: tuple[Expression, ...] = ()
    variables: tuple[Expression, ...] = ()
    validations: tuple[Expression, ...] = ()
    param_kind: Unchecked | None = None

    def match(self) -> Match:
        return _match(self.match_constraints, ())

    def written_conditions(self) -> tuple[str, ...]:
        return tuple(written_out(each.expression, {}) for each in self.match_conditions)

    def written_validations(self) -> tuple[Expression, ...]:
        """With the variables written out. The expression as it was given serves as the name of each."""
        variables: dict[str, str] = {}
        for each in self.variables:
            variables[each.name] = written_out(each.expression, variables)
        return tuple(
            Expression(written_out(each.expression, variables), each.expression, each.message)
            for each in self.validations
        )


class _BindingSpec(Unchecked):
    policy_name: str = ""
    validation_actions: tuple[str, ...] = ()
    match_resources: _MatchResources = field(default_factory=_MatchResources)
    param_ref: Unchecked | None = None


class PolicyObject(Unchecked):
    spec: PolicySpec = field(default_factory=PolicySpec)


class BindingObject(Unchecked):
    spec: _BindingSpec = field(default_factory=_BindingSpec)


class _BoundPolicy(NamedTuple):
    name: str
    matches: tuple[Match, Match]
    """The policy's and the binding's."""
    conditions: tuple[str, ...]
    validations: tuple[Expression, ...]
    has_parameters: bool
    """The policy may then not be evaluated at all, as when the object that holds them is missing."""
    repeats_webhook: bool
    """Gatekeeper made it of a constraint that its webhook enforces too."""

    def objection_to(self, request: ApiRequest) -> Objection | None:
        if not all(each.takes(request) for each in self.matches):
            return None
        applies = all_hold(self.conditions, request)
        if applies is False:
            return None
        values = [request.truth_of(each.expression) for each in self.validations]
        if all(values):
            return None
        if applies and False in values and not self.has_parameters:
            failed = self.validations[values.index(False)]
            message = " ".join((failed.message or f"failed expression: {failed.name}").split())[:_LONGEST_MESSAGE]
            return Objection(f"ValidatingAdmissionPolicy {self.name} denies it: {message.rstrip('.')}")
        if self.repeats_webhook:
            return None
        return Objection(f"ValidatingAdmissionPolicy {self.name} cannot be evaluated", is_certain=False)


class Policies:
    def __init__(self, manifests: Iterable[Manifest]) -> None:
        own = [each for each in manifests if each.identity.group == POLICY[0]]
        policies = {each.name: each for each in own if each.identity[:2] == POLICY}
        self._bound = list(_bound(policies, (each for each in own if each.identity[:2] == POLICY_BINDING)))

    def __bool__(self) -> bool:
        return bool(self._bound)

    def objection_to(self, request: ApiRequest) -> Objection | None:
        """The first that is certain, or else the first."""
        if request.identity[:2] in (POLICY, POLICY_BINDING):
            return None
        found = filter(None, (each.objection_to(request) for each in self._bound))
        return min(found, key=lambda each: not each.is_certain, default=None)


def _bound(policies: dict[str, Manifest], bindings: Iterable[Manifest]) -> Iterator[_BoundPolicy]:
    """The API server passes over a binding whose policy does not exist."""
    for manifest in bindings:
        binding = manifest.read(BindingObject).spec
        if "Deny" not in binding.validation_actions or binding.policy_name not in policies:
            continue
        source = policies[binding.policy_name]
        policy = source.read(PolicyObject).spec
        with located(source.place):
            own = policy.match()
        with located(manifest.place):
            narrower = _match(binding.match_resources, _ANY_REQUEST)
        yield _BoundPolicy(
            source.name,
            (own, narrower),
            policy.written_conditions(),
            policy.written_validations(),
            policy.param_kind is not None and binding.param_ref is not None,
            any(owner.kind == "ConstraintTemplate" for owner in source.metadata.owner_references),
        )


def validations_of_pods(policy: Document) -> list[str]:
    """The expressions of a policy, if it judges new pods."""
    spec = convert(policy, PolicyObject).spec
    takes_pods = any(rule.takes("", "pods", "CREATE") for rule in spec.match_constraints.resource_rules)
    return [each.expression for each in spec.written_validations()] if takes_pods else []


def _match(given: _MatchResources, default_rules: tuple[RequestRule, ...]) -> Match:
    return Match.of(given, given.resource_rules or default_rules, given.exclude_resource_rules)
