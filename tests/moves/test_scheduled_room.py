"""`make_room` under kube-scheduler: the races that a plan of cordons and evictions has to survive."""

import random

import numpy as np
import pytest

import podfit
from podfit.solver.layouts import layout_values, with_places
from podfit.solver.moves.clearing import DirectMoves
from podfit.solver.moves.room import kube, stages
from tests import builders as build
from tests.moves import oracle
from tests.moves.helpers import names, running
from tests.oracle import values


def live(*objects):
    """As the API server returns them, so that pending pods are known to be in the cluster."""
    dumped = []
    for obj in objects:
        metadata = {**obj["metadata"], "uid": f"uid-{obj['metadata']['name']}"}
        phase = {"phase": "Running" if obj["spec"].get("nodeName") else "Pending"} if obj["kind"] == "Pod" else {}
        dumped.append({**obj, "metadata": metadata, "status": obj.get("status", {}) | phase})
    return dumped


def make_room(*objects, **options):
    return podfit.make_room(podfit.load(*objects), deterministic=True, **{"time_limit": 5, **options})


def steps(answer):
    rows = answer.steps.rows()
    return [(action, subject.replace("default/", ""), cordoned) for action, subject, cordoned in rows]


def on(host):
    return {"nodeSelector": {build.HOST: host}}


def test_a_replacement_is_kept_from_the_node_it_left_and_new_pods_are_applied_last():
    answer = make_room(*build.nodes("n", 2), *running("web", ["n-0"], 1), build.pod("big", 4, **on("n-0")))
    assert steps(answer) == [("evict", "web-0", ["n-0"]), ("apply", "big", []), ("wait", "big", [])]
    assert (answer.proved_yes, answer.status, answer.trials, answer.failed_trials) == (True, "optimal", 100, 0)


def test_only_the_node_that_would_draw_the_replacement_is_cordoned_too():
    nodes = [build.node("a"), build.node("empty"), *build.nodes("busy", 3)]
    pods = [*running("web", "a", 1), *(build.pod(f"p{at}", 2, node=f"busy-{at}") for at in range(3))]
    answer = make_room(*nodes, *pods, build.deployment("big", 2, cpu=4))
    assert (answer.proved_yes, steps(answer)[0]) == (True, ("evict", "web-0", ["a", "empty"]))


def test_a_node_stays_cordoned_while_room_accrues_on_it():
    """A pending pod would otherwise preempt `low` as soon as the first of the others had gone."""
    pods = [
        *running("high", "aa", 1, priority=50),
        *running("low", "a", 1),
        build.pod("fixed", 2, node="b", priority=50),
    ]
    answer = make_room(*live(build.node("a"), build.node("b"), *pods, build.pod("big", 3, priority=10, **on("a"))))
    assert answer.proved_yes
    assert [cordoned for action, _, cordoned in steps(answer) if action == "evict"] == [["a"], ["a"]]
    assert answer.evictions.is_empty()


def test_a_pod_that_waits_already_is_not_applied_and_takes_its_room_by_itself():
    answer = make_room(*live(*build.nodes("n", 2), *running("web", ["n-0", "n-1"], 1), build.pod("big", 4)))
    (wave,) = answer.runbook().waves
    assert (answer.proved_yes, wave.applied, wave.admitted) == (True, (), ("default/big",))


def test_the_small_pod_gets_its_node_before_the_one_for_the_large_pod_opens():
    nodes = [build.node("a", 4), build.node("b", 3), build.node("c", 2), build.node("d", 1)]
    pods = [*running("x", "a", 2), *running("y", "b", 1), build.pod("small", 3), build.pod("large", 4)]
    answer = make_room(*live(*nodes, *pods))
    assert answer.proved_yes
    assert steps(answer)[2:] == [("wait", "small", ["a"]), ("wait", "large", [])]


def test_room_that_a_waiting_pod_may_take_first_is_not_promised_to_another():
    nodes = [build.node("a", 4), build.node("spare", 2)]
    objects = [*nodes, *running("web", "a", 2), build.pod("rival", 3)]
    objects = live(*objects, build.pod("wanted", 4, priority=10, preemptionPolicy="Never"))
    assert names(make_room(*objects, policy="optimal").to_dict()["placements"]) == ["wanted"]
    answer = make_room(*objects)
    assert all("default/wanted" not in wave.admitted for wave in answer.runbook().waves)
    assert "--policy optimal" in answer.verdict


def test_workloads_are_applied_in_an_order_if_any_order_will_not_do():
    answer = make_room(*build.nodes("n", 2), build.deployment("small", 2, cpu=1), build.deployment("big", 1, cpu=4))
    assert (answer.proved_yes, answer.value) == (True, 0)
    assert [subject for action, subject, _ in steps(answer) if action == "apply"] == ["big", "small"]


