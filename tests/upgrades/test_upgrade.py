import numpy as np
import pytest

import podfit
from podfit.encoding.bindings import Bindings
from podfit.encoding.errors import InputError
from podfit.solver.budget import Budget
from podfit.solver.prepared import Prepared
from podfit.solver.upgrades import search
from podfit.solver.upgrades.rehearsal import UpgradeRehearsal
from podfit.solver.upgrades.replacements import like_for_like
from podfit.solver.upgrades.self_contained import self_contained_nodes
from podfit.solver.upgrades.upgraded_cluster import PlannedWave, UpgradedCluster, UpgradeTerms
from tests import builders as build
from tests.builders import HOST, ZONE, unready
from tests.upgrades.checker import Cluster
from tests.upgrades.helpers import blockers, running, upgrade

NODES = build.nodes("n", 4)
EVERY = [f"n-{index}" for index in range(4)]
FULL = [*NODES, *running("web", EVERY, 3)]
CONTROL_PLANE = {"node-role.kubernetes.io/control-plane": ""}


def figures(answer):
    return answer.finishes, answer.surge, answer.waves, answer.status


def job(name, hosts, cpu, retries):
    spec = {"parallelism": len(hosts), "backoffLimit": retries, "template": build.template(cpu, labels={"app": name})}
    return [build.live(build.resource("batch/v1", "Job", name, spec=spec)), *running(name, hosts, cpu, kind="Job")]


def test_spare_room_needs_no_surge():
    answer = upgrade(NODES, running("web", EVERY, 2))
    assert figures(answer) == (True, 0, 2, "optimal")
    assert (answer.trials, answer.failed_trials) == (200, 0)
    assert [(len(each.gone), len(each.new_nodes), len(each.drained)) for each in answer.runbook().waves] == [
        (0, 0, 2),
        (2, 2, 2),
        (2, 2, 0),
    ]


@pytest.mark.parametrize(("cap", "surge", "waves"), [(None, 1, 4), (2, 2, 2), ("50%", 2, 2), ("26%", 2, 2), (9, 4, 1)])
def test_a_cap_on_the_surge_buys_fewer_waves(cap, surge, waves):
    answer = upgrade(FULL, max_surge=cap, time_limit=2)
    assert (answer.finishes, answer.surge, answer.waves, answer.least_surge) == (True, surge, waves, 1)


def test_one_node_at_a_time_is_proved_and_moves_no_pod_twice():
    answer = upgrade(NODES, running("web", EVERY * 2, 1), max_unavailable=0)
    assert figures(answer) == (True, 1, 4, "optimal")
    assert (answer.trials, answer.evictions) == (0, 8)


def test_a_zonal_disk_needs_a_surge_node_in_its_zone():
    objects = [
        [build.node("a", zone="a"), build.node("b1", zone="b"), build.node("b2", zone="b")],
        build.bound_claim("data", within={ZONE: ["a"]}),
        running("db", ["a"], 1, claims=["data"]),
    ]
    answer = upgrade(objects)
    assert (answer.surge, answer.surge_bound) == (1, 1)
    wave = next(each for each in answer.runbook().waves if "a" in each.drained)
    assert "a" in [node.labels[ZONE] for node in wave.new_nodes]
    capped = upgrade(objects, max_surge=0)
    assert (capped.finishes, blockers(capped)) == (False, [("db-0", "surge", True)])
    assert capped.blockers["cure"][0].endswith("--max-surge 1")


def test_replicas_that_need_a_node_each_need_a_surge():
    answer = upgrade(NODES, running("web", EVERY, "100m", affinity=build.anti_affinity("web")))
    assert figures(answer) == (True, 1, 4, "optimal")


def test_a_budget_that_allows_nothing_blocks_and_its_cure_works():
    objects = [NODES, build.replica_set("db", cpu=1), running("db", ["n-0"], 1)]
    answer = upgrade(objects, build.disruption_budget("db", minAvailable=1))
    assert (answer.finishes, answer.surge, blockers(answer)) == (False, None, [("db-0", "eviction_refused", True)])
    assert "maxUnavailable: 1" in answer.blockers["cure"][0]
    with pytest.raises(InputError, match="no plan"):
        answer.runbook()
    assert upgrade(objects, build.disruption_budget("db", maxUnavailable=1)).finishes
    assert upgrade(objects, build.disruption_budget("db", minAvailable=1), node="n-1").finishes


