"""The Pod Security Standard of each namespace, with the API server's default and its exemptions."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Literal

from msgspec import field

from podfit.scenarios.admission.namespaces import NamespacePolicy
from podfit.scenarios.admission.observations import Observations
from podfit.scenarios.admission.pods import PLAIN_RUNTIMES
from podfit.scenarios.admission.security.standards import ENFORCE, LATEST, SecurityStandard, standard_named
from podfit.scenarios.formats.decoding import Unchecked
from podfit.scenarios.inventory import Manifest
from podfit.scenarios.kinds import api
from podfit.scenarios.kinds.known import ADMISSION_CONFIGURATIONS

_LEVELS = ("baseline", "restricted")
_STARTS_OF_EXEMPT = ("kube-", "cattle-", "fleet-", "calico-", "rancher-", "openshift", "cert-manager", "ingress-nginx")
_ENDS_OF_EXEMPT = ("-system", "-operator", "security-scan")
"""The starts and ends of the names of namespaces that the configurations of Talos, RKE2 and Rancher exempt."""


class _Defaults(Unchecked):
    enforce: Literal["", "privileged", "baseline", "restricted"] = "privileged"
    enforce_version: str = field(default="", name="enforce-version")


class _Exemptions(Unchecked):
    namespaces: tuple[str, ...] = ()
    runtime_classes: tuple[str, ...] = ()


class _SecurityConfiguration(Unchecked):
    defaults: _Defaults = field(default_factory=_Defaults)
    exemptions: _Exemptions = field(default_factory=_Exemptions)


class _PluginEntry(Unchecked):
    name: str = ""
    configuration: _SecurityConfiguration | None = None


class _AdmissionConfiguration(Unchecked):
    plugins: tuple[_PluginEntry, ...] = ()


class NamespaceSecurity:
    """Tells which standard a namespace has, or may have, and which pods are exempt from it."""

    def __init__(
        self, manifests: Iterable[Manifest], namespaces: Mapping[str, NamespacePolicy], observations: Observations
    ) -> None:
        given = (_configuration(each) for each in manifests if each.identity[:2] in ADMISSION_CONFIGURATIONS)
        self._stated = next(filter(None, given), None)
        self._namespaces = namespaces
        self._observations = observations
        self._server = observations.server
        self._is_broken_anywhere: dict[SecurityStandard, bool] = {}
        self._is_broken_in: dict[tuple[SecurityStandard, str], bool] = {}

    def standard_of(self, namespace: str) -> SecurityStandard | None:
        """The standard in a namespace's label, or else the default if the input has the server's configuration."""
        if not self._server.has_pod_security or (self._stated and namespace in self._stated.exemptions.namespaces):
            return None
        if self._is_labelled(namespace):
            return self._namespaces[namespace].security
        if self._stated is None:
            return None
        return standard_named(self._stated.defaults.enforce or "privileged", self._stated.defaults.enforce_version)

    def strictest_of(self, namespace: str) -> SecurityStandard | None:
        """The strictest standard that a namespace has, or may have."""
        return self.standard_of(namespace) or self._possible_default(namespace)

    def _possible_default(self, namespace: str) -> SecurityStandard | None:
        """The strictest default that the server may have, of those that no running pod disproves."""
        if not self._possible_levels or not self._follows_unknown_default(namespace):
            return None
        standards = (SecurityStandard(level, LATEST) for level in reversed(self._possible_levels))
        return next((each for each in standards if not self._is_disproved(each, namespace)), None)

    def may_break_hidden_default(self, namespace: str, spec: api.PodSpec) -> bool:
        """Whether a default level of which there is no sign, and which no running pod disproves, would refuse a pod."""
        if not self._server.hides_default_level or self._possible_levels:
            return False
        if not self._follows_unknown_default(namespace):
            return False
        standards = (SecurityStandard(level, LATEST) for level in _LEVELS)
        return any(_breaks(spec, each) and not self._is_disproved(each, namespace) for each in standards)

    def _follows_unknown_default(self, namespace: str) -> bool:
        if self._stated or not self._server.has_pod_security:
            return False
        return not self._is_labelled(namespace) and namespace != "kube-system"

    @cached_property
    def _possible_levels(self) -> tuple[str, ...]:
        """The default levels of which there is a sign, the loosest first."""
        if not self._server.hides_default_level:
            return self._server.possible_default_levels
        # This label changes nothing unless the default is stricter. Add-ons such as Flannel ship it on any cluster.
        opted_out = (name for name, level in self._server.labelled_levels.items() if level == "privileged")
        return () if all(map(_is_often_exempt, opted_out)) else _LEVELS

    @cached_property
    def _ordinary_namespaces(self) -> list[str]:
        """Those with pods to which a default level would apply: they have no label, and are seldom exempt."""
        # A release is assembled with only its own Namespaces, and the server's settings have the labels of all.
        names = self._observations.namespaces.keys() - self._server.labelled_levels.keys()
        return [each for each in names if not (self._is_labelled(each) or _is_often_exempt(each))]

    def is_exempt(self, namespace: str, spec: api.PodSpec) -> bool | None:
        """Whether the server exempts a pod from its namespace's standard; None if it may."""
        if self._stated:
            return spec.runtime_class_name in self._stated.exemptions.runtime_classes
        is_usual = _is_often_exempt(namespace) if self._server.possible_default_levels else namespace == "kube-system"
        may_be = is_usual or spec.runtime_class_name not in ("", *PLAIN_RUNTIMES)
        return None if may_be and self._server.may_have_exemptions else False

    def may_break_constraint(self, namespace: str, spec: api.PodSpec) -> bool:
        """Whether a pod needs more than OpenShift's default SecurityContextConstraint, and than any in its namespace.

        The constraint holds whatever the namespace's Pod Security label says.
        """
        if self._server.provider != "OpenShift" or namespace == "kube-system":
            return False
        wanted = _beyond_default_constraint(spec)
        running = self._observations.pods_in(namespace)
        return bool(wanted) and not any(wanted <= _beyond_default_constraint(each.spec) for each in running)

    def _is_labelled(self, namespace: str) -> bool:
        return namespace in self._namespaces and ENFORCE in self._namespaces[namespace].metadata.labels

    def _is_disproved(self, standard: SecurityStandard, namespace: str) -> bool:
        """Whether a running pod breaks it in that namespace, or in another that has no label and is seldom exempt."""
        if standard not in self._is_broken_anywhere:
            broken = (self._runs_pod_that_breaks(standard, name) for name in self._ordinary_namespaces)
            self._is_broken_anywhere[standard] = any(broken)
        return self._is_broken_anywhere[standard] or self._runs_pod_that_breaks(standard, namespace)

    def _runs_pod_that_breaks(self, standard: SecurityStandard, namespace: str) -> bool:
        if (standard, namespace) not in self._is_broken_in:
            specs = (pod.spec for pod in self._observations.pods_in(namespace))
            plain = (each for each in specs if each.runtime_class_name in ("", *PLAIN_RUNTIMES))
            self._is_broken_in[standard, namespace] = any(_breaks(each, standard) for each in plain)
        return self._is_broken_in[standard, namespace]


