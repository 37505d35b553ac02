"""The what-if `right_size`, and the exports that it reads."""

import json

import pytest

import podfit
from tests import builders as b
from tests.test_cli import command_line

MIB = 2**20
FIRST = "web-5d4f7b9c6d-x2x7q"
SECOND = "web-5d4f7b9c6d-zz9wk"


def shop(*more):
    web = b.deployment("web", 2, namespace="shop")
    containers = [b.container("app", "900m", "900Mi"), b.container("logs", "100m", "100Mi")]
    web["spec"]["template"]["spec"]["containers"] = containers
    return podfit.load(b.node("n"), web, b.deployment("idle", namespace="shop", cpu=1, memory="1Gi"), *more)


def requests(cluster, workload="shop/web"):
    assert not cluster.snapshot.refused
    pods = cluster.pods.filter(workload=workload)
    return {(round(cpu * 1000), memory / MIB) for cpu, memory in zip(pods["cpu"], pods["memory"], strict=True)}


def sized(tmp_path, files, cluster=None, margin=0):
    for name, text in files.items():
        (tmp_path / name).write_text(text if isinstance(text, str) else json.dumps(text))
    return (cluster or shop()).right_size([tmp_path / name for name in files], margin=margin)


def query(*series):
    return {"status": "success", "data": {"resultType": "vector", "result": list(series)}}


def scan(container, cpu, memory):
    target = {"cluster": None, "name": "web", "container": container, "namespace": "shop", "kind": "Deployment"}
    values = {"cpu": {"value": cpu, "severity": "OK"}, "memory": {"value": memory, "severity": "OK"}}
    return {"object": target, "recommended": {"requests": values, "limits": {"cpu": None}}}


POD = {"namespace": "shop", "pod": FIRST}
LEGEND = f'"{{namespace=""shop"", pod=""{FIRST}""}}"'
EXPORTS = {
    "top": {"top": f"NAME   CPU(cores)   MEMORY(bytes)   \n{FIRST}   200m   100Mi  \n{SECOND}   50m   300Mi\n"},
    "top -A --sum": {
        "top": f"NAMESPACE  NAME  CPU(cores)  MEMORY(bytes)\nshop {FIRST} 200m 300Mi\n  ________  ________\n 200m 300Mi"
    },
    "top --containers": {"top": f"POD NAME CPU(cores) MEMORY(bytes)\n{FIRST} app 190m 200Mi\n{SECOND} logs 10m 100Mi"},
    "top -A --no-headers": {"top": f"shop   {FIRST}   200m   300Mi\n"},
    "top --containers --no-headers": {"top": f"{FIRST}   app   100m   200Mi\n"},
    "top with all": {"top": f"shop {FIRST} POD 0m 0Mi\nshop {FIRST} app 199m 299Mi\nshop {FIRST} logs 0m 0Mi\n"},
    "KRR's CSV": {
        "krr.csv": "Namespace,Name,Pods,Old Pods,Type,Container,Severity,CPU Diff,CPU Requests,CPU Limits,Memory Diff,"
        "Memory Requests,Memory Limits\n"
        "shop,web,2,0,Deployment,app,OK,-1.42,(-710m) 900m -> 190m,unset,,(-700Mi) 900Mi -> 200Mi,unset -> 200Mi\n"
        ",,,,,logs,OK,-180m,(-90m) 100m -> 10m,unset,,100Mi -> ?,unset -> ?\n"
    },
    "KRR's raw CSV": {
        "krr.csv": "Namespace,Name,Type,Container,CPU Requests Current,CPU Requests Recommended,"
        f"Memory Requests Recommended,Memory Limits Recommended\nshop,web,Deployment,app,0.9,0.1,{200 * MIB},1\n"
    },
    "KRR's JSON": {"krr.json": {"scans": [scan("app", 0.19, 200.0 * MIB), scan("logs", 0.01, "?")]}},
    "Prometheus": {
        "cpu.json": query({"metric": POD, "values": [[1.5, "0.1"], [2, "NaN"], [3, "0.2"]]}),
        "other.json": query({"metric": POD, "value": [1, str(300 * MIB)]}),
    },
    "Grafana, series in columns": {
        "CPU-data.csv": f'sep=,\n"Time",{LEGEND}\n2026-01-01 10:00:00,0.200\n2026-01-01 10:01:00,\n',
        "panel.csv": f'"Time","{FIRST}","{SECOND}"\n1767261600000,12 MiB,300 MiB\nTotal,1 GiB,2 GiB\n',
    },
    "Grafana, series in rows": {
        "cpu.csv": f'"Time","namespace","pod","Value #A"\n1,shop,{FIRST},0.2\n2,shop,{FIRST},0.1\n',
        "memory.csv": f'"Time","Metric","Value"\n1,{LEGEND},{300 * MIB}\n',
    },
    "Grafana, in capitals": {
        "cpu.csv": f'"TIME",{LEGEND.upper()}\n1,0.2\n',
        "memory.json": query({"metric": {"namespace": " shop ", "pod": FIRST}, "value": [1, str(300 * MIB)]}),
    },
    "KRR's JSON, retyped": {"krr.json": {"scans": [scan(" App ", 0.19, 200.0 * MIB), scan("logs", 0.01, "?")]}},
    "a dashboard's table": {"a.csv": f"Pod;CPU Usage;CPU Requests;Memory (MiB)\n{FIRST};0,2;1;300\n"},
}


