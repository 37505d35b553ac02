"""Random events, with every invariant checked after each step by plain code that reads the exported objects."""

import random
from collections import Counter

import pytest

from tests import builders as b
from tests.oracle import World
from tests.simulation.helpers import POLICIES, annotated, column, lasting, stepper

MATCH_POLICIES = ("once-satisfied", "waiting-and-running", "only-waiting")


class Machine:
    def __init__(self, seed, **options):
        self.rng, self.strict = random.Random(seed), options.get("queue") in ("strict", "reserve")
        self.nodes, self.shapes, self.gangs, self.workloads = {}, {}, {}, []
        self.seen, self.hosts, self.members, self.satisfied, self.statuses = 0, {}, {}, set(), {}
        self.simulator = stepper(b.daemon_set("agent", cpu="100m"), seed=seed, cycle_limit=0.02, **options)
        self.shapes["agent"] = {"cpu": "100m", "tolerations": [b.toleration()]}
        for _ in range(3):
            self.join()

    def shape(self, app, **more):
        rng = self.rng
        rules = [{}, {}, {}, {"ports": [80]}, {"affinity": b.anti_affinity(app)}, {"spread": b.spread(app)}, {"gpu": 1}]
        timing = rng.choice([{}, {"annotations": lasting(rng.randint(0, 40), rng.choice([0, 3]))}])
        self.shapes[app] = {
            "cpu": rng.randint(1, 3),
            "priority": rng.choice([0, 0, 5, 9]),
            **timing,
            **rng.choice(rules),
            **more,
        }
        return self.shapes[app]

    def join(self):
        name = f"n{self.rng.randrange(6)}"
        if name not in self.nodes:
            self.nodes[name] = b.node(
                name, cpu=self.rng.randint(3, 8), gpu=self.rng.randint(0, 2), zone=self.rng.choice("ab")
            )
            self.simulator.apply(self.nodes[name])

    def leave(self):
        if self.nodes:
            self.simulator.delete("Node/" + self.nodes.pop(self.rng.choice(list(self.nodes)))["metadata"]["name"])

    def cordon(self):
        if self.nodes:
            spec = self.nodes[name := self.rng.choice(list(self.nodes))]["spec"]
            spec["unschedulable"] = not spec.get("unschedulable")
            (self.simulator.cordon if spec["unschedulable"] else self.simulator.uncordon)(name)

    def pods(self):
        self.simulator.apply(b.pods(app := f"p{len(self.shapes)}", self.rng.randint(1, 3), **self.shape(app)))

    def gang(self):
        name, minimum, policy = f"g{len(self.shapes)}", self.rng.randint(2, 3), self.rng.choice(MATCH_POLICIES)
        mode = self.rng.choice(["Strict", "Strict", "Strict", "NonStrict"])
        self.gangs[name] = minimum, policy
        pod_group = annotated(b.pod_group(name, minimum, scheduleTimeoutSeconds=20), match_policy=policy, mode=mode)
        self.simulator.apply(pod_group, b.pods(name, self.rng.randint(1, 4), **self.shape(name, gang=name)))

    def member(self):
        if self.gangs:
            name = self.rng.choice(list(self.gangs))
            self.simulator.apply(
                b.pod(f"{name}-x{self.rng.getrandbits(40)}", labels={"app": name}, **self.shapes[name])
            )

    def workload(self):
        self.workloads.append(name := f"w{len(self.shapes)}")
        make = self.rng.choice([b.deployment, b.stateful_set])
        self.simulator.apply(make(name, self.rng.randint(1, 3), **self.shape(name, annotations=None)))

    def scale(self):
        if self.workloads:
            self.simulator.scale(self.rng.choice(self.workloads), self.rng.randint(0, 3))

    def end(self):
        if pods := self.live_pods():
            self.rng.choice([self.simulator.delete, self.simulator.fail, self.simulator.complete])(
                "Pod/" + self.rng.choice(list(pods))
            )

    def wait(self):
        self.simulator.advance(self.rng.choice([0, 0, 0.5, 1, 3, 20]))

    def rest(self):
        """Nothing that fits may be left waiting once the last retry has run, unless room is kept for another."""
        self.simulator.run()
        self.check()
        if self.strict or self.simulator._plane.cluster.holding:
            return
        pods = self.live_pods()
        for name, pod in pods.items():
            if not pod["spec"].get("nodeName"):
                app = pod["metadata"]["labels"]["app"]
                peers = [each for each in pods if each.split("-")[0] == app]
                waiting = [each for each in peers if each not in self.hosts]
                assert self.room(name, self.needed(app, len(peers) - len(waiting)), len(waiting)) is False, name

    def room(self, name, needed, waiting):
        """Whether as many such pods as are needed find a node, one after the other."""
        hosts = dict(self.hosts)
        for number in range(max(needed, 1)):
            feasible = self.feasible(name, hosts)
            if not feasible or number >= waiting:
                return False
            hosts[f"{name}-trial{number}"] = feasible[0]
        return True

    def needed(self, app, bound):
        minimum, policy = self.gangs.get(app, (1, "only-waiting"))
        if policy == "once-satisfied" and app in self.satisfied:
            return 1
        return minimum if policy == "only-waiting" else minimum - bound

    def feasible(self, name, hosts):
        def made(name, node=None):
            return b.pod(name, node=node, labels={"app": (app := name.split("-")[0])}, **self.shapes[app])

        nodes = World([*self.nodes.values(), made(name), *(made(*each) for each in hosts.items())]).feasible(
            f"default/{name}"
        )
        return [each for each in nodes if not name.startswith("agent") or each == name.split("-")[1]]

    def live_pods(self):
        pods = (each for each in self.simulator.objects() if each["kind"] == "Pod")
        return {each["metadata"]["name"]: each for each in pods if each["status"]["phase"] in ("Pending", "Running")}

    def check(self):
        self.check_bindings()
        self.check_places()
        self.check_statuses()

    def check_bindings(self):
        """Replays the log: each binding passes the oracle's filters, and each gang's batch meets its policy."""
        log, batch = list(self.simulator._plane.cluster.history.log), Counter()
        for _, event, name, node, _ in [*log[self.seen :], (0, "", "", "", "")]:
            name = name.removeprefix("default/")
            if event == "Scheduled":
                assert node in self.feasible(name, self.hosts), name
                self.hosts[name] = node
                batch[name.split("-")[0]] += 1
                continue
            for app, count in batch.items():
                assert count >= self.needed(app, sum(each.split("-")[0] == app for each in self.hosts) - count), app
                self.satisfied.add(app)
            batch.clear()
            if event in ("Succeeded", "Failed", "Deleted", "Preempted"):
                self.hosts.pop(name, None)
        self.seen = len(log)

    def check_places(self):
        cluster, pods = self.simulator._plane.cluster, self.live_pods()
        assert self.hosts == {name: pod["spec"]["nodeName"] for name, pod in pods.items() if "nodeName" in pod["spec"]}
        assert set(self.hosts.values()) <= set(self.nodes)
        places = Counter()
        for name in pods:
            pod = cluster.pods[f"default/{name}"]
            assert (pod.entry is None) == (name in self.hosts), name
            if pod.entry:
                assert pod in pod.entry.pods
                places[pod.entry.leader.place] += 1
        assert places.keys() <= {"active", "backoff", "unschedulable", "gated"}
        assert places == +Counter(cluster.queue.depth)

    def check_statuses(self):
        objects = self.simulator.objects()
        pods = [each for each in objects if each["kind"] == "Pod"]
        for pod in pods:
            true = [each["status"] == "True" for each in pod["status"]["conditions"]]
            assert any(true) == ("nodeName" in pod["spec"])
        for group in (each for each in objects if each["kind"] == "PodGroup"):
            name = group["metadata"]["name"]
            members = [each for each in pods if each["metadata"]["labels"]["app"] == name]
            names = {each["metadata"]["name"] for each in members}
            finished = self.statuses.get(name, {}).get("phase") == "Finished" and names <= self.members[name]
            assert group["status"] == (self.statuses[name] if finished else recount(members, self.gangs[name][0]))
            self.statuses[name], self.members[name] = group["status"], names


