"""`size` for jobs that come and go."""

import dataclasses
import itertools
import json
import random
from datetime import timedelta

import numpy as np
import pytest

import podfit
from podfit.encoding.errors import InputError
from podfit.wait_sizing.least_capacity import least_capacity
from podfit.wait_sizing.replays import Replayer
from podfit.wait_sizing.search import WaitSearch
from podfit.wait_sizing.target import WaitTarget
from tests import builders as b

G8 = {"name": "g8", "cpu": 64, "memory": "512Gi", "gpu": 8, "price": 30}
G4 = {"name": "g4", "cpu": 32, "memory": "256Gi", "gpu": 4, "price": 12}
CPUS = {"name": "c32", "cpu": 32, "memory": "128Gi", "price": 1}
STREAM = [{"job": f"j{n}", "gpu": 8, "arrival": 600 * n, "duration": 3600} for n in range(12)]


@pytest.fixture(autouse=True)
def few_trials(monkeypatch):
    monkeypatch.setattr("podfit.questions.size.for_wait._MOST_TRIALS", 2)
    monkeypatch.setattr("podfit.solver.evidence.TRIALS_FOR_A_YES", 2)


def size(pods, catalog=G8, **options):
    return podfit.size(pods, catalog, deterministic=True, **options)


def bought(answer):
    return dict(answer.pools.select("type", "nodes").rows())


def test_jobs_that_never_overlap_need_one_node():
    pods = podfit.load(pods=[{"name": f"p{n}", "gpu": 8, "arrival": 1000 * n, "duration": 100} for n in range(4)])
    answer = size(pods)
    assert (bought(answer), answer.status, answer.conclusion, answer.wait) == ({"g8": 1}, "optimal", True, 0)
    assert len(size(pods, all_at_once=True).nodes) == 4


def test_without_a_target_the_fleet_is_for_the_peak():
    answer = size(STREAM)
    assert (bought(answer), answer.bound) == ({"g8": 6}, 180)


@pytest.mark.parametrize("options", [{}, {"policy": "optimal"}, {"queue": "reserve"}])
def test_the_fleet_meets_the_target_and_one_node_fewer_does_not(options):
    answer = size(STREAM, wait="p95=45m", **options)
    nodes = len(answer.nodes)
    assert podfit.simulate(answer.apply(), **options).p95_wait == answer.wait <= 2700
    fewer = answer.apply().remove_nodes(answer.nodes["name"][0])
    assert answer.curve.filter(nodes=nodes - 1).select("wait", "meets").rows() == [
        (podfit.simulate(fewer, **options).p95_wait, False)
    ]
    assert answer.bound <= answer.cost == 30 * nodes < 180
    assert "With one node fewer" in str(answer)


def test_a_job_outside_the_percentile_must_still_start():
    answer = size([*STREAM, {"job": "huge", "gpu": 64, "arrival": 5, "duration": 10}], wait="median=10h")
    assert (bought(answer), answer.status) == ({"g8": 8}, "optimal")


def test_jobs_are_split_for_the_cheaper_type():
    assert bought(size(STREAM, [G8, G4])) == {"g4": 12}


def test_two_kinds_of_job_get_two_pools():
    builds = [{"job": f"build{n}", "cpu": 32, "arrival": 100 * n, "duration": 2000} for n in range(30)]
    answer = size([*STREAM, *builds], [G8, CPUS])
    assert bought(answer)["g8"] == 6
    assert 0 < bought(answer)["c32"] <= 20
    assert podfit.simulate(answer.apply()).max_wait == 0


def test_the_nodes_that_the_cluster_has_count():
    own = {key: value for key, value in G8.items() if key != "price"}
    assert bought(size(podfit.load(STREAM, nodes={**own, "name": "own", "count": 4}))) == {"g8": 2}
    answer = size(podfit.load(STREAM, nodes={**own, "name": "own", "count": 6}))
    assert (answer.cost, answer.conclusion, answer.verdict[:11]) == (0, True, "Add nothing")


