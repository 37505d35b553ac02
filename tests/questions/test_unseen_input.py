"""What the input cannot show is a caveat where it could change the verdict, and nowhere else."""

import pytest

from podfit import drain, headroom, load, place, rollout, simulate, size, upgrade
from podfit.scenarios.versions import version_of
from tests import builders as b
from tests.builders import live
from tests.scenarios.helpers import dumped, quota, running, vertical_autoscaler
from tests.scenarios.test_replacements import FAIL_ON_ERROR, IGNORE, running_job

NODES = [b.node("n", cpu=8), b.node("m", cpu=8)]
WEB = dumped(b.deployment("web", cpu=1))


def ids(answer):
    return answer.caveats["id"].to_list()


def saved(*objects):
    return {"apiVersion": "v1", "kind": "List", "items": list(objects), "podfit/unread": []}


def real_node(name, version="v1.34.1", **fields):
    return live(b.node(name, **fields), nodeInfo={"kubeletVersion": version})


@pytest.mark.parametrize(("ordinal", "fits"), [(0, False), (1, None)])
def test_the_last_pod_of_a_stateful_set_that_is_not_given_may_be_scaled_away(ordinal, fits):
    made = [live(b.pod(f"db-{each}", cpu=3, node="n", terminating=each == ordinal)) for each in range(2)]
    cluster = load(b.node("n", cpu=6, unschedulable=True), b.owned_by(live(b.stateful_set("db")), made))
    assert place(cluster).fits is fits
    assert place(cluster, assume="stateful-set-missing").fits is False


FAIL_ON_ONE = {"action": "FailJob", "onExitCodes": {"operator": "In", "values": [1]}}
FAIL_IF_KILLED = {"action": "FailJob", "onExitCodes": {"operator": "In", "values": [137]}}


@pytest.mark.parametrize(
    ("rules", "survives", "caveats"),
    [
        ([IGNORE, FAIL_ON_ONE], True, []),
        ([FAIL_ON_ONE, IGNORE], None, ["job-exit-code"]),
        ([FAIL_IF_KILLED], None, ["job-may-retry"]),
        ([FAIL_ON_ERROR], False, []),
    ],
)
def test_an_evicted_pod_of_a_job_may_exit_with_any_code(rules, survives, caveats):
    answer = drain(load(NODES, running_job(podFailurePolicy={"rules": rules})), "n")
    assert (answer.survives, ids(answer)) == (survives, caveats)


@pytest.mark.parametrize(
    ("labels", "other_zone", "survives"),
    [({}, "a", None), ({}, "b", None), ({"eks.amazonaws.com/nodegroup": "x"}, "a", True)],
)
def test_a_guess_at_a_volumes_topology_is_doubted_in_a_real_cluster_outside_the_clouds(labels, other_zone, survives):
    nodes = [real_node("n", zone="a", labels=labels), real_node("m", zone=other_zone, labels=labels)]
    database = b.stateful_set("db", cpu=1)
    database["spec"]["volumeClaimTemplates"] = [
        {"metadata": {"name": "data"}, "spec": {"accessModes": ["ReadWriteOnce"]}}
    ]
    cluster = load(saved(*nodes), database).bind({"db-0": "n"})
    answer = drain(cluster, "n")
    assert answer.survives is survives
    assert ids(answer) == ([] if survives else ["volume-topology"])
    assert "staying where the warnings say" in drain(cluster, "n", assume="volume-topology").verdict
    assert drain(cluster, "m").survives


@pytest.mark.parametrize("policy", ["kube", "optimal"])
@pytest.mark.parametrize(("labels", "survives"), [({}, None), ({"eks.amazonaws.com/nodegroup": "x"}, True)])
def test_a_fleet_that_must_survive_doubts_the_same_guess(labels, survives, policy):
    nodes = [real_node(name, zone="a", labels=labels) for name in "nm"]
    database = b.stateful_set("db", cpu=1)
    database["spec"]["volumeClaimTemplates"] = [
        {"metadata": {"name": "data"}, "spec": {"accessModes": ["ReadWriteOnce"]}}
    ]
    cluster = load(saved(*nodes), database)
    options = {"policy": policy, "time_limit": 0.5, "deterministic": True}
    answer = size(cluster, survive="node", **options)
    assert (answer.conclusion, answer.survives) == (survives, survives)
    assert ids(answer) == ([] if survives else ["volume-topology"])
    anew = size(cluster.new_fleet(), [{"name": "t", "cpu": 4, "memory": "8Gi", "price": 1}], survive="node", **options)
    assert (anew.conclusion, ids(anew)) == (survives, ids(answer))
    assumed = size(cluster, survive="node", assume="volume-topology", **options)
    assert assumed.proved_yes
    assert "staying where the warnings say" in assumed.verdict
    assert size(cluster, survive="node", accept="db", **options).proved_yes
    assert size(cluster, **options).proved_yes


