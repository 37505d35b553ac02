"""What `place` and `explain` make of Kueue's queues."""

import json

import msgspec
import pytest

import podfit
from podfit.scenarios.formats.excerpts import RESOURCES, excerpt
from tests import builders as build
from tests.builders import caveat_ids, live, node, nodes, resource
from tests.queues.objects import GPU, QUEUE, VERSION, configuration, flavor, group, job, priority, queue, workload
from tests.queues.random_cases import SHARED, random_case

ANY = flavor("any")
ROOM = nodes("n", 4, cpu=64, gpu=8)
MODELS = [flavor("h100", {"gpu": "h100"}), flavor("a100", {"gpu": "a100"})]
TWO_MODELS = [node("h", gpu=8, labels={"gpu": "h100"}), node("a", gpu=8, labels={"gpu": "a100"})]
PRIORITIES = [priority("low", 1), priority("high", 1000)]
PREEMPTS = {"withinClusterQueue": "LowerPriority"}


def place(*objects, **options):
    return podfit.place(podfit.load(*objects), deterministic=True, time_limit=2, **options)


def waits(plan):
    return {row["job"].partition("/")[2]: row["waits_for"] for row in plan.admissions.to_dicts()}


def running(of_job, host, **admission):
    """A Job of a dump, with its pods and its Workload."""
    name = of_job["metadata"]["name"]
    given = live({**of_job, "spec": {**of_job["spec"], "suspend": False}})
    gpus = int(of_job["spec"]["template"]["spec"]["containers"][0]["resources"]["requests"][GPU])
    selector = {"gpu": admission["flavors"][GPU]} if admission["flavors"][GPU] != "any" else None
    pods = build.pods(name, of_job["spec"]["parallelism"], gpu=gpus, node=host, nodeSelector=selector)
    system = live(build.pod(f"agent-{name}", namespace="kube-system", node=host))
    return [given, *map(live, build.owned_by(given, pods)), workload(of_job, **admission), system]


@pytest.mark.parametrize(("gpus", "placed"), [(16, 2), (15, 0)])
def test_a_job_is_admitted_whole_or_not_at_all(gpus, placed):
    plan = place(ROOM, ANY, queue("q", gpus), job("train", "q", 2, 8))
    assert (plan.placed, plan.bound, plan.conclusion) == (placed, placed, bool(placed))


def test_a_job_that_waits_says_whether_quota_or_room_stops_it():
    plan = place(ROOM, ANY, queue("q", 50), job("wide", "q", 5, 8), job("next", "q", 2, 8), job("small", "q", 1, 8))
    assert waits(plan) == {"wide": "room", "small": None, "next": "quota"}
    assert "needs 16 nvidia.com/gpu of flavor any, and the unused quota is 2" in plan.unplaced["message"][-1]
    assert "Quota, not room, stops 2 pods" in plan.verdict
    assert "hold quota while pods of theirs have no node: default/wide" in plan.describe()
    assert "would bind 4 pods that cannot start work, and leave too little room for default/small" in plan.verdict


@pytest.mark.parametrize(
    ("queues", "words"),
    [
        (queue("other", 8), "LocalQueue default/q does not exist"),
        (queue("q", 8, stopPolicy="Hold"), "is stopped"),
        (queue("q", 8, namespaceSelector=None), "admits no namespace"),
        (queue("q", 8, namespaceSelector={"matchLabels": {"team": "a"}}), "does not match the namespace"),
        (queue("q", {"typo": 8}), "ResourceFlavor typo does not exist"),
        (queue("q", 8, resourceGroups=[group({"any": {"cpu": 8}})]), "no quota of nvidia.com/gpu"),
        ([*queue("q", 8, cohortName="c"), resource(VERSION, "Cohort", "c", spec={"parentName": "c"})], "form a cycle"),
    ],
)
def test_a_queue_that_takes_nothing_says_why(queues, words):
    plan = place(ROOM, ANY, build.namespace("default"), queues, job("j", "q"))
    assert plan.conclusion is False
    assert plan.unplaced["reason"].to_list() == ["queue"]
    assert words in plan.unplaced["message"][0]


def test_a_pod_set_has_one_flavor():
    queues = queue("q", {"h100": 8, "a100": 8})
    assert place(TWO_MODELS, MODELS, queues, job("j", "q", 2, 8)).placed == 0
    plan = place(TWO_MODELS, MODELS, queues, job("first", "q", 1, 8), job("second", "q", 1, 8))
    assert plan.conclusion
    assert plan.placements.sort("pod")["node"].to_list() == ["h", "a"]


