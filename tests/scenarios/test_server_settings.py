"""What the input shows of the API server's own settings: Pod Security's default, and the optional plugins."""

import json

import pytest

from podfit import InputError, load, place, size
from tests import builders as b
from tests.builders import live, with_metadata, with_spec
from tests.releases.helpers import roll
from tests.scenarios.helpers import dumped
from tests.scenarios.test_policy_engines import EARLIER, LATER, RULE_TIME, other, running_since
from tests.scenarios.test_snapshot import LEAK
from tests.scenarios.test_validation import as_snapshot, ids, web

PRIVILEGED = {"securityContext": {"privileged": True}}
HARDENED = {
    "securityContext": {
        "runAsNonRoot": True,
        "allowPrivilegeEscalation": False,
        "seccompProfile": {"type": "RuntimeDefault"},
        "capabilities": {"drop": ["ALL"]},
    }
}
FILE = "--admission-control-config-file="
TALOS = FILE + "/system/config/kubernetes/kube-apiserver/admission-control-config.yaml"
RKE2 = FILE + "/etc/rancher/rke2/rke2-pss.yaml"
SELECTOR = {"scheduler.alpha.kubernetes.io/node-selector": "pool=other"}
WHITELIST = "scheduler.alpha.kubernetes.io/tolerationsWhitelist"
TOLERATIONS = {"scheduler.alpha.kubernetes.io/defaultTolerations": '[{"key": "own", "operator": "Exists"}]'}


def real_node(labels=None, annotations=None, **fields):
    node = live(b.node("n", cpu=8, labels=labels, **fields), nodeInfo={"kubeletVersion": "v1.34.3"})
    return with_metadata(node, annotations=annotations or {})


def server(*flags):
    command = ["kube-apiserver", f"--etcd-servers=https://{LEAK}", *flags]
    pod = b.resource("v1", "Pod", "api", "kube-system", {"component": "kube-apiserver"})
    return live(pod | {"spec": {"nodeName": "n", "containers": [{"name": "api", "command": command}]}})


def started_with(distribution, *arguments):
    return {f"{distribution}.io/node-args": json.dumps(["server", "--token", LEAK, *arguments])}


def namespace(annotations=None, labels=None):
    made = live(b.resource("v1", "Namespace", "default", None, labels, annotations))
    return with_metadata(made, managedFields=[{"time": RULE_TIME}])


def elsewhere(name, **fields):
    made = web(**fields)
    made["metadata"]["namespace"] = name
    return dumped(made)


def configuration(level, **exemptions):
    plugin = {"defaults": {"enforce": level}, "exemptions": exemptions}
    plugins = [{"name": "PodSecurity", "configuration": plugin}]
    return {"apiVersion": "apiserver.config.k8s.io/v1", "kind": "AdmissionConfiguration", "plugins": plugins}


@pytest.fixture(params=["dump", "snapshot"])
def cluster_of(request):
    def saved(objects):
        snapshot = as_snapshot(objects)
        assert LEAK not in json.dumps(snapshot)
        return snapshot

    def loaded(*objects):
        has_system_pod = any(each["metadata"].get("namespace") == "kube-system" for each in objects)
        objects = [*objects, *([] if has_system_pod else elsewhere("kube-system", **PRIVILEGED))]
        return load(saved(objects) if request.param == "snapshot" else objects)

    return loaded


OPENSHIFT = real_node({"node.openshift.io/os_id": "rhcos"})

OPTED_OUT = live(b.namespace("storage", **{"pod-security.kubernetes.io/enforce": "privileged"}))


