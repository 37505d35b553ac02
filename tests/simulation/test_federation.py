import pytest

import podfit
from tests import builders as b
from tests.builders import with_spec
from tests.simulation.helpers import lasting, run, stepper

NAME = "ResourceBinding/web-deployment"
DUPLICATED = {"replicaSchedulingType": "Duplicated"}
DYNAMIC = {"replicaSchedulingType": "Divided", "weightPreference": {"dynamicWeight": "AvailableReplicas"}}
AGGREGATED = {"replicaSchedulingType": "Divided", "replicaDivisionPreference": "Aggregated"}


def cluster(name, room=100, labels=None, status=None, **spec):
    status = {"resourceSummary": {"allocatable": {"cpu": str(room + 1)}, "allocated": {"cpu": "1"}}, **(status or {})}
    return b.resource("cluster.karmada.io/v1alpha1", "Cluster", name, labels=labels, spec=spec, status=status)


def policy(scheduling=None, name="policy", selector=None, priority=0, **placement):
    selectors = [{"apiVersion": "apps/v1", "kind": "Deployment", **(selector or {})}]
    spec = {
        "resourceSelectors": selectors,
        "priority": priority,
        "placement": {"replicaScheduling": scheduling, **placement},
    }
    return b.resource("policy.karmada.io/v1alpha1", "PropagationPolicy", name, spec=spec)


def static(**weights):
    entries = [{"targetCluster": {"clusterNames": [name]}, "weight": weight} for name, weight in weights.items()]
    return {"replicaDivisionPreference": "Weighted", "weightPreference": {"staticWeightList": entries}}


def web(replicas, uid=None, name="web", cpu=1, **fields):
    made = b.deployment(name, replicas, cpu=cpu, **fields)
    return {**made, "metadata": {**made["metadata"], "uid": uid}}


def binding(**spec):
    return b.resource("work.karmada.io/v1alpha2", "ResourceBinding", "web-deployment", spec=spec)


def targets(simulator, name=NAME):
    return {each["name"]: each["replicas"] for each in simulator.advance().status(name)["spec"]["clusters"]}


def condition(simulator, kind="Scheduled"):
    found = next(each for each in simulator.advance().status(NAME)["status"]["conditions"] if each["type"] == kind)
    return found["status"], found["reason"], found["message"]


THREE = [cluster("a", 6), cluster("b", 8), cluster("c", 10)]


@pytest.mark.parametrize(
    ("scheduling", "replicas", "uid", "expected"),
    [
        (None, 30, None, {"a": 30, "b": 30, "c": 30}),
        (DUPLICATED, 3, None, {"a": 3, "b": 3, "c": 3}),
        (static(a=1, b=2), 9, None, {"a": 3, "b": 6}),
        (static(a=1, b=3), 9, None, {"a": 2, "b": 7}),
        (static(a=7, b=2, c=1), 5, None, {"a": 3, "b": 1, "c": 1}),
        (static(a=1, b=1, c=1), 4, None, {"a": 2, "b": 1, "c": 1}),
        (static(a=1, b=1, c=1), 4, "u1", {"a": 1, "b": 1, "c": 2}),
        (static(elsewhere=5), 300, None, {"a": 100, "b": 100, "c": 100}),
        (DYNAMIC, 12, None, {"a": 3, "b": 4, "c": 5}),
        (AGGREGATED, 9, None, {"c": 9}),
        (AGGREGATED, 12, None, {"b": 5, "c": 7}),
    ],
)
def test_replicas_are_divided_by_the_strategy(scheduling, replicas, uid, expected):
    simulator = stepper(THREE, policy(scheduling), web(replicas, uid))
    assert targets(simulator) == expected
    assert condition(simulator) == ("True", "Success", "Binding has been scheduled successfully.")
    assert condition(simulator, "FullyApplied")[:2] == ("True", "FullyAppliedSuccess")
    assert simulator.result().pods.is_empty()


