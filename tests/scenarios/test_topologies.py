import json
import random
from collections import Counter

import pytest

import podfit
from podfit import InputError, load
from tests.builders import GANG_TOPOLOGY, deployment, live, node, owned_by, pod, pods, resource, template, with_metadata
from tests.scenarios.helpers import caveats
from tests.scenarios.test_gangs import domains, leader_worker_set

KAI = "kai.scheduler/"
KOORDINATOR = "gang.scheduling.koordinator.sh/"
NODES = [node(f"n{b}{r}", gpu=8, labels={"block": f"b{b}", "rack": f"r{r}"}) for b in range(2) for r in range(2)]
"""Two blocks, each with a rack r0 and a rack r1 of one node."""


def fits(*objects, nodes=NODES):
    return podfit.place(load(nodes, *objects), policy="optimal", deterministic=True).conclusion


def topology(group, name="t", levels=("block", "rack")):
    stated = [{"nodeLabel": each, "alias": each.upper()} for each in levels]
    return resource(f"{group}/v1alpha1", "Topology", name, spec={"levels": stated})


def pytorch(workers, of_job=None, gpu=8, **fields):
    specs = {"Worker": {"replicas": workers, "template": template(gpu=gpu, **fields)}}
    return resource("kubeflow.org/v1", "PyTorchJob", "g", annotations=of_job, spec={"pytorchReplicaSpecs": specs})


def kai_job(level, workers=2, strength="required", scheduler="kai-scheduler"):
    annotations = {KAI + "topology": "t", f"{KAI}topology-{strength}-placement": level}
    return pytorch(workers, annotations, schedulerName=scheduler)


def hyper_node(name, tier, *selectors, kind="Node", **spec):
    members = [
        {"type": kind, "selector": {"exactMatch": {"name": each}} if isinstance(each, str) else each}
        for each in selectors
    ]
    return resource("topology.volcano.sh/v1alpha1", "HyperNode", name, spec={"tier": tier, "members": members, **spec})


HYPER_NODES = [
    hyper_node("s0", 1, "n00", tierName="leaf"),
    hyper_node("s1", 1, {"regexMatch": {"pattern": "^n01"}}, tierName="leaf"),
    hyper_node("s2", 1, {"labelMatch": {"matchLabels": {"block": "b1"}}}, tierName="leaf"),
    hyper_node("spine", 2, "s1", "s2", kind="HyperNode"),
]


def volcano_job(replicas, partitions=None, **network):
    task = {"name": "w", "replicas": replicas, "template": template(gpu=8), "partitionPolicy": partitions}
    return resource("batch.volcano.sh/v1alpha1", "Job", "g", spec={"tasks": [task], "networkTopology": network or None})


def test_kueue_s_racks_are_paths():
    def job(level):
        return pytorch(2, annotations={GANG_TOPOLOGY: level})

    assert fits(job("rack"))
    assert fits(topology("kueue.x-k8s.io"), job("rack")) is False
    assert fits(topology("kueue.x-k8s.io"), job("block"))
    assert fits(topology("kueue.x-k8s.io"), topology("kueue.x-k8s.io", "u", ["rack"]), job("rack")) is None


def test_a_node_that_lacks_a_level_s_label_is_outside_the_topology():
    nodes = [NODES[0], node("bare", gpu=8, labels={"block": "b0"})]
    assert fits(topology("kai.scheduler"), kai_job("block"), nodes=nodes) is False


@pytest.mark.parametrize("seed", range(12))
def test_a_gang_fits_exactly_when_some_path_has_the_nodes(seed):
    chance = random.Random(seed)
    paths = [(chance.choice("ab"), chance.choice("xy")) for _ in range(7)]
    nodes = [node(f"n{i}", gpu=8, labels={"block": block, "rack": rack}) for i, (block, rack) in enumerate(paths)]
    most = max(Counter(paths).values())
    assert fits(topology("kai.scheduler"), kai_job("rack", most), nodes=nodes)
    assert fits(topology("kai.scheduler"), kai_job("rack", most + 1), nodes=nodes) is False


