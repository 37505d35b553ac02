"""Disks and `nodeName` hold pods in place, whichever question is asked."""

import pytest

import podfit
from podfit import load
from podfit.solver.sequential.uncontended import has_ample_room
from tests import builders as b
from tests.builders import HOST, ZONE, caveat_ids

NODES = b.node("a1", zone="a"), b.node("a2", zone="a"), b.node("b1", zone="b")
LOCAL = b.storage_class("local", "kubernetes.io/no-provisioner")
EBS = b.storage_class("disk", "ebs.csi.aws.com")
QUICK = {"deterministic": True, "time_limit": 1}


def database(storage_class="disk", replicas=1, name="db", size="1Gi", access="ReadWriteOnce", **fields):
    made = b.stateful_set(name, replicas, **fields)
    spec = b.claim("data", storage_class, access=access, size=size)["spec"]
    made["spec"]["volumeClaimTemplates"] = [{"metadata": {"name": "data"}, "spec": spec}]
    return made


def local_volume(name, node, size="1Gi", **more):
    return b.free_volume(name, "local", size, within={HOST: [node]}, **more)


def placed(*objects, **options):
    answer = podfit.place(load(*objects), **QUICK, **options)
    return answer.fits, sorted(answer.placements["node"])


def csi_node(node, *keys):
    drivers = [{"name": "disk.csi.test", "nodeID": node, "topologyKeys": keys}]
    return b.resource("storage.k8s.io/v1", "CSINode", node, spec={"drivers": drivers})


def sibling(within=None):
    volume, _ = b.bound_claim("other", within=within)
    volume["spec"]["storageClassName"] = "disk"
    return volume


@pytest.mark.parametrize(
    ("objects", "reach"),
    [
        ([EBS, database()], "zone"),
        ([b.storage_class("disk", "kubernetes.io/gce-pd"), database()], "zone"),
        ([b.storage_class("disk", "rancher.io/local-path"), database()], "node"),
        ([b.storage_class("disk", "topolvm.io"), database()], "node"),
        ([b.storage_class("disk", "efs.csi.aws.com"), database()], "anywhere"),
        ([b.storage_class("disk", "driver.longhorn.io"), database()], "anywhere"),
        (
            [EBS | {"provisioner": "disk.csi.azure.com", "parameters": {"skuName": "Premium_ZRS"}}, database()],
            "anywhere",
        ),
        ([b.storage_class("disk"), csi_node("a1", "topology.test/zone"), database()], "zone"),
        ([b.storage_class("disk"), csi_node("a1", "topology.test/node"), database()], "node"),
        ([b.storage_class("disk"), sibling(within={HOST: ["b1"]}), database()], "node"),
        ([b.storage_class("disk"), sibling(), database()], "anywhere"),
        ([database(None)], "zone"),
        ([database("gp3")], "zone"),
        ([database("local-path")], "node"),
        ([database("nfs-client")], "anywhere"),
        ([database("shared", access="ReadWriteMany")], "anywhere"),
        ([LOCAL, local_volume("one", "a1"), local_volume("two", "a2"), database("local")], "node"),
    ],
)
def test_a_disk_stays_where_it_was_made(objects, reach):
    bound = load(NODES, objects).bind({"db-0": "a1"})
    assert podfit.place(bound.remove_nodes("a1"), **QUICK).fits is (reach != "node")
    assert podfit.place(bound.remove_nodes("a1", "a2"), **QUICK).fits is (reach == "anywhere")


def test_drain_ties_the_disks_of_the_pods_that_it_places_first():
    cluster = load(NODES, b.node("b2", zone="b"), EBS, database())
    assert podfit.drain(cluster, each=ZONE, **QUICK).survives is False
    assert podfit.drain(cluster, each=HOST, **QUICK).survives is True


def test_no_fleet_survives_the_zone_of_a_disk():
    catalog = [{"name": "m", "cpu": 4, "memory": "16Gi", "price": 1}]
    cluster = load(EBS, database(), zones=["a", "b"])
    assert podfit.size(cluster, catalog, survive="zone", **QUICK).to_dict()["survives"] is False


def test_consolidation_keeps_a_node_in_the_zone_of_each_disk():
    cluster = load(NODES, EBS, database(replicas=2)).bind({"db-0": "a1", "db-1": "b1"})
    assert len(podfit.consolidate(cluster, **QUICK).removable) == 1


