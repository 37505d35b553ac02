"""The webhooks that a cluster's MutatingWebhookConfigurations and ValidatingWebhookConfigurations name."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from msgspec import field

from podfit.scenarios.admission.ages import created_at, is_newer
from podfit.scenarios.admission.api_requests import ApiRequest
from podfit.scenarios.admission.matching import Expression, Match, RequestRule, Selectors, all_hold
from podfit.scenarios.admission.validating.expressions import written_out
from podfit.scenarios.admission.validating.policies import PolicyObject
from podfit.scenarios.formats.decoding import Unchecked, located
from podfit.scenarios.inventory import Draft, Manifest
from podfit.scenarios.kinds.known import MUTATING_POLICY, MUTATING_WEBHOOKS, VALIDATING_WEBHOOKS

RULES_LISTED = "podfit/rules-listed"
"""The annotation by which a snapshot says whether it could list the rules of a policy engine's configuration."""
_MODELLED = (
    *("istio.io", "linkerd.io", "vault.hashicorp.com", "consul.hashicorp.com", "dapr.io", "gcsfuse.csi.storage.gke.io"),
    "vpa.k8s.io",
)
"""The ends of the names of mutating webhooks that podfit models by the labels and annotations which they read."""
_HARMLESS = (
    *("elbv2.k8s.aws", "pod-identity-webhook.amazonaws.com", "iam-for-pods.amazonaws.com"),
    "azure-workload-identity.io",
)
"""The ends of the names of mutating webhooks that add only readiness gates, variables and tokens."""
_CHECK_OWN_FIELDS = (
    *("vpc.k8s.aws", "validatepod.volcano.sh"),
    *(f"v{kind}.kb.io" for kind in ("pod", "job", "deployment", "statefulset")),
)
"""The ends of the names of validating webhooks that look only at their own system's labels and annotations."""
_REFUSE_NOTHING = tuple(f"{name}pol.validate.kyverno.svc" for name in ("g", "ng", "m", "nm"))
"""The starts of the names of the webhooks through which Kyverno generates and changes other objects."""


class _ServiceReference(Unchecked):
    namespace: str = ""
    name: str = ""


class _ClientConfig(Unchecked):
    service: _ServiceReference | None = None


class _WebhookEntry(Selectors):
    name: str = ""
    rules: tuple[RequestRule, ...] = ()
    match_conditions: tuple[Expression, ...] = ()
    failure_policy: str = "Fail"
    client_config: _ClientConfig = field(default_factory=_ClientConfig)


class WebhookConfiguration(Unchecked):
    webhooks: tuple[_WebhookEntry, ...] = ()


class Webhook(NamedTuple):
    name: str
    mutates: bool
    match: Match
    conditions: tuple[str, ...]
    needed_service: tuple[str, str] | None
    """The namespace and name of the Service without whose answer its requests are refused."""
    created_at: float = 0.0
    """Of its configuration, in seconds since 1970; 0 if that is not known."""
    rules_listed: bool | None = None
    """Whether a snapshot could list the rules of its policy engine; None for any other webhook or input."""
    configuration: str = ""
    """The name of the object that declares it."""

    @property
    def is_opaque(self) -> bool:
        """Whether podfit does not know what it does to a pod."""
        if self.mutates:
            # Kueue's has the name that kubebuilder gives to any webhook for pods.
            is_kueues = self.name == "mpod.kb.io" and "kueue" in self.configuration.split("-")
            return not (is_kueues or self.name.endswith(_MODELLED + _HARMLESS))
        return not (self.name.endswith(_CHECK_OWN_FIELDS) or self.name.startswith(_REFUSE_NOTHING))

    @property
    def takes_new_pods(self) -> bool:
        return self.match.takes_new("", "pods")

    def has_seen(self, pod: Draft) -> bool:
        """Whether some pod of that draft is known to be newer. Any counts if the webhook's own age is not known."""
        return not self.created_at or is_newer(pod, self.created_at)

    def is_called_for(self, request: ApiRequest) -> bool | None:
        """None if that depends on a condition that cannot be evaluated."""
        return self.match.takes(request) and all_hold(self.conditions, request)


def installed_webhooks(manifests: Iterable[Manifest]) -> list[Webhook]:
    """The webhooks of live configurations, and of manifests that replace one. Nothing shows that any other runs."""
    found = []
    for manifest in manifests:
        if manifest.identity[:2] in (MUTATING_WEBHOOKS, VALIDATING_WEBHOOKS) and (manifest.live or manifest.replaced):
            listed = (manifest.replaced or manifest).metadata.annotations.get(RULES_LISTED)
            created = created_at(manifest)
            for entry in manifest.read(WebhookConfiguration).webhooks:
                with located(manifest.place):
                    match = Match.of(entry, entry.rules)
                service = entry.client_config.service if entry.failure_policy == "Fail" else None
                webhook = Webhook(
                    entry.name or manifest.name,
                    manifest.identity[:2] == MUTATING_WEBHOOKS,
                    match,
                    tuple(written_out(each.expression, {}) for each in entry.match_conditions),
                    (service.namespace, service.name) if service else None,
                    created,
                    None if listed is None else listed == "true",
                    manifest.name,
                )
                found.append(webhook)
        elif manifest.identity[:2] == MUTATING_POLICY and (manifest.live or manifest.replaced):
            found.append(_of_mutating_policy(manifest))
    return found


def names_of_mutating_webhooks(manifests: Iterable[Manifest]) -> frozenset[str]:
    """The names of the webhooks and of their configurations, whether these are live or are yet to be applied."""
    names = set()
    for manifest in manifests:
        if manifest.identity[:2] == MUTATING_WEBHOOKS:
            names.add(manifest.name)
            names.update(each.name for each in manifest.read(WebhookConfiguration).webhooks)
    return frozenset(names)


def _of_mutating_policy(manifest: Manifest) -> Webhook:
    """Like a webhook's, its changes are known by the pods that it has made them to."""
    spec = manifest.read(PolicyObject).spec
    with located(manifest.place):
        return Webhook(manifest.name, True, spec.match(), spec.written_conditions(), None, created_at(manifest))
