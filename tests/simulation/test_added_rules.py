"""A rule that is added by the docs' recipe holds over time: in binding, in preemption and in waking."""

import random

import pytest

from tests import builders as b
from tests.encoding import added_rules
from tests.oracle import World
from tests.simulation.helpers import POLICIES, column, lasting, run
from tests.test_added_rules import add

pytestmark = pytest.mark.parametrize("policy", POLICIES)


@pytest.fixture
def two_pods_a_node(monkeypatch):
    add(added_rules.TwoPodsANode, monkeypatch)


@pytest.mark.usefixtures("two_pods_a_node")
@pytest.mark.parametrize("queue", ["backfill", "strict"])
def test_a_pod_that_leaves_wakes_those_that_the_rule_kept_out(policy, queue):
    result = run(b.node("n"), b.pods("p", 5, "100m", annotations=lasting(20)), policy=policy, queue=queue)
    assert sorted(column(result, "bound_at").values()) == [0, 0, 20, 20, 40]
    assert added_rules.REASON in result.events.filter(event="FailedScheduling")["message"][0]


@pytest.mark.usefixtures("two_pods_a_node")
def test_a_gang_waits_whole_until_the_rule_lets_it_in(policy):
    first = b.pod("first", node="n-0", annotations=lasting(30))
    result = run(b.nodes("n", 2), first, b.gang("g", 4, cpu="100m"), policy=policy)
    assert result.pods.filter(gang="default/g")["bound_at"].to_list() == [30] * 4


@pytest.mark.usefixtures("two_pods_a_node")
@pytest.mark.parametrize(
    ("urgent", "evicted"), [(b.pod("urgent", priority=9), {"low"}), (b.gang("g", 2, priority=9), {"low", "middle"})]
)
def test_preemption_evicts_what_the_rule_needs_and_no_more(policy, urgent, evicted):
    running = [b.pod("low", node="n", priority=1), b.pod("middle", node="n", priority=2)]
    result = run(b.node("n"), running, urgent, policy=policy)
    assert {name for name, outcome in column(result, "outcome").items() if outcome == "preempted"} == evicted
    assert result.outcomes["running"] == 2


@pytest.mark.parametrize("rule", added_rules.ALL, ids=lambda rule: rule.__name__)
def test_every_binding_passes_the_rule_and_no_pod_waits_that_could_run(policy, rule, monkeypatch):
    add(rule, monkeypatch)
    rng = random.Random(rule.__name__)
    nodes = [b.node(f"n-{each}", cpu=4, zone=zone) for each, zone in enumerate("xxy")]
    shapes = {}
    events = []
    for each in range(24):
        shape = {"cpu": rng.choice([1, 1, 2]), "namespace": rng.choice(["default", "batch"])}
        shapes[f"p{each}"] = shape
        pod = b.pod(f"p{each}", **shape, priority=rng.choice([0, 0, 5]), annotations=lasting(rng.choice([25, 45])))
        events.append({"at": 10 * (each // 8), "apply": pod})
    result = run(nodes, events=events, policy=policy, cycle_limit=0.02)
    hosts = {}

    def feasible(name):
        running = [b.pod(other, **shapes[other], node=host) for other, host in hosts.items()]
        return World([*nodes, *running, b.pod(name, **shapes[name])]).feasible(f"{shapes[name]['namespace']}/{name}")

    waiting = set()
    last_change = 0
    for time, event, key, node in result.events.select("time", "event", "name", "node").rows():
        name = key.partition("/")[2]
        if time > last_change + 11:  # The longest backoff is over.
            assert not any(map(feasible, waiting))
        if event == "Created":
            waiting.add(name)
        elif event == "Scheduled":
            assert node in feasible(name)
            hosts[name] = node
            waiting.remove(name)
        elif event in ("Succeeded", "Preempted"):
            del hosts[name]
        last_change = time
    assert not any(map(feasible, waiting))
    assert result.bound_pods >= 12
