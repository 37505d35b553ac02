"""The text of the script, and what it makes of a cluster that a stand-in for kubectl lists."""

import os
import shutil
import subprocess

import pytest
from click.testing import CliRunner

import podfit
from podfit.cli import commands
from podfit.encoding.caveats import caveat
from podfit.encoding.errors import InputError
from podfit.runbooks.steps import Eviction, LaterEvictions, Wave
from tests.builders import deployment, live, node, owned_by, pod, resource, taint, template
from tests.runbooks.plans import GivenPlan

DRAIN_A = Wave(drained=("a",), evictions=(Eviction("default/web-7f-x", "a"),))
NODE_LINE = "live-node {0} uid-{0} open -,Ready=True -,cpu=4,memory=8388608Ki,pods=110 - -,pool=p"
POD_LINE = "live-pod default web-7f-x u1 a ReplicaSet web-7f 7f Running - -,Ready=True -,cpu=1,cpu=100m,memory=1e9"
AS_PLANNED = "\n".join([*map(NODE_LINE.format, "abcd"), POD_LINE])

KUBECTL = """#!/bin/sh
echo "$1 $2" >>calls
case $2 in
  nodes,*) cat listed ;;
  *eviction) [ -s evicted ] && cp evicted listed ;;
esac
"""


def cluster(*more, first="a", name="web-7f-x"):
    fields = {"labels": {"pod-template-hash": "7f"}, "nodeSelector": {"pool": "p"}}
    web = owned_by(resource("apps/v1", "ReplicaSet", "web-7f"), [pod(name, "1100m", "1G", node=first, **fields)])
    nodes = [node(each, labels={"pool": "p", "unread": "1"}) for each in (first, *"bcd")]
    return [*map(live, nodes + web), *more]


@pytest.fixture
def script(tmp_path):
    return tmp_path / "plan.sh"


def run(script, *options, listed=AS_PLANNED, after_eviction=None):
    """With a kubectl that notes its arguments and prints what is `listed`.

    It refuses evictions, unless it is given what to list `after_eviction`.
    """
    folder = script.parent
    (folder / "listed").write_text(listed + "\n")
    (folder / "evicted").write_text(f"{after_eviction}\n" if after_eviction else "")
    (folder / "kubectl").write_text(KUBECTL)
    (folder / "kubectl").chmod(0o755)
    done = subprocess.run(
        [shutil.which("dash") or "sh", script, *options],
        cwd=folder,
        env={"PATH": f"{folder}{os.pathsep}{os.environ['PATH']}"},
        input="",
        capture_output=True,
        text=True,
    )
    return done.returncode, done.stdout + done.stderr


def steps(script):
    return [line.strip() for line in script.read_text().partition("steps() {\n")[2].partition("\n}")[0].splitlines()]


def test_waves_become_calls_in_the_order_of_their_fields(script):
    new = podfit.load([node("small", cpu=2, zone="z"), node("large", zone="z"), node("own", taints=[taint("k", "v")])])
    second = Wave(
        gone=("a",),
        new_nodes=new.snapshot.nodes,
        cordoned=("c",),
        drained=("b",),
        later_evictions=(LaterEvictions("Deployment", "default/web"),),
        reserved=("d",),
        applied=("default/api-0", "default/api-1"),
        admitted=("default/api-0", "default/api-1"),
    )
    GivenPlan(cluster(deployment("api", 2, cpu=1)), DRAIN_A, second).export(script)
    assert steps(script) == [
        "# Wave 1",
        "drain a",
        "evict default/web-7f-x a default/Deployment/web",
        "await_empty",
        "# Wave 2",
        "await_deletion a",
        "add_nodes 1 2 cpu=2,memory=8Gi,pods=110 - topology.kubernetes.io/zone=z",
        "add_nodes 1 1 cpu=4,memory=8Gi,pods=110 - topology.kubernetes.io/zone=z",
        "add_nodes 1 1 cpu=4,memory=8Gi,pods=110 k=v:NoSchedule -",
        "await_nodes",
        "cordon c",
        "drain b",
        "evict_others default/Deployment/web",
        "await_empty",
        "steer_from d",
        "admit +default/Deployment/api=2",
    ]
    status, output = run(script, "--dry-run")
    assert status == 0
    assert "and no sooner: default/Deployment/api." in output
    assert "[14/14]" in output
    assert "patch" not in (script.parent / "calls").read_text()
    early = "live-pod default api-5-x u2 - ReplicaSet api-5 5 Pending - - -,cpu=1"
    assert "api was applied before its step" in run(script, listed=f"{AS_PLANNED}\n{early}")[1]