def test_shrinking_weighs_by_the_current_counts_and_growth_divides_only_the_extra():
    simulator = stepper(THREE, policy(DYNAMIC), web(12)).advance(1)
    assert targets(simulator.scale("web", 6)) == {"a": 2, "b": 2, "c": 2}
    assert targets(simulator.apply(cluster("d", 1000)).scale("web", 9)) == {"a": 2, "b": 2, "c": 2, "d": 3}


def test_aggregation_grows_on_its_current_targets():
    simulator = stepper(THREE, policy(AGGREGATED), web(5)).advance(1)
    assert targets(simulator.apply(cluster("d", 1000)).scale("web", 10)) == {"c": 10}


def test_too_little_room_keeps_the_targets_and_is_retried_when_room_appears():
    shortage = (
        "failed to assign replicas: failed to scale up: Clusters available replicas {} are not enough to schedule."
    )
    assert condition(stepper(THREE, policy(DYNAMIC), web(25))) == ("False", "Unschedulable", shortage.format(24))
    simulator = stepper(THREE, policy(DYNAMIC), web(12), web(12, name="other")).advance(1).scale("web", 13)
    assert (condition(simulator)[2], targets(simulator)) == (shortage.format(0), {"a": 3, "b": 4, "c": 5})
    assert sum(targets(simulator.advance(5).delete("other")).values()) == 13


def test_scheduled_is_never_true_when_every_cluster_is_filtered_out():
    no_api = {"apiEnablements": [{"groupVersion": "v1", "resources": [{"name": "pods", "kind": "Pod"}]}]}
    clusters = [
        cluster("old", status=no_api),
        cluster("tainted", taints=[b.taint("k", "v")]),
        cluster("bare", taints=[b.taint("k", effect="NoExecute")]),
        cluster("excluded"),
        cluster("nowhere"),
        cluster("leaving", region="r"),
    ]
    rules = policy(clusterAffinity={"exclude": ["excluded"]}, spreadConstraints=[{"spreadByField": "region"}])
    simulator = stepper(clusters, rules, web(1)).apply(binding(gracefulEvictionTasks=[{"fromCluster": "leaving"}]))
    reasons = [
        *("did not have region property", "did not have the API resource"),
        "did not match the placement cluster affinity constraint",
        *("had untolerated taint {k:NoExecute}", "had untolerated taint {k=v:NoSchedule}"),
        "is in the process of eviction",
    ]
    message = f"0/6 clusters are available: {', '.join(f'1 cluster(s) {each}' for each in reasons)}."
    assert condition(simulator) == ("False", "NoClusterFit", message)
    assert condition(simulator, "FullyApplied")[:2] == ("False", "FullyAppliedFailed")
    assert not simulator.result().proved_yes


def test_losing_the_last_cluster_empties_the_targets():
    simulator = stepper(cluster("a"), policy(DYNAMIC), web(2)).advance(1).delete("Cluster/a")
    assert condition(simulator) == ("False", "NoClusterFit", "0/0 clusters are available: no cluster exists.")
    assert targets(simulator) == {}


def test_the_transition_time_moves_only_when_the_status_flips():
    events = [{"at": 1, "apply": web(5)}, {"at": 5, "apply": cluster("a", 2)}, {"at": 9, "apply": cluster("b", 3)}]
    result = run(policy(DYNAMIC), events=events)
    rows = result.conditions.filter(type="Scheduled").select("reason", "since").rows()
    assert rows == [("NoClusterFit", 1), ("Unschedulable", 1), ("Success", 9)]
    assert result.bindings["clusters"][-1].to_list() == [{"name": "a", "replicas": 2}, {"name": "b", "replicas": 3}]