def test_a_budget_that_waits_for_a_pending_pod_is_freed_by_a_surge_node():
    nodes = [build.node("a"), build.node("b", taints=[build.taint("own")]), build.node("c", 2)]
    db = running("db", ["a", None], 3, tolerations=[build.toleration("own")], affinity=build.anti_affinity("db"))
    others = running("other", ["b"], 2, tolerations=[build.toleration("own")])
    answer = upgrade(nodes, db, others, build.disruption_budget("db", minAvailable=1), time_limit=3)
    assert answer.finishes
    assert upgrade(nodes, db, others, build.disruption_budget("db", minAvailable=2)).finishes is False


def test_a_budget_that_an_unready_pod_holds_is_a_no_as_for_a_drain_unless_the_pod_is_assumed_to_recover():
    first, second = running("web", ["n-0", "n-1"], 1)
    objects = [NODES, first, unready(second), build.disruption_budget("web", minAvailable=1)]
    blocked = upgrade(objects)
    assert (blocked.finishes, blockers(blocked)) == (False, [("web-0", "eviction_refused", True)])
    assert blocked.blockers["cure"][0].startswith("get default/web-1 ready, or evict it first with --assume")
    assert podfit.drain(podfit.load(objects), "n-0").survives is False
    answer = upgrade(objects, assume="unready-pods")
    opening = answer.runbook().waves[0]
    assert (answer.finishes, opening.drained, [each.pod for each in opening.evictions]) == (True, (), ["default/web-1"])


@pytest.mark.parametrize(
    ("objects", "blocker"),
    [
        (build.pod("x-0", 1, node="n-0"), ("x-0", "ownerless", False)),
        (running("x", ["n-0"], 1, nodeSelector={HOST: "n-0"}), ("x-0", "fits_no_node", True)),
        (
            running("x", ["n-0"], 1, affinity=build.node_affinity(HOST, "In", "n-0", "n-1")),
            ("x-0", "fits_no_node", True),
        ),
        ([build.replica_set("x", cpu=1, nodeName="n-0"), running("x", ["n-0"], 1)], ("x-0", "node_name", True)),
        (
            [build.bound_claim("data", within={HOST: ["n-0"]}), running("x", ["n-0"], 1, claims=["data"])],
            ("x-0", "local_volume", False),
        ),
        (job("x", ["n-0"], 1, retries=0), ("x-0", "not_replaced", False)),
    ],
)
def test_a_pod_that_cannot_leave_blocks_until_it_is_given_up(objects, blocker):
    answer = upgrade(NODES, objects)
    assert (answer.finishes, blockers(answer)) == (False, [blocker])
    accepted = upgrade(NODES, objects, accept=answer.blockers["workload"][0])
    assert accepted.finishes
    assert [each.returns for wave in accepted.runbook().waves for each in wave.evictions] == [False]


def test_a_pod_that_is_given_up_never_gives_its_disruption_back():
    pods = build.pods("x", 3, 1, node="n-0")
    answer = upgrade(NODES, pods, build.disruption_budget("x", minAvailable=2), accept=["x-0", "x-1", "x-2"])
    assert answer.finishes is False


def test_a_job_with_one_retry_moves_once():
    answer = upgrade(NODES, job("train", ["n-0"], 1, retries=1), running("web", EVERY, 2))
    waves = answer.runbook().waves
    moved_in = next(number for number, wave in enumerate(waves) if "n-0" in wave.drained)
    assert answer.finishes
    assert not any(each.kind == "Job" for wave in waves[moved_in + 1 :] for each in wave.later_evictions)


def test_a_drained_node_remains_a_spread_domain_until_it_is_deleted():
    def answer(**policy):
        pods = running("web", ["n-0", "n-1"] * 2, 1, spread=build.spread("web", HOST, **policy))
        return upgrade(NODES[:2], pods, time_limit=4)

    stuck = answer()
    assert stuck.finishes is None
    assert [(kind, checked) for _, kind, checked in blockers(stuck)] == [("stranded", True)]
    assert "nodeTaintsPolicy: Honor" in stuck.blockers["cure"][0]
    assert answer(nodeTaintsPolicy="Honor").finishes


