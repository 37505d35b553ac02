"""`consolidate` under its default policy: cordons and evictions, with kube-scheduler placing the pods."""

import pytest

import podfit
from podfit.runbooks.steps import Eviction
from podfit.solver.moves.consolidating import drain_trials
from tests import builders as build
from tests.builders import ZONE, with_spec
from tests.moves import oracle
from tests.moves.helpers import priced, running

KEEP = {"karpenter.sh/do-not-disrupt": "true"}
SAFE = {"cluster-autoscaler.kubernetes.io/safe-to-evict": "true"}
SIX = [build.node(f"{zone}{number}", zone=zone) for zone in "abc" for number in (0, 1)]
ONE_ON_EACH = running("web", [node["metadata"]["name"] for node in SIX], 1)
FOUR = [*build.nodes("n", 4), *running("web", ["n-0", "n-1", "n-2", "n-3"], 1)]


def ask(*objects, time_limit=1, **options):
    return podfit.consolidate(podfit.load(*objects), deterministic=True, time_limit=time_limit, **options)


def test_the_large_pod_is_evicted_before_small_ones_can_take_its_room():
    nodes = [*build.nodes("n", 2, cpu="4001m"), build.node("old", cpu=8)]
    held = running("held", ["n-0", "n-1"], "1m", annotations=KEEP)
    answer = ask(nodes, held, running("small", ["old", "old"], 1), running("large", ["old"], 4))
    assert (answer.conclusion, answer.removable, answer.failed_trials) == (True, ["old"], 0)
    assert answer.trials >= 100
    (wave,) = answer.runbook().waves
    assert wave.drained == ("old",)
    assert wave.evictions == tuple(Eviction(f"default/{name}", "old") for name in ("large-0", "small-0", "small-1"))


def test_a_node_stays_whose_pods_fit_only_if_each_is_bound():
    """3 + 3 and 2 + 2 + 2 fill the two nodes, but the scheduler sends the second pod to the emptier one."""
    nodes = [*build.nodes("n", 2, cpu="6001m"), build.node("old", cpu=12)]
    held = running("held", ["n-0", "n-1"], "1m", annotations=KEEP)
    objects = [*nodes, *held, *running("three", ["old"] * 2, 3), *running("two", ["old"] * 3, 2)]
    answer = ask(*objects)
    assert (answer.conclusion, answer.saving, answer.optimal_saving, answer.bound) == (False, 0, 1, 1)
    assert "kube-scheduler strands a pod" in answer.verdict
    assert "Other plans are not ruled out" in answer.verdict
    packed = ask(*objects, policy="optimal")
    assert (packed.conclusion, packed.saving, packed.kube_saving, packed.trials) == (True, 1, 0, None)
    with pytest.raises(podfit.InputError, match="without `--policy optimal`"):
        packed.runbook()


def test_an_order_that_a_tie_can_break_is_not_given():
    """The large pod finds two equal nodes, and the small one needs one of the two."""
    nodes = [build.node(name, labels={"kind": name}) for name in ("a", "b", "old")]
    held = running("held", "ab", "1m", annotations=KEEP)
    pods = [*running("any", ["old"], 3), *running("picky", ["old"], 1)]
    nodes[2]["metadata"]["labels"]["kind"] = "a"
    pods[1] = with_spec(pods[1], nodeSelector={"kind": "a"})
    answer = ask(nodes, held, pods)
    assert answer.moves["pod"].to_list() == ["default/picky-0", "default/any-0"]


def test_empty_nodes_go_with_no_trial():
    answer = ask(build.nodes("n", 3), running("web", ["n-0"], 1))
    assert (answer.removable, answer.trials, answer.status) == (["n-1", "n-2"], 0, "optimal")


def test_the_last_worker_of_each_zone_stays():
    master = build.node("master", zone="a", labels={"node-role.kubernetes.io/control-plane": ""})
    gpu = with_spec(build.node("gpu", zone="b"), taints=[{"key": "gpu", "effect": "NoSchedule"}])
    answer = ask(SIX, master, gpu, running("web", ["a0"], 1))
    left = {node.name for node in answer.apply().snapshot.nodes}
    assert sorted(name[0] for name in left - {"master"}) == ["a", "b", "c"]
    assert "master" in left


def test_a_zone_may_get_a_cheaper_node_in_place_of_its_last():
    nodes = priced(4, *(build.node(zone, 16, zone=zone) for zone in "ab"))
    answer = ask(nodes, running("web", "a", 1), catalog=[{"name": "small", "cpu": 2, "memory": "8Gi", "price": 1}])
    assert (answer.removable, sorted(answer.added["zone"]), answer.saving) == (["a", "b"], ["a", "b"], 6)
    assert answer.optimal_saving == 7
    assert [node.name for node in answer.runbook().waves[0].new_nodes] == answer.added["name"].to_list()
    assert podfit.place(answer.apply()).proved_yes


