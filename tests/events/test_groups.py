import pytest

import podfit
from tests import builders as b
from tests.simulation.helpers import (
    KOORDINATOR,
    POLICIES,
    annotated,
    bound,
    column,
    group,
    job,
    lasting,
    phases,
    run,
    stepper,
)

MATCH_POLICIES = ("once-satisfied", "waiting-and-running", "only-waiting")
REBUILDS = [
    (4, 4, 1, 1, (1, 1, 0)),
    (4, 4, 2, 1, (1, 0, 0)),
    (4, 4, 2, 2, (2, 2, 0)),
    (4, 4, 4, 3, (3, 0, 0)),
    (4, 4, 4, 4, (4, 4, 4)),
    (5, 3, 3, 1, (1, 1, 0)),
]
CELLS = [(*row[:4], policy, count) for row in REBUILDS for policy, count in zip(MATCH_POLICIES, row[4], strict=True)]


def member(name, cpu=1, **fields):
    return b.pod(name, cpu, gang="g", **fields)


def started(count=3):
    simulator = stepper(b.node("n", cpu=8), b.gang("g", count, 3, cpu=1)).advance()
    assert group(simulator) == ("Running", count)
    return simulator


def test_pending_until_enough_members_exist():
    simulator = stepper(b.node("n"), b.pod_group("g", 3), member("a"), member("b")).advance(1000)
    assert (group(simulator), column(simulator, "attempts")) == (("Pending", 0), {"a": 0, "b": 0})
    assert group(simulator.apply(member("c"))) == ("PreScheduling", 0)


def test_a_gated_member_does_not_count():
    members = [member("a"), member("b"), member("c", schedulingGates=[{"name": "x"}])]
    simulator = stepper(b.node("n"), b.pod_group("g", 3), members).advance(5)
    assert group(simulator) == ("Pending", 0)
    assert group(simulator.apply(member("c")).advance()) == ("Running", 3)


@pytest.mark.parametrize("policy", POLICIES)
def test_none_binds_when_one_member_fits_nowhere(policy):
    simulator = stepper(b.node("n"), b.pod_group("g", 3), member("a"), member("b"), member("c", 9), policy=policy)
    assert (group(simulator.advance(100)), bound(simulator)) == (("PreScheduling", 0), {})


def test_scheduled_then_running_then_finished():
    result = run(b.node("n"), b.gang("g", 3, cpu=1, annotations=lasting(10, startup=2)))
    assert phases(result) == [(0, "PreScheduling", 0), (0, "Scheduled", 3), (2, "Running", 3), (12, "Finished", 3)]
    assert result.gangs.select("wait", "attempts", "finished_at").rows() == [(0, 1, 12)]


def test_unknown_once_a_swapped_member_has_been_refused():
    simulator = started().delete("g-0").apply(member("huge", 99))
    assert group(simulator) == ("Scheduling", 2)
    assert group(simulator.advance()) == ("Unknown", 2)


def test_recovery_from_failed():
    simulator = started().fail("g-0")
    assert group(simulator) == ("Failed", 2)
    assert group(simulator.apply(member("new", annotations={"podfit/startup": "5"}))) == ("Scheduling", 2)
    assert group(simulator.advance()) == ("Scheduled", 3)
    assert simulator.advance(5).status("PodGroup/g")["status"] == {
        **{"phase": "Running", "scheduled": 3, "running": 3, "succeeded": 0, "failed": 1}
    }


def test_failed_is_left_when_the_failed_pod_is_deleted():
    assert group(started().fail("g-0").delete("g-0")) == ("Scheduling", 2)


def test_a_spare_member_may_fail():
    assert group(started(4).fail("g-0")) == ("Running", 3)


def test_finished_waits_for_the_last_member_and_outlives_its_pods():
    simulator = started(4).complete("g-0", "g-1", "g-2")
    assert group(simulator) == ("Running", 4)
    assert group(simulator.complete("g-3")) == ("Finished", 4)
    assert group(simulator.delete("g-0", "g-1", "g-2", "g-3")) == ("Finished", 4)
    assert group(simulator.apply(member("new"))) == ("Pending", 0)


