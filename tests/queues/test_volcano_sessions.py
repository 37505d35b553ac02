"""Volcano's `enqueue` and `allocate` over time, on cases worked by hand and against a plain reference."""

import random

import pytest

import podfit
from podfit.events.gangs import GangTracker
from podfit.simulation.gates.limit_backlog import LimitBacklog
from tests import builders as build
from tests.queues import plain_volcano as plain
from tests.queues.objects import GPU
from tests.queues.test_limits import VOLCANO, volcano_queue
from tests.queues.test_questions import CATALOG, QUICK
from tests.queues.test_sharing import NODE, QUEUES, busy_trace, outcome, volcano_pod, weighted
from tests.queues.test_volcano_configuration import config_map, configured
from tests.simulation.helpers import job as batch_job

DEFAULT = ("priority", "gang", "conformance", "overcommit", "drf", "predicates")
HIGH = build.resource("scheduling.k8s.io/v1", "PriorityClass", "high", value=5)


def with_plugins(*plugins, **options):
    return configured(*plugins, usual=DEFAULT, **options)


def volcano_job(name, queue, seconds, replicas=1, minimum=None, priority_class="", **fields):
    pod = build.pod(name, **fields)
    template = {"metadata": {"annotations": {"podfit/duration": str(seconds)}}, "spec": pod["spec"]}
    tasks = [{"name": "worker", "replicas": replicas, "template": template}]
    spec = {"schedulerName": "volcano", "queue": queue, "minAvailable": minimum or replicas, "tasks": tasks}
    spec["priorityClassName"] = priority_class
    return build.resource("batch.volcano.sh/v1alpha1", "Job", name, "default", spec=spec)


def starts(run):
    return {name.removeprefix("default/"): at for name, at in run.jobs.select("job", "started_at").rows()}


def rows(*jobs):
    """Each is a name, whose first letter is its queue, and its GPUs, arrival and duration."""
    return [dict(zip(("job", "gpu", "arrival", "duration"), each, strict=True), queue=each[0][0]) for each in jobs]


def random_case(draw):
    is_one_node = draw.random() < 0.6
    count = 1 if is_one_node else draw.randint(3, 7)
    node = {"cpu": 48, "gpu": draw.choice([12, 16, 24])} if is_one_node else {"cpu": 48, "gpu": 4}
    queues = [
        plain.Queue(
            name,
            weight=draw.choice([1, 1, 2, 3]),
            priority=draw.choice([0, 0, 0, 1]),
            capability=draw.choice([{}, {}, {"gpu": 8000}, {"gpu": 12000, "cpu": 30000}]),
            guarantee=draw.choice([{}, {}, {}, {"gpu": 4000}]),
            deserved=draw.choice([{}, {"gpu": 4000}, {"gpu": 8000, "cpu": 10000}]),
        )
        for name in "abc"[: draw.randint(1, 3)]
    ]
    jobs = []
    for number, arrival in enumerate(sorted(draw.sample(range(1, 400), 25))):
        replicas = draw.choice([1, 1, 2, 3])
        gpus = draw.choice([0, 1, 2, 3, 4]) if is_one_node else 4
        pod = {"cpu": 1000 * draw.randint(1, 9), "gpu": 1000 * gpus, "pods": 1}
        sizes = replicas, draw.choice([replicas, replicas, 1])
        queue = draw.choice(queues).name
        times = arrival, draw.randrange(20, 200)
        jobs.append(plain.Job(f"j{number}", queue, *times, pod, *sizes, draw.choice([0, 0, 5]), draw.random() < 0.5))
    return node, count, queues, jobs


