"""Whatever is wrong with an object or a table, loading gives a cluster or an InputError."""

import contextlib
import copy
import json
import random

import pytest

from podfit import InputError, load
from tests import builders
from tests.builders import live
from tests.scenarios.helpers import running, saved
from tests.scenarios.test_admission import limit_range, quota
from tests.scenarios.test_gangs import job_set, leader_worker_set, pytorch, ray, volcano
from tests.scenarios.test_gpus import hami, hami_node
from tests.scenarios.test_profiles import PACKING
from tests.scenarios.test_workloads import autoscaler, cron_job

ODD_VALUES = [None, "", "x", "{}", "$X", -1, 0, 1.5, 10**30, True, [], [None], [[]], ["x"], {}, {"x": None}, {"x": {}}]
RULES = {"affinity": builders.anti_affinity("web"), "spread": builders.spread("web"), "claims": ["data"], "ports": [80]}
CLUSTERS = [
    [builders.deployment("web", 2, cpu=1, **RULES), autoscaler(1, 3), *running("web", 1, cpu=1), builders.node("n")],
    [live(builders.stateful_set("db", 2)), builders.daemon_set("agent"), cron_job(), builders.node("n")],
    [*builders.bound_claim("data", within={"a": ["b"]}), builders.storage_class("s"), builders.attach_limit("n", 1)],
    [limit_range(max={"cpu": 1}), quota({"pods": 1}), builders.priority_class("p", 1), builders.pod("a", cpu=1)],
    [PACKING, builders.service("web"), builders.disruption_budget("web", minAvailable=1), *builders.gang("g", 1)],
    [hami_node(), builders.pod("a", **hami(gpumem=10)), builders.pod("b", fraction=0.5, topology="rack")],
    [pytorch(), volcano(), job_set(), leader_worker_set(), ray()],
]


def places(value):
    for key, item in value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ():
        yield value, key
        yield from places(item)


@pytest.mark.parametrize("seed", range(len(CLUSTERS)))
def test_damaged_objects(tmp_path, seed):
    rng = random.Random(seed)
    for _ in range(150):
        objects = copy.deepcopy(CLUSTERS[seed])
        holder, key = rng.choice(list(places(objects)))
        holder[key] = rng.choice(ODD_VALUES)
        with contextlib.suppress(InputError):
            assert repr(load(saved(tmp_path, "a.json", json.dumps(objects)))).startswith("Cluster(")


def test_damaged_tables(tmp_path):
    rng = random.Random(0)
    text = (
        "kind,name,count,cpu,Memory (GiB),gpu,labels,taints,price,gang,min_member,duration,tolerations\n"
        "node,n,2,4.5,16,1,a=b,a=b:NoSchedule,0.5,,,,\npod,p,3,500m,1.5,0.5,a=b,,,g,2,1m30s,a=b:NoSchedule\n"
    )
    for _ in range(300):
        at = rng.randrange(len(text))
        damaged = (
            text[:at] + rng.choice(['"', ",", ";", "\n", "", "-", ".", "e99", "\0", " ", "(", "²"]) + text[at + 1 :]
        )
        with contextlib.suppress(InputError):
            assert repr(load(saved(tmp_path, "a.csv", damaged))).startswith("Cluster(")
