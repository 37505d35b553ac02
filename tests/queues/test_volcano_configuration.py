"""What the actions and plugins in Volcano's ConfigMap change."""

import json

import msgspec
import pytest

import podfit
from podfit.encoding.errors import InputError
from podfit.scenarios.formats.excerpts import held_settings
from tests import builders as build
from tests.queues.objects import GPU
from tests.queues.test_limits import under_volcano, volcano_queue
from tests.queues.test_questions import QUICK
from tests.queues.test_sharing import NODE, QUEUES, outcome, volcano_pod

USUAL = "enqueue, allocate, backfill"


def config_map(text):
    data = {"volcano-scheduler.conf": text}
    return build.resource("v1", "ConfigMap", "volcano-scheduler-configmap", "volcano-system", data=data)


def configured(*plugins, actions=USUAL, usual=("gang", "predicates")):
    """A plugin is a name, or YAML that starts with one."""
    lines = "".join(f"  - {{name: {each}}}\n" for each in (*usual, *plugins))
    return config_map(f'actions: "{actions}"\ntiers:\n- plugins:\n{lines}')


@pytest.mark.parametrize(
    ("actions", "expected"), [(USUAL, (False, set())), ("allocate,reclaim", (None, {"queue-reclaim"}))]
)
def test_room_is_reclaimed_only_by_that_action(actions, expected):
    pods = [volcano_pod("x", "a", 8, node="n"), volcano_pod("y", "b", 4)]
    assert outcome(podfit.explain([NODE, *QUEUES, *pods, configured("capacity", actions=actions)], "y")) == expected


@pytest.mark.parametrize(
    ("plugins", "placed"),
    [((), 6), (("proportion",), 4), (("capacity",), 4), (("capacity, enableHierarchy: true",), 2)],
)
def test_the_plugins_decide_which_capabilities_hold(plugins, placed):
    queues = [volcano_queue("top", capability={GPU: 2}), volcano_queue("a", capability={GPU: 4}, parent="top")]
    plan = podfit.place([NODE, *queues, under_volcano("x", 6, "a", gpu=1), configured(*plugins)], **QUICK)
    assert plan.placed == placed


@pytest.mark.parametrize(("plugin", "conclusion"), [("proportion", False), ("capacity", True)])
def test_only_proportion_lets_large_jobs_block_each_other(plugin, conclusion):
    pods = [volcano_pod("x", "a", 8, 100), volcano_pod("y", "b", 8, 100)]
    assert podfit.simulate([NODE, *QUEUES, *pods, configured(plugin)]).conclusion is conclusion


@pytest.mark.parametrize(
    ("settings", "preempted", "ids"),
    [([], 1, {"queue-rules"}), ([configured()], 0, set()), ([configured(actions="allocate, preempt")], 1, set())],
)
def test_under_another_order_its_pods_preempt_only_by_that_action(settings, preempted, ids):
    pods = [volcano_pod("low", "a", 8, 100, node="n"), volcano_pod("high", "a", 8, 100, priority=9)]
    run = podfit.simulate([NODE, *QUEUES, *pods, *settings], queue="reserve")
    assert (run.preempted, outcome(run)[1]) == (preempted, ids)


@pytest.mark.parametrize(
    ("settings", "gpus", "expected"),
    [
        (configured("binpack", "drf"), 1, (True, set())),
        (configured("usage"), 1, (None, {"queue-rules"})),
        (configured(actions="enqueue, allocate"), 1, (True, set())),
        (configured(actions="enqueue, allocate"), 0, (None, {"queue-rules"})),
        (configured(usual=()), 9, (None, {"volcano-plugins"})),
    ],
)
def test_other_rules_are_caveats(settings, gpus, expected):
    assert outcome(podfit.place([NODE, volcano_pod("x", "a", gpus), settings], **QUICK)) == expected


def test_a_faulty_configuration_is_named():
    with pytest.raises(InputError, match=r"data\.volcano-scheduler\.conf.*tiers"):
        podfit.place([NODE, volcano_pod("x", "a", 1), config_map("tiers: 3")])


def test_a_snapshot_keeps_the_names_and_not_the_arguments():
    given = build.live(configured("extender, arguments: {extender.urlPrefix: secret}"))
    (kept,) = held_settings(msgspec.Raw(json.dumps(given).encode()))
    assert "secret" not in json.dumps(kept)
    assert "plugin extender" in podfit.place([NODE, volcano_pod("x", "a", 1), kept], **QUICK).verdict


@pytest.mark.parametrize(
    "queues",
    [
        [volcano_queue("top", capability={GPU: 2}), volcano_queue("a", parent="top")],
        [build.live(volcano_queue("a", capability={GPU: 2}))],
    ],
)
def test_without_the_config_map_a_limit_that_it_could_lift_proves_no_no(queues):
    def answer(pods, *settings):
        return podfit.place([NODE, *queues, under_volcano("x", pods, "a", gpu=1), *settings], **QUICK)

    assert (answer(3).placed, *outcome(answer(3))) == (2, None, {"volcano-limits"})
    assert answer(2).conclusion
    assert outcome(answer(3, configured("capacity, enableHierarchy: true"))) == (False, set())
