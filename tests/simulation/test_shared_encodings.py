"""How often a simulation encodes its cluster, and what it remembers in between, does not change its history."""

import random
from itertools import permutations

import pytest

import podfit
from podfit.simulation.encoder import Encoder
from tests import builders as b


def outages(seed):
    """A crowded cluster whose nodes fail one after another, so that pods terminate, wait and preempt."""
    draw = random.Random(seed)
    nodes = [b.node(f"n{number}", cpu=8, memory="16Gi", zone="abc"[number % 3]) for number in range(15)]
    classes = [b.priority_class(f"p{value}", value) for value in range(3)]
    workloads = []
    for number in range(28):
        name = f"web{number}"
        rules = draw.choice([{}, {"spread": b.spread(name)}, {"affinity": b.anti_affinity(name)}])
        fields = {"cpu": draw.choice([0.5, 1, 2]), "memory": draw.choice(["1Gi", "3Gi"]), **rules}
        kind = draw.choice([b.deployment, b.deployment, b.stateful_set])
        workloads.append(kind(name, draw.randint(2, 5), priorityClassName=f"p{draw.randrange(3)}", **fields))
    events = [{"at": 60 + 20 * turn, "outage": f"n{node}"} for turn, node in enumerate(draw.sample(range(15), 6))]
    return podfit.load(nodes, classes, workloads), events


def run(cluster, events):
    simulator = podfit.Simulator(cluster, events=events)
    return simulator.run().result(), simulator._plane.cluster.occupancy.encodings


@pytest.mark.parametrize("skips_retries", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_one_encoding_for_all_outages_gives_the_history_of_one_for_each(seed, skips_retries, monkeypatch):
    monkeypatch.setattr("podfit.events.queue.LONG_QUEUE", 0 if skips_retries else 10**9)
    monkeypatch.setattr("podfit.simulation.waiting.backlog.MANY_REJECTIONS", 10**9)
    cluster, events = outages(seed)
    shared, few = run(cluster, events)
    monkeypatch.setattr(Encoder, "_unforeseen_terminations", property(lambda _: 0, lambda *_: None), raising=False)
    fresh, many = run(cluster, events)
    assert few < many
    assert shared.waiting
    assert shared.outcomes["preempted"]
    assert shared.events.equals(fresh.events)
    # A message is that of a pod's last real attempt, and after a new encoding each waiting pod gets one.
    may_differ = ["message"] if skips_retries else []
    assert shared.pods.drop(may_differ).equals(fresh.pods.drop(may_differ))


def test_pods_that_change_places_change_the_fingerprint():
    pods = [b.pod(f"p{number}", cpu=f"{100 + number}m") for number in range(5)]
    occupancy = podfit.Simulator(podfit.load(b.nodes("n", 5), pods))._plane.cluster.occupancy
    occupancy.refresh(0)
    fingerprints = []
    for nodes in permutations(occupancy.nodes):
        for pod, node in zip(occupancy.pods, nodes, strict=True):
            occupancy.vacate(pod)
            occupancy.occupy(pod, node)
        fingerprints.append(occupancy.fingerprint)
    assert len(set(fingerprints)) == len(fingerprints) == 120