def test_kai_s_annotations():
    known = topology("kai.scheduler")
    assert fits(known, kai_job("RACK")) is False
    assert fits(known, kai_job("BLOCK"))
    assert fits(known, kai_job("rack", 4, "preferred"))
    assert fits(kai_job("rack", 4, "preferred")) is None
    assert fits(known, kai_job("rack", scheduler=None))


def test_without_kai_s_topology_only_a_no_stands():
    assert fits(kai_job("rack", 2)) is None
    assert fits(kai_job("rack", 3)) is False


def test_kai_places_each_pod_of_a_deployment_and_each_group_of_a_set_apart():
    annotations = kai_job("rack")["metadata"]["annotations"]
    served = with_metadata(deployment("d", 4, gpu=8, schedulerName="kai-scheduler"), annotations=annotations)
    assert fits(topology("kai.scheduler"), served)
    assert (
        domains(load(leader_worker_set(annotations, schedulerName="kai-scheduler"))) == [(3, "rack", True, False)] * 2
    )


def test_kai_s_segments():
    def job(size):
        annotations = {KAI + "segment-size": str(size), KAI + "segment-topology-required-placement": "block"}
        return pytorch(4, {KAI + "topology": "t"}, annotations=annotations, schedulerName="kai-scheduler")

    assert fits(topology("kai.scheduler"), job(2))
    assert fits(topology("kai.scheduler"), job(3)) is False


@pytest.mark.parametrize(("level", "expected"), [("block", True), ("rack", False)])
def test_a_kai_subgroup_is_held_by_its_parent(level, expected):
    parent = {"name": "p", "topologyConstraint": {"topology": "t", "requiredTopologyLevel": level}}
    subgroups = [parent, *({"name": name, "parent": "p", "minMember": 1} for name in "ab"), {"name": "c"}]
    group = resource("scheduling.run.ai/v2alpha2", "PodGroup", "g", spec={"subGroups": subgroups})
    members = [
        pod(name, gpu=8, labels={KAI + "subgroup-name": name}, annotations={"pod-group-name": "g"}) for name in "abc"
    ]
    assert fits(topology("kai.scheduler"), group, members) is expected


@pytest.mark.parametrize(("tier", "most"), [(1, 2), (2, 3), (3, 4)])
def test_volcano_s_tiers(tier, most):
    assert fits(HYPER_NODES, volcano_job(most, highestTierAllowed=tier))
    assert fits(HYPER_NODES, volcano_job(most + 1, highestTierAllowed=tier)) is False


def test_volcano_s_other_forms():
    assert fits(HYPER_NODES, volcano_job(3, highestTierName="leaf")) is False
    assert fits(HYPER_NODES, volcano_job(4, mode="soft", highestTierAllowed=1))
    partitions = {"totalPartitions": 2, "partitionSize": 2, "networkTopology": {"highestTierAllowed": 1}}
    assert fits(HYPER_NODES, volcano_job(4, partitions)) is False
    assert fits(HYPER_NODES, volcano_job(2, partitions))
    annotations = {"volcano.sh/network-topology-highest-tier": "1"}
    assert fits(HYPER_NODES, deployment("d", 3, gpu=8, annotations=annotations, schedulerName="volcano")) is False
    assert fits(HYPER_NODES, deployment("d", 3, gpu=8, annotations=annotations))


def test_volcano_s_subgroups_go_by_labels():
    policy = {"name": "p", "matchLabelKeys": ["app"], "networkTopology": {"highestTierAllowed": 1}}
    group = resource("scheduling.volcano.sh/v1beta1", "PodGroup", "g", spec={"subGroupPolicy": [policy]})
    member = {"gpu": 8, "annotations": {"scheduling.k8s.io/group-name": "g"}}
    assert fits(HYPER_NODES, group, pods("a", 2, **member), pods("b", 1, **member))
    assert fits(HYPER_NODES, group, pods("a", 2, **member), pods("b", 2, **member)) is False