def recount(members, m):
    r, s, f = (
        sum(each["status"]["phase"] == phase for each in members) for phase in ("Running", "Succeeded", "Failed")
    )
    pending = [each for each in members if each["status"]["phase"] == "Pending"]
    queued = [each for each in pending if "nodeName" not in each["spec"]]
    q, placed = len(queued), len(pending) - len(queued) + r + s
    refused = any(one["reason"] == "Unschedulable" for each in queued for one in each["status"]["conditions"])
    if s >= m and not pending and not r:
        phase = "Finished"
    elif f and q + placed < m:
        phase = "Failed"
    elif placed >= m:
        phase = "Running" if r + s >= m else "Scheduled"
    elif placed:
        phase = "Unknown" if refused else "Scheduling"
    else:
        phase = "PreScheduling" if q >= m else "Pending"
    return {"phase": phase, "scheduled": placed, "running": r, "succeeded": s, "failed": f}


STEPS = {"join": 3, "leave": 1, "cordon": 1, "pods": 4, "gang": 3, "member": 2, "workload": 1, "scale": 2, "end": 8}


def drive(seed, steps=80, **options):
    machine = Machine(seed, **options)
    weights = STEPS | {"wait": 12, "rest": 1}
    for step in [*machine.rng.choices(list(weights), list(weights.values()), k=steps), "rest"]:
        getattr(machine, step)()
        machine.check()
    return machine.simulator.result()


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize(
    "options",
    [{}, {"queue": "strict"}, {"queue": "reserve"}, {"preemption": False, "pop_from_backoff": True, "rescoring": True}],
)
@pytest.mark.parametrize("seed", range(4))
def test_invariants_hold_after_every_step(seed, policy, options):
    assert drive(seed, policy=policy, **options).bound_pods > 5


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize("seed", range(4))
def test_invariants_hold_when_equal_entries_go_in_crowds(seed, policy, monkeypatch):
    monkeypatch.setattr("podfit.events.queue.LONG_QUEUE", 0)
    assert drive(seed, policy=policy, max_backoff=1).bound_pods > 5


def test_a_crowd_does_not_outlive_the_encoding_that_found_its_entries_equal(monkeypatch):
    monkeypatch.setattr("podfit.events.queue.LONG_QUEUE", 0)
    simulator = stepper(b.nodes("n", 1, cpu=1), b.pod("a", 2, labels={"app": "a"}), b.pod("b", 2), max_backoff=1)
    simulator.advance(400).apply(b.node("n-0", cpu=1, labels={"x": "y"})).advance(400)
    entry = simulator._plane.cluster.pods["default/b"].entry
    assert entry.leader is not entry
    simulator.apply(b.pod("rival", affinity=b.anti_affinity("a"))).advance()
    assert (entry.leader, entry.equals) == (entry, None)
    assert column(simulator, "attempts") == {"a": 3, "b": 3, "rival": 1}


@pytest.mark.parametrize("policy", POLICIES)
def test_the_same_seed_gives_the_same_history(policy):
    assert drive(9, policy=policy).to_dict() == drive(9, policy=policy).to_dict()
