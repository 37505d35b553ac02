"""What webhooks, namespaces and VerticalPodAutoscalers do to new pods."""

import json

import pytest

from podfit import InputError, headroom, load, place, rollout, simulate
from tests.builders import (
    GPU,
    container,
    deployment,
    live,
    namespace,
    node,
    pod,
    resource,
    sidecar,
    taint,
    toleration,
    with_metadata,
    with_spec,
)
from tests.scenarios.helpers import (
    caveats,
    dumped,
    limit_range,
    pending,
    refusals,
    requests_of,
    running,
    template_of,
    vertical_autoscaler,
    warned,
)

MI = 2**20
INJECT = "sidecar.istio.io/inject"
MESH = namespace("default", **{"istio-injection": "enabled"})
MAIN = container(cpu=1)
PROXY = container("istio-proxy", cpu="300m")
AGENT = container("agent", cpu="200m")


def new_pod(cluster):
    return template_of(cluster, pending(cluster)[-1]).spec


def new_cpu(*objects):
    return dict(new_pod(load(*objects)).requests)["cpu"]


def annotated(annotations):
    return resource("v1", "Namespace", "default", annotations=annotations)


@pytest.mark.parametrize(
    ("labels", "fields", "cpu"),
    [
        ({}, {}, 1000),
        ({"istio-injection": "enabled"}, {}, 1100),
        ({"istio.io/rev": "canary"}, {}, 1100),
        ({"istio.io/rev": "canary", "istio-injection": "disabled"}, {"labels": {INJECT: "true"}}, 1000),
        ({}, {"labels": {INJECT: "true"}}, 1100),
        ({}, {"labels": {"istio.io/rev": "canary"}}, 1100),
        ({}, {"annotations": {INJECT: "true"}}, 1000),
        ({"istio-injection": "enabled"}, {"labels": {INJECT: "false"}}, 1000),
        ({"istio-injection": "enabled"}, {"annotations": {INJECT: "false"}}, 1000),
        ({"istio-injection": "enabled"}, {"hostNetwork": True}, 1000),
        ({"istio.io/dataplane-mode": "ambient"}, {}, 1000),
        ({"istio.io/dataplane-mode": "ambient", "istio-injection": "enabled"}, {}, 1100),
        ({"istio-injection": "enabled"}, {"annotations": {"sidecar.istio.io/proxyCPU": "500m"}}, 1500),
        ({"istio-injection": "enabled"}, {"annotations": {"sidecar.istio.io/proxyMemory": "1Gi"}}, 1000),
        ({"istio-injection": "enabled"}, {"annotations": {"sidecar.istio.io/proxyCPULimit": "3"}}, 4000),
        ({"istio-injection": "enabled"}, {"containers": [MAIN, PROXY]}, 1300),
        ({"istio-injection": "enabled"}, {"containers": [MAIN, container("istio-proxy", image="auto")]}, 1100),
    ],
)
def test_istio_goes_by_labels_and_annotations(labels, fields, cpu):
    assert new_cpu(namespace("default", **labels), deployment("web", cpu=1, **fields)) == cpu


@pytest.mark.parametrize(
    ("mode", "annotations", "cpu"),
    [
        ("enabled", {}, 1200),
        ("enabled", {"linkerd.io/inject": "disabled"}, 1000),
        ("disabled", {}, 1000),
        ("disabled", {"linkerd.io/inject": "ingress", "config.linkerd.io/proxy-cpu-request": "1"}, 2000),
    ],
)
def test_linkerd_goes_by_the_pod_and_then_the_namespace(mode, annotations, cpu):
    given = annotated({"linkerd.io/inject": mode, "config.linkerd.io/proxy-cpu-request": "200m"})
    assert new_cpu(given, deployment("web", cpu=1, annotations=annotations)) == cpu


def test_a_limit_range_gives_a_sidecar_its_defaults():
    given = [annotated({"linkerd.io/inject": "enabled"}), limit_range(defaultRequest={"cpu": "250m"})]
    assert new_cpu(given, deployment("web", cpu=1)) == 1250


@pytest.mark.parametrize(
    ("added", "cpu"),
    [
        ({"containers": [MAIN, AGENT]}, 2200),
        ({"containers": [MAIN, PROXY]}, 2300),
        ({"initContainers": [sidecar("agent", cpu="200m")]}, 2200),
        ({"initContainers": [container("setup", cpu=3)]}, 3000),
    ],
)
def test_a_release_and_a_new_workload_get_what_was_injected(added, cpu):
    dump = dumped(deployment("web", cpu=1), **added)
    assert new_cpu(dump, deployment("web", cpu=2)) == cpu
    assert new_cpu(dump, deployment("other", cpu=2)) == cpu
    assert new_cpu(dump, deployment("elsewhere", namespace="other", cpu=2)) == 2000


