"""KEDA, Argo Rollouts, and autoscalers whose target is not a plain workload."""

import pytest

import podfit
from podfit import load
from tests.builders import deployment, live, node, owned_by, pod, replica_set, resource, template, with_spec
from tests.scenarios.helpers import bound, caveats, pending, requests_of, running, template_of

NODE = node("n", cpu=64)
KEDA = "autoscaling.keda.sh/"


def scaled_object(target, annotations=None, kind=None, **spec):
    spec["scaleTargetRef"] = {"name": target} | ({"kind": kind} if kind else {})
    return resource("keda.sh/v1alpha1", "ScaledObject", target, annotations=annotations, spec=spec)


def horizontal(kind, name, least, most):
    spec = {"scaleTargetRef": {"kind": kind, "name": name}, "minReplicas": least, "maxReplicas": most}
    return resource("autoscaling/v2", "HorizontalPodAutoscaler", f"{name}-hpa", spec=spec)


def rollout(name, replicas=3, cpu=1, **spec):
    if "workloadRef" not in spec:
        spec = deployment(name, cpu=cpu)["spec"] | spec
    return resource("argoproj.io/v1alpha1", "Rollout", name, spec=spec | {"replicas": replicas})


def made_by_rollout(owner, count):
    labels = {"app": "shop", "rollouts-pod-template-hash": "abc"}
    (replicas,) = owned_by(owner, [live(replica_set("shop-abc", count, labels=labels, cpu=1))])
    pods = [live(pod(f"shop-abc-{index}", 1, node="n", labels=labels)) for index in range(count)]
    return [replicas, *owned_by(replicas, pods)]


def sizes(*objects):
    """The number of pods under `min`, `current` and `max`."""
    clusters = [load(NODE, *objects, hpa=scenario) for scenario in ("min", "current", "max")]
    assert not any(map(caveats, clusters))
    return tuple(len(cluster.snapshot.pods) for cluster in clusters)


@pytest.mark.parametrize(
    ("replicas", "given", "expected"),
    [
        (1, {"minReplicaCount": 6, "maxReplicaCount": 20}, (6, 6, 20)),
        (2, {}, (0, 2, 100)),
        (0, {"minReplicaCount": 2, "maxReplicaCount": 5}, (2, 2, 5)),
        (1, {"minReplicaCount": 3, "maxReplicaCount": 5, "idleReplicaCount": 0}, (0, 3, 5)),
        (1, {"annotations": {KEDA + "paused-replicas": "7"}, "maxReplicaCount": 5}, (7, 7, 7)),
        (2, {"annotations": {KEDA + "paused": "true"}, "minReplicaCount": 4}, (2, 2, 2)),
        (2, {"annotations": {KEDA + "paused": "false"}, "maxReplicaCount": 4}, (0, 2, 4)),
        (2, {"annotations": {KEDA + "paused-scale-in": "true"}, "maxReplicaCount": 4}, (2, 2, 4)),
        (2, {"annotations": {KEDA + "paused-scale-out": "true"}}, (0, 2, 2)),
    ],
)
def test_a_scaled_object_bounds_its_target(replicas, given, expected):
    assert sizes(deployment("web", replicas), scaled_object("web", **given)) == expected


def test_the_autoscaler_that_keda_made_is_not_a_second_one():
    scaler = live(scaled_object("web", minReplicaCount=2, maxReplicaCount=8, idleReplicaCount=0))
    idle = [live(deployment("web", 0)), *owned_by(scaler, [live(horizontal("Deployment", "web", 2, 8))])]
    assert sizes(idle, scaler) == (0, 0, 8)
    assert sizes(idle) == (0, 0, 8)
    assert sizes(idle, scaler, scaled_object("web", minReplicaCount=1, maxReplicaCount=30)) == (1, 1, 30)


def test_bounds_that_keda_refuses_are_an_error():
    with pytest.raises(podfit.InputError, match=r"ScaledObject default/web: spec\.minReplicaCount"):
        load(scaled_object("web", minReplicaCount=101))


def test_a_scaled_job_runs_between_its_bounds_of_jobs():
    spec = {"jobTargetRef": {"parallelism": 2, "template": template(cpu=1)}, "maxReplicaCount": 5}
    scaler = resource("keda.sh/v1alpha1", "ScaledJob", "work", spec=spec)
    assert sizes(scaler) == (0, 2, 10)
    assert sizes(with_spec(scaler, minReplicaCount=3)) == (6, 6, 10)
    assert sizes(live(scaler)) == (0, 0, 10)
    job = resource("batch/v1", "Job", "work-x", spec=spec["jobTargetRef"])
    pods = owned_by(job, [live(pod(f"work-x-{index}", 1, node="n")) for index in range(2)])
    assert sizes(live(scaler), owned_by(scaler, [live(job)]), pods) == (0, 2, 10)


def test_a_rollout_counts_its_replica_sets_once_and_follows_its_autoscaler():
    shop = live(rollout("shop"))
    made = made_by_rollout(shop, 3)
    assert sizes(shop, made, live(horizontal("Rollout", "shop", 2, 9))) == (2, 3, 9)
    assert sizes(made, live(horizontal("Rollout", "shop", 2, 9))) == (2, 3, 9)
    assert template_of(load(shop, made[1:]), "shop-abc-0").workload.name == "default/shop"
    assert pending(load(NODE, shop, made, rollout("shop"))) == []
    assert len(pending(load(NODE, shop, made, rollout("shop", cpu=2)))) == 3


@pytest.mark.parametrize(
    ("strategy", "surge"), [({"canary": {}}, 2), ({"blueGreen": {}}, 8), ({"canary": {"trafficRouting": {}}}, 8)]
)
def test_the_surge_of_a_rollout(strategy, surge):
    assert load(rollout("shop", 8, strategy=strategy)).surge == {"default/shop": surge}


def test_a_rollout_takes_its_template_from_the_workload_that_it_refers_to():
    reference = {"apiVersion": "apps/v1", "kind": "Deployment", "name": "shop"}
    shop = rollout("shop", workloadRef=reference)
    assert requests_of(load(shop, deployment("shop", 0, cpu=2)), "shop-2") == {"cpu": 2000}
    assert len(pending(load(shop, deployment("shop", 2)))) == 5
    scaling_down = rollout("shop", workloadRef=reference | {"scaleDown": "progressively"})
    assert len(pending(load(scaling_down, deployment("shop", 2)))) == 3
    assert set(caveats(load(pod("a"), shop))) == {"operator-pods"}


def test_a_release_of_only_the_referenced_workload_updates_the_rollout():
    shop = live(rollout("shop", workloadRef={"kind": "Deployment", "name": "shop"}))
    dump = load(NODE, shop, live(deployment("shop", 0, cpu=1)), made_by_rollout(shop, 3))
    assert (len(bound(dump.add(deployment("shop", 0, cpu=1)))), pending(dump)) == (3, [])
    changed = dump.add(deployment("shop", 0, cpu=2))
    assert (bound(changed), requests_of(changed, "shop-2")) == ([], {"cpu": 2000})


def test_an_autoscaler_of_an_unknown_owner_of_workloads_is_a_caveat():
    owner = resource("example.com/v1", "Queue", "mail")
    dump = [NODE, owned_by(owner, [live(deployment("broker", 1))]), running("broker", 1)]
    assert set(caveats(load(dump, live(horizontal("Queue", "mail", 1, 5)), hpa="max"))) == {"autoscaler-growth"}
