"""Whether applying an object changes its pod template. What the API server fills in is no change."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import msgspec

from podfit.encoding.errors import InputError
from podfit.scenarios.formats.decoding import Document, plain
from podfit.scenarios.formats.quantity import parse_quantity
from podfit.scenarios.inventory import Manifest
from podfit.scenarios.kinds.images import ImageReference
from podfit.scenarios.workloads.expansion import JOB_LABELS, ROLLOUT_HASH, TEMPLATE_HASH, digest
from podfit.scenarios.workloads.field_ownership import LAST_APPLIED, field_ownership, without_added_fields

TEMPLATE_DIGESTS = "podfit/template-digests"
"""The annotation by which a snapshot, which leaves out environments and commands, can still tell a change in them."""
RESTARTED_AT = "kubectl.kubernetes.io/restartedAt"
_CONTAINER = {"terminationMessagePath": "/dev/termination-log", "terminationMessagePolicy": "File"}
_PROBE = {"timeoutSeconds": 1, "periodSeconds": 10, "successThreshold": 1, "failureThreshold": 3}
SERVER_DEFAULTS: dict[str, Mapping[str, object]] = {
    "spec": {
        "dnsPolicy": "ClusterFirst",
        "restartPolicy": "Always",
        "schedulerName": "default-scheduler",
        "terminationGracePeriodSeconds": 30,
        "volumeMode": "Filesystem",
    },
    **dict.fromkeys(("containers", "initContainers"), _CONTAINER),
    **dict.fromkeys(("livenessProbe", "readinessProbe", "startupProbe"), _PROBE),
    **{key: {"defaultMode": 420} for key in ("configMap", "secret", "projected", "downwardAPI")},
    "ports": {"protocol": "TCP"},
    "httpGet": {"path": "/", "scheme": "HTTP"},
    "fieldRef": {"apiVersion": "v1"},
    "resourceFieldRef": {"divisor": "0"},
    "serviceAccountToken": {"expirationSeconds": 3600},
}
"""By the key of the object, or of the list of objects, that has the field."""
DROPPED_WHEN_ZERO = frozenset(
    ("hostNetwork", "hostPID", "hostIPC", "readOnly", "stdin", "stdinOnce", "tty", "hostPort", "initialDelaySeconds")
)
_KEPT_WHEN_EMPTY = ("labelSelector", "namespaceSelector")
_QUANTITY_LISTS = ("requests", "limits", "overhead")
_SET_BY_CONTROLLERS = {
    TEMPLATE_HASH,
    ROLLOUT_HASH,
    *JOB_LABELS,
    *(f"batch.kubernetes.io/{key}" for key in JOB_LABELS),
}


def is_same_template(new: Manifest, old: Manifest) -> bool:
    """Whether `new`, applied over `old`, leaves the pods as they are.

    For a kind that has no one pod template, the whole spec is compared.
    """
    if new.requests != old.requests:
        return False
    if new.referenced and old.referenced:
        return is_same_template(new.referenced, old.referenced)
    if new.json == old.json:
        return True
    given = new.document()
    if restarted_at(given) not in (None, restarted_at(old.document())):
        return False
    if TEMPLATE_DIGESTS in new.metadata.annotations:
        # It was taken from a snapshot, and may have been edited since.
        return digests_of(new) == digests_of(old) and _compared(given) == _compared(old.document())
    if digests_of(new)[0] in digests_of(old):
        return True
    # The defaults of a custom resource are not known, so whatever only the live object has is taken for one.
    has_unknown_defaults = old.live and pod_template(given) is None
    return has_unknown_defaults and _within(_compared(old.document()), _compared(given)) == _compared(given)


def digests_of(manifest: Manifest) -> list[str]:
    """The digest of its template, and those of other templates that would leave it as it is."""
    if saved := manifest.metadata.annotations.get(TEMPLATE_DIGESTS):
        return saved.split(",")
    return template_digests(manifest.as_written())


def template_digests(document: Document) -> list[str]:
    """The digests of an object's pod template.

    Applying a manifest keeps what others have added, so the template without that has a digest too.
    """
    template = _compared(document)
    digests = [digest(template)]
    if last_applied := field_at(document, "metadata", "annotations", LAST_APPLIED):
        with suppress(msgspec.DecodeError):
            digests.append(digest(_within(template, _compared(plain(str(last_applied))))))
    if field_at(document, "metadata", "managedFields") and (ownership := field_ownership(document)).added:
        digests.append(digest(_compared(without_added_fields(document, ownership))))
    return list(dict.fromkeys(digests))


def field_at(value: Any, *path: str) -> Any:
    """What a document has under those keys; None if it lacks one."""
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def items_at(document: Any, key: str) -> list[Any]:
    """The list that a document has under a key; empty if it has anything else."""
    value = field_at(document, key)
    return value if isinstance(value, list) else []


def pod_template(document: Document) -> Any:
    return field_at(document, "spec", "template") or field_at(document, "spec", "jobTemplate", "spec", "template")


def restarted_at(document: Document) -> Any:
    return field_at(pod_template(document), "metadata", "annotations", RESTARTED_AT)


def _compared(document: Document) -> Any:
    return canonical(pod_template(document) or field_at(document, "spec"), "")


def canonical(value: Any, key: str) -> Any:
    """The value of the field `key`, written one way: with no defaults and no empty fields, and with exact amounts."""
    if isinstance(value, list):
        return [canonical(item, key) for item in value]
    if not isinstance(value, dict):
        return exact_quantity(value) if key in ("sizeLimit", "divisor") else value
    if key in _QUANTITY_LISTS:
        return {name: exact_quantity(amount) for name, amount in value.items()}
    defaults = SERVER_DEFAULTS.get(key, {})
    result = {}
    for name, given in value.items():
        item = canonical(given, name)
        if not (_is_absent(name, item) or item == defaults.get(name)):
            result[name] = item
    if key == "labels":
        return {name: item for name, item in result.items() if name not in _SET_BY_CONTROLLERS}
    if key == "annotations":
        result.pop(RESTARTED_AT, None)
    elif key == "spec" and "serviceAccount" in result:
        result.setdefault("serviceAccountName", result.pop("serviceAccount"))
    elif "imagePullPolicy" in result and result["imagePullPolicy"] == default_pull_policy(str(result.get("image"))):
        del result["imagePullPolicy"]
    return result


def _is_absent(name: str, item: Any) -> bool:
    if name in _KEPT_WHEN_EMPTY:
        return item is None
    return item in (None, "", [], {}) or (name in DROPPED_WHEN_ZERO and not item)


def exact_quantity(quantity: Any) -> str:
    """The same text for `1` and `1000m`. What is no quantity stays as it is written."""
    try:
        return str(parse_quantity(quantity))
    except InputError:
        return str(quantity)


def default_pull_policy(image: str) -> str:
    _, tag, pinned = ImageReference.parse(image)
    return "Always" if tag == "latest" or not (tag or pinned) else "IfNotPresent"


def _within(value: Any, pattern: Any) -> Any:
    """The value with only the fields, and the named items of lists, that the pattern has."""
    if isinstance(value, dict) and isinstance(pattern, dict):
        return {key: _within(item, pattern[key]) for key, item in value.items() if key in pattern}
    if not (isinstance(value, list) and isinstance(pattern, list)):
        return value
    if len(value) == len(pattern):
        return [_within(item, other) for item, other in zip(value, pattern, strict=True)]
    by_name = {field_at(item, "name"): item for item in pattern if isinstance(field_at(item, "name"), str)}
    if len(by_name) < len(pattern):
        return value
    return [_within(item, by_name[name]) for item in value if (name := str(field_at(item, "name"))) in by_name]
