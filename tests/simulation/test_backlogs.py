"""A long backlog skips attempts, and has the history of a run that makes them all."""

import random

import pytest

import podfit
from podfit.simulation.gates.limit_backlog import LimitBacklog
from podfit.simulation.gates.limit_gate import LimitGate
from podfit.simulation.occupancy import Occupancy
from podfit.simulation.scheduling.attempts import Attempts
from podfit.simulation.scheduling.volcano_sessions import VolcanoSessions
from podfit.simulation.waiting.room import RoomTest
from podfit.solver.queues.admission import KueueScheduler
from tests import builders as b
from tests.queues import objects as kueue
from tests.queues.test_limits import VOLCANO, volcano_queue
from tests.simulation.helpers import job, lasting
from tests.simulation.test_jobs import with_real_attempts

NODES = [b.node(f"n{number}", cpu=64, gpu=8, zone=zone) for number, zone in enumerate("aaabbc")]
RULES = {
    "affinity": lambda _: {"affinity": b.affinity("cache", b.ZONE)},
    "spread": lambda _: {"spread": b.spread({"tier": "batch"})},
    "own spread": lambda name: {"spread": b.spread(name)},
    "own host spread": lambda name: {"spread": b.spread(name, b.HOST)},
    "own anti-affinity": lambda name: {"affinity": b.anti_affinity(name)},
    "own affinity": lambda name: {"affinity": b.affinity(name, b.ZONE)},
    "none": lambda _: {},
}


def ruled_jobs(count, seed, rules, sizes):
    draw = random.Random(seed)
    jobs = []
    for number in range(count):
        name = f"j{number}"
        pods = draw.choice(sizes)
        fields = {"labels": {"app": name, "tier": "batch"}, "annotations": lasting(draw.randrange(100, 3000))}
        fields |= RULES[draw.choice(rules)](name)
        jobs.append(job(name, pods, gang=pods > 1, cpu=f"{1000 + number}m", gpu=draw.choice([2, 4, 8]), **fields))
    return podfit.load(NODES, b.pod("cache", node="n0", labels={"app": "cache"}), jobs)


def counting(monkeypatch, owner, method):
    calls = []
    original = getattr(owner, method)

    def counted(*arguments, **keywords):
        calls.append(1)
        return original(*arguments, **keywords)

    monkeypatch.setattr(owner, method, counted)
    return calls


@pytest.mark.parametrize("options", [{}, {"pop_from_backoff": True}])
@pytest.mark.parametrize("rules", [["affinity"], ["spread"], ["affinity", "spread", "none"]], ids=" ".join)
def test_pods_with_rules_keep_the_order_of_a_run_with_every_retry(rules, options, monkeypatch):
    cluster = ruled_jobs(50, 0, rules, [1])
    quick, few = with_real_attempts(monkeypatch, cluster, **options)
    plain, many = with_real_attempts(monkeypatch, cluster, every_retry=True, **options)
    assert quick.pods.equals(plain.pods)
    assert few < 7 * 50 < many / 2


@pytest.mark.parametrize("options", [{}, {"queue": "reserve"}, {"policy": "optimal"}])
@pytest.mark.slow
@pytest.mark.parametrize("rule", [rule for rule in RULES if rule != "none"])
def test_the_attempts_on_gangs_with_rules_are_few(rule, options, monkeypatch):
    result, rejections = with_real_attempts(monkeypatch, ruled_jobs(40, 1, [rule], [1, 2, 3]), **options)
    # The first pod of a gang may always take a zone that is too small for the others.
    assert result.not_started == 0 or rule == "own affinity"
    assert rejections < 9 * 40


@pytest.mark.parametrize("seed", range(3))
def test_no_gang_that_the_scheduler_starts_is_said_to_lack_room(seed, monkeypatch):
    verdicts = []
    attempt = Attempts.attempt

    def checked(attempts, entry, *, optimize):
        room = RoomTest(attempts._cluster, preemption=False)
        lacks_room = room.lacks_room(entry, room.need(entry, with_rules=True), frozenset({"any"}))
        pods = list(entry.pods)
        attempt(attempts, entry, optimize=optimize)
        verdicts.append((lacks_room, any(pod.node for pod in pods)))

    monkeypatch.setattr(Attempts, "attempt", checked)
    monkeypatch.setattr(Attempts, "reject_if_unchanged", lambda *_: False)
    podfit.simulate(ruled_jobs(20, seed, list(RULES), [1, 2, 3, 4]))
    assert {(True, False), (False, True)} <= set(verdicts)
    assert (True, True) not in verdicts


def queued_jobs(seed):
    draw = random.Random(seed)
    preemption = {
        "withinClusterQueue": draw.choice(["Never", "LowerPriority", "LowerOrNewerEqualPriority"]),
        "reclaimWithinCohort": draw.choice(["Never", "LowerPriority", "Any"]),
    }
    quotas = draw.choice([{"any": 16}, {"any": 9, "other": 12}])
    objects = [kueue.flavor("any"), kueue.flavor("other"), kueue.priority("high", 5)]
    for name in "xy":
        strategy = "StrictFIFO" if (name, seed % 3) == ("y", 0) else "BestEffortFIFO"
        objects += kueue.queue(name, quotas, cohortName="c", preemption=preemption, queueingStrategy=strategy)
    for number in range(45):
        pods = draw.choice([1, 1, 2, 3])
        fields = {"priority": draw.choice([None, "high"]), "least": draw.choice([None, 1]), "cpu": f"{number + 1}m"}
        seconds = draw.randrange(100, 3000)
        objects.append(
            kueue.job(f"j{number}", draw.choice("xxy"), pods, draw.choice([1, 2, 3]), duration=seconds, **fields)
        )
    settings = kueue.configuration(resources={"excludeResourcePrefixes": ["cpu"]})
    return podfit.load(NODES, settings, objects)


