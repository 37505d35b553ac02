import json
from pathlib import Path

import pytest

import podfit
from tests import builders as b
from tests.simulation.helpers import POLICIES, column, run


def allow_all(pod, nodes):
    return [True] * len(nodes)


PROFILES = [
    podfit.Profile("default", default_spread=()),
    podfit.Profile("second", default_spread=()),
    podfit.Profile("no-signer", default_spread=(), plugins=(podfit.Plugin("extra", allow_all),)),
    podfit.Profile("declining", default_spread=(), plugins=(podfit.Plugin("extra", allow_all, sign=lambda pod: None),)),
]
FORWARD, LOW, HIGH = {"n1": 3, "n2": 2, "n3": 1}, {"n1": 2, "n2": 1}, {"n4": 2, "n3": 1}
# The nodes and their pod slots; each pod's profile and wish; the nodes taken, * if batched and + if so when rescoring.
SCENARIOS = {
    "single": (1, 1, [("default", {})], "n1"),
    "selectors": (3, 10, [("default", "1"), ("default", "2"), ("default", "3")], "n1 n2 n3"),
    "one-run": (3, 1, [("default", FORWARD)] * 3, "n1 n2* n3*"),
    "two-runs": (4, 1, [("default", LOW)] * 2 + [("default", HIGH)] * 2, "n1 n2* n4 n3*"),
    "room-left": (4, 2, [("default", LOW)] * 2 + [("default", HIGH)] * 2, "n1 n1+ n4 n4+"),
    "two-profiles": (3, 1, [("default", FORWARD), ("second", FORWARD)], "n1 n2"),
    "no-signer": (3, 1, [("no-signer", FORWARD)] * 2, "n1 n2"),
    "signer-declines": (3, 1, [("declining", FORWARD)] * 2, "n1 n2"),
    "no-room": (1, 1, [("default", {})] * 2, "n1 -"),
}


def node(name, slots, labels):
    return b.node(name, cpu=100, memory="4Gi", pods=slots, labels=labels)


def pod(name, profile, prefer=(), selector=None, **fields):
    wishes = [b.node_affinity("metadata.name", "In", each, weight=prefer[each]) for each in prefer]
    affinity = b.together(*wishes) if wishes else None
    return b.pod(name, 10, "4Mi", schedulerName=profile, affinity=affinity, nodeSelector=selector, **fields)


def check(nodes, pods, expected):
    """`expected` has each pod's node, its flag, and its flag under rescoring."""
    cluster = podfit.load(nodes).with_scheduler(PROFILES)
    for policy in POLICIES:
        for rescoring in (False, True):
            simulator = podfit.Simulator(cluster, policy=policy, rescoring=rescoring)
            for each in pods:
                simulator.apply(each).advance()
            together = podfit.simulate(cluster.add(pods), policy=policy, rescoring=rescoring)
            for result in (simulator.result(), together):
                assert result.pods.select("node", "batched").rows() == [
                    (each[0], each[1 + rescoring]) for each in expected
                ]
                assert result.to_dict()["batched"] == sum(each[1 + rescoring] for each in expected)
    placed = dict(podfit.place(cluster.add(pods), deterministic=True).placements.rows())
    assert [placed.get(f"default/{each['metadata']['name']}") for each in pods] == [each[0] for each in expected]
    return together


@pytest.mark.parametrize("name", SCENARIOS)
def test_scenario(name):
    count, slots, wishes, taken = SCENARIOS[name]
    nodes = [node(f"n{each}", slots, {"slot": str(each)}) for each in range(count, 0, -1)]
    pods = [
        pod(f"p{number}", profile, selector={"slot": wish})
        if isinstance(wish, str)
        else pod(f"p{number}", profile, wish)
        for number, (profile, wish) in enumerate(wishes)
    ]
    check(nodes, pods, [(each.strip("*+-") or None, "*" in each, each[-1] in "*+") for each in taken.split()])


