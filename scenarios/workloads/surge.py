"""The pods that stand for the peak of a Deployment's rolling update, where its template has changed."""

from __future__ import annotations

from collections import Counter

from podfit.scenarios.admission.requests import container_resources
from podfit.scenarios.kinds import api


def pods_at_peak(old: api.PodSpec, new: api.PodSpec, replicas: int, surge: int, *, same_rules: bool) -> tuple[int, int]:
    """How many old pods and how many new ones to count.

    If pods only shrink, the peak is at the start: every old pod, and the surge. If they grow it is at the end: every
    new pod, and as many old ones as the surge. Otherwise it is every new pod, and enough old ones to cover the start.
    """
    before = _requests(old)
    after = _requests(new)
    if same_rules and after < before:
        return replicas, surge
    at_start = {name: replicas * before[name] + surge * after[name] for name in +before}
    covering = (-((replicas * after[name] - amount) // before[name]) for name, amount in at_start.items())
    return max([surge, *covering]), replicas


def _requests(spec: api.PodSpec) -> Counter[str]:
    lasting = {each.name for each in spec.containers}
    total: Counter[str] = Counter()
    for each in container_resources(spec):
        if each.sidecar or each.name in lasting:
            total.update(each.requests)
    return total
