"""Whether a release finishes, where it sticks, and what frees it."""

import copy

import msgspec
import pytest

import podfit
from podfit import InputError
from podfit.scenarios.formats.excerpts import RESOURCES, excerpt
from tests import builders as b
from tests.builders import with_spec
from tests.releases.helpers import fixes, only, quota, roll, rolling, running
from tests.simulation.helpers import job

THREE = b.nodes("n", 3)
HOSTS = ["n-0", "n-1", "n-2"]


def web(replicas=3, image="web:1", **fields):
    return b.deployment("web", replicas, image=image, **{"cpu": 1, **fields})


def apart(replicas=3, image="web:1", **fields):
    return web(replicas, image, affinity=b.anti_affinity("web", **fields))


# Deployments


def test_old_pods_hold_their_room_and_repel_new_ones():
    stuck = roll([THREE, running(apart(), HOSTS)], apart(image="web:2"))
    assert stuck.finishes is False
    assert stuck.failed_trials == stuck.trials >= 3
    assert "3 node(s) didn't match pod anti-affinity rules" in stuck.verdict
    assert [only(stuck)[key] for key in ("updated", "old", "pending", "peak_pods")] == [0, 3, 1, 4]


def test_an_old_pod_that_is_pending_counts_once():
    stuck = only(roll([b.node("n-0", cpu=2), running(web(2), ["n-0", "n-0"])], web(4, image="web:2")))
    assert [stuck[key] for key in ("updated", "old", "pending", "peak_pods")] == [0, 2, 3, 5]


def test_a_quarter_of_four_replicas_may_be_unavailable_and_of_three_none():
    cluster = [b.nodes("n", 4), running(apart(4), [*HOSTS, "n-3"])]
    assert roll(cluster, apart(4, "web:2")).finishes


def test_the_new_revision_has_a_hash_of_its_own_even_if_only_the_environment_changes():
    old = apart(matchLabelKeys=["pod-template-hash"])
    new = copy.deepcopy(old)
    new["spec"]["template"]["spec"]["containers"][0]["env"] = [{"name": "MODE", "value": "fast"}]
    answer = roll([THREE, running(old, HOSTS)], new)
    assert (answer.finishes, only(answer)["change"], only(answer)["peak_pods"]) == (True, "updated", 4)


def test_recreate_needs_no_spare_room():
    cluster = [b.node("n"), running(web(1, cpu=3), ["n"])]
    assert roll(cluster, web(1, cpu=2)).finishes is False
    answer = roll(cluster, with_spec(web(1, cpu=2), strategy={"type": "Recreate"}))
    assert (answer.finishes, only(answer)["peak_pods"]) == (True, 1)


def test_an_old_pod_that_is_not_ready_goes_first_and_uses_up_the_allowance():
    cluster = [THREE, running(apart(), HOSTS, unready=[1])]
    assert only(roll(cluster, apart(image="web:2")))["updated"] == 0
    assert roll(cluster, rolling(apart(image="web:2"), maxUnavailable=1)).finishes


def test_a_deployment_that_was_paused_by_hand_stays_paused():
    cluster = [THREE, running(with_spec(web(), paused=True), HOSTS)]
    assert fixes(cluster, web(image="web:2")) == {"strategy": "resume default/web"}
    assert roll(cluster, with_spec(web(image="web:2"), paused=False)).finishes


def test_replicas_that_are_left_to_an_autoscaler_stay_or_follow_its_new_bounds():
    unsized = web(image="web:2")
    del unsized["spec"]["replicas"]
    spec = {"scaleTargetRef": {"kind": "Deployment", "name": "web"}, "minReplicas": 2, "maxReplicas": 9}
    autoscaler = b.resource("autoscaling/v2", "HorizontalPodAutoscaler", "web", spec=spec)
    cluster = [THREE, running(web(), HOSTS), b.live(autoscaler)]
    assert only(roll(cluster, unsized))["pods"] == 3
    assert only(roll(cluster, web(1, "web:2")))["pods"] == 3
    raised = only(roll(cluster, with_spec(autoscaler, minReplicas=5)))
    assert (raised["change"], raised["pods"]) == ("scaled", 5)


