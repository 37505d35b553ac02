import pytest

import podfit
from podfit import InputError, load
from tests.builders import container, live, node, nodes, owned_by, pod, taint, toleration, with_spec
from tests.devices import builders as dra
from tests.scenarios.helpers import limit_range, pending, template_of
from tests.scenarios.job_builders import GPU, TWO_NODES, fits, job_set, job_set_pod, stage, survives
from tests.scenarios.test_gangs import domains, leader_worker_set
from tests.scenarios.test_gpu_systems import hami_node
from tests.scenarios.test_gpus import hami

LWS = "leaderworkerset.sigs.k8s.io/"


@pytest.mark.parametrize(("first", "second", "expected"), [(2, 2, True), (1, 2, True), (1, 3, False), (3, 1, False)])
def test_stages_need_room_one_at_a_time(first, second, expected):
    assert fits(TWO_NODES, job_set(stage("a", first, gpu=8), stage("b", second, "a", gpu=8))) is expected


def test_jobs_that_only_wait_to_be_ready_run_together():
    assert fits(TWO_NODES, job_set(stage("a", 2, gpu=8), stage("b", 1, "a", "Ready", gpu=8))) is False
    in_order = {"startupPolicyOrder": "InOrder"}
    assert fits(TWO_NODES, job_set(stage("a", 2, gpu=8), stage("b", 1, gpu=8), startupPolicy=in_order)) is False
    stages = stage("a", 2, gpu=8), stage("b", 1, "a", gpu=8), stage("c", 1, "b", "Ready", gpu=8)
    assert fits(TWO_NODES, job_set(*stages))


def test_two_jobs_of_one_stage_cannot_both_take_the_same_room():
    assert not fits(TWO_NODES, job_set(stage("a", 2, gpu=8), stage("b", 2, "a", gpu=8), stage("c", 1, "a", gpu=8)))


@pytest.mark.parametrize("small", [{"cpu": 9}, {"cpu": 1, "nodeSelector": {"pool": "none"}}])
def test_a_small_stage_that_has_no_node_is_no_yes(small):
    assert not fits(TWO_NODES, job_set(stage("a", 2, cpu=1, gpu=8), stage("b", 1, "a", **small)))


def test_a_stage_does_not_borrow_a_toleration():
    tainted = nodes("n", 2, gpu=8, taints=[taint(GPU)])
    train = stage("b", 2, "a", cpu=1, gpu=8, tolerations=[toleration(GPU)])
    assert not fits(tainted, job_set(stage("a", 1, cpu=1), train))
    assert fits(tainted, node("plain"), job_set(stage("a", 1, cpu=1), train))


def test_stages_that_are_counted_together_give_no_false_no():
    assert fits(TWO_NODES, job_set(stage("a", 2, cpu=6, gpu=8), stage("b", 2, "a", cpu=7))) is None


def claimed_gpus(count):
    templates = [dra.template("one", dra.request()), dra.template("two", dra.request(count=2))]
    return [dra.nvidia_classes(), dra.gpu_node("n", count), templates]


def test_each_pod_of_a_later_stage_needs_its_own_claimed_device():
    one = dra.uses("one")
    wider = job_set(stage("a", 1, cpu=8, **one), stage("b", 4, "a", cpu=1, **one))
    assert not fits(claimed_gpus(1), wider)
    assert fits(claimed_gpus(5), wider)
    assert fits(claimed_gpus(1), job_set(stage("a", 1, cpu=8, **one), stage("b", 1, "a", cpu=1, **one)))


def test_stages_that_ask_only_for_claimed_devices_give_no_false_no():
    stages = stage("a", 1, **dra.uses("one")), stage("b", 1, "a", **dra.uses("two"))
    assert fits(claimed_gpus(2), job_set(*stages)) is None


def test_a_whole_gpu_does_not_fit_in_the_room_of_a_share():
    share = hami(gpumem=1000)
    cluster = [hami_node(devices=1), pod("running", node="n", **share)]
    assert not fits(cluster, job_set(stage("a", 1, cpu=1, **share), stage("b", 1, "a", gpu=1)))
    assert fits(cluster, job_set(stage("a", 1, cpu=1, **share), stage("b", 1, "a", **share)))


@pytest.mark.parametrize(("count", "expected"), [(100, True), (200, None)])
def test_a_stage_of_small_pods_keeps_to_the_pod_limit(count, expected):
    stages = stage("a", count, cpu="10m"), stage("b", 1, "a", cpu=8)
    assert fits(node("n", cpu=8), job_set(*stages)) is expected


