"""What every question may claim of a pod whose refusal is in doubt, or that must pass a webhook of unknown rules."""

import json

import pytest

import podfit
from podfit import drain, load, place
from tests import builders as b
from tests.builders import live, with_metadata
from tests.releases.helpers import roll
from tests.scenarios import admission_builders as a
from tests.scenarios.helpers import dumped
from tests.scenarios.test_policy_engines import (
    LATER,
    NEEDS_LIMIT,
    cluster_policy,
    constraint,
    other,
    running_since,
    stored,
)
from tests.scenarios.test_server_settings import namespace, real_node, server
from tests.scenarios.test_validation import NODES, OPEN, ids, web

ALLOWS_LITTLE = namespace({"scheduler.alpha.kubernetes.io/tolerationsWhitelist": '[{"key": "own"}]'})
PLUGIN_ON = "--enable-admission-plugins=PodTolerationRestriction"
CATALOG = [{"name": "small", "cpu": 4, "memory": "16Gi", "price": 1}]
GPU_WORKER = b.pod("worker", cpu=1, gpu=1, labels={"app": "worker"}, image="registry.test/web:1")
QUESTIONS = {
    "place": lambda cluster: place(cluster.add(other())),
    "explain": lambda cluster: podfit.explain(cluster.add(other()), "other"),
    "size": lambda cluster: podfit.size(cluster.add(other()), catalog=CATALOG),
    "make-room": lambda cluster: podfit.make_room(cluster.add(other())),
    "headroom": lambda cluster: podfit.headroom(cluster, other()),
    "largest-gang": lambda cluster: podfit.largest_gang(cluster, GPU_WORKER, level="kubernetes.io/hostname"),
    "rollout": lambda cluster: roll(cluster, [other()]),
    "simulate": lambda cluster: podfit.simulate(cluster.add(other())),
}


def cluster_with(*objects):
    system = with_metadata(web(), namespace="kube-system")
    return load(real_node(gpu=2), dumped(system), list(objects))


@pytest.mark.parametrize("question", QUESTIONS)
def test_a_refusal_in_doubt_proves_no_no(question):
    ask = QUESTIONS[question]
    in_doubt = ask(cluster_with(ALLOWS_LITTLE))
    assert (in_doubt.conclusion, ids(in_doubt)) == (None, ["admission-plugin"])
    assert ask(cluster_with(ALLOWS_LITTLE, server(PLUGIN_ON))).conclusion is False


def test_the_doubt_can_be_assumed():
    assert place(cluster_with(ALLOWS_LITTLE, other()), assume="admission-plugin").conclusion is False


def test_so_it_is_for_a_replacement():
    objects = [live(b.node("m")), ALLOWS_LITTLE, *dumped(web())]
    assert drain(cluster_with(*objects), "n", accept="kube-system/web").survives is None
    assert drain(cluster_with(*objects, server(PLUGIN_ON)), "n", accept="kube-system/web").survives is False


def test_a_pod_that_may_be_admitted_after_all_may_take_the_room_of_others():
    elsewhere = with_metadata(web(), namespace="shop")
    assert podfit.headroom(cluster_with(ALLOWS_LITTLE, other()), elsewhere).conclusion is None
    assert podfit.headroom(cluster_with(ALLOWS_LITTLE, other(), server(PLUGIN_ON)), elsewhere).conclusion


def test_a_webhook_that_no_pod_shows_may_mend_a_refused_pod():
    restricted = namespace(labels={"pod-security.kubernetes.io/enforce": "restricted"})
    assert place(load(NODES, restricted, web())).conclusion is False
    assert place(load(NODES, restricted, web(), live(a.webhook(kind="Mutating", **OPEN)))).conclusion is None


@pytest.mark.parametrize("question", QUESTIONS)
@pytest.mark.parametrize(
    ("webhooks", "name"),
    [([stored(a.webhook("check.test", **OPEN))], "check.test"), ([], "any webhook or policy that the input lacks")],
)
def test_a_yes_about_a_new_workload_names_what_it_must_pass_once(question, webhooks, name):
    answer = QUESTIONS[question](cluster_with(*webhooks, *running_since(LATER)))
    assert answer.conclusion
    assert answer.verdict.count(name) == 1
    assert f"That holds if what is new passes {name}." in answer.verdict


def test_a_pod_like_the_running_ones_needs_no_condition():
    cluster = load(NODES, stored(a.webhook("check.test", **OPEN)), running_since(LATER))
    for answer in (drain(cluster, "n"), place(cluster.scale("web", 2)), place(cluster.remove_nodes("n"))):
        assert answer.conclusion
        assert "holds if" not in answer.verdict
    assert "holds if" not in place(load(b.node("n"), web())).verdict


def saved_by_0_1(*objects, unread=()):
    """It has no times, no webhooks and no version."""
    listed = b.as_list([*(live(b.node(name)) for name in "nm"), *objects])
    return json.loads(json.dumps(listed | {"podfit/unread": list(unread)} if unread else listed))


