"""The `match` and `exclude` of a Kyverno rule."""

from __future__ import annotations

from collections.abc import Mapping

from msgspec import field

from podfit.encoding.labels import matches
from podfit.encoding.unknowns import of_all, of_any
from podfit.scenarios.admission.api_requests import POD, ApiRequest
from podfit.scenarios.admission.engines.wildcards import is_like, is_like_any
from podfit.scenarios.formats.decoding import Unchecked
from podfit.scenarios.kinds import api, podspec
from podfit.scenarios.workloads.template_digests import field_at


class _ResourceDescription(Unchecked):
    kinds: tuple[str, ...] = ()
    name: str = ""
    names: tuple[str, ...] = ()
    namespaces: tuple[str, ...] = ()
    operations: tuple[str, ...] = ()
    annotations: dict[str, str] = {}
    selector: api.LabelSelector | None = None
    namespace_selector: api.LabelSelector | None = None

    def takes(self, request: ApiRequest) -> bool | None:
        is_taken = (
            (not self.kinds or any(_is_kind(request, each) for each in self.kinds))
            and (not self.operations or request.operation in self.operations)
            and (not self.namespaces or is_like_any(namespace_of(request), self.namespaces))
            and selects(self.selector, request.labels)
            and selects(self.namespace_selector, request.namespace_labels)
        )
        return is_taken and of_all((self._takes_name(request), self._takes_annotations(request)))

    def _takes_name(self, request: ApiRequest) -> bool | None:
        """Only the start of a pod's name is known."""
        names = self.names or ((self.name,) if self.name else ())
        if not names or is_like_any(request.identity.name, names):
            return True
        is_open = request.controller and any(request.identity.name[:3] == each[:3] or each[:1] == "*" for each in names)
        return None if is_open and request.identity[:2] == POD else False

    def _takes_annotations(self, request: ApiRequest) -> bool | None:
        if not self.annotations:
            return True
        if not request.shown.shows(frozenset(["annotations"])):
            return None
        return _has_all(field_at(request.shown.document, "metadata", "annotations") or {}, self.annotations)


class _RoleSubject(Unchecked):
    kind: str = ""
    name: str = ""
    namespace: str = ""

    def is_controller(self, controller: str) -> bool:
        account = f"kube-system:{controller}-controller"
        if self.kind == "ServiceAccount":
            return is_like(account, f"{self.namespace}:{self.name}")
        groups = ("system:serviceaccounts", "system:serviceaccounts:kube-system", "system:authenticated")
        names = groups if self.kind == "Group" else (f"system:serviceaccount:{account}",)
        return any(is_like(each, self.name) for each in names)


class _ResourceFilter(Unchecked):
    resources: _ResourceDescription = field(default_factory=_ResourceDescription)
    subjects: tuple[_RoleSubject, ...] = ()
    roles: tuple[str, ...] = ()
    cluster_roles: tuple[str, ...] = ()

    def takes(self, request: ApiRequest) -> bool | None:
        if not (self.subjects or self.roles or self.cluster_roles):
            return self.resources != _ResourceDescription() and self.resources.takes(request)
        return of_all((self.resources.takes(request), self._takes_sender(request.controller)))

    def _takes_sender(self, controller: str) -> bool | None:
        """A built-in controller has no role but Kubernetes' own."""
        if not controller:
            return None
        if self.subjects and not any(each.is_controller(controller) for each in self.subjects):
            return False
        if roles := (*self.roles, *self.cluster_roles):
            return None if any("system:" in each for each in roles) else False
        return True


class ResourceMatch(_ResourceFilter):
    any_of: tuple[_ResourceFilter, ...] = field(default=(), name="any")
    all_of: tuple[_ResourceFilter, ...] = field(default=(), name="all")

    def takes(self, request: ApiRequest) -> bool | None:
        if self.any_of:
            return of_any(each.takes(request) for each in self.any_of)
        return of_all(each.takes(request) for each in self.all_of) if self.all_of else super().takes(request)

    @property
    def is_for_any_owner(self) -> bool:
        """Whether it goes by nothing that sets a pod apart from its workload. Kyverno then extends it to those."""
        given = (each.resources for each in (self, *self.any_of, *self.all_of))
        return not any(
            each.name or each.names or each.selector or each.annotations or ("Pod" in each.kinds and each.kinds[1:])
            for each in given
        )


def namespace_of(request: ApiRequest) -> str:
    """The namespace by which the engines match an object. For a Namespace that is its own name."""
    return request.identity.name if request.identity[:2] == ("", "Namespace") else request.identity.namespace


def selects(selector: api.LabelSelector | None, labels: Mapping[str, str]) -> bool:
    """Whether a label selector, whose `matchLabels` may have wildcards, takes those labels."""
    if selector is None:
        return True
    expressions = podspec.selector(api.LabelSelector(match_expressions=selector.match_expressions)) or ()
    return _has_all(labels, selector.match_labels) and matches(expressions, labels)


def _has_all(given: Mapping[str, str], wanted: Mapping[str, str]) -> bool:
    return all(
        any(is_like(name, key) and is_like(str(text), value) for name, text in given.items())
        for key, value in wanted.items()
    )


def _is_kind(request: ApiRequest, selector: str) -> bool:
    """`selector` is as in `Pod`, `v1/Pod`, `apps/*/Deployment`, or `Pod/exec` for a subresource."""
    *before, kind = selector.split("/")
    if kind == "*" and before and before[-1][:1].isupper():
        kind = before.pop()
    return is_like(request.identity.kind, kind) and (len(before) < 2 or is_like(request.identity.group, before[0]))
