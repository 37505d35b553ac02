"""Whether the plugins that read a namespace's annotations are on. Both are off by default."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from podfit.scenarios.admission.ages import is_newer
from podfit.scenarios.admission.namespaces import MEMORY_PRESSURE, NODE_SELECTOR, NamespacePolicy
from podfit.scenarios.admission.observations import Observations
from podfit.scenarios.admission.requests import container_resources, is_best_effort
from podfit.scenarios.admission.server_settings import NODE_SELECTOR_PLUGIN, TOLERATION_PLUGIN
from podfit.scenarios.kinds import api


def as_enforced(policies: Mapping[str, NamespacePolicy], observations: Observations) -> dict[str, NamespacePolicy]:
    """The namespaces' policies without the parts whose plugin is off.

    Where that is not known, the parts that restrict a pod stay and the default tolerations go, so that a yes holds.
    """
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
    if is_on is None:
        is_on = _is_on_by_memory_pressure(tolerating, observations)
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
    """Whether a pod has the default tolerations. Only keys count, as the plugin merges one into a wider one."""
    keys = {each.key for each in spec.tolerations}
    return "" in keys or all(each.key in keys for each in policy.default_tolerations)


def _is_on_by_memory_pressure(policies: Mapping[str, NamespacePolicy], observations: Observations) -> bool | None:
    """Whether PodTolerationRestriction is on, going by a toleration that it gives every pod which is not BestEffort.

    The DaemonSet controller adds the same one, so its pods show nothing.
    """
    is_refuted = False
    for name, policy in policies.items():
        for pod in observations.pods_in(name):
            if pod.draft.owner and pod.draft.owner.kind == "DaemonSet":
                continue
            if not _tolerates_memory_pressure(pod.spec):
                needs = container_resources(pod.spec)
                would_get_it = not all(is_best_effort(each.requests, each.limits) for each in needs)
                is_refuted |= would_get_it and is_newer(pod.draft, policy.changed_at)
            elif pod.origin and pod.is_exact and not _tolerates_memory_pressure(pod.origin.template.spec):
                return True
    return False if is_refuted else None


def _tolerates_memory_pressure(spec: api.PodSpec) -> bool:
    return any(each.key in ("", MEMORY_PRESSURE.key) for each in spec.tolerations)


def _is_on(
    plugin: str,
    policies: Mapping[str, NamespacePolicy],
    observations: Observations,
    has_additions: Callable[[api.PodSpec, NamespacePolicy], bool],
) -> bool | None:
    """Whether the plugin is on, going first by the running pods and then by the server's settings; None if unknown.

    One pod that got the additions outweighs all that lack them, as a webhook may do the plugin's work.
    """
    is_refuted = False
    for name, policy in policies.items():
        for pod in observations.pods_in(name):
            if not has_additions(pod.spec, policy):
                is_refuted |= is_newer(pod.draft, policy.changed_at)
            elif pod.origin and pod.is_exact and not has_additions(pod.origin.template.spec, policy):
                return True
    return False if is_refuted else observations.server.has_plugin(plugin)
