"""Queues in the questions that add pods or nodes, and over time."""

import pytest

import podfit
from tests import builders as build
from tests.builders import caveat_ids, live, node, nodes
from tests.queues.objects import GPU, QUEUE, at_second, configuration, flavor, group, job, queue, workload
from tests.queues.test_admission import ANY, MODELS, PREEMPTS, PRIORITIES, ROOM, TWO_MODELS, running

QUICK = {"deterministic": True, "time_limit": 2}
CATALOG = [{"name": "gpu", "cpu": 64, "memory": "64Gi", "gpu": 8, "price": 10}]


def serving(replicas, **fields):
    made = build.deployment("serve", replicas, gpu=1, **fields)
    made["metadata"]["labels"] = {QUEUE: "q"}
    return made


@pytest.mark.parametrize(
    ("gpus", "copies", "limit"), [(0, 0, "queue quota"), (13, 2, "queue quota"), (28, 6, "queue quota"), (99, 7, GPU)]
)
def test_headroom_ends_at_the_quota_or_the_room(gpus, copies, limit):
    cluster = podfit.load(ROOM, ANY, queue("q", gpus), job("own", "q", 1, 4))
    room = podfit.headroom(cluster, job("more", "q", 2, 2), **QUICK)
    assert (room.copies, room.bound, room.kube_scheduler["copies"]) == (copies, copies, copies)
    assert (room.limited_by, room.conclusion) == (limit, copies > 0)


@pytest.mark.parametrize(("first", "copies"), [(3, 8), (8, 13), (9, 8)])
def test_copies_fill_one_flavor_after_another(first, copies):
    room = podfit.headroom([*TWO_MODELS, *MODELS, *queue("q", {"h100": first, "a100": 5})], job("j", "q"), **QUICK)
    assert (room.copies, room.bound) == (copies, copies)
    assert dict(room.nodes.select("node", "pods").rows())["h"] == min(first, 8)
    assert podfit.place(room.apply(), **QUICK).wanted == 0


def test_an_admitted_job_without_room_may_take_the_room_of_copies():
    room = podfit.headroom([*ROOM, ANY, *queue("q", 99), job("wide", "q", 5, 8)], job("j", "q"), **QUICK)
    assert (room.conclusion, caveat_ids(room)) == (None, {"partial-start"})


@pytest.mark.parametrize("policy", ["kube", "steered", "optimal"])
def test_size_buys_no_node_that_quota_would_leave_idle(policy):
    jobs = [job(f"j{number}", "q", 2, 8) for number in range(5)]
    fleet = podfit.size([ANY, *queue("q", 40), *jobs], CATALOG, policy=policy, **QUICK)
    assert (len(fleet.nodes), fleet.placed, fleet.conclusion) == (4, 4, False)
    assert "Quota, not room, stops 6 pods" in fleet.verdict


def test_size_buys_the_nodes_of_the_flavor():
    catalog = [
        {**CATALOG[0], "name": name, "labels": f"gpu={name}", "price": price}
        for name, price in (("h100", 9), ("a100", 1))
    ]
    jobs = [job(name, "q", 1, 8) for name in "abc"]
    fleet = podfit.size([*MODELS, *queue("q", {"h100": 16, "a100": 99}), *jobs], catalog, **QUICK)
    assert (fleet.cost, fleet.conclusion) == (19, True)


def test_size_claims_no_bound_where_kueue_could_leave_a_flavor_for_lack_of_nodes():
    flavors = [flavor(name, {"gpu": name}, topologyName="t") for name in ("h100", "a100")]
    catalog = [{**CATALOG[0], "name": name, "labels": f"gpu={name}"} for name in ("h100", "a100")]
    fleet = podfit.size([*flavors, *queue("q", {"h100": 8, "a100": 8}), job("j", "q")], catalog, **QUICK)
    assert (fleet.conclusion, fleet.bound, caveat_ids(fleet)) == (True, None, {"flavor-room"})


@pytest.mark.parametrize(("gap", "words"), [(200, "Add 1 node"), (10, "need more than the quota")])
def test_size_over_time_keeps_to_the_quota(gap, words):
    rows = [{"name": f"j{each}", "gpu": 8, "queue": "q", "arrival": each * gap, "duration": 100} for each in range(4)]
    fleet = podfit.size(podfit.load(ANY, queue("q", 16), pods=rows), CATALOG, **QUICK)
    assert words in fleet.verdict
    assert (fleet.proved_yes, caveat_ids(fleet)) == (gap == 200, set())


