import io
import json
import pickle

import msgspec
import pytest
import yaml

from benchmarks.loading import write_dump
from podfit import InputError, load, place
from podfit.scenarios.formats import documents
from podfit.scenarios.formats.documents import json_documents, read_documents
from podfit.scenarios.formats.quantity import amount
from tests.builders import as_list, container, deployment, node, pod, pods, resource, scheduler_configuration, with_spec
from tests.scenarios.helpers import pending, requests_of, saved, template_of, warned

POD = """apiVersion: v1
kind: Pod
metadata:
  name: web
spec:
  containers:
  - name: main
    resources:
      requests:
        cpu: 500m
"""


@pytest.mark.parametrize(
    ("resource", "text", "value"),
    [
        ("cpu", "0.1", 100),
        ("cpu", 1.1, 1100),
        ("cpu", "1500u", 2),
        ("cpu", ".5", 500),
        ("memory", "1e3", 1000),
        ("memory", "1E", 10**18),
        ("memory", "1.5Gi", 3 * 2**29),
        ("memory", "129M", 129_000_000),
        ("memory", "9007199254740993", 2**53 + 1),
    ],
)
def test_quantities_are_exact(resource, text, value):
    assert amount(resource, text) == value


@pytest.mark.parametrize("text", ["", "1K", "1GB", "1gi", "NaN", "1 Gi", "-1", "1e999", "9Ei", "1,5", "$MEM", "\u0661"])
def test_a_bad_quantity_names_file_object_and_field(tmp_path, text):
    path = saved(tmp_path, "bad.json", json.dumps(pod("web", memory=text)))
    with pytest.raises(InputError, match=r"bad.json: Pod default/web: .*containers\[0\].resources.requests.memory"):
        load(path)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
@pytest.mark.parametrize(
    "text", [POD, POD.replace("\n", "\r\n"), f"---\n# é\n---\n{POD}---\n", json.dumps(yaml.safe_load(POD))]
)
def test_encodings_line_ends_and_empty_documents(tmp_path, text, encoding):
    assert requests_of(load(saved(tmp_path, "pod.yaml", text.encode(encoding))), "web") == {"cpu": 500}


def test_scalars_take_the_type_of_their_field(tmp_path):
    text = """
apiVersion: v1
kind: Pod
metadata:
  name: 123
  labels: {version: 1.10, gpu: yes, team: inf, "on": true, sha: 12e3456, sign: =, rack: 010, none: }
spec:
  hostNetwork: yes
  priority: 010
  tolerations:
  containers: [{name: a, ports: [{containerPort: 80}], resources: {requests: {cpu: 0.1, memory: 1e7}, limits: }}]
"""
    template = template_of(load(saved(tmp_path, "pod.yaml", text)), "123")
    labels = {"version": "1.10", "gpu": "yes", "team": "inf", "on": "true", "sha": "12e3456", "sign": "=", "none": ""}
    assert dict(template.labels) == labels | {"rack": "010"}
    assert dict(template.spec.requests) == {"cpu": 100, "memory": 10**7}
    assert (template.spec.priority, template.spec.host_ports[0].port) == (8, 80)


MERGED = "a: &a {x: 1, w: 1}\nb: &b {w: 2, z: 2}\n"


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("v: [010, 08, 0x1F, 0o17, 0b11, 1_000, +5, -010, 00, 0_10]", [8, 8, 31, 15, 3, 1000, 5, -8, 0, 8]),
        ("v: ['010', \"3\", !!str 3, 1:30, 2001-01-01]", ["010", "3", "3", "1:30", "2001-01-01"]),
        ("v: [=, 0x, _1, 12e3456, Null, ~, nULL]", ["=", "0x", "_1", "12e3456", None, None, "nULL"]),
        (
            "v: {y: 1, Off: 2, 010: 3, 1.10: 4, 'on': 5, =: 6}",
            {"true": 1, "false": 2, "8": 3, "1.1": 4, "on": 5, "=": 6},
        ),
        ("v:\n- |\n  010\n- >-\n  3\n  4\n- |-\n  null\n", ["010\n", "3 4", "null"]),
        ("v: [a:b, {a:1}, {image: nginx:1.2}]", ["a:b", {"a:1": None}, {"image": "nginx:1.2"}]),
        ("v: {a: 1, a: 2}", {"a": 2}),
        ("&k w: 1\nv: *k", "w"),
        (MERGED + "v: {<<: [*a, *b], x: 3}", {"x": 3, "w": 1, "z": 2}),
        (MERGED + "v: {x: 3, <<: [*a, *b]}", {"x": 1, "w": 1, "z": 2}),
        (MERGED + "v: {<<: *a, <<: *b}", {"x": 1, "w": 2, "z": 2}),
        (MERGED + "v: {'<<': *a}", {"<<": {"x": 1, "w": 1}}),
        ("items: [&a {x: 1}, *a]\nv: *a", {"x": 1}),
    ],
)
def test_yaml_is_read_as_kubectl_reads_it(text, value):
    """The values are those that `kubectl annotate --local -o json` prints in Kubernetes 1.34."""
    (document,) = json_documents(text.encode(), lambda _: None)
    assert msgspec.json.decode(document)["v"] == value