@pytest.mark.parametrize(("cordoned", "call"), [("a", "steer_from a"), ("abc", "steer_to d")])
def test_steering_is_announced_before_the_first_step(script, cordoned, call):
    GivenPlan(cluster(), Wave(evictions=(Eviction("default/web-7f-x", "a", tuple(cordoned)),))).export(script)
    assert steps(script)[0] == call
    assert "steers pods by cordoning" in run(script, "--dry-run")[1].partition("[1/2]")[0]


@pytest.mark.parametrize(
    ("old", "new", "surprise"),
    [
        ("uid-b", "other", "Node/b is another machine of that name"),
        ("b open -,Ready=True", "b open -,Ready=Unknown", "Node/b is not ready"),
        ("8388608Ki", "8388607Ki", "Node/a has too little memory"),
        ("pool=p", "pool=q", "Node/c lacks the label pool=p"),
        ("cpu=100m", "cpu=101m", "default/Deployment/web asks for more than planned"),
        ("memory=1e9", "memory=1Gi", "default/Deployment/web asks for more than planned"),
        ("u1 a", "u1 b", "default/Deployment/web has lost a pod on a"),
        ("Running -", "Running terminating", "default/Deployment/web has lost a pod on a"),
        ("ReplicaSet web-7f", "Job web-1", "default/Job/web-1 is new"),
        ("live-pod", "live-object default/Deployment/old 4\nlive-pod", "default/Deployment/old was edited"),
    ],
)
def test_a_difference_stops_the_script_before_any_change(script, old, new, surprise):
    idle = live(deployment("old", 0))
    idle["metadata"]["generation"] = 3
    GivenPlan(cluster(idle), DRAIN_A).export(script)
    status, output = run(script, listed=AS_PLANNED.replace(old, new))
    assert status == 1
    assert f"  {surprise}.\n" in output
    assert {call.split()[0] for call in (script.parent / "calls").read_text().splitlines()} == {"config", "get"}


def evicted_pods(script):
    return [call.split("/")[-2] for call in (script.parent / "calls").read_text().splitlines() if "/eviction" in call]


def listing(*pods):
    return "\n".join([*map(NODE_LINE.format, "abcd"), *pods])


def job_pod(name, on="a", phase="Running", ready=True):
    return f"live-pod default {name} uid-{name} {on} Job train - {phase} - -,Ready={ready} -,cpu=1 -"


def export_move_of_x(script):
    """Of the pods `x` and `y` of a Job on the node `a`, the plan moves `x`."""
    pods = owned_by(resource("batch/v1", "Job", "train"), [pod(name, 1, node="a") for name in "xy"])
    objects = map(live, [*map(node, "abcd"), *pods])
    GivenPlan(list(objects), Wave(evictions=(Eviction("default/x", "a"),))).export(script)


def test_no_other_pod_is_evicted_in_place_of_one_that_has_ended(script):
    export_move_of_x(script)
    status, output = run(script, "--timeout=0", listed=listing(job_pod("x", phase="Succeeded"), job_pod("y")))
    assert (status, evicted_pods(script)) == (0, []), output


def test_a_pod_of_the_workload_is_evicted_in_place_of_one_that_was_replaced_on_its_node(script):
    export_move_of_x(script)
    moved = listing(job_pod("new", "b"), job_pod("y"))
    status, output = run(script, "--timeout=0", listed=listing(job_pod("x2"), job_pod("y")), after_eviction=moved)
    assert (status, evicted_pods(script)) == (0, ["x2"]), output


def test_a_pod_that_came_during_a_stop_does_not_pass_for_the_replacement(script):
    export_move_of_x(script)
    assert "still refuses" in run(script, "--timeout=0", listed=listing(job_pod("x"), job_pod("y")))[1]
    other = job_pod("y2", "c")
    status, output = run(script, "--timeout=1", listed=listing(job_pod("x"), other), after_eviction=listing(other))
    assert status == 1
    assert "default/Job/train has no replacement" in output


def test_a_script_that_is_run_again_evicts_nothing_while_the_workload_is_unready(script):
    GivenPlan(cluster(), Wave(evictions=(Eviction("default/web-7f-x", "a"),))).export(script)
    assert "still refuses" in run(script, "--timeout=0")[1]
    output = run(script, "--timeout=0", listed=listing(POD_LINE.replace("Ready=True", "Ready=False")))[1]
    assert "has 0 pod(s) ready" in output
    assert evicted_pods(script) == ["web-7f-x"]


@pytest.mark.parametrize(
    ("fields", "options", "is_evicted"),
    [
        ({}, [], False),
        ({}, ["--dry-run"], False),
        ({}, ["--ignore=default/Deployment/web"], True),
        ({"evicts_protected_pods": True}, [], True),
    ],
)
def test_a_pod_that_was_protected_after_the_snapshot_stays(script, fields, options, is_evicted):
    GivenPlan(cluster(), Wave(evictions=(Eviction("default/web-7f-x", "a"),)), **fields).export(script)
    output = run(script, "--timeout=0", *options, listed=listing(f"{POD_LINE} protected"))[1]
    assert bool(evicted_pods(script)) == is_evicted
    assert ("is now annotated as not to be evicted" in output) != is_evicted


