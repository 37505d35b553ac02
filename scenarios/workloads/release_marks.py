"""The labels and annotations by which Helm, Argo CD, Flux and kubectl's ApplySets mark the objects of a release."""

from __future__ import annotations

from collections.abc import Iterator

from podfit.scenarios.inventory import Manifest
from podfit.scenarios.workloads.hooks import hooks_of

HELM_NAME = "meta.helm.sh/release-name"
_HELM_NAMESPACE = "meta.helm.sh/release-namespace"
_HELM_POLICY = "helm.sh/resource-policy"
ARGO_CD_TRACKING = "argocd.argoproj.io/tracking-id"
ARGO_CD_INSTANCE = "argocd.argoproj.io/instance"
_FLUX_SWITCHES = ("kustomize.toolkit.fluxcd.io/prune", "kustomize.toolkit.fluxcd.io/reconcile")
RELEASE_ANNOTATIONS = (HELM_NAME, _HELM_NAMESPACE, _HELM_POLICY, ARGO_CD_TRACKING, *_FLUX_SWITCHES)


def releases_of(manifest: Manifest) -> Iterator[tuple[str, ...]]:
    """The tool and the name of each release that the object is marked as a part of."""
    labels = manifest.metadata.labels
    annotations = manifest.metadata.annotations
    if name := annotations.get(HELM_NAME):
        yield "Helm", annotations.get(_HELM_NAMESPACE, manifest.namespace), name
    for tool, instance in (("app.kubernetes.io/managed-by", "app.kubernetes.io/instance"), ("heritage", "release")):
        if labels.get(tool) == "Helm" and instance in labels:
            yield "Helm", annotations.get(_HELM_NAMESPACE, manifest.namespace), labels[instance]
    if name := annotations.get(ARGO_CD_TRACKING, "").partition(":")[0] or labels.get(ARGO_CD_INSTANCE):
        yield "Argo CD", name
    elif name := labels.get("app.kubernetes.io/instance"):
        # Under its tracking method `label`, this is all the mark that Argo CD leaves.
        yield "Argo CD", name
    for group in ("kustomize.toolkit.fluxcd.io", "helm.toolkit.fluxcd.io"):
        if name := labels.get(f"{group}/name"):
            yield group, labels.get(f"{group}/namespace", ""), name
    if name := labels.get("applyset.kubernetes.io/part-of"):
        yield "ApplySet", name


def has_sync_option(manifest: Manifest, option: str) -> bool:
    """Whether the object gives Argo CD that option, such as `Replace=true`."""
    return option in manifest.metadata.annotations.get("argocd.argoproj.io/sync-options", "")


def is_never_pruned(manifest: Manifest) -> bool:
    """Whether it is a hook, or tells its tool to keep it once the release no longer has it."""
    annotations = manifest.metadata.annotations
    return (
        bool(hooks_of(annotations))
        or annotations.get(_HELM_POLICY) == "keep"
        or any("disabled" in (annotations.get(key), manifest.metadata.labels.get(key)) for key in _FLUX_SWITCHES)
        or has_sync_option(manifest, "Prune=false")
    )