def test_growth_ends_at_the_quota():
    growth = podfit.headroom([*ROOM, ANY, *queue("q", 15), serving(10)], **QUICK)
    assert (growth.limited_by, growth.added_pods, growth.conclusion) == ("queue quota", 5, True)


def test_a_backlog_does_not_bear_on_the_drain_of_an_admitted_job():
    dump = running(job("old", "q", 1, 8), "n-0", queue="q", flavors={GPU: "any"})
    cluster = podfit.load(ROOM, ANY, queue("q", 8), dump, job("waiting", "q", 4, 8))
    assert podfit.drain(cluster, "n-0", accept="agent-old", **QUICK).conclusion


@pytest.mark.parametrize(
    ("others", "is_sure"),
    [(queue("q", 2), True), (queue("q", 2, stopPolicy="Hold"), False), ([*queue("q", 2), job("rival", "q")], False)],
)
def test_a_replica_that_is_evicted_must_be_admitted_again(others, is_sure):
    cluster = podfit.place([ROOM[0], ANY, *queue("q", 2), serving(2)], **QUICK).apply().add(ROOM[1], others)
    answer = podfit.drain(cluster, "n-0", **QUICK)
    assert (answer.conclusion, caveat_ids(answer)) == ((True, set()) if is_sure else (None, {"queue-replacement"}))


@pytest.mark.parametrize(("gpus", "finishes"), [(5, True), (4, None)])
def test_a_rollout_needs_quota_for_its_surge(gpus, finishes):
    cluster = podfit.place([*ROOM, ANY, *queue("q", gpus), serving(4)], **QUICK).apply()
    assert podfit.rollout(cluster, apply=serving(4, image="app:2"), **QUICK).finishes is finishes


def jobs_of(run):
    return {row["job"].partition("/")[2]: row for row in run.jobs.to_dicts()}


def test_a_job_waits_for_quota_and_then_for_room():
    filler = {"name": "filler", "gpu": 8, "duration": 150}
    jobs = [job("first", "q", 1, 4, duration=100), job("second", "q", 2, 8, duration=100)]
    run = podfit.simulate(podfit.load(nodes("n", 2, gpu=8), ANY, queue("q", 16), jobs, pods=[filler]))
    second = jobs_of(run)["second"]
    assert second["quota_wait"] == 100
    assert 150 <= second["wait"] <= 160
    assert run.conclusion


def test_rows_of_a_trace_go_through_their_queue():
    rows = [{"name": f"j{number}", "gpu": 8, "duration": 100, "arrival": number, "queue": "q"} for number in range(3)]
    run = podfit.simulate(podfit.load(TWO_MODELS, MODELS, queue("q", {"h100": 0, "a100": 8}), pods=rows))
    assert run.jobs["started_at"].to_list() == [0, 100, 200]
    assert set(run.pods["node"]) == {"a"}


def test_a_lender_reclaims_and_the_borrower_starts_again():
    queues = [*queue("a", 8, cohortName="c"), *queue("b", 8, cohortName="c", preemption={"reclaimWithinCohort": "Any"})]
    events = [{"at": 50, "apply": [job("owner", "b", 1, 8, duration=30)]}]
    run = podfit.simulate([*ROOM, ANY, *queues, job("borrower", "a", 2, 8, duration=100)], events=events)
    borrower = jobs_of(run)["borrower"]
    assert (borrower["preemptions"], borrower["started_at"], borrower["ended_at"]) == (1, 80, 180)
    assert jobs_of(run)["owner"]["wait"] == 0


def test_a_changed_queue_takes_effect():
    events = [{"at": 10, "apply": queue("q", 8, stopPolicy="HoldAndDrain")}, {"at": 30, "apply": queue("q", 16)}]
    jobs = [job(name, "q", 1, 8, duration=100) for name in "ab"]
    run = podfit.simulate([*ROOM, ANY, *queue("q", 8), *jobs], events=events)
    assert run.jobs.select("started_at", "preemptions").rows() == [(30, 1), (30, 0)]


def test_pods_that_have_succeeded_give_their_quota_back():
    events = [{"at": 10, "complete": ["wide-0"]}]
    jobs = [job("wide", "q", 2, 4, duration=100), job("next", "q", 1, 4, duration=100)]
    assert jobs_of(podfit.simulate([*ROOM, ANY, *queue("q", 8), *jobs], events=events))["next"]["started_at"] == 10


