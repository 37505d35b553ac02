"""Agreement with kube-scheduler that needs no binaries: recorded traces, and the `kube` policy against `explain`."""

import pytest

import podfit
from benchmarks import cases
from tests.builders import as_list
from tests.kube import clusters, conformance, recordings
from tests.oracle import World, bind, faults

TRACES = sorted(recordings.FOLDER.glob("*.jsonl"))


@pytest.mark.parametrize("path", TRACES, ids=lambda path: path.stem)
def test_feasible_nodes_scores_and_messages_equal_the_recorded_ones(path):
    assert conformance.disagreements(*recordings.read(path)) == []


def test_a_changed_score_node_or_message_is_noticed():
    objects, attempts = recordings.read(TRACES[0])
    step = next(step for step, attempt in enumerate(attempts) if attempt["scores"])
    scored = attempts[step]
    for change in ({"scores": {}}, {"feasible": scored["feasible"][1:]}, {"message": "0/0 nodes are available."}):
        assert conformance.disagreements(objects, [*attempts[:step], scored | change])


def greedy_faults(objects, seed=0):
    """The steps of the `kube` policy that `explain` does not rank first, and the pods it left though they fit."""
    plan = podfit.place(podfit.load(*objects), policy="kube", fixes=False, seed=seed).to_dict()
    placements = plan["placements"]
    assert placements
    found = faults(objects, placements)
    for step, row in enumerate(placements):
        now = conformance.at_turn_of(row["pod"], bind(objects, placements[:step]))
        feasible, scores = conformance.ranking(podfit.load(as_list(now)), row["pod"])
        totals = {node: sum(each[index] for each in scores.values()) for index, node in enumerate(feasible)}
        if totals.get(row["node"]) != max(totals.values(), default=0):
            found.append(f"step {step}: {row['pod']} took {row['node']} of {totals}")
    end = World(bind(objects, placements))
    return found + [f"{name} still fits" for name, pod in end.pending.items() if not pod.gang and end.feasible(name)]


@pytest.mark.parametrize("family", ["rules", "rich"])
@pytest.mark.parametrize("seed", range(2))
def test_the_kube_policy_takes_a_top_scored_node_at_every_step(family, seed):
    assert greedy_faults(clusters.FAMILIES[family](seed), seed) == []


@pytest.mark.parametrize("seed", range(12))
def test_long_runs_of_equal_pods_go_as_they_would_one_by_one(seed):
    assert greedy_faults(clusters.runs(seed), seed) == []


def test_the_kube_policy_is_greedy_on_replicated_services():
    assert greedy_faults(cases.make("services", nodes=10)) == []
