"""Start a seeded cluster, ask podfit about a snapshot of it, do the thing, and set the two side by side."""

import contextlib
import json
import os
import re
from collections import defaultdict
from dataclasses import dataclass
from random import Random
from unittest import mock

import podfit
from tests.builders import HOST, ZONE, as_list, namespace
from tests.live import actions, fleets, judging, moves, scripts
from tests.live.manifests import (
    chance,
    random_cluster,
    random_nodes,
    random_quota,
    random_workloads,
    supporting_objects,
)
from tests.live.releases import random_release
from tests.live.view import is_running
from tests.oracle.objects import key_of

VERDICTS = ("yes", "no", "unknown", "no script", "false yes", "false no")
# The least and the most of the CPU that is requested, such that yes and no are both common.
DRAIN_LOADS = (0.3, 0.8)
FAILURE_LOADS = (0.25, 0.65)
ROLLOUT_LOADS = (0.5, 0.9)
CONSOLIDATION_LOADS = (0.2, 0.45)
UPGRADE_LOADS = (0.3, 0.7)
FRAGMENTED_LOADS = (0.4, 0.6)
RUNNING_LOADS = (0.3, 0.55)
"""Of a cluster to which workloads are added."""
FLEET_LOADS = (0.5, 1.5)
FLEET_TIME_LIMIT = 4
RUNBOOK_TIME_LIMIT = 4
MOST_QUOTA_RACES = 5
NODE_GRACE_SECONDS = (2.5, 10, 40)
"""How long a node may be silent. An outage is run again with the next of these if a heartbeat came late."""


@dataclass(frozen=True)
class Comparison:
    """What podfit said of one action, and what happened."""

    action: str
    predicted: bool | None
    complaints: list[str]
    """What went wrong in the cluster. With none, the true answer is yes."""
    answer: podfit.Answer
    lacks_script: bool = False
    """The action is a script, and the answer is not the yes that gives one."""

    @property
    def happened(self):
        return not self.complaints

    @property
    def verdict(self):
        """One of `VERDICTS`."""
        if self.lacks_script:
            return "no script"
        if self.predicted is None:
            return "unknown"
        word = "yes" if self.predicted else "no"
        return word if self.predicted == self.happened else f"false {word}"

    def __str__(self):
        if self.lacks_script:
            return f"{self.verdict}: {self.action}: {self.answer.verdict}"
        return f"{self.verdict}: {self.action}: {'; '.join(self.complaints) or 'all is well'}"


def run(cluster, kind, seed, folder):
    """The experiment of one kind and seed. The inputs of the question are left in `folder`."""
    for _ in range(MOST_QUOTA_RACES):
        with contextlib.suppress(actions.QuotaRaceError):
            return EXPERIMENTS[kind](cluster, f"{kind} {seed}", folder)
    raise RuntimeError(f"{kind} {seed}: pods were let in beyond a quota in each of {MOST_QUOTA_RACES} runs")


def drain_experiment(cluster, seed, folder):
    random = Random(seed)
    _start(cluster, random, DRAIN_LOADS, folder)
    nodes = random.sample(sorted(cluster.view.nodes), random.choice([1, 1, 2, 2, 3]))
    answer = podfit.drain(take_snapshot(cluster, folder), nodes, deterministic=True)
    return Comparison(f"drain {' '.join(nodes)}", answer.survives, actions.drain(cluster, nodes), answer)


def outage_experiment(cluster, seed, folder):
    for grace_seconds in NODE_GRACE_SECONDS:
        random = Random(seed)
        _start(cluster, random, FAILURE_LOADS, folder)
        nodes = _failure_domain(cluster, random)
        answer = podfit.drain(take_snapshot(cluster, folder), nodes, as_="outage", deterministic=True)
        try:
            complaints = actions.outage(cluster, nodes, answer.to_dict()["cases"][0]["to_delete"], grace_seconds)
        except actions.LateHeartbeatError:
            continue
        return Comparison(f"outage of {' '.join(nodes)}", answer.survives, complaints, answer)
    raise TimeoutError("the machine is too busy to send heartbeats")


def deletion_experiment(cluster, seed, folder):
    random = Random(seed)
    _start(cluster, random, FAILURE_LOADS, folder)
    nodes = _failure_domain(cluster, random)
    answer = podfit.drain(take_snapshot(cluster, folder), nodes, as_="deleted", deterministic=True)
    return Comparison(f"delete {' '.join(nodes)}", answer.survives, actions.delete_nodes(cluster, nodes), answer)


def rollout_experiment(cluster, seed, folder):
    random = Random(seed)
    release = random_release(random, _start(cluster, random, ROLLOUT_LOADS, folder))
    path = folder / "release.json"
    path.write_text(json.dumps(as_list(release)))
    answer = podfit.rollout(take_snapshot(cluster, folder), apply=path, fixes=False, deterministic=True)
    names = " ".join(obj["metadata"]["name"] for obj in release)
    return Comparison(f"release {names}", answer.finishes, actions.roll_out(cluster, release), answer)


