"""Pruning a catalog must leave its cheapest fleet as it was."""

import random
from itertools import combinations_with_replacement, product

import numpy as np
import pytest

import podfit
from podfit.encoding.offerings import Offerings, SharedLimit
from podfit.scenarios.buying.offers import offerings_for
from podfit.solver.sizing.dominance import undominated
from tests.builders import HOST, ZONE, anti_affinity, daemon_set, deployment, node_affinity, spread, toleration

WEB = deployment("web", 2, cpu=1)


def row(name, price, cpu=4, **more):
    return {"name": name, "cpu": cpu, "memory": "8Gi", "price": price, **more}


def pruned(objects, catalog, zones=None):
    offers = offerings_for(podfit.load(objects), catalog, zones=zones)
    return offers.offerings, undominated(offers.snapshot, offers.offerings)


@pytest.mark.parametrize(
    ("objects", "catalog", "kept"),
    [
        ([WEB], [row("dear", 2), row("cheap", 1), row("twin", 1), row("large", 3, 8)], "cheap large"),
        ([WEB], [row("gpu", 2, gpu=1, labels="disk=ssd"), row("plain", 1)], "plain"),
        ([deployment("job", gpu=1)], [row("gpu", 2, gpu=1), row("plain", 1)], "gpu plain"),
        ([WEB], [row("few", 1, max_count=1), row("many", 2)], "few many"),
        ([WEB], [row("few", 1, max_count=1), row("many", 1)], "many"),
        ([WEB], [row("tainted", 1, taints="a=b:NoSchedule"), row("open", 2)], "tainted open"),
        ([WEB], [row("slots", 2, pods=50), row("cheap", 1, pods=1)], "slots cheap"),
        (
            [WEB, daemon_set("agent", cpu=3, nodeSelector={"disk": "ssd"})],
            [row("ssd", 1, labels="disk=ssd"), row("hdd", 2, labels="disk=hdd"), row("tape", 3, labels="disk=tape")],
            "ssd hdd",
        ),
        (
            [deployment("web", 2, affinity=anti_affinity("web", "rack"))],
            [row("r1", 1, labels="rack=1"), row("r2", 2, labels="rack=2")],
            "r1 r2",
        ),
        ([WEB], [row("local", 1, zone="a"), row("wide", 2, zone="a"), row("wide", 2, zone="b")], "local wide wide"),
    ],
)
def test_a_type_goes_only_for_one_that_is_as_good_in_every_way(objects, catalog, kept):
    offerings, mask = pruned(objects, catalog)
    assert [offering.node.name for offering in offerings.only(mask)] == kept.split()


def test_a_type_that_takes_more_of_a_shared_limit_replaces_none_that_takes_less():
    offers = offerings_for(podfit.load([WEB]), [row("large", 1, 8), row("small", 2), row("dear", 3)])
    free = offers.offerings
    limited = Offerings(list(free), free.most, free.scale, [SharedLimit(np.array([8, 4, 4]), 12)])
    assert undominated(offers.snapshot, free).tolist() == [True, False, False]
    assert undominated(offers.snapshot, limited).tolist() == [True, True, False]


def holds(nodes, pods, agent_cpu):
    """Whether some assignment of the pods to the nodes keeps every rule. It shares no code with the solver."""
    free = [node.allocatable["cpu"] // 1000 - agent_cpu * (node.labels["disk"] == "ssd") for node in nodes]
    allowed = [
        [
            number
            for number, node in enumerate(nodes)
            if (rule != "ssd" or node.labels["disk"] == "ssd") and (rule == "tolerant" or not node.taints)
        ]
        for _, _, rule in pods
    ]
    for hosts in product(*allowed):
        used = [sum(cpu for (_, cpu, _), host in zip(pods, hosts, strict=True) if host == n) for n in range(len(nodes))]
        is_valid = all(amount <= room for amount, room in zip(used, free, strict=True))
        for name, _, rule in set(pods):
            own = [host for (other, _, _), host in zip(pods, hosts, strict=True) if other == name]
            if rule == "apart":
                is_valid &= len(set(own)) == len(own)
            elif rule in (HOST, ZONE):
                domains = [node.labels[ZONE] if rule == ZONE else number for number, node in enumerate(nodes)]
                counts = [sum(domains[host] == domain for host in own) for domain in set(domains)]
                is_valid &= max(counts) - min(counts) <= 1
        if is_valid:
            return True
    return False


def cheapest(offerings, pods, agent_cpu):
    fleets = [each for size in (1, 2, 3) for each in combinations_with_replacement(range(len(offerings)), size)]
    for fleet in sorted(fleets, key=lambda fleet: offerings.price[list(fleet)].sum()):
        nodes = [offerings[each].node for each in fleet]
        if offerings.allows(offerings.counts(list(fleet))) and holds(nodes, pods, agent_cpu):
            return offerings.price[list(fleet)].sum()
    return None


def test_pruning_keeps_the_cost_that_brute_force_finds():
    dropped = 0
    for seed in range(40):
        rng = random.Random(seed)
        catalog = [
            row(
                f"t{number}",
                rng.randint(1, 5),
                rng.randint(2, 6),
                labels=f"disk={rng.choice(['ssd', 'hdd'])}",
                taints=rng.choice(["", "", "", "a=b:NoSchedule"]),
                max_count=rng.choice([None, None, 1]),
                zone=rng.choice([None, None, "a"]),
            )
            for number in range(6)
        ]
        agent_cpu = rng.choice([0, 2])
        objects = [daemon_set("agent", cpu=agent_cpu, nodeSelector={"disk": "ssd"}, tolerations=[toleration()])]
        objects = objects if agent_cpu else []
        pods = []
        for name, replicas in (("a", 2), ("b", 1)):
            rules = {
                "ssd": {"affinity": node_affinity("disk", "In", "ssd")},
                "tolerant": {"tolerations": [toleration()]},
                "apart": {"affinity": anti_affinity(name)},
                HOST: {"topologySpreadConstraints": [spread(name, HOST)]},
                ZONE: {"topologySpreadConstraints": [spread(name)]},
            }
            rule = rng.choice(list(rules))
            cpu = rng.randint(1, 3)
            objects.append(deployment(name, replicas, cpu=cpu, **rules[rule]))
            pods += [(name, cpu, rule)] * replicas
        offerings, mask = pruned(objects, catalog, "a,b")
        assert cheapest(offerings.only(mask), pods, agent_cpu) == cheapest(offerings, pods, agent_cpu), seed
        dropped += (~mask).sum()
    assert dropped > 40