def test_the_first_flavor_with_quota_is_taken_although_its_nodes_are_full():
    plan = place(TWO_MODELS, MODELS, queue("q", {"h100": 16, "a100": 8}), job("a", "q", 1, 8), job("b", "q", 1, 8))
    assert (plan.conclusion, plan.placed) == (False, 1)


def test_a_flavor_with_a_topology_gives_way_when_its_nodes_are_full():
    topology = resource(VERSION, "Topology", "t", spec={"levels": [{"nodeLabel": build.HOST}]})
    flavors = [flavor(name, {"gpu": name}, topologyName="t") for name in ("h100", "a100")]
    jobs = [job(name, "q", 1, 8) for name in "abc"]
    plan = place(TWO_MODELS, topology, flavors, queue("q", {"h100": 32, "a100": 32}), jobs)
    assert plan.admissions.select("flavors", "admitted", "waits_for").rows() == [
        (["h100"], True, None),
        (["a100"], True, None),
        ([], False, "room"),
    ]


def test_under_a_topology_a_job_without_room_holds_no_quota():
    topology = resource(VERSION, "Topology", "t", spec={"levels": [{"nodeLabel": build.HOST}]})
    jobs = [job("huge", "q", 1, 16), job("small", "q", 1, 8)]
    assert place(ROOM, topology, flavor("any", topologyName="t"), queue("q", 16), jobs).placed == 1
    assert place(ROOM, ANY, queue("q", 16), jobs).placed == 0


def test_kueue_does_not_go_back_on_the_nodes_that_it_has_given():
    topology = resource(VERSION, "Topology", "t", spec={"levels": [{"nodeLabel": build.HOST}]})
    jobs = [job("a", "q", 1, 3), job("b", "q", 1, 3), job("c", "q", 2, 2)]
    objects = [node("m", gpu=4), node("n", gpu=6), topology, flavor("any", topologyName="t"), *queue("q", 16), *jobs]
    plan = podfit.place(objects, policy="optimal", deterministic=True)
    assert (plan.placed, plan.admissions["admitted"].to_list()) == (4, [True, True, False])
    assert (plan.conclusion, caveat_ids(plan)) == (None, {"queue-topology"})


@pytest.mark.parametrize(("gpus", "ids"), [(8, {"queue-order"}), (16, set())])
def test_a_placement_that_is_not_modelled_is_a_caveat_where_room_is_short(gpus, ids):
    topology = resource(VERSION, "Topology", "t", spec={"levels": [{"nodeLabel": "rack"}]})
    objects = [node("n", gpu=gpus, labels={"rack": "r"}), topology, flavor("any", topologyName="t"), *queue("q", 16)]
    assert caveat_ids(place(objects, job("a", "q", 1, 4), job("b", "q", 1, 4))) == ids


def test_a_flavor_s_tolerations_open_its_nodes():
    tainted = node("spot", gpu=8, taints=[build.taint("spot")])
    assert place(tainted, flavor("any", tolerations=[build.toleration("spot")]), queue("q", 8), job("j", "q")).fits
    assert not place(ROOM, flavor("any", nodeTaints=[build.taint("spot")]), queue("q", 8), job("j", "q")).fits


@pytest.mark.parametrize(("strategy", "placed"), [("BestEffortFIFO", 1), ("StrictFIFO", 0)])
def test_only_a_strict_queue_waits_for_its_head(strategy, placed):
    plan = place(ROOM, ANY, queue("q", 8, queueingStrategy=strategy), job("big", "q", 2, 8), job("small", "q"))
    assert plan.placed == placed


def test_workload_priority_goes_before_the_number_of_pods():
    plan = place(ROOM, ANY, PRIORITIES, queue("q", 8), job("sweep", "q", 8, 1, "low"), job("urgent", "q", 1, 8, "high"))
    assert plan.placements["pod"].to_list() == ["default/urgent-0"]


