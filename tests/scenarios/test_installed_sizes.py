"""The sizes of containers that a mesh or an operator adds, where its installation decides them."""

import json

import pytest

import podfit
from podfit import InputError, load
from tests import builders as b
from tests.builders import live
from tests.releases.helpers import roll
from tests.scenarios.helpers import caveats, requests_of, running, saved
from tests.scenarios.test_gangs import pytorch
from tests.scenarios.test_server_settings import real_node
from tests.scenarios.test_snapshot import LEAK, served
from tests.scenarios.test_validation import as_snapshot

__all__ = ["served"]

IN_ISTIO = {"labels": {"sidecar.istio.io/inject": "true"}}
IN_LINKERD = {"annotations": {"linkerd.io/inject": "enabled"}}


def of_istio(cpu, name="istio-sidecar-injector"):
    values = {"global": {"token": LEAK, "proxy": {"resources": {"requests": {"cpu": cpu}}}}, "pilot": {"env": {}}}
    return live(b.resource("v1", "ConfigMap", name, "mesh", data={"values": json.dumps(values), "config": "{{"}))


def of_linkerd(cpu):
    values = f"key: {LEAK}\nproxy:\n  resources:\n    cpu: {{request: {cpu}, limit: ''}}\n    memory: null\n"
    return live(b.resource("v1", "ConfigMap", "linkerd-config", "mesh", data={"values": values}))


def cpu_and_doubt(*objects, **marks):
    cluster = load(*objects, b.pod("new", cpu=1, **marks))
    return requests_of(cluster, "new")["cpu"], "proxy-size" in caveats(cluster)


@pytest.mark.parametrize(
    ("objects", "marks", "expected"),
    [
        ([b.node("n")], IN_ISTIO, (1100, False)),
        ([real_node()], IN_ISTIO, (1100, True)),
        ([real_node()], IN_LINKERD, (1000, True)),
        ([real_node()], {}, (1000, False)),
        ([real_node()], IN_ISTIO | {"annotations": {"sidecar.istio.io/proxyCPU": "2"}}, (3000, False)),
        ([real_node(), of_istio("700m")], IN_ISTIO, (1700, False)),
        ([real_node(), of_linkerd("300m")], IN_LINKERD, (1300, False)),
        ([real_node(), of_istio("700m"), of_istio("1", "istio-sidecar-injector-canary")], IN_ISTIO, (1100, True)),
    ],
)
def test_the_injector_s_config_map_sizes_the_first_proxy(objects, marks, expected):
    assert cpu_and_doubt(*objects, **marks) == expected


@pytest.mark.parametrize(("given", "marks"), [(of_istio("700m"), IN_ISTIO), (of_linkerd("700m"), IN_LINKERD)])
def test_a_snapshot_keeps_only_the_size(tmp_path, served, given, marks):
    injector = b.with_metadata(live(b.deployment("istiod", 0, "mesh")), labels={"app": "istiod"})
    saved(tmp_path, "deployments.apps.json", json.dumps(b.as_list([injector])))
    saved(tmp_path, "configmaps.json", json.dumps(b.as_list([given])))
    podfit.snapshot(tmp_path / "out")
    assert "configmaps --namespace=mesh" in (tmp_path / "calls").read_text()
    assert LEAK not in (tmp_path / "out").read_text()
    assert cpu_and_doubt(tmp_path / "out", **marks) == (1700, False)


@pytest.mark.parametrize(("cpu", "finishes"), [("700m", True), ("4", False)])
def test_a_release_gets_that_size_too(cpu, finishes):
    assert (
        roll(
            load(b.node("n", cpu=4), of_istio(cpu)),
            [b.deployment("new", cpu=1, labels={"app": "new"} | IN_ISTIO["labels"])],
        ).finishes
        is finishes
    )


def test_a_bad_size_is_an_error():
    with pytest.raises(InputError, match=r"istio-sidecar-injector.*data\.values"):
        cpu_and_doubt(b.node("n"), of_istio("much"))


@pytest.mark.parametrize(("cpu", "own", "is_in_doubt"), [("50m", None, False), ("1", None, True), ("1", 2, False)])
def test_another_init_container_of_pytorch_is_a_caveat_where_it_sets_the_request(cpu, own, is_in_doubt):
    workers = running("earlier", 1, initContainers=[b.container("init-pytorch", cpu, "10Mi")])
    job = pytorch()
    job["spec"]["pytorchReplicaSpecs"]["Worker"]["template"] = b.template(cpu=own, memory="1Gi")
    assert ("init-container-size" in caveats(load(b.node("n"), workers, job))) is is_in_doubt


ISTIO_WEBHOOK = b.resource(
    "admissionregistration.k8s.io/v1",
    "MutatingWebhookConfiguration",
    "injector",
    None,
    webhooks=[{"name": "namespace.sidecar-injector.istio.io"}],
)


@pytest.mark.parametrize(
    ("listed", "manifests", "unread", "marks", "expected"),
    [
        ([], [], [], IN_ISTIO, (1000, False)),
        ([], [], [], IN_LINKERD, (1000, False)),
        ([live(ISTIO_WEBHOOK)], [], [], IN_ISTIO, (1100, True)),
        ([live(ISTIO_WEBHOOK)], [], [], IN_LINKERD, (1000, False)),
        ([], [ISTIO_WEBHOOK], [], IN_ISTIO, (1100, True)),
        ([], [], ["mutatingwebhookconfigurations.admissionregistration.k8s.io"], IN_ISTIO, (1100, True)),
    ],
)
def test_a_mesh_s_label_does_nothing_if_a_snapshot_lacks_its_webhook(listed, manifests, unread, marks, expected):
    snapshot = as_snapshot([real_node(), *listed]) | {"podfit/unread": unread, "podfit/server-version": "v1.34.3"}
    assert cpu_and_doubt(snapshot, *manifests, **marks) == expected


def test_a_release_that_installs_the_mesh_gets_proxies():
    cluster = load(as_snapshot([real_node()]))
    whole_node = b.deployment("new", 1, cpu=8, **IN_ISTIO)
    assert roll(cluster, [whole_node]).finishes
    assert not roll(cluster, [whole_node, ISTIO_WEBHOOK]).finishes


@pytest.mark.parametrize(("saved_as", "copies"), [(as_snapshot, 8), (b.as_list, 7)])
def test_copies_get_proxies_unless_the_mesh_is_known_to_be_absent(saved_as, copies):
    original = b.deployment("new", 1, cpu=1, **IN_ISTIO)
    assert podfit.headroom(load(saved_as([real_node()])), original, deterministic=True).copies == copies
