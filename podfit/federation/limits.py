"""What limits a binding's replicas where no nodes are known: clusters' pooled totals, and federated quotas."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping

from podfit.encoding.spec import PODS
from podfit.federation.binding import ResourceBinding
from podfit.federation.propagation import SchedulingError
from podfit.scenarios.formats.quantity import format_amount
from podfit.scenarios.inventory import Identity

_UNLIMITED = 2**31 - 1


class PooledUsage:
    """What bindings have taken from each cluster since it reported its `status.resourceSummary`."""

    def __init__(self) -> None:
        self._taken: defaultdict[str, Counter[str]] = defaultdict(Counter)

    def count(self, binding: ResourceBinding, sign: int) -> None:
        """Adds a binding's unreported replicas, or with a `sign` of -1 takes them off."""
        for cluster, replicas in binding.unreported.items():
            for resource, amount in binding.usage.items():
                self._taken[cluster][resource] += sign * replicas * amount

    def room(self, binding: ResourceBinding, cluster: str, free: Mapping[str, int]) -> int:
        """How many more replicas the totals allow, given what the cluster reported as `free`."""
        taken = self._taken[cluster]
        asked = binding.usage if PODS in free else dict(binding.spec.requests)
        limits = ((free.get(resource, 0) - taken[resource]) // amount for resource, amount in asked.items())
        return max(0, min(limits, default=_UNLIMITED))


def check_quotas(
    quotas: Mapping[Identity, Mapping[str, int]],
    bindings: Collection[ResourceBinding],
    binding: ResourceBinding,
    clusters: Mapping[str, int],
) -> None:
    """Raises SchedulingError if giving one of the bindings those targets exceeds a FederatedResourceQuota."""
    more = sum(clusters.values()) - sum(binding.clusters.values())
    if more <= 0:
        return
    for identity, limits in quotas.items():
        if identity.namespace != binding.namespace:
            continue
        peers = [each for each in bindings if each.namespace == binding.namespace]
        for resource, amount in binding.usage.items():
            used = sum(each.usage.get(resource, 0) * sum(each.clusters.values()) for each in peers)
            total = used + more * amount
            if resource in limits and total > limits[resource]:
                raise SchedulingError(
                    "QuotaExceeded",
                    f"FederatedResourceQuota({binding.namespace}/{identity.name}) exceeded for resource {resource}: "
                    f"requested sum {format_amount(resource, total)}, "
                    f"limit {format_amount(resource, limits[resource])}.",
                )
