"""Mutating webhooks that have seen none of a cluster's or a workload's pods, which then do not show what they do."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

from podfit.encoding.caveats import Caveat, caveat
from podfit.encoding.labels import matches
from podfit.encoding.model import Template
from podfit.encoding.spec import Labels
from podfit.scenarios.admission.api_requests import PodToAdmit
from podfit.scenarios.admission.installed_webhooks import Webhook
from podfit.scenarios.admission.mutating.additions import Additions
from podfit.scenarios.admission.mutating.injectors import MESH_CONTAINERS
from podfit.scenarios.admission.mutating.opt_in import OPT_IN_CONTAINERS
from podfit.scenarios.admission.observations import Observations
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


class LaterMutators:
    """Webhooks that came after all the pods of a workload, and since which others in its namespace have got more."""

    def __init__(
        self, webhooks: Sequence[Webhook], observations: Observations, labels: Mapping[str, Mapping[str, str]]
    ) -> None:
        self._observations = observations
        self._added: dict[str, list[tuple[Webhook, set[str]]]] = {}
        """For each namespace, what the pods that are newer than a webhook have beyond their templates."""
        dated = [each for each in webhooks if each.created_at and each.takes_new_pods]
        for name, namespace in observations.namespaces.items() if dated else ():
            pods = [pod for workload in namespace.workloads for pod in workload.exact]
            for webhook in (each for each in dated if matches(each.match.by_namespace, labels[name])):
                seen = [pod for pod in pods if webhook.has_seen(pod.draft)]
                selected = (pod for pod in seen if matches(webhook.match.by_object, dict(pod.labels)))
                if len(seen) < len(pods) and (added := _added_to(selected)):
                    self._added.setdefault(name, []).append((webhook, added))

    def __bool__(self) -> bool:
        return bool(self._added)

    def caveats_of(self, pod: PodToAdmit) -> list[Caveat]:
        observed = self._observations.workloads.get(pod.workload) if pod.workload else None
        if observed is None:
            return []
        return [
            caveat("webhook-unseen", webhook.name)
            for webhook, added in self._added.get(pod.draft.namespace, ())
            if matches(webhook.match.by_object, dict(pod.draft.labels))
            and not any(webhook.has_seen(each.draft) for each in observed.pods)
            and not added <= _added_to(observed.pods)
        ]


def _added_to(pods: Iterable[Additions]) -> set[str]:
    """The names of containers, and the keys of tolerations and selectors, that no known injector has added."""
    added = {
        name for pod in pods for name in (*pod.sidecars, *pod.node_selector, *(each.key for each in pod.tolerations))
    }
    return added - MESH_CONTAINERS - OPT_IN_CONTAINERS