@pytest.mark.parametrize(("total", "cpu", "starts"), [(7, 1, False), (6, 1, True), (6, 4, False)])
def test_min_resources_is_only_a_check(total, cpu, starts):
    objects = [b.nodes("n", 2, cpu=3), b.pod_group("g", 1, minResources={"cpu": str(total)}), member("a", cpu)]
    result = run(objects, b.pod("other", 3), until=10)
    assert (column(result, "node")["a"] is not None) == starts
    assert ("minResources" in (column(result, "message")["a"] or "")) == (total == 7)
    assert column(result, "bound_at")["other"] == 0


def test_a_gang_short_of_min_resources_starts_when_they_appear():
    objects = [b.node("n", cpu=3), b.pod_group("g", 1, minResources={"cpu": "4"}), member("a")]
    assert column(run(objects, events=[{"at": 50, "apply": b.node("m", cpu=1)}]), "bound_at")["a"] == 50


@pytest.mark.parametrize("engine", POLICIES)
@pytest.mark.parametrize(("n", "m", "k", "j", "policy", "expected"), CELLS)
def test_rebuilt_members_obey_the_match_policy(n, m, k, j, policy, expected, engine):
    pod_group = annotated(b.pod_group("g", m), match_policy=policy)
    simulator = stepper(b.node("n", cpu=8), pod_group, b.pods("old", n, 1, gang="g"), policy=engine).advance(1)
    assert len(bound(simulator)) == n
    simulator.delete(*(f"old-{each}" for each in range(k))).apply(b.pods("new", j, 1, gang="g")).advance(1000)
    assert sum(name.startswith("new") for name in bound(simulator)) == expected


@pytest.mark.parametrize("engine", POLICIES)
@pytest.mark.parametrize(("n", "m", "k", "j", "policy", "expected"), CELLS)
def test_place_obeys_the_match_policy_on_a_snapshot(n, m, k, j, policy, expected, engine):
    old = [member(f"old-{each}", node="n", phase="Failed" if each < k else "Running") for each in range(n)]
    objects = [b.node("n", cpu=8), annotated(b.pod_group("g", m), match_policy=policy), old]
    assert podfit.place(podfit.load(objects, b.pods("new", j, 1, gang="g")), policy=engine).placed == expected


def declared_on_pods(app, count, **more):
    settings = {"name": "g", "min-available": "4", **more}
    return b.pods(app, count, 1, annotations={KOORDINATOR + key: value for key, value in settings.items()})


@pytest.mark.parametrize(
    ("lost", "new", "more", "expected"), [(4, 3, {}, 0), (2, 1, {}, 1), (2, 1, {"close-history-evaluate": "true"}, 0)]
)
def test_a_gang_declared_on_pods_remembers_only_while_it_has_pods(lost, new, more, expected):
    simulator = stepper(b.node("n", cpu=8), declared_on_pods("old", 4, **more)).advance(1)
    simulator.delete(*(f"old-{each}" for each in range(lost))).apply(declared_on_pods("new", new, **more)).advance(99)
    assert sum(name.startswith("new") for name in bound(simulator)) == expected


def test_a_pod_group_forgets_when_it_is_deleted():
    pod_group = annotated(b.pod_group("g", 2), match_policy="once-satisfied")
    simulator = stepper(b.node("n"), pod_group, member("a"), member("b")).advance(1).delete("a", "b", "PodGroup/g")
    assert bound(simulator.apply(pod_group, member("c")).advance(99)) == {}


@pytest.mark.parametrize("group_first", [True, False])
def test_koordinators_scheduler_sets_the_default_policy_whichever_object_comes_first(group_first):
    parts = [b.pod_group("g", 2), b.pods("old", 2, 1, gang="g", schedulerName="koord-scheduler")]
    simulator = stepper(b.node("n"))
    for part in parts if group_first else parts[::-1]:
        simulator.apply(part).advance(5)
    simulator.delete("old-0", "old-1").apply(member("new", schedulerName="koord-scheduler")).advance()
    assert bound(simulator) == {"new": "n"}


def linked(name, *others, count=2, **settings):
    groups = str([f"default/{each}" for each in (name, *others)]).replace("'", '"')
    return [annotated(b.pod_group(name, 2), groups=groups, **settings), *b.pods(name, count, 1, gang=name)]