def test_a_sidecar_of_only_some_workloads_is_not_the_namespaces():
    dump = [dumped(deployment("web", cpu=1), containers=[MAIN, AGENT]), dumped(deployment("db", cpu=1))]
    assert new_cpu(dump, deployment("other", cpu=2)) == 2000


@pytest.mark.parametrize(
    ("witnesses", "fits"),
    [
        ({"web": "default"}, None),
        ({"web": "default", "db": "default"}, True),
        ({"web": "default", "db": "other"}, True),
    ],
)
def test_one_workload_does_not_show_a_namespaces_toleration(witnesses, fits):
    added = {"tolerations": [toleration("team")]}
    dump = [dumped(deployment(name, namespace=where), **added) for name, where in witnesses.items()]
    assert place(load(node("n", taints=[taint("team")]), dump, deployment("new"))).fits is fits


@pytest.mark.parametrize("added", [{"containers": [MAIN, container("agent", cpu=2)]}, {"nodeSelector": {"pool": "a"}}])
def test_what_one_workload_got_rules_out_no_other(added):
    def fits(*names):
        dump = [dumped(deployment(name, cpu=1), **added) for name in names]
        return place(load(node("n", cpu=3 * len(names) + 2), dump, deployment("new", cpu=1))).fits

    assert fits("web") is None
    assert fits("web", "db") is False


def test_a_workload_whose_pods_lack_the_namespaces_additions_does_not_get_them():
    added = {"containers": [MAIN, AGENT], "tolerations": [toleration("team")]}
    dump = [dumped(deployment(name, cpu=1), **added) for name in ("web", "db")]
    spec = new_pod(load(dump, running("own", 1, cpu=1), deployment("own", 2, cpu=1)))
    assert dict(spec.requests)["cpu"] == 1000
    assert "team" not in {each.key for each in spec.tolerations}


def test_a_container_that_a_release_drops_is_not_a_sidecar():
    dump = dumped(deployment("web", containers=[MAIN, AGENT]))
    assert new_cpu(dump, deployment("web", cpu=1)) == 1000
    rolling = live(deployment("web", 2, cpu=1))
    assert new_cpu(rolling, dump[1:]) == 1000


def test_with_no_old_template_an_extra_container_is_kept_and_forbids_a_no():
    cluster = load(running("web", 1, containers=[MAIN, AGENT]), deployment("web", 2, cpu=1))
    assert dict(new_pod(cluster).requests)["cpu"] == 1200
    assert caveats(cluster)["sidecar-assumed"].hides == "capacity"


def test_a_release_or_a_namespace_can_turn_injection_off():
    dump = dumped(deployment("web", cpu=1, labels={INJECT: "true"}), containers=[MAIN, PROXY])
    assert new_cpu(dump, deployment("web", cpu=1)) == 1000
    dump = dumped(deployment("web", cpu=1), containers=[MAIN, PROXY])
    assert new_cpu(dump, deployment("web", cpu=1, annotations={INJECT: "false"})) == 1000
    ambient = namespace("default", **{"istio.io/dataplane-mode": "ambient"})
    assert new_cpu(dump, ambient, deployment("web", cpu=2)) == 2000


def test_the_size_that_one_workload_asked_for_is_not_the_meshs():
    sized = deployment("web", cpu=1, annotations={"sidecar.istio.io/proxyCPU": "300m"})
    assert new_cpu(MESH, dumped(sized, containers=[MAIN, PROXY]), deployment("other", cpu=1)) == 1100


def test_a_sidecar_that_an_annotation_asks_for():
    vault = {"vault.hashicorp.com/agent-inject": "true"}
    assert "sidecar-unknown" in caveats(load(deployment("other", annotations=vault)))
    dump = dumped(deployment("web", cpu=1, annotations=vault), containers=[MAIN, container("vault-agent", cpu="250m")])
    assert new_cpu(dump, deployment("other", cpu=1, annotations=vault)) == 1250
    assert new_cpu(dump, deployment("other", cpu=1)) == new_cpu(dump, deployment("web", cpu=1)) == 1000


@pytest.mark.parametrize(
    ("switch", "size", "name"),
    [
        ("vault.hashicorp.com/agent-inject", "vault.hashicorp.com/agent-requests-cpu", "vault-agent"),
        ("dapr.io/enabled", "dapr.io/sidecar-cpu-request", "daprd"),
    ],
)
def test_an_annotation_sizes_the_sidecar_that_another_asks_for(switch, size, name):
    plain = {switch: "true"}
    containers = [MAIN, container(name, cpu="250m")]
    dump = dumped(deployment("web", cpu=1, annotations=plain), containers=containers)
    for workload in ("web", "other"):
        assert new_cpu(dump, deployment(workload, cpu=1, annotations=plain | {size: "2"})) == 3000
    dump = dumped(deployment("web", cpu=1, annotations=plain | {size: "250m"}), containers=containers)
    assert dict(new_pod(load(dump).scale("web", 2)).requests)["cpu"] == 1250
    assert "sidecar-unknown" in caveats(load(dump, deployment("other", annotations=plain)))