def test_a_saving_is_stated_by_the_month():
    nodes = priced(0.5, *build.nodes("n", 2))
    answer = ask(nodes, running("web", ["n-0", "n-1"], 1), currency="USD", price_period="hour")
    assert answer.monthly_saving == 365
    assert "saving $365 of $730 a month" in answer.verdict


def test_a_cordoned_node_remains_a_domain_of_a_spread_over_hosts():
    pods = running("web", ["n-0", "n-1"], 1, spread=build.spread("web", build.HOST))
    assert ask(build.nodes("n", 2), pods).conclusion is False


@pytest.mark.parametrize("policy", ["kube", "optimal"])
@pytest.mark.parametrize(
    ("limit", "saving"),
    [
        ({}, 3),
        ({"max_moves": 2}, 2),
        ({"max_moves": 0}, 0),
        ({"max_utilisation": 0.5}, 2),
        ({"max_utilisation": 0.2}, 0),
    ],
)
def test_limits_hold_under_both_policies(policy, limit, saving):
    answer = ask(*FOUR, policy=policy, **limit)
    assert (answer.saving, answer.proved_yes) == (saving, saving > 0)


def test_an_idle_tainted_pool_does_not_count_as_headroom():
    idle = with_spec(build.node("idle", 100), taints=[{"key": "gpu", "effect": "NoSchedule"}])
    idle["metadata"]["annotations"] = KEEP
    assert ask(*FOUR, idle, max_utilisation=0.5).saving == 2


@pytest.mark.parametrize(("loss", "label"), [("zone", ZONE), ("node", build.HOST)])
def test_a_loss_that_is_no_longer_survived_is_named_and_can_be_kept(loss, label):
    objects = [*SIX, *ONE_ON_EACH, *running("api", ["a0", "b0", "c0"], "1500m")]
    plain = ask(*objects)
    assert plain.saving == 3
    lost = plain.no_longer_survived.filter(loss=loss, survives_now=True)
    assert len(lost) == 3
    assert f"add `--survive {loss}`" in str(plain)
    assert podfit.drain(plain.apply(), each=label, deterministic=True).survives is False
    careful = ask(*objects, survive=loss, time_limit=3)
    assert careful.saving < 3
    assert careful.saving > 0 or loss == "zone"
    assert podfit.drain(careful.apply(), each=label, deterministic=True).survives


def test_a_cluster_that_does_not_survive_now_loses_no_node_unless_that_is_accepted():
    objects = [*SIX, *ONE_ON_EACH, build.pod("bare", "1m", node="a0")]
    answer = ask(*objects, survive="zone")
    assert (answer.conclusion, answer.saving) == (False, 0)
    assert "default/bare" in answer.verdict
    assert ask(*objects, survive="zone", accept="bare").saving == 3


def test_a_pending_pod_keeps_its_room_and_its_prospect():
    half_full = [*build.nodes("n", 2), *running("web", ["n-0", "n-1"], 1)]
    assert ask(*half_full, build.pod("fits", 2)).saving == 1
    assert ask(*half_full, build.pod("fits", 3)).conclusion is False
    assert ask(*half_full, build.pod("after-a-move", 4)).conclusion is False
    assert ask(*half_full, build.pod("never", 9)).saving == 1


def test_workloads_that_fit_only_in_one_order_of_arrival_are_applied_in_it():
    workloads = [build.deployment("small", 2, cpu=1), build.deployment("large", 1, cpu=4)]
    answer = ask(build.nodes("n", 4), workloads)
    assert (answer.conclusion, answer.saving, len(answer.removable_in_any_order)) == (True, 2, 1)
    assert "only if you apply the workloads one at a time" in answer.verdict
    assert answer.apply_order["workload"].to_list() == ["default/large", "default/small"]
    assert [len(wave.admitted) for wave in answer.runbook().waves] == [0, 1, 2]


def test_no_order_of_applying_is_asked_for_if_it_gains_nothing():
    answer = ask(build.nodes("n", 3), build.deployment("web", 5, cpu=1))
    assert (answer.saving, answer.removable_in_any_order, len(answer.apply_order)) == (1, None, 0)


def test_pods_that_wait_already_must_fit_in_any_order():
    answer = ask(build.nodes("n", 3), build.pod("small-0", 1), build.pod("small-1", 1), build.pod("large", 4))
    assert (answer.saving, answer.optimal_saving) == (0, 1)


def test_pods_that_are_yet_to_be_created_may_come_after_the_evictions():
    nodes = [*build.nodes("n", 2, cpu="4001m"), build.node("old", cpu=2)]
    objects = [*nodes, *running("held", ["n-0", "n-1"], "1m", annotations=KEEP), *running("small", ["old"] * 2, 1)]
    assert ask(*objects, build.pod("waiting", 4)).removable == ["old"]
    assert ask(*objects, build.deployment("later", 1, cpu=4)).removable == []