def test_a_disk_outlives_its_pod():
    cluster = load(NODES, EBS, database()).bind({"db-0": "b1"}).scale("db", 0).scale("db", 1)
    assert not podfit.place(cluster.remove_nodes("b1"), **QUICK).fits


def test_an_ephemeral_volume_ties_no_replacement_down():
    scratch = {"name": "tmp", "ephemeral": {"volumeClaimTemplate": {"spec": b.claim("tmp", "disk")["spec"]}}}
    cluster = load(NODES, EBS, b.deployment("web", volumes=[scratch]), b.bound_claim("web-0-tmp", within={ZONE: ["b"]}))
    assert podfit.place(cluster, **QUICK).placements["node"].to_list() == ["b1"]
    assert podfit.place(cluster.bind({"web-0": "b1"}).remove_nodes("b1"), **QUICK).fits


def test_a_simulated_disk_stays_in_its_zone():
    def hosts(storage_class):
        objects = [b.node("a1", zone="a"), storage_class, database()]
        events = [{"at": 5, "apply": b.node("b1", zone="b")}, {"at": 10, "delete": "node/a1"}]
        return podfit.simulate(load(objects), events=events).pods["node"].to_list()

    assert hosts(EBS) == ["a1", None]
    assert hosts(b.storage_class("disk", "efs.csi.aws.com")) == ["a1", "b1"]


def test_a_simulated_volume_is_not_free_once_its_pod_has_ended():
    objects = [NODES, LOCAL, local_volume("one", "a1"), b.claim("x", "local"), b.claim("y", "local")]
    events = [{"at": 5, "delete": "pod/first"}, {"at": 10, "apply": b.pod("second", claims=["y"])}]
    run = podfit.simulate(load(objects, b.pod("first", claims=["x"])), events=events)
    assert run.pods["node"].to_list() == ["a1", None]


@pytest.mark.parametrize("disk", [b.bound_claim("data"), [EBS, b.claim("data", "disk")], [b.claim("data", None)]])
def test_pods_that_share_a_disk_share_a_node(disk):
    nodes = b.node("a", cpu=4), b.node("b", cpu=4)
    fits, hosts = placed(nodes, disk, b.deployment("web", 2, cpu=2, claims=["data"]))
    assert (fits, len(set(hosts))) == (True, 1)
    assert placed(nodes, disk, b.deployment("web", 2, cpu=3, claims=["data"]))[0] is False


@pytest.mark.parametrize(
    "share",
    [
        b.bound_claim("data", access="ReadWriteMany"),
        b.bound_claim("data", driver="efs.csi.aws.com"),
        [*b.bound_claim("data"), b.csi_driver(attachRequired=False)],
    ],
)
def test_a_volume_that_is_not_attached_to_one_node_serves_many(share):
    assert placed(b.node("a", cpu=4), b.node("b", cpu=4), share, b.deployment("web", 2, cpu=3, claims=["data"]))[0]


CURE = "required pod affinity to each other on kubernetes.io/hostname"
WITH_WEB = {"labelSelector": {"matchLabels": {"app": "web"}}, "topologyKey": HOST}
TOGETHER = {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [WITH_WEB]}}


def sharers(replicas=2, cpu=1, **fields):
    return b.deployment("web", replicas, cpu=cpu, claims=["data"], **fields)


@pytest.mark.parametrize(
    ("objects", "starts"),
    [
        ([NODES, b.bound_claim("data"), sharers()], False),
        ([NODES[:2], EBS, b.claim("data", "disk"), sharers()], False),
        ([NODES, b.bound_claim("data"), sharers(affinity=TOGETHER)], True),
        ([NODES, b.bound_claim("data", within={ZONE: ["b"]}), sharers()], True),
        ([NODES[1:], EBS, b.claim("data", "disk"), sharers()], True),
        ([NODES, b.storage_class("disk", "rancher.io/local-path"), b.claim("data", "disk"), sharers()], True),
    ],
)
def test_the_scheduler_keeps_the_pods_of_a_disk_together_only_if_a_filter_makes_it(objects, starts):
    cluster = load(objects)
    answer = podfit.place(cluster, **QUICK)
    assert (answer.fits, answer.proved_yes, answer.kube_placed) == (True, starts, 2 if starts else 1)
    under_kube = podfit.place(cluster, policy="kube", **QUICK)
    assert under_kube.fits is starts
    assert starts or CURE in under_kube.unplaced["message"][0]
    assert podfit.explain(cluster.bind(answer.placements[:1]), answer.placements["pod"][1]).proved_yes is starts
    assert podfit.simulate(cluster).proved_yes is starts
    assert podfit.simulate(cluster, policy="optimal").proved_yes