def test_a_preemption_that_the_plan_names_is_no_surprise(script):
    GivenPlan(cluster(), Wave(drained=("b",)), preempted=("default/web-7f-x",)).export(script)
    status, output = run(script, "--dry-run", listed=AS_PLANNED.replace("Running -", "Running terminating"))
    assert status == 0
    assert "will preempt these pods" in output


def test_the_runs_of_a_known_cron_job_are_no_surprise(script):
    spec = {"schedule": "* * * * *", "jobTemplate": {"spec": {"template": template(cpu=1, restartPolicy="Never")}}}
    GivenPlan(cluster(live(resource("batch/v1", "CronJob", "tidy", "default", spec=spec))), DRAIN_A).export(script)
    started = "live-pod default tidy-291-x u2 b Job tidy-291 - Running - - -,cpu=1"
    assert run(script, "--dry-run", listed=f"{AS_PLANNED}\n{started}")[0] == 0


@pytest.mark.parametrize(
    "name", ["$(touch hit)", "`touch hit`", "a'; touch hit; '", "a\nEND_OF_PODFIT_TEXT\ntouch hit\n", "~", "*"]
)
def test_names_stay_text(script, name):
    wave = Wave(drained=(name,), evictions=(Eviction(f"default/{name}", name, returns=False),))
    GivenPlan(cluster(first=name, name=name), wave, caveats=[caveat("resource-claims", name)]).export(script)
    status, output = run(script, "--dry-run", "--ignore=Node/", "--ignore=default/")
    assert status == 0
    assert "[3/3]" in output
    assert not (script.parent / "hit").exists()


@pytest.mark.parametrize(
    "doubt", [{"shown": False}, {"shown": None}, {"caveats": [caveat("resource-claims", "default/web")]}]
)
def test_a_plan_that_is_not_a_proved_yes_runs_only_if_the_risk_is_accepted(script, doubt):
    GivenPlan(cluster(), DRAIN_A, **doubt).export(script)
    assert "NOT PROVED" in script.read_text()[:200]
    status, output = run(script)
    assert status == 1
    assert "pass --accept-risk" in output
    assert not (script.parent / "calls").exists()
    assert "Context" in run(script, "--accept-risk", listed="")[1]


@pytest.mark.parametrize(
    "options",
    [["--dryrun"], ["--timeout"], ["--timeout=1m"], ["--timeout", "08"], ["--ignore="], ["--ignore", "--dry-run"]],
)
def test_a_mistyped_option_runs_nothing(script, options):
    GivenPlan(cluster(), DRAIN_A).export(script)
    assert run(script, *options)[0] == 2
    assert not (script.parent / "calls").exists()


def test_a_script_is_executable_and_replaces_only_a_script_of_podfits(script):
    plan = GivenPlan(cluster(), DRAIN_A)
    plan.export(script)
    assert os.access(script, os.X_OK)
    with pytest.raises(InputError, match="pass overwrite=True"):
        plan.export(script)
    plan.export(script, overwrite=True)
    script.write_text(mine := script.read_text().replace("steps() {", "steps() {\n  echo mine"))
    with pytest.raises(InputError, match="podfit did not write it"):
        plan.export(script, overwrite=True)
    assert script.read_text() == mine


def test_what_no_script_can_do_is_refused_and_writes_nothing(script):
    with pytest.raises(InputError, match="no steps"):
        GivenPlan(cluster(), Wave()).export(script)
    with pytest.raises(InputError, match="a table exports as"):
        GivenPlan(cluster(), DRAIN_A).export(script, "moves")
    with pytest.raises(InputError, match="the new node unborn"):
        GivenPlan(cluster(), Wave(drained=("unborn",))).export(script)
    table = podfit.load(nodes={"name": "a", "cpu": 4, "memory": "8Gi"}, pods={"name": "web", "cpu": 1, "node": "a"})
    with pytest.raises(InputError, match="is from a table"):
        GivenPlan(table, Wave(evictions=(Eviction(table.snapshot.pods[0].name, "a"),))).export(script)
    assert list(script.parent.iterdir()) == []


def test_only_the_commands_that_change_a_cluster_offer_a_script(script):
    assert "(.sh)" in CliRunner().invoke(commands, ["make-room", "--help"]).output
    refused = CliRunner().invoke(commands, ["place", "--example", "shop", "--export", str(script)])
    assert "the name must end in one of" in refused.output + str(refused.exception)
