"""Plans, proofs and bounds of small random clusters, against the plain checker."""

import random

import pytest

from podfit.solver.upgrades import proved_waves, search
from tests import builders as build
from tests.builders import HOST, ZONE
from tests.oracle.world import World
from tests.upgrades.checker import Cluster, Stuck
from tests.upgrades.helpers import running, upgrade

RULES = [
    lambda app: {},
    lambda app: {},
    lambda app: {"affinity": build.anti_affinity(app)},
    lambda app: {"affinity": build.anti_affinity("a", ZONE)},
    lambda app: {"affinity": build.affinity("a", ZONE)},
    lambda app: {"spread": build.spread(app, ZONE)},
    lambda app: {"spread": build.spread(app, ZONE, 2)},
    lambda app: {"spread": build.spread("a", ZONE)},
    lambda app: {"spread": build.spread(app, HOST)},
    lambda app: {"spread": build.spread(app, ZONE, nodeTaintsPolicy="Honor")},
    lambda app: {"nodeSelector": {ZONE: "x"}},
    lambda app: {"ports": [80]},
]


def instance(seed, nodes=3, most_pods=5):
    """Pods run where they have room. Some break their other rules, as real ones come to."""
    chance = random.Random(seed)
    free = {f"n{index}": chance.choice([3, 4, 6]) for index in range(nodes)}
    objects = [build.node(name, cpu, zone=chance.choice("xxy")) for name, cpu in free.items()]
    for app in "abc":
        cpu = chance.choice([1, 2, 3])
        fields = chance.choice(RULES)(app)
        hosts = []
        for _ in range(min(chance.choice([1, 2, 3]), most_pods)):
            world = World([*objects, *running(app, [*hosts, None], cpu, **fields)])
            allowed = world.feasible(f"default/{app}-{len(hosts)}") if chance.random() < 0.8 else free
            if roomy := [name for name in allowed if free[name] >= cpu]:
                hosts.append(chance.choice(roomy))
                free[hosts[-1]] -= cpu
                most_pods -= 1
        objects += running(app, hosts, cpu, **fields)
    return objects


@pytest.mark.parametrize(
    "seed", [pytest.param(each, marks=[] if 0 < each < 6 else pytest.mark.slow) for each in range(60)]
)
def test_bounds_and_noes_hold_for_any_waves_and_the_luckiest_nodes(seed):
    objects = instance(seed, most_pods=4)
    cluster = Cluster(objects)
    for surge in (0, 1):
        answer = upgrade(objects, max_surge=surge, time_limit=1)
        fewest = cluster.fewest_waves(surge)
        if answer.finishes is False:
            assert fewest is None
        elif answer.finishes:
            assert answer.waves_bound <= fewest <= answer.waves
            assert answer.surge_bound == 0 or cluster.fewest_waves(0) is None


@pytest.mark.parametrize("seeds", [range(12), pytest.param(range(12, 200), marks=pytest.mark.slow)])
def test_a_proved_plan_finishes_whichever_nodes_the_scheduler_picks(seeds, monkeypatch):
    monkeypatch.setattr(search.UpgradeSearch, "_search", lambda *_: None)
    proved = 0
    for seed in seeds:
        objects = instance(seed, nodes=4, most_pods=7)
        answer = upgrade(objects)
        if answer.finishes:
            assert answer.trials == 0
            assert Cluster(objects).carry_out(answer.runbook()) == answer.surge == 1
            proved += 1
    assert len(seeds) / 5 < proved < len(seeds)


@pytest.mark.slow
def test_the_proved_waves_finish_wherever_the_earlier_ones_put_their_pods(monkeypatch):
    monkeypatch.setattr(search, "MANY_PODS", 1)
    monkeypatch.setattr(search.UpgradeSearch, "_search", lambda *_: None)
    mixed = 0
    for seed in range(150):
        # With any pending pod, the first wave has trials.
        objects = [*instance(seed, nodes=4, most_pods=6), *running("huge", [None], 99)]
        answer = upgrade(objects)
        if answer.finishes and answer.trials and answer.proved_waves:
            Cluster(objects).carry_out(answer.runbook(), lucky_waves=answer.waves - answer.proved_waves)
            mixed += 1
    assert mixed >= 30