def test_words_and_numbers_that_bear_on_placement(tmp_path):
    text = """
apiVersion: v1
kind: Node
metadata: {name: n}
spec: {unschedulable: yes}
status: {allocatable: {cpu: 010, memory: "010", pods: 1_10}}
---
{apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: high}, value: 1_000_000, globalDefault: on}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  replicas: 1e1
  template: {spec: {containers: [{name: a}]}}
"""
    snapshot = load(saved(tmp_path, "a.yaml", text)).snapshot
    (closed,) = snapshot.nodes
    assert closed.unschedulable
    assert dict(closed.allocatable) == {"cpu": 8000, "memory": 10, "pods": 110}
    assert [each.template.spec.priority for each in snapshot.pods] == [10**6] * 10


def test_a_merge_key_that_replaces_a_request_above_it_is_pointed_out(tmp_path):
    cluster = load(saved(tmp_path, "a.yaml", POD + "        <<: {cpu: 4}\n"))
    assert requests_of(cluster, "web") == {"cpu": 4000}
    assert warned(cluster, "line 11: kubectl lets the merge key << replace 'cpu'")


def test_in_a_scenario_file_own_keys_win_over_merged_ones_and_stay_as_written(tmp_path):
    text = MERGED + "c: {x: 3, n: 010, <<: [*a, *b]}\n"
    assert read_documents(saved(tmp_path, "a.yaml", text))[0]["c"] == {"x": 3, "n": "010", "w": 1, "z": 2}


def test_a_repeated_label_is_a_warning_and_a_missing_separator_an_error(tmp_path):
    cluster = load(saved(tmp_path, "a.yaml", POD.replace("spec:", "  labels: {app: a, app: b}\nspec:")))
    assert template_of(cluster, "web").labels == (("app", "b"),)
    assert warned(cluster, "appears twice")
    with pytest.raises(InputError, match=r"line 13: .* --- missing"):
        load(saved(tmp_path, "b.yaml", POD + POD.replace("web", "api")))