@pytest.mark.slow
def test_a_pending_pod_that_would_take_the_surge_node_gets_a_node_of_its_own_first():
    answer = upgrade(FULL, build.deployment("waits", 1, cpu=3), time_limit=2)
    opening = answer.runbook().waves[0]
    assert (answer.finishes, answer.surge, len(answer.added_nodes)) == (True, 1, 1)
    assert (len(opening.new_nodes), len(opening.admitted), opening.drained) == (1, 1, ())
    assert "First add 1 node" in answer.verdict
    assert not any("Left out" in each for each in answer.warnings)
    assert answer.apply().pods["status"].to_list() == ["bound"] * 5


def test_a_pending_pod_that_fits_no_new_node_gets_none():
    answer = upgrade(FULL, running("waits", [None], 30), time_limit=2)
    assert (answer.finishes, len(answer.added_nodes)) == (True, 0)


def test_no_node_is_added_for_a_pending_pod_that_does_no_harm():
    answer = upgrade(NODES, running("web", EVERY, 1), running("waits", [None], "3500m"), time_limit=1)
    assert (answer.finishes, len(answer.added_nodes)) == (True, 0)


def test_the_default_plan_has_a_tenth_of_the_nodes_as_surge_and_others_stand_beside_it():
    hosts = [f"n-{index}" for index in range(20)]
    answer = upgrade(build.nodes("n", 20), running("web", hosts, 3), time_limit=0.5)
    assert (answer.surge, answer.waves, answer.least_surge, answer.value) == (2, 10, 1, 1)
    assert answer.trade_offs.select("surge", "waves", "chosen").rows() == [
        (1, 20, False),
        (2, 10, True),
        (5, 4, False),
        (10, 2, False),
    ]


def test_the_replacement_of_an_unready_placeholder_is_awaited_if_a_budget_needs_it():
    first, second = running("web", ["n-0", "n-1"], 1, priority=-1)
    budget = build.disruption_budget("web", minAvailable=1)
    answer = upgrade(NODES, first, unready(second), budget, assume="unready-pods", time_limit=1)
    assert [each.returns for each in answer.runbook().waves[0].evictions] == [True]


def test_a_stateful_set_that_waits_for_an_unready_pod_is_a_no():
    first, second = build.owned_by(build.stateful_set("db"), [build.pod(f"db-{n}", node=f"n-{n}") for n in (0, 1)])
    objects = [NODES, build.stateful_set("db", 2), unready(first), second]
    assert blockers(upgrade(objects)) == [("db-1", "not_replaced", False)]
    assert upgrade(objects).finishes is False
    assert upgrade(objects, assume="unready-pods", time_limit=1).finishes


def test_a_pending_placeholder_gives_way():
    assert upgrade(FULL, running("spare", [None], 3, priority=-1), time_limit=1).surge == 1


def test_a_pod_that_starts_on_an_old_node_may_be_held_there_by_its_budget():
    """`late` waits for a `web` in zone y. That is where `web` goes if its own zone has no node left."""
    nodes = [build.node("a", zone="x"), build.node("b", zone="y")]
    late = running("late", [None], 1, nodeSelector={ZONE: "y"}, affinity=build.affinity("web", ZONE))
    cluster = podfit.load(nodes, running("web", ["a"], 1), late, build.disruption_budget("late", minAvailable=1))
    terms = UpgradeTerms(np.arange(2), like_for_like(cluster.snapshot, np.arange(2)))
    rehearsal = UpgradeRehearsal(UpgradedCluster(Prepared(cluster.snapshot), Bindings(), terms), 4, [0])
    ended = rehearsal.through([PlannedWave((), (0,)), PlannedWave((1,), (1,))], Budget(9, deterministic=True))
    assert ended.failed == 4
    assert "the budget default/late holds it" in ended.blocker.reason


