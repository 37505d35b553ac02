"""A pod that is refused at 0 is tried again at 100 if, and only if, the event may help it."""

import pytest

from tests import builders as b
from tests.devices import builders as d
from tests.simulation.helpers import column, run, stepper

FULL = [b.node("n", cpu=2), b.pod("old", 2, node="n")]
SSD, TAINTED = {"disk": "ssd"}, {"taints": [b.taint("k")]}
SITUATIONS = {
    "resources": [*FULL, b.pod("p", 2)],
    "selector": [*FULL, b.pod("p", nodeSelector=SSD)],
    "taint": [b.node("n", **TAINTED), b.pod("old", node="n"), b.pod("p")],
    "cordon": [b.node("n", unschedulable=True), b.pod("old", node="n"), b.pod("p")],
    "port": [b.node("n"), b.pod("old", node="n", ports=[80]), b.pod("other", node="n"), b.pod("p", ports=[80])],
    "affinity": [*FULL, b.pod("p", affinity=b.affinity("db"))],
    "spread": [b.node("n"), b.pod("old", node="n"), b.pod("p", labels={"app": "p"}, spread=b.spread("p"))],
    "claim": [
        *d.gpu_node("n", 1),
        *d.nvidia_classes(),
        d.template("gpu", d.request()),
        b.pod("old", node="n", **d.uses("gpu")),
        b.pod("p", **d.uses("gpu")),
    ],
}


@pytest.mark.parametrize(
    ("situation", "event", "wakes"),
    [
        ("resources", {"delete": "old"}, True),
        ("resources", {"complete": "old"}, True),
        ("resources", {"apply": b.pod("old", 1, node="n")}, True),
        ("resources", {"apply": b.pod("p", 1)}, True),
        ("resources", {"apply": b.pod("p", 2, labels=SSD)}, False),
        ("resources", {"apply": b.node("big", cpu=2)}, True),
        ("resources", {"apply": b.node("small", cpu=1)}, False),
        ("resources", {"apply": b.node("n", cpu=3)}, True),
        ("resources", {"apply": b.node("n", cpu=2, memory="1Ti")}, False),
        ("resources", {"apply": b.pod("another")}, False),
        ("claim", {"delete": "old"}, True),
        ("claim", {"apply": b.pod("another")}, False),
        ("selector", {"delete": "old"}, False),
        ("selector", {"apply": b.node("m")}, False),
        ("selector", {"apply": b.node("m", labels=SSD)}, True),
        ("selector", {"apply": b.node("n", cpu=2, labels=SSD)}, True),
        ("taint", {"apply": b.node("m", **TAINTED)}, False),
        ("taint", {"apply": b.node("n")}, True),
        ("taint", {"apply": b.pod("p", tolerations=[b.toleration("other")])}, True),
        ("cordon", {"apply": b.node("m", unschedulable=True)}, False),
        ("cordon", {"uncordon": "n"}, True),
        ("cordon", {"apply": b.pod("p", tolerations=[b.toleration("other")])}, False),
        ("cordon", {"apply": b.pod("p", tolerations=[b.toleration()])}, True),
        ("port", {"delete": "other"}, False),
        ("port", {"delete": "old"}, True),
        ("port", {"apply": b.node("m", **TAINTED)}, True),
        ("affinity", {"apply": b.pod("any")}, True),
        ("affinity", {"apply": b.pod("old", 2, node="n", labels=SSD)}, True),
        ("affinity", {"cordon": "n"}, False),
        ("spread", {"delete": "old"}, False),
        ("spread", {"apply": b.pod("old", node="n", labels={"app": "p"})}, True),
        ("spread", {"apply": b.pod("far", namespace="other", labels={"app": "p"})}, False),
        ("spread", {"apply": b.node("m")}, False),
        ("spread", {"apply": b.node("m", zone="a")}, True),
    ],
)
def test_waking_by_cause(situation, event, wakes):
    result = run(SITUATIONS[situation], events=[{"at": 100, **event}], until=200)
    assert column(result, "attempts")["p"] == 1 + wakes


def test_a_woken_pod_waits_out_its_backoff():
    events = [{"at": 0.25, "delete": "old"}]
    assert column(run(SITUATIONS["resources"], events=events), "bound_at")["p"] == 1


def test_popping_from_backoff_skips_the_wait():
    events = [{"at": 0.25, "delete": "old"}]
    assert column(run(SITUATIONS["resources"], events=events, pop_from_backoff=True), "bound_at")["p"] == 0.25


@pytest.mark.parametrize(("until", "attempts"), [(329, 1), (330, 2), (659, 2), (660, 3), (330 * 10**8, 1 + 10**8)])
def test_idle_retries_are_counted_without_being_run(until, attempts):
    assert column(run(SITUATIONS["resources"], until=until), "attempts")["p"] == attempts


def test_a_gated_pod_is_not_tried_until_its_last_gate_goes():
    simulator = stepper(b.node("n"), b.pod("p", schedulingGates=[{"name": "a"}, {"name": "b"}])).advance(1000)
    simulator.apply(b.pod("p", schedulingGates=[{"name": "a"}]), b.node("m")).advance(1000)
    (condition,) = simulator.status("p")["status"]["conditions"]
    assert (condition["reason"], column(simulator, "attempts")["p"]) == ("SchedulingGated", 0)
    assert condition["message"] == "Scheduling is blocked due to non-empty scheduling gates"
    assert column(simulator.apply(b.pod("p")).advance(), "bound_at")["p"] == 2000


def test_the_condition_has_the_schedulers_message_and_its_time_moves_only_when_it_flips():
    cluster = [b.nodes("small", 10, cpu=1), b.nodes("closed", 2, cpu=1, unschedulable=True), b.pod("p", 2)]
    simulator = stepper(cluster)

    def condition():
        (found,) = simulator.advance(5).status("p")["status"]["conditions"]
        return found["status"], found.get("message"), found["lastTransitionTime"][-3:-1]

    assert condition() == (
        "False",
        "0/12 nodes are available: 10 Insufficient cpu, 2 node(s) were unschedulable.",
        "00",
    )
    simulator.uncordon("closed-0")
    assert condition() == (
        "False",
        "0/12 nodes are available: 1 node(s) were unschedulable, 11 Insufficient cpu.",
        "00",
    )
    simulator.apply(b.node("big"))
    assert condition() == ("True", None, "10")
    assert simulator.result().conditions.select("time", "reason").rows() == [(0, "Unschedulable"), (10, "")]


def test_a_pod_that_finds_no_nodes_at_all_takes_the_first():
    result = run(b.pod("p"), events=[{"at": 7, "apply": b.node("n")}])
    assert result.conditions["message"][0] == "no nodes available to schedule pods"
    assert column(result, "bound_at") == {"p": 7}
