"""The fields of a live workload that its manifest never had, such as those of `kubectl patch` or `kubectl set`.

`kubectl apply`, Helm and server-side apply remove only what they wrote themselves, so these outlast the next release.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from copy import deepcopy
from typing import Any, NamedTuple, TypeAlias

import msgspec

from podfit.scenarios.formats.decoding import Document, plain

ADDED_FIELDS = "podfit/added-fields"
"""The annotation in which a snapshot keeps their paths. Their values are in the object itself."""
LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
MERGED_KINDS = (("apps", "Deployment"), ("apps", "StatefulSet"), ("apps", "DaemonSet"), ("batch", "CronJob"))
_STRATEGIES = ("strategy", "updateStrategy")
_SECTIONS = ("template", "jobTemplate", *_STRATEGIES)
_MERGE_KEYS = {
    **dict.fromkeys(("containers", "initContainers", "env", "volumes", "imagePullSecrets", "resourceClaims"), "name"),
    "ports": "containerPort",
    "volumeMounts": "mountPath",
    "topologySpreadConstraints": "topologyKey",
}
"""The lists that are merged item by item, with the field that names an item. Any other list is replaced whole."""
_FLUX = "kustomize-controller"
_APPLYING_TOOLS = ("helm", "helm-controller", "argocd-controller", "kubectl", "kubectl-client-side-apply", _FLUX)

Steps: TypeAlias = tuple[str, ...]
"""The keys that lead from `spec` to a field. An item of a list goes by its name, as in `containers`, `web`."""
FieldTree: TypeAlias = "dict[str, FieldTree]"
"""The paths of some fields, without their values."""


class AddedFields(NamedTuple):
    paths: tuple[Steps, ...] = ()
    go_with_parent: bool = False
    """Whether a field is removed once the manifest drops the object that holds it, as under `kubectl apply`."""


def added_fields(live: Document) -> AddedFields:
    """By kubectl's copy of the last manifest, or else by `managedFields`. An object that shows neither has none."""
    metadata = live.get("metadata") or {}
    annotations = metadata.get("annotations") or {}
    try:
        if saved := annotations.get(ADDED_FIELDS):
            return msgspec.json.decode(saved, type=AddedFields)
        # Helm leaves kubectl's copy on an object that it adopts, and never updates it.
        if LAST_APPLIED in annotations and "meta.helm.sh/release-name" not in annotations:
            return added_since(msgspec.json.decode(annotations[LAST_APPLIED], type=dict), live)
        return _added_by_other_managers(msgspec.convert(metadata.get("managedFields") or [], list[_Manager]))
    except msgspec.DecodeError:
        return AddedFields()


def added_since(applied: Document, stored: Document) -> AddedFields:
    """What the stored object has beyond the manifest that was last applied to it."""
    present, written = (_tree_of(each.get("spec"), "spec") for each in (stored, applied))
    return AddedFields(_in_sections(_beyond(present, written)), go_with_parent=True)


class _Manager(msgspec.Struct, rename="camel"):
    manager: str = ""
    fields_v1: dict[str, Any] = {}


def _added_by_other_managers(managers: Sequence[_Manager]) -> AddedFields:
    """The manager that applies manifests is a known tool, or the one that created the object, and so its selector."""
    trees = [(each.manager, _tree_of_owned(each.fields_v1.get("f:spec"), "spec")) for each in managers]
    appliers = {name for name, tree in trees if name in _APPLYING_TOOLS or "selector" in tree}
    written: FieldTree = {}
    others: FieldTree = {}
    for name, tree in trees:
        # Flux undoes what kubectl has changed.
        is_undone = _FLUX in appliers and name.startswith("kubectl")
        _add_tree(written if name in appliers or is_undone else others, tree)
    return AddedFields(_in_sections(_beyond(others, written)) if appliers else ())


def _tree_of(value: Any, key: str) -> FieldTree:
    return {name: _tree_of(child, name) for name, child in _children(value, key).items()}