@pytest.mark.parametrize("fields", [{}, {"affinity": TOGETHER}])
def test_every_question_knows_that_the_scheduler_may_part_a_pod_from_its_disk(fields):
    held = bool(fields)
    cluster = load(NODES, b.bound_claim("data"), sharers(**fields))
    running = cluster.bind({"web-0": "a1", "web-1": "a1"})
    drained = podfit.drain(running, "a1", **QUICK)
    assert drained.survives is held
    assert held or CURE in " ".join(str(drained).split())
    room = podfit.headroom(running, b.pod("more", cpu=1, claims=["data"], **fields), **QUICK)
    assert (room.copies > 0, room.proved_yes) == (True, held)
    catalog = [{"name": "m", "cpu": 4, "memory": "16Gi", "price": 1}]
    assert podfit.size(cluster, catalog, **QUICK).proved_yes is held


def test_consolidation_does_not_count_on_the_scheduler_to_keep_a_disks_pods_together():
    def answer(**fields):
        pinned = b.pod("one", node="b"), b.pod("two", node="c")
        cluster = load(b.node("a"), b.node("b"), b.node("c"), pinned, b.bound_claim("data"), sharers(**fields))
        return podfit.consolidate(cluster, **QUICK)

    assert answer(affinity=TOGETHER).unplaced.is_empty()
    assert "no node was found for 1 pending pod" in answer().verdict


def test_a_better_score_does_not_hold_a_pod_to_its_disk():
    cluster = load(b.node("large", cpu=64), b.node("small", cpu=1), b.bound_claim("data"))
    cluster = cluster.add(b.pods("p", 2, cpu=1, claims=["data"]))
    run = podfit.simulate(cluster)
    assert (run.pods["node"].to_list(), run.proved_yes) == (["large", "large"], False)
    assert "only by luck" in " ".join(str(run).split())
    assert not podfit.place(cluster, **QUICK).proved_yes


def test_a_pod_that_was_bound_away_from_its_disk_gets_no_second_attempt():
    filler = b.pod("filler", cpu=4, nodeSelector={HOST: "b"})
    holder = b.pod("holder", node="a", claims=["data"])
    objects = b.node("a", cpu=4), b.node("b", cpu=4), b.bound_claim("data"), holder, sharers(1), filler
    assert podfit.place(load(objects), policy="kube", **QUICK).fits is False


def test_ample_room_does_not_bring_a_pod_to_its_disk():
    cluster = load(NODES, b.bound_claim("data"), b.pod("holder", node="a2", claims=["data"]), sharers(1))
    assert not has_ample_room(podfit.place(cluster, **QUICK).prepared.problem)


def test_displaced_pods_take_their_disk_along_together():
    def survives(spare_cpu):
        nodes = b.node("a", cpu=4), b.node("b", cpu=spare_cpu), b.node("c", cpu=spare_cpu)
        cluster = load(nodes, b.bound_claim("data"), sharers(cpu=2, affinity=TOGETHER))
        return podfit.drain(cluster.bind({"web-0": "a", "web-1": "a"}), "a", **QUICK).survives

    assert survives(4) is True
    assert survives(3) is False


@pytest.mark.parametrize(("strategy", "finishes"), [("RollingUpdate", False), ("Recreate", True)])
def test_a_new_pod_that_is_sent_to_another_node_waits_for_the_old_ones_disk(strategy, finishes):
    def web(cpu):
        made = b.deployment("web", cpu=cpu, claims=["data"])
        made["spec"]["strategy"] = {"type": strategy}
        return made

    cluster = load(NODES, b.bound_claim("data"), web(1)).bind({"web-0": "a1"})
    answer = podfit.rollout(cluster, apply=web(2), **QUICK)
    assert answer.finishes is finishes
    assert finishes or "attached to another node" in str(answer)


def test_a_terminating_pod_does_not_keep_its_disk():
    old = b.pod("old", cpu=3, node="a", claims=["data"], terminating=True)
    nodes = b.node("a", cpu=4), b.node("b", cpu=4)
    assert placed(nodes, b.bound_claim("data"), old, b.pod("new", cpu=3, claims=["data"])) == (True, ["b"])


