"""Whether the plugins that read a namespace's annotations are on. Both are off by default."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping

from podfit.scenarios.admission.ages import is_newer
from podfit.scenarios.admission.mutating.additions import Additions
from podfit.scenarios.admission.namespaces import NODE_SELECTOR, NamespacePolicy
from podfit.scenarios.admission.observations import Observations
from podfit.scenarios.admission.server_settings import NODE_SELECTOR_PLUGIN, TOLERATION_PLUGIN
from podfit.scenarios.kinds import api


def as_enforced(policies: Mapping[str, NamespacePolicy], observations: Observations) -> dict[str, NamespacePolicy]:
    """Without what a plugin that is off would do. Where that is not known, a pod gets the rules but no toleration."""
    selecting = {name: each for name, each in policies.items() if NODE_SELECTOR in each.metadata.annotations}
    tolerating = {name: each for name, each in policies.items() if each.default_tolerations or each.allowed_tolerations}
    result = dict(policies)
    is_on = _is_on(NODE_SELECTOR_PLUGIN, selecting, observations, _has_selector)
    for name, policy in selecting.items():
        if is_on is None:
            result[name] = policy._replace(doubts_selector=True)
        elif not is_on:
            result[name] = policy._replace(node_selector=None)
    is_on = _is_on(TOLERATION_PLUGIN, tolerating, observations, _has_tolerations)
    for name in tolerating:
        policy = result[name]
        if is_on is None:
            result[name] = policy._replace(default_tolerations=(), possible_tolerations=policy.default_tolerations)
        elif not is_on:
            result[name] = policy._replace(default_tolerations=(), allowed_tolerations=())
    return result


def _has_selector(spec: api.PodSpec, policy: NamespacePolicy) -> bool:
    return (policy.node_selector or {}).items() <= spec.node_selector.items()


def _has_tolerations(spec: api.PodSpec, policy: NamespacePolicy) -> bool:
    """By their keys, as the plugin merges a toleration into a wider one."""
    keys = {each.key for each in spec.tolerations}
    return "" in keys or all(each.key in keys for each in policy.default_tolerations)


def _is_on(
    plugin: str,
    policies: Mapping[str, NamespacePolicy],
    observations: Observations,
    has_additions: Callable[[api.PodSpec, NamespacePolicy], bool],
) -> bool | None:
    """A pod that got what its template lacks counts for most, as a webhook may do the plugin's work."""
    is_refuted = False
    for pod, policy in _pods_under(policies, observations):
        if not has_additions(pod.spec, policy):
            is_refuted |= is_newer(pod.draft, policy.changed_at)
        elif pod.origin and pod.is_exact and not has_additions(pod.origin.template.spec, policy):
            return True
    return False if is_refuted else observations.server.has_plugin(plugin)


def _pods_under(
    policies: Mapping[str, NamespacePolicy], observations: Observations
) -> Iterator[tuple[Additions, NamespacePolicy]]:
    for name, policy in policies.items():
        for workload in observations.namespaces[name].workloads if name in observations.namespaces else ():
            yield from ((pod, policy) for pod in workload.pods)