def test_a_limit_alone_is_also_the_request_of_the_cloud_storage_sidecar():
    fuse = {"gke-gcsfuse/volumes": "true"}
    added = [MAIN, container("gke-gcsfuse-sidecar", cpu="250m")]
    dump = dumped(deployment("web", cpu=1, annotations=fuse), containers=added)
    assert new_cpu(dump, deployment("other", cpu=1, annotations=fuse | {"gke-gcsfuse/cpu-limit": "100m"})) == 1100


def test_the_defaults_that_vault_wrote_on_a_pod_are_not_its_own_sizes():
    vault = {"vault.hashicorp.com/agent-inject": "true"}
    written = vault | {"vault.hashicorp.com/agent-requests-cpu": "250m"}
    pods = running("web", 1, containers=[MAIN, container("vault-agent", cpu="250m")], annotations=written)
    assert new_cpu(pods, deployment("web", 2, cpu=1, annotations=vault)) == 1250


def test_a_vault_agent_that_only_starts_a_pod_does_not_show_one_that_stays():
    vault = {"vault.hashicorp.com/agent-inject": "true"}
    once = deployment("web", annotations=vault | {"vault.hashicorp.com/agent-pre-populate-only": "true"})
    dump = dumped(once, initContainers=[container("vault-agent-init", cpu="250m")])
    assert "sidecar-unknown" in caveats(load(dump, deployment("other", annotations=vault)))


def test_headroom_and_simulate_inject_as_place_does():
    dump = [node("n", cpu=7), dumped(deployment("web", cpu=1), containers=[MAIN, container("agent", cpu=1)])]
    assert headroom(load(dump), add=deployment("other", cpu=1)).to_dict()["value"] == 2
    events = [{"at": 10, "apply": deployment("other", 5, cpu=1)}]
    assert simulate(load(dump), events=events).pods["node"].is_not_null().sum() == 3


def test_a_rollout_needs_room_for_the_sidecar_of_its_surge():
    dump = dumped(deployment("web", 2, cpu=1), containers=[MAIN, container("agent", cpu=1)])
    release = deployment("web", 2, cpu=1, image="app:2")
    assert [rollout(load(node("n", cpu=cpu), dump), apply=release).finishes for cpu in (5, 6)] == [False, True]


def test_a_size_that_is_not_a_quantity_is_an_error_with_its_place():
    sized = deployment("web", annotations={"sidecar.istio.io/proxyCPU": "lots"})
    with pytest.raises(InputError, match=r"Deployment default/web: .*proxyCPU.*'lots'"):
        load(MESH, sized)
    with pytest.raises(InputError, match=r"Pod default/web-abc-0: .*proxyCPU.*'lots'"):
        load(dumped(sized, containers=[MAIN, PROXY]))


def test_tolerations_and_selectors_are_learned():
    added = {"tolerations": [toleration("team")], "nodeSelector": {"pool": "a"}}
    spec = new_pod(load(dumped(deployment("web", cpu=1), **added), deployment("web", cpu=2)))
    assert "team" in {each.key for each in spec.tolerations}
    assert spec.node_selector == (("pool", "a"),)
    spec = new_pod(load(dumped(deployment("web", cpu=1, **added)), deployment("web", cpu=2)))
    assert "team" not in {each.key for each in spec.tolerations}
    assert spec.node_selector == ()


def test_one_pod_shows_extended_resource_toleration_for_the_whole_cluster():
    machine = node("n", gpu=2, taints=[taint(GPU)])
    tolerations = [toleration(GPU, effect="NoSchedule")]
    new = deployment("new", namespace="other", gpu=1)
    shown = dumped(deployment("web", gpu=1), tolerations=tolerations)
    assert place(load(machine, shown, new)).fits
    assert place(load(machine, dumped(deployment("web", gpu=1, tolerations=tolerations)), new)).fits is False
    assert place(load(machine, shown, deployment("plain", cpu=1))).fits is False
    assert place(load(machine, shown[2:], new)).fits is None