def as_manifests(job):
    fields = {"cpu": job.pod["cpu"] // 1000, "gpu": job.pod["gpu"] // 1000}
    priority_class = "high" if job.priority else ""
    if job.is_volcano_job:
        return [volcano_job(job.name, job.queue, job.duration, job.replicas, job.minimum, priority_class, **fields)]
    least = in_manifest({name: amount for name, amount in job.times(job.minimum).items() if name != "pods"})
    spec = {"minMember": job.minimum, "queue": job.queue, "minResources": least, "priorityClassName": priority_class}
    annotations = {"scheduling.k8s.io/group-name": job.name, "podfit/duration": str(job.duration)}
    return [
        build.resource(VOLCANO + "v1beta1", "PodGroup", job.name, "default", spec=spec),
        *build.pods(job.name, job.replicas, schedulerName="volcano", annotations=annotations, **fields),
    ]


def in_manifest(amounts):
    return {GPU if name == "gpu" else name: amount // 1000 for name, amount in amounts.items()}


@pytest.mark.parametrize("seed", range(60))
def test_each_pod_starts_when_it_does_in_a_plain_reference(seed):
    draw = random.Random(seed)
    node, count, queues, jobs = random_case(draw)
    plugin = draw.choice(["proportion", "proportion", "capacity"])
    objects = [*build.nodes("n", count, **node), with_plugins(plugin), HIGH]
    for each in queues:
        stated = {name: in_manifest(getattr(each, name)) for name in ("capability", "deserved")}
        guarantee = {"resource": in_manifest(each.guarantee)}
        objects.append(
            volcano_queue(each.name, weight=each.weight, priority=each.priority, guarantee=guarantee, **stated)
        )
    run = podfit.simulate(objects, events=[{"at": job.arrival, "apply": as_manifests(job)} for job in jobs])
    found = {job.name: [] for job in jobs}
    for pod, at in run.pods.drop_nulls("bound_at").sort("bound_at").select("pod", "bound_at").rows():
        found[pod.removeprefix("default/").split("-")[0]].append(at)
    room = {"cpu": 1000 * node["cpu"], "gpu": 1000 * node["gpu"], "pods": 110}
    assert found == plain.Volcano(room, count, queues, plugin).run(jobs)


@pytest.mark.parametrize(
    ("weights", "expected"),
    [
        ({"a": 1, "b": 1}, {"a1": 10, "a2": 110, "a3": 210, "b1": 10, "b2": 110, "b3": 210}),
        ({"a": 2, "b": 1}, {"a1": 10, "a2": 10, "a3": 110, "b1": 10, "b2": 110, "b3": 110}),
    ],
)
def test_the_weights_divide_the_nodes_even_if_that_leaves_one_idle(weights, expected):
    pods = [volcano_pod(name, name[0], 8, 100) for name in expected]
    cluster = [*build.nodes("n", 3, gpu=8), *weighted(**weights), with_plugins("proportion", actions="allocate")]
    run = podfit.simulate(cluster, events=[{"at": 10, "apply": pods}])
    assert (starts(run), outcome(run)) == (expected, (True, set()))
    assert run.jobs["quota_wait"].sum() == 0


def test_an_enqueued_job_keeps_later_ones_from_free_room():
    """With 10 of 16 GPUs in use and 8 enqueued, 4 more are beyond 1.2 times 16."""
    jobs = rows(("a1", 5, 0, 100), ("a2", 5, 0, 100), ("b1", 8, 1, 50), ("c1", 3, 2, 10))

    def run(overcommit):
        settings = configured(overcommit, "proportion")
        return podfit.simulate(podfit.load(build.nodes("n", 2, gpu=8), weighted(a=9, b=1, c=9), settings, pods=jobs))

    assert starts(run("overcommit"))["c1"] == 100
    assert "does not enqueue" in str(run("overcommit").events["message"].to_list())
    assert starts(run("overcommit, arguments: {overcommit-factor: 2}"))["c1"] == 2
    assert starts(run("overcommit, enableJobEnqueued: false"))["c1"] == 2


def test_a_job_that_can_never_start_keeps_others_out_for_ever():
    jobs = [volcano_job("stuck", "a", 10, gpu=8, nodeSelector={"model": "none"}), volcano_job("small", "a", 10, gpu=1)]
    run = podfit.simulate([NODE, *QUEUES, *jobs, with_plugins("proportion")])
    assert (starts(run), outcome(run)) == ({"stuck": None, "small": None}, (False, set()))
    assert outcome(podfit.simulate([NODE, *QUEUES, *jobs])) == (None, {"volcano-limits"})
    assert outcome(podfit.explain([NODE, *QUEUES, *jobs], "small")) == (None, {"queue-enqueue"})
    assert outcome(podfit.explain([build.node("n", gpu=16), *QUEUES, *jobs], "small")) == (True, set())
    without = [NODE, *QUEUES, *jobs, with_plugins("proportion", actions="allocate")]
    assert (starts(podfit.simulate(without))["small"], outcome(podfit.explain(without, "small"))) == (0, (True, set()))


def test_the_first_tier_with_a_vote_decides_what_is_enqueued():
    tiers = "[{plugins: [{name: gang}, {name: overcommit}]}, {plugins: [{name: predicates}, {name: proportion}]}]"
    jobs = [volcano_job("stuck", "a", 10, gpu=8, nodeSelector={"model": "none"}), volcano_job("small", "a", 10, gpu=1)]
    run = podfit.simulate([NODE, *QUEUES, *jobs, config_map(f"actions: enqueue, allocate\ntiers: {tiers}")])
    assert starts(run)["small"] == 0


def test_only_pods_that_exist_add_to_a_queue_s_request():
    settings = [NODE, *QUEUES, with_plugins("proportion")]
    assert starts(podfit.simulate([*settings, *(volcano_job(name, name, 10, gpu=8) for name in "ab")])) == {
        "a": 0,
        "b": 10,
    }
    assert outcome(podfit.simulate([*settings, *(volcano_pod(name, name, 8, 10) for name in "ab")])) == (False, set())


def test_a_capability_is_a_wait_for_quota_and_no_caveat():
    jobs = rows(("b1", 5, 0, 50), ("a1", 4, 1, 100), ("a2", 4, 2, 100))
    queues = [volcano_queue("a", capability={GPU: 4}), volcano_queue("b")]
    run = podfit.simulate(podfit.load(NODE, queues, pods=jobs))
    assert (starts(run), outcome(run)) == ({"b1": 0, "a1": 50, "a2": 150}, (True, set()))
    assert run.jobs["quota_wait"].to_list() == [0, 0, 148]


def test_a_job_s_priority_is_not_that_of_its_tasks():
    jobs = [
        volcano_job("task", "a", 10, gpu=8, priorityClassName="high"),
        volcano_job("job", "a", 10, 1, 1, "high", gpu=8),
    ]
    assert starts(podfit.simulate([NODE, *QUEUES, HIGH, *jobs])) == {"job": 0, "task": 10}


@pytest.mark.parametrize(("at", "expected"), [(0.5, (None, {"queue-order"})), (500, (True, set()))])
def test_jobs_that_were_read_before_do_not_follow_a_change_to_their_queue(at, expected):
    cluster = podfit.load(NODE, QUEUES, pods=rows(("a1", 4, 0, 100), ("a2", 4, 1, 100)))
    assert outcome(podfit.simulate(cluster, events=[{"at": at, "apply": volcano_queue("a", "Closed")}])) == expected


def test_a_guarantee_is_kept_free():
    cluster = podfit.load(
        volcano_queue("a"), volcano_queue("b", guarantee={"resource": {GPU: 8}}), pods=rows(("a1", 8, 0, 100))
    )
    sized = podfit.size(cluster, CATALOG, wait="1m", **QUICK)
    assert (len(sized.nodes), outcome(sized)) == (2, (True, set()))


def test_the_replicas_of_a_deployment_are_one_job():
    web = build.deployment("web", 12, gpu=1, schedulerName="volcano", annotations={VOLCANO + "queue-name": "a"})
    events = [{"at": 5, "scale": "web", "replicas": 3}, {"at": 9, "scale": "web", "replicas": 6}]
    cluster = [NODE, volcano_queue("a", capability={GPU: 6}), web]
    assert podfit.simulate(cluster).pods["node"].null_count() == 6
    assert outcome(podfit.simulate(cluster, events=events)) == (True, set())


def test_a_wait_target_has_a_definite_answer_under_the_weights():
    """Volcano gives each queue 12 of 24 GPUs, and so runs two jobs at a time where an order by arrival runs three."""
    jobs = [{"job": f"{name}{n}", "queue": name, "gpu": 8, "duration": "1h"} for n in range(3) for name in "ab"]
    sized = podfit.size(podfit.load(QUEUES, pods=jobs), CATALOG, wait="61m", **QUICK)
    assert (len(sized.nodes), outcome(sized)) == (4, (True, set()))
    assert "volcano-configuration" in sized.defaults["id"]


@pytest.mark.parametrize(
    ("gpus", "ids"),
    [({"a": 8, "b": 8}, set()), ({"a": 16, "b": 8}, set()), ({"a": 16, "b": 12}, {"queue-deadlock"})],
)
def test_jobs_beyond_their_shares_may_block_each_other_in_another_history(gpus, ids):
    assert outcome(podfit.simulate(busy_trace(QUEUES, gpus))) == (None if ids else True, ids)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        (with_plugins("proportion", actions="allocate, reclaim"), "reclaiming from queue a"),
        (with_plugins("proportion", actions="allocate, preempt"), "preemption in queue a"),
        (with_plugins("proportion", "sla"), "plugin sla"),
        (with_plugins("capacity, enableHierarchy: true"), "weights"),
        ([], "preemption in queue a"),
        (build.live(build.resource("v1", "Namespace", "default")), "weights"),
    ],
)
def test_what_is_not_modelled_counts_only_if_it_could_act(settings, words):
    jobs = rows(("a1", 8, 0, 100), ("a2", 4, 1, 10), ("b1", 8, 1, 10))
    jobs[1]["priority"] = 9
    busy, idle = (podfit.load(build.nodes("n", count, gpu=8), QUEUES, settings, pods=jobs) for count in (1, 4))
    assert words in str(podfit.simulate(busy))
    assert words not in str(podfit.simulate(idle))
    assert podfit.size(busy, [CATALOG[0] | {"max_count": 0}], wait="1h", **QUICK).conclusion is None


