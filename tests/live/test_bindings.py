"""Exported Bindings, with the command that the manual gives."""

import os
import subprocess

import pytest

import podfit
from tests.builders import claim, deployment, pod, storage_class
from tests.live.experiments import take_snapshot
from tests.live.manifests import ready_node, supporting_objects
from tests.live.view import is_running, node_of
from tests.oracle.objects import key_of

pytestmark = pytest.mark.kube

UNSERVED = {"schedulerName": "by-hand"}


@pytest.mark.parametrize("name", ["plan.yaml", "plan.json"])
def test_every_exported_binding_is_accepted_and_its_pod_starts(cluster, tmp_path, name):
    waiting = [
        deployment("web", 3, cpu=1, **UNSERVED),
        pod("db", 1, claims=["data"], **UNSERVED),
        pod("queued", 1, schedulingGates=[{"name": "kueue.x-k8s.io/admission"}], **UNSERVED),
    ]
    storage = [storage_class("delayed"), claim("data", "delayed")]
    cluster.start([*supporting_objects(), ready_node("a"), ready_node("b"), *storage, *waiting])
    cluster.settle(lambda view: len(view["Pod"]) == 5)
    answer = podfit.place([take_snapshot(cluster, tmp_path), deployment("new", 1, cpu=1)], policy="optimal")
    assert answer.placed == 6
    with pytest.warns(UserWarning, match="No Binding") as left_out:
        answer.export(tmp_path / name)
    assert len(left_out) == 3

    command = ["kubectl", "create", "-f", tmp_path / name]
    done = subprocess.run(command, env=os.environ | cluster.environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    view = next(view for view in cluster.steps() if sum(map(is_running, view["Pod"])) == 3)
    planned = {name: node for name, node in answer.placements.rows() if name.startswith("default/web-")}
    assert {key_of(each): node_of(each) for each in view["Pod"] if is_running(each)} == planned
