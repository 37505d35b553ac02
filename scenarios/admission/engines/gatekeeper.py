"""Gatekeeper's constraints that its webhook enforces."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import msgspec
from msgspec import field

from podfit.scenarios.admission.ages import changed_at
from podfit.scenarios.admission.api_requests import ApiRequest
from podfit.scenarios.admission.engines.audits import ConstraintStatus, constraint_name
from podfit.scenarios.admission.engines.fields_read import FieldsRead
from podfit.scenarios.admission.engines.kyverno_match import namespace_of, selects
from podfit.scenarios.admission.engines.redaction import REDACTED
from podfit.scenarios.admission.engines.rules import EngineRule, Test, expressions_test, not_evaluated, stored_version
from podfit.scenarios.admission.engines.wildcards import is_like, is_like_any
from podfit.scenarios.admission.matching import Expression
from podfit.scenarios.admission.validating.policies import PolicySpec
from podfit.scenarios.formats.dates import epoch_seconds
from podfit.scenarios.formats.decoding import Unchecked, located
from podfit.scenarios.inventory import Manifest
from podfit.scenarios.kinds import api
from podfit.scenarios.kinds.known import CONSTRAINT_TEMPLATE, CONSTRAINTS, GATEKEEPER_CONFIG

WEBHOOK = "validation.gatekeeper.sh"
_COMMENT_OR_MESSAGE = re.compile(r"^\s*(#|\w*msg\s*:?=).*", re.MULTILINE)
_ON_NAMESPACES = ("namespace", "namespaceObject")


class _Kinds(Unchecked):
    api_groups: tuple[str, ...] = ()
    kinds: tuple[str, ...] = ()

    def takes(self, group: str, kind: str) -> bool:
        return is_like_any(group, self.api_groups or ["*"]) and is_like_any(kind, self.kinds or ["*"])


class _ConstraintMatch(Unchecked):
    kinds: tuple[_Kinds, ...] = ()
    scope: str = "*"
    name: str = ""
    namespaces: tuple[str, ...] = ()
    excluded_namespaces: tuple[str, ...] = ()
    label_selector: api.LabelSelector | None = None
    namespace_selector: api.LabelSelector | None = None

    def takes(self, request: ApiRequest) -> bool:
        group, kind, own_namespace, name = request.identity
        namespace = namespace_of(request)
        is_in_namespaces = not namespace or (
            is_like_any(namespace, self.namespaces or ["*"])
            and not is_like_any(namespace, self.excluded_namespaces)
            and selects(self.namespace_selector, request.namespace_labels)
        )
        return (
            is_in_namespaces
            and (not self.kinds or any(each.takes(group, kind) for each in self.kinds))
            and self.scope != ("Cluster" if own_namespace else "Namespaced")
            and is_like(name, self.name or "*")
            and selects(self.label_selector, request.labels)
        )


class _ScopedAction(Unchecked):
    action: str = ""
    enforcement_points: tuple[api.Named, ...] = ()


class _ConstraintSpec(Unchecked):
    enforcement_action: str = "deny"
    scoped_enforcement_actions: tuple[_ScopedAction, ...] = ()
    match: _ConstraintMatch = field(default_factory=_ConstraintMatch)
    parameters: Any = None

    def acts_at(self, point: str, action: str = "") -> bool:
        """Whether it has that action, or any, at one of Gatekeeper's enforcement points."""
        if self.enforcement_action != "scoped":
            return action in ("", self.enforcement_action or "deny")
        acting = (each for each in self.scoped_enforcement_actions if action in ("", each.action))
        return any(named.name in (point, "*") for each in acting for named in each.enforcement_points)


class Constraint(Unchecked):
    spec: _ConstraintSpec = field(default_factory=_ConstraintSpec)
    status: ConstraintStatus = field(default_factory=ConstraintStatus)


class _EngineSource(PolicySpec):
    rego: str = ""
    libs: tuple[str, ...] = ()


class _Code(Unchecked):
    source: _EngineSource = field(default_factory=_EngineSource)


class _TemplateTarget(Unchecked):
    rego: str = ""
    libs: tuple[str, ...] = ()
    code: tuple[_Code, ...] = ()


class _ConstraintTemplateSpec(Unchecked):
    targets: tuple[_TemplateTarget, ...] = ()


class ConstraintTemplate(Unchecked):
    spec: _ConstraintTemplateSpec = field(default_factory=_ConstraintTemplateSpec)