def test_generations():
    def seen():
        found = simulator.advance(10).status(NAME)
        return found["metadata"]["generation"], *map(
            found["status"].get, ("schedulerObservedGeneration", "lastScheduledTime")
        )

    simulator = stepper(THREE, policy(DYNAMIC), web(2))
    assert seen() == (1, 1, "1970-01-01T00:00:00Z")
    simulator.apply(web(2, image="example.invalid/app:2"))
    assert seen() == (2, 2, "1970-01-01T00:00:00Z")
    simulator.scale("web", 99)
    assert seen() == (3, 2, "1970-01-01T00:00:00Z")
    simulator.scale("web", 3)
    assert seen() == (4, 4, "1970-01-01T00:00:30Z")


def test_fully_applied_needs_every_target():
    simulator = stepper(THREE, policy(), web(1)).advance(1)
    simulator.apply(cluster("a", status={"conditions": [{"type": "Ready", "status": "False"}]}))
    assert (condition(simulator)[0], condition(simulator, "FullyApplied")[0]) == ("True", "False")


def test_tolerations_and_current_targets_are_exempt_from_taints():
    taints = [b.taint("k")]
    simulator = stepper(cluster("a"), policy(), web(1)).advance(1)
    assert targets(simulator.apply(cluster("a", taints=taints), cluster("b", taints=taints))) == {"a": 1}
    assert targets(simulator.apply(policy(clusterTolerations=[b.toleration("k")]))) == {"a": 1, "b": 1}


@pytest.mark.parametrize(
    ("affinity", "expected"),
    [
        ({"labelSelector": b.selector({"tier": "gold"})}, "ab"),
        ({"labelSelector": b.selector({"tier": "gold"}), "clusterNames": ["b", "c"]}, "b"),
        ({"fieldSelector": b.selector([b.requirement("zone", "In", "z2")])}, "a"),
        ({"fieldSelector": b.selector([b.requirement("provider", "NotIn", "p")])}, "ac"),
    ],
)
def test_cluster_affinity_needs_all_that_it_sets(affinity, expected):
    gold = {"tier": "gold"}
    clusters = [cluster("a", labels=gold, zones=["z1", "z2"]), cluster("b", labels=gold, provider="p"), cluster("c")]
    assert "".join(targets(stepper(clusters, policy(clusterAffinity=affinity), web(1)))) == expected


def test_affinity_terms_are_tried_in_order_from_the_one_last_used():
    terms = [{"affinityName": name, "clusterNames": [name]} for name in "ab"]
    simulator = stepper(cluster("b", 5), policy(DYNAMIC, clusterAffinities=terms), web(9))
    assert condition(simulator)[1] == "NoClusterFit"
    assert targets(simulator.scale("web", 2)) == {"b": 2}
    assert targets(simulator.advance(9).apply(cluster("a")).scale("web", 3)) == {"b": 3}
    assert simulator.status(NAME)["status"]["schedulerObservingAffinityName"] == "b"
    assert targets(simulator.advance(9).apply(binding(rescheduleTriggeredAt="1970-01-01T00:00:18Z"))) == {"a": 3}


def test_spread_by_cluster_takes_the_roomiest_and_swaps_when_they_do_not_suffice():
    rules = policy(DYNAMIC, spreadConstraints=[{"spreadByField": "cluster", "maxGroups": 2}])
    simulator = stepper(THREE, rules, web(9))
    assert targets(simulator) == {"b": 4, "c": 5}
    assert set(targets(simulator.apply(cluster("d", 50)).scale("web", 18))) == {"b", "c"}
    assert set(targets(simulator.scale("web", 30))) == {"c", "d"}


def test_spread_by_region_takes_a_cluster_of_each():
    clusters = [cluster("a", 9, region="x"), cluster("b", 8, region="x"), cluster("c", 1, region="y")]
    spread = [{"spreadByField": "region", "minGroups": 2}, {"spreadByField": "cluster", "maxGroups": 2}]
    assert set(targets(stepper(clusters, policy(spreadConstraints=spread), web(1)))) == {"a", "c"}