def test_a_loss_that_fails_only_on_a_guessed_volume_is_named_and_is_no_no():
    database = b.stateful_set("db", cpu=1)
    database["spec"]["volumeClaimTemplates"] = [
        {"metadata": {"name": "data"}, "spec": {"accessModes": ["ReadWriteOnce"]}}
    ]
    cluster = load(saved(real_node("n", zone="a"), real_node("m", zone="b")), database)
    answer = size(cluster, survive="zone", time_limit=0.5, deterministic=True)
    assert answer.conclusion is None
    assert "default/db would not come back" in answer.verdict


def test_unknown_scores_count_only_where_the_choice_of_nodes_could_matter():
    profile = b.scheduler_configuration({"score": {"enabled": [{"name": "Load"}]}})
    roomy = load(profile, NODES, WEB)
    assert drain(roomy, "n").survives
    assert place(roomy.add(b.pod("new", cpu=1))).proved_yes
    small = [b.node("m", cpu=3), b.node("o", cpu=2)]
    tight = [b.node("n"), small, running("large", 1, cpu=3), running("small", 1, cpu=2)]
    assert ids(drain(load(tight), "n")) == []
    assert ids(drain(load(profile, tight), "n")) == ["scheduler-scores"]
    pending = load(profile, small, b.pod("large", cpu=3), b.pod("small", cpu=2))
    assert not place(pending).proved_yes
    assert place(pending, policy="optimal").proved_yes
    assert ids(simulate(pending)) == ["scheduler-scores"]
    empty = load(profile, small)
    assert headroom(empty, b.pod("large", cpu=3)).proved_yes
    assert ids(headroom(empty, [b.pod("large", cpu=3), b.pod("small", cpu=2)])) == ["scheduler-scores"]
    assert ids(headroom(load(profile, tight))) == ["scheduler-scores"]


@pytest.mark.parametrize(
    ("hard", "way", "survives"),
    [
        ({"count/pods": 3}, "outage", False),
        ({"count/pods": 4}, "outage", True),
        ({"count/pods": 2}, "deleted", True),
        ({"pods": 2}, "outage", True),
    ],
)
def test_a_pod_on_a_dead_node_still_counts_as_an_object(hard, way, survives):
    cluster = load(NODES, running("web", 2, cpu=1), quota(hard))
    assert drain(cluster, "n", as_=way).survives is survives


def webhook(name="inject.example.test", resources=("pods",), owner="hook", **selectors):
    rules = [{"apiGroups": [""], "operations": ["CREATE"], "resources": list(resources)}]
    hooks = [{"name": name, "rules": rules, **selectors}]
    return live(b.resource("admissionregistration.k8s.io/v1", "MutatingWebhookConfiguration", owner, webhooks=hooks))


@pytest.mark.parametrize(
    ("configuration", "is_unseen"),
    [
        (webhook(objectSelector=b.selector("api")), True),
        (webhook(namespaceSelector={"matchLabels": {"kubernetes.io/metadata.name": "shop"}}), True),
        (webhook(), False),
        (webhook(objectSelector=b.selector("web")), False),
        (webhook(objectSelector=b.selector("other")), False),
        (webhook(resources=["services"], objectSelector=b.selector("api")), False),
        (webhook("mpod.kb.io", objectSelector=b.selector("api")), True),
        (webhook("mpod.kb.io", owner="kueue-mutating-webhook-configuration", objectSelector=b.selector("api")), False),
        (webhook("mpod.elbv2.k8s.aws", objectSelector=b.selector("api")), False),
    ],
)
def test_a_webhook_that_selects_no_running_pod_may_change_a_new_one(configuration, is_unseen):
    cluster = load(NODES, WEB, configuration)
    release = [b.deployment("api", namespace="shop", cpu=1), b.deployment("web", cpu=2)]
    expected = ["webhook-unseen"] if is_unseen else []
    assert ids(place(cluster.add(release[0]))) == expected
    assert ids(rollout(cluster, apply=release)) == expected
    assert drain(cluster, "n").survives


@pytest.mark.parametrize(("context", "survives"), [({}, None), ({"securityContext": {}}, True)])
def test_pods_that_were_saved_without_security_contexts_may_be_privileged(context, survives):
    baseline = b.namespace("default", **{"pod-security.kubernetes.io/enforce": "baseline"})
    assert drain(load(NODES, baseline, dumped(b.deployment("web", cpu=1, **context))), "n").survives is survives


CONTROL_PLANE = {"node-role.kubernetes.io/control-plane": ""}


@pytest.mark.parametrize(
    ("version", "labels", "releases", "finishes"),
    [
        ("v1.22.17-eks-a5565ad", {}, (22, 24), True),
        ("v1.24.3", {}, (24, 26), None),
        ("v1.24.3+k3s1", CONTROL_PLANE, (24, 24), True),
        ("v1.25.0", {}, (25, 28), False),
        ("", {}, (34, 34), False),
    ],
)
def test_an_old_api_version_is_refused_by_the_clusters_own_release(version, labels, releases, finishes):
    cluster = load(saved(real_node("n", version, labels=labels), *WEB))
    budget = b.disruption_budget("web", minAvailable=1) | {"apiVersion": "policy/v1beta1"}
    assert version_of(cluster.inventory, cluster.options) == releases
    assert rollout(cluster, apply=budget).finishes is finishes


