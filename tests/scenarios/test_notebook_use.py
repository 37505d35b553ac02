"""A Cluster takes the values that a notebook has at hand, and shows itself as frames."""

from datetime import timedelta

import numpy as np
import polars as pl
import pytest

from podfit import InputError, Plugin, Profile, load
from podfit.scenarios.cluster import as_cluster
from tests.builders import GPU, deployment, pod
from tests.scenarios.helpers import bound, pending, requests_of, saved, template_of

CLUSTER = load(
    deployment("web", 2, cpu="500m", memory="1Gi"),
    pod("bad", resources={GPU: "0.5"}),
    nodes={"name": "n", "count": 2, "cpu": 4, "memory": "8Gi", "gpu": 1, "taints": "a=b:NoSchedule"},
    pods={"name": "notebook", "gpu": 0.25, "node": "n-0"},
    zones=np.array(["a", "b"]),
)


def test_nodes_and_pods_are_frames():
    assert CLUSTER.nodes.select("node", "zone", "cpu", "memory", GPU, "pods", "taints").rows() == [
        ("n-0", "a", 4.0, 8 * 2**30, 1.0, 110, ["a=b:NoSchedule"]),
        ("n-1", "b", 4.0, 8 * 2**30, 1.0, 110, ["a=b:NoSchedule"]),
    ]
    assert CLUSTER.pods.select("pod", "node", "status", "kind", "cpu", GPU).rows() == [
        ("default/web-0", None, "pending", "Deployment", 0.5, 0.0),
        ("default/web-1", None, "pending", "Deployment", 0.5, 0.0),
        ("default/notebook", "n-0", "bound", "Row", 0.0, 0.25),
        ("default/bad", None, "refused", None, 0.0, 1.0),
    ]


def test_the_frames_of_an_empty_cluster_have_their_columns():
    assert (load().pods.schema, load().nodes.height) == (CLUSTER.pods.schema, 0)


def test_what_ifs_take_numpy_values_and_columns():
    assert len(pending(CLUSTER.scale("web", np.int32(5)))) == 5
    assert len(pending(CLUSTER.scale("web", np.ceil(4.2)))) == 5
    assert len(pending(CLUSTER.scale_demand(np.float32(1.5), np.array(["web"])))) == 3
    assert requests_of(CLUSTER.set_requests("web", cpu=np.float64(0.1) * 3), "web-0")["cpu"] == 300
    assert CLUSTER.cordon(CLUSTER.nodes.filter(pl.col("zone") == "b")["node"]).nodes["unschedulable"].sum() == 1
    assert "web-0" in bound(CLUSTER.bind({"pod/web-0": "node/n-1"}))
    with pytest.raises(InputError, match="not a whole number"):
        CLUSTER.scale("web", 2.5)


def test_objects_and_rows_take_numpy_values():
    given = deployment("web", np.int64(2))
    given["spec"]["template"]["spec"]["containers"][0]["resources"] = {"requests": {"cpu": np.float32(0.1)}}
    cluster = load(given, pods={"name": np.str_("row"), "replicas": np.int8(1), "cpu": np.float32(0.1)})
    assert cluster.pods["cpu"].to_list() == [0.1, 0.1, 0.1]


@pytest.mark.parametrize("time", [timedelta(minutes=90), np.timedelta64(90, "m"), np.timedelta64(5400 * 10**9, "ns")])
@pytest.mark.parametrize("title", ["duration", "duration (h)"])
def test_a_time_may_be_a_timedelta(time, title):
    assert template_of(load(pods={"name": "job", title: time}), "job").duration == 5400


def test_a_question_takes_a_cluster_or_its_sources(tmp_path):
    assert as_cluster(CLUSTER) is CLUSTER
    assert pending(as_cluster([saved(tmp_path, "pods.csv", "name\na"), pod("b")])) == ["a", "b"]


def test_a_profile_takes_lists_and_dicts():
    loose = Profile(weights={"NodeAffinity": np.int64(2)}, disabled_filters=["NodePorts"], default_spread=[])
    strict = Profile(weights=(("NodeAffinity", 2),), disabled_filters=frozenset({"NodePorts"}), default_spread=())
    assert {loose} == {strict}


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"strategy": "MostAlocated"}, "strategy: .* did you mean 'MostAllocated'"),
        ({"name": "MostAllocated"}, "is a strategy"),
        ({"weights": {"NodeResourceFit": 1}}, "weights: .* did you mean 'NodeResourcesFit'"),
        ({"weights": {"NodeAffinity": -1}}, "NodeAffinity: -1 is not a whole number"),
        ({"scored_resources": ["cpu"]}, "scored_resources: 'cpu' is not a pair"),
        ({"disabled_filters": "Taints"}, "disabled_filters: 'Taints' is not known"),
        ({"strategy": "RequestedToCapacityRatio"}, "ratio_shape: needs points"),
        ({"plugins": [len]}, "plugins: .* is not a Plugin"),
    ],
)
def test_a_profile_is_checked_when_made(fields, message):
    with pytest.raises(InputError, match=message):
        Profile(**fields)


@pytest.mark.parametrize(
    ("fields", "message"),
    [({}, "needs a filter"), ({"filter": True}, "not a function"), ({"score": max, "weight": 0.5}, "whole number")],
)
def test_a_plugin_is_checked_when_made(fields, message):
    with pytest.raises(InputError, match=message):
        Plugin("Mine", **fields)
