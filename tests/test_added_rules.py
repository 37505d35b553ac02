"""A rule that is added by the docs' recipe holds in every question, with no change to the solver.

The oracle judges each answer under a plain copy of the rule. `python -m tests.test_added_rules FIRST COUNT` runs more
seeds.
"""

import itertools
import random
import sys

import pytest

import podfit
from podfit.encoding import encode
from podfit.encoding.bindings import Bindings
from podfit.solver.prepared import Prepared
from podfit.solver.verify.replay import InvalidPlanError, check_plan
from tests.builders import ZONE, node, nodes, pod, pods
from tests.encoding import added_rules
from tests.moves import oracle
from tests.oracle import BruteForce, World, bind, faults, filters, values

SEEDS = range(2)
SEARCH = {"time_limit": 0.3, "deterministic": True}
NAMESPACES = ("default", "batch")
TYPES = {"small": (4, 2), "large": (12, 3)}
"""CPUs and price."""


def add(rule, monkeypatch):
    monkeypatch.setattr(encode, "RULES", (*encode.RULES, rule))
    monkeypatch.setitem(filters.FILTERS, rule.name, rule.plain)


def cluster(seed, running, pending, priorities=(10,)):
    """Three nodes in two zones. The running pods obey the rule."""
    rng = random.Random(seed)
    objects = [node(name, rng.choice([4, 6, 8]), zone=zone) for name, zone in zip("abc", "xyx", strict=True)]
    for number in range(running):
        [new] = oracle.owned(pod(f"r{number}", rng.choice([1, 2]), namespace=NAMESPACES[number % 2]))
        name = f"{NAMESPACES[number % 2]}/r{number}"
        if hosts := World([*objects, new]).feasible(name):
            objects += bind([new], [{"pod": name, "node": rng.choice(hosts)}])
    for number in range(pending):
        fields = {"namespace": rng.choice(NAMESPACES), "priority": rng.choice(priorities)}
        objects += oracle.owned(pod(f"p{number}", rng.choice([1, 1, 2, 3]), **fields))
    return objects


def most_that_fit(objects):
    return sum(BruteForce(objects).optimum().values())


# Each check asserts that a plan is valid and its claims true. It returns whether the answer is proved to be the best.


def place(seed):
    objects = cluster(seed, 1, 7, priorities=(10, 20))
    best = BruteForce(objects).optimum()
    for policy in ("kube", "optimal"):
        answer = podfit.place(podfit.load(*objects), policy=policy, **SEARCH).to_dict()
        assert faults(objects, answer["placements"]) == []
        assert answer["tiers"][0]["bound"] >= next(iter(best.values()))
        assert answer["status"] != "optimal" or values(objects, answer["placements"]) == best
    return answer["status"] == "optimal"


def size(seed):
    pending = [pod("host", 1), *(each for each in cluster(seed, 0, 4, priorities=(0,)) if each["kind"] == "Pod")]
    catalog = [{"name": name, "cpu": cpu, "memory": "8Gi", "price": price} for name, (cpu, price) in TYPES.items()]
    answer = podfit.size(
        podfit.load(*pending), catalog, zones="x,y", kube=False, **SEARCH | {"time_limit": 1}
    ).to_dict()
    bought = [node(row["name"], TYPES[row["type"]][0], zone=row["zone"]) for row in answer["nodes"]]
    assert faults(bought + pending, answer["placements"]) == []
    offers = list(itertools.product(TYPES, "xy"))
    for count in range(1, len(pending) + 1):
        for fleet in itertools.combinations_with_replacement(offers, count):
            if sum(TYPES[name][1] for name, _ in fleet) < answer["bound"]:
                cheaper = [node(f"n{at}", TYPES[name][0], zone=zone) for at, (name, zone) in enumerate(fleet)]
                assert most_that_fit(cheaper + pending) < answer["placed"]
    return answer["status"] == "optimal"


def headroom(seed):
    objects = cluster(seed, 2, 0)
    copy = [pod("web", 2), pod("job", 1, namespace="batch")]
    answer = podfit.headroom(podfit.load(*objects), copy, **SEARCH)

    def copies(count):
        named = itertools.product(range(1, count + 1), copy)
        return [{**p, "metadata": {**p["metadata"], "name": f"{p['metadata']['name']}-copy-{n}"}} for n, p in named]

    assert answer.placements.height == 2 * answer.copies
    assert faults(objects + copies(answer.copies), answer.placements.to_dicts()) == []
    assert not BruteForce(objects + copies(answer.bound + 1)).places_all
    return answer.status == "optimal"


def drain(seed):
    objects = cluster(seed, 6, 0)
    answer = podfit.drain(podfit.load(*objects), "a", **SEARCH).to_dict()
    displaced = {each.name: None for each, host in World(objects).bound if host.name == "a"}
    left = oracle.on(displaced, objects[1:])
    assert faults(left, answer["placements"]) == []
    optimal = answer["cases"][0]["status"] == "optimal"
    assert not optimal or len(answer["placements"]) == most_that_fit(left)
    assert answer["room"] in (BruteForce(left).places_all, None)
    return optimal


def consolidate(seed):
    objects = cluster(seed, 4, 0)
    answer = podfit.consolidate(podfit.load(*objects), policy="optimal", **SEARCH).to_dict()
    assert oracle.move_faults(objects, answer) == []
    assert answer["bound"] >= oracle.best_consolidation(objects, dict.fromkeys("abc", 1))[0]
    return answer["status"] == "optimal"