@pytest.mark.parametrize("unread", [[], ["services"]])
def test_an_old_snapshot_gives_a_yes_with_its_condition(unread):
    cluster = load(saved_by_0_1(*dumped(web()), *dumped(with_metadata(web(), namespace="kube-system")), unread=unread))
    assert drain(cluster, "n").survives
    for answer in (place(cluster.add(other())), roll(cluster, [other()])):
        assert answer.conclusion
        assert "any webhook or policy that the input lacks" in answer.verdict


def test_an_old_snapshot_in_which_an_engine_runs_does_not():
    engine = with_metadata(web(image="reg.kyverno.io/kyverno/kyverno:v1.15.0"), namespace="kube-system")
    cluster = load(saved_by_0_1(*dumped(web()), *dumped(engine, node="m")))
    for answer in (drain(cluster, "n"), place(cluster.add(other())), roll(cluster, [other()])):
        assert (answer.conclusion, ids(answer)) == (None, ["policy-engine"])


def test_nor_do_its_pods_show_what_a_webhook_of_known_age_passes():
    assert ids(drain(load(NODES, dumped(web()), stored(a.webhook(**OPEN))), "n")) == ["validating-webhook"]


@pytest.mark.parametrize("question", QUESTIONS)
def test_an_unseen_webhook_stands_against_a_refusal_in_every_question(question):
    restricted = namespace(labels={"pod-security.kubernetes.io/enforce": "restricted"})
    in_default = {"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "default"}}}
    mutating = live(a.webhook(kind="Mutating", **OPEN, **in_default))
    assert QUESTIONS[question](cluster_with(restricted)).conclusion is False
    assert QUESTIONS[question](cluster_with(restricted, mutating)).conclusion is None


def test_the_plain_worker_of_largest_gang_meets_no_policy():
    rules = [stored(a.webhook(**OPEN)), *a.policy(a.every("has(c.image)")), stored(cluster_policy(NEEDS_LIMIT))]
    answer = podfit.largest_gang(cluster_with(*rules), gpus=1, level="kubernetes.io/hostname")
    assert (answer.conclusion, answer.workers) == (True, 2)
    assert answer.apply().pods["nvidia.com/gpu"].sum() == 2


@pytest.mark.parametrize("question", ["place", "headroom", "rollout", "simulate"])
def test_a_yes_names_the_rule_that_was_only_compared(question):
    cluster = cluster_with(*constraint(), *running_since(LATER))
    answer = QUESTIONS[question](cluster)
    assert answer.conclusion
    assert "Repos/own" in answer.verdict
    assert "Repos/own" not in place(cluster.scale("default/web", 2)).verdict


def test_a_missing_runtime_class_may_tolerate_a_pool():
    large = b.pod("a", cpu=6, runtimeClassName="sandbox")
    pool = b.node("pool", cpu=8) | {"spec": {"taints": [{"key": "sandbox", "effect": "NoSchedule"}]}}
    assert place(load(b.node("n", cpu=4), large)).conclusion is False
    assert place(load(b.node("n", cpu=4), pool, large)).conclusion is None


@pytest.mark.parametrize(("selector", "caveats"), [({}, []), ({"sandbox": "yes"}, ["runtime-class-missing"])])
def test_a_running_pod_shows_its_runtime_class_only_if_the_new_one_has_its_rules(selector, caveats):
    runs = live(b.pod("old", namespace="kube-system", node="n", runtimeClassName="sandbox", nodeSelector=selector))
    assert ids(place(cluster_with(runs, b.pod("new", runtimeClassName="sandbox")))) == caveats


@pytest.mark.parametrize(("cpu", "fits"), [(7, True), (8, False)])
def test_a_pod_s_manifest_that_names_a_live_node_needs_room_there(cpu, fits):
    manifest = {key: value for key, value in b.pod("new", cpu=cpu, node="n").items() if key != "status"}
    assert place(cluster_with(live(b.node("m", cpu=64)), manifest)).conclusion is fits


@pytest.mark.parametrize(
    ("of_node", "of_pod", "fits"),
    [
        ({"labels": {"disk": "ssd"}}, {"nodeSelector": {"disk": "ssd"}}, True),
        ({}, {"nodeSelector": {"disk": "ssd"}}, False),
        ({"taints": [b.taint("repair")]}, {}, True),
        ({"taints": [b.taint("repair", effect="NoExecute")]}, {}, False),
        ({}, {"ports": [{"hostPort": 80, "protocol": "UDP"}]}, True),
        ({}, {"ports": [80]}, False),
    ],
)
def test_a_pod_s_manifest_that_names_a_live_node_meets_its_kubelet(of_node, of_pod, fits):
    running = live(b.pod("proxy", node="m", ports=[80], tolerations=[b.toleration()]))
    manifest = {key: value for key, value in b.pod("new", node="m", **of_pod).items() if key != "status"}
    cluster = load(live(b.node("m", **of_node)), running, manifest)
    assert all(pod.node for pod in cluster.snapshot.pods) is fits
    assert place(cluster).conclusion is fits
