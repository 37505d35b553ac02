"""Ended pods under `count/pods`, and webhooks that lose their pods."""

import pytest

from podfit import load, simulate
from tests import builders as b
from tests.scenarios.helpers import dumped, quota, running
from tests.scenarios.test_validation import NODES, OPEN, engine, ids, sparing, web


def job(name, completions=1):
    template = b.deployment(name, cpu=1, restartPolicy="Never")["spec"]["template"]
    spec = {"completions": completions, "template": template}
    return b.resource("batch/v1", "Job", name, "default", annotations={"podfit/duration": "10"}, spec=spec)


@pytest.mark.parametrize(
    ("hard", "conclusion"), [({"pods": 1}, True), ({"count/pods": 2}, False), ({"count/pods": 3}, True)]
)
def test_a_job_s_ended_pods_count_as_objects(hard, conclusion):
    assert simulate(load(NODES, job("j", 3), quota(hard))).conclusion is conclusion


@pytest.mark.parametrize("is_quota_first", [True, False])
def test_another_job_s_ended_pod_counts_until_it_is_deleted(is_quota_first):
    limit = [quota({"count/pods": 1})]
    cluster = load(NODES, job("first"), *(limit if is_quota_first else []))
    events = [{"at": 20, "apply": [job("second"), *([] if is_quota_first else limit)]}]
    kept = simulate(cluster, events=events)
    assert (kept.conclusion, ids(kept)) == (None, ["ended-pods"])
    deleted = simulate(cluster, events=[*events, {"at": 30, "delete": "Job/first"}])
    assert (deleted.conclusion, deleted.end) == (True, 40)


def test_deleting_a_pod_that_had_ended_in_the_dump_makes_room():
    done = b.live(b.pod("done", node="n", phase="Succeeded"))
    cluster = load(NODES, done, job("j"), quota({"count/pods": 1}))
    assert simulate(cluster).conclusion is False
    assert simulate(cluster, events=[{"at": 5, "delete": "done"}]).conclusion


@pytest.mark.parametrize(("then", "conclusion"), [([], False), ([{"at": 900, "delete": "Node/n"}], True)])
def test_a_pod_on_a_dead_node_counts_until_the_node_is_deleted(then, conclusion):
    cluster = load(NODES, running("web", 1, cpu=1), quota({"count/pods": 1}))
    assert simulate(cluster, events=[{"at": 1, "outage": "n"}, *then]).conclusion is conclusion


@pytest.mark.parametrize("event", [{"outage": "n"}, {"delete": "Node/n"}])
@pytest.mark.parametrize(
    ("objects", "conclusion"),
    [
        (engine("n"), None),
        (engine("n", "m"), True),
        (engine("m"), True),
        (engine("n", **OPEN), True),
        (engine("n", **sparing("engine")), True),
        ([*engine("n", **sparing("engine")), *engine("n", name="mesh", **sparing("mesh"))], None),
    ],
)
def test_a_webhook_that_must_admit_its_own_pods_may_not_come_back(objects, conclusion, event):
    run = simulate(load(NODES, dumped(web()), objects), events=[{"at": 1, **event}])
    assert (run.conclusion, ids(run)) == (conclusion, [] if conclusion else ["webhook-down"])


@pytest.mark.parametrize(("then", "caveat"), [([], "webhook-down"), ([{"at": 60, "uncordon": "m"}], "")])
def test_a_pod_is_only_late_if_the_webhook_comes_back(then, caveat):
    events = [{"at": 1, "cordon": "m"}, {"at": 1, "delete": "Node/n"}, *then]
    run = simulate(load(NODES, dumped(web()), engine("n", **sparing("engine"))), events=events)
    assert (run.conclusion, "".join(ids(run))) == (not caveat, caveat)
    assert any("is back: engine.test" in each for each in run.warnings) is (not caveat)


@pytest.mark.parametrize(("namespace", "caveats"), [("default", ["admission-changed"]), ("shop", [])])
def test_a_later_limit_range_that_would_change_a_daemon_set_s_pods_is_a_caveat(namespace, caveats):
    limits = {"limits": [{"type": "Container", "defaultRequest": {"cpu": "100"}}]}
    events = [
        {"at": 10, "apply": [b.resource("v1", "LimitRange", "large", namespace, spec=limits)]},
        {"at": 20, "apply": [b.node("late")]},
    ]
    assert ids(simulate(load(b.node("n"), b.daemon_set("agent")), events=events)) == caveats