@pytest.mark.parametrize("plugin", ["binpack", "cdp", "conformance", "nodeorder", "pdb", "task-topology"])
def test_plugins_that_only_score_or_spare_victims_raise_no_caveat(plugin):
    plain_run = podfit.simulate(busy_trace(QUEUES, {"a": 8, "b": 8}, with_plugins("proportion")))
    settings = with_plugins("proportion", plugin, actions="enqueue, allocate, backfill, shuffle")
    run = podfit.simulate(busy_trace(QUEUES, {"a": 8, "b": 8}, settings))
    assert (starts(run), run.warnings, outcome(run)) == (starts(plain_run), plain_run.warnings, (True, set()))


def random_history(draw):
    """Workloads of several kinds in two queues, on nodes that come and go."""
    events = []
    for number in range(14):
        name = f"w{number}"
        queue = draw.choice("ab")
        count = draw.randint(1, 4)
        fields = {"gpu": draw.choice([0, 1, 2, 5]), "cpu": draw.randint(0, 6)}
        named = {VOLCANO + "queue-name": queue}
        timed = named | {"podfit/duration": str(draw.randrange(20, 300))}
        kinds = [
            volcano_job(name, queue, draw.randrange(20, 300), count, draw.randint(1, count), **fields),
            batch_job(name, count, gang=draw.random() < 0.5, schedulerName="volcano", annotations=timed, **fields),
            build.deployment(name, count, schedulerName="volcano", annotations=named, **fields),
            build.deployment(name, 1, priority=9, **fields),
        ]
        at = draw.randrange(300)
        kind = draw.choice([0, 0, 1, 1, 2, 3])
        events.append({"at": at, "apply": kinds[kind]})
        if kind > 1 or draw.random() < 0.3:
            events.append({"at": at + draw.randrange(1, 200), draw.choice(["fail", "delete"]): name})
            events.append({"at": 900, "delete": name})
    events.append({"at": draw.randrange(300), draw.choice(["outage", "drain", "cordon", "delete"]): "Node/n-0"})
    events.append({"at": draw.randrange(300, 600), "apply": build.node("m", cpu=16, gpu=8)})
    queues = [volcano_queue("a", capability={GPU: draw.choice([6, 10, 99])}), volcano_queue("b", weight=2)]
    return [*build.nodes("n", 3, cpu=16, gpu=8), *queues], sorted(events, key=lambda each: each["at"])