def test_a_stateful_set_has_its_quota_from_its_first_pod_on():
    database = build.stateful_set("db", 3, gpu=1)
    database["metadata"]["labels"] = {QUEUE: "q"}
    assert podfit.simulate([*ROOM, ANY, *queue("q", 3), database], until=60).conclusion
    run = podfit.simulate([*ROOM, ANY, *queue("q", 2), database], until=60)
    assert run.pods.select("node", "reason").rows() == [(None, "quota")]


def test_a_job_of_a_dump_is_preempted_over_time():
    dump = running(job("old", "q", 1, 8, "low"), "n-0", queue="q", flavors={GPU: "any"}, priority=1)
    events = [{"at": 5, "apply": [job("new", "q", 1, 8, "high", duration=10)]}]
    run = podfit.simulate(
        [*ROOM, ANY, *PRIORITIES, *queue("q", 8, preemption=PREEMPTS), *dump], events=events, until=99
    )
    assert (jobs_of(run)["new"]["started_at"], jobs_of(run)["old"]["started_at"]) == (5, 15)


@pytest.mark.parametrize(
    ("gpus", "seconds", "settings", "ids"),
    [
        (16, 999, [], set()),
        (16, 999, [configuration(waitForPodsReady={"timeout": "5m"})], {"queue-room"}),
        (16, 9999, [], {"queue-room"}),
        (24, 9999, [], set()),
    ],
)
def test_a_wait_for_room_that_kueue_would_cut_short_is_a_caveat(gpus, seconds, settings, ids):
    jobs = [job("a", "q", 1, 8, duration=seconds), job("b", "q", 1, 8, duration=1), job("c", "q", 1, 8, duration=1)]
    objects = [node("n", gpu=8), flavor("any"), *map(live, queue("q", gpus)), *jobs, *settings]
    assert caveat_ids(podfit.simulate(objects)) == ids


@pytest.mark.parametrize(("deleted", "others"), [("ClusterQueue/q", queue("other", 8)), ("LocalQueue/default/q", [])])
def test_deleting_a_queue_that_is_in_use_is_no_yes(deleted, others):
    jobs = [job(name, "q", 1, 8, duration=100) for name in "ab"]
    run = podfit.simulate([*ROOM, ANY, *queue("q", 8), *others, *jobs], events=[{"at": 10, "delete": deleted}])
    assert jobs_of(run)["a"]["ended_at"] == 100
    assert not run.proved_yes
    assert "queue-quota" in caveat_ids(run)


def test_a_queue_may_change_as_a_job_that_waits_in_it_is_deleted():
    jobs = [job(name, "q", 1, 8, duration=100) for name in "abc"]
    events = [{"at": 10, "delete": "Job/b"}, {"at": 10, "apply": queue("q", 16)}]
    run = podfit.simulate([*ROOM, ANY, *queue("q", 8), *jobs], events=events)
    assert (jobs_of(run)["c"]["started_at"], caveat_ids(run)) == (10, set())


def test_a_deactivated_workload_does_not_start_again():
    dump = running(job("old", "q", 1, 8), "n-0", queue="q", flavors={GPU: "any"})
    next(each for each in dump if each["kind"] == "Workload")["spec"]["active"] = False
    run = podfit.simulate([*ROOM, ANY, *queue("q", 8), *dump, job("new", "q", 1, 8, duration=10)], until=99)
    assert (jobs_of(run)["old"]["outcome"], jobs_of(run)["new"]["started_at"]) == ("waiting", 0)


def test_a_quota_of_credits_needs_the_configuration_that_charges_them():
    objects = queue("q", 16)
    in_credits = {"name": "credits", "resources": [{"name": "gpu_credits", "nominalQuota": 1}]}
    spec = next(each["spec"] for each in objects if each["kind"] == "ClusterQueue")
    spec["resourceGroups"].append({"coveredResources": ["gpu_credits"], "flavors": [in_credits]})
    plan = podfit.place([*ROOM, ANY, flavor("credits"), *objects, job("j", "q")], **QUICK)
    assert (plan.conclusion, caveat_ids(plan)) == (None, {"queue-input"})


