"""The API versions that Kubernetes no longer serves, after its Deprecated API Migration Guide."""

from __future__ import annotations

_REMOVED_VERSIONS = {
    "apps/v1beta1": 16,
    "apps/v1beta2": 16,
    "batch/v2alpha1": 21,
    "extensions/v1beta1": 22,
    "apiextensions.k8s.io/v1beta1": 22,
    "apiregistration.k8s.io/v1beta1": 22,
    "rbac.authorization.k8s.io/v1beta1": 22,
    "scheduling.k8s.io/v1beta1": 22,
    "autoscaling/v2beta1": 25,
    "batch/v1beta1": 25,
    "discovery.k8s.io/v1beta1": 25,
    "node.k8s.io/v1beta1": 25,
    "policy/v1beta1": 25,
    "autoscaling/v2beta2": 26,
    "flowcontrol.apiserver.k8s.io/v1beta1": 26,
    "flowcontrol.apiserver.k8s.io/v1beta2": 29,
    "flowcontrol.apiserver.k8s.io/v1beta3": 32,
}
_REMOVED_KINDS = {
    **{("extensions/v1beta1", kind): 16 for kind in ("Deployment", "DaemonSet", "ReplicaSet", "NetworkPolicy")},
    **{("networking.k8s.io/v1beta1", kind): 22 for kind in ("Ingress", "IngressClass")},
    **{("storage.k8s.io/v1beta1", kind): 22 for kind in ("StorageClass", "CSIDriver", "CSINode")},
    ("storage.k8s.io/v1beta1", "CSIStorageCapacity"): 27,
    ("admissionregistration.k8s.io/v1beta1", "MutatingWebhookConfiguration"): 22,
    ("admissionregistration.k8s.io/v1beta1", "ValidatingWebhookConfiguration"): 22,
}
"""Kinds that left a version which others kept for longer."""


def removed_in(version: str, kind: str) -> int | None:
    """The first minor release that does not know a kind by that `apiVersion`, such as 25 for 1.25."""
    return _REMOVED_KINDS.get((version, kind)) or _REMOVED_VERSIONS.get(version)