@pytest.mark.parametrize(
    ("source", "count"),
    [
        ({"awsElasticBlockStore": {"volumeID": "v", "readOnly": True}}, 1),
        ({"gcePersistentDisk": {"pdName": "d"}}, 1),
        ({"gcePersistentDisk": {"pdName": "d", "readOnly": True}}, 3),
        ({"iscsi": {"iqn": "q"}}, 2),
        ({"rbd": {"monitors": ["m", "n"], "image": "i"}}, 2),
        ({"rbd": {"monitors": ["m"], "image": "i", "readOnly": True}}, 3),
    ],
)
def test_pods_that_write_to_an_inline_disk_conflict(source, count):
    fits, hosts = placed(NODES[:2], b.pods("p", 3, volumes=[{"name": "v", **source}]))
    assert (fits, len(hosts)) == (count == 3, count)


def test_a_volume_that_names_a_claim_is_kept_for_it():
    reserved = local_volume("one", "a2", claimRef={"namespace": "default", "name": "data"})
    objects = LOCAL, reserved, local_volume("two", "b1"), b.claim("data", "local")
    assert placed(NODES, objects, b.pod("p", claims=["data"])) == (True, ["a2"])


def test_each_local_volume_serves_one_claim():
    volumes = local_volume("small", "a1"), local_volume("large", "a1", "9Gi"), local_volume("other", "b1")
    large = database("local", name="large", size="5Gi")
    assert placed(NODES, LOCAL, volumes, database("local", 2), large) == (True, ["a1", "a1", "b1"])
    assert placed(NODES, LOCAL, volumes, database("local", 3), large)[0] is False
    assert podfit.headroom(load(NODES, LOCAL, volumes), database("local"), **QUICK).copies == 3
    applied = podfit.place(load(NODES, LOCAL, volumes, database("local", 2)), **QUICK).apply()
    assert podfit.headroom(applied, database("local", name="more"), **QUICK).copies == 1


def test_the_pods_of_local_claims_share_a_signature():
    pods = [[b.claim(f"c{index}", "local"), b.pod(f"p{index}", claims=[f"c{index}"])] for index in range(3)]
    answer = podfit.place(load(NODES, LOCAL, local_volume("one", "a1"), pods), **QUICK)
    assert len(answer.prepared.encoding.signatures) == 1


@pytest.mark.parametrize("within", [None, {ZONE: ["a"]}])
@pytest.mark.parametrize("storage_class", [[LOCAL], []])
def test_a_volume_that_several_nodes_reach_serves_one_claim(within, storage_class):
    volumes = [b.free_volume(name, "local", within=within) for name in ("one", "two")]
    assert placed(NODES, storage_class, volumes, database("local", 2))[0] is True
    assert placed(NODES, storage_class, volumes, database("local", 3))[0] is False


def test_claims_that_could_take_each_others_volumes_have_a_caveat():
    volumes = local_volume("ssd", "a1", labels={"disk": "ssd"}), local_volume("hdd", "a1", "2Gi")
    claims = b.claim("any", "local"), b.claim("fast", "local", selector={"matchLabels": {"disk": "ssd"}})
    cluster = load(NODES, LOCAL, volumes, claims, b.pod("p", claims=["any"]), b.pod("q", claims=["fast"]))
    assert caveat_ids(podfit.place(cluster, **QUICK)) == {"volume-choice"}


@pytest.mark.parametrize("within", [{HOST: "a1"}, {ZONE: "a"}])
def test_new_volumes_use_up_the_published_space(within):
    storage = b.storage_class("disk"), b.storage_capacity("space", "disk", within, capacity="10Gi")
    assert placed(NODES, storage, database(replicas=2, size="5Gi"))[0] is True
    assert placed(NODES, storage, database(replicas=3, size="5Gi"))[0] is False
    assert placed(NODES, storage, database(size="6Gi"), database(name="log", size="4Gi"))[0] is True
    too_much = database(size="6Gi"), database(name="log", size="5Gi")
    assert placed(NODES, storage, too_much, policy="kube")[0] is False
    assert placed(NODES, storage, b.csi_driver(), database(size="50Gi"))[0] is True
    applied = podfit.place(load(NODES, storage, database(size="6Gi")), **QUICK).apply()
    assert podfit.place(applied, **QUICK).fits
    assert podfit.place(applied.add(database(name="log", size="5Gi")), **QUICK).fits is False


