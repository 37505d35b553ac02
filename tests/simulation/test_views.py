"""What a backlog knows of the pods on the nodes outlasts a change to the nodes."""

import pytest

import podfit
from benchmarks import histories
from podfit.simulation.occupancy import Occupancy
from tests.simulation.test_backlogs import counting


@pytest.mark.parametrize("kind", ["priorities, anti-affinity", "priorities, shared GPUs"])
def test_a_cordon_takes_no_pass_over_all_pods_and_leaves_the_history_the_same(kind, monkeypatch):
    monkeypatch.setattr("podfit.events.queue.LONG_QUEUE", 0)
    cluster, _ = histories.backlog(kind, 70)
    events = [{"at": 700 * turn, "uncordon" if turn % 2 else "cordon": f"a-{turn // 2}"} for turn in range(16)]
    passes = counting(monkeypatch, Occupancy, "watch")
    simulator = podfit.Simulator(cluster, events=events, queue="reserve")
    kept = simulator.run().result()
    few = len(passes)
    assert 0 < few <= simulator._plane.cluster.occupancy.encodings
    monkeypatch.setattr(Occupancy, "view", lambda occupancy, kind: kind(occupancy))
    assert kept.events.equals(podfit.simulate(cluster, events=events, queue="reserve").events)
    assert len(passes) - few > 3 * few
