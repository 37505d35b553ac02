"""An answer to each question, about a cluster with awkward names."""

from functools import cache
from pathlib import Path

import podfit
from podfit.batch.result import Batch
from podfit.output.tables import Table
from tests import builders as b

MATH, TAG, FORMULA, ESCAPE, LONG = r"$a_b^\oops$", "<b>&amp;", "=1+1", "red\x1b[31m", "very-" * 40 + "long"
NAMES = (MATH, TAG, FORMULA, ESCAPE, LONG)
CATALOG = [{"name": MATH, "cpu": 8, "memory": "32Gi", "price": 1}, {"name": TAG, "cpu": 4, "memory": "8Gi", "price": 1}]
PROBE = b.pod(MATH, 1)
SEARCH = {"deterministic": True, "time_limit": 0.5}


def awkward():
    """Each node has 4 CPUs and runs a pod of 1. One workload fits nowhere, and one pod only once another has moved."""
    running = b.replica_set(TAG, len(NAMES), cpu=1)
    return podfit.load(
        [b.node(name, gpu=2, zone=name) for name in NAMES],
        running,
        b.owned_by(running, [b.pod(name, 1, node=name, labels={"app": TAG}) for name in NAMES]),
        b.gang(MATH, 2, cpu=1, gpu=1, annotations={"podfit/duration": "60"}),
        b.deployment(LONG, 2, cpu=6),
        b.pod("whole", 4),
    )


def batch(rows, swept=()):
    """`rows` are dicts of the swept values and the figures."""
    rows = [{"scenario": MATH, "question": "size", "error": None, "passed": True, **row} for row in rows]
    rows = [{"verdict": "Yes.", "proved_yes": True, "unmet": [], **row} for row in rows]
    return Batch(Table.of_rows(dict.fromkeys(rows[0], str), [row.values() for row in rows]), swept, Path("out"))


QUESTIONS = {
    "inspect": podfit.inspect,
    "place": lambda cluster: podfit.place(cluster, **SEARCH),
    "matrices": podfit.matrices,
    "explain": lambda cluster: podfit.explain(cluster.add(PROBE), MATH),
    "size": lambda cluster: podfit.size(cluster, CATALOG, **SEARCH),
    "size-for-wait": lambda cluster: podfit.size(
        cluster.add(pods=[{"name": f"job{n}", "cpu": 1, "arrival": n, "duration": 9} for n in range(4)]),
        CATALOG,
        wait="p50=5s",
        **SEARCH,
    ),
    "headroom": lambda cluster: podfit.headroom(cluster, PROBE, **SEARCH),
    "room-to-grow": lambda cluster: podfit.headroom(cluster.add(PROBE), growth="8%/month", **SEARCH),
    "drain": lambda cluster: podfit.drain(cluster, each=b.ZONE, **SEARCH),
    "rollout": lambda cluster: podfit.rollout(cluster, apply=[b.deployment(name, cpu=1) for name in NAMES], **SEARCH),
    "upgrade": lambda cluster: podfit.upgrade(cluster, **SEARCH),
    "largest-gang": lambda cluster: podfit.largest_gang(cluster, gpus=1, level=b.ZONE, **SEARCH),
    "fragmentation": lambda cluster: podfit.fragmentation(cluster, **SEARCH),
    "consolidate": lambda cluster: podfit.consolidate(cluster, **SEARCH),
    "make-room": lambda cluster: podfit.make_room(cluster, **SEARCH),
    "simulate": podfit.simulate,
    "run": lambda _: batch([{TAG: x, "kind": name, "cost": 1} for x in (MATH, LONG) for name in NAMES], [TAG, "kind"]),
}


@cache
def answer(question):
    return QUESTIONS[question](awkward())