def test_pods_that_were_pending_or_have_moved_are_evicted_by_workload():
    answer = upgrade(NODES, build.deployment("new", 2, cpu=1), running("web", EVERY, 1), time_limit=2)
    first, second, _ = answer.runbook().waves
    assert {each.pod for wave in (first, second) for each in wave.evictions} == {f"default/web-{n}" for n in range(4)}
    assert [each.workload for each in first.later_evictions] == ["default/new"]
    assert {each.workload for each in second.later_evictions} == {"default/new", "default/web"}


def test_a_large_cluster_has_trials_only_for_the_nodes_that_are_not_proved(monkeypatch):
    monkeypatch.setattr(search, "MANY_PODS", 1)
    monkeypatch.setattr(search.UpgradeSearch, "_search", lambda *_: None)
    nodes = [build.node(f"n-{index}", 5, zone="xy"[index % 2]) for index in range(4)]
    skewed = running("skewed", ["n-0", "n-0"], 1, spread=build.spread("skewed", ZONE))
    objects = [*nodes, *skewed, *running("web", EVERY, 3)]
    answer = upgrade(objects)
    waves = answer.runbook().waves
    assert (answer.finishes, answer.waves, answer.trials > 0) == (True, 4, True)
    assert (waves[0].drained, waves[0].cordoned, len(waves[1].cordoned)) == (("n-0",), (), 2)
    assert Cluster(objects).carry_out(answer.runbook()) == 1


def test_daemon_set_pods_take_their_room_on_the_new_nodes():
    agent = build.daemon_set("agent", cpu=2, nodeSelector={"pool": "a"})
    nodes = build.nodes("n", 2, labels={"pool": "a"})
    answer = upgrade(nodes, agent, running("web", ["n-0"], 3), running("small", ["n-1"], 1))
    assert (answer.finishes, blockers(answer)) == (False, [("web-0", "fits_no_node", False)])


def test_replacements_keep_labels_and_taints_and_are_not_cordoned():
    node = build.node("a", zone="z", labels={"pool": "gpu"}, taints=[build.taint("gpu")], unschedulable=True)
    (new,) = upgrade(node, running("x", ["a"], 1, tolerations=[build.toleration("gpu")])).runbook().waves[0].new_nodes
    assert (new.labels["pool"], new.labels[ZONE], new.labels[HOST]) == ("gpu", "z", new.name)
    assert ([each.key for each in new.taints], new.unschedulable) == (["gpu"], False)


def test_control_plane_nodes_stay_unless_asked_for_and_then_go_one_at_a_time():
    objects = [build.nodes("cp", 3, labels=CONTROL_PLANE), FULL]
    assert upgrade(objects).nodes["node"].to_list() == EVERY
    answer = upgrade(objects, selector="node-role.kubernetes.io/control-plane", max_surge=3)
    assert (answer.surge, answer.waves, answer.waves_bound) == (1, 3, 3)