def test_nodes_are_dealt_over_the_zones():
    assert size(STREAM, zones="a,b,c").pools["zones"].to_list() == ["a=2,b=2,c=2"]


def test_services_do_not_dilute_the_percentile_and_may_not_wait():
    cluster = podfit.load(STREAM, b.deployment("web", 60, cpu="100m"))
    assert len(size(cluster, wait="p80=0").nodes) == len(size(STREAM, wait="p80=0").nodes) == 6


def test_a_pod_that_fits_no_type_is_a_no():
    answer = size(podfit.load(STREAM, pods={"name": "fat", "cpu": 500, "duration": 5}), wait="p50=1h")
    assert (answer.conclusion, answer.cost) == (False, None)
    assert "default/fat" in answer.verdict


def test_a_limit_on_the_nodes_can_make_it_a_no():
    assert size(STREAM, {**G8, "max_count": 3}).conclusion is False
    assert size(STREAM, {**G8, "max_count": 6}).conclusion is True


def test_a_miss_at_the_limit_is_no_no_unless_the_bound_proves_it():
    fives = [{"job": f"j{n}", "gpu": 5, "duration": 100} for n in range(3)]
    answer = size(fives, {**G8, "max_count": 2}, wait="0")
    assert (answer.conclusion, answer.bound) == (None, 60)
    assert "With all the nodes that may be bought, the longest wait was" in answer.verdict


def test_a_fleet_below_the_limit_may_meet_a_target_that_the_limit_misses():
    rows = [{"job": "first", "gpu": 1, "duration": 1000}, {"job": "wide", "gpu": 16, "arrival": 1, "duration": 5000}]
    rows += [{"job": f"j{n}", "gpu": 8, "arrival": 10 + 100 * n, "duration": 50} for n in range(8)]
    answer = size(rows, {**G8, "max_count": 3}, wait="p75=1m")
    assert answer.curve.select("nodes", "meets").rows()[-2:] == [(2, True), (3, False)]
    assert (bought(answer), answer.conclusion) == ({"g8": 2}, True)


@pytest.mark.parametrize(("options", "nodes"), [({"survive": "node"}, 7), ({"survive": "zone", "zones": "a,b,c"}, 9)])
def test_the_target_is_met_with_a_node_or_a_zone_lost(options, nodes):
    answer = size(podfit.load(STREAM, b.daemon_set("agent", cpu="100m")), wait="0", **options)
    assert (len(answer.nodes), answer.conclusion) == (nodes, True)
    assert f"with any one {options['survive']} lost" in answer.verdict


def test_each_kind_of_node_is_lost_in_turn():
    own = [{"name": "small", "gpu": 8, "cpu": 64}, {"name": "wide", "gpu": 24, "cpu": 64}]
    assert bought(size(podfit.load(STREAM, nodes=own), wait="0", survive="node")) == {"g8": 5}


def test_the_target_is_met_within_a_part_of_each_node():
    builds = [{"name": f"build{n}", "cpu": 8, "arrival": n, "duration": 100} for n in range(12)]
    sizes = [len(size(podfit.load(pods=builds), CPUS, wait="0", max_utilisation=each).nodes) for each in (1, 0.75)]
    assert sizes == [3, 4]


@pytest.mark.parametrize(("priority", "node", "nodes"), [(0, None, 1), (0, "own", 1), (-1, None, 0)])
def test_a_job_that_is_preempted_for_good_misses_the_target(priority, node, nodes):
    bare = b.pod("bare", gpu=8, node=node, priority=priority, annotations={"podfit/duration": "1000"})
    urgent = {"name": "urgent", "gpu": 8, "arrival": 10, "duration": 1000, "priority": 10}
    answer = size(podfit.load(b.node("own", gpu=8), bare, pods=[urgent]), wait="1m")
    assert (len(answer.nodes), answer.conclusion) == (nodes, True)
    assert ("preemption ended default/bare for good" in str(answer)) == bool(nodes)