@pytest.mark.parametrize(
    ("objects", "fields", "is_in_doubt"),
    [
        ([real_node()], PRIVILEGED, False),
        ([real_node(), OPTED_OUT], PRIVILEGED, True),
        ([real_node(), OPTED_OUT, *elsewhere("shop")], {}, False),
        ([real_node(), OPTED_OUT, server()], PRIVILEGED, False),
        ([real_node({"cloud.google.com/gke-nodepool": "a"}), OPTED_OUT], PRIVILEGED, False),
        ([real_node(), *elsewhere("shop", **HARDENED)], {}, False),
        ([real_node(), *elsewhere("shop")], PRIVILEGED, False),
        ([real_node(), server()], PRIVILEGED, False),
        ([real_node(), server(TALOS)], PRIVILEGED, True),
        ([real_node(), server(TALOS)], {}, False),
        ([real_node(), server(TALOS), OPTED_OUT, *elsewhere("storage", **PRIVILEGED)], PRIVILEGED, True),
        ([real_node(), server(TALOS), *elsewhere("shop", **PRIVILEGED)], PRIVILEGED, False),
        ([real_node(), server(TALOS), *elsewhere("longhorn-system", **PRIVILEGED)], PRIVILEGED, True),
        (
            [real_node(), server(TALOS), namespace(labels={"pod-security.kubernetes.io/enforce": "privileged"})],
            PRIVILEGED,
            False,
        ),
        ([real_node(), server(FILE + "/own.yaml")], {}, True),
        ([real_node(), server(FILE + "/own.yaml")], HARDENED, False),
        ([real_node(), server(FILE + "/own.yaml"), *elsewhere("shop")], {}, False),
        ([real_node(), server(FILE + "/own.yaml"), *elsewhere("shop")], PRIVILEGED, True),
        ([real_node(), server(FILE + "/own.yaml", "--disable-admission-plugins=PodSecurity")], {}, False),
        ([real_node(annotations=started_with("rke2")), server(RKE2)], {}, False),
        ([real_node(annotations=started_with("rke2", "--profile", "cis")), server(RKE2)], {}, True),
        ([real_node(annotations=started_with("k3s", "--kube-apiserver-arg", FILE[2:] + "/psa.yaml"))], {}, True),
        ([OPENSHIFT], {}, False),
        ([OPENSHIFT], {"securityContext": {"seccompProfile": {"type": "Localhost"}}}, True),
        ([OPENSHIFT], {"securityContext": {"seLinuxOptions": {"level": "s0:c1,c2"}}}, True),
        ([OPENSHIFT, *elsewhere("shop", **PRIVILEGED)], PRIVILEGED, True),
        ([OPENSHIFT], {"securityContext": {"runAsUser": 1000}}, True),
        ([OPENSHIFT], {"securityContext": {"allowPrivilegeEscalation": True}}, True),
        ([OPENSHIFT], {"securityContext": {"capabilities": {"add": ["CHOWN"]}}}, True),
        ([OPENSHIFT], {"securityContext": {"capabilities": {"add": ["NET_BIND_SERVICE"]}}}, False),
        ([OPENSHIFT, namespace(labels={"pod-security.kubernetes.io/enforce": "privileged"})], PRIVILEGED, True),
        ([OPENSHIFT, *elsewhere("default", **PRIVILEGED)], PRIVILEGED, False),
    ],
)
def test_a_default_standard_is_a_caveat_where_one_may_refuse_the_pod(cluster_of, objects, fields, is_in_doubt):
    answer = roll(cluster_of(*objects), [other(**fields)])
    assert (answer.finishes, ids(answer)) == ((None, ["pod-security-default"]) if is_in_doubt else (True, []))


@pytest.mark.parametrize(
    ("given", "finishes"),
    [
        (configuration("baseline"), False),
        (configuration("privileged"), True),
        (configuration("baseline", namespaces=["default"]), True),
    ],
)
def test_the_configuration_of_the_server_decides(cluster_of, given, finishes):
    cluster = cluster_of(real_node(), server(TALOS)).add(given)
    assert roll(cluster, [other(**PRIVILEGED)]).finishes is finishes
    assert place(cluster.add(other(**PRIVILEGED))).conclusion is finishes


@pytest.mark.parametrize(
    ("objects", "fits"),
    [
        ([real_node()], None),
        ([real_node(), server()], True),
        ([real_node(), server("--enable-admission-plugins=NodeRestriction,PodNodeSelector")], False),
        ([real_node({"kubernetes.azure.com/cluster": "c"})], False),
        ([real_node({"eks.amazonaws.com/nodegroup": "g"})], True),
        ([real_node(), *running_since(EARLIER)], None),
        ([real_node(), *running_since(LATER)], True),
        ([real_node(), server(), *running_since(EARLIER, nodeSelector={"pool": "other"})], False),
    ],
)
def test_a_namespace_s_node_selector_needs_its_plugin(cluster_of, objects, fits):
    answer = place(cluster_of(*objects, namespace(SELECTOR)).add(other()))
    assert (answer.conclusion, ids(answer)) == (fits, ["admission-plugin"] if fits is None else [])


