"""Which requests an admission policy or a webhook is called for."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from msgspec import field

from podfit.encoding.labels import matches
from podfit.encoding.spec import Selector
from podfit.encoding.unknowns import of_all
from podfit.scenarios.admission.api_requests import ApiRequest
from podfit.scenarios.formats.decoding import Unchecked
from podfit.scenarios.kinds import api, podspec


class RequestRule(Unchecked):
    api_groups: tuple[str, ...] = ()
    operations: tuple[str, ...] = ()
    resources: tuple[str, ...] = ()
    resource_names: tuple[str, ...] = ()
    scope: str = "*"

    def takes(self, group: str, resource: str, operation: str, *, namespaced: bool = True) -> bool:
        """Versions are not compared, as by default the API server converts a request to the one that a rule names."""
        wanted = (
            (self.api_groups, {group, "*"}),
            (self.operations, {operation, "*"}),
            (self.resources, {resource, f"{resource}/*", "*", "*/*"}),
        )
        is_in_scope = self.scope != ("Cluster" if namespaced else "Namespaced")
        return is_in_scope and all(not accepted.isdisjoint(listed) for listed, accepted in wanted)

    def takes_request(self, request: ApiRequest) -> bool:
        group, _, namespace, name = request.identity
        is_named = not self.resource_names or name in self.resource_names
        return is_named and self.takes(group, request.resource, request.operation, namespaced=bool(namespace))


class Expression(Unchecked):
    """A match condition, a variable or a validation."""

    expression: str = ""
    name: str = ""
    message: str = ""


class Selectors(Unchecked):
    namespace_selector: api.LabelSelector = field(default_factory=api.LabelSelector)
    object_selector: api.LabelSelector = field(default_factory=api.LabelSelector)


class Match(NamedTuple):
    """The requests that some rule takes, that no excluded rule does, and that both selectors select."""

    rules: Sequence[RequestRule]
    excluded: Sequence[RequestRule]
    by_namespace: Selector
    by_object: Selector

    @classmethod
    def of(cls, given: Selectors, rules: Sequence[RequestRule], excluded: Sequence[RequestRule] = ()) -> Match:
        by_namespace = podspec.selector(given.namespace_selector) or ()
        return cls(rules, excluded, by_namespace, podspec.selector(given.object_selector) or ())

    def takes_new(self, group: str, resource: str) -> bool:
        """Whether its rules take the creation of some such object in a namespace."""
        return any(rule.takes(group, resource, "CREATE") for rule in self.rules)

    def selects(self, request: ApiRequest) -> bool:
        """By the selectors alone. That of namespaces has no say on an object which neither is one nor is in one."""
        has_namespace = request.identity.namespace or request.identity[:2] == ("", "Namespace")
        if has_namespace and not matches(self.by_namespace, request.namespace_labels):
            return False
        return matches(self.by_object, request.labels)

    def takes(self, request: ApiRequest) -> bool:
        if not self.selects(request) or any(rule.takes_request(request) for rule in self.excluded):
            return False
        return any(rule.takes_request(request) for rule in self.rules)


def all_hold(expressions: Iterable[str], request: ApiRequest) -> bool | None:
    """False if one is false, and otherwise None if one cannot be evaluated."""
    return of_all(map(request.truth_of, expressions))
