"""An object as the API server would store it, from its manifest."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from podfit.encoding.errors import InputError
from podfit.encoding.spec import CPU
from podfit.scenarios.formats.decoding import Document
from podfit.scenarios.formats.quantity import amounts, format_amount
from podfit.scenarios.workloads import template_digests

SET_BY_SERVER = frozenset(("status", "uid", "creationTimestamp", "resourceVersion", "generation", "managedFields"))
MAY_DIFFER_IN_REPLACEMENT = SET_BY_SERVER | {
    *("resources", "tolerations", "nodeSelector", "nodeName", "priority", "overhead"),
    *("annotations", "finalizers", "schedulingGates"),
}
"""The fields of a pod that admission or the server may set anew."""
_DEFAULTED_BY_SERVER = frozenset(
    """strategy updateStrategy rollingUpdate maxSurge maxUnavailable revisionHistoryLimit progressDeadlineSeconds
    podManagementPolicy persistentVolumeClaimRetentionPolicy backoffLimit completions parallelism completionMode
    podReplacementPolicy suspend concurrencyPolicy successfulJobsHistoryLimit failedJobsHistoryLimit clusterIP
    clusterIPs ipFamilies ipFamilyPolicy sessionAffinity internalTrafficPolicy externalTrafficPolicy
    allocateLoadBalancerNodePorts targetPort nodePort storageClassName ingressClassName
    policyTypes minReplicas finalizers""".split()  # noqa: SIM905
)
"""Fields outside a pod's spec that a stored object may have although its manifest lacks them."""


def hidden_fields(document: Document) -> frozenset[str]:
    """The fields that the stored object may have, and this document of it lacks."""
    return SET_BY_SERVER | (_DEFAULTED_BY_SERVER - set(_keys_in(document)))


def as_stored(value: Any, key: str) -> Any:
    """The value of the field `key` as the API server holds it: with the defaults of a pod, and no empty fields."""
    if isinstance(value, list | tuple):
        return [as_stored(item, key) for item in value if item is not None]
    if not isinstance(value, dict):
        return value
    if key in ("requests", "limits"):
        return {name: _quantity(name, amount) for name, amount in value.items()}
    if key in ("labels", "annotations", "nodeSelector"):
        return dict(value)
    result = {}
    for name, item in value.items():
        is_empty_map = item == {} and name in ("labels", "annotations", "nodeSelector", "requests", "limits")
        is_zero = name in template_digests.DROPPED_WHEN_ZERO and not item
        if not (item in (None, "", [], ()) or is_empty_map or is_zero):
            result[name] = as_stored(item, name)
    if key in ("containers", "initContainers"):
        result.setdefault("resources", {})
        result.setdefault("imagePullPolicy", template_digests.default_pull_policy(str(result.get("image"))))
    if key != "spec":
        return {**template_digests.SERVER_DEFAULTS.get(key, {}), **result}
    if "containers" in result:
        result = {**template_digests.SERVER_DEFAULTS[key], "securityContext": {}, **result}
    return result


def _quantity(resource: str, given: Any) -> str:
    if resource == CPU:
        with suppress(InputError):
            return format_amount(CPU, amounts({CPU: given}, "")[CPU])
    return str(given)


def _keys_in(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        yield from value
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            yield from _keys_in(item)