@pytest.mark.parametrize("limit", [0.005, 0.012, 0.02, 0.03, 0.05, 10])
def test_a_quota_of_pods_that_larger_nodes_would_meet_is_no_no(limit):
    quota = b.resource("v1", "ResourceQuota", "q", spec={"hard": {"pods": "2"}})
    jobs = [{"job": "wide", "gpu": 16, "duration": 10}]
    answer = size(podfit.load(jobs, quota), [G8, G4], wait="0", time_limit=limit)
    assert answer.conclusion is not False
    assert limit < 10 or bought(answer) == {"g8": 2}


def test_the_bound_allows_for_a_split_that_rounds_a_request_up_by_less():
    job = {"job": "j", "gpu": 24, "example.com/nic": 4, "duration": 10}
    g6 = {**G8, "name": "g6", "gpu": 6, "example.com/nic": 1, "price": 25}
    answer = size([job], [{**G8, "example.com/nic": 2, "price": 90}, g6], wait="0")
    assert (bought(answer), answer.bound) == ({"g6": 4}, 100)


def test_burstable_types_have_a_warning():
    builds = podfit.load(pods=[{"name": f"p{n}", "cpu": 1, "arrival": 50 * n, "duration": 100} for n in range(3)])
    for name in ("t3.large", "m5.large"):
        answer = size(builds, {"name": name, "cpu": 2, "memory": "8Gi", "price": 1}, wait="1m")
        assert any("burstable" in each for each in answer.warnings) == (name == "t3.large")


def test_a_wait_that_no_node_would_end_is_not_a_yes():
    quota = b.resource("v1", "ResourceQuota", "q", spec={"hard": {"requests.nvidia.com/gpu": "8"}})
    answer = size(podfit.load(STREAM, quota), wait="p95=1m")
    assert not answer.proved_yes
    assert answer.cost is None


@pytest.mark.parametrize("limit", [1e-6, 0.02, 0.04, 0.06])
def test_a_time_out_is_never_a_no(limit):
    answer = size(STREAM, wait="p95=45m", time_limit=limit)
    assert answer.conclusion is not False
    assert answer.cost is None or podfit.simulate(answer.apply()).p95_wait <= 2700
    assert any("time" in each for each in answer.warnings)


def test_a_fleet_that_meets_the_target_by_luck_is_not_chosen(monkeypatch):
    monkeypatch.setattr("podfit.questions.size.for_wait._MOST_TRIALS", 6)
    draw = random.Random(1)
    rows = [
        {"job": f"j{n}", "gpu": draw.choice([1, 2, 4, 8]), "arrival": 60 * n, "duration": draw.randrange(200, 1500)}
        for n in range(25)
    ]
    answer = size(rows)
    grown = answer.apply()
    assert answer.trials == 6
    assert all(podfit.simulate(grown, random_ties=True, seed=seed).max_wait == 0 for seed in range(1, 7))
    assert answer.curve.filter(nodes=len(answer.nodes) - 1)["meets"].to_list() == [False]


def test_options_for_pods_that_stay_take_them_all_at_once():
    answer = size(STREAM[:3], max_utilisation=0.9)
    assert any("all at once" in each for each in answer.warnings)
    with pytest.raises(InputError, match=r"do not go with .* steered"):
        size(STREAM, wait="p95=1h", policy="steered")
    with pytest.raises(InputError, match="no pending pod ever ends"):
        size(b.deployment("web", 2), wait="p95=1h")


def test_it_exports_and_runs_in_a_scenario(tmp_path):
    answer = size(STREAM, wait="1h")
    answer.export(tmp_path / "fleet")
    answer.export(tmp_path / "nodes.csv")
    assert len(podfit.load(nodes=tmp_path / "nodes.csv").nodes) == len(answer.nodes)
    assert json.loads(json.dumps(answer.to_dict(), allow_nan=False))["curve"]
    scenario = {"question": "size", "pods": STREAM, "catalog": G8, "sweep": {"wait": ["max=0", "max=1h"]}}
    assert podfit.run(scenario, deterministic=True).runs["cost"].to_list() == [180, answer.cost]


