"""What the real API server admits, beside what podfit says of the objects that it has stored."""

import json
import time

import pytest

from podfit import load
from podfit.scenarios.kinds.known import plural_of
from tests import builders as b
from tests.kube.control_plane import ControlPlane, RefusalError
from tests.releases.helpers import roll
from tests.scenarios import admission_builders as a
from tests.scenarios import test_server_settings as settings
from tests.scenarios.test_validation import as_snapshot, ids

pytestmark = pytest.mark.kube
NODE = b.node("n", cpu=8)


@pytest.fixture(scope="module")
def server():
    with ControlPlane(priority_classes=True, service_accounts=True) as plane:
        for namespace in ("default", "kube-system"):
            wait_until(lambda name=namespace: not refusal(plane, b.resource("v1", "ServiceAccount", "default", name)))
            create(plane, b.resource("v1", "ServiceAccount", "default", namespace))
        yield plane


def collection(obj):
    root = "/api/v1" if obj["apiVersion"] == "v1" else f"/apis/{obj['apiVersion']}"
    namespace = obj["metadata"].get("namespace")
    return f"{root}{f'/namespaces/{namespace}' if namespace else ''}/{plural_of(obj['kind'])}"


def create(server, obj):
    return json.loads(server.api.call("POST", collection(obj), obj))


def listed(server, api_version, kind):
    items = json.loads(server.api.call("GET", collection(b.resource(api_version, kind, "any"))))["items"]
    return [{"apiVersion": api_version, "kind": kind, **each} for each in items]


def refusal(server, obj):
    """Why the server would not create it; empty if it would."""
    try:
        server.api.call("POST", f"{collection(obj)}?dryRun=All", obj)
    except RefusalError as error:
        return str(error)
    return ""


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def pod_of(deployment):
    template = deployment["spec"]["template"]
    pod = b.resource("v1", "Pod", "web-0", "default", template["metadata"]["labels"], spec=template["spec"])
    return b.owned_by(b.live(b.resource("apps/v1", "ReplicaSet", "web-abc", "default")), [pod])[0]


@pytest.mark.parametrize(("number", "name"), list(enumerate(a.CASES)))
def test_policies_deny_the_same_workloads(server, number, name):
    rules, workload, is_admitted = a.CASES[name]
    server.clear()
    stored = [create(server, each) for each in rules]
    # The server takes policies up in their order, so this one shows when the case's are in force.
    for each in a.policy("false", name=f"marker-{number}", rules=[a.rule("configmaps")]):
        create(server, each)
    wait_until(lambda: f"marker-{number}" in refusal(server, b.resource("v1", "ConfigMap", "probe", "default")))
    message = refusal(server, workload) or refusal(server, pod_of(workload))
    assert ("ValidatingAdmissionPolicy 'rules'" in message) if message else is_admitted
    assert roll(load(NODE, as_snapshot(stored)), [workload]).finishes is (not message)


@pytest.mark.parametrize(
    ("field", "needed"),
    [
        ("serviceAccountName", b.resource("v1", "ServiceAccount", "own", "default")),
        ("priorityClassName", b.priority_class("own", 1)),
    ],
)
def test_a_pod_is_refused_until_the_object_that_it_names_exists(server, field, needed):
    server.clear()
    wait_until(lambda: not refusal(server, pod_of(a.app())))
    system = b.priority_class("system-cluster-critical", 2 * 10**9)
    if not refusal(server, system):
        create(server, system)
    workload = a.app(spec={field: "own"})

    def finishes():
        stored = [*listed(server, "v1", "ServiceAccount"), *listed(server, "scheduling.k8s.io/v1", "PriorityClass")]
        return roll(load(NODE, as_snapshot(stored)), [workload]).finishes

    assert "own" in refusal(server, pod_of(workload))
    assert finishes() is False
    create(server, needed)
    wait_until(lambda: not refusal(server, pod_of(workload)))
    assert finishes()


def test_a_missing_secret_is_not_refused_and_so_is_only_a_caveat(server):
    server.clear()
    workload = a.app(envFrom=[{"secretRef": {"name": "absent"}}])
    wait_until(lambda: not refusal(server, pod_of(workload)))
    assert ids(roll(load(NODE, as_snapshot(listed(server, "v1", "ServiceAccount"))), [workload])) == ["object-missing"]


def test_the_settings_of_the_server_give_the_same_refusals(tmp_path):
    given = settings.configuration("baseline", namespaces=["spared"])
    given["plugins"][0]["configuration"] |= {
        "apiVersion": "pod-security.admission.config.k8s.io/v1",
        "kind": "PodSecurityConfiguration",
    }
    (tmp_path / "admission.json").write_text(json.dumps(given))
    flags = [f"{settings.FILE}{tmp_path}/admission.json", "--enable-admission-plugins=PodNodeSelector"]
    namespaces = {
        "plain": ({}, {}),
        "spared": ({"pod-security.kubernetes.io/enforce": "restricted"}, {}),
        "open": ({"pod-security.kubernetes.io/enforce": "privileged"}, {}),
        "pooled": ({}, settings.SELECTOR),
        "listed": ({}, {"scheduler.alpha.kubernetes.io/tolerationsWhitelist": '[{"key": "own"}]'}),
    }
    outcomes = set()
    with ControlPlane(server_flags=flags) as plane:
        stored = [create(plane, b.resource("v1", "Namespace", name, None, *rest)) for name, rest in namespaces.items()]
        cluster = load(settings.real_node({"pool": "own"}), settings.server(*flags), stored, given)
        for name in namespaces:
            for workload in (a.app(), a.app(**settings.PRIVILEGED), a.app(spec={"nodeSelector": {"pool": "own"}})):
                pod = b.resource("v1", "Pod", "p", name, spec=workload["spec"]["template"]["spec"])
                is_refused = bool(refusal(plane, pod))
                assert bool(cluster.add(pod).snapshot.refused) is is_refused, pod
                outcomes.add(is_refused)
    assert outcomes == {True, False}


def test_the_managers_of_an_object_s_fields_date_its_last_change(server):
    made = create(server, b.resource("v1", "Namespace", "dated"))
    created = made["metadata"]["creationTimestamp"]
    wait_until(lambda: time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()) > created)
    patch = {"metadata": {"annotations": settings.SELECTOR}}
    changed = json.loads(server.api.call("PATCH", "/api/v1/namespaces/dated", patch))
    assert as_snapshot([changed])["items"][0]["metadata"]["annotations"]["podfit/changed-at"] > created
