"""The proof for steered pools, against every order of arrival and every choice of node."""

import random
from functools import cache
from typing import NamedTuple

import pytest

import podfit
from podfit.solver.prepared import Prepared
from podfit.solver.steering.proof import pools_hold_in_any_order
from tests import builders as build

HOST = "kubernetes.io/hostname"


class App(NamedTuple):
    replicas: int
    cpu: int
    memory: int = 1
    slot_class: str = ""
    cap: int = 0
    namespace: str = "default"
    rule: str = ""
    """Its own: "apart", "zones" or "hosts"."""


def is_proved(apps, zones, room):
    objects = [build.node(f"n{number}", room, f"{room}Gi", zone=zone) for number, zone in enumerate(zones)]
    for number, app in enumerate(apps):
        name = f"app{number}"
        spread = {"zones": [build.spread(name)], "hosts": [build.spread(name, HOST)]}.get(app.rule, [])
        if app.cap:
            spread.append(build.spread({"slots": app.slot_class}, HOST, app.cap, minDomains=1000))
        objects.append(
            build.deployment(
                name,
                app.replicas,
                app.namespace,
                {"app": name, "slots": app.slot_class or "none"},
                cpu=app.cpu,
                memory=f"{app.memory}Gi",
                spread=spread,
                affinity=build.anti_affinity(name) if app.rule == "apart" else None,
            )
        )
    return pools_hold_in_any_order(Prepared(podfit.load(build.as_list(objects)).snapshot).problem)


def always_fits(apps, zones, room):
    """A layout has, for each node, how many pods of each app it holds."""

    def passes(layout, number, node):
        app = apps[number]
        there = list(zip(apps, layout[node], strict=True))
        in_zone = {zone: sum(on[number] for on, at in zip(layout, zones, strict=True) if at == zone) for zone in zones}
        counted = sum(n for each, n in there if (each.namespace, each.slot_class) == (app.namespace, app.slot_class))
        return (
            app.cpu + sum(each.cpu * pods for each, pods in there) <= room
            and app.memory + sum(each.memory * pods for each, pods in there) <= room
            and (not app.cap or counted < app.cap)
            and (app.rule != "apart" or not layout[node][number])
            and (app.rule != "zones" or in_zone[zones[node]] == min(in_zone.values()))
            and (app.rule != "hosts" or layout[node][number] == min(on[number] for on in layout))
        )

    @cache
    def holds(layout):
        for number, app in enumerate(apps):
            if sum(on[number] for on in layout) < app.replicas:
                nodes = [node for node in range(len(zones)) if passes(layout, number, node)]
                if not nodes:
                    return False
                for node in nodes:
                    fuller = tuple(pods + (each == number) for each, pods in enumerate(layout[node]))
                    if not holds((*layout[:node], fuller, *layout[node + 1 :])):
                        return False
        return True

    return holds(((0,) * len(apps),) * len(zones))


LARGE = App(2, 6, slot_class="large", cap=1)
SMALL = App(4, 2, slot_class="small", cap=2)


@pytest.mark.parametrize(
    ("apps", "room", "holds"),
    [
        pytest.param([LARGE, SMALL], 10, True, id="slots that fill the nodes exactly"),
        pytest.param([LARGE, SMALL], 9, False, id="slots that overfill the nodes"),
        pytest.param([LARGE, SMALL._replace(cap=0)], 10, False, id="small pods with no cap"),
        pytest.param([LARGE, SMALL._replace(replicas=5)], 12, False, id="more pods than slots"),
        pytest.param([App(6, 3)], 10, True, id="equal pods need no cap"),
        pytest.param([App(7, 3)], 10, False, id="one equal pod too many"),
        pytest.param(
            [LARGE, SMALL._replace(replicas=2), SMALL._replace(replicas=2, namespace="other")],
            10,
            False,
            id="a cap does not count another namespace",
        ),
        pytest.param(
            [SMALL._replace(replicas=2), SMALL._replace(replicas=2, rule="apart")],
            10,
            False,
            id="others take the slots of the one node without a sibling",
        ),
        pytest.param([LARGE, App(4, 2, rule="hosts")], 10, True, id="a spread of its own stands in for a cap"),
        pytest.param([LARGE, SMALL._replace(rule="zones")], 10, True, id="a zone spread with slots in each zone"),
    ],
)
def test_the_proof_agrees_with_every_order(apps, room, holds):
    assert always_fits(apps, "ab", room) == holds
    assert is_proved(apps, "ab", room) == holds


@pytest.mark.parametrize("instances", [60, pytest.param(700, marks=pytest.mark.slow)])
def test_what_is_proved_holds_in_every_order_and_for_every_choice_of_node(instances):
    rng = random.Random(instances)
    proved = 0
    refuted = 0
    for _ in range(instances):
        zones = rng.choice(["aa", "ab", "aab", "abc"])
        caps = {"x": rng.randint(1, 3), "y": rng.randint(1, 3), "": 0}
        apps = []
        for _ in range(rng.randint(2, 3)):
            rule = rng.choice(["", "", "apart", "zones", "hosts"])
            slot_class = rng.choice(["x", "x", "y", ""])
            cap = 0 if rule == "hosts" or rng.random() < 0.1 else caps[slot_class] + (rng.random() < 0.1)
            namespace = rng.choice(["default"] * 4 + ["other"])
            apps.append(App(rng.randint(1, 3), rng.randint(1, 4), rng.randint(1, 4), slot_class, cap, namespace, rule))
        # The smallest nodes that the proof accepts are the likeliest to show a fault in it.
        room = next((room for room in range(4, 14) if always_fits(apps, zones, room)), 14)
        if room > 4:
            assert not is_proved(apps, zones, room - 1), (apps, zones, room - 1)
            refuted += 1
        proved += room < 14 and is_proved(apps, zones, room)
    assert proved > instances // 4
    assert refuted > instances // 2