def batch_instance(seed):
    """Three nodes of one zone, whose pods ask for CPU and memory in any proportion."""
    chance = random.Random(seed)
    free = {f"n{index}": [chance.choice([4, 6, 8]), chance.choice([4, 6, 8])] for index in range(3)}
    objects = [
        build.node(name, cpu, f"{memory}Gi", zone="x", labels={"pool": chance.choice("ppq")})
        for name, (cpu, memory) in free.items()
    ]
    for app in "abcd":
        cpu, memory = chance.choice([1, 2, 3, 4]), chance.choice([1, 2, 3, 4])
        fields = chance.choice([*RULES, *[lambda _: {"nodeSelector": {"pool": "p"}}] * 3, *RULES[:1] * 6])(app)
        hosts = []
        for _ in range(chance.choice([1, 2, 3])):
            world = World([*objects, *running(app, [*hosts, None], cpu, f"{memory}Gi", **fields)])
            if allowed := world.feasible(f"default/{app}-{len(hosts)}"):
                hosts.append(chance.choice(sorted(allowed)))
        objects += running(app, hosts, cpu, f"{memory}Gi", **fields)
    return objects


@pytest.mark.parametrize("seeds", [range(12), pytest.param(range(12, 250), marks=pytest.mark.slow)])
def test_proved_batches_finish_whichever_nodes_the_scheduler_picks(seeds, monkeypatch):
    monkeypatch.setattr(search.UpgradeSearch, "_search", lambda *_: None)
    monkeypatch.setattr(proved_waves, "_USABLE", 9)  # Every batch is then put to the proof.
    batched = 0
    for seed in seeds:
        objects = batch_instance(seed)
        answer = upgrade(objects, max_surge=3)
        if answer.finishes:
            assert Cluster(objects).carry_out(answer.runbook()) == answer.surge
            batched += answer.surge > 1
    assert len(seeds) / 6 < batched < len(seeds)


def emptiest(cluster):
    """kube-scheduler's choices for pods that ask only for CPU and have no preference: any of the best scored nodes."""

    def score(pod, state):
        node = dict(state)[pod]
        share = sum(cluster.pods[each].requests["cpu"] for each, host in state if host == node)
        return share / cluster.nodes[node].room["cpu"]

    return lambda pod, states: [each for each in states if score(pod, each) == min(score(pod, s) for s in states)]


@pytest.mark.parametrize("seed", [*range(6), *(pytest.param(each, marks=pytest.mark.slow) for each in range(6, 60))])
def test_a_plan_from_trials_finishes_over_all_ties(seed):
    chance = random.Random(seed)
    objects = [build.node(f"n{index}", 6, "1Ti", zone="xy"[index % 2]) for index in range(4)]
    for index in range(4):
        for number, cpu in enumerate(chance.choice([[1], [4], [3, 2], [2, 1], [3, 3], [5]])):
            fields = {"nodeSelector": {ZONE: "xy"[index % 2]}} if chance.random() < 0.3 else {}
            objects += running(f"app-{index}-{number}", [f"n{index}"], cpu, **fields)
    cluster = Cluster(objects)
    answer = upgrade(objects, time_limit=2)
    assert answer.finishes
    assert cluster.carry_out(answer.runbook(), emptiest(cluster)) == answer.surge


def test_the_checker_sees_a_plan_that_strands_a_pod():
    nodes = build.nodes("n", 2)
    runbook = upgrade(nodes, running("web", ["n-0", "n-1"], 1)).runbook()
    with pytest.raises(Stuck):
        Cluster([*nodes, *running("web", ["n-0", "n-1"], 3)]).carry_out(runbook)