def test_what_is_not_known_of_hyper_nodes_is_a_caveat():
    job = volcano_job(2, highestTierAllowed=1)
    assert set(caveats(load(NODES, job))) == {"topology-missing"}
    assert set(caveats(load(NODES, HYPER_NODES, volcano_job(2, mode="hard")))) == {"gang-topology"}
    assert set(caveats(load(NODES, HYPER_NODES, hyper_node("too", 1, "n00"), job))) == {"hyper-nodes-overlap"}
    assert "hyper-nodes-of-new-nodes" in caveats(load(NODES, HYPER_NODES, job), adds_nodes=True)
    with pytest.raises(InputError, match=r"HyperNode bad: spec.members\[0\].selector.regexMatch.pattern"):
        load(hyper_node("bad", 1, {"regexMatch": {"pattern": "("}}), job).snapshot  # noqa: B018


@pytest.mark.parametrize(("tier", "survives"), [(1, False), (2, True)])
def test_a_drained_pod_comes_back_only_in_its_gang_s_domain(tier, survives):
    job = live(volcano_job(2))
    spec = {"minMember": 2, "networkTopology": {"highestTierAllowed": tier}}
    group = owned_by(job, [live(resource("scheduling.volcano.sh/v1beta1", "PodGroup", "g-uid", spec=spec))])
    member = {
        "gpu": 8,
        "labels": {"volcano.sh/task-spec": "w"},
        "annotations": {"scheduling.k8s.io/group-name": "g-uid"},
    }
    running = owned_by(job, [live(pod(f"g-w-{i}", node=f"n1{i}", **member)) for i in range(2)])
    assert podfit.drain(load(NODES, HYPER_NODES, job, group, running), "n10").conclusion is survives


def test_a_simulation_keeps_the_topology_for_later_jobs():
    def run(level):
        return podfit.simulate(load(NODES, topology("kai.scheduler")), events=[{"at": 5, "apply": kai_job(level)}])

    assert (run("block").conclusion, run("rack").conclusion) == (True, False)


def test_a_topology_that_comes_after_its_pods_is_a_caveat_of_a_simulation():
    late = [{"at": 5, "apply": kubernetes_group("p", 2, "rack")}]
    run = podfit.simulate(load(NODES, pods("p", 2, gpu=8, schedulingGroup={"podGroupName": "p"})), events=late)
    assert "gang-topology" in run.caveats["id"].to_list()


def gathered(count, layer, strategy="MustGather", name="g", groups=(), **rule):
    annotations = {
        KOORDINATOR + "name": name,
        KOORDINATOR + "min-available": str(count),
        KOORDINATOR + "groups": json.dumps(groups),
        KOORDINATOR + "network-topology-spec": json.dumps(
            {"gatherStrategy": [{"layer": layer, "strategy": strategy, **rule}]}
        ),
    }
    return pods(name, count, gpu=8, annotations=annotations)


def test_koordinator_s_gather_strategy():
    layers = [
        {"topologyLayer": "Block", "labelKey": ["block"]},
        {"topologyLayer": "NodeTopologyLayer", "parentTopologyLayer": "Block"},
    ]
    version = "scheduling.koordinator.sh/v1alpha1"
    known = resource(version, "ClusterNetworkTopology", "default", spec={"networkTopologySpec": layers})
    assert fits(known, gathered(2, "Block"))
    assert fits(known, gathered(3, "Block")) is False
    assert fits(known, gathered(3, "Block", "PreferGather"))
    assert fits(known, gathered(1, "Block"), nodes=[node("bare", gpu=8)])
    assert fits(known, gathered(2, "Block", podCountMultiple=2)) is None
    assert fits(gathered(2, "Block")) is None
    both = ["default/g", "default/h"]
    assert fits(known, gathered(2, "Block", groups=both), gathered(1, "Block", name="h", groups=both)) is False


def constraints(key):
    return {"topology": [{"key": key}]} if key else None