@pytest.mark.parametrize("seed", range(12))
def test_the_jobs_that_a_session_passes_over_could_not_start(seed, monkeypatch):
    cluster, events = random_history(random.Random(seed))
    simulator = podfit.Simulator(cluster, events=events)
    quick = simulator.run().result()
    simulated = simulator._plane.cluster
    simulated.volcano.recount()
    own = [pod for pod in simulated.runs if pod.template.share and pod.ended_at is None]
    running = [pod for pod in own if pod.node and pod not in simulated.terminations.stuck]
    assert simulated.volcano.usage.allocated["pods"] == len(running)
    monkeypatch.setattr(LimitBacklog, "set_needs", lambda *_: None)
    columns = "pod", "node", "bound_at"
    assert quick.pods.select(columns).equals(podfit.simulate(cluster, events=events).pods.select(columns))


def test_elastic_jobs_of_unlike_pods_grow_in_turn():
    """Once it has its minimum, a job gets one pod a turn, though its leader is unlike its workers."""
    jobs = [volcano_job(name, "a", 100, replicas=8, minimum=2, gpu=1) for name in "xy"]
    for job in jobs:
        leader = volcano_job("leader", "a", 100, cpu=1)["spec"]["tasks"][0] | {"name": "leader"}
        job["spec"]["tasks"].insert(0, leader)
    pods = podfit.simulate([NODE, *QUEUES, *jobs], until=50).pods.drop_nulls("node")["pod"].to_list()
    assert [sum(f"{name}-worker" in pod for pod in pods) for name in "xy"] == [4, 4]


def test_a_job_that_grows_pod_by_pod_is_not_queued_again_for_each(monkeypatch):
    sizes = []
    requeue = GangTracker._requeue

    def counted(tracker, names, *others, **options):
        sizes.append(len(tracker.current[names[0]].waiting))
        requeue(tracker, names, *others, **options)

    monkeypatch.setattr(GangTracker, "_requeue", counted)
    jobs = [volcano_job(name, name, 100, replicas=80, minimum=2, gpu=1) for name in "ab"]
    run = podfit.simulate([*build.nodes("n", 10, gpu=8), *QUEUES, *jobs], until=50)
    assert run.pods["node"].count() == 80
    assert sum(sizes) < 1000


def test_elastic_jobs_whose_minimums_are_within_their_shares_cannot_block_each_other():
    jobs = [volcano_job(name, name, 100, replicas=16, minimum=2, gpu=1) for name in "ab"]
    assert outcome(podfit.simulate([*build.nodes("n", 2, gpu=8), *QUEUES, *jobs])) == (True, set())