@pytest.mark.parametrize(
    ("given", "target"),
    [
        ("p95=1h", (95, 3600)),
        (" P99.9 <= 2 days", (99.9, 172_800)),
        ("median=10min", (50, 600)),
        ("max=0", (100, 0)),
        ("1:30:00", (100, 5400)),
        (timedelta(minutes=1), (100, 60)),
    ],
)
def test_a_target_is_read(given, target):
    assert WaitTarget.parse(given) == WaitTarget(*target)


@pytest.mark.parametrize("given", ["p95", "p0=1h", "p101=1h", "p95=-1", "mean=1h", "", "p95=soon", True])
def test_a_bad_target_is_refused(given):
    with pytest.raises(InputError, match=r"wait: .* is not like p95=1h"):
        WaitTarget.parse(given)


@pytest.mark.parametrize("seed", range(30))
def test_no_schedule_needs_less_than_the_bound(seed):
    draw = np.random.default_rng(seed)
    arrival, duration, sizes = draw.integers((0, 1, 1), (4, 6, 5), (5, 3)).T
    wait, late = draw.integers(3), draw.integers(3)
    least = np.inf
    for in_time in itertools.combinations(range(5), 5 - late):
        for delays in itertools.product(range(wait + 1), repeat=len(in_time)):
            used = [0] * 12
            for job, delay in zip(in_time, delays, strict=True):
                for time in range(arrival[job] + delay, arrival[job] + delay + duration[job]):
                    used[time] += sizes[job]
            least = min(least, max(*used, sizes.max()))
    bound = least_capacity(arrival * 1.0, duration * 1.0, sizes * 1.0, wait, late)
    assert bound <= least + 1e-9
    assert wait or late or bound == least


def test_a_catalog_without_the_required_level_is_named_with_the_next_step():
    jobs = [job | {"required_topology": "rack"} for job in STREAM[:2]]
    answer = size(jobs, wait="1h")
    assert answer.conclusion is None
    assert "must keep to one rack" in answer.verdict
    assert "`labels` column with `rack=new`" in answer.verdict
    assert size(jobs, G8 | {"labels": "rack=new"}, wait="1h").conclusion is True
    assert size([job | {"preferred_topology": "rack"} for job in STREAM[:2]], wait="1h").conclusion is True


def test_trials_on_several_cores_give_the_same_curve(monkeypatch):
    alone = podfit.size(STREAM, G8, wait="p90=45m", deterministic=True)
    monkeypatch.setattr("podfit.wait_sizing.replays._PODS_FOR_A_FORK", 0)
    assert podfit.size(STREAM, G8, wait="p90=45m").curve.equals(alone.curve)


def test_a_search_that_is_short_of_time_confirms_a_fleet_with_a_margin(monkeypatch):
    """Each fleet on which any job is late is made to miss the target in its ninth trial."""
    monkeypatch.undo()
    replay = Replayer._worst_replay

    def with_bad_luck(replayer, cluster, trial, budget):
        found = replay(replayer, cluster, trial, budget)
        return dataclasses.replace(found, is_on_target=False) if trial == 9 and found.late else found

    monkeypatch.setattr(Replayer, "_worst_replay", with_bad_luck)
    jobs = [{"job": f"j{n}", "gpu": 8, "duration": 100} for n in range(12)]
    sized = size(jobs, wait="p50=1s", time_limit=0.7)
    assert (sized.conclusion, len(sized.nodes)) == (True, 12)
    monkeypatch.setattr(WaitSearch, "_confirm_one_with_margin", lambda *_: None)
    assert size(jobs, wait="p50=1s", time_limit=0.7).conclusion is None
