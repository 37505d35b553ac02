import pytest

from tests import builders as b
from tests.simulation.helpers import POLICIES, annotated, bound, column, group, run, stepper

pytestmark = pytest.mark.parametrize("policy", POLICIES)


def victims(*objects, **options):
    return {name for name, outcome in column(run(*objects, **options), "outcome").items() if outcome == "preempted"}


def on(node, name, cpu, priority=0, **fields):
    return b.pod(name, cpu, node=node, priority=priority, labels={"app": name}, **fields)


def owned(pod):
    return b.owned_by(b.replica_set("owner"), [pod])


URGENT = b.pod("urgent", 2, priority=100)


def test_one_pod_is_evicted_where_one_will_do(policy):
    low = b.gang("low", 11, 1, cpu=1, node="n")
    assert len(victims(b.node("n", cpu=11), low, b.pod("urgent", 1, priority=9), policy=policy)) == 1


def test_more_important_pods_are_reprieved_first(policy):
    pods = [on("n", "top", 1, 3), on("n", "middle", 1, 2), on("n", "bottom", 2, 1)]
    assert victims(b.node("n", cpu=4), pods, URGENT, policy=policy) == {"bottom"}


@pytest.mark.parametrize(
    ("pods", "expected"),
    [
        ([on("n-0", "a", 2, 5), on("n-1", "b", 1, 4), on("n-1", "c", 1, 4)], {"b", "c"}),
        ([on("n-0", "a", 1, 4), on("n-0", "d", 1, 1), on("n-1", "b", 1, 4), on("n-1", "c", 1, 2)], {"a", "d"}),
        ([on("n-0", "a", 2, -3), on("n-1", "b", 1, -3), on("n-1", "c", 1, -3)], {"a"}),
        ([on("n-0", "a", 2, 5), on("n-1", "b", 2, 1), b.disruption_budget("b", minAvailable=1)], {"a"}),
        ([on("n-0", "a", 2, 5), owned(on("n-1", "b", 2, 1)), b.disruption_budget("b", maxUnavailable=1)], {"b"}),
        ([on("n-0", "a", 2, 5), on("n-1", "b", 2, 1), b.disruption_budget("b", maxUnavailable=1)], {"a"}),
        ([on("n-0", "a", 2, 100), on("n-1", "b", 2, 1), b.disruption_budget("b", minAvailable="100%")], {"b"}),
        ([on("n-0", "a", 2, 100), on("n-1", "b", 1, 1), on("n-1", "c", 1, 100)], set()),
    ],
    ids=["top priority", "sum", "count", "budget", "budget allows", "budget of no workload", "best effort", "no help"],
)
def test_the_node_with_the_least_harm_is_chosen(policy, pods, expected):
    for seed in range(3):
        assert victims(b.nodes("n", 2, cpu=2), pods, URGENT, policy=policy, seed=seed) == expected


def test_the_pod_that_started_last_goes(policy):
    events = [{"at": 5, "apply": b.pod("young", 2)}, {"at": 9, "apply": URGENT}]
    assert victims(b.nodes("n", 2, cpu=2), b.pod("old", 2), events=events, policy=policy) == {"young"}


def test_a_protected_pod_is_reprieved_before_a_more_important_one(policy):
    pods = [on("n", "a", 2, 5), on("n", "b", 2, 1), b.disruption_budget("b", minAvailable=1)]
    assert victims(b.node("n", cpu=4), pods, URGENT, policy=policy) == {"a"}


def test_it_can_be_turned_off_for_all_or_for_a_class(policy):
    full = [b.node("n", cpu=2), on("n", "low", 2)]
    polite = [b.priority_class("polite", 100, preemptionPolicy="Never"), b.pod("p", 2, priorityClassName="polite")]
    assert victims(full, URGENT, policy=policy, preemption=False) == victims(full, polite, policy=policy) == set()


def test_ports_and_anti_affinity_are_cured_too(policy):
    pods = [on("n", "port", 0, ports=[80]), on("n", "rival", 0), on("n", "bystander", 0)]
    urgent = b.pod("urgent", priority=9, ports=[80], affinity=b.anti_affinity("rival"))
    assert victims(b.node("n"), pods, urgent, policy=policy) == {"port", "rival"}


def test_a_share_evicts_from_one_device(policy):
    shares = [b.pod(f"s{each}", fraction=0.5) for each in range(4)]
    events = [{"at": 5, "apply": b.pod("urgent", fraction=0.8, priority=9)}]
    result = run(b.node("n", gpu=2), shares, events=events, policy=policy)
    evicted = result.pods.filter(outcome="preempted")["device"].to_list()
    assert evicted == [column(result, "device")["urgent"]] * 2


def test_the_nominated_node_is_kept_from_the_victims_replacement(policy):
    simulator = stepper(b.node("n", cpu=2), b.deployment("web", 1, cpu=2), policy=policy).advance(10)
    status = simulator.apply(URGENT).advance().status("urgent")["status"]
    assert (status["nominatedNodeName"], bound(simulator)) == ("n", {})
    assert bound(simulator.advance(1)) == {"urgent": "n"}
    assert column(simulator, "outcome") == {"web-0": "preempted", "urgent": "running", "web-1": "waiting"}


def test_a_higher_priority_takes_a_nominated_node(policy):
    simulator = stepper(b.node("n", cpu=2), on("n", "low", 2), URGENT, policy=policy).advance(0.5)
    assert bound(simulator.apply(b.pod("top", 2, priority=1000)).advance(100)) == {"top": "n"}
    assert "nominatedNodeName" not in simulator.status("urgent")["status"]


def test_a_gang_pushed_below_its_minimum_shows_it(policy):
    simulator = stepper(b.node("n", cpu=4), b.gang("g", 2, cpu=2), policy=policy).advance(5)
    assert group(simulator.apply(URGENT).advance(5)) == ("Scheduling", 1)


def test_a_gang_evicts_nothing_unless_it_can_then_start(policy):
    full = [b.nodes("n", 2, cpu=2), on("n-0", "low", 2), on("n-1", "high", 2, 100)]
    assert victims(full, b.gang("g", 2, cpu=2, priority=9), policy=policy) == set()


def test_a_gang_takes_free_room_before_it_evicts(policy):
    objects = [b.nodes("n", 3, cpu=2), on("n-0", "a", 2, 2), on("n-1", "b", 2, 1), b.gang("g", 2, cpu=2, priority=9)]
    for seed in range(3):
        assert victims(objects, policy=policy, seed=seed) == {"b"}


def test_a_gang_evicts_within_one_rack(policy):
    nodes = [b.node(f"{rack}{each}", cpu=1, labels={"rack": rack}) for rack in "ab" for each in range(2)]
    pods = [on("a0", "least", 1, 0), on("a1", "fixed", 1, 100), on("b0", "x", 1, 5), on("b1", "y", 1, 5)]
    assert victims(nodes, pods, b.gang("g", 2, cpu=1, priority=9, topology="rack"), policy=policy) == {"x", "y"}


def test_a_reservation_does_not_take_a_nominated_node(policy):
    hopeless = [annotated(b.pod_group("g", 2), mode="NonStrict"), b.pods("g", 2, 2, gang="g", priority=1000)]
    simulator = stepper(b.node("n", cpu=2), on("n", "low", 2), URGENT, policy=policy).advance(0.5)
    assert bound(simulator.apply(hopeless).advance(5)) == {"urgent": "n"}
