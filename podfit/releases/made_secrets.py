"""The Secrets that a release does not hold, and that an operator or one of its Jobs makes."""

from __future__ import annotations

from typing import Any

from podfit.scenarios.formats.decoding import Document
from podfit.scenarios.inventory import Manifest
from podfit.scenarios.workloads.template_digests import field_at, items_at

_CERTIFICATE_GENERATOR = "kube-webhook-certgen"
"""The image with which the charts of ingress-nginx and of Prometheus's operator make their webhooks' Secrets."""


def secrets_made_by(manifest: Manifest) -> list[str]:
    """The names of the Secrets that an object has an operator or a Job make, in its own namespace."""
    names: list[Any] = []
    match manifest.identity[:2]:
        case "cert-manager.io", "Certificate":
            names = [field_at(manifest.document(), "spec", "secretName")]
        case "bitnami.com", "SealedSecret":
            names = [manifest.name]
        case "external-secrets.io", "ExternalSecret":
            target = field_at(manifest.document(), "spec", "target")
            if field_at(target, "creationPolicy") not in ("Merge", "None"):
                names = [field_at(target, "name") or manifest.name]
        case "secrets.hashicorp.com", _:
            destination = field_at(manifest.document(), "spec", "destination")
            if field_at(destination, "create"):
                names = [field_at(destination, "name")]
        case "batch", "Job" if not manifest.live:
            pod = field_at(manifest.document(), "spec", "template", "spec")
            names = [_generated_secret(each, manifest.namespace) for each in items_at(pod, "containers")]
    return [str(name) for name in names if name]


def _generated_secret(container: Document, namespace: str) -> str:
    arguments = [str(each) for each in items_at(container, "args")]
    if _CERTIFICATE_GENERATOR not in str(field_at(container, "image")) or "create" not in arguments:
        return ""
    options = dict(each.partition("=")[::2] for each in arguments)
    return options.get("--secret-name", "") if options.get("--namespace") in (namespace, "$(POD_NAMESPACE)") else ""