class _Exemption(Unchecked):
    excluded_namespaces: tuple[str, ...] = ()
    processes: tuple[str, ...] = ()


class _ConfigSpec(Unchecked):
    match: tuple[_Exemption, ...] = ()


class Config(Unchecked):
    spec: _ConfigSpec = field(default_factory=_ConfigSpec)


def exempt_namespaces(manifests: Sequence[Manifest], process: str) -> list[str]:
    """The patterns of those that Gatekeeper's Config keeps from its `webhook` or its `audit`."""
    configs = (each.read(Config) for each in manifests if each.identity[:2] == GATEKEEPER_CONFIG)
    exemptions = (each for config in configs for each in config.spec.match if {process, "*"} & set(each.processes))
    return [name for each in exemptions for name in each.excluded_namespaces]


def gatekeeper_rules(manifests: Sequence[Manifest]) -> Iterator[EngineRule]:
    templates = {each.name: each for each in manifests if each.identity[:2] == CONSTRAINT_TEMPLATE}
    exempt = exempt_namespaces(manifests, "webhook")
    audits_the_same = set(exempt_namespaces(manifests, "audit")) <= set(exempt)
    for manifest in manifests:
        if manifest.identity.group == CONSTRAINTS and manifest.read(Constraint).spec.acts_at(WEBHOOK, "deny"):
            with located(manifest.place):
                yield _rule(manifest, templates.get(manifest.kind.lower()), exempt, audits_the_same)


def _rule(manifest: Manifest, template: Manifest | None, exempt: Sequence[str], audits_the_same: bool) -> EngineRule:
    spec = manifest.read(Constraint).spec
    stored = stored_version(manifest, Constraint)
    status = stored.read(Constraint).status
    sources = [stored, stored_version(template, ConstraintTemplate)] if template else [stored]
    changed = max(map(changed_at, sources))
    is_live = all(each.live for each in sources)
    has_audit = is_live and bool(status.audit_timestamp) and spec.acts_at("audit.gatekeeper.sh")
    # An audit runs every minute, so one is out of date only if the rule is known to have changed since.
    is_stale = has_audit and epoch_seconds(status.audit_timestamp, "status.auditTimestamp") < changed < math.inf
    lists_all = status.total_violations == len(status.violations)
    targets = template.read(ConstraintTemplate).spec.targets if template else ()
    reads = _fields_read(targets, spec.parameters)
    return EngineRule(
        constraint_name(manifest),
        WEBHOOK,
        partial(_applies, spec.match, exempt),
        _test(targets, spec.parameters),
        reads,
        changed,
        is_live=is_live,
        is_fully_audited=has_audit and audits_the_same and lists_all and not is_stale,
        is_same_everywhere=reads.words.isdisjoint(_ON_NAMESPACES),
    )


def _applies(match: _ConstraintMatch, exempt: Sequence[str], request: ApiRequest) -> bool:
    return match.takes(request) and not is_like_any(namespace_of(request), exempt)


def _fields_read(targets: Sequence[_TemplateTarget], parameters: Any) -> FieldsRead:
    """Without the code of its template, a constraint may read anything."""
    given = msgspec.json.encode(parameters, order="sorted").decode()
    sources = [code.source for target in targets for code in target.code]
    texts = [text for each in targets for text in (each.rego, *each.libs) if text]
    texts += (text for each in sources for text in (each.rego, *each.libs) if text)
    if "exemptImages" not in given:
        # The library's templates read the image only to find it in that list.
        texts = [text for text in texts if not text.lstrip().startswith("package lib.exempt_container")]
    texts = texts or [each.expression for source in sources for each in source.written_validations()]
    if not texts:
        return FieldsRead(given, is_partial=True)
    code = _COMMENT_OR_MESSAGE.sub("", "\n".join(dict.fromkeys(texts)))
    return FieldsRead(f"{code} {given}", verifies_images="external_data" in code)


def _test(targets: Sequence[_TemplateTarget], parameters: Any) -> Test:
    """The test of a template's CEL, which Gatekeeper prefers to its Rego. The parameters go in as a literal."""
    source = next((code.source for target in targets for code in target.code if code.source.validations), None)
    literal = msgspec.json.encode(parameters or {}).decode()
    if source is None or REDACTED in literal:
        return not_evaluated
    given = Expression(f"dyn({literal})", "params")
    source = msgspec.structs.replace(source, variables=(Expression("object", "anyObject"), given, *source.variables))
    return expressions_test(source.written_conditions(), [each.expression for each in source.written_validations()])
