import pickle

import polars as pl
import pytest

from podfit import InputError, load
from tests.builders import (
    GPU,
    container,
    daemon_set,
    deployment,
    live,
    node,
    owned_by,
    pod,
    resource,
    service,
    stateful_set,
)
from tests.scenarios.helpers import bound, pending, requests_of, running, template_of, warned
from tests.scenarios.test_gangs import pytorch, sizes
from tests.scenarios.test_workloads import autoscaler

WEB = {
    "manifest": [deployment("web", 3, cpu=1)],
    "dump": [live(deployment("web", 3, cpu=1)), *running("web", 3, cpu=1)],
    "pods alone": running("web", 3, cpu=1),
    "table": [{"name": "web", "replicas": 3, "cpu": 1}],
}


@pytest.fixture(params=WEB)
def cluster(request):
    return load(node("n"), node("m"), WEB[request.param])


def test_scaling_returns_a_changed_copy(cluster):
    assert [len(cluster.scale("web", size).snapshot.pods) for size in (0, 2, 5)] == [0, 2, 5]
    assert len(cluster.scale("web", 0).scale("default/web", 4).snapshot.pods) == 4
    assert len(cluster.snapshot.pods) == 3
    assert bound(cluster.scale("web", 5)) == bound(cluster)
    assert len({each.name for each in cluster.scale("web", 5).snapshot.pods}) == 5


def test_new_requests_replace_the_pods(cluster):
    changed = cluster.set_requests("web", {GPU: 1}, cpu=2)
    assert [requests_of(changed, name) for name in pending(changed)] == [{"cpu": 2000, GPU: 1}] * 3
    assert (bound(changed), changed.snapshot.refused) == ([], ())


def test_removing_a_workload(cluster):
    assert cluster.remove("web").snapshot.pods == ()


def test_pickling(cluster):
    copy = pickle.loads(pickle.dumps(cluster))
    assert copy.scale("web", 4).snapshot == cluster.scale("web", 4).snapshot


def test_binding_a_plan_keeps_the_pods_with_their_workload(cluster):
    names = [each.name for each in cluster.snapshot.pods]
    placed = cluster.bind(pl.DataFrame({"pod": names, "node": ["m"] * 3}))
    assert (len(bound(placed)), pending(placed)) == (3, [])
    assert len(pending(placed.scale("web", 4))) == 1
    assert len(pending(placed.remove_nodes("m"))) == 3


def test_names():
    cluster = load(deployment("web"), deployment("web", namespace="shop"), stateful_set("db"), service("db"))
    assert len(pending(cluster.scale("shop/web", 3).scale("deployment/default/web", 2).scale("db", 0))) == 5
    assert cluster.remove("Service/db").snapshot.services == ()
    for name, message in {
        "web": "could be Deployment/default/web, Deployment/shop/web",
        "wbe": "did you mean 'web'",
        "db-0": "yet to create",
    }.items():
        with pytest.raises(InputError, match=message):
            cluster.scale(name, 1)
    with pytest.raises(InputError, match="did you mean 'node-1'"):
        load(node("node-1")).cordon("node1")
    with pytest.raises(InputError, match="whole number"):
        cluster.scale("db", 1.5)
    with pytest.raises(InputError, match="did you mean 'surge'"):
        cluster.with_options(serge=True)


def test_a_size_wins_over_the_autoscaler_and_resizes_a_gang():
    assert len(pending(load(deployment("web"), autoscaler(1, 3)).scale("web", 9))) == 9
    assert sizes(load(pytorch()).scale("g", 7)) == [(8, 8)]


def test_requests_of_one_container_or_role():
    given = deployment("web")
    given["spec"]["template"]["spec"]["containers"] = [
        container(cpu=1),
        {"name": "log", "resources": {"limits": {"cpu": 1}}},
    ]
    assert requests_of(load(given).set_requests("web", cpu=3, container="log"), "web-0") == {"cpu": 4000}
    changed = load(pytorch()).set_requests("g", cpu=2, role="Worker")
    assert [requests_of(changed, name) for name in ("g-master-0", "g-worker-0")] == [
        {},
        {"cpu": 2000, "memory": 10 * 2**20},
    ]
    with pytest.raises(InputError, match="no container 'logs'; did you mean 'log'"):
        load(given).set_requests("web", cpu=3, container="logs")
    with pytest.raises(InputError, match="give a unit"):
        load(given).set_requests("web", memory=16)


def test_a_controller_replaces_its_removed_pod():
    cluster = load(WEB["dump"], pod("bare", node="n")).remove("web-abc-0", "bare")
    assert (bound(cluster), pending(cluster)) == (["web-abc-1", "web-abc-2"], ["web-0"])


def test_removing_a_node():
    agent = live(daemon_set("agent"))
    others = [pod("bare", node="n"), pod("etcd", node="n", annotations={"kubernetes.io/config.mirror": "x"})]
    cluster = load(node("n"), agent, owned_by(agent, [live(pod("agent-x", node="n"))]), others, running("web", 1))
    after = cluster.remove_nodes("n")
    assert (after.snapshot.nodes, bound(after), pending(after)) == ((), [], ["web-abc-0"])
    assert warned(after, "lost with their nodes: default/bare.")


def test_adding_nodes_and_cordoning():
    cluster = load(node("n"), daemon_set("agent")).add_nodes({"name": "new", "count": 2, "cpu": 4}).cordon("n")
    assert [each.unschedulable for each in cluster.snapshot.nodes] == [True, False, False]
    assert len(pending(cluster)) == 3
    assert not cluster.uncordon("n").snapshot.nodes[0].unschedulable


def test_adding_replaces_a_namesake():
    placed = load(node("n"), deployment("web", 2, cpu=1)).bind({"default/web-0": "n"})
    assert bound(placed.add(deployment("web", 3, cpu=1))) == ["web-0"]
    assert bound(placed.add(deployment("web", 3, cpu=2))) == []
    assert len(pending(load(WEB["table"]).add({"name": "web", "replicas": 2}))) == 2


def test_clusters_are_sources():
    assert repr(load(load(node("n")), load(deployment("web", 2)))) == "Cluster(1 node, 0 bound pods, 2 pending pods)"


def test_the_default_namespace():
    objects = [deployment("web", namespace=None), pod("a", namespace=None), pod("b")]
    direct, changed = load(objects, namespace="shop"), load(objects).with_options(namespace="shop")
    assert [each.name for each in direct.snapshot.pods] == ["shop/web-0", "shop/a", "default/b"]
    assert changed.snapshot == direct.snapshot
    assert template_of(changed, "a").namespace == "shop"


def test_objects_that_are_not_read_are_kept():
    policy = resource("policy.karmada.io/v1alpha1", "PropagationPolicy", "p", spec={"placement": {"weight": 2}})
    (kept,) = load(policy, deployment("web")).objects("PropagationPolicy")
    assert kept == {**policy, "metadata": {"name": "p", "namespace": "default"}}