def test_unmet_spread_is_a_scheduler_error_that_static_weights_ignore():
    spread = [{"spreadByField": "cluster", "minGroups": 4}]
    message = "failed to select clusters: the number of feasible clusters is less than spreadConstraint.MinGroups"
    assert condition(stepper(THREE, policy(spreadConstraints=spread), web(1))) == ("False", "SchedulerError", message)
    assert targets(stepper(THREE, policy(static(a=1), spreadConstraints=spread), web(1))) == {"a": 1}


def test_a_federated_quota_refuses_and_is_retried_after_backoff():
    def quota(cpu):
        return b.resource("policy.karmada.io/v1alpha1", "FederatedResourceQuota", "q", spec={"overall": {"cpu": cpu}})

    simulator = stepper(THREE, policy(), quota(6), web(2)).advance(5).scale("web", 3)
    assert (condition(simulator)[1], targets(simulator)) == ("QuotaExceeded", {"a": 2, "b": 2, "c": 2})
    assert condition(simulator.apply(quota(9)).advance(0.5))[1] == "QuotaExceeded"
    assert condition(simulator.advance(0.5))[1] == "Success"


def test_the_policy_with_the_higher_priority_or_the_closer_selector_wins():
    rules = [policy(static(a=1), "all"), policy(static(b=1), "named", {"name": "web"})]
    assert targets(stepper(THREE, rules, web(1))) == {"b": 1}
    assert targets(stepper(THREE, rules, policy(static(c=1), "top", priority=1), web(1))) == {"c": 1}


def test_a_policy_that_comes_later_takes_the_workload_away():
    simulator = stepper(THREE, web(2)).advance(5).apply(policy(static(a=1)))
    assert (targets(simulator), simulator.result().waiting) == ({"a": 2}, 0)


@pytest.mark.parametrize(
    ("fields", "room"), [({}, 10), ({"cpu": 1, "affinity": b.anti_affinity("web")}, 10), ({"cpu": 3}, 20)]
)
def test_room_comes_from_packing_where_nodes_are_given(fields, room):
    objects = [cluster("a", 60), policy(DYNAMIC), web(room + 1, **{"cpu": 4, **fields})]
    simulator = stepper(objects, members={"a": b.nodes("n", 10, cpu=6)})
    assert f"available replicas {room} are" in condition(simulator)[2]
    assert targets(simulator.scale("web", room)) == {"a": room}
    assert simulator.result().members["a"].outcomes == {"running": room}


def test_a_binding_waits_for_a_members_own_pods_to_end():
    member = podfit.load(b.node("n", cpu=4), b.pod("busy", 4, node="n", annotations=lasting(70)))
    result = run(cluster("a"), policy(DYNAMIC), web(3), web(2, name="other"), members={"a": member})
    assert result.bindings.filter(status="True").select("time", "binding").rows() == [(70, "default/web-deployment")]
    assert "1 of 2 bindings" in result.describe()


def test_a_slip_in_a_policy_is_named():
    with pytest.raises(podfit.InputError, match=r"PropagationPolicy default/policy.*clusterAfinity.*clusterAffinity"):
        run(THREE, policy(clusterAfinity={"clusterNames": ["a"]}), web(1))


def test_a_placement_field_that_is_not_modelled_forbids_a_yes():
    objects = [cluster("a"), policy(DUPLICATED, spreadConstraints=[{"spreadByLabel": "tier"}]), web(2)]
    result = run(objects)
    assert (result.conclusion, result.caveats["id"].to_list()) == (None, ["karmada-placement"])
    assert "spreadByLabel of default/web-deployment" in result.verdict
    assert run(objects, assume="karmada-placement").proved_yes


def test_a_members_caveat_is_one_of_the_whole_run():
    objects = [cluster("a"), cluster("idle", taints=[{"key": "k", "effect": "NoSchedule"}]), policy(DUPLICATED)]
    members = {"a": [b.node("n")], "idle": [b.node("m")]}
    assert run(objects, web(1), members=members).proved_yes
    result = run(objects, web(1, resourceClaims=[{"name": "gpu"}]), members=members)
    assert (result.conclusion, result.caveats["id"].to_list()) == (None, ["resource-claims"])
    assert [each.conclusion for each in result.members.values()] == [None, True]