def test_a_rollout_that_is_stuck_in_the_dump_is_freed_by_a_strategy_or_a_rollback():
    live, waiting = running(apart(image="web:2"), [""], "r2")
    waiting["status"] = {"phase": "Pending"}
    cluster = [THREE, live, waiting, running(apart(), HOSTS)[1:]]
    assert roll(cluster, apart(image="web:2")).finishes is False
    freed = roll(cluster, rolling(apart(image="web:2"), maxUnavailable=1))
    assert (freed.finishes, only(freed)["change"]) == (True, "resumed")
    previous = b.live(b.replica_set("web", 3, labels={"pod-template-hash": "r1"}))
    previous["metadata"] |= {"name": "web-r1", "uid": "uid-web-r1"}
    previous["spec"]["template"]["spec"] = apart()["spec"]["template"]["spec"]
    assert roll([cluster, b.owned_by(live, [previous])], apart()).finishes


def test_workloads_that_compete_for_one_gap_are_up_to_chance():
    """Whichever comes first takes the room. `web` then frees as much again, and the newcomer never does."""
    cluster = [b.node("n"), running(web(1, cpu=2), ["n"])]
    answer = roll(cluster, [web(1, "web:2", cpu=2), b.deployment("new", 1, cpu=2)], time_limit=0.3)
    assert answer.finishes is None
    assert 0 < answer.failed_trials < answer.trials
    assert "up to chance" in answer.verdict


def test_a_release_may_preempt_and_says_so():
    filler = running(b.deployment("filler", 1, cpu=2), ["n"])
    cluster = [b.node("n"), b.priority_class("high", 9), filler, running(web(1, cpu=2, priority=9), ["n"])]
    answer = roll(cluster, web(1, cpu=2, priorityClassName="high"))
    assert answer.finishes
    assert [(row["workload"], row["returns"]) for row in answer.tables["preempted"].rows()] == [
        ("default/filler", True)
    ]


def test_new_pods_get_the_sidecar_that_the_running_ones_show():
    live, pod = running(web(1), ["n"])
    pod["spec"] = {**pod["spec"], "containers": [*pod["spec"]["containers"], b.container("proxy", cpu="1500m")]}
    assert roll([b.node("n"), live, pod], web(1, "web:2")).finishes is False


# StatefulSets and DaemonSets


def database(cpu=1, image="db:1", **spec):
    return with_spec(b.stateful_set("db", 3, cpu=cpu, image=image), **spec)


def test_a_pending_pod_of_a_bad_template_holds_an_ordered_stateful_set_until_it_is_deleted():
    live, too_large = running(database(9), [""], "r2", first=2)
    too_large["status"] = {"phase": "Pending"}
    cluster = [THREE, live, running(database(), HOSTS[:2])[1:], too_large]
    stuck = roll(cluster, database(2))
    assert stuck.finishes is False
    assert "until default/db-2 is deleted" in stuck.verdict


def test_a_stateful_set_updates_from_the_top_down_to_its_partition():
    cluster = [b.node("n", cpu=5), running(database(), ["n"] * 3)]
    stuck = only(roll(cluster, database(2)))
    assert [stuck[key] for key in ("finishes", "updated", "old", "peak_pods")] == [False, 2, 0, 3]
    assert only(roll(cluster, rolling(database(2), partition=1)))["finishes"]
    on_delete = roll(cluster, database(9, updateStrategy={"type": "OnDelete"}))
    assert (on_delete.finishes, only(on_delete)["old"]) == (True, 3)
    assert "OnDelete" in on_delete.warnings[0]
    assert "no pod of StatefulSet default/db is updated" in on_delete.verdict


@pytest.mark.parametrize(("policy", "finishes"), [("OrderedReady", False), ("Parallel", True)])
def test_only_an_ordered_stateful_set_waits_for_an_old_pod_that_is_not_ready(policy, finishes):
    cluster = [THREE, running(database(podManagementPolicy=policy), HOSTS, unready=[0])]
    answer = roll(cluster, database(image="db:2", podManagementPolicy=policy))
    assert answer.finishes is finishes
    assert finishes or "waits for default/db-0, which is not ready" in answer.verdict


def agent(image="agent:1", **fields):
    return b.daemon_set("agent", image=image, **{"cpu": 1, **fields})


def test_a_daemon_set_that_surges_needs_its_host_port_twice():
    cluster = [THREE, running(agent(ports=[80]), HOSTS)]
    assert only(roll(cluster, agent("agent:2", ports=[80])))["peak_pods"] == 3
    surging = rolling(agent("agent:2", ports=[80]), maxSurge=1, maxUnavailable=0)
    assert "didn't have free ports" in roll(cluster, surging).verdict
    assert fixes(cluster, surging)["strategy"] == "set maxSurge to 0 and maxUnavailable to 1 in default/agent"
    without_port = only(roll(cluster, rolling(agent("agent:2"), maxSurge="34%", maxUnavailable=0)))
    assert (without_port["finishes"], without_port["peak_pods"]) == (True, 5)


