"""Steering as patches to the user's own objects."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from podfit.encoding.owners import Owner
from podfit.encoding.spec import Selector, SpreadConstraint, Toleration
from podfit.output.tables import Table
from podfit.scenarios.formats.decoding import Document
from podfit.scenarios.patching import (
    LABELS,
    NODE_SELECTOR,
    SPREAD,
    TOLERATIONS,
    Additions,
    FieldPath,
    PatchTarget,
    add_to_templates,
    value_at_path,
)
from podfit.solver.steering.rules import Steering


class Patch(NamedTuple):
    """What is added to every pod template of one object."""

    target: PatchTarget
    additions: Additions

    def as_merge_patch(self) -> Document:
        """RFC 7386. It replaces a list whole, so each list that changes is there with all that it had."""
        patched = self.target.document()
        templates = self.target.template_paths()
        add_to_templates(patched, templates, self.additions)
        patch: Document = {}
        for template in templates:
            for field, added in self.additions.items():
                path = template + field
                list_at = next((depth for depth, step in enumerate(path) if isinstance(step, int)), None)
                if list_at is not None:
                    _set(patch, path[:list_at], value_at_path(patched, path[:list_at]))
                else:
                    _set(patch, path, added if isinstance(added, dict) else value_at_path(patched, path))
        return patch

    def as_json_patch(self) -> list[Document]:
        """RFC 6902. It only adds, so it stays right when the object's other rules are edited."""
        document = self.target.document()
        return [
            operation
            for template in self.target.template_paths()
            for operation in self._operations(template, value_at_path(document, template))
        ]

    def _operations(self, path: FieldPath, template: Document) -> Iterator[Document]:
        for (section, name), added in self.additions.items():
            if template.get(section) is None:
                template[section] = {}
                yield from self._create((*path, section), {})
            own = template[section].get(name)
            field = (*path, section, name)
            if own is None or (not own and self.target.manifest is None):
                yield from self._create(field, added)
            elif isinstance(added, dict):
                yield from ({"op": "add", "path": _pointer((*field, key)), "value": added[key]} for key in added)
            else:
                yield from ({"op": "add", "path": _pointer((*field, "-")), "value": each} for each in added)

    def _create(self, path: FieldPath, value: object) -> Iterator[Document]:
        """`add` would replace a field that the user has written since, so a test fails the build in that case.

        Of a pod it is not known whether an empty field is written or left out, and the test passes only for the latter.
        """
        if self.target.manifest is not None:
            yield {"op": "test", "path": _pointer(path), "value": None}
        yield {"op": "add", "path": _pointer(path), "value": value}


def patches_for(steering: Mapping[Owner, Steering], targets: Mapping[Owner, PatchTarget]) -> list[Patch]:
    """The patch of each steered workload, in the order of kinds and names.

    A workload to which nothing is added has none.
    """
    additions = {each: _additions(each) for each in set(steering.values())}
    return [Patch(targets[owner], additions[each]) for owner, each in sorted(steering.items()) if additions[each]]


def patches_table(patches: Iterable[Patch]) -> Table:
    rows = [(each.target.kind, each.target.namespace, each.target.name, _compact(each)) for each in patches]
    return Table.of_rows({"kind": str, "namespace": str, "name": str, "patch": str}, rows)


def _compact(patch: Patch) -> str:
    return json.dumps(patch.as_merge_patch(), separators=(",", ":"))


def _set(document: Document, path: FieldPath, value: object) -> None:
    for key in path[:-1]:
        document = document.setdefault(str(key), {})
    document[str(path[-1])] = value


def _pointer(path: FieldPath) -> str:
    return "".join("/" + str(step).replace("~", "~0").replace("/", "~1") for step in path)


def _additions(steering: Steering) -> Additions:
    fields: Additions = {
        LABELS: dict(steering.labels),
        NODE_SELECTOR: dict(steering.node_selector),
        TOLERATIONS: [_toleration(each) for each in steering.tolerations],
        SPREAD: [_spread_constraint(each) for each in steering.spread],
    }
    return {path: added for path, added in fields.items() if added}


def _toleration(toleration: Toleration) -> Document:
    fields: Document = {
        "key": toleration.key,
        "operator": toleration.operator,
        "value": toleration.value,
        "effect": toleration.effect,
        "tolerationSeconds": toleration.seconds,
    }
    return {name: value for name, value in fields.items() if value not in ("", None)}


def _spread_constraint(constraint: SpreadConstraint) -> Document:
    fields: Document = {
        "maxSkew": constraint.max_skew,
        "topologyKey": constraint.topology_key,
        "whenUnsatisfiable": "DoNotSchedule" if constraint.hard else "ScheduleAnyway",
    }
    if constraint.selector is not None:
        fields["labelSelector"] = _label_selector(constraint.selector)
    if constraint.min_domains != 1:
        fields["minDomains"] = constraint.min_domains
    if not constraint.honor_node_affinity:
        fields["nodeAffinityPolicy"] = "Ignore"
    if constraint.honor_taints:
        fields["nodeTaintsPolicy"] = "Honor"
    if constraint.match_label_keys:
        fields["matchLabelKeys"] = list(constraint.match_label_keys)
    return fields


def _label_selector(selector: Selector) -> Document:
    labels: dict[str, str] = {}
    expressions = []
    for each in selector:
        if each.operator == "In" and len(each.values) == 1 and each.key not in labels:
            labels[each.key] = each.values[0]
        else:
            values = {"values": list(each.values)} if each.values else {}
            expressions.append({"key": each.key, "operator": each.operator, **values})
    fields = {"matchLabels": labels, "matchExpressions": expressions}
    return {name: value for name, value in fields.items() if value}
