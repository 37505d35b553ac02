"""A cluster's mutating webhooks that have seen none of its pods, so that nothing shows what they do to a new one."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping

from podfit.encoding.caveats import Caveat, caveat
from podfit.encoding.labels import matches
from podfit.encoding.model import Template
from podfit.encoding.spec import Labels
from podfit.scenarios.admission.installed_webhooks import Webhook
from podfit.scenarios.inventory import Draft


class UnseenWebhooks:
    """`admitted` has the drafts of the live pods, and `namespaces` the labels of those in use."""

    def __init__(
        self, webhooks: Iterable[Webhook], admitted: Collection[Draft], namespaces: Mapping[str, Labels]
    ) -> None:
        self._namespaces = namespaces
        mutating = (each for each in webhooks if each.mutates and each.is_opaque and each.takes_new_pods)
        self._unseen = [each for each in mutating if not any(self._has_changed(each, pod) for pod in admitted)]

    def caveats_of(self, template: Template) -> Iterator[Caveat]:
        for webhook in self._unseen:
            if self._selects(webhook, template.namespace, template.labels):
                yield caveat("webhook-unseen", webhook.name)

    def _has_changed(self, webhook: Webhook, pod: Draft) -> bool:
        return self._selects(webhook, pod.namespace, pod.labels) and webhook.has_seen(pod)

    def _selects(self, webhook: Webhook, namespace: str, labels: Labels) -> bool:
        in_namespace = matches(webhook.match.by_namespace, dict(self._namespaces.get(namespace, ())))
        return in_namespace and matches(webhook.match.by_object, dict(labels))