def test_a_pod_that_ignores_cordons_is_not_moved():
    web = running("web", "a", 1, tolerations=[{"operator": "Exists"}])
    objects = [build.node("a"), build.node("b", 1), *web, build.pod("big", 4)]
    assert make_room(*objects, policy="optimal").fits is True
    answer = make_room(*objects)
    assert (answer.conclusion, answer.value, answer.placed, answer.best_placed) == (None, 0, 0, 1)
    assert "default/web-0 tolerates a cordon" in answer.verdict


def test_a_new_daemon_set_is_applied_before_a_replacement_can_take_its_room():
    pods = [*running("web", ["n-0", "n-1"], 1), build.daemon_set("agent", cpu=1), build.pod("big", 3)]
    answer = make_room(*build.nodes("n", 2), *pods)
    assert answer.proved_yes
    assert [action for action, _, _ in steps(answer)] == ["apply", "wait", "evict", "apply", "wait"]


def cluster_with_placeholder(cpu_of_m):
    running_pods = [*running("web", "n", 2), *running("spare", "n", 2, priority=-10)]
    return [build.node("n", cpu=4), build.node("m", cpu=cpu_of_m), *running_pods, build.pod("big", 4)]


def test_a_pod_moves_so_that_preempting_one_of_negative_priority_makes_room():
    answer = make_room(*cluster_with_placeholder(cpu_of_m=2))
    assert answer.proved_yes
    assert steps(answer) == [("evict", "web-0", ["n"]), ("apply", "big", []), ("wait", "big", [])]
    assert answer.runbook().preempted == ("default/spare-0",)


def test_trials_draw_the_victim_among_equals_so_a_yes_does_not_depend_on_which_started_last():
    cluster = [build.node("n", cpu=2), *live(*running("spare", ["n", "n"], 1, priority=-1)), build.pod("new", cpu=1)]
    answers = [make_room(*cluster, by="evicting", seed=seed) for seed in range(8)]
    assert all(each.proved_yes for each in answers)
    assert {each.evictions["pod"].item() for each in answers} == {"default/spare-0", "default/spare-1"}


def test_a_no_must_hold_with_the_pods_of_negative_priority_gone(monkeypatch):
    monkeypatch.setattr(kube.ScheduledRoomSearch, "_better_steps", lambda *_: [])
    assert make_room(*cluster_with_placeholder(cpu_of_m=2)).fits is None
    assert make_room(*cluster_with_placeholder(cpu_of_m=1)).fits is False


def test_the_verdict_says_when_a_pod_that_is_left_out_would_preempt():
    answer = make_room(build.node("n"), *running("low", "n", 4), build.pod("urgent", 4, priority=10))
    assert answer.fits is False
    assert "would preempt running pods for default/urgent by itself, such as default/low-0" in answer.verdict


@pytest.mark.parametrize("by", ["moving", "evicting"])
def test_a_waiting_pod_that_can_preempt_does_so_before_any_step(by):
    answer = make_room(*live(build.node("n"), *running("low", "n", 4), build.pod("urgent", 4, priority=10)), by=by)
    assert answer.evictions.select("pod", "preempted").rows() == [("default/low-0", True)]
    assert "1 pod that kube-scheduler preempts by itself" in answer.verdict
    assert steps(answer) == [("wait", "urgent", [])]
    with pytest.raises(podfit.InputError, match="preempts pods by itself"):
        answer.runbook()


def test_a_victim_that_kube_scheduler_would_not_choose_is_evicted_for_it():
    """By itself it would preempt the two pods of the lowest priority."""
    pods = [*running("low", "aa", 2), *running("mid", "b", 4, priority=5, **on("b"))]
    answer = make_room(build.node("a"), build.node("b"), *pods, build.pod("urgent", 4, priority=10), by="evicting")
    assert (answer.proved_yes, answer.evictions["pod"].to_list()) == (True, ["default/mid-0"])


def test_no_eviction_is_planned_whose_replacement_may_take_the_room_back():
    gang = build.gang("job", 2, cpu=4, priority=10)
    objects = [*build.nodes("n", 2), *running("low", ["n-0", "n-1"], 4), *gang]
    assert make_room(*objects, by="evicting", policy="optimal").fits is True
    answer = make_room(*objects, by="evicting")
    assert (answer.conclusion, answer.value) == (None, 0)
    assert "scale their workloads down" in answer.verdict


def test_there_is_no_runbook_without_trials_or_for_pods_that_are_bound_as_planned():
    objects = [*build.nodes("n", 2), *running("web", ["n-0", "n-1"], 1), build.pod("big", 4)]
    with pytest.raises(podfit.InputError, match="leave out --policy optimal"):
        make_room(*objects, policy="optimal").runbook()
    with pytest.raises(podfit.InputError, match="time ran out"):
        make_room(*objects, time_limit=1e-6).runbook()


def crowded(seed):
    """Half-full nodes, small pending pods of three priorities, and urgent ones that each need a whole node."""
    rng = random.Random(seed)
    objects = build.nodes("n", 14, cpu=16, memory="64Gi")
    for app in range(12):
        objects += running(f"app{app}", [f"n-{at}" for at in rng.sample(range(14), 9)], f"{rng.randint(5, 13)}00m")
    for app in range(6):
        objects += build.pods(f"new{app}", 5, f"{rng.randint(2, 9)}00m", priority=app % 3)
    return objects + build.pods("urgent", 3, "15500m", priority=100)