def test_a_daemon_set_stops_once_as_many_nodes_as_it_may_lose_are_full():
    stuck = only(roll([THREE, running(agent(), HOSTS)], rolling(agent(cpu=5), maxUnavailable="50%")))
    assert [stuck[key] for key in ("finishes", "old", "pending")] == [False, 1, 2]


def test_a_dead_node_holds_up_a_daemon_set():
    dead = b.node("n-2", taints=[b.taint("node.kubernetes.io/unreachable")])
    answer = roll([THREE[:2], dead, running(agent(), HOSTS, unready=[2])], agent("agent:2"))
    assert answer.finishes is False
    assert "n-2, which is unreachable" in answer.verdict


# What changes


def as_the_server_keeps_it(workload):
    stored = copy.deepcopy(workload)
    template = stored["spec"]["template"]
    template["metadata"] |= {"creationTimestamp": None, "annotations": {"kubectl.kubernetes.io/restartedAt": "2030"}}
    template["spec"] |= {"dnsPolicy": "ClusterFirst", "restartPolicy": "Always", "securityContext": {}}
    container = template["spec"]["containers"][0]
    container |= {"imagePullPolicy": "IfNotPresent", "terminationMessagePolicy": "File"}
    container["resources"] = {"requests": {"cpu": "1000m"}}
    container["readinessProbe"] |= {"timeoutSeconds": 1, "httpGet": {"port": 80, "path": "/", "scheme": "HTTP"}}
    return stored


def with_container(workload, **fields):
    changed = copy.deepcopy(workload)
    changed["spec"]["template"]["spec"]["containers"][0] |= fields
    return changed


@pytest.mark.parametrize("as_snapshot", [False, True])
def test_server_defaults_are_no_change_and_an_environment_is_one(as_snapshot):
    given = with_container(apart(), env=[{"name": "KEY", "value": "secret"}], readinessProbe={"httpGet": {"port": 80}})
    live, *pods = running(as_the_server_keeps_it(given), HOSTS)
    if as_snapshot:
        resource = next(each for each in RESOURCES if each.name == "deployments.apps")
        live = excerpt(msgspec.Raw(msgspec.json.encode(live)), resource)
        assert "secret" not in str(live)
    same = roll([THREE, live, pods], given)
    assert (same.finishes, same.unchanged, len(same.tables["workloads"])) == (True, 1, 0)
    assert roll([THREE, live, pods], with_container(given, env=[])).finishes is False


def test_what_others_added_since_the_last_apply_is_no_change():
    live, *pods = running(with_container(apart(), env=[{"name": "RELOADED", "value": "1"}]), HOSTS)
    last = {"kubectl.kubernetes.io/last-applied-configuration": msgspec.json.encode(apart()).decode()}
    live["metadata"]["annotations"] = last
    assert roll([THREE, live, pods], apart()).unchanged == 1


def test_with_only_pods_in_the_dump_a_like_template_may_or_may_not_roll():
    pods = running(apart(), HOSTS)[1:]
    assert roll([THREE, pods], apart()).tables["caveats"].columns["id"] == ("template-unknown",)
    assert roll([THREE, pods], apart(image="web:2")).finishes is False
    assert roll([THREE, running(database(), HOSTS)[1:]], database(image="db:2")).finishes


def test_a_changed_kind_whose_update_is_not_modelled_is_a_caveat():
    def group(image):
        spec = {"replicas": 1, "leaderWorkerTemplate": {"size": 2, "workerTemplate": b.template(1, image=image)}}
        return b.resource("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", "serve", spec=spec)

    assert roll([THREE, group("v1")], group("v1")).finishes
    changed = roll([THREE, group("v1")], group("v2"))
    assert (changed.finishes, changed.tables["caveats"].columns["id"]) == (None, ("update-not-modelled",))


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        (job("migrate", cpu=1), job("migrate", cpu=2), "spec.template: field is immutable"),
        (web(), with_spec(web(labels={"v": "2"}), selector=b.selector({"v": "2"})), "spec.selector"),
        (web(), rolling(web(), maxSurge=0, maxUnavailable="0%"), "may not be 0"),
    ],
)
def test_an_object_that_the_api_server_refuses_is_a_no(old, new, words):
    answer = roll([THREE, b.live(old)], new)
    assert answer.finishes is False
    assert words in answer.verdict
    assert ("A Job cannot be updated" in str(answer)) == (old["kind"] == "Job")