def fleet_experiment(cluster, seed, folder):
    return _buy_fleet(cluster, Random(seed), folder, policy="kube")


def steered_experiment(cluster, seed, folder):
    return _buy_fleet(cluster, Random(seed), folder, policy="steered")


def fleet_zone_experiment(cluster, seed, folder):
    for grace_seconds in NODE_GRACE_SECONDS:
        random = Random(seed)
        policy = random.choice(["kube", "kube", "steered"])
        bought = _buy_fleet(cluster, random, folder, policy=policy, survive="zone")
        if bought.complaints:
            return bought
        zone = random.choice(fleets.zones_of(cluster.view["Node"]))
        nodes = [name for name, node in cluster.view.nodes.items() if node["metadata"]["labels"][ZONE] == zone]
        drained = podfit.drain(take_snapshot(cluster, folder), nodes, as_="outage", deterministic=True)
        to_delete = drained.to_dict()["cases"][0]["to_delete"]
        excused = {(row["kind"], row["workload"]) for row in bought.answer.to_dict()["cannot_survive"]}
        try:
            complaints = actions.outage(cluster, nodes, to_delete, grace_seconds, excused)
        except actions.LateHeartbeatError:
            continue
        action = f"{bought.action}, then lose zone {zone} with {len(excused)} excused"
        return Comparison(action, bought.predicted, complaints, bought.answer)
    raise TimeoutError("the machine is too busy to send heartbeats")


def consolidate_experiment(cluster, seed, folder):
    _start(cluster, Random(seed), CONSOLIDATION_LOADS, folder)
    answer = podfit.consolidate(take_snapshot(cluster, folder), time_limit=RUNBOOK_TIME_LIMIT, deterministic=True)
    action = f"empty {len(answer.removable)} of {len(cluster.view.nodes)} nodes"
    return _run_script(cluster, folder, answer, action, scripts.User(cluster), drained=answer.removable)


def upgrade_experiment(cluster, seed, folder):
    random = Random(seed)
    _start(cluster, random, UPGRADE_LOADS, folder, has_blockers=chance(random, 0.15))
    old = cluster.view.nodes
    names = moves.nodes_to_upgrade(random, cluster.view)
    options = random.choice([{}, {}, {"max_surge": 2}, {"max_unavailable": 0}])
    if chance(random, 0.3):
        cluster.apply([moves.urgent_workload(random, cluster.view)])
        cluster.settle(lambda _: True)
    snapshot = take_snapshot(cluster, folder)
    answer = podfit.upgrade(snapshot, node=names, time_limit=RUNBOOK_TIME_LIMIT, deterministic=True, **options)
    batches = defaultdict(list)
    for row in answer.to_dict()["nodes"] if answer.proved_yes else ():
        batches[row["joins"]].append(moves.node_like(old[row["node"]], f"new-{row['node']}"))
    added = {row["node"]: row["like"] for row in answer.to_dict()["added_nodes"]}
    for name, like in added.items():
        batches[0].append(moves.node_like(old[like], name))
    user = scripts.User(cluster, [batches[wave] for wave in sorted(batches)])

    def broken_promises(view):
        expected = {f"new-{name}" if name in names else name for name in old} | added.keys()
        complaints = [f"{name} is missing or left over" for name in sorted(expected ^ view.nodes.keys())]
        if user.most_nodes > len(old) + len(added) + answer.surge:
            complaints.append(f"the surge was {user.most_nodes - len(old) - len(added)}")
        return complaints

    action = f"replace {len(names)} of {len(old)} nodes in {answer.waves} waves, with a surge of {answer.surge}"
    if added:
        action += f", after adding {len(added)} for pending pods"
    return _run_script(cluster, folder, answer, action, user, broken_promises)


def make_room_experiment(cluster, seed, folder):
    """The urgent pods are pending in the cluster, or the user applies them when the script says so."""
    random = Random(seed)
    _start(cluster, random, FRAGMENTED_LOADS, folder, has_blockers=chance(random, 0.15))
    by, is_pending = random.choice([("moving", True), ("moving", True), ("moving", False), ("evicting", False)])
    urgent = moves.urgent_workload(random, cluster.view, priorityClassName="high" if by == "evicting" else None)
    (folder / "urgent.json").write_text(json.dumps(urgent))
    if is_pending:
        cluster.apply([urgent])
        cluster.settle(lambda _: True)
    sources = [take_snapshot(cluster, folder), *([] if is_pending else [urgent])]
    answer = podfit.make_room(sources, by=by, time_limit=RUNBOOK_TIME_LIMIT, deterministic=True)
    victims = {row["pod"] for row in answer.to_dict()["evictions"]}
    excused = {cluster.view.workload_of(pod) for pod in cluster.view["Pod"] if key_of(pod) in victims}
    user = scripts.User(cluster, workloads=[urgent])
    action = f"admit {urgent['spec']['replicas']} {'pending' if is_pending else 'new'} pods by {by}"
    if not answer.value or answer.evictions["preempted"].any():
        return Comparison(action, answer.conclusion, [], answer, lacks_script=True)
    return _run_script(
        cluster, folder, answer, action, user, lambda view: scripts.pods_not_admitted(view, [urgent]), excused=excused
    )


