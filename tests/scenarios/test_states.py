"""Nodes that are joining, failing or being deleted, and pods that are nominated."""

import msgspec
import pytest

import podfit
from podfit.scenarios.formats.excerpts import RESOURCES, excerpt
from tests import builders as b
from tests.builders import live, with_metadata
from tests.scenarios.helpers import bound, caveats, pending, running, warned

NOW = "2030-01-01T12:00:00Z"
CILIUM = "node.cilium.io/agent-not-ready"
UNREACHABLE = [b.taint("node.kubernetes.io/unreachable", effect=each) for each in ("NoSchedule", "NoExecute")]
FOR_A_WHILE = {"operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 300}


def aged(node, minutes, ready="True", **conditions):
    """The node as it is dumped so many minutes after its creation."""
    states = {"Ready": ready, **conditions}
    reported = [{"type": name, "status": status, "lastHeartbeatTime": NOW} for name, status in states.items()]
    node = with_metadata(node, creationTimestamp=f"2030-01-01T11:{60 - minutes:02}:00Z")
    return {**node, "status": {**node["status"], "conditions": reported}}


def node_pool(*keys):
    template = {"spec": {"startupTaints": [b.taint(key) for key in keys]}}
    return b.resource("karpenter.sh/v1", "NodePool", "p", spec={"template": template})


def node_claim(*keys, **status):
    spec = {"startupTaints": [b.taint(key) for key in keys]}
    return b.resource("karpenter.sh/v1", "NodeClaim", "c", spec=spec, status={"nodeName": "n", **status})


def tainted(key, **labels):
    return b.node("n", taints=[b.taint(key)], labels={f"karpenter.sh/{name}": text for name, text in labels.items()})


@pytest.mark.parametrize(
    ("objects", "fits"),
    [
        ([tainted("karpenter.sh/unregistered")], True),
        ([tainted("startup-taint.cluster-autoscaler.kubernetes.io/gpu")], True),
        ([tainted("node.cloudprovider.kubernetes.io/uninitialized")], True),
        ([tainted("warming", nodepool="p"), node_pool("warming")], True),
        ([tainted("warming"), node_claim("warming")], True),
        ([tainted("warming", nodepool="other"), node_pool("warming")], False),
        ([tainted("dedicated", nodepool="p"), node_pool("warming")], False),
        ([tainted(CILIUM, nodepool="p", initialized="true"), node_pool(CILIUM)], False),
        ([aged(tainted("warming", nodepool="p", registered="true"), 2)], None),
        ([aged(tainted("dedicated", nodepool="p"), 2)], False),
        ([aged(tainted("warming", nodepool="p"), 40), node_pool("warming")], False),
        ([aged(tainted("ebs.csi.aws.com/agent-not-ready"), 2)], True),
        ([aged(tainted(CILIUM), 40)], False),
        ([tainted(CILIUM)], None),
        ([aged(b.node("n"), 2, ready="False")], True),
        ([aged(b.node("n"), 2, ready="False"), b.pod("old", node="n")], False),
        ([aged(b.node("n"), 40, ready="False")], False),
        ([aged(tainted(CILIUM), 2, ready="Unknown")], False),
        ([aged(b.node("n"), 40, DiskPressure="True")], False),
        ([aged(b.node("n"), 40, DiskPressure="False")], True),
    ],
)
def test_a_joining_node_takes_pods_and_a_broken_one_does_not(objects, fits):
    assert podfit.place([*objects, b.pod("web", cpu=1)]).fits is fits


def test_a_joining_node_gets_its_daemon_pods_and_the_gpus_of_its_claim():
    claim = node_claim("warming", allocatable={b.GPU: "2", "cpu": "64"})
    cluster = podfit.load(tainted("warming"), claim, b.daemon_set("agent", cpu=1))
    assert pending(cluster) == ["agent-n"]
    assert podfit.headroom(cluster, b.pod("train", gpu=1)).copies == 2
    assert podfit.headroom(cluster, b.pod("web", cpu=1)).copies == 3


def test_a_new_node_has_no_start_up_taint():
    catalog = [{"name": "small", "cpu": 4, "memory": "8Gi", "price": 1, "taints": f"{CILIUM}:NoSchedule"}]
    assert podfit.size(b.pod("web", cpu=3), catalog).cost == 1


@pytest.mark.parametrize(
    "leaving",
    [
        [with_metadata(b.node("n"), deletionTimestamp=NOW)],
        [tainted("ToBeDeletedByClusterAutoscaler")],
        [tainted("karpenter.sh/disrupted")],
        [b.node("n"), with_metadata(node_claim(), deletionTimestamp=NOW)],
    ],
)
def test_the_pods_of_a_node_that_is_being_deleted_need_room(leaving):
    pods = [*running("web", 1, cpu=3), b.pod("bare", node="n"), b.daemon_set("agent", tolerations=[b.toleration()])]
    cluster = podfit.load(*leaving, b.node("other"), *pods)
    assert pending(cluster) == ["web-abc-0", "agent-other"]
    assert bound(cluster) == []
    assert warned(cluster, "nothing will replace them: default/bare")
    assert podfit.headroom(cluster, b.pod("more", cpu=1)).copies == 1
    assert bound(podfit.place(cluster).apply()) == ["web-abc-0", "agent-other"]
    assert pending(cluster.remove_nodes("n")) == pending(cluster)
    with pytest.raises(podfit.InputError, match="n is being deleted already"):
        podfit.drain(cluster, "node/n")


@pytest.mark.parametrize(
    "dead", [b.node("n", zone="a", taints=UNREACHABLE), aged(b.node("n", zone="a"), 40, "Unknown")]
)
def test_a_dead_node_stays_a_domain_and_keeps_its_evicted_pods(dead):
    def fits(**rules):
        return podfit.place([dead, b.node("other", zone="b"), *running("web", 2, tolerations=[FOR_A_WHILE], **rules)])

    assert fits().placed == 2
    assert fits(spread=b.spread("web")).placed == 1
    neighbour = b.node("neighbour", zone="a")
    assert podfit.place([dead, neighbour, *running("db", 1, affinity=b.anti_affinity("db", b.ZONE))]).fits is False


def test_an_out_of_service_node_keeps_no_pod():
    taints = [*UNREACHABLE, b.taint("node.kubernetes.io/out-of-service", effect="NoExecute")]
    nodes = [b.node("n", zone="a", taints=taints), b.node("neighbour", zone="a")]
    assert podfit.place([*nodes, *running("db", 1, affinity=b.anti_affinity("db", b.ZONE))]).placed == 1


def test_a_stateful_pod_on_a_dead_node_is_planned_for_and_named():
    owner = b.stateful_set("db")
    cluster = podfit.load(b.node("n", taints=UNREACHABLE), *b.owned_by(owner, [live(b.pod("db-0", node="n"))]))
    assert (pending(cluster), bound(cluster)) == (["db-0"], [])
    assert warned(cluster, "deleted by force: default/db-0")


def test_a_no_execute_taint_evicts_the_pods_that_tolerate_it_only_for_a_time():
    node = b.node("n", taints=[b.taint("maintenance", effect="NoExecute")])
    pods = [*running("brief", 1, tolerations=[FOR_A_WHILE]), *running("lasting", 1, tolerations=[b.toleration()])]
    cluster = podfit.load(node, *pods)
    assert (pending(cluster), bound(cluster)) == (["brief-abc-0"], ["lasting-abc-0"])
    assert podfit.place(cluster).fits is None


def test_only_a_pod_that_could_be_sent_to_a_dead_node_has_the_caveat():
    nodes = [b.node("n", taints=UNREACHABLE), b.node("other")]
    anywhere = {"tolerations": [b.toleration()]}
    assert "failing-node-tolerated" in caveats(podfit.load(*nodes, b.pod("p", **anywhere)))
    elsewhere = b.pod("q", nodeSelector={b.HOST: "other"}, **anywhere)
    assert not caveats(podfit.load(*nodes, b.pod("p"), elsewhere, b.daemon_set("agent", **anywhere)))


def preempting(cpu=4):
    victim = b.pod("victim", cpu=3, node="n", terminating=True, priority=0)
    nominee = live(b.pod("urgent", cpu=cpu, priority=100), phase="Pending", nominatedNodeName="n")
    return [b.node("n"), victim, nominee]


@pytest.mark.parametrize(("priority", "winner"), [(0, "urgent"), (100, "urgent"), (101, "rival")])
def test_a_nominated_pod_holds_its_room_against_all_but_higher_priorities(priority, winner):
    rival = live(b.pod("rival", cpu=1, priority=priority))
    assert bound(podfit.place([rival, *preempting()]).apply()) == [winner]


def test_a_nominated_pod_takes_its_own_node_and_leaves_what_its_victims_free():
    cluster = podfit.load(b.node("empty", cpu=16), *preempting(cpu=2))
    assert cluster.pods.select("pod", "node").rows() == [("default/urgent", "n")]
    assert podfit.headroom(cluster, b.pod("more", cpu=1)).copies == 18


def test_a_nomination_that_no_longer_holds_leaves_the_pod_pending():
    assert podfit.place(podfit.load(*preempting()).cordon("n")).fits is False


def test_a_snapshot_keeps_what_tells_these_states():
    records = {each.name.partition(".")[0]: each for each in RESOURCES}
    _, victim, nominee = preempting()
    given = [aged(tainted("warming", nodepool="p"), 2), node_pool("warming"), victim, nominee]
    saved = [excerpt(msgspec.json.encode(each), records[f"{each['kind'].lower()}s"]) for each in given]
    assert bound(podfit.load(saved)) == ["urgent"]
    old = excerpt(msgspec.json.encode(aged(tainted(CILIUM), 40)), records["nodes"])
    assert warned(podfit.load(old), "long past starting up")


def test_a_bad_time_is_refused_by_name():
    with pytest.raises(podfit.InputError, match=r"Node n: metadata.creationTimestamp: 'noon'"):
        podfit.load(with_metadata(b.node("n"), creationTimestamp="noon"))


def topology(policy):
    attributes = [{"name": "topologyManagerPolicy", "value": policy}]
    return b.resource("topology.node.k8s.io/v1alpha2", "NodeResourceTopology", "n", attributes=attributes)


@pytest.mark.parametrize(
    ("sign", "cpu", "is_guaranteed", "fits"),
    [
        (topology("single-numa-node"), 2, True, None),
        (topology("single-numa-node"), "500m", True, None),
        (topology("single-numa-node"), 2, False, True),
        (topology("best-effort"), 2, True, True),
        (live(b.pod("refused", node="n"), phase="Failed", reason="TopologyAffinityError"), 2, True, None),
        (live(b.pod("refused", node="n"), phase="Failed", reason="Evicted"), 2, True, True),
    ],
)
def test_a_strict_topology_manager_is_a_caveat_of_the_pods_that_it_aligns(sign, cpu, is_guaranteed, fits):
    objects = [b.node("n"), sign, b.pod("p")]
    amounts = {"cpu": cpu, "memory": "1Gi"}
    objects[-1]["spec"]["containers"][0]["resources"] = {"limits": amounts} if is_guaranteed else {"requests": amounts}
    assert podfit.place(objects).fits is fits
    assert podfit.simulate(objects).conclusion is fits


@pytest.mark.parametrize(("sharers", "gpu", "fits"), [(2, 1, None), (1, 1, True), (2, 0, True)])
def test_shares_on_unknown_devices_are_a_caveat_of_pods_that_need_a_gpu(sharers, gpu, fits):
    shares = b.pods("share", sharers, node="n", fraction=0.5)
    assert podfit.place([live(b.node("n", gpu=2)), *shares, b.pod("p", gpu=gpu)]).fits is fits


def test_a_node_that_states_no_size_is_no_proof_that_nothing_fits():
    assert podfit.place([b.resource("v1", "Node", "n"), b.pod("p", cpu=1)]).fits is None


@pytest.mark.parametrize("metadata", [{}, {"deletionTimestamp": NOW}], ids=["running", "terminating"])
@pytest.mark.parametrize(("policy", "waits"), [("Failed", True), ("TerminatingOrFailed", False)])
def test_a_job_that_waits_for_its_pod_on_a_dead_node_makes_no_other(metadata, policy, waits):
    template = {"spec": b.pod("train")["spec"]}
    job = b.resource("batch/v1", "Job", "train", spec={"podReplacementPolicy": policy, "template": template})
    pod = with_metadata(live(b.pod("train-a", node="dead")), **metadata)
    cluster = podfit.load(b.node("dead", taints=UNREACHABLE), b.node("well"), live(job), *b.owned_by(job, [pod]))
    assert len(pending(cluster)) == (0 if waits else 1)
    assert bool(warned(cluster, "only once the dead Nodes are deleted")) is waits
    assert len(pending(cluster.remove_nodes("dead"))) == 1