BOMB = "a0: &a0 [x]\n" + "".join(f"a{i}: &a{i} [{', '.join([f'*a{i - 1}'] * 9)}]\n" for i in range(1, 30))
MERGE_BOMB = "a0: &a0 {x: 1}\n" + "".join(f"a{i}: &a{i} {{<<: *a{i - 1}, k{i}: *a{i - 1}}}\n" for i in range(1, 60))
ALIAS_CHAIN = "a0: &a0 x\n" + "".join(f"a{i}: &a{i} {'[' * 150}*a{i - 1}{']' * 150}\n" for i in range(1, 200))


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("cut.json", json.dumps(as_list(pods("web", 3)))[:-40], "not valid JSON"),
        ("cut.yaml", POD[: POD.index("  containers")], "at least one container"),
        ("tab.yaml", POD.replace("  name: web", "\tname: web"), "line 4: .*not tabs"),
        ("fence.yaml", f"```yaml\n{POD}```\n", "line 1: .*Markdown fence"),
        ("web.yaml", POD.replace("    resources", "\xa0 \xa0 resources"), "line 8: .*no-break spaces"),
        ("web2.yaml", POD.replace("kind: ", "kind:\xa0"), "line 3: .*no-break spaces"),
        ("helm.yaml", POD + "{{- if .Values.x }}\n", "line 11; .*never rendered"),
        ("chart.yaml", POD.replace("web", "{{ .Release.Name }}"), "never rendered"),
        ("bomb.yaml", BOMB, "aliases expand"),
        ("loop.yaml", "a: &a [*a]", "no anchor"),
        (
            "apart.yaml",
            POD.replace("web", "&a web") + "---\nkind: *a",
            "line 12: .* no anchor before it in its document",
        ),
        ("merges.yaml", MERGE_BOMB, "aliases expand"),
        ("deep.yaml", "- " * 100_000, "nested deeper"),
        ("flow.yaml", "a: " + "[" * 100_000, "line 1: .*nest"),
        ("maps.yaml", "a: " + "{a: " * 100_000, "line 1: .*nest"),
        ("chain.yaml", ALIAS_CHAIN, "nested deeper"),
        ("quote.yaml", POD.replace("web", "'web"), "line 11: .* starts on line 4"),
        ("bell.yaml", POD.replace("main", "ma\ain"), "line 7: .* control characters"),
        ("deep.json", '{"kind": "Pod", "a": ' + "[" * 100_000, "nested deeper"),
        ("words.yaml", "just words", "expected a Kubernetes object"),
        ("latin.yaml", POD.encode() + b"# \xe9\n", "line 11: not valid UTF-8"),
        ("twice.json", json.dumps([pod("a"), pod("a", 1)]), "Pod default/a: metadata.name: duplicate"),
        ("many.json", json.dumps(deployment("web", 10**9)), "spec.replicas: .* limit"),
        ("all.json", json.dumps([deployment(f"w{i}", 2 * 10**6) for i in range(3)]), "limit of 5,000,000 pods"),
        ("kind.json", json.dumps({**deployment("web"), "kind": "deployment"}), "did you mean 'Deployment'"),
        ("group.json", json.dumps({**deployment("web"), "apiVersion": "v1"}), "belongs to apps"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 12 else "",
)
def test_bad_files_are_refused_by_name(tmp_path, name, text, message):
    with pytest.raises(InputError, match=f"^[^ ]*{name}: .*{message}") as caught:
        load(saved(tmp_path, name, text))
    assert str(caught.value).count(name) == 1


def test_a_file_past_the_size_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(documents, "MAX_FILE_BYTES", 10)
    with pytest.raises(InputError, match="larger than the limit"):
        load(saved(tmp_path, "pod.yaml", POD))


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (
            with_spec(pod("a"), containers=[{"name": "a", "resource": {"requests": {"cpu": 1}}}]),
            "did you mean 'resources'",
        ),
        (with_spec(pod("a"), containers=[{"name": "a", "resources": {"request": {"cpu": 1}}}]), "unknown field"),
        (with_spec(pod("a"), containers=[{"name": "a", "resources": {"cpu": 1}}]), "unknown field"),
        (with_spec(pod("a"), containers=[{"name": "a", "requests": {"cpu": 1}}]), "does not belong here"),
        (with_spec(pod("a"), containers=[container(resources={"memroy": "1Gi"})]), "did you mean 'memory'"),
        (with_spec(pod("a"), containers=[container(nodeSelector={"a": "b"})]), "does not belong here"),
        (with_spec(pod("a"), node_selector={"a": "b"}), "did you mean 'nodeSelector'"),
        (with_spec(pod("a"), podAntiAffinity={"a": "b"}), "does not belong here"),
        ({**pod("a"), "tolerations": [{"operator": "Exists"}]}, "does not belong here"),
        (with_spec(deployment("a"), replica=5), "did you mean 'replicas'"),
        (with_spec(deployment("a"), nodeSelector={"a": "b"}), "spec.nodeSelector: this field does not belong"),
        ({**deployment("a"), "replicas": 5}, "does not belong here"),
        (with_spec(deployment("a"), replicas=-1), "spec.replicas"),
        (with_spec(deployment("a"), replicas="${N}"), "never substituted"),
        (with_spec(node("a"), taint=[{"key": "a"}]), "did you mean 'taints'"),
    ],
)
def test_a_slip_is_never_a_smaller_demand(given, message):
    with pytest.raises(InputError, match=message):
        load(as_list([given]))


def test_lists_give_their_items_a_kind_and_may_be_empty():
    item = {key: value for key, value in pod("a").items() if key in ("metadata", "spec")}
    lists = [
        {"apiVersion": "v1", "kind": "PodList", "items": [item]},
        {"apiVersion": "v1", "kind": "List", "items": None},
    ]
    assert pending(load(lists)) == ["a"]