@pytest.mark.parametrize(
    ("own", "other", "admitted"),
    [({}, {}, 12), ({"borrowingLimit": 3}, {}, 7), ({}, {"lendingLimit": 2}, 6)],
)
def test_a_deployment_borrows_pod_by_pod_in_v1beta1(own, other, admitted):
    queues = [
        *queue("q", {"any": {"nominalQuota": 4, **own}}, cohort="all"),
        *queue("idle", {"any": {"nominalQuota": 8, **other}}, cohort="all"),
    ]
    serve = build.deployment("serve", 20, gpu=1)
    serve["metadata"]["labels"] = {QUEUE: "q"}
    assert (
        place(ROOM, ANY, [each | {"apiVersion": "kueue.x-k8s.io/v1beta1"} for each in queues], serve).placed == admitted
    )


def test_a_stateful_set_and_a_pod_group_are_admitted_whole():
    database = build.stateful_set("db", 3, gpu=1)
    database["metadata"]["labels"] = {QUEUE: "q"}
    annotations = {"kueue.x-k8s.io/pod-group-name": "g", "kueue.x-k8s.io/pod-group-total-count": "3"}
    pods = build.pods("member", 3, gpu=1, labels={QUEUE: "q"}, annotations=annotations)
    assert [place(ROOM, ANY, queue("q", gpus), database).placed for gpus in (2, 3)] == [0, 3]
    assert [place(ROOM, ANY, queue("q", gpus), pods).placed for gpus in (2, 3)] == [0, 3]


def test_each_pod_of_a_deployment_has_a_topology_of_its_own():
    serve = build.deployment("serve", 2, gpu=8, topology=build.HOST)
    serve["metadata"]["labels"] = {QUEUE: "q"}
    assert place(ROOM, serve).placed == 2


def test_a_job_may_start_with_fewer_pods_and_stays_so():
    plan = place(ROOM, ANY, queue("q", 5), job("j", "q", 8, least=2))
    assert plan.placed == 5
    assert place(plan.apply()).unplaced["reason"].to_list() == ["quota"] * 3


def test_a_cron_job_s_run_goes_through_the_queue_of_its_template():
    run = job("", "q", 3)
    template = {"metadata": {"labels": run["metadata"]["labels"]}, "spec": run["spec"]}
    nightly = resource("batch/v1", "CronJob", "nightly", spec={"schedule": "0 0 * * *", "jobTemplate": template})
    assert [place(ROOM, ANY, queue("q", gpus), nightly).placed for gpus in (2, 3)] == [0, 3]


def test_the_roles_of_a_job_get_flavors_of_their_own_and_start_together():
    roles = {
        role: {"replicas": 1, "template": build.template(gpu=8, containers=[build.container("pytorch", gpu=8)])}
        for role in ("Master", "Worker")
    }
    train = resource("kubeflow.org/v1", "PyTorchJob", "train", labels={QUEUE: "q"}, spec={"pytorchReplicaSpecs": roles})
    assert place(TWO_MODELS, MODELS, queue("q", {"h100": 8, "a100": 8}), train).placed == 2
    assert place(TWO_MODELS, MODELS, queue("q", {"h100": 8, "a100": 7}), train).placed == 0


def test_a_queue_named_default_takes_what_names_none():
    assert place(ROOM, ANY, queue("default", 2), build.deployment("web", 3, gpu=1)).placed == 2


def test_the_configuration_decides_what_counts():
    objects = [ROOM, ANY, queue("q", 8), job("j", "q", cpu=1)]
    assert place(objects).conclusion is False
    assert place(objects, configuration(resources={"excludeResourcePrefixes": ["cpu"]})).conclusion
    text = json.dumps(configuration(resources={"quotaCheckStrategy": "IgnoreUndeclared"}))
    assert place(objects, resource("v1", "ConfigMap", "kueue", "kueue-system", data={"config.yaml": text})).conclusion
    as_gpus = {"input": "cpu", "strategy": "Replace", "outputs": {GPU: 8}}
    assert waits(place(objects, configuration(resources={"transformations": [as_gpus]}))) == {"j": "quota"}


def test_admitted_workloads_of_a_dump_hold_their_quota():
    dump = running(job("old", "q", 1, 8), "h", queue="q", flavors={GPU: "h100"})
    cluster = podfit.load(TWO_MODELS, node("h2", gpu=8, labels={"gpu": "h100"}), MODELS, queue("q", {"h100": 8}), dump)
    assert waits(place(cluster.add(job("new", "q", 1, 8)))) == {"new": "quota"}
    assert place(cluster.add(job("new", "q", 1, 8)).remove("Job/old")).conclusion


