"""What a snapshot keeps of the engines' objects: the rules that may refuse, and what the audits say under those."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence

import msgspec

from podfit.scenarios.admission.ages import CHANGED_AT, DatedObject
from podfit.scenarios.admission.engines import gatekeeper, kyverno
from podfit.scenarios.admission.engines.audits import PolicyReport
from podfit.scenarios.admission.engines.judging import engine_rules
from podfit.scenarios.admission.engines.redaction import redacted
from podfit.scenarios.admission.engines.rules import EngineRule
from podfit.scenarios.admission.installed_webhooks import RULES_LISTED
from podfit.scenarios.formats.decoding import Document, convert
from podfit.scenarios.inventory import Identity, Manifest
from podfit.scenarios.kinds import api
from podfit.scenarios.kinds.known import CONSTRAINT_TEMPLATE, CONSTRAINTS, VALIDATING_WEBHOOKS, is_of_engine

RULE_RESOURCES: dict[str, type] = {
    "clusterpolicies.kyverno.io": kyverno.RulesPolicy,
    "policies.kyverno.io": kyverno.RulesPolicy,
    "validatingpolicies.policies.kyverno.io": kyverno.CelPolicy,
    "namespacedvalidatingpolicies.policies.kyverno.io": kyverno.CelPolicy,
    "constrainttemplates.templates.gatekeeper.sh": gatekeeper.ConstraintTemplate,
    "configs.config.gatekeeper.sh": gatekeeper.Config,
}
REPORT_RESOURCES = ("policyreports.wgpolicyk8s.io", "reports.openreports.io")
_AUDITED_KINDS = ("Pod", "Deployment", "StatefulSet", "DaemonSet", "Job", "CronJob")


def engine_excerpt(whole: Document, record: type) -> Document:
    """An engine's object as a snapshot keeps it: without mutations, generated objects, messages and credentials."""
    body = redacted(convert(whole, record))
    given = whole.get("metadata") or {}
    metadata = {key: given[key] for key in ("name", "namespace", "uid") if key in given}
    annotations = {
        key: text for key, text in (given.get("annotations") or {}).items() if key == kyverno.AUTOGEN_CONTROLLERS
    }
    if record is not PolicyReport and (time := convert(whole, DatedObject).last_change):
        annotations[CHANGED_AT] = time
    if annotations:
        metadata["annotations"] = annotations
    return {"apiVersion": whole.get("apiVersion"), "kind": whole.get("kind"), "metadata": metadata, **body}


def constraint_resources(documents: Sequence[Document]) -> list[str]:
    """The resources that hold Gatekeeper's constraints. Each ConstraintTemplate defines one of its own name."""
    templates = (each for each in documents if _group_and_kind(each) == CONSTRAINT_TEMPLATE)
    return [f"{each['metadata']['name']}.{CONSTRAINTS}" for each in templates]


def rules_in(documents: Sequence[Document]) -> list[EngineRule]:
    """The enforced rules among a snapshot's objects."""
    manifests = []
    for each in documents:
        group, kind = _group_and_kind(each)
        if is_of_engine(group, kind):
            metadata = convert(each["metadata"], api.Metadata)
            identity = Identity(group, kind, metadata.namespace, metadata.name)
            manifests.append(Manifest(identity, metadata, msgspec.json.encode(each), "the cluster", live=True))
    return engine_rules(manifests)


def reports_under(rules: Collection[str], reports: Sequence[Document]) -> Iterator[Document]:
    """The reports on pods and workloads, with only the results of those rules."""
    for report in reports:
        kept = [
            each
            for each in report.get("results", ())
            if "/".join(filter(None, (each.get("policy"), each.get("rule")))) in rules
        ]
        if kept and report.get("scope", {}).get("kind", "Pod") in _AUDITED_KINDS:
            yield report | {"results": kept}


def mark_listed_rules(documents: Sequence[Document], unread: Collection[str]) -> None:
    """Notes on each engine's webhook configuration whether its rules were listed, as it may have none."""
    for document in documents:
        if _group_and_kind(document) == VALIDATING_WEBHOOKS:
            names = " ".join(each.get("name", "") for each in document.get("webhooks", ()))
            for engine in ("kyverno", "gatekeeper"):
                if f".{engine}." in names:
                    is_listed = not any(f".{engine}." in resource for resource in unread)
                    document["metadata"].setdefault("annotations", {})[RULES_LISTED] = str(is_listed).lower()


def _group_and_kind(document: Document) -> tuple[str, str]:
    return str(document.get("apiVersion")).rpartition("/")[0], str(document.get("kind"))