EXPERIMENTS = {
    "drain": drain_experiment,
    "outage": outage_experiment,
    "deleted": deletion_experiment,
    "rollout": rollout_experiment,
    "fleet": fleet_experiment,
    "steered": steered_experiment,
    "fleet-zone": fleet_zone_experiment,
    "consolidate": consolidate_experiment,
    "upgrade": upgrade_experiment,
    "make-room": make_room_experiment,
}


def take_snapshot(cluster, folder, name="snapshot.json"):
    """Run `podfit snapshot`, again if the cluster has changed meanwhile, and return the file."""
    path = folder / name
    while True:
        before = cluster.step().fingerprint
        with mock.patch.dict(os.environ, cluster.environment):
            podfit.snapshot(path)
        if cluster.step().fingerprint == before:
            return path
        cluster.settle(judging.is_fully_up)


def _start(cluster, random, loads, folder, has_blockers=True):
    """Bring a random cluster up and return its manifests. In some, a pod then turns unready, or a quota is set."""
    manifests = random_cluster(random, random.uniform(*loads))
    if not has_blockers:
        manifests = moves.without_blockers(manifests)
    (folder / "manifests.json").write_text(json.dumps(as_list(manifests)))
    cluster.start(manifests)
    view = cluster.settle(judging.is_fully_up)
    later = Random(random.random())  # How much is drawn from this depends on what the scheduler has done.
    has_quota = chance(later, 0.2)
    has_unready_pod = chance(later, 0.25)
    if not has_blockers:
        return manifests
    if has_quota:
        cluster.apply([random_quota(later, view["Pod"])])
    if has_unready_pod:
        cluster.kubelets.report(later.choice([pod for pod in view["Pod"] if is_running(pod)]), "Running", ready=False)
    if has_quota or has_unready_pod:
        cluster.settle(lambda _: True)
    return manifests


def _run_script(cluster, folder, answer, action, user, broken_promises=lambda _: [], **terms):
    """Export the plan of a yes, run it and judge it. `terms` are those of `scripts.judge`."""
    if not answer.proved_yes:
        return Comparison(action, answer.conclusion, [], answer, lacks_script=True)
    path = folder / "plan.sh"
    answer.export(path, overwrite=True)
    history = scripts.PodHistory(cluster)
    run = scripts.run_script(cluster, path, act=user)
    complaints = scripts.judge(cluster, history, run, act=user.collect_pods, **terms) + user.complaints
    evictions = len(re.findall(r"Evict \S+/", run.output))
    return Comparison(f"{action}: {evictions} evictions", True, complaints or broken_promises(cluster.view), answer)


def _buy_fleet(cluster, random, folder, **options):
    """Size a fleet for random workloads, in an empty cluster or a running one; create it; and apply them."""
    nodes = random_nodes(random)
    catalog = fleets.random_catalog(random, nodes)
    load = random.uniform(*FLEET_LOADS)
    if chance(random, 0.35):
        running = random_workloads(random, nodes, random.uniform(*RUNNING_LOADS))
        cluster.start([*supporting_objects(), namespace(fleets.ADDED), *nodes, *running])
        cluster.settle(judging.is_fully_up)
        present = take_snapshot(cluster, folder, "before.json")
        workloads = fleets.added_workloads(random, nodes, load)
    else:
        present = supporting_objects()
        cluster.start(present)
        workloads = random_workloads(random, nodes, load)
    (folder / "workloads.json").write_text(json.dumps(as_list(workloads)))
    (folder / "catalog.json").write_text(json.dumps(catalog))
    options |= {"zones": fleets.zones_of(nodes), "time_limit": FLEET_TIME_LIMIT, "deterministic": True}
    answer = podfit.size([present, workloads], catalog, **options)
    if options["policy"] == "steered":
        workloads = fleets.kustomized(answer, workloads, folder)
    first = fleets.to_create_first(answer, workloads)
    rest = [obj for obj in workloads if obj not in first]
    Random(random.random()).shuffle(rest)
    complaints = actions.add_fleet(cluster, fleets.bought_nodes(answer, catalog), first, rest)
    action = f"add {len(answer.nodes)} nodes to {len(cluster.view.nodes) - len(answer.nodes)} ({options['policy']}"
    return Comparison(f"{action}, {len(answer.patches)} patches)", _promise_of(answer), complaints, answer)


def _promise_of(answer):
    """Where `size` says no only for the workloads in `cannot_survive`, it says yes for all the rest."""
    if answer.conclusion is False and answer.fits and len(answer.cannot_survive):
        return True if "For all the rest" in answer.verdict else None
    return answer.conclusion


def _failure_domain(cluster, random):
    """The nodes of one zone, or one host."""
    label = random.choice([ZONE, HOST])
    values = {name: node["metadata"]["labels"][label] for name, node in cluster.view.nodes.items()}
    chosen = random.choice(sorted(set(values.values())))
    return [name for name, value in values.items() if value == chosen]
