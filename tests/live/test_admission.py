"""Answers that hang on admission, from a snapshot of a working cluster that then carries them out."""

import pytest

import podfit
from tests import builders as b
from tests.kube.test_admission import pod_of, refusal, wait_until
from tests.live import actions, judging
from tests.live.experiments import take_snapshot
from tests.live.manifests import ready_node, supporting_objects
from tests.scenarios import admission_builders as a

pytestmark = pytest.mark.kube


def start(cluster, *workloads):
    """The workloads run on the node `a`, and `b` is empty."""
    cluster.start([*supporting_objects(), ready_node("a"), *workloads])
    assert judging.is_fully_up(cluster.settle(judging.is_fully_up))
    cluster.apply([ready_node("b")])
    cluster.settle(judging.nodes_are_ready)


@pytest.mark.parametrize(
    ("expression", "survives"),
    [
        (a.UNPRIVILEGED, True),
        (f"{a.UNPRIVILEGED} && {a.every('!has(c.env)')}", True),
        (a.every("has(c.resources.limits)"), False),
    ],
)
def test_a_policy_that_came_after_a_pod_judges_its_replacement(cluster, tmp_path, expression, survives):
    start(cluster, a.app())
    cluster.apply(a.policy(expression))
    wait_until(lambda: "rules" in refusal(cluster, pod_of(a.app(securityContext={"privileged": True}))))
    assert podfit.drain(take_snapshot(cluster, tmp_path), "a").survives is survives
    assert (actions.drain(cluster, ["a"]) == []) is survives


@pytest.mark.parametrize(("failure_policy", "survives"), [("Fail", False), ("Ignore", True)])
def test_a_webhook_that_does_not_answer_holds_back_every_replacement(cluster, tmp_path, failure_policy, survives):
    """The Service is headless, so the API server gives up without connecting, as it does once the pods are gone."""
    start(cluster, a.app(), b.deployment("engine"), b.service("engine"))
    cluster.apply([a.webhook(rules=[a.rule(operations=["CREATE"])], failurePolicy=failure_policy)])
    wait_until(lambda: survives or "failed calling webhook" in refusal(cluster, pod_of(a.app())))
    # The pods are older than the webhook, so nothing shows what it would say if it did answer.
    drained = podfit.drain(take_snapshot(cluster, tmp_path), "a", as_="deleted", assume="validating-webhook")
    assert drained.survives is survives
    assert (actions.delete_nodes(cluster, ["a"]) == []) is survives


@pytest.mark.parametrize(("ended_cpu", "finishes"), [(1, False), (None, True)])
def test_an_ended_pod_counts_as_an_object_within_a_quotas_scopes(cluster, tmp_path, ended_cpu, finishes):
    start(cluster, a.app(), b.pod("done", cpu=ended_cpu, restartPolicy="Never"))
    (done,) = (pod for pod in cluster.view["Pod"] if pod["metadata"]["name"] == "done")
    cluster.kubelets.report(done, "Succeeded", ready=False)
    spec = {"hard": {"count/pods": "2"}, "scopes": ["NotBestEffort"]}
    cluster.apply([b.resource("v1", "ResourceQuota", "objects", "default", spec=spec)])
    cluster.settle(lambda view: all(each.get("status", {}).get("used") for each in view["ResourceQuota"]))
    release = [a.app(image="registry.test/web:2")]
    assert podfit.rollout(take_snapshot(cluster, tmp_path), apply=release, fixes=False).finishes is finishes
    before = cluster.step().freeze()
    cluster.apply(release)
    after = cluster.settle(lambda view: not judging.rollouts_unfinished(before, view))
    assert (judging.rollouts_unfinished(before, after) == []) is finishes
