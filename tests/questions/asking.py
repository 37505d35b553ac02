"""Every question that reads a cluster, as a function of that cluster and of the common options."""

import podfit
from tests.builders import HOST

CATALOG = [
    {"name": "small", "cpu": 4, "memory": "16Gi", "price": 1},
    {"name": "large", "cpu": 16, "memory": "64Gi", "price": 3.5},
]
WORKER = {"name": "worker", "cpu": 1}

SEARCHES = {
    "place": podfit.place,
    "size": lambda cluster, **options: podfit.size(cluster, CATALOG, **options),
    "headroom": lambda cluster, **options: podfit.headroom(cluster, WORKER, **options),
    "drain": lambda cluster, **options: podfit.drain(cluster, each=HOST, **options),
    "upgrade": podfit.upgrade,
    "consolidate": podfit.consolidate,
    "make-room": podfit.make_room,
    "make-room by evicting": lambda cluster, **options: podfit.make_room(cluster, by="evicting", **options),
    "fragmentation": lambda cluster, **options: podfit.fragmentation(cluster, sizes=[1], **options),
}
QUESTIONS = SEARCHES | {
    "inspect": podfit.inspect,
    "explain": lambda cluster, **options: podfit.explain(cluster, "web", **options),
}
