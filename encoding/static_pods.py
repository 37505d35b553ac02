"""The room that static pods, such as kube-proxy on GKE, would take on a new node."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping

from podfit.encoding.like_nodes import LikeNodes
from podfit.encoding.spec import PODS, Amounts

StaticPods = Mapping[str, Mapping[str, Amounts]]
"""For each node, the requests of each of its static pods, under the pod's name without the node's."""


def static_pods(pods: Iterable[tuple[str, str, Amounts]]) -> StaticPods:
    """From the name, the node and the requests of each mirror pod."""
    by_node: defaultdict[str, dict[str, Amounts]] = defaultdict(dict)
    for name, node, requests in pods:
        by_node[node][name.removesuffix(f"-{node}")] = requests
    return dict(by_node)


def usual_requests(static: StaticPods, like: LikeNodes, workers: LikeNodes) -> Counter[str]:
    """The sum of the static pods which at least half of the `like` nodes run, each at its largest."""
    hosts = Counter(name for node in like.nodes for name in static.get(node.name, ()))
    everywhere = Counter(name for node in workers.nodes for name in static.get(node.name, ()))
    largest: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for node in like.nodes:
        for name, requests in static.get(node.name, {}).items():
            is_one_nodes_own = everywhere[name] == 1 and len(like.nodes) > 1
            if 2 * hosts[name] >= len(like.nodes) and not is_one_nodes_own:
                largest[name] |= Counter({**dict(requests), PODS: 1})
    return sum(largest.values(), Counter())
