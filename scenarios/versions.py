"""Which release of Kubernetes a cluster runs, as far as its nodes show."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import NamedTuple

from podfit.scenarios.inventory import NodeRecord

MODELLED_MINOR = 34
"""podfit models Kubernetes 1.34, and takes a cluster for that release unless a kubelet states another."""
_CONTROL_PLANE_LABELS = ("node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/master")
_MINOR = re.compile(r"v?1\.(\d{1,4})\b")
_FIRST_WITH_WIDER_SKEW = 25
"""From this release on, a kubelet may be three releases older than the API server. Before, it was two."""


class ClusterVersion(NamedTuple):
    """The minor releases that the API server may have, such as 31 for 1.31."""

    oldest: int
    newest: int


def cluster_version(nodes: Iterable[NodeRecord]) -> ClusterVersion:
    """The API server is as new as the newest kubelet, or newer by the skew that Kubernetes allows.

    A control plane's own nodes are upgraded with it, so they tell its release. A managed cluster shows none of them.
    """
    stated = [(record, _MINOR.match(record.status.kubelet_version)) for record in nodes]
    minors = [(record, int(found[1])) for record, found in stated if found]
    if not minors:
        return ClusterVersion(MODELLED_MINOR, MODELLED_MINOR)
    newest_kubelet = max(minor for _, minor in minors)
    if any(label in record.node.labels for record, _ in minors for label in _CONTROL_PLANE_LABELS):
        return ClusterVersion(newest_kubelet, newest_kubelet)
    oldest_kubelet = min(minor for _, minor in minors)
    skew = 3 if oldest_kubelet >= _FIRST_WITH_WIDER_SKEW else 2
    return ClusterVersion(newest_kubelet, max(newest_kubelet, oldest_kubelet + skew))