def test_a_preempted_job_is_named_and_is_pending_afterwards():
    dump = running(job("old", "q", 2, 4, "low"), "n-0", queue="q", flavors={GPU: "any"}, priority=1)
    plan = place(ROOM[0], ANY, PRIORITIES, queue("q", 8, preemption=PREEMPTS), dump, job("new", "q", 1, 8, "high"))
    assert plan.conclusion is False
    assert "Kueue evicts default/old" in plan.verdict
    assert plan.unplaced["reason"].to_list() == ["preempted"] * 2
    after = plan.apply()
    assert after.pods.filter(status="bound", namespace="default")["pod"].to_list() == ["default/new-0"]
    assert waits(place(after)) == {"old": "quota"}


def test_a_preempted_job_starts_again_in_another_flavor():
    dump = running(job("old", "q", 1, 8, "low"), "h", queue="q", flavors={GPU: "h100"}, priority=1)
    urgent = job("new", "q", 1, 8, "high", nodeSelector={"gpu": "h100"})
    plan = place(TWO_MODELS, MODELS, PRIORITIES, queue("q", {"h100": 8, "a100": 8}, preemption=PREEMPTS), dump, urgent)
    assert dict(plan.placements.rows()) == {"default/new-0": "h", "default/old-0": "a"}
    assert "Kueue evicts default/old" in plan.verdict


def test_a_drained_queue_evicts_its_jobs():
    dump = running(job("old", "q"), "n-0", queue="q", flavors={GPU: "any"})
    assert place(ROOM, ANY, queue("q", 8, stopPolicy="Hold"), dump).wanted == 0
    assert place(ROOM, ANY, queue("q", 8, stopPolicy="HoldAndDrain"), dump).unplaced["reason"].to_list() == [
        "preempted"
    ]


@pytest.mark.parametrize(
    ("objects", "expected"),
    [
        (
            [ANY, queue("q", 8, admissionChecksStrategy={"admissionChecks": [{"name": "provision"}]})],
            "admission-checks",
        ),
        ([ANY, queue("q", 8, namespaceSelector={"matchLabels": {"team": "a"}})], "queue-input"),
        ([ANY, queue("q", 1, admissionScope={"admissionMode": "UsageBasedAdmissionFairSharing"})], "queue-order"),
        ([queue("q", 8)], "queue-quota"),
    ],
)
def test_what_is_not_known_leaves_the_answer_open(objects, expected):
    plan = place(ROOM, objects, job("a", "q"), job("b", "q"))
    assert (plan.conclusion, caveat_ids(plan)) == (None, {expected})


def test_explain_tells_quota_from_room():
    cluster = podfit.load(ROOM, ANY, queue("q", 4), job("j", "q", 2, 8), job("k", "q", 1, 16), job("small", "q"))
    assert podfit.explain(cluster, "small").conclusion
    held = podfit.explain(cluster, "j")
    assert (held.conclusion, held.feasible) == (False, 4)
    assert "can never have more than 4" in held.queue_hold
    assert "The cluster has room" in held.verdict
    assert "no room either" in podfit.explain(cluster, "k").verdict


def test_a_snapshot_keeps_all_that_is_read_of_queues():
    case = random_case(4)
    objects = [live(each) for each in (*SHARED, *case.queues)]
    objects.append(workload(case.one_by_one[0], 5, 7, f"{case.namespace}-q0", {GPU: "a"}, reserved=9))
    records = {each.name.partition(".")[0]: each for each in RESOURCES if each.name.endswith(".kueue.x-k8s.io")}
    plurals = [each["kind"].lower().replace("class", "classe") + "s" for each in objects]
    kept = [excerpt(msgspec.Raw(json.dumps(each)), records[name]) for each, name in zip(objects, plurals, strict=True)]
    whole = podfit.load(objects).snapshot.queues
    assert whole.workloads[0].reserved_at
    assert podfit.load(kept).snapshot.queues == whole


def test_a_fault_in_a_queue_names_its_field():
    broken = queue("q", 8)
    broken[0]["spec"]["resourceGroups"][0]["coveredResources"].append("cpu")
    with pytest.raises(podfit.InputError, match=r"ClusterQueue q: spec.resourceGroups\[0\].flavors\[0\].resources"):
        podfit.load(broken)
    with pytest.raises(podfit.InputError, match="borrowingLimit"):
        podfit.load(queue("q", {"any": {"nominalQuota": 1, "borowingLimit": 1}}))