@pytest.mark.parametrize("seed", range(6))
def test_kueue_skips_only_cycles_in_which_nothing_is_admitted(seed, monkeypatch):
    cluster = queued_jobs(seed)
    cycles = counting(monkeypatch, KueueScheduler, "_cycle")
    monkeypatch.setattr("podfit.simulation.gates.kueue_backlog.MANY_SHAPES", 1)
    quick = podfit.simulate(cluster)
    few = len(cycles)
    monkeypatch.setattr("podfit.simulation.gates.kueue_gate.BackloggedKueue", KueueScheduler)
    plain = podfit.simulate(cluster)
    assert quick.not_started == 0
    assert quick.events.equals(plain.events)
    assert few < (len(cycles) - few) * 0.75


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("order", "attempt"), [("reserve", (LimitGate, "_try")), ("backfill", (VolcanoSessions, "_try_to_enqueue"))]
)
def test_a_queue_s_limit_skips_only_jobs_that_would_exceed_it(seed, order, attempt, monkeypatch):
    draw = random.Random(seed)
    objects = [volcano_queue(name, capability={"nvidia.com/gpu": 16, "cpu": 20}) for name in "xy"]
    for number in range(40):
        pods = draw.choice([1, 2, 3])
        annotations = lasting(draw.randrange(100, 3000)) | {VOLCANO + "queue-name": draw.choice("xy")}
        fields = {"cpu": draw.randrange(1, 7), "gpu": draw.choice([1, 2, 4]), "annotations": annotations}
        objects.append(job(f"j{number}", pods, gang=draw.random() < 0.7, schedulerName="volcano", **fields))
    cluster = podfit.load(NODES, objects)
    tries = counting(monkeypatch, *attempt)
    quick = podfit.simulate(cluster, queue=order)
    few = len(tries)
    monkeypatch.setattr(LimitBacklog, "set_needs", lambda *_: None)
    plain = podfit.simulate(cluster, queue=order)
    assert quick.events.equals(plain.events)
    assert few < (len(tries) - few) / 3


def test_releases_need_no_new_encoding():
    def web(number, image):
        spread = b.spread(f"web{number}", matchLabelKeys=["pod-template-hash"])
        return b.deployment(f"web{number}", 2, cpu=1, image=image, spread=spread)

    events = [{"at": 10 + number, "apply": web(number, "web:2")} for number in range(5)]
    simulator = podfit.Simulator(podfit.load(NODES, [web(number, "web:1") for number in range(5)]), events=events)
    assert simulator.run().result().outcomes["replaced"] == 10
    assert simulator._plane.cluster.occupancy.encodings == 1


def test_an_applied_workload_finds_the_claims_and_limits_of_its_namespace():
    limits = {"limits": [{"type": "Container", "defaultRequest": {"cpu": "100"}}]}
    around = [
        b.bound_claim("data", "shop", within={b.ZONE: ["c"]}),
        b.resource("v1", "LimitRange", "large", "lab", spec=limits),
    ]
    applied = [b.deployment("db", namespace="shop", claims=["data"]), b.deployment("big", namespace="lab")]
    result = podfit.simulate(podfit.load(NODES, around), events=[{"at": 5, "apply": each} for each in applied])
    assert result.pods["node"].to_list() == ["n5", None]


@pytest.mark.parametrize("seed", range(3))
def test_many_nominees_give_the_history_of_taking_each_off_its_node(seed, monkeypatch):
    draw = random.Random(seed)
    classes = [b.priority_class(f"p{value}", value) for value in (1, 2, 3)]
    events = []
    for number in range(12):
        spread = b.spread(f"web{number}") if number % 2 else ()
        fields = {"cpu": draw.choice([8, 16, 24]), "priorityClassName": f"p{1 + number // 4}", "spread": spread}
        events.append({"at": 10 + number / 20, "apply": b.deployment(f"web{number}", 2, **fields)})
    cluster = podfit.load(NODES, classes, b.deployment("filler", 48, cpu=8))
    discounts = counting(monkeypatch, Occupancy, "without_requests")
    monkeypatch.setattr("podfit.simulation.scheduling.nominees.MANY_NOMINEES", 1)
    quick = podfit.simulate(cluster, events=events)
    assert len(discounts) > 5
    monkeypatch.setattr("podfit.simulation.scheduling.nominees.MANY_NOMINEES", 10**6)
    assert quick.pods.equals(podfit.simulate(cluster, events=events).pods)


def test_outages_one_after_another_need_few_encodings():
    nodes = [b.node(f"n{number}", cpu=4, zone="a") for number in range(20)]
    pods = [b.pod(f"p{number}", cpu=f"{100 + number}m", node=f"n{number}") for number in range(8)]
    events = [{"at": 100 * number, "outage": f"n{number}"} for number in range(8)]
    simulator = podfit.Simulator(podfit.load(nodes, pods, b.pod("waiting", cpu=5)), events=events)
    assert simulator.run().result().events["event"].to_list().count("Terminating") == 8
    assert simulator._plane.cluster.occupancy.encodings <= 3
