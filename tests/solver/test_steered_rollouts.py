"""Steered fleets against every order of arrival, and every course of any series of rollouts, one at a time."""

import random
from typing import NamedTuple

import pytest

import podfit
from podfit.encoding.spec import HOSTNAME, ZONE
from podfit.releases.surges import surges
from podfit.scenarios.buying.offers import offerings_for
from podfit.solver.budget import Budget
from podfit.solver.sizing.terms import FleetTerms, Surge
from podfit.solver.steering.rules import POOL_LABEL
from podfit.solver.steering.steered_fleet import find_steered_fleet
from tests import builders as build

CORES = 10
CATALOG = [{"name": "ten", "cpu": CORES, "memory": "64Gi", "price": 1}]


class App(NamedTuple):
    name: str
    replicas: int
    cpu: int
    unavailable: int = 0
    surge: int = 1
    rule: str = ""
    """Its own: "apart", or a spread over "zones" or "hosts"."""
    by_revision: bool = False

    def manifest(self):
        keys = {"matchLabelKeys": ["pod-template-hash"]} if self.by_revision else {}
        spread = {"zones": build.spread(self.name, **keys), "hosts": build.spread(self.name, HOSTNAME, **keys)}
        affinity = build.anti_affinity(self.name) if self.rule == "apart" else None
        made = build.deployment(
            self.name, self.replicas, cpu=self.cpu, spread=spread.get(self.rule, ()), affinity=affinity
        )
        made["spec"]["strategy"] = {"rollingUpdate": {"maxSurge": self.surge, "maxUnavailable": self.unavailable}}
        return made


def steer(objects, *, for_rollouts=True, hpa="current", **terms):
    cluster = podfit.load(build.as_list(objects), hpa=hpa)
    offers = offerings_for(cluster, CATALOG, zones="a,b")
    terms = FleetTerms(surges=surges(cluster) if for_rollouts else {}, **terms)
    return find_steered_fleet(offers.snapshot, offers.offerings, terms, None, Budget(0.06, deterministic=True))


def never_sticks(apps, fleet):
    """Pools share no node and no workload, so each is played through alone."""
    nodes = [fleet.offerings[each].node.labels for each in fleet.offerings.listed(fleet.counts).tolist()]
    patches = {app: fleet.steering["Deployment", f"default/{app.name}"] for app in apps}
    return all(
        pool_never_sticks(
            {app: patch for app, patch in patches.items() if dict(patch.node_selector)[POOL_LABEL] == pool},
            [labels[ZONE] for labels in nodes if labels[POOL_LABEL] == pool],
        )
        for pool in {labels[POOL_LABEL] for labels in nodes}
    )


def pool_never_sticks(patches, zones):
    """A layout has for each node its zone and its pods, each an app and whether it is of an old revision."""

    def passes(layout, app, position):
        zone, there = layout[position]
        caps = [each.max_skew for each in patches[app].spread if each.hard]
        counted = [pods.count((app, False)) + (0 if app.by_revision else pods.count((app, True))) for _, pods in layout]
        in_zone = {each: sum(n for n, (at, _) in zip(counted, layout, strict=True) if at == each) for each in zones}
        return (
            app.cpu + sum(each.cpu for each, _ in there) <= CORES
            and all(sum(patches[each].labels == patches[app].labels for each, _ in there) < cap for cap in caps)
            and (app.rule != "apart" or all(each != app for each, _ in there))
            and (app.rule != "zones" or in_zone[zone] == min(in_zone.values()))
            and (app.rule != "hosts" or counted[position] == min(counted))
        )

    def with_pods(layout, position, pods):
        return tuple(sorted([*layout[:position], (layout[position][0], tuple(sorted(pods))), *layout[position + 1 :]]))

    def starting(layout, app):
        fitting = [position for position in range(len(layout)) if passes(layout, app, position)]
        return [with_pods(layout, position, [*layout[position][1], (app, False)]) for position in fitting]

    def stopping(layout, app):
        for position, (_, pods) in enumerate(layout):
            if (app, True) in pods:
                index = pods.index((app, True))
                yield with_pods(layout, position, pods[:index] + pods[index + 1 :])

    def released(layout, app):
        return tuple(sorted((zone, tuple(sorted((each, each == app) for each, _ in pods))) for zone, pods in layout))

    waiting = [tuple((zone, ()) for zone in sorted(zones))]
    seen = set(waiting)
    while waiting:
        layout = waiting.pop()
        pods = [pod for _, there in layout for pod in there]
        unfinished = [app for app in patches if pods.count((app, False)) < app.replicas or (app, True) in pods]
        following = [] if unfinished else [released(layout, app) for app in patches]
        for app in unfinished:
            new = pods.count((app, False))
            extra = new + pods.count((app, True)) - app.replicas
            steps = starting(layout, app) if new < app.replicas and extra < app.surge else []
            steps += stopping(layout, app) if extra > -app.unavailable else []
            if not steps:
                return False
            following += steps
        waiting += set(following) - seen
        seen.update(following)
    return True