@pytest.mark.parametrize("policy_comes_later", [False, True])
def test_a_bare_pod_gets_a_binding_and_runs_in_a_member(policy_comes_later):
    selecting = policy(DYNAMIC, selector={"apiVersion": "v1", "kind": "Pod", "name": "probe"})
    members = {"a": b.node("small", cpu=1), "b": b.node("large", cpu=4)}
    simulator = stepper(
        cluster("a"), cluster("b"), [] if policy_comes_later else selecting, b.pod("probe", cpu=2), members=members
    )
    simulator.advance().apply(selecting)
    assert targets(simulator, "ResourceBinding/probe-pod") == {"b": 1}
    assert simulator.result().members["b"].pods.select("node", "outcome").rows() == [("large", "running")]
    assert simulator.result().proved_yes
    result = simulator.delete("Pod/probe").advance().result()
    assert result.members["b"].pods["outcome"].to_list() == ["deleted"]
    assert result.objects == []


def test_a_cron_job_goes_whole_to_every_chosen_cluster():
    spec = {"schedule": "@daily", "jobTemplate": {"spec": {"parallelism": 2, "template": b.template(cpu=1)}}}
    selecting = policy(AGGREGATED, selector={"apiVersion": "batch/v1", "kind": "CronJob"})
    members = {name: b.node("n") for name in "ab"}
    simulator = stepper(*THREE[:2], selecting, b.resource("batch/v1", "CronJob", "nightly", spec=spec), members=members)
    assert targets(simulator, "ResourceBinding/nightly-cronjob") == {"a": 0, "b": 0}
    assert [member.bound_pods for member in simulator.result().members.values()] == [2, 2]


def test_a_target_that_loses_the_api_is_kept_and_one_that_is_being_deleted_is_not():
    without_api = {"apiEnablements": [{"groupVersion": "v1", "resources": [{"kind": "Pod"}]}]}
    simulator = stepper(cluster("a"), policy(DUPLICATED), web(2)).advance()
    assert targets(simulator.apply(cluster("a", status=without_api), cluster("b", status=without_api))) == {"a": 2}
    deleting = cluster("a")
    deleting["metadata"]["deletionTimestamp"] = "2030-01-01T00:00:00Z"
    assert targets(simulator.apply(deleting, cluster("c"))) == {"c": 2}


REGIONS = [cluster("a", region="east"), cluster("b", region="west")]
ONE_REGION = [{"spreadByField": "region", "maxGroups": 1}]


@pytest.mark.parametrize(
    ("objects", "later", "expected"),
    [
        ([with_spec(policy(), suspension={"dispatching": True})], [], {"karmada-placement"}),
        ([with_spec(policy(), schedulerName="default-scheduler")], [], set()),
        ([policy()], [cluster("a", taints=[b.taint("down", effect="NoExecute")])], {"karmada-placement"}),
        ([policy()], [cluster("a", taints=[b.taint("down")])], set()),
        ([policy(DYNAMIC, spreadConstraints=ONE_REGION)], [], {"karmada-placement", "karmada-regions"}),
        ([policy(DUPLICATED, spreadConstraints=ONE_REGION)], [], set()),
        ([policy(), b.resource("autoscaling.karmada.io/v1alpha1", "FederatedHPA", "web")], [], {"karmada-objects"}),
        ([policy(), b.resource("policy.karmada.io/v1alpha1", "OverridePolicy", "web")], [], set()),
    ],
)
def test_what_is_not_modelled_is_a_caveat_where_it_could_change_a_binding(objects, later, expected):
    result = run(*REGIONS, web(2), *objects, events=[{"at": 5, "apply": each} for each in later])
    assert set(result.caveats["id"]) == expected