def _tree_of_owned(fields: Any, key: str) -> FieldTree:
    """From the form of `managedFields`: `f:NAME` is a field, and `k:{...}` an item of a list."""
    tree = {}
    for entry, below in _children(fields, "").items():
        prefix, _, name = entry.partition(":")
        if prefix == "f":
            tree[name] = _tree_of_owned(below, name)
        elif prefix == "k" and key in _MERGE_KEYS:
            tree[str(_children(plain(name), "").get(_MERGE_KEYS[key]))] = _tree_of_owned(below, "")
    return tree


def _add_tree(tree: FieldTree, other: FieldTree) -> None:
    for name, below in other.items():
        _add_tree(tree.setdefault(name, {}), below)


def _beyond(tree: FieldTree, other: FieldTree) -> Iterator[Steps]:
    """The paths to the topmost fields of the tree that the other lacks."""
    for name, below in tree.items():
        if name in other:
            yield from ((name, *rest) for rest in _beyond(below, other[name]))
        else:
            yield (name,)


def _in_sections(paths: Iterator[Steps]) -> tuple[Steps, ...]:
    return tuple(path for path in paths if path[0] in _SECTIONS)


def _children(value: Any, key: str) -> dict[str, Any]:
    """The fields of an object, or the items of the list `key` by their names. Nothing else has parts that merge."""
    if isinstance(value, list) and key in _MERGE_KEYS:
        return {str(item.get(_MERGE_KEYS[key])): item for item in value if isinstance(item, dict)}
    return value if isinstance(value, dict) else {}


def _values_along(document: Document, path: Steps) -> list[Any]:
    """Its `spec`, and then the value after each step. They are None from the first that it lacks."""
    values = [document.get("spec")]
    for key, step in zip(("spec", *path), path, strict=False):
        values.append(_children(values[-1], key).get(step))
    return values


def as_annotation(live: Document, excerpt: Document) -> dict[str, str]:
    """For a snapshot. It names only fields that the excerpt has, so not the variables of an environment."""
    added = added_fields(live)
    paths = tuple(path for path in added.paths if _values_along(excerpt, path)[-1] not in (None, {}, []))
    return {ADDED_FIELDS: msgspec.json.encode(added._replace(paths=paths)).decode()} if paths else {}


def without_fields(document: Document, added: AddedFields) -> Document:
    result = deepcopy(document)
    for path in filter(None, added.paths):
        *_, parent, value = _values_along(result, path)
        if isinstance(parent, dict):
            parent.pop(path[-1], None)
        elif value is not None:
            parent.remove(value)
    return result


def keep_fields(given: Document, stored: Document, added: AddedFields) -> None:
    """Gives a manifest the added fields of the stored object. What it states stands, and so does a null."""
    for path in filter(None, added.paths):
        old = _values_along(stored, path)
        if old[-1] in (None, {}, []) or _changes_strategy(given, stored, path[0]):
            continue
        new = _values_along(given, path)
        if added.go_with_parent and new[-2] is None:
            continue
        # An item of a list that the manifest has dropped, such as a container, takes its fields with it.
        if not any(isinstance(old[at], list) and new[at + 1] is None for at in range(len(path) - 1)):
            _fill(given.get("spec"), _only_path(old, path), "spec")


def _changes_strategy(given: Document, stored: Document, section: str) -> bool:
    """A strategy of another type replaces the stored one whole."""
    new, old = (_children(_values_along(each, (section,))[-1], section) for each in (given, stored))
    return section in _STRATEGIES and bool(new) and new.get("type", "RollingUpdate") != old.get("type", "RollingUpdate")


def _only_path(values: Sequence[Any], path: Steps) -> Any:
    """A spec that has only the field at the end of a path. `values` are those along it."""
    part = deepcopy(values[-1])
    for at in reversed(range(len(path))):
        if isinstance(values[at], list):
            name = _MERGE_KEYS[path[at - 1]]
            part = [{name: values[at + 1].get(name)} | part]
        else:
            part = {path[at]: part}
    return part


def _fill(target: Any, source: Any, key: str) -> None:
    """Adds to the field `key`, in place, the parts of the source that it lacks."""
    if type(target) is not type(source):
        return
    present = _children(target, key)
    for name, part in _children(source, key).items():
        if name in present:
            _fill(present[name], part, name)
        elif isinstance(target, list):
            target.append(part)
        else:
            target[name] = part