@pytest.mark.parametrize("name", EXPORTS)
def test_each_export_gives_all_replicas_the_largest_figures(tmp_path, name):
    cluster = sized(tmp_path, EXPORTS[name])
    assert requests(cluster) == {(200, 300)}
    assert requests(cluster, "shop/idle") == {(1000, 1024)}
    assert any("1 of 2 workloads" in each and "shop/idle" in each for each in cluster.snapshot.warnings)


def test_use_gets_a_margin_by_default_and_a_recommendation_none(tmp_path):
    assert requests(sized(tmp_path, EXPORTS["top"], margin=None)) == {(230, 346)}
    assert requests(sized(tmp_path, EXPORTS["top"], margin="50%")) == {(300, 450)}
    assert requests(sized(tmp_path, EXPORTS["KRR's JSON"], margin=None)) == {(200, 300)}


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.json": query({"metric": POD, "value": [1, "0.2"]})}, "CPU or memory"),
        (
            {"a.json": query({"metric": POD | {"__name__": "container_cpu_usage_seconds_total"}, "value": [1, "9"]})},
            "rate",
        ),
        ({"a.json": {"status": "error", "error": "bad query"}}, "bad query"),
        ({"a.json": query()}, "no figure"),
        ({"a.csv": f"pod,memory\n{FIRST},300\n"}, "below 1Mi"),
        ({"a.csv": f"pod,cpu\n{FIRST},20%\n"}, "line 2: cpu"),
        ({"a.csv": "pod,cpu\nstranger,1\n"}, "no row matches"),
        ({"a.csv": f"cluster,pod,cpu\na,{FIRST},1\nb,{FIRST},1\n"}, "several clusters"),
        ({"top": "NAME CPU(cores) CPU% MEMORY(bytes) MEMORY%\nn 1m 1% 1Mi 1%\n"}, "use of nodes"),
    ],
)
def test_an_export_that_could_be_misread_is_refused(tmp_path, files, message):
    with pytest.raises(podfit.InputError, match=message):
        sized(tmp_path, files)


def test_rows_that_match_nothing_are_reported():
    cluster = shop().right_size({"pod": FIRST, "cpu": 1}, {"pod": "gone-0", "cpu": 1})
    assert any("1 of the 2 names" in each and "gone-0" in each for each in cluster.snapshot.warnings)


def test_a_name_in_two_namespaces_needs_other_rows_to_tell():
    cluster = shop(b.deployment("web", namespace="test", cpu=1))
    with pytest.raises(podfit.InputError, match="could be any of"):
        cluster.right_size({"name": "web", "cpu": 2})
    both = cluster.right_size({"name": "web", "cpu": 2}, {"name": "idle", "cpu": 2}, margin=0)
    assert requests(both) == {(2000, 1000)}
    assert requests(both, "test/web") == {(1000, 0)}


def test_an_autoscaler_that_is_off_still_recommends():
    autoscaler = b.resource(
        "autoscaling.k8s.io/v1",
        "VerticalPodAutoscaler",
        "web",
        "shop",
        spec={"targetRef": {"kind": "Deployment", "name": "web"}, "updatePolicy": {"updateMode": "Off"}},
        status={"recommendation": {"containerRecommendations": [{"containerName": "app", "target": {"cpu": "25m"}}]}},
    )
    assert requests(shop(autoscaler)) == {(1000, 1000)}
    assert requests(shop(autoscaler).right_size("vpa")) == {(125, 1000)}
    with pytest.raises(podfit.InputError, match="no VerticalPodAutoscaler"):
        shop().right_size()


