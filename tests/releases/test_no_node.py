"""A release that is too large to roll out in the time is a no if no empty node would take one of its pods."""

import pytest

from podfit.releases import setting_up
from tests import builders as b
from tests.releases.helpers import only, roll, rolling, running

NODES = [b.node(f"n{at}", 4) for at in range(3)]
CLUSTER = [
    NODES,
    running(b.deployment("web", 3, cpu=1), ["n0", "n1", "n2"]),
    running(b.deployment("api", 3, cpu=2), ["n0", "n1", "n2"]),
    running(b.stateful_set("db", 1, cpu="100m"), ["n0"]),
    running(b.deployment("same", 1, cpu="100m"), ["n0"]),
]
OTHERS = [
    rolling(b.deployment("api", 3, cpu="100m"), maxSurge=0, maxUnavailable=1),
    b.deployment("same", 1, cpu="100m"),
    *(b.deployment(f"new{number}", cpu="1m") for number in range(8)),
]


@pytest.fixture(params=["_SECONDS_TO_ROLL_A_POD", "_SECONDS_TO_READ_A_WORKLOAD"], ids=["no trials", "no set-up"])
def too_large(request, monkeypatch):
    monkeypatch.setattr(setting_up, request.param, 0.4)


@pytest.mark.usefixtures("too_large")
@pytest.mark.parametrize(
    "workload",
    [b.deployment("web", 3, cpu=5), b.stateful_set("db", 1, nodeSelector={"pool": "typo"}), b.deployment("big", cpu=5)],
    ids=["too large", "selector", "new"],
)
def test_a_pod_that_no_node_takes_decides_the_release(workload):
    answer = roll(CLUSTER, [*OTHERS, workload], time_limit=1)
    assert (answer.finishes, answer.trials, answer.unchanged) == (False, 1, 1)
    assert only(answer)["workload"] == f"default/{workload['metadata']['name']}"
    assert "0/3 nodes are available" in answer.verdict
    assert any("even if it were empty" in each for each in answer.warnings)


@pytest.mark.usefixtures("too_large")
@pytest.mark.parametrize(
    "rest",
    [
        [b.deployment("web", 3, cpu=2)],
        [b.deployment("web", 3, cpu=5), b.node("large", 32)],
        [b.deployment("web", 0, cpu=5)],
        [rolling(b.stateful_set("db", 1, cpu=5), partition=1)],
        [b.with_spec(b.stateful_set("db", 1, cpu=5), updateStrategy={"type": "OnDelete"})],
    ],
    ids=["another workload makes room", "a node comes with it", "no replicas", "partition", "on delete"],
)
def test_a_release_that_finishes_is_never_a_no(rest, monkeypatch):
    assert roll(CLUSTER, [*OTHERS, *rest], time_limit=0.5).finishes is not False
    monkeypatch.undo()
    assert roll(CLUSTER, [*OTHERS, *rest], time_limit=0.5).finishes is True


def test_with_time_for_its_trials_every_workload_is_judged():
    answer = roll(CLUSTER, [*OTHERS, b.deployment("web", 3, cpu=5)], time_limit=0.5)
    assert answer.finishes is False
    assert answer.workloads["finishes"].to_list() == [False, *[True] * 9]
