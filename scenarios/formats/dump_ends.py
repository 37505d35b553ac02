"""Whether YAML with one object to a document has lost its end.

Such a file has no closing mark. But kubectl sorts the keys, and an API server always writes some that sort late.
"""

from __future__ import annotations

from typing import Any

from podfit.encoding.errors import InputError
from podfit.scenarios.formats.wrong_files import CUT_SHORT

_LATE_FIELDS = {
    ("v1", "Pod"): "status.phase",
    ("v1", "Node"): "status.nodeInfo",
    ("v1", "PersistentVolume"): "status.phase",
    ("v1", "PersistentVolumeClaim"): "status.phase",
    ("v1", "ResourceQuota"): "status",
    ("batch/v1", "CronJob"): "status",
    ("batch/v1", "Job"): "status",
    ("policy/v1", "PodDisruptionBudget"): "status.expectedPods",
    ("autoscaling/v2", "HorizontalPodAutoscaler"): "status",
    **{("apps/v1", kind): "status" for kind in ("Deployment", "ReplicaSet", "StatefulSet", "DaemonSet")},
}
"""What the server writes near the end of every object of a kind. People remove these too, but then from all."""
_POD_SPECS = {
    "Pod": "spec",
    "CronJob": "spec.jobTemplate.spec.template.spec",
    **dict.fromkeys(("Deployment", "ReplicaSet", "StatefulSet", "DaemonSet", "Job"), "spec.template.spec"),
}
_LATE_DEFAULT = "terminationGracePeriodSeconds"
"""Every pod spec has it from the server, after its containers, its node and its selector."""


class DumpEnd:
    """Give `note` each document, and then call `check`."""

    def __init__(self) -> None:
        self._last: Any = None
        self._all_have_late_field: dict[tuple[str, str], bool] = {}
        """By version and kind, of the objects from a server that came before the last document."""

    def note(self, document: Any) -> None:
        if kind := _served_kind(self._last):
            has_field = _at(self._last, _LATE_FIELDS[kind]) is not None
            self._all_have_late_field[kind] = has_field and self._all_have_late_field.get(kind, True)
        self._last = document

    def check(self) -> None:
        """Raises InputError if the last document is from a server, and stops before a field that it must have had."""
        last = self._last
        if not (kind := _served_kind(last)) or not _stops_before(last, _LATE_FIELDS[kind]):
            return
        if self._all_have_late_field.get(kind):
            lacking = _LATE_FIELDS[kind]
        elif kind not in self._all_have_late_field and _stops_in_pod_spec(last):
            lacking = _LATE_DEFAULT
        else:
            return
        raise InputError(
            f"its last object, {kind[1]} {str(last['metadata'].get('name', ''))[:253]}, is from a cluster and has no "
            f"{lacking}, so {CUT_SHORT}. If you edited that object, remove its uid and creationTimestamp"
        )


def _at(value: Any, path: str) -> Any:
    for key in path.split("."):
        value = value.get(key) if type(value) is dict else None
    return value


def _served_kind(document: Any) -> tuple[str, str] | None:
    """The version and kind of an object that is as kubectl prints a server's, as far as it goes."""
    if not _at(document, "metadata.creationTimestamp") or list(document) != sorted(document):
        return None
    kind = (str(document.get("apiVersion")), str(document.get("kind")))
    is_stored = _at(document, "metadata.uid") or "spec" not in document
    return kind if is_stored and kind in _LATE_FIELDS else None


def _stops_before(value: Any, path: str) -> bool:
    """Whether a field is missing with all that sorts after it. A cut leaves neither a later key nor a `{}`."""
    for key in path.split("."):
        if type(value) is not dict:
            return True
        if not value or max(value) > key:
            return False
        value = value.get(key)
    return value is None


def _stops_in_pod_spec(document: dict[str, Any]) -> bool:
    path = _POD_SPECS.get(document["kind"])
    if path is None or not _stops_before(document, f"{path}.{_LATE_DEFAULT}"):
        return False
    containers = _at(document, f"{path}.containers")
    return type(containers) is not list or not any(map(_lacks_defaults, containers))


def _lacks_defaults(container: Any) -> bool:
    """Whether somebody has removed the server's defaults: it writes `imagePullPolicy` before every name."""
    return type(container) is dict and "name" in container and "imagePullPolicy" not in container