@pytest.mark.parametrize(
    ("selector", "names"),
    [
        ("pool=a", "a"),
        (" pool == a ", "a"),
        ("pool!=a", "bc"),
        ("pool in (a, b),pool!=b", "a"),
        (["pool", "pool notin (a)"], "b"),
        ("!pool", "c"),
    ],
)
def test_selectors_are_kubectl_s(selector, names):
    nodes = [build.node("a", labels={"pool": "a"}), build.node("b", labels={"pool": "b"}), build.node("c")]
    assert upgrade(nodes, selector=selector).nodes["node"].to_list() == list(names)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"selector": "hostname=n-0"}, "did you mean 'kubernetes.io/hostname'"),
        ({"selector": f"{HOST}=n-9"}, "no node matches.*n-0, n-1"),
        ({"selector": "a: b"}, "is not like key=value"),
        ({"node": "n-9"}, "n-9"),
        ({"max_surge": "-1"}, "max_surge"),
        ({"max_surge": 1.5}, "max_surge"),
        ({"max_surge": 0, "max_unavailable": "0%"}, "cannot both be 0"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(InputError, match=message):
        upgrade(FULL, **options)


def test_a_catalog_gives_the_cheapest_type_that_is_as_large_in_the_same_pool_and_zone():
    nodes = [build.node(zone, zone=zone, labels={"pool": "p"}, taints=[build.taint("own")]) for zone in "ab"]
    pods = running("web", "aabb", "1500m", nodeSelector={"pool": "p"}, tolerations=[build.toleration("own")])
    small, same, large = ({"name": f"c{cpu}", "cpu": cpu, "memory": "8Gi", "price": cpu} for cpu in (2, 4, 8))
    answer = upgrade(nodes, pods, catalog=[large, small, same])
    assert answer.finishes
    assert answer.nodes.select("type", "zone").rows() == [("c4", "a"), ("c4", "b")]
    too_small = upgrade(nodes, pods, catalog=[small])
    assert (too_small.finishes, too_small.blockers["kind"].to_list()) == (False, ["no_room"])
    with pytest.raises(InputError, match="within its limits"):
        upgrade(nodes, pods, catalog=[same | {"max_count": 1}])


def test_data_in_an_empty_dir_is_named():
    answer = upgrade(NODES, running("cache", ["n-1"], 1, volumes=[{"name": "tmp", "emptyDir": {}}]))
    assert answer.local_data.rows() == [("default/cache-0", "n-1", "emptyDir")]
    assert "default/cache-0" in answer.describe()


@pytest.mark.parametrize("options", [{}, {"max_unavailable": 0}])
@pytest.mark.parametrize("pending", [0, 2])
def test_apply_gives_the_upgraded_cluster(options, pending):
    objects = [NODES, build.daemon_set("agent", cpu="100m"), build.deployment("new", pending, cpu=1)]
    after = upgrade(objects, running("web", EVERY, 1), time_limit=2, **options).apply()
    assert after.nodes["node"].to_list() == [f"new-{name}-1" for name in EVERY]
    assert after.pods["status"].to_list() == ["bound"] * (8 + pending)
    assert podfit.drain(after, "new-n-0-1", deterministic=True).survives


def test_the_same_seed_gives_the_same_answer():
    objects = [NODES, running("web", EVERY, 1), running("db", EVERY[:3], 2)]
    assert upgrade(objects, time_limit=1).to_dict() == upgrade(objects, time_limit=1).to_dict()


@pytest.mark.parametrize(("rules", "waves"), [({}, 1), ({"affinity": build.anti_affinity("web")}, 2)])
def test_the_proof_keeps_nodes_apart_if_a_replica_could_close_the_last_with_room(rules, waves, monkeypatch):
    """In one wave `db` might fill the small node, and the first `web` would then keep the second off the large one."""
    monkeypatch.setattr(search.UpgradeSearch, "_search", lambda *_: None)
    db = running("db", ["large"], 3, affinity=build.anti_affinity("db"))
    web = running("web", ["large", "small"], 1, **rules)
    answer = upgrade(build.node("large", 8), build.node("small", 3), db, web, max_surge=2)
    assert (answer.waves, answer.trials) == (waves, 0)


@pytest.mark.parametrize(("memory", "is_proved"), [("8388608Ki", True), ("8388600Ki", False)])
def test_pending_pods_fill_a_node_only_in_multiples_of_their_requests(memory, is_proved):
    old = build.node("n", 4, "8388640Ki")
    snapshot = podfit.load(old, running("web", ["n", None], 1, "1Gi")).snapshot
    prepared = Prepared(snapshot)
    replacement = podfit.load(build.node("n", 4, memory)).snapshot.nodes[0]
    terms = UpgradeTerms(np.array([0]), [replacement])
    outcome = search.UpgradeSearch(prepared, terms, Budget(1, deterministic=True), 0).outcome
    rehearsal = UpgradeRehearsal(outcome.cluster, 1, [0])
    assert self_contained_nodes(rehearsal, Budget(1, deterministic=True)).tolist() == [is_proved]


def test_with_no_time_for_the_pending_pods_a_proved_blocker_is_still_a_no():
    loose = [build.pod(f"loose-{number}", 1, node=f"n-{number}") for number in range(2)]
    answer = upgrade(build.nodes("n", 2), loose, running("web", [None], 1), time_limit=1e-9)
    assert answer.conclusion is False
    assert "at least 2 blockers" in answer.verdict