def test_a_stage_has_only_the_pod_slots_that_are_free():
    stages = stage("a", 5, cpu="10m"), stage("b", 1, "a", cpu=8)
    others = [pod(f"other-{number}", node="n") for number in range(3)]
    assert fits(node("n", cpu=8, pods=8), others, job_set(*stages))
    assert not fits(node("n", cpu=8, pods=7), others, job_set(*stages))


@pytest.mark.parametrize(("default", "expected"), [(1, True), (3, False)])
def test_stages_are_compared_after_admission(default, expected):
    stages = stage("a", 4), stage("b", 1, "a", cpu=8)
    assert bool(fits(node("n", cpu=8), limit_range(defaultRequest={"cpu": default}), job_set(*stages))) is expected


def test_a_dump_in_the_middle_of_its_stages():
    given = job_set(stage("a", 2, gpu=8), stage("b", 2, "a", gpu=8))
    first = [job_set_pod("a", index, f"n-{index}", gpu=8) for index in range(2)]
    second = [job_set_pod("b", index, f"n-{index}", gpu=8) for index in range(2)]
    assert pending(load(TWO_NODES, live(given), first)) == []
    assert pending(load(TWO_NODES, live(given), second)) == []
    done = live(given, replicatedJobsStatus=[{"name": "a", "succeeded": 1}])
    assert pending(load(TWO_NODES, done)) == ["j-b-0-0", "j-b-0-1"]
    assert survives(nodes("n", 3, gpu=8), done, second)
    assert survives(TWO_NODES, done, second) is False


def test_a_simulation_runs_stages_in_turn():
    timed = {"gpu": 8, "annotations": {"podfit/duration": "60"}}
    run = podfit.simulate(load(TWO_NODES, job_set(stage("a", 1, **timed), stage("b", 2, "a", **timed))))
    assert sorted(run.pods["bound_at"].to_list()) == [0, 60, 60]
    assert run.conclusion
    assert (
        podfit.simulate(load(TWO_NODES, job_set(stage("a", 1, gpu=8), stage("b", 3, "a", gpu=8)))).conclusion is False
    )


def test_a_dependency_on_no_earlier_job_is_an_error():
    with pytest.raises(InputError, match=r"replicatedJobs\[1\].dependsOn: no earlier job is named 'trian'.*'train'"):
        fits(job_set(stage("train", 1), stage("b", 1, "trian")))


def test_a_job_set_s_claim_goes_to_the_jobs_that_mount_it():
    mounting = stage("a", 2, containers=[container(volumeMounts=[{"name": "data"}])])
    policies = [{"templates": [{"metadata": {"name": "data"}, "spec": {"accessModes": ["ReadWriteOnce"]}}]}]
    cluster = load(job_set(mounting, stage("b", 1), volumeClaimPolicies=policies))
    assert [each.template.claims for each in cluster.snapshot.pods] == [("default/data-j",), ("default/data-j",), ()]


def with_group(given, **fields):
    return with_spec(given, leaderWorkerTemplate={**given["spec"]["leaderWorkerTemplate"], **fields})


def test_each_pod_of_a_leader_worker_set_has_its_claims():
    cluster = load(with_group(leader_worker_set(), volumeClaimTemplates=[{"metadata": {"name": "d"}}]))
    assert template_of(cluster, "g-1").claims == ("default/d-g-1",)
    assert template_of(cluster, "g-1-2").claims == ("default/d-g-1-2",)


@pytest.mark.parametrize(
    ("size", "policy", "expected"),
    [(4, "LeaderWorker", [2, 2]), (5, "LeaderWorker", [2, 3]), (5, "LeaderExcluded", [2, 2])],
)
def test_subgroups_have_a_domain_each(size, policy, expected):
    given = with_spec(leader_worker_set({LWS + "subgroup-exclusive-topology": "rack"}), replicas=1)
    given = with_group(given, size=size, subGroupPolicy={"subGroupSize": 2, "subGroupPolicyType": policy})
    cluster = load(given)
    assert domains(cluster) == [(count, "rack", True, True) for count in expected]
    running = [
        live(pod(each.name.partition("/")[2], node="n-0", labels=dict(each.template.labels)))
        for each in cluster.snapshot.pods
    ]
    assert pending(load(TWO_NODES, live(given), owned_by(live(given), running))) == []