@pytest.mark.parametrize(
    "apps",
    [
        pytest.param([App("large", 3, 6), App("small", 6, 2, unavailable=1)], id="a full cap"),
        pytest.param([App("web", 2, 5)], id="a full node with no cap"),
        pytest.param([App("web", 1, 1, rule="apart")], id="one replica that avoids its successor"),
        pytest.param([App("web", 3, 1, rule="apart")], id="a replica on every node"),
        pytest.param([App("web", 4, 5, rule="zones")], id="full zones"),
        pytest.param([App("web", 4, 5, 1, rule="zones", by_revision=True)], id="a spread for each revision"),
    ],
)
def test_a_rollout_that_would_stick_on_the_tightest_fleet_has_room(apps):
    objects = [app.manifest() for app in apps]
    assert not never_sticks(apps, steer(objects, for_rollouts=False))
    assert never_sticks(apps, steer(objects))


def test_no_room_is_bought_for_workloads_that_stop_a_pod_first():
    apps = [App("large", 3, 6, unavailable=1), App("small", 6, 2, unavailable=1)]
    fleet = steer([app.manifest() for app in apps])
    assert fleet.cost == 3
    assert never_sticks(apps, fleet)


def test_the_workloads_of_a_class_share_one_spare_slot():
    assert steer([App(f"app{number}", 1, 5).manifest() for number in range(5)]).cost == 3


def test_the_node_that_is_there_to_be_lost_is_the_room_for_a_rollout():
    apps = [App("web", 2, 6)]
    fleet = steer([apps[0].manifest()], survive=HOSTNAME)
    assert fleet.cost == 3
    assert never_sticks(apps, fleet)


@pytest.mark.parametrize(("max_surge", "nodes"), [(0, 2), (1, 3)])
def test_a_daemon_set_that_surges_has_room_on_every_node(max_surge, nodes):
    agent = build.daemon_set("agent", cpu=1)
    agent["spec"]["updateStrategy"] = {"rollingUpdate": {"maxSurge": max_surge, "maxUnavailable": 1 - max_surge}}
    assert steer([agent, App("web", 6, 3, unavailable=1).manifest()]).cost == nodes


@pytest.mark.parametrize("instances", [8, pytest.param(120, marks=pytest.mark.slow)])
def test_no_series_of_rollouts_sticks(instances):
    rng = random.Random(instances)
    for _ in range(instances):
        apps = [
            App(
                f"app{number}",
                replicas=rng.randint(1, 3),
                cpu=rng.randint(1, 6),
                unavailable=rng.choice([0, 0, 1]),
                surge=rng.randint(1, 2),
                rule=rng.choice(["", "", "apart", "zones", "hosts"]),
                by_revision=rng.random() < 0.3,
            )
            for number in range(rng.randint(2, 3))
        ]
        assert never_sticks(apps, steer([app.manifest() for app in apps])), apps


def with_strategy(strategy, replicas=8):
    made = build.deployment("web", replicas, cpu=1)
    made["spec"]["strategy"] = strategy
    if "canary" in strategy or "blueGreen" in strategy:
        made |= {"apiVersion": "argoproj.io/v1alpha1", "kind": "Rollout"}
    return made


STEPS = {"trafficRouting": {"nginx": {}}, "steps": [{"setWeight": 25}, {"setWeight": 50}]}


@pytest.mark.parametrize(
    ("workload", "expected"),
    [
        (with_strategy({}, 3), [Surge(1, 1)]),
        (with_strategy({}, 8), [Surge(0, 2)]),
        (with_strategy({"rollingUpdate": {"maxUnavailable": 0, "maxSurge": "50%"}}), [Surge(1, 4)]),
        (with_strategy({"rollingUpdate": {"maxUnavailable": "10%", "maxSurge": 0}}), [Surge(0, 0)]),
        (with_strategy({"type": "Recreate"}), []),
        (with_strategy({"blueGreen": {"activeService": "web"}}), [Surge(8, 8)]),
        (with_strategy({"canary": STEPS}), [Surge(8, 8)]),
        (with_strategy({"canary": {**STEPS, "dynamicStableScale": True}}), [Surge(4, 4)]),
        (build.stateful_set("db", 1, cpu=1), [Surge(0, 0)]),
    ],
)
def test_the_surge_follows_the_strategy(workload, expected):
    assert list(surges(podfit.load([workload])).values()) == expected


def test_a_surge_that_is_among_the_pods_is_not_counted_again():
    assert list(surges(podfit.load([with_strategy({}, 3)], surge=True)).values()) == [Surge()]


def test_an_autoscaled_workload_has_slots_and_room_to_roll_at_the_size_that_was_asked_for():
    target = {"apiVersion": "apps/v1", "kind": "Deployment", "name": "small"}
    spec = {"scaleTargetRef": target, "minReplicas": 2, "maxReplicas": 5}
    autoscaler = build.resource("autoscaling/v2", "HorizontalPodAutoscaler", "small", "default", spec=spec)
    large = App("large", 2, 6)
    small = App("small", 2, 2)
    fleet = steer([large.manifest(), small.manifest(), autoscaler], hpa="max")
    assert fleet.cost == 3
    for replicas in range(2, 6):
        assert never_sticks([large, small._replace(replicas=replicas)], fleet)
    assert not never_sticks([large, small._replace(replicas=6)], fleet)
