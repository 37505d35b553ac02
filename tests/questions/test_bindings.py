"""A Binding that would fail, or do harm, is left out with its reason."""

import json

import pytest
from click.testing import CliRunner

import podfit
from podfit.cli import commands
from tests import builders as build
from tests.moves.helpers import running
from tests.moves.test_scheduled_room import live

PLAIN = build.pod("plain", 1)
GENERATED = {**PLAIN, "metadata": {"generateName": "run-"}}
KUEUE_GATE = {"schedulingGates": [{"name": "kueue.x-k8s.io/admission"}]}


def exported(answer, tmp_path, reason):
    with pytest.warns(UserWarning, match="No Binding") as caught:
        answer.export(tmp_path / "plan.json")
    assert reason in " ".join(str(each.message) for each in caught)
    return [each["metadata"]["name"] for each in json.loads((tmp_path / "plan.json").read_text())["items"]]


@pytest.mark.parametrize(
    ("objects", "reason"),
    [
        ([build.deployment("web", 2, cpu=1)], "must exist"),
        ([build.pod("manifest", 1)], "must exist"),
        (live(build.pod("queued", 1, **KUEUE_GATE)), "scheduling gate"),
        (
            [build.storage_class("disk"), build.claim("data", "disk"), *live(build.pod("db", 1, claims=["data"]))],
            "volume claim waits",
        ),
        (live(build.pod("train", 1, resourceClaims=[{"name": "gpu", "resourceClaimName": "gpu"}])), "resource claim"),
        (live(build.pod("half", fraction=0.5)), "share of a GPU"),
        (
            [build.pod_group("job", 2), *live(build.pod("job-0", 1, gang="job")), build.pod("job-1", 1, gang="job")],
            "(default/job-0), as another member",
        ),
    ],
)
def test_only_the_pods_that_can_be_bound_are_exported(objects, reason, tmp_path):
    answer = podfit.place([*live(build.node("n", gpu=1), PLAIN), *objects], deterministic=True)
    assert answer.placed == answer.wanted
    assert exported(answer, tmp_path, reason) == ["plain"]


@pytest.mark.parametrize("unnamed", [GENERATED, {"kind": "pod", "name": "row", "cpu": 1}])
def test_without_a_dump_only_pods_with_names_of_their_own_are_bound(unnamed, tmp_path):
    assert exported(podfit.place([build.node("n"), PLAIN, unnamed]), tmp_path, "must exist") == ["plain"]


def test_no_pod_is_bound_to_a_node_that_is_yet_to_be_bought(tmp_path):
    cluster = podfit.load(live(build.node("n", 1), PLAIN, build.pod("large", 4)))
    answer = podfit.size(cluster, [{"name": "m", "cpu": 4, "memory": "8Gi", "price": 1}], policy="optimal")
    assert exported(answer, tmp_path, "node which does not exist") == ["plain"]


@pytest.mark.parametrize("by", ["moving", "evicting"])
def test_no_pod_is_bound_before_others_have_made_way(by, tmp_path):
    objects = [*build.nodes("n", 2), *running("web", ["n-0", "n-1"], 1), build.pod("big", 4, priority=1)]
    assert exported(podfit.make_room(objects, by=by, policy="optimal"), tmp_path, "make way first") == []


def test_a_displaced_pod_is_not_bound_again(tmp_path):
    answer = podfit.drain([*build.nodes("n", 2), *running("web", ["n-0"], 1)], "n-0")
    assert exported(answer, tmp_path, "running pod cannot be bound again") == []


def test_the_command_says_what_it_leaves_out_and_so_does_the_file(tmp_path):
    (tmp_path / "in.json").write_text(json.dumps(build.as_list([build.node("n"), build.deployment("web", 1)])))
    run = CliRunner().invoke(commands, ["place", str(tmp_path / "in.json"), "--export", str(tmp_path / "plan.yaml")])
    sentence = "No Binding for 1 pod (default/web-0), as a pod must exist"
    assert (run.exit_code, f"Warning: {sentence}" in run.stderr) == (0, True)
    assert f"# {sentence}" in (tmp_path / "plan.yaml").read_text()