def _breaks(spec: api.PodSpec, standard: SecurityStandard) -> bool:
    return bool(standard.forbidden(spec, {}) or standard.missing(spec))


def _beyond_default_constraint(spec: api.PodSpec) -> set[str]:
    """What a pod sets that `restricted-v2` may not allow. It fills in what is unset, so that is no fault.

    Ids and SELinux labels must be those of the namespace, which only its running pods show.
    """
    found = set(SecurityStandard("restricted", LATEST).forbidden(spec, {}))
    for context in filter(None, (spec.security_context, *(each.security_context for each in spec.all_containers))):
        found.update(f"the id {each}" for each in (context.run_as_user, context.fs_group) if each is not None)
        if context.allow_privilege_escalation:
            found.add("allowPrivilegeEscalation")
        if context.se_linux_options and context.se_linux_options.type:
            found.add(f"the SELinux type {context.se_linux_options.type}")
        if context.se_linux_options and context.se_linux_options.level:
            found.add(f"the SELinux level {context.se_linux_options.level}")
        if context.seccomp_profile and context.seccomp_profile.type == "Localhost":
            found.add("a seccomp profile of the node")
    return found


def _is_often_exempt(namespace: str) -> bool:
    return namespace.startswith(_STARTS_OF_EXEMPT) or namespace.endswith(_ENDS_OF_EXEMPT)


def _configuration(manifest: Manifest) -> _SecurityConfiguration | None:
    """The settings of Pod Security in a configuration; None if it only names another file that has them."""
    if manifest.kind == "PodSecurityConfiguration":
        return manifest.read(_SecurityConfiguration)
    entries = [each for each in manifest.read(_AdmissionConfiguration).plugins if each.name == "PodSecurity"]
    return entries[0].configuration if entries else _SecurityConfiguration()