@pytest.mark.parametrize(
    ("objects", "fits"),
    [([], None), ([server()], False), ([server("--enable-admission-plugins=PodTolerationRestriction")], True)],
)
def test_default_tolerations_need_theirs(cluster_of, objects, fits):
    tainted = with_spec(real_node() | {"spec": {}}, taints=[{"key": "own", "effect": "NoSchedule"}])
    assert place(cluster_of(tainted, *objects, namespace(TOLERATIONS)).add(other())).conclusion is fits


def test_a_refusal_by_a_plugin_that_may_be_off_is_no_proof(cluster_of):
    allowed = {WHITELIST: '[{"key": "own", "operator": "Exists"}]'}
    assert place(cluster_of(real_node(), namespace(allowed)).add(other())).conclusion is None


def allowing(*keys):
    of_kubernetes = (f"node.kubernetes.io/{each}" for each in ("not-ready", "unreachable", "memory-pressure"))
    allowed = [{"key": key, "operator": "Exists"} for key in (*keys, *of_kubernetes)]
    return b.resource("v1", "Namespace", "default", annotations={WHITELIST: json.dumps(allowed)})


@pytest.mark.parametrize(("key", "is_offered"), [("own", True), ("other", False)])
def test_no_fix_adds_a_toleration_that_the_namespace_refuses(key, is_offered):
    cluster = load(b.node("n", taints=[b.taint("own")]), allowing(key), b.pod("new", cpu=1))
    assert ("tolerate" in place(cluster, deterministic=True).fixes["kind"]) is is_offered


def test_no_steering_patch_is_made_for_such_a_namespace():
    workloads = [b.deployment("small", 30, cpu=1), b.deployment("large", 4, cpu=7)]
    catalog = [{"name": "box", "cpu": 8, "memory": "32Gi", "price": 1}]
    answers = (
        size(load(workloads, more), catalog, policy="steered", deterministic=True, time_limit=2)
        for more in (b.namespace("default"), allowing())
    )
    assert [each.patches.is_empty() for each in answers] == [False, True]


def test_a_plugin_that_may_be_off_does_not_stand_against_a_yes(cluster_of):
    assert place(cluster_of(real_node({"pool": "other"}), namespace(SELECTOR)).add(other())).conclusion


def test_a_real_cluster_may_have_the_queue_that_a_job_names(cluster_of):
    job = b.pod("train", labels={"kueue.x-k8s.io/queue-name": "lab"})
    assert ids(place(cluster_of(real_node()).add(job))) == ["queues-absent"]


def test_a_misspelt_default_level_is_an_error():
    given = {"apiVersion": "pod-security.admission.config.k8s.io/v1", "kind": "PodSecurityConfiguration"}
    with pytest.raises(InputError, match=r"PodSecurityConfiguration .*defaults\.enforce: .*'Baseline'"):
        place(load(b.node("n"), web(), given | {"defaults": {"enforce": "Baseline"}}))


PRESSURE = [{"key": "node.kubernetes.io/memory-pressure", "operator": "Exists", "effect": "NoSchedule"}]


@pytest.mark.parametrize(
    ("running", "fits"),
    [
        pytest.param(running_since(LATER), True, id="a newer pod lacks the plugin's toleration"),
        pytest.param(running_since(EARLIER), None, id="an older one does"),
        pytest.param(running_since(LATER, b.deployment("web", 1)), None, id="a BestEffort one does"),
        pytest.param(running_since(EARLIER, tolerations=PRESSURE), False, id="a pod was given it"),
        pytest.param(
            running_since(LATER, b.deployment("web", 1, cpu=1, tolerations=PRESSURE)), None, id="its template has it"
        ),
    ],
)
def test_running_pods_show_whether_a_whitelist_of_tolerations_holds(cluster_of, running, fits):
    whitelist = namespace(allowing()["metadata"]["annotations"])
    new = b.deployment("new", 1, cpu=1, tolerations=[b.toleration("own")])
    assert place(cluster_of(real_node(), whitelist, *running).add(new)).conclusion is fits