def test_nodes_stay_for_which_pending_pods_compete():
    taint = {"key": "gpu", "effect": "NoSchedule"}
    gpu = with_spec(build.node("gpu", gpu=2), taints=[taint])
    jobs = [with_spec(build.pod(f"job-{count}", 1, gpu=count), tolerations=[taint]) for count in (1, 2)]
    answer = ask(*FOUR, gpu, jobs)
    assert (answer.conclusion, answer.saving) == (True, 3)
    assert answer.held["reason"].to_list() == ["wanted_by_pending"]


@pytest.mark.parametrize(("default", "saving"), [("2", 1), ("3500m", 0)])
def test_a_replacement_is_what_admission_makes_now(default, saving):
    limits = {"apiVersion": "v1", "kind": "LimitRange", "metadata": {"name": "defaults", "namespace": "default"}}
    limits["spec"] = {"limits": [{"type": "Container", "defaultRequest": {"cpu": default}}]}
    (pod,) = running("web", ["n-0"], 1)
    pod["spec"]["containers"][0]["resources"] = {}
    pod["metadata"]["uid"] = "u"
    pod["status"] = {"phase": "Running"}
    answer = ask(build.nodes("n", 2), running("held", ["n-1"], 1, annotations=KEEP), pod, limits)
    assert (answer.saving, answer.optimal_saving) == (saving, 0)
    if saving:
        moved = next(each for each in answer.apply().snapshot.pods if each.name == "default/web-0")
        assert (moved.node, dict(moved.template.spec.requests)["cpu"]) == ("n-1", 2000)


def test_the_plan_names_what_it_ends_for_good():
    cache = with_spec(running("cache", ["n-0"], 1)[0], volumes=[{"name": "data", "emptyDir": {}}])
    static = build.pod("exporter-n-0", "1m", node="n-0", annotations={"kubernetes.io/config.mirror": "1"})
    bare = build.pod("debug", 1, node="n-0", annotations=SAFE)
    answer = ask(build.nodes("n", 2), running("held", ["n-1"], 1, annotations=KEEP), cache, static, bare)
    assert answer.lost.select("pod", "what", "volumes").rows() == [
        ("default/cache-0", "empty_dir", "data"),
        ("default/exporter-n-0", "static_pod", None),
        ("default/debug", "ownerless_pod", None),
    ]
    assert answer.runbook().waves[0].evictions[0] == Eviction("default/debug", "n-0", returns=False)
    assert sorted(pod.name for pod in answer.apply().snapshot.pods) == ["default/cache-0", "default/held-0"]


def test_a_plan_that_fails_a_late_trial_is_withdrawn(monkeypatch):
    play = drain_trials.DrainTrials.play
    calls = []

    def failing_later(self, kept, order, trials, budget, *, explain):
        played = play(self, kept, order, trials, budget, explain=explain)
        calls.append(trials * (kept.sum() == 1))
        return drain_trials.Played(1, played.outcome) if kept.sum() == 1 and sum(calls) > 400 else played

    monkeypatch.setattr(drain_trials.DrainTrials, "play", failing_later)
    assert ask(*FOUR, time_limit=5).saving < 3


def test_a_plan_is_found_though_packing_has_used_up_the_time(monkeypatch):
    def slow_to_start(best, budget):
        budget.count(5)

    monkeypatch.setattr("podfit.solver.moves.consolidating.optimal.rearrange", slow_to_start)
    assert ask(*FOUR).saving == 3


def test_a_search_with_no_time_says_neither_yes_nor_no():
    assert ask(*FOUR, time_limit=1e-6).conclusion is None


@pytest.mark.parametrize("family", ["plain", "rules", "volumes"])
@pytest.mark.parametrize("seed", range(5))
def test_the_trial_that_is_shown_passes_a_plain_checker_and_the_bound_holds(family, seed):
    objects = oracle.running_cluster(family, seed, 0)
    answer = ask(*objects, time_limit=0.5).to_dict()
    assert oracle.move_faults(objects, answer) == []
    names = [each["metadata"]["name"] for each in objects if each["kind"] == "Node"]
    assert answer["saving"] <= oracle.best_consolidation(objects, dict.fromkeys(names, 1))[0] <= answer["bound"]


@pytest.mark.parametrize(
    ("options", "message"),
    [({"max_moves": -1}, "max_moves"), ({"max_utilisation": 80}, "write 80% as 0.8"), ({"survive": "zone"}, "no zone")],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(podfit.InputError, match=message):
        ask(*FOUR, **options)


@pytest.mark.parametrize(("own", "bought"), [("m5.xlarge", "m5.large"), ("t3.xlarge", "t3.large")])
def test_a_burstable_type_replaces_only_nodes_of_a_cluster_that_has_some(own, bought):
    node = priced(4, build.node("old", labels={"node.kubernetes.io/instance-type": own}))
    catalog = [
        {"name": name, "cpu": "1930m", "memory": "6837Mi", "price": price}
        for name, price in (("t3.large", 1), ("m5.large", 2))
    ]
    answer = ask(node, running("web", ["old"], 1), catalog=catalog)
    assert answer.added["type"].to_list() == [bought]
    assert any("burstable" in each for each in answer.warnings) is (own == "m5.xlarge")