# Jobs and new workloads


def hook(obj, when):
    return {**obj, "metadata": {**obj["metadata"], "annotations": {"helm.sh/hook": when}}}


def test_new_workloads_jobs_and_pods_must_find_room():
    for make in (web, lambda cpu: job("j", cpu=cpu), lambda cpu: b.pod("p", cpu), lambda cpu: b.gang("g", 2, cpu=cpu)):
        assert roll([THREE], make(cpu=4)).finishes
        assert roll([THREE], make(cpu=5)).finishes is False


def test_a_workload_that_wants_no_pods_has_finished():
    release = [with_spec(job("later", cpu=9), suspend=True), b.stateful_set("db", 0, cpu=9), web(0, cpu=9)]
    assert roll([THREE, running(web(), HOSTS)], release).finishes


def test_a_quota_on_claims_stops_a_new_stateful_set():
    claims = [{"metadata": {"name": "data"}, "spec": b.claim("data", "disk")["spec"]}]
    cluster = [THREE, b.storage_class("disk"), quota(persistentvolumeclaims="2")]
    assert only(roll(cluster, database(volumeClaimTemplates=claims)))["updated"] == 2


def test_a_hook_ends_before_the_rollout_and_a_plain_job_may_hold_it_up():
    cluster = [b.node("n"), running(web(1, cpu=2), ["n"])]
    new = web(1, "web:2", cpu=2)
    assert roll(cluster, [new, hook(job("migrate", cpu=2), "pre-upgrade")]).finishes
    assert roll(cluster, [new, hook(job("clean", cpu=9), "pre-delete")]).finishes
    assert "until Job default/migrate has ended" in roll(cluster, [new, job("migrate", cpu=2)]).verdict
    assert roll(cluster, [new, job("migrate", cpu=2, annotations={"podfit/duration": "60"})]).finishes


# Fixes, and the question itself


def test_the_fixes_of_a_deadlock():
    assert fixes([THREE, running(apart(), HOSTS)], apart(image="web:2")) == {
        "strategy": "set maxUnavailable to 1 in default/web",
        "add_nodes": "add 1 more node like n-0",
    }


def test_a_quota_that_leaves_no_room_for_the_surge():
    cluster = [THREE, quota(cpu="3"), running(web(), HOSTS)]
    assert "exceeds ResourceQuota team" in roll(cluster, web(image="web:2")).verdict
    assert fixes(cluster, web(image="web:2"))["quota"] == "raise requests.cpu of ResourceQuota default/team to 4"
    assert roll(cluster, [web(image="web:2"), quota(cpu="4")]).finishes


def test_a_rule_that_keeps_the_new_pods_off_every_node():
    found = fixes([THREE, running(web(), HOSTS)], web(nodeSelector={"disk": "fast"}))
    assert found == {"relax_rule": "drop disk=fast from the node selector of default/web"}


def test_a_cluster_of_manifests_is_laid_out_before_the_release():
    assert roll([THREE, apart()], apart(image="web:2")).finishes is False
    assert roll([THREE, apart(2)], apart(2, "web:2")).finishes


def test_a_disk_is_made_anew_in_each_trial():
    """`db` may go to either zone, and leaves room for the pod that needs zone a only if it goes to the other."""
    nodes = [b.node("a", zone="a"), b.node("b", zone="b"), b.storage_class("disk"), b.claim("data", "disk")]
    old = with_spec(b.deployment("db", 1, cpu=3, claims=["data"]), strategy={"type": "Recreate"})
    answer = roll([nodes, old], b.pod("big", 3, nodeSelector={b.ZONE: "a"}))
    assert 0 < answer.failed_trials < answer.trials


def test_a_scenario_file_asks_it(tmp_path):
    scenario = {"question": "rollout", "files": THREE, "apply": [web()], "expect": {"finishes": True}}
    batch = podfit.run([scenario | {"deterministic": True, "time-limit": 0.05}], out=tmp_path, jobs=1)
    assert batch.proved_yes


def test_a_time_out_is_never_a_no():
    answer = roll([THREE, running(apart(), HOSTS)], apart(image="web:2"), time_limit=0.003)
    assert (answer.finishes, only(answer)["finishes"]) == (None, None)
    assert "too few" in answer.verdict