def kubernetes_group(name, count, key=None, parent=None):
    spec = {"schedulingPolicy": {"gang": {"minCount": count}}, "schedulingConstraints": constraints(key)}
    return resource("scheduling.k8s.io/v1beta1", "PodGroup", name, spec={**spec, "parentCompositePodGroupName": parent})


def composite(needed, key=None, **sizes):
    spec = {"schedulingPolicy": {"gang": {"minGroupCount": needed}}, "schedulingConstraints": constraints(key)}
    made = [resource("scheduling.k8s.io/v1alpha3", "CompositePodGroup", "root", spec=spec)]
    for name, count in sizes.items():
        made.append(kubernetes_group(name, count, parent="root"))
        made += pods(name, count, gpu=8, schedulingGroup={"podGroupName": name})
    return made


@pytest.mark.parametrize(("count", "expected"), [(2, True), (3, False)])
def test_kubernetes_own_groups_and_jobs(count, expected):
    members = pods("p", count, gpu=8, schedulingGroup={"podGroupName": "p"})
    assert fits(kubernetes_group("p", count, "block"), members) is expected
    scheduling = {"schedulingPolicy": {"gang": {}}, "schedulingConstraints": constraints("block")}
    job = resource(
        "batch/v1", "Job", "j", spec={"parallelism": count, "template": template(gpu=8), "scheduling": scheduling}
    )
    assert fits(job) is expected
    assert fits(composite(2, "block", p=1, q=count - 1)) is expected


def test_a_composite_group_starts_its_gangs_together():
    assert podfit.place(load(NODES, composite(2, p=2, q=3))).value == 0
    assert podfit.place(load(NODES, composite(1, p=2, q=3))).value == 3
    assert fits(composite(2, p=1, q=1, r=1)) is None
    assert fits(composite(2, p=1, q=1)[1:]) is None


def test_a_level_that_kai_prefers_keeps_pods_off_nodes_outside_its_topology():
    job = kai_job("rack", strength="preferred")
    assert fits(topology("kai.scheduler"), job, nodes=[NODES[0], NODES[3]]) is True
    assert fits(topology("kai.scheduler"), job, nodes=[NODES[0], node("bare", gpu=8, labels={"rack": "r0"})]) is False


def test_kai_counts_unequal_pods_as_the_largest():
    job = kai_job("rack", strength="preferred")
    job["spec"]["pytorchReplicaSpecs"]["Master"] = {"template": template(gpu=1, schedulerName="kai-scheduler")}
    assert fits(topology("kai.scheduler"), job) is None
    job["spec"]["pytorchReplicaSpecs"]["Master"] = {"template": template(cpu=1, schedulerName="kai-scheduler")}
    assert fits(topology("kai.scheduler"), job) is True


def test_largest_gang_and_fragmentation_look_at_the_tiers_of_hyper_nodes():
    cluster = load(NODES, HYPER_NODES)
    gang = podfit.largest_gang(cluster, deterministic=True)
    assert gang.domains.select("level", "domain", "workers", "bound").rows() == [
        ("leaf", "s2", 2, 2),
        ("leaf", "s0", 1, 1),
        ("leaf", "s1", 1, 1),
        ("tier-2", "spine", 3, 3),
        ("tier-2", "s0", 1, 1),
    ]
    assert podfit.largest_gang(cluster, level="2", deterministic=True).workers == 3
    assert podfit.fragmentation(cluster, sizes=[16, 24]).sizes["fit"].to_list() == [1, 0]
    assert podfit.fragmentation(cluster, sizes=[16, 24], level="tier-2").sizes["fit"].to_list() == [1, 1]
    with pytest.raises(InputError, match="tier-2, leaf"):
        podfit.largest_gang(cluster, level="spine")


def test_a_missing_hyper_node_leaves_the_largest_gang_without_a_bound():
    gang = podfit.largest_gang(load(NODES, HYPER_NODES[:2], HYPER_NODES[3]), level="2", deterministic=True)
    assert (gang.workers, gang.bound) == (1, None)