@pytest.mark.shared
def test_the_scenarios_of_the_data_folder():
    given = json.loads((Path(__file__).parents[3] / "shared/spec/batch-scenarios.json").read_text())["scenarios"]
    assert len(given) == 9
    for scenario in given:
        nodes = [node(each["name"], each["max_pods"], each["labels"]) for each in scenario["nodes"]]
        pods = [pod(each["name"], each["profile"], each["prefer"], each["node_selector"]) for each in scenario["pods"]]
        expected = [each["expect"] for each in scenario["pods"]]
        result = check(
            nodes, pods, [(each["node"], each["batched"], each["batched_with_rescoring"]) for each in expected]
        )
        assert result.pods["message"].to_list() == [each.get("message") for each in expected]


NO_DEFAULT_SPREAD = b.scheduler_configuration(PodTopologySpread={"defaultingType": "List"})
FOUR_NODES = b.nodes("n", 4, pods=1, zone="a")
NODES = [*FOUR_NODES, NO_DEFAULT_SPREAD]


@pytest.mark.parametrize(("times", "flags"), [((0, 0.5), [False, True]), ((0, 0.3, 0.6), [False, True, False])])
def test_a_ranking_lasts_half_a_second_from_its_full_pass(times, flags):
    events = [{"at": at, "apply": b.pod(f"p{number}")} for number, at in enumerate(times)]
    assert run(NODES, events=events).pods["batched"].to_list() == flags


@pytest.mark.parametrize(
    ("first", "second", "batched"),
    [
        ({"priority": 5, "annotations": {"podfit/duration": "9"}, "labels": {"unread": "1"}}, {}, True),
        (
            {"tolerations": [b.toleration("a"), b.toleration("b")]},
            {"tolerations": [b.toleration("b"), b.toleration("a")]},
            True,
        ),
        ({"namespace": "other"}, {}, False),
        ({"image": "example.invalid/other:1"}, {}, False),
        ({"ports": [80]}, {"ports": [{"hostPort": 80, "protocol": "UDP"}]}, False),
        ({"spread": b.spread("x")}, {"spread": b.spread("x")}, False),
        ({"affinity": b.anti_affinity("x")}, {"affinity": b.anti_affinity("x")}, False),
    ],
)
def test_what_is_signed(first, second, batched):
    assert column(run(NODES, b.pod("a", **first), b.pod("b", **second)), "batched")["b"] is batched


@pytest.mark.parametrize("pods", [b.deployment("web", 3), b.gang("g", 3), b.pods("bare", 3)])
def test_default_spreading_turns_it_off_even_where_no_constraint_applies(pods):
    assert run(FOUR_NODES, pods).batched == 0
    assert run(NODES, pods).batched == 2


@pytest.mark.parametrize(("version", "batched"), [("1.34", 0), ("1.35", 2)])
def test_a_release_that_is_known_to_lack_it_batches_no_pod(version, batched):
    assert podfit.simulate(podfit.load(NODES, b.pods("bare", 3), kubernetes_version=version)).batched == batched


def test_a_failure_in_between_drops_the_ranking():
    assert run(NODES, b.pod("a"), b.pod("huge", 99), b.pod("b")).batched == 0


def test_a_cached_node_is_filtered_again():
    pods = [pod(f"p{each}", "default-scheduler", FORWARD) for each in range(2)]
    events = [{"at": 0, "apply": pods[0]}, {"at": 0.1, "cordon": "n2"}, {"at": 0.2, "apply": pods[1]}]
    result = run([node(name, 1, {}) for name in FORWARD], NO_DEFAULT_SPREAD, events=events)
    assert result.pods.select("node", "batched").rows() == [("n1", False), ("n3", False)]


def test_a_users_filter_and_scorer_decide_and_may_sign():
    plugin = podfit.Plugin(
        "last-first",
        filter=lambda pod, nodes: [each.name != "n-3" for each in nodes],
        score=lambda pod, nodes: [30 * int(each.name[-1]) for each in nodes],
        sign=lambda pod: dict(pod.labels)["team"],
    )
    pods = [b.pod(name, labels={"team": team, "own": name}) for name, team in zip("abcd", "xxyy", strict=True)]
    profile = podfit.Profile(plugins=(plugin,), default_spread=())
    result = podfit.simulate(podfit.load(FOUR_NODES, pods).with_scheduler(profile))
    assert result.pods.select("node", "batched").rows() == [
        ("n-2", False),
        ("n-1", True),
        ("n-0", False),
        (None, False),
    ]
    assert "1 node(s) didn't satisfy plugin(s) [last-first]" in column(result, "message")["d"]