def make_room_by_moving(seed):
    objects = cluster(seed, 4, 2)
    answer = podfit.make_room(podfit.load(*objects), policy="optimal", **SEARCH).to_dict()
    assert oracle.move_faults(objects, answer) == []
    optimal = answer["status"] == "optimal"
    assert not optimal or (len(answer["placements"]), -len(answer["moves"])) == oracle.best_by_moving(objects)
    return optimal


def make_room_by_evicting(seed):
    objects = cluster(seed, 5, 3)
    answer = podfit.make_room(podfit.load(*objects), by="evicting", policy="optimal", **SEARCH).to_dict()
    evicted = [row["pod"] for row in answer["evictions"]]
    assert faults(oracle.without(evicted, objects), answer["placements"]) == []
    optimal = answer["status"] == "optimal"
    assert not optimal or (len(answer["placements"]), -len(evicted)) == oracle.best_by_evicting(objects)[:2]
    return optimal


def largest_gang(seed):
    objects = cluster(seed, 3, 0)
    answer = podfit.largest_gang(podfit.load(*objects), [pod("w", 1, namespace="batch")], level=ZONE, **SEARCH)
    rows = answer.to_dict()["domains"]
    for row in rows:
        workers = pods("w", row["bound"] + 1, 1, namespace="batch", nodeSelector={ZONE: row["domain"]})
        assert row["workers"] <= most_that_fit(objects + workers) <= row["bound"]
    return all(row["workers"] == row["bound"] for row in rows)


def explain(seed):
    objects = [*cluster(seed, 5, 0), pod("job", 1, namespace="batch")]
    world = World(objects)
    for row in podfit.explain(podfit.load(*objects), "batch/job").to_dict()["nodes"]:
        refusal = world.refusal(world.pending["batch/job"], world.nodes[row["node"]], world.bound)
        assert row["feasible"] == (refusal is None)
        assert refusal != "Added" or added_rules.REASON in row["reasons"]
    return True


def simulate(seed):
    """Pods of a higher priority preempt, so the log is gone through in order. No victim has an owner to replace it."""
    objects = cluster(seed, 3, 6, priorities=(0, 10))
    for each in objects:
        each["metadata"].pop("ownerReferences", None)
    answer = podfit.simulate(podfit.load(*objects)).to_dict()
    world = World(objects)
    known = {each.name: each for each, _ in world.bound} | world.pending
    placed = {each.name: (each, host) for each, host in world.bound}
    for row in answer["events"]:
        each = known.get(row["name"])
        if row["event"] == "Scheduled" and row["name"] not in placed:
            assert world.refusal(each, world.nodes[row["node"]], list(placed.values())) is None
            placed[row["name"]] = each, world.nodes[row["node"]]
        elif row["event"] == "Preempted":
            del placed[row["name"]]
    assert placed.keys() == {row["pod"] for row in answer["pods"] if row["outcome"] == "running"}
    return True


CHECKS = (
    *(place, size, headroom, drain, consolidate, make_room_by_moving, make_room_by_evicting),
    *(largest_gang, explain, simulate),
)


@pytest.mark.parametrize("check", CHECKS)
@pytest.mark.parametrize("rule", added_rules.ALL)
def test_plans_obey_the_rule_and_claims_are_true(rule, check, monkeypatch):
    add(rule, monkeypatch)
    proved = [check(seed) for seed in SEEDS]
    assert all(proved) or rule not in added_rules.IN_A_FORM


@pytest.mark.parametrize("rule", added_rules.ALL)
def test_the_replay_refuses_a_plan_that_breaks_only_the_added_rule(rule, monkeypatch):
    objects = [node("a", zone="y"), node("b", zone="x"), *pods("job", 3, namespace="batch"), pod("web")]

    def check():
        problem = Prepared(podfit.load(*objects).snapshot).problem
        check_plan(problem, Bindings.of(problem.queue, [0] * 4))

    check()
    add(rule, monkeypatch)
    with pytest.raises(InvalidPlanError, match="does not pass the filters"):
        check()


@pytest.mark.parametrize(("rule", "placed"), [(added_rules.TwoPodsANode, 120), (added_rules.ThreeLicences, 180)])
def test_a_limit_is_proved_where_the_exact_model_is_not_tried(rule, placed, monkeypatch):
    add(rule, monkeypatch)
    pending = [each for number in range(12) for each in pods(f"w{number}", 20, f"{100 + number}m")]
    objects = nodes("n", 60, zone="x") + pending
    answer = podfit.place(podfit.load(*objects), fixes=False, **SEARCH)
    assert faults(objects, answer.placements.to_dicts()) == []
    assert (answer.placed, answer.status) == (placed, "optimal")
    catalog = [{"name": name, "cpu": cpu, "memory": "8Gi", "price": price} for name, (cpu, price) in TYPES.items()]
    fleet = podfit.size(podfit.load(*pending), catalog, kube=False, **SEARCH | {"time_limit": 2})
    assert (fleet.cost, fleet.status) == (2 * 240 * 60 // placed, "optimal")


def main(first, count):
    for rule in added_rules.ALL:
        with pytest.MonkeyPatch.context() as monkeypatch:
            add(rule, monkeypatch)
            for check in CHECKS:
                print(rule.__name__, check.__name__, end=": ", flush=True)
                print("unproved on", [seed for seed in range(first, first + count) if not check(seed)])


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