TO_TOTAL = {"input": "vendor.io/memory", "strategy": "Replace", "outputs": {"vendor.io/total": 1}}


@pytest.mark.parametrize(
    ("quota", "settings", "conclusion"),
    [
        pytest.param("vendor.io/total", [], None, id="a transformation may be missing"),
        pytest.param("vendor.io/total", [configuration(resources={"transformations": [TO_TOTAL]})], True, id="given"),
        pytest.param("vendor.io/total", [configuration()], False, id="there is none"),
        pytest.param("other.io/total", [], False, id="the quota is of another vendor"),
    ],
)
def test_a_quota_may_stand_for_another_resource_of_its_vendor(quota, settings, conclusion):
    queues = queue("q", 0, resourceGroups=[group({"any": {quota: 8}})])
    asking = job("j", "q")
    asking["spec"]["template"]["spec"]["containers"][0]["resources"] = {"limits": {"vendor.io/memory": 4}}
    cluster = podfit.load(ANY, queues, settings, asking, nodes={"name": "n", "cpu": 8, "vendor.io/memory": 8})
    assert podfit.place(cluster, **QUICK).conclusion is conclusion


def ready_within(timeout, version="v1beta2", **more):
    return configuration(version, waitForPodsReady={"enable": True, "timeout": timeout, **more})


@pytest.mark.parametrize(
    ("settings", "ids", "warns"),
    [
        (configuration(), set(), True),
        (configuration(featureGates={"DisableWaitForPodsReady": True}), set(), False),
        (ready_within("3h"), set(), False),
        (ready_within("3h", blockAdmission=True), {"queue-room"}, False),
        (ready_within("3h", "v1beta1"), {"queue-room"}, False),
        (ready_within("5m", requeuingStrategy={"backoffLimitCount": 3}), {"queue-room"}, False),
    ],
)
def test_a_backoff_changes_only_the_waits_if_there_is_quota_for_all(settings, ids, warns):
    jobs = [job(name, "q", 1, 8, duration=9999) for name in "ab"]
    run = podfit.simulate([node("n", gpu=8), flavor("any"), *queue("q", 16), *jobs, settings])
    assert (caveat_ids(run), any("may wait longer" in each for each in run.warnings)) == (ids, warns)


@pytest.mark.parametrize(
    ("reason", "requeued", "admitted", "ids"),
    [
        ("Preempted", "True", "default/old", set()),
        ("PodsReadyTimeout", "True", "default/new", set()),
        ("PodsReadyTimeout", "False", "default/new", {"queue-order"}),
    ],
)
def test_a_timeout_sends_a_workload_to_the_back(reason, requeued, admitted, ids):
    old, new = (job(name, "q", 1, 8) for name in ("old", "new"))
    since = {"reason": reason, "lastTransitionTime": at_second(50)}
    conditions = [{"type": "Evicted", "status": "True", **since}, {"type": "Requeued", "status": requeued, **since}]
    records = [workload(old) | {"status": {"conditions": conditions}}, workload(new, created=10)]
    plan = podfit.place([*ROOM, ANY, *queue("q", 8), old, new, *records, configuration()], **QUICK)
    assert (plan.admissions.filter(admitted=True)["job"].to_list(), caveat_ids(plan)) == ([admitted], ids)


@pytest.mark.parametrize(("gpus", "is_on", "ids"), [(8, False, {"queue-order"}), (8, True, set()), (16, False, set())])
def test_a_changed_feature_gate_is_a_caveat_where_quota_is_short(gpus, is_on, ids):
    settings = configuration(featureGates={"FlavorFungibility": is_on})
    plan = podfit.place([*ROOM, ANY, *queue("q", gpus), job("a", "q", 1, 8), job("b", "q", 1, 8), settings], **QUICK)
    assert caveat_ids(plan) == ids


@pytest.mark.parametrize(("has_timeout", "ids"), [(True, set()), (False, {"queue-room"})])
def test_jobs_that_would_start_in_part_need_the_timeout_to_finish(has_timeout, ids):
    settings = configuration(featureGates={"DisableWaitForPodsReady": not has_timeout})
    jobs = [job(name, "q", 3, 2, duration=10) for name in "ab"]
    run = podfit.simulate([node("n", gpu=8), flavor("any"), *queue("q", 16), *jobs, settings])
    assert (caveat_ids(run), any("bind a part" in each for each in run.warnings)) == (ids, has_timeout)
