"""The labels and annotations by which Helm, Argo CD, Flux and kubectl's ApplySets mark the objects of a release."""

from __future__ import annotations

from collections.abc import Iterator

from podfit.scenarios.inventory import Manifest
from podfit.scenarios.workloads.hooks import hooks_of

_HELM_NAME = "meta.helm.sh/release-name"
_HELM_NAMESPACE = "meta.helm.sh/release-namespace"
_HELM_POLICY = "helm.sh/resource-policy"
_ARGO_CD_TRACKING = "argocd.argoproj.io/tracking-id"
_FLUX_PRUNE = "kustomize.toolkit.fluxcd.io/prune"
RELEASE_ANNOTATIONS = (_HELM_NAME, _HELM_NAMESPACE, _HELM_POLICY, _ARGO_CD_TRACKING, _FLUX_PRUNE)


def releases_of(manifest: Manifest) -> Iterator[tuple[str, ...]]:
    """The tool and the name of each release that the object is marked as a part of."""
    labels = manifest.metadata.labels
    annotations = manifest.metadata.annotations
    if name := annotations.get(_HELM_NAME):
        yield "Helm", annotations.get(_HELM_NAMESPACE, manifest.namespace), name
    for tool, instance in (("app.kubernetes.io/managed-by", "app.kubernetes.io/instance"), ("heritage", "release")):
        if labels.get(tool) == "Helm" and instance in labels:
            yield "Helm", annotations.get(_HELM_NAMESPACE, manifest.namespace), labels[instance]
    if name := annotations.get(_ARGO_CD_TRACKING, "").partition(":")[0] or labels.get("argocd.argoproj.io/instance"):
        yield "Argo CD", name
    for group in ("kustomize.toolkit.fluxcd.io", "helm.toolkit.fluxcd.io"):
        if name := labels.get(f"{group}/name"):
            yield group, labels.get(f"{group}/namespace", ""), name
    if name := labels.get("applyset.kubernetes.io/part-of"):
        yield "ApplySet", name


def is_never_pruned(manifest: Manifest) -> bool:
    """Whether it is a hook, or tells its tool to keep it once the release no longer has it."""
    annotations = manifest.metadata.annotations
    return (
        bool(hooks_of(annotations))
        or annotations.get(_HELM_POLICY) == "keep"
        or "disabled" in (annotations.get(_FLUX_PRUNE), manifest.metadata.labels.get(_FLUX_PRUNE))
        or "Prune=false" in annotations.get("argocd.argoproj.io/sync-options", "")
    )
