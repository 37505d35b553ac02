"""Workloads that a GitOps tool deletes and creates again, where it cannot update them."""

from podfit.scenarios.inventory import Manifest
from podfit.scenarios.workloads.ownership import is_workload
from podfit.scenarios.workloads.release_marks import has_sync_option


def is_forced(manifest: Manifest) -> bool:
    """Whether it is a workload that Flux or Argo CD is told to replace where an update is refused."""
    annotations = manifest.metadata.annotations
    by_flux = annotations.get("kustomize.toolkit.fluxcd.io/force", "").lower() == "enabled"
    by_argo = has_sync_option(manifest, "Force=true")
    return (by_flux or by_argo) and is_workload(manifest)
