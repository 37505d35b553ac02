"""A cluster's mutating webhooks that select none of its pods, so that nothing shows what they do to a new one."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from msgspec import field

from podfit.encoding.caveats import Caveat, caveat
from podfit.encoding.labels import matches
from podfit.encoding.model import Template
from podfit.encoding.spec import Labels, Requirement
from podfit.scenarios.formats.decoding import Unchecked, located
from podfit.scenarios.inventory import Manifest
from podfit.scenarios.kinds import api, podspec, selections
from podfit.scenarios.kinds.known import MUTATING_WEBHOOKS

_MODELLED = (
    *("istio.io", "linkerd.io", "vault.hashicorp.com", "consul.hashicorp.com", "dapr.io", "gcsfuse.csi.storage.gke.io"),
    "vpa.k8s.io",
)
"""The ends of the names of webhooks that podfit models by the labels and annotations which they read."""
_HARMLESS = ("elbv2.k8s.aws", "pod-identity-webhook.amazonaws.com", "azure-workload-identity.io")
"""Those of webhooks that add only readiness gates, variables and tokens."""


class _WebhookRule(Unchecked):
    api_groups: tuple[str, ...] = ()
    operations: tuple[str, ...] = ()
    resources: tuple[str, ...] = ()

    @property
    def takes_new_pods(self) -> bool:
        wanted = (
            (self.api_groups, {"", "*"}),
            (self.operations, {"CREATE", "*"}),
            (self.resources, {"pods", "*", "*/*"}),
        )
        return all(accepted.intersection(listed) for listed, accepted in wanted)


class _Webhook(Unchecked):
    name: str = ""
    rules: tuple[_WebhookRule, ...] = ()
    namespace_selector: api.LabelSelector = field(default_factory=api.LabelSelector)
    object_selector: api.LabelSelector = field(default_factory=api.LabelSelector)


class WebhookConfiguration(Unchecked):
    webhooks: tuple[_Webhook, ...] = ()


class _Selection(NamedTuple):
    """The pods that a webhook is called for."""

    name: str
    namespaces: set[str]
    pod_selector: tuple[Requirement, ...]

    def selects(self, namespace: str, labels: Labels) -> bool:
        return namespace in self.namespaces and matches(self.pod_selector, dict(labels))


class UnseenWebhooks:
    """`admitted` has the namespace and labels of each live pod, and `namespaces` are those in use."""

    def __init__(
        self, manifests: Sequence[Manifest], admitted: Collection[tuple[str, Labels]], namespaces: Collection[str]
    ) -> None:
        self._unseen = [
            selection
            for selection in _selections(manifests, namespaces)
            if not any(selection.selects(*pod) for pod in admitted)
        ]

    def caveats_of(self, template: Template) -> Iterator[Caveat]:
        for selection in self._unseen:
            if selection.selects(template.namespace, template.labels):
                yield caveat("webhook-unseen", selection.name)


def _selections(manifests: Sequence[Manifest], used: Collection[str]) -> Iterator[_Selection]:
    """Of the installed webhooks that may change a new pod in a way that is not modelled."""
    installed = [each for each in manifests if each.identity[:2] == MUTATING_WEBHOOKS and (each.live or each.replaced)]
    namespaces = selections.namespaces(manifests, used) if installed else {}
    for manifest in installed:
        for webhook in manifest.read(WebhookConfiguration).webhooks:
            if webhook.name.endswith(_MODELLED + _HARMLESS) or not any(rule.takes_new_pods for rule in webhook.rules):
                continue
            with located(manifest.place):
                by_namespace = podspec.selector(webhook.namespace_selector) or ()
                by_pod = podspec.selector(webhook.object_selector) or ()
            selected = {name for name, labels in namespaces.items() if matches(by_namespace, dict(labels))}
            yield _Selection(webhook.name or manifest.name, selected, by_pod)