@pytest.mark.parametrize("policy", POLICIES)
def test_a_gang_group_binds_only_when_every_gang_exists_and_fits(policy):
    simulator = stepper(b.node("n", cpu=3), linked("a", "b"), policy=policy).advance(10)
    assert bound(simulator) == {}
    assert bound(simulator.apply(linked("b", "a")).advance(10)) == {}
    assert len(bound(simulator.apply(b.node("m", cpu=1)).advance())) == 4


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize("gap", [0, 5])
def test_linked_gangs_do_not_deadlock(policy, gap):
    arrivals = [linked("a", "b"), linked("c", "d"), linked("b"), linked("d")]
    events = [{"at": gap * number, "apply": each} for number, each in enumerate(arrivals)]
    nodes = column(run(b.node("n", cpu=4), events=events, policy=policy), "node")
    assert {name for name, node in nodes.items() if node} == {"a-0", "a-1", "b-0", "b-1"}


def partial_gang(mode):
    pod_group = annotated(b.pod_group("g", 3, scheduleTimeoutSeconds=50), mode=mode)
    return [b.node("n", cpu=3), b.pod("old", 1, node="n"), pod_group, b.pods("g", 3, 1, gang="g")]


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize(("mode", "when"), [("Strict", 10), ("NonStrict", 50)])
def test_non_strict_members_keep_their_seats_until_the_timeout(mode, when, policy):
    result = run(partial_gang(mode), events=[{"at": 10, "apply": b.pod("late", 2)}], policy=policy)
    assert column(result, "bound_at") == {"old": 0, "g-0": None, "g-1": None, "g-2": None, "late": when}
    assert phases(result) == [(0, "PreScheduling", 0)]


@pytest.mark.parametrize("policy", POLICIES)
def test_non_strict_seats_become_bindings_once_the_rest_fits(policy):
    events = [{"at": 10, "apply": b.pod("late", 2)}, {"at": 20, "delete": "old"}]
    times = column(run(partial_gang("NonStrict"), events=events, policy=policy), "bound_at")
    assert times == {"old": 0, "g-0": 20, "g-1": 20, "g-2": 20, "late": None}


def test_a_non_strict_gang_that_times_out_for_ever_costs_nothing():
    result = run(partial_gang("NonStrict"), events=[{"at": 10**9, "apply": b.pod("late", 2)}])
    assert 10**9 <= column(result, "bound_at")["late"] <= 10**9 + 50
    assert len(result.events) < 40


def test_a_failed_gang_falls_behind_its_equals():
    objects = [b.node("n", cpu=2), b.pod("old", 2, node="n"), b.gang("g", 2, cpu=1)]
    events = [{"at": 1, "apply": b.pod("p", 2)}, {"at": 5, "apply": b.pod_group("g", 2, scheduleTimeoutSeconds=9)}]
    times = column(run(objects, events=[*events, {"at": 20, "delete": "old"}]), "bound_at")
    assert (times["p"], times["g-0"]) == (20, None)


def test_a_jobs_last_completions_need_no_full_gang():
    result = run(b.node("n"), job("j", 4, 6, gang=True, cpu=1, annotations=lasting(10)))
    assert sorted(column(result, "bound_at").values()) == [0, 0, 0, 0, 10, 10]
    assert phases(result, "j")[-1] == (20, "Finished", 6)


@pytest.mark.parametrize("policy", POLICIES)
def test_a_gang_waits_for_room_within_one_rack(policy):
    nodes = [b.node(f"{rack}{each}", cpu=1, labels={"rack": rack}) for rack in "ab" for each in range(2)]
    busy = [b.pod(f"on-{node}", 1, node=node, annotations=lasting(end)) for node, end in (("a0", 50), ("b0", 20))]
    result = run(nodes, busy, b.gang("g", 2, cpu=1, topology="rack"), policy=policy)
    assert {column(result, "node")[name] for name in ("g-0", "g-1")} == {"b0", "b1"}
    assert column(result, "bound_at")["g-0"] == 20


@pytest.mark.parametrize("policy", POLICIES)
def test_shares_wait_for_room_on_one_device(policy):
    rows = [
        {"name": name, "nvidia.com/gpu": share, "arrival": arrival, "duration": duration}
        for name, share, arrival, duration in [
            ("a", 0.6, 0, 100),
            ("b", 0.6, 1, 30),
            ("c", 0.7, 2, 5),
            ("d", 0.4, 3, 5),
        ]
    ]
    result = podfit.simulate(podfit.load(b.node("n", gpu=2), pods=rows), policy=policy)
    assert column(result, "bound_at") == {"a": 0, "b": 1, "c": 31, "d": 3}
    devices = column(result, "device")
    assert devices["a"] != devices["b"] == devices["c"]
