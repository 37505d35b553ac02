"""Pod Security admission, for new pods and for replacements."""

import msgspec
import pytest

from podfit import drain, load, place, rollout
from podfit.scenarios.formats.excerpts import RESOURCES, excerpt
from tests.builders import caveat_ids, container, deployment, live, namespace, node, pod, with_metadata, with_spec
from tests.scenarios.helpers import dumped

NODES = [node("n"), node("m")]
POD = {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}}
CONTAINER = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}
PROBE = {"readinessProbe": {"httpGet": {"host": "10.0.0.1", "port": 80}}}


def enforcing(level, version="latest", name="default"):
    key = "pod-security.kubernetes.io/enforce"
    return namespace(name, **{key: level, f"{key}-version": version})


def hardened(context=(), extra=(), **spec):
    main = container(cpu=1) | {"securityContext": CONTAINER | dict(context)} | dict(extra)
    return {"containers": [main], "securityContext": POD} | spec


def refusal(policy, *objects):
    return "".join(each.message for each in load(policy, *objects).snapshot.refused)


def web(**spec):
    made = deployment("web", cpu=1)
    made["spec"]["template"]["spec"] |= spec
    return made


@pytest.mark.parametrize(
    ("spec", "fault", "is_baseline"),
    [
        (hardened(hostNetwork=True), "hostNetwork", True),
        (hardened(hostPID=True), "hostPID", True),
        (hardened(hostIPC=True), "hostIPC", True),
        (hardened(volumes=[{"name": "v", "hostPath": {"path": "/"}}]), "hostPath", True),
        (hardened(extra={"ports": [{"containerPort": 80, "hostPort": 80}]}), "hostPort", True),
        (hardened(extra=PROBE), "probe", True),
        (hardened({"privileged": True}), "privileged", True),
        (hardened({"procMount": "Unmasked"}), "procMount", True),
        (hardened({"capabilities": {"add": ["NET_ADMIN"], "drop": ["ALL"]}}), "NET_ADMIN", True),
        (hardened({"seccompProfile": {"type": "Unconfined"}}), "seccomp", True),
        (hardened({"appArmorProfile": {"type": "Unconfined"}}), "AppArmor", True),
        (hardened({"seLinuxOptions": {"type": "spc_t"}}), "seLinuxOptions", True),
        (hardened({"windowsOptions": {"hostProcess": True}}), "hostProcess", True),
        (hardened(securityContext=POD | {"sysctls": [{"name": "net.core.somaxconn"}]}), "somaxconn", True),
        (hardened(volumes=[{"name": "v", "nfs": {"server": "s"}}]), "nfs", False),
        (hardened({"capabilities": {"add": ["CHOWN"], "drop": ["ALL"]}}), "CHOWN", False),
        (hardened({"capabilities": {}}), "drop", False),
        (hardened({"runAsUser": 0}), "runAsUser", False),
        (hardened({"runAsNonRoot": False}), "runAsNonRoot", False),
        (hardened(securityContext={"runAsNonRoot": True}), "seccompProfile", False),
        (hardened(initContainers=[container("setup")]), "allowPrivilegeEscalation", False),
        ({}, "runAsNonRoot", False),
    ],
)
def test_each_check_refuses_at_its_level(spec, fault, is_baseline):
    assert fault in refusal(enforcing("restricted", "v1.34"), web(**spec))
    assert bool(refusal(enforcing("baseline", "v1.34"), web(**spec))) == is_baseline
    assert not refusal(enforcing("privileged"), web(**spec))


def test_what_the_standards_allow():
    restricted = enforcing("restricted")
    assert not refusal(restricted, web(**hardened(volumes=[{"name": "v", "csi": {"driver": "d"}}])))
    assert not refusal(restricted, web(**hardened({"runAsUser": 0}, hostUsers=False)))
    assert not refusal(restricted, web(os={"name": "windows"}, securityContext={"runAsNonRoot": True}))
    assert not refusal(enforcing("restricted", "v1.22"), web(**hardened({"runAsUser": 0})))
    meshed = enforcing("restricted")
    meshed["metadata"]["labels"]["istio-injection"] = "enabled"
    assert not refusal(meshed, web(**hardened()))


def test_an_annotation_can_break_the_baseline():
    unconfined = with_metadata(
        pod("b"), annotations={"container.apparmor.security.beta.kubernetes.io/main": "unconfined"}
    )
    assert [each.pod.name for each in load(enforcing("baseline"), pod("a"), unconfined).snapshot.refused] == [
        "default/b"
    ]


def test_a_release_that_breaks_the_standard_does_not_roll_out():
    cluster = load(NODES, enforcing("baseline"), dumped(web()))
    assert rollout(cluster, apply=web(hostNetwork=True), deterministic=True).conclusion is False
    assert rollout(cluster, apply=web(**hardened()), deterministic=True).conclusion


def drained(objects):
    return drain(load(NODES, enforcing("restricted"), objects), "n", deterministic=True)


def test_a_pod_from_before_the_label_is_not_replaced():
    assert drained(dumped(web(securityContext={}))).conclusion is False
    assert drained(dumped(web(**hardened()))).conclusion


def test_a_fault_that_a_webhook_mends_refuses_nothing():
    mended = dumped(web(securityContext={}), **hardened())
    assert drained(mended).conclusion
    assert not refusal(enforcing("restricted"), mended, deployment("other"))


def test_a_dump_without_security_contexts_is_a_caveat():
    answer = drained(dumped(web()))
    assert answer.conclusion is None
    assert "pod-security-unknown" in caveat_ids(answer)


@pytest.mark.parametrize(
    ("objects", "caveat_id"),
    [
        ([enforcing("baseline"), web(hostPID=True, runtimeClassName="kata")], "pod-security-exemption"),
        (
            [enforcing("restricted", name="kube-system"), deployment("dns", namespace="kube-system")],
            "pod-security-exemption",
        ),
        ([enforcing("baseline"), web(**hardened(extra=PROBE))], "pod-security-unknown"),
    ],
)
def test_what_depends_on_the_api_server_is_a_caveat(objects, caveat_id):
    answer = place(load(NODES, objects), deterministic=True)
    assert answer.conclusion is None
    assert caveat_id in caveat_ids(answer)


def test_a_snapshot_keeps_what_is_checked_and_no_more():
    probe = {"livenessProbe": {"httpGet": {"httpHeaders": [{"name": "Authorization", "value": "hunter2"}]}}}
    context = {"privileged": True, "windowsOptions": {"gmsaCredentialSpec": "hunter2"}}
    volumes = [{"name": "v", "gitRepo": {"repository": "hunter2"}}]
    given = live(with_spec(pod("a"), **hardened(context, probe, securityContext={}, volumes=volumes)))
    kept = excerpt(msgspec.Raw(msgspec.json.encode(given)), next(each for each in RESOURCES if each.name == "pods"))
    assert "hunter2" not in str(kept)
    assert kept["spec"]["securityContext"] == {}
    assert kept["spec"]["containers"][0]["securityContext"]["privileged"]
