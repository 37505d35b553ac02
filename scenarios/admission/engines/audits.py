"""What the engines' own audits have found of the cluster's objects."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Literal, TypeAlias

from podfit.scenarios.formats.decoding import Unchecked
from podfit.scenarios.inventory import Draft, Inventory, Manifest, PodRecord
from podfit.scenarios.kinds.known import CONSTRAINTS, POLICY_REPORTS

Audited: TypeAlias = Draft | tuple[str, str]
"""Equal pods; or the kind and `namespace/name` of another object."""
Finding: TypeAlias = Literal["fail", "skip", "pass"]
"""`skip`: the rule lets the object through, perhaps only because an exception names it."""
AuditFindings: TypeAlias = Mapping[Audited, Mapping[str, Finding]]
"""For each object, the finding under each rule by its name. Equal pods have the worst of theirs."""
_WORST_FIRST: tuple[Finding, ...] = ("fail", "skip", "pass")


class AuditedObject(Unchecked):
    kind: str = ""
    namespace: str = ""
    name: str = ""


class _ReportResult(Unchecked):
    policy: str = ""
    rule: str = ""
    result: str = ""
    resources: tuple[AuditedObject, ...] = ()


class PolicyReport(Unchecked):
    scope: AuditedObject | None = None
    results: tuple[_ReportResult, ...] = ()


class ConstraintStatus(Unchecked):
    audit_timestamp: str = ""
    total_violations: int | None = None
    violations: tuple[AuditedObject, ...] = ()


class _AuditedConstraint(Unchecked):
    status: ConstraintStatus | None = None


def constraint_name(constraint: Manifest) -> str:
    return f"{constraint.kind}/{constraint.name}"


def audit_findings(inventory: Inventory) -> AuditFindings:
    findings: defaultdict[Audited, dict[str, Finding]] = defaultdict(dict)
    for manifest in inventory.manifests():
        group = manifest.identity.group
        if group != CONSTRAINTS and (group, manifest.kind) not in POLICY_REPORTS:
            continue
        for rule, subject, finding in _results(manifest.replaced or manifest):
            name = f"{subject.namespace or manifest.namespace}/{subject.name}"
            pod = inventory.entries.get(name) if subject.kind == "Pod" else None
            found = findings[pod.draft if isinstance(pod, PodRecord) else (subject.kind, name)]
            found[rule] = min(finding, found.get(rule, finding), key=_WORST_FIRST.index)
    return dict(findings)


def _results(manifest: Manifest) -> Iterator[tuple[str, AuditedObject, Finding]]:
    if manifest.identity.group == CONSTRAINTS:
        status = manifest.read(_AuditedConstraint).status or ConstraintStatus()
        yield from ((constraint_name(manifest), each, "fail") for each in status.violations)
        return
    report = manifest.read(PolicyReport)
    for each in report.results:
        rule = f"{each.policy}/{each.rule}" if each.rule else each.policy
        for subject in each.resources or filter(None, [report.scope]):
            yield rule, subject, each.result if each.result in _WORST_FIRST else "fail"
