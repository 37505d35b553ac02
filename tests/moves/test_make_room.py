import json

import polars as pl
import pytest
from click.testing import CliRunner

import podfit
from benchmarks import moves as benchmark
from podfit.cli import commands
from tests import builders as build
from tests.moves import oracle
from tests.moves.helpers import make_room, names, running
from tests.oracle import faults

FULL = [build.node("n"), *running("low", "nnnn", 1)]


def evict(*objects):
    return make_room(*objects, by="evicting")


def test_one_pod_is_evicted_where_one_will_do():
    group = build.gang("low", 11, min_member=1, cpu=1, node="n")
    answer = evict(build.node("n", 11), *group, build.pod("urgent", 1, priority=100))
    assert (answer["fits"], len(answer["evictions"]), answer["status"]) == (True, 1, "optimal")
    assert answer["evictions"][0]["lost"]
    assert "lost for good" in answer["warnings"][-1]


def test_one_move_frees_a_second_whole_node_of_gpus():
    objects = [*build.nodes("n", 3, gpu=8), *running("small", ["n-0", "n-1"], gpu=1), *build.gang("job", 2, gpu=8)]
    answer = make_room(*objects)
    assert (answer["fits"], len(answer["moves"]), answer["bound"], answer["status"]) == (True, 1, 1, "optimal")
    assert oracle.move_faults(objects, answer) == []


def test_a_gang_gets_one_rack():
    nodes = [build.node(f"{rack}{index}", gpu=8, labels={"rack": rack}) for rack in "ab" for index in range(2)]
    objects = [*nodes, *running("small", ["a0", "a0", "b0"], gpu=1), *build.gang("job", 2, gpu=8, topology="rack")]
    answer = make_room(*objects)
    assert (names(answer["moves"]), {row["node"] for row in answer["placements"]}) == (["small-2"], {"b0", "b1"})


def swap(*spare):
    """The pending pod fits only once the pods of a and b, which are both full, have changed places."""
    nodes = [build.node("a", 4, "4Gi"), build.node("b", 4, "8Gi")]
    pods = [*running("wide", "a", 3, "1Gi"), *running("deep", "b", 2, "4Gi")]
    waiting = build.pod("next", 1, "6Gi", nodeSelector={build.HOST: "b"})
    return [*nodes, *spare, *pods, waiting]


def test_a_swap_needs_a_spare_place():
    answer = make_room(*swap())
    assert (answer["fits"], answer["moves"]) == (False, [])


def test_a_swap_goes_by_way_of_a_node_that_a_pending_pod_takes_later():
    objects = [*swap(build.node("c", 3, "1Gi")), build.pod("last", 3, nodeSelector={build.HOST: "c"})]
    answer = make_room(*objects)
    assert [move["to"] for move in answer["moves"]] == ["c", "a", "b"]
    assert (answer["fits"], answer["status"], oracle.move_faults(objects, answer)) == (True, "optimal", [])


def test_ownerless_pods_do_not_move():
    objects = [*build.nodes("n", 2), build.pod("a", 1, node="n-0"), build.pod("b", 1, node="n-1"), build.pod("big", 4)]
    answer = podfit.make_room(podfit.load(*objects))
    assert answer.fits is False
    assert "2 running pods cannot make way: default/a has no owner" in answer.verdict


def test_a_share_moves_to_another_gpu_of_its_node():
    cluster = podfit.load(build.node("n", gpu=2), *oracle.owned(*build.pods("half", 2, fraction=0.5)))
    cluster = cluster.bind(
        pl.DataFrame({"pod": ["default/half-0", "default/half-1"], "node": ["n", "n"], "device": [0, 1]})
    )
    answer = podfit.make_room(cluster.add(build.pod("whole", gpu=1)), deterministic=True).to_dict()
    assert (answer["fits"], len(answer["moves"]), answer["status"]) == (True, 1, "optimal")
    assert answer["placements"][0]["devices"] == [1 - answer["moves"][0]["device"]]


def test_a_daemon_set_pod_gets_room_on_its_own_node():
    objects = [*FULL, build.node("spare"), build.daemon_set("agent", cpu=1, priority=1000)]
    assert [move["to"] for move in make_room(*objects)["moves"]] == ["spare"]
    answer = evict(*objects)
    assert (answer["fits"], len(answer["evictions"])) == (True, 1)
    assert {row["pod"]: row["node"] for row in answer["placements"]}["default/agent-n"] == "n"


def test_the_fewest_evictions_come_first_and_then_the_lowest_priority():
    pods = [
        *running("small", ["n-0"] * 2, 2),
        *running("mid", ["n-1"], 4, priority=5),
        *running("high", ["n-2"], 4, priority=9),
    ]
    assert names(evict(*build.nodes("n", 3), *pods, build.pod("urgent", 4, priority=10))["evictions"]) == ["mid-0"]


@pytest.mark.parametrize("fields", [{"priority": 0}, {"priority": 10, "preemptionPolicy": "Never"}])
def test_a_pod_that_may_not_preempt_evicts_nothing(fields):
    answer = evict(*FULL, build.pod("next", 1, **fields))
    assert (answer["fits"], answer["evictions"]) == (False, [])


