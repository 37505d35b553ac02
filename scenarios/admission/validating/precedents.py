"""What running pods show that a validating webhook lets through.

Its rules are not in the input. Those of policy engines are mostly about privileges, images, resources
and labels, so a new pod is in doubt where it differs in these from all the pods that the webhook has passed.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from podfit.encoding.labels import matches
from podfit.encoding.spec import CPU, MEMORY
from podfit.scenarios.admission.api_requests import PodToAdmit
from podfit.scenarios.admission.engines.fields_read import LABELS_OF_CONTROLLERS
from podfit.scenarios.admission.installed_webhooks import Webhook
from podfit.scenarios.admission.mutating.additions import Additions
from podfit.scenarios.admission.observations import Observations
from podfit.scenarios.admission.requests import ContainerResources, container_resources
from podfit.scenarios.admission.security.standards import LATEST, SecurityStandard
from podfit.scenarios.kinds import api
from podfit.scenarios.kinds.images import ImageReference

_BASELINE = SecurityStandard("baseline", LATEST)
_RESTRICTED = SecurityStandard("restricted", LATEST)
_OF_GKE = "warden-validating.common-webhooks.networking.gke.io"
"""Every GKE cluster has it. It holds pods to Autopilot's limits on privileges, and knows no rules of the user's."""
_VERIFY_IMAGES = ("ivpol.validate.kyverno.svc", "policy.sigstore.dev", "connaisseur-svc.")
"""The starts of the names of webhooks that check each image's signature."""
_SET_BY_HELM = frozenset(("helm.sh/chart", "app.kubernetes.io/managed-by", "chart", "heritage", "release"))
"""Pods have these labels because a chart made them, so that is no sign of a rule."""


class _Objectionable(NamedTuple):
    """What a policy may have against a pod, each as a phrase."""

    privileges: frozenset[str]
    others: frozenset[str]


class _Allowed(NamedTuple):
    """What the pods that a webhook has passed show it to allow."""

    traits: frozenset[str]
    """The phrases of `_Objectionable` that hold of any of them."""
    labels: frozenset[str]
    """The keys that all of their templates have."""
    images: frozenset[str]


class Precedents:
    """Compares new pods with the running ones that each webhook has passed."""

    def __init__(self, observations: Observations, namespace_labels: Mapping[str, Mapping[str, str]]) -> None:
        self._observations = observations
        self._namespace_labels = namespace_labels
        self._known: dict[tuple[int, str], _Allowed | None] = {}

    def doubt(self, webhook: Webhook, pod: PodToAdmit) -> str:
        """A trait of a new pod that no pod which the webhook has passed has; empty if there is none."""
        key = (id(webhook), pod.draft.namespace)
        if key not in self._known:
            self._known[key] = self._precedent(webhook, pod.draft.namespace)
        precedent = self._known[key]
        traits = _traits(pod.spec, pod.admitted.needs, pod.shows_contexts)
        if webhook.name == _OF_GKE:
            return min(traits.privileges.difference(precedent.traits if precedent else ()), default="")
        if precedent is None:
            return "it has passed no pod of the input"
        new = sorted(traits.privileges - precedent.traits) + sorted(traits.others - precedent.traits)
        if webhook.name.startswith(_VERIFY_IMAGES):
            new += (f"the image {each.image}" for each in pod.spec.all_containers if each.image not in precedent.images)
        # An operator adds labels of its own, which no template states.
        if pod.shows_contexts:
            new += (f"no label {name}" for name in sorted(precedent.labels - dict(pod.draft.labels).keys()))
        return new[0] if new else ""

    def predates(self, webhook: Webhook, pod: PodToAdmit) -> bool:
        """Whether every pod of a running one's workload is older than the webhook, which has then passed none."""
        observed = self._observations.workloads.get(pod.workload) if pod.workload else None
        if observed is None or webhook.name == _OF_GKE:
            return False
        return not any(webhook.has_seen(each.draft) for each in observed.pods)

    def _precedent(self, webhook: Webhook, namespace: str) -> _Allowed | None:
        """That of the namespace's own pods or, if it has none, that of all other namespaces.

        Webhooks often exempt a namespace from their rules on privileges, and `kube-system` from all. So privileges
        count only in their own namespace, and `kube-system` for no other.
        """
        if own := self._passed(webhook, [namespace]):
            return _precedent_of(own, with_privileges=True)
        others = self._passed(webhook, (each for each in self._observations.namespaces if each != "kube-system"))
        return _precedent_of(others, with_privileges=False) if others else None

    def _passed(self, webhook: Webhook, namespaces: Iterable[str]) -> list[Additions]:
        return [
            pod
            for name in namespaces
            if matches(webhook.match.by_namespace, self._namespace_labels[name])
            for pod in self._observations.pods_in(name)
            if matches(webhook.match.by_object, dict(pod.labels)) and webhook.has_seen(pod.draft)
        ]


def _precedent_of(pods: Sequence[Additions], *, with_privileges: bool) -> _Allowed:
    found: set[str] = set()
    # A new pod is judged before unknown webhooks have changed it, so the templates of these count as passed too.
    templates = [each.origin.template for each in pods if each.origin and each.is_exact]
    for spec in (*(each.spec for each in pods), *(each.spec for each in templates)):
        traits = _traits(spec, container_resources(spec), shows_contexts=True)
        found |= traits.others | traits.privileges if with_privileges else traits.others
    keys = [
        set(each.origin.template.metadata.labels if each.origin and each.is_exact else dict(each.labels))
        for each in pods
    ]
    common = (key for key in set.intersection(*keys) - _SET_BY_HELM if not key.endswith(LABELS_OF_CONTROLLERS))
    images = frozenset(container.image for each in pods for container in each.spec.all_containers)
    return _Allowed(frozenset(found), frozenset(common) if templates else frozenset(), images)


def _traits(spec: api.PodSpec, needs: Sequence[ContainerResources], shows_contexts: bool) -> _Objectionable:
    privileges = frozenset(_BASELINE.forbidden(spec, {}))
    others = {*_RESTRICTED.forbidden(spec, {}), *(_RESTRICTED.missing(spec) if shows_contexts else ())} - privileges
    for container in spec.init_containers + spec.containers:
        others.update(_traits_of_image(container.image))
    for need in needs:
        for side, given in (("request", need.requests), ("limit", need.limits)):
            others.update(f"no {name} {side}" for name in (CPU, MEMORY) if name not in given and not need.init)
    return _Objectionable(privileges, frozenset(others))


def _traits_of_image(image: str) -> Iterator[str]:
    if not image:
        return
    reference = ImageReference.parse(image)
    yield f"an image from {reference.registry}"
    if not reference.digest:
        yield "an image with no digest"
        if reference.tag in ("", "latest"):
            yield "the tag latest"