@pytest.mark.parametrize(("size", "found"), [("4Gi", set()), ("6Gi", {"volume-choice"})])
def test_two_classes_of_one_driver_may_publish_the_same_space(size, found):
    storage = [(b.storage_class(each), b.storage_capacity(each, each, {}, capacity="10Gi")) for each in ("xfs", "ext4")]
    cluster = load(NODES, storage, database("xfs", size="6Gi"), database("ext4", name="log", size=size))
    assert caveat_ids(podfit.place(cluster, **QUICK)) == found


def test_no_volume_is_larger_than_the_driver_allows():
    space = b.storage_capacity("space", "disk", {}, capacity="10Gi", maximumVolumeSize="2Gi")
    answer = podfit.place(load(NODES, b.storage_class("disk"), space, database(size="3Gi")), **QUICK)
    assert "3 node(s) did not have enough free storage" in answer.unplaced["message"][0]


def test_size_does_not_prove_that_new_nodes_lack_local_disks():
    cluster = load(NODES, LOCAL, local_volume("one", "a1"), database("local", 2))
    answer = podfit.size(cluster, [{"name": "m", "cpu": 4, "memory": "16Gi", "price": 1}], **QUICK)
    assert caveat_ids(answer) == {"storage-of-new-nodes"}


@pytest.mark.parametrize(
    ("host", "fields", "fits"),
    [
        ({}, {}, True),
        ({"unschedulable": True}, {}, True),
        ({"taints": [b.taint("pool", effect="NoSchedule")]}, {}, True),
        (
            {},
            {
                "affinity": {
                    "podAntiAffinity": {
                        "requiredDuringSchedulingIgnoredDuringExecution": [{"labelSelector": {}, "topologyKey": HOST}]
                    }
                }
            },
            True,
        ),
        ({"cpu": 3}, {}, False),
        ({"taints": [b.taint("pool", effect="NoExecute")]}, {}, False),
        ({}, {"nodeSelector": {"disk": "ssd"}}, False),
        ({}, {"nodeName": "gone"}, False),
    ],
)
def test_the_kubelet_judges_a_pod_that_names_its_node(host, fields, fits):
    objects = b.node("a", **{"cpu": 4} | host), b.node("b"), b.deployment("web", 2, cpu=2, **{"nodeName": "a"} | fields)
    answer = podfit.place(load(objects), **QUICK)
    assert answer.fits is fits
    assert set(answer.placements["node"]) <= {"a"}
    assert podfit.simulate(load(objects)).proved_yes is fits


def test_the_replacement_of_a_pinned_pod_is_pinned():
    applied = podfit.place(load(NODES, b.deployment("web", nodeName="a1")), **QUICK).apply()
    assert podfit.drain(applied, "a1", **QUICK).survives is False
    assert podfit.place(applied.remove_nodes("a1"), **QUICK).fits is False
    assert "a1" not in podfit.consolidate(applied.add(b.pod("bare", node="b1")), **QUICK).removable


def test_a_dumped_pod_is_pinned_by_the_template_of_its_owner():
    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web", "controller": True}
    running = b.live(b.pod("web-x", node="a1", labels={"app": "web"}))
    running["metadata"]["ownerReferences"] = [owner]
    cluster = load(NODES, b.live(b.replica_set("web", nodeName="a1")), running)
    assert podfit.drain(cluster, "a1", **QUICK).to_dict()["survives"] is False


def test_a_daemon_set_that_names_a_node_runs_there_alone():
    assert placed(NODES, b.daemon_set("agent", nodeName="a2")) == (True, ["a2"])


def test_a_pinned_pod_never_gets_a_volume_that_waits_for_the_scheduler():
    assert placed(NODES, EBS, database(nodeName="a1")) == (False, [])
    users = b.deployment("pinned", nodeName="a1", claims=["data"]), b.pod("scheduled", claims=["data"])
    assert placed(NODES, EBS, b.claim("data", "disk"), users) == (True, ["a1", "a1"])


def test_a_table_pins_new_pods_with_node_name_and_lists_running_ones_with_node():
    def cluster(**row):
        return load(b.node("a", cpu=4), b.node("b"), pods={"name": "web", "cpu": 2, "memory": "1Gi", **row})

    assert podfit.drain(cluster(nodeName="a", replicas=2), "a", **QUICK).survives is False
    assert podfit.drain(cluster(node="a", replicas=2), "a", **QUICK).survives is True
    assert podfit.place(cluster(nodeName="a", replicas=3), **QUICK).fits is False
    overfull = cluster(node="a", replicas=3)
    assert overfull.pods["node"].to_list() == ["a", "a", None]
    assert podfit.place(overfull, **QUICK).fits is False