def test_bad_input():
    with pytest.raises(InputError, match="apply: the release holds no workload"):
        roll([THREE], [])
    with pytest.raises(InputError, match=r"Deployment default/web.*maxUnavailable: 'half'"):
        roll([THREE], rolling(web(), maxUnavailable="half"))


# The same controllers in a simulation, and the what-if for sizing


def test_a_simulation_rolls_a_changed_template_step_by_step():
    slow = {"annotations": {"podfit/startup": "10"}}
    new = with_spec(web(image="web:2", **slow), minReadySeconds=5)
    result = podfit.simulate(podfit.load(THREE, web(**slow)), events=[{"at": 100, "apply": new}])
    replaced = [row["ended_at"] for row in result.tables["pods"].rows() if row["outcome"] == "replaced"]
    assert sorted(replaced) == [115, 130, 145]


@pytest.mark.parametrize(("cost", "kept"), [(None, ["n-0", "n-1"]), ("-1", ["n-0", "n-0"])])
def test_a_replica_set_gives_up_the_cheapest_pod_and_then_one_that_shares_a_node(cost, kept):
    live, *pods = running(web(), ["n-0", "n-0", "n-1"])
    if cost:
        pods[2]["metadata"]["annotations"] = {"controller.kubernetes.io/pod-deletion-cost": cost}
    simulator = podfit.Simulator(podfit.load(THREE, live, pods)).scale("web", 2)
    assert sorted(each["spec"]["nodeName"] for each in simulator.objects()) == kept


@pytest.mark.parametrize(("old", "new", "peak"), [(3, 2, 3 * 3 + 2), (2, 3, 3 * 3 + 2)])
def test_surge_counts_old_pods_at_their_old_size(old, new, peak):
    cluster = podfit.load(b.node("n", cpu=20), running(web(cpu=old), ["n"] * 3), web(cpu=new), surge=True)
    assert sum(dict(pod.template.spec.requests)["cpu"] for pod in cluster.snapshot.pods) == peak * 1000


@pytest.mark.parametrize(
    ("annotations", "finishes"),
    [
        ({"argocd.argoproj.io/sync-options": "Replace=true, Force=true"}, True),
        ({"argocd.argoproj.io/sync-options": "Prune=false"}, False),
        ({"kustomize.toolkit.fluxcd.io/force": "Enabled"}, True),
        ({"kustomize.toolkit.fluxcd.io/force": "disabled"}, False),
    ],
)
def test_a_changed_job_runs_again_only_if_it_is_forced(annotations, finishes):
    def migration(image):
        spec = {"restartPolicy": "Never", "containers": [{"name": "main", "image": image}]}
        return b.resource("batch/v1", "Job", "migrate", "default", spec={"template": {"spec": spec}})

    changed = migration("migrate:2")
    changed["metadata"]["annotations"] = annotations
    assert roll([THREE, b.live(migration("migrate:1"))], changed).finishes is finishes


def test_only_the_cordoned_node_that_a_pod_needs_is_to_be_uncordoned():
    nodes = [b.node("n-0"), *(with_spec({"spec": {}, **b.node(name)}, unschedulable=True) for name in HOSTS[1:])]
    cluster = [nodes, running(web(1, cpu=3), ["n-0"])]
    found = fixes(cluster, web(1, "web:2", cpu=3))
    assert found["uncordon"] == "uncordon n-1"
    # Were the node still uncordoned in later trials, the release would not stick, and no other fix would be found.
    assert found["strategy"] == "set maxUnavailable to 1 in default/web"


def test_of_two_old_replica_sets_the_older_one_shrinks_first():
    def version(cpu, paused):
        return with_spec(rolling(web(2, f"web:{cpu}", cpu=cpu), maxSurge=0, maxUnavailable=1), paused=paused)

    nodes = [b.node("large", cpu=4), b.node("small", cpu=1)]
    first_pods = running(version(3, paused=True), ["large"])[1:]
    cluster = [nodes, first_pods, running(version(1, paused=True), ["small"], "r2")]
    assert roll(cluster, version(2, paused=False)).finishes


@pytest.mark.parametrize(("key", "finishes"), [("pods", True), ("count/pods", False)])
def test_a_finished_pod_can_take_the_quota_that_a_surge_needs(key, finishes):
    done = b.live(b.pod("done", node="n", phase="Succeeded"))
    cluster = [b.node("n"), running(b.deployment("web", 1, cpu=1), ["n"]), done, quota(**{key: 2})]
    assert roll(cluster, [b.deployment("web", 1, cpu=2)]).finishes is finishes