@pytest.mark.parametrize(
    "fields", [{"priority": 0}, *({"priority": each, "preemptionPolicy": "Never"} for each in (10, 99))]
)
def test_it_gains_nothing_from_waiting_beside_one_that_may(fields):
    answer = evict(*FULL, build.pod("next", 1, **fields), build.pod("urgent", 1, priority=10))
    assert (answer["fits"], len(answer["evictions"]), names(answer["placements"])) == (False, 1, ["urgent"])


def test_it_may_use_the_room_that_an_eviction_leaves_over():
    answer = evict(build.node("n"), *running("low", "n", 4), build.pod("next", 1), build.pod("urgent", 1, priority=10))
    assert (answer["fits"], len(answer["evictions"])) == (True, 1)


def test_each_pod_evicts_only_below_its_own_priority():
    objects = [build.node("n", 3), *running("low", "n", 1), *running("mid", "nn", 1, priority=50)]
    answer = evict(*objects, build.pod("high", 1, priority=99), *build.pods("modest", 2, 1, priority=10))
    assert (answer["fits"], len(answer["placements"])) == (False, 2)
    assert [row["priority"] for row in answer["evictions"]] == [0, 50]


def test_a_pod_is_not_evicted_on_the_account_of_one_that_goes_elsewhere():
    objects = [build.node("a", 1), build.node("b", 1), *running("low", "a", 1), *running("mid", "b", 1, priority=50)]
    high, modest = (build.pod(name, 1, priority=each) for name, each in (("high", 99), ("modest", 10)))
    assert [row["node"] for row in evict(*objects, high, modest)["placements"]] == ["b", "a"]
    high["spec"]["nodeSelector"] = {build.HOST: "a"}
    answer = evict(*objects, high, modest)
    assert (answer["fits"], names(answer["evictions"])) == (False, ["low-0"])


def test_a_gang_below_its_minimum_is_lost_whole():
    gang = [build.pod_group("job", 3), *running("job", ["n-0", "n-1", "n-1"], 2, gang="job")]
    objects = [build.node("n-0", 2), build.node("n-1", 4), *gang, build.pod("urgent", 2, priority=10)]
    assert names(evict(*objects)["evictions"]) == ["job-0", "job-1", "job-2"]
    singles = [build.node("n-2", 2), *running("single", ["n-2"] * 2, 1)]
    assert names(evict(*objects, *singles)["evictions"]) == ["single-0", "single-1"]


def test_evictions_stay_within_a_budget():
    budget = build.disruption_budget("low", maxUnavailable=2)
    assert evict(*FULL, budget, build.pod("urgent", 2, priority=10))["fits"] is True
    answer = evict(*FULL, budget, build.pod("urgent", 3, priority=10))
    assert (answer["fits"], answer["evictions"]) == (False, [])


def test_mirror_pods_are_never_evicted():
    mirror = build.pod("static", 4, node="n", annotations={"kubernetes.io/config.mirror": "1"})
    assert evict(build.node("n"), mirror, build.pod("urgent", 1, priority=10))["fits"] is False


@pytest.mark.parametrize("by", ["moving", "evicting"])
def test_input_with_no_nodes_or_no_pending_pods(by):
    assert make_room(build.pod("web", 1), by=by)["fits"] is False
    assert make_room(*FULL, by=by)["status"] == "optimal"


@pytest.mark.parametrize("by", ["moving", "evicting"])
def test_a_time_out_is_not_a_no(by):
    objects = [
        *FULL,
        build.node("spare", 2),
        build.pod("urgent", 3, priority=10, nodeSelector={build.HOST: "n"}),
        build.node("more", 2),
    ]
    assert make_room(*objects, by=by, time_limit=1e-9)["fits"] is None
    assert make_room(*objects, by=by)["fits"] is True


def test_a_large_gang_on_a_busy_cluster():
    objects = benchmark.placed("gangs", nodes=64, racks=True) + benchmark.urgent_gang(racks=True)
    answer = evict(*objects)
    evicted = [row["pod"] for row in answer["evictions"]]
    assert (answer["fits"], answer["bound"]) == (True, len(evicted))
    assert (
        oracle.eviction_faults(objects, evicted) + faults(oracle.without(evicted, objects), answer["placements"]) == []
    )


@pytest.mark.parametrize(
    ("fields", "hinted"),
    [
        ({"cpu": 1, "priority": 10}, True),
        ({"cpu": 1}, False),
        ({"cpu": 5, "priority": 10}, False),
        ({"cpu": 1, "priority": 10, "preemptionPolicy": "Never"}, False),
    ],
)
def test_place_points_here_when_preemption_would_change_its_verdict(fields, hinted):
    plan = podfit.place(podfit.load(*FULL, build.pod("next", **fields)), deterministic=True)
    assert any("make-room" in each for each in plan.warnings) == hinted


def test_the_command(tmp_path):
    path, table = tmp_path / "cluster.json", tmp_path / "out.csv"
    path.write_text(json.dumps(build.as_list([*FULL, build.pod("urgent", 1, priority=10)])))
    assert CliRunner().invoke(commands, ["make-room", str(path), "--check"]).exit_code == 1
    run = CliRunner().invoke(commands, ["make-room", str(path), "--by", "evicting", "--check", "--export", str(table)])
    assert (run.exit_code, "preempts by itself, the fewest possible" in run.stdout) == (0, True)
    assert "default/low-" in table.read_text()