@pytest.mark.parametrize(("used", "new", "finishes"), [(1, 2, True), (2, 2, None), (0, 4, False)])
@pytest.mark.parametrize(("kind", "key"), [("ConfigMap", "configmaps"), ("Secret", "count/secrets")])
def test_a_quota_counts_config_maps_and_secrets(kind, key, used, new, finishes):
    cluster = load(NODES, WEB, live(quota({key: 3}), used={key: used}))
    release = [b.deployment("web", cpu=1), *(b.resource("v1", kind, f"x{each}") for each in range(new))]
    assert rollout(cluster, apply=release).finishes is finishes


@pytest.mark.parametrize(("version", "finishes"), [("v1.34.0", True), ("v1.35.0", None)])
def test_a_later_release_may_update_several_pods_of_a_stateful_set_at_once(version, finishes):
    cluster = load(saved(real_node("n", version, labels=CONTROL_PLANE)), b.stateful_set("db", 2, cpu=1))
    release = b.stateful_set("db", 2, cpu=2)
    release["spec"]["updateStrategy"] = {"rollingUpdate": {"maxUnavailable": 2}}
    assert rollout(cluster, apply=release).finishes is finishes


def test_a_release_is_said_to_finish_only_if_its_pods_become_ready():
    assert "new pods become ready" in rollout(load(NODES, WEB), apply=b.deployment("web", cpu=2)).verdict


@pytest.mark.parametrize(("hard", "missing"), [("900m", 1), ("800m", 1), ("700m", 2), ("100m", 5)])
def test_an_overdrawn_quota_holds_back_only_as_many_pods_as_exceed_it(hard, missing):
    answer = drain(load(NODES, dumped(b.deployment("web", 5, cpu="200m")), quota({"cpu": hard})), "n")
    assert f"at least {missing} of 5 displaced pods would not come back" in answer.verdict
    assert answer.failures["cause"].to_list() == ["over_quota"] * missing
    assert len(answer.cases["lost"][0]) == missing
    assert len(answer.apply().snapshot.refused) == missing


def test_larger_replacements_that_fit_a_quota_alone_but_not_together_are_no_yes():
    given = [NODES, dumped(b.deployment("web", 3, cpu=1)), vertical_autoscaler({"cpu": 2})]
    assert not drain(load(given, quota({"cpu": 5})), "n").proved_yes
    assert drain(load(given, quota({"cpu": 6})), "n").proved_yes


@pytest.mark.parametrize(
    ("scope", "survives", "finishes"), [("NotBestEffort", False, False), ("BestEffort", True, True)]
)
def test_ended_pods_count_as_objects_within_a_quotas_scopes(scope, survives, finishes):
    ended = [b.live(b.pod(f"done-{cpu}", cpu=cpu, node="m", phase="Succeeded")) for cpu in (None, 1)]
    cluster = load(NODES, WEB, ended, quota({"count/pods": 2}, scopes=[scope]))
    assert drain(cluster, "n", as_="outage").survives is survives
    assert rollout(cluster, apply=[b.deployment("web", cpu=2)], fixes=False, time_limit=0.5).finishes is finishes
    assert place(cluster.add(b.pod("plain"))).fits
    assert place(cluster.add(b.pods("plain", 2))).fits is (scope != "BestEffort")


def under(scheduler, *sizes):
    return [b.pod(f"p-{number}", cpu=cpu, schedulerName=scheduler) for number, cpu in enumerate(sizes)]


@pytest.mark.parametrize(
    ("pods", "conclusion"),
    [
        (under("volcano", 4, 4, 8), None),  # Spread out, the small pods leave no room for the large one.
        (under("volcano", 8, 4, 4), None),
        (under("volcano", 1, 2, 3), True),
        (under("volcano", 4, 4, 4, 4), True),
        (under("volcano", 4, 4, 4, 4, 4), False),
        (under("gke.io/default-scheduler", 8, 8), True),
    ],
)
def test_another_schedulers_scores_are_a_caveat_where_the_choice_of_nodes_matters(pods, conclusion):
    for answer in (place(load(NODES, pods)), rollout(load(NODES), apply=pods, fixes=False, time_limit=0.5)):
        assert (answer.conclusion, ids(answer)) == (conclusion, ["other-scheduler"] if conclusion is None else [])
    assert ids(place(load(NODES, pods), policy="optimal")) == []


def test_an_upgrade_needs_three_layouts_of_the_pending_pods(monkeypatch):
    cluster = load(NODES, b.deployment("web", 2, cpu=1))
    options = {"max_surge": 0, "time_limit": 0.5, "deterministic": True}
    assert upgrade(cluster, **options).finishes
    # As when there is no time to set up another layout, every trial is made in the first.
    monkeypatch.setattr("podfit.solver.upgrades.checks.PlanChecks.new_layout", lambda checks, _: checks.outcome.cluster)
    answer = upgrade(cluster, **options)
    assert (answer.finishes, ids(answer)) == (None, ["few-layouts"])
