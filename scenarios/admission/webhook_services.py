"""The webhooks that have to answer for a pod to be created or evicted, and the pods that serve them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from podfit.encoding.caveats import Caveat, caveat
from podfit.encoding.model import NeededWebhook, Pod, Template, distinct_templates
from podfit.encoding.spec import Labels
from podfit.encoding.webhook_servers import never_back, servers_of
from podfit.scenarios.admission.api_requests import ApiRequest, request_for_labels
from podfit.scenarios.admission.installed_webhooks import Webhook
from podfit.scenarios.inventory import Manifest
from podfit.scenarios.kinds import podspec
from podfit.scenarios.kinds.selections import Service

_GUARD_OWN_PODS = {"strimzi.io": "strimzi.io/kind", "kubevirt.io": "kubevirt.io"}
"""The ends of the names of webhooks that see every eviction, and the label of the only pods that they hold."""


class WebhookServices:
    """`namespaces` has the labels of those in use."""

    def __init__(
        self,
        webhooks: Sequence[Webhook],
        manifests: Sequence[Manifest],
        pods: Sequence[Pod],
        namespaces: Mapping[str, Labels],
    ) -> None:
        self._namespaces = namespaces
        self._on_eviction = [each for each in webhooks if not each.mutates and _is_for_evictions(each)]
        self._down: list[Webhook] = []
        self._blocking_own_pod: dict[tuple[str, Labels], str] = {}
        """For the namespace and labels of a webhook's only pod, whose replacement it must admit: its name."""
        self.needed: tuple[NeededWebhook, ...] = ()
        if required := [each for each in webhooks if each.needed_service and each.takes_new_pods]:
            self._find_servers(required, manifests, pods)

    def _find_servers(self, webhooks: Sequence[Webhook], manifests: Sequence[Manifest], pods: Sequence[Pod]) -> None:
        services = {each.identity[2:]: each for each in manifests if each.identity[:2] == ("", "Service")}
        templates = distinct_templates(pods)
        requests = {(each.namespace, each.labels): self._request(each) for each in templates}
        dumped = {namespace for namespace, _ in requests}
        for webhook in webhooks:
            assert webhook.needed_service is not None
            namespace = webhook.needed_service[0]
            if (service := services.get(webhook.needed_service)) is None:
                # Every cluster has this Service, so with it the input has them all.
                if ("default", "kubernetes") in services and "kube-system" in dumped:
                    self._down.append(webhook)
                continue
            spec = service.read(Service).spec
            if not (spec and spec.selector):
                continue
            called = {key: webhook.is_called_for(request) for key, request in requests.items()}
            needed = NeededWebhook(
                webhook.name,
                namespace,
                podspec.pairs(spec.selector),
                frozenset(key for key, is_called in called.items() if is_called),
                frozenset(key for key, is_called in called.items() if is_called is None),
            )
            servers = servers_of(needed, pods)
            if not servers and not dumped.isdisjoint((namespace, "kube-system")):
                self._down.append(webhook)
            elif len(servers) == 1 and never_back([(needed, servers)], pods, servers, certainly=False):
                self._blocking_own_pod[namespace, pods[servers[0]].template.labels] = webhook.name
            self.needed += (needed,)

    def caveats_of(self, template: Template) -> Iterator[Caveat]:
        if name := self._blocking_own_pod.get((template.namespace, template.labels)):
            yield caveat("webhook-evicted", name)
        if not (self._down or self._on_eviction):
            return
        request = self._request(template)
        for webhook in self._down:
            if webhook.is_called_for(request) is not False:
                yield caveat("webhook-down", webhook.name)
        for webhook in self._on_eviction:
            marks = [label for end, label in _GUARD_OWN_PODS.items() if webhook.name.endswith(end)]
            if webhook.match.selects(request) and all(label in request.labels for label in marks):
                yield caveat("eviction-webhook", webhook.name)

    def _request(self, template: Template) -> ApiRequest:
        namespace_labels = dict(self._namespaces.get(template.namespace, ()))
        return request_for_labels(template.namespace, template.labels, namespace_labels)


def _is_for_evictions(webhook: Webhook) -> bool:
    """A policy engine, which takes pods too, lists evictions among all that it could be told to judge."""
    return not webhook.takes_new_pods and any("pods/eviction" in rule.resources for rule in webhook.match.rules)
