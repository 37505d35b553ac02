"""Patches as a Kustomize component."""

from __future__ import annotations

import json
import re
from collections import Counter
from collections.abc import Iterable

from podfit.encoding.model import ROW
from podfit.output.patches import Patch
from podfit.scenarios.formats.decoding import Document
from podfit.scenarios.inventory import Inventory
from podfit.scenarios.patching import PatchTarget

_UNSTATED_NAMESPACE = "default"
"""What Kustomize takes an object to be in if it names no namespace."""


def component(patches: Iterable[Patch], inventory: Inventory) -> Document:
    """The content of its `kustomization.yaml`. Table rows are left out, as they are no objects."""
    namesakes = Counter((each.kind, each.name) for each in inventory.manifests())
    namesakes.update(("Pod", each.name.partition("/")[2]) for each in inventory.pods())
    entries = []
    for patch in patches:
        target = patch.target
        if target.kind != ROW:
            operations = ",\n".join(f"  {json.dumps(each)}" for each in patch.as_json_patch())
            has_namesake = namesakes[target.kind, target.name] > 1
            entries.append({"target": _selector(target, has_namesake), "patch": f"[\n{operations}\n]"})
    return {"apiVersion": "kustomize.config.k8s.io/v1alpha1", "kind": "Component", "patches": entries}


def _selector(target: PatchTarget, has_namesake: bool) -> Document:
    """Kustomize reads each field as a regular expression that must match in full.

    A kustomization sets its `namespace` only after its components have run. So an object that podfit read with a
    namespace may have none yet, and one that it read without may have been given podfit's by a base.
    """
    if has_namesake:
        namespaces = [target.namespace if target.states_namespace else _UNSTATED_NAMESPACE]
    else:
        namespaces = list(dict.fromkeys([target.namespace, _UNSTATED_NAMESPACE]))
    api = {"group": _literal(target.group)} if target.group else {"version": "v1"}
    names = {"name": _literal(target.name), "namespace": "|".join(map(_literal, namespaces))}
    return {**api, "kind": target.kind, **names}


def _literal(name: str) -> str:
    """A hyphen means nothing outside brackets, and most names have one."""
    return re.escape(name).replace(r"\-", "-")