@pytest.mark.parametrize("between", ["", "\n", "\n---\n"])
def test_json_documents_may_follow_one_another(tmp_path, between):
    text = between.join(json.dumps(as_list([pod(name)])) for name in "abc")
    assert pending(load(saved(tmp_path, "pods.json", text))) == ["a", "b", "c"]


def test_objects_with_one_generate_name_stay_apart():
    made = {**pod("a"), "metadata": {"generateName": "job-"}}
    assert len(set(pending(load(made, made).add(made)))) == 3


def test_a_folder_is_read_once_and_other_files_are_named(tmp_path):
    path = saved(tmp_path, "app/deep/pod.yml", POD)
    saved(tmp_path, "app/values.yaml", "replicaCount: 3")
    saved(tmp_path, "app/.git/config.json", "{")
    saved(tmp_path, "app/nodes.csv", "name,cpu\nn,4")
    cluster = load(tmp_path / "app", path)
    assert (pending(cluster), len(cluster.snapshot.nodes)) == (["web"], 1)
    assert warned(cluster, "values.yaml was skipped")


@pytest.mark.parametrize("text", [POD, "kind,name,cpu\npod,web,500m\n"])
def test_standard_input_may_hold_objects_or_a_table(monkeypatch, text):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(text.encode())))
    assert requests_of(load("-"), "web") == {"cpu": 500}


def test_a_dump_shares_templates_and_reads_the_same_as_yaml_and_as_json(tmp_path):
    for name in ("dump.json", "dump.yaml"):
        write_dump(tmp_path / name, 60)
    cluster = load(tmp_path / "dump.yaml")
    assert cluster.snapshot == load(tmp_path / "dump.json").snapshot
    for each in (cluster, pickle.loads(pickle.dumps(cluster))):
        assert len({id(pod.template) for pod in each.snapshot.pods}) == 3


@pytest.mark.parametrize("as_stream", [False, True])
@pytest.mark.parametrize("padding", [0, 300_000])
def test_the_size_of_a_file_changes_nothing(tmp_path, as_stream, padding):
    names = ["imageID", "containerID", "restartCount", "env", "state", "user", "hostIP", "resourceVersion"]
    labels = dict.fromkeys(names, "a")
    items = [node("n", labels=labels), with_spec(pod("web", labels=labels), nodeSelector={"imageID": "b"})]
    items.append(scheduler_configuration(NodeResourcesFit={"scoringStrategy": {"type": "MostAllocated"}}))
    items = json.loads(json.dumps(items))
    text = yaml.safe_dump_all(items if as_stream else [as_list(items)]) + "#" * padding
    cluster = load(saved(tmp_path, "dump.yaml", text))
    assert cluster.snapshot == load(items).snapshot
    assert place(cluster).fits is False


def test_equal_specs_are_one_object_however_they_are_spelt():
    cluster = load(pod("a", cpu=1, labels={"app": "a"}), pod("b", cpu="1000m"), pod("c", cpu="1.0"))
    assert template_of(cluster, "a").spec is template_of(cluster, "b").spec
    assert template_of(cluster, "b") is template_of(cluster, "c")


@pytest.mark.parametrize(
    ("version", "kind", "spec", "is_demand"),
    [
        ("monitoring.coreos.com/v1", "ThanosRuler", {}, True),
        ("example.com/v1", "Database", {"cluster": {"replicas": 3}}, True),
        ("example.com/v1", "Cache", {"resources": {"requests": {"cpu": 1}}}, True),
        ("example.com/v1", "Analysis", {"executor": {"cores": 1}}, True),
        ("example.com/v1", "Bucket", {"resources": {"requests": {"storage": "1Gi"}}}, False),
        ("monitoring.coreos.com/v1", "ServiceMonitor", {"endpoints": []}, False),
        (
            "apiextensions.k8s.io/v1",
            "CustomResourceDefinition",
            {"properties": {"replicas": {"type": "integer"}}},
            False,
        ),
        ("work.karmada.io/v1alpha2", "ResourceBinding", {"replicas": 3}, False),
    ],
)
def test_only_unknown_kinds_with_demand_are_caveats(version, kind, spec, is_demand):
    found = load(resource(version, kind, "x", spec=spec)).snapshot.caveats_for((), judges_workloads=False)
    sentences = [each.message for each in found]
    assert [f"{kind} default/x" in each for each in sentences] == [True] * is_demand