@pytest.mark.parametrize("policy", ["kube", "optimal"])
@pytest.mark.parametrize("limit", [0.03, 0.1, 0.3])
def test_no_pod_with_room_is_left_out_and_no_plan_is_worse_than_placing(policy, limit):
    objects = crowded(int(limit * 100))
    answer = make_room(*objects, policy=policy, time_limit=limit)
    assert podfit.place(answer.apply(), policy="kube", deterministic=True, fixes=False).placed == 0
    placed = podfit.place(objects, policy=policy, deterministic=True, time_limit=limit).to_dict()["placements"]
    reached = values(objects, answer.to_dict()["placements"])
    assert list(reached.values()) >= list(values(objects, placed).values())
    assert oracle.move_faults(objects, answer.to_dict()) == []


def test_a_stage_that_drops_the_lower_priorities_does_not_have_the_last_word(monkeypatch):
    def only_the_first_goal(stages, budget):
        ahead = [stage for stage in stages.for_goal(0, budget, False) if "ahead" in stage.name]
        ahead[0].run(ahead[0].budget)

    def clear_for_the_urgent_pods(best, layout, budget):
        clear(best, layout, budget, DirectMoves(snug=True, lowest_priority=100))
        dropped = np.flatnonzero(
            best.problem.admitted(best.layout) & (best.problem.encoding.priority < 100)[layout.signature]
        )
        best.values = layout_values(best.problem, best.goals, best.problem.initial)
        best.offer_layout(with_places(best.layout, dropped, best.problem.initial[dropped]), budget)
        assert len(best.plan) == 3

    clear = stages.admit_by_clearing
    monkeypatch.setattr(stages, "search", only_the_first_goal)
    monkeypatch.setattr(stages, "admit_by_clearing", clear_for_the_urgent_pods)
    assert make_room(*crowded(0), policy="optimal").placed == 33


@pytest.mark.parametrize("seed", range(3))
def test_steps_that_pass_their_first_trials_by_luck_are_chosen_again(seed, monkeypatch):
    monkeypatch.setattr(kube, "_CHOOSING_TRIALS", 1)
    pods = [
        build.deployment("small", 2, cpu=1),
        build.deployment("big", 1, cpu=4, priority=1, preemptionPolicy="Never"),
    ]
    answer = make_room(*build.nodes("n", 2), *pods, seed=seed)
    assert (answer.proved_yes, answer.failed_trials) == (True, 0)


@pytest.mark.parametrize("family", ["plain", "gangs", "rules", "volumes", "shares"])
@pytest.mark.parametrize("seed", range(2))
def test_steps_on_seeded_clusters_claim_no_more_than_the_best_plan(family, seed):
    objects = oracle.running_cluster(family, seed, 1 + seed % 3)
    if seed % 2:
        objects = [live(obj)[0] if obj["kind"] in ("Pod", "Node") else obj for obj in objects]
    for by in ("moving", "evicting"):
        answer = make_room(*objects, by=by, time_limit=1)
        best = make_room(*objects, by=by, time_limit=1, policy="optimal")
        if answer.evictions["preempted"].any():
            continue
        waves = answer.runbook().waves
        awaited = [pod for wave in waves for pod in wave.admitted]
        assert len(set(awaited)) == len(awaited) <= answer.placed
        assert set(awaited) == set(answer.placements["pod"]) or not answer.proved_yes
        assert answer.apply().snapshot.nodes == answer.cluster.snapshot.nodes
        if by == "moving" and not answer.evictions.height:
            assert not (answer.fits and best.fits is False)
            assert answer.value >= best.bound or not answer.fits


@pytest.mark.parametrize("kind", ["Job", "StatefulSet"])
def test_a_replacement_that_is_created_late_may_return_once_the_cordon_is_lifted(kind):
    """Seen on a real 1.34.3 control plane with a Job. The new pod then preempted another."""
    (low,) = running("low", "a", 1)
    low["metadata"]["ownerReferences"][0]["kind"] = kind
    nodes = [build.node("a"), build.node("b", 1), build.node("c")]
    answer = make_room(*nodes, low, *running("other", "c", 4), build.pod("urgent", 4, priority=10), by="evicting")
    assert answer.proved_yes
    assert steps(answer)[:2] != [("evict", "low-0", ["a"]), ("apply", "urgent", [])]
    assert answer.value == 1


def test_a_pod_that_fits_no_empty_node_is_a_no_with_no_time_to_search():
    nodes = build.nodes("n", 3, cpu=4)
    pods = [build.deployment("web", 3, cpu=3), running("db", ["n-0", "n-1"], 2)]
    assert make_room(nodes, pods, build.pod("huge", cpu=5), time_limit=1e-6).fits is False
    assert make_room(nodes, pods, build.pod("large", cpu=4), time_limit=1e-6).fits is None