@pytest.mark.parametrize(
    ("metrics", "cpu"),
    [
        ([{"type": "Resource", "resource": {"name": "cpu", "target": {"averageUtilization": 50}}}], 400),
        ([{"type": "External"}], 200),
        ([], 1000),
    ],
)
def test_a_request_does_not_make_its_autoscaler_add_pods(tmp_path, metrics, cpu):
    spec = {"scaleTargetRef": {"kind": "Deployment", "name": "web"}, "maxReplicas": 9, "metrics": metrics}
    cluster = shop(b.resource("autoscaling/v2", "HorizontalPodAutoscaler", "web", "shop", spec=spec))
    assert requests(sized(tmp_path, EXPORTS["top"], cluster)) == {(cpu, 300)}


def test_limit_ranges_still_admit_the_pods():
    limits = {"type": "Container", "min": {"cpu": "50m"}, "default": {"cpu": 1, "memory": "1Gi"}}
    limits["maxLimitRequestRatio"] = {"cpu": 10}
    cluster = shop(b.resource("v1", "LimitRange", "range", "shop", spec={"limits": [limits]}))
    changed = cluster.right_size({"workload": "idle", "cpu": "1m", "memory": "2Gi"}, margin=0)
    assert requests(changed, "shop/idle") == {(50, 2048)}


def test_running_pods_stay_on_their_nodes_unless_they_outgrow_them():
    web = b.replica_set("web", 2, cpu=1)
    pods = b.owned_by(web, [b.pod(f"web-{each}", 1, node=each, labels={"app": "web"}) for each in "ab"])
    cluster = podfit.load(b.node("a", cpu=2), b.node("b", cpu=4), [b.live(each) for each in (web, *pods)])

    def after(cpu):
        changed = cluster.right_size({"pod": "web-a", "cpu": cpu}, margin=0)
        assert requests(changed, "default/web") == requests(changed.drain("b"), "default/web") == {(cpu * 1000, 0)}
        return changed.pods["node"].sort().to_list()

    assert after(0.5) == after(2) == ["a", "b"]
    assert after(3) == [None, "b"]


@pytest.mark.slow
def test_a_right_sized_running_cluster_needs_fewer_nodes(tmp_path):
    web = b.replica_set("web", 3, cpu=3)
    pods = b.owned_by(web, [b.pod(f"web-{each}", 3, node=f"n-{each}", labels={"app": "web"}) for each in range(3)])
    (tmp_path / "cluster.json").write_text(json.dumps(b.as_list([*b.nodes("n", 3), web, *pods])))
    (tmp_path / "top.txt").write_text("web-0 1000m 100Mi\nweb-1 700m 100Mi\n")
    scenario = {"question": "consolidate", "files": str(tmp_path / "cluster.json"), "deterministic": True}
    scenario["what-if"] = {"right-size": {"use": str(tmp_path / "top.txt")}}
    scenario["sweep"] = {"right-size.margin": ["10%", "100%", "200%"]}
    assert podfit.run(scenario, jobs=1).runs["saving"].to_list() == [2, 1, 0]


def test_a_command_takes_the_what_ifs(tmp_path):
    (tmp_path / "web.json").write_text(json.dumps(b.as_list([b.node("n"), b.deployment("web", 2, cpu=3)])))
    (tmp_path / "top.txt").write_text(f"{FIRST} 500m 10Mi\n")
    what_ifs = ["--right-size", str(tmp_path / "top.txt"), "--margin", "20%", "--demand", "2", "--new-fleet"]
    answer = json.loads(command_line("inspect", str(tmp_path / "web.json"), *what_ifs, "--json").stdout)
    assert (answer["nodes"], answer["pending_pods"], answer["requests"]["cpu"]) == (0, 4, 2400)


@pytest.mark.parametrize(
    ("above", "message"),
    [
        ("\nRunning Robusta's KRR (Kubernetes Resource Recommender) 1.8\n", "run KRR with --logtostderr"),
        ("```json\n", "line 2: JSON starts here"),
    ],
)
def test_text_above_json_is_named_as_the_cause(tmp_path, above, message):
    with pytest.raises(podfit.InputError, match=message):
        sized(tmp_path, {"krr.json": above + json.dumps({"scans": [scan("app", 0.1, MIB)]}, indent=2)})


def test_a_series_with_numbers_for_text_is_read(tmp_path):
    cluster = sized(tmp_path, {"cpu.json": query({"metric": POD, "value": [1700000000.5, 0.2]})})
    assert requests(cluster) == {(200, 1000)}
