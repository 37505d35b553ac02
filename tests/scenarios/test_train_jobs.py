import pytest

import podfit
from podfit import load
from tests.builders import nodes
from tests.scenarios.helpers import (
    caveats,
    pending,
    requests_of,
    template_of,
)
from tests.scenarios.job_builders import GPU, SELECTING, TWO_NODES, fits, runtime, step, train_job
from tests.scenarios.test_gangs import sizes


def test_a_train_job_sizes_its_runtime():
    assert sizes(load(runtime(), train_job())) == [(2, 2)]
    cluster = load(runtime(), train_job(3))
    assert sizes(cluster) == [(3, 3)]
    assert requests_of(cluster, "j-node-0-2") == {"cpu": 1000, GPU: 8}
    assert len(pending(cluster.scale("j", 5))) == 5
    own = train_job(runtimeRef={"name": "r", "kind": "TrainingRuntime"})
    assert len(pending(load(runtime(kind="TrainingRuntime"), own))) == 2
    assert "runtime is not in the input" in caveats(load(runtime(), own))["operator-pods"].message


@pytest.mark.parametrize(("as_node", "gpus"), [(True, [8, 8, 8]), (False, [0, 0, 0, 8])])
def test_an_mpi_launcher_may_be_one_of_the_nodes(as_node, gpus):
    steps = step("node"), step("launcher", "trainer", "node", "Ready")
    cluster = load(runtime(*steps, mlPolicy={"mpi": {"runLauncherAsNode": as_node}}), train_job(3))
    assert [requests_of(cluster, name).get(GPU, 0) for name in pending(cluster)] == gpus


PATCHED_JOB = {"name": "node", "template": {"spec": {"template": {"spec": SELECTING}}}}


@pytest.mark.parametrize(
    "change",
    [
        {"runtimePatches": [{"trainingRuntimeSpec": {"template": {"spec": {"replicatedJobs": [PATCHED_JOB]}}}}]},
        {"podTemplateOverrides": [{"targetJobs": [{"name": "node"}], "spec": SELECTING}]},
        {"podSpecOverrides": [{"targetJobs": [{"name": "node"}], **SELECTING}]},
    ],
)
def test_patches_and_overrides(change):
    spec = template_of(load(runtime(), train_job(**change)), "j-node-0-0").spec
    assert (spec.node_selector, dict(spec.requests)) == ((("pool", "a"),), {"cpu": 1000, GPU: 8})
    assert not caveats(load(runtime(), train_job(**change)))


@pytest.mark.parametrize(
    ("change", "key"),
    [
        ({"resourceClaims": [{"name": "gpu"}]}, "resourceClaims"),
        ({"containers": [{"name": "node", "env": [{"name": "A"}], "resources": {"limits": {GPU: 1}}}]}, "resources"),
    ],
)
def test_an_unknown_field_of_a_patch_is_a_caveat(change, key):
    job = train_job(podTemplateOverrides=[{"targetJobs": [{"name": "node"}], "spec": change}])
    assert f": {key} of default/j" in caveats(load(runtime(), job))["unknown-pod-field"].message


def test_an_unknown_field_of_the_trainer_is_a_caveat():
    job = train_job()
    job["spec"]["trainer"] = {"nodes": 3, "numProcPerNode": 8, "command": ["train"]}
    assert ": nodes of default/j" in caveats(load(runtime(), job))["unknown-pod-field"].message


def test_initializers_run_before_the_trainer():
    steps = step("data", "dataset-initializer", cpu=8), step("node", "trainer", "data", cpu=8)
    assert fits(TWO_NODES, runtime(*steps), train_job(2))
    assert fits(TWO_NODES, runtime(*steps), train_job(3)) is False
    gathering = runtime(*steps, podGroupPolicy={"coscheduling": {}})
    assert set(caveats(load(gathering, train_job()))) == {"gang-of-stages"}


def test_a_runtime_s_network_topology_is_required():
    policy = {"volcano": {"networkTopology": {"highestTierAllowed": 1}}}
    assert set(caveats(load(runtime(podGroupPolicy=policy), train_job()))) == {"topology-missing"}


def test_a_train_job_in_the_other_questions():
    cluster = load(nodes("n", 4, gpu=8), runtime())
    assert podfit.headroom(cluster, train_job(2)).copies == 2
    assert podfit.simulate(cluster, events=[{"at": 5, "apply": train_job(4)}]).conclusion
    assert podfit.simulate(cluster, events=[{"at": 5, "apply": train_job(5)}]).conclusion is False