@pytest.mark.parametrize("key", ["scheduler.alpha.kubernetes.io/node-selector", "openshift.io/node-selector"])
def test_a_namespaces_node_selector(key):
    given = annotated({key: "pool=a, disk=ssd"})
    assert new_pod(load(given, pod("a"))).node_selector == (("disk", "ssd"), ("pool", "a"))
    assert "conflicts" in refusals(load(given, pod("a", nodeSelector={"pool": "b"})))[0]
    with pytest.raises(InputError, match=f"Namespace default: metadata.annotations: {key}: 'pool'"):
        load(annotated({key: "pool"}))


def test_a_namespaces_tolerations():
    prefix = "scheduler.alpha.kubernetes.io/"
    given = {prefix + "defaultTolerations": json.dumps([{"Key": "team", "Operator": "Exists"}])}
    assert place(load(node("n", taints=[taint("team")]), annotated(given), pod("a"))).fits
    allowed = [toleration("team"), toleration(effect="NoExecute")]
    given[prefix + "tolerationsWhitelist"] = json.dumps(allowed)
    assert not refusals(load(annotated(given), pod("a")))
    assert "toleration of gpu" in refusals(load(annotated(given), pod("a", tolerations=[toleration("gpu")])))[0]


@pytest.mark.parametrize(
    ("mode", "policy", "requests"),
    [
        ("Recreate", {}, (3000, 512)),
        ("Initial", {}, (3000, 512)),
        ("Off", {}, (1000, 128)),
        (False, {}, (1000, 128)),
        ("Auto", {"containerName": "main", "mode": "Off"}, (1000, 128)),
        ("Auto", {"containerName": "other", "mode": "Off"}, (3000, 512)),
        ("Auto", {"containerName": "*", "controlledResources": ["memory"]}, (1000, 512)),
        ("Auto", {"containerName": "*", "maxAllowed": {"cpu": 2}, "minAllowed": {"memory": "1Gi"}}, (2000, 1024)),
        ("Auto", {"containerName": "*", "controlledValues": "RequestsOnly"}, (2000, 512)),
    ],
)
def test_a_vertical_autoscaler_sets_requests(mode, policy, requests):
    resources = {"requests": {"cpu": 1, "memory": "128Mi"}, "limits": {"cpu": 2}}
    web = deployment("web", containers=[{"name": "main", "resources": resources}])
    cluster = load(web, vertical_autoscaler({"cpu": 3, "memory": "512Mi"}, mode, policy))
    assert requests_of(cluster, "web-0") == {"cpu": requests[0], "memory": requests[1] * MI}
    assert not caveats(cluster)
    assert warned(cluster, "VerticalPodAutoscaler sets") is (mode not in ("Off", False))


@pytest.mark.parametrize("subject", ["Container", "Pod"])
def test_a_recommendation_keeps_its_limit_within_a_limit_range(subject):
    web = deployment("web", containers=[{"name": "main", "resources": {"requests": {"cpu": 1}, "limits": {"cpu": 2}}}])
    assert new_cpu(web, vertical_autoscaler({"cpu": 3}), limit_range(type=subject, max={"cpu": 5})) == 2500


def test_with_no_recommendation_the_running_pods_show_the_size():
    dump = dumped(deployment("web", cpu=1), containers=[container(cpu=2)])
    cluster = load(dump, vertical_autoscaler(None)).scale("web", 2)
    assert dict(new_pod(cluster).requests)["cpu"] == 2000
    assert "vertical-autoscaler" not in caveats(cluster)
    assert "vertical-autoscaler" in caveats(load(deployment("web"), vertical_autoscaler(None)))


def test_an_autoscaler_that_is_applied_again_keeps_its_recommendation():
    assert new_cpu(deployment("web", cpu=1), live(vertical_autoscaler({"cpu": 3})), vertical_autoscaler(None)) == 3000


@pytest.mark.parametrize(
    ("cpu", "generation", "expected"), [(2, 1, 2000), (2, 2, 1000), ("500m", 1, 500), ("500m", None, 1000)]
)
def test_a_size_is_learned_unless_the_pod_may_have_been_resized_in_place(cpu, generation, expected):
    *owners, given = dumped(deployment("web", cpu=1))
    given = with_metadata(with_spec(given, containers=[container(cpu=cpu)]), generation=generation)
    assert dict(new_pod(load(owners, given).scale("web", 2)).requests)["cpu"] == expected


def test_a_sidecar_has_the_largest_request_seen_of_each_resource():
    def with_agent(name, **requests):
        containers = [container(cpu=1), container("agent", **requests)]
        return dumped(deployment(name, cpu=1), containers=containers)

    seen = [with_agent("a", cpu="200m", memory="64Mi"), with_agent("b", cpu="100m", memory="1Gi")]
    requests = requests_of(load(node("n"), seen, deployment("new", cpu=1)), "new-0")
    assert (requests["cpu"], requests["memory"]) == (1200, 2**30)
