import bz2
import gzip
import io
import json
import tarfile

import polars as pl
import pytest
import yaml

from podfit import InputError, load, simulate, size
from podfit.scenarios.formats import documents, workbooks
from podfit.scenarios.formats.sources import read_sheet
from tests.builders import as_list, deployment, live, node, pod
from tests.scenarios.helpers import bound, caveats, pending, requests_of, saved, warned, workbook

MI = 2**20
GI = 2**30
PODS = "name,cpu\nweb,1\n"
NODES = [["name", "cpu", "memory"], ["n", 4, "16Gi"]]
DUMP = as_list([live(node("n")), live(pod("a", 1, node="n")), live(pod("b", 1, node="n"))])


def tar():
    with tarfile.open(fileobj=(data := io.BytesIO()), mode="w:gz") as archive:
        archive.addfile(tarfile.TarInfo("nodes.json"))
    return data.getvalue()


def test_gzip_is_read_by_name_and_in_a_folder(tmp_path):
    path = saved(tmp_path, "web.YAML.gz", gzip.compress(yaml.dump(deployment("web", 2)).encode()))
    saved(tmp_path, "nodes.csv.gz", gzip.compress(b"name,cpu\nn,4\n"))
    assert pending(load(path)) == ["web-0", "web-1"]
    cluster = load(tmp_path)
    assert (len(cluster.snapshot.nodes), len(pending(cluster)), caveats(cluster)) == (1, 2, {})


def test_what_unpacks_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(documents, "MAX_UNPACKED_BYTES", 1000)
    monkeypatch.setattr(workbooks, "MAX_WORKBOOK_BYTES", 1000)
    for name, data in {"a.json.gz": gzip.compress(b" " * 1001), "a.xlsx": workbook(Nodes=NODES)}.items():
        with pytest.raises(InputError, match="unpacks to more than the limit"):
            load(saved(tmp_path, name, data))


@pytest.mark.parametrize("dumps", [yaml.dump, json.dumps, lambda dump: gzip.compress(json.dumps(dump).encode())])
def test_a_dump_is_refused_wherever_it_is_cut(tmp_path, dumps):
    text = dumps(DUMP)
    assert bound(load(saved(tmp_path, "dump.yaml", text))) == ["a", "b"]
    for length in [*range(22, len(text) - 1, 7), len(text) - 3]:
        with pytest.raises(InputError, match="cut short"):
            load(saved(tmp_path, "dump.yaml", text[:length]))


def served(made):
    """With what an API server adds to it, and with no part shared, so that its YAML has no alias."""
    made = json.loads(json.dumps(live(made)))
    made["metadata"]["creationTimestamp"] = "2026-01-01T00:00:00Z"
    if made["kind"] == "Node":
        made["status"]["nodeInfo"] = {"architecture": "amd64"}
    else:
        spec = made["spec"].get("template", made)["spec"]
        spec["terminationGracePeriodSeconds"] = 30
        for container in spec["containers"]:
            container.update(name="main", imagePullPolicy="Always")
    return made


def without_status(made):
    return {key: value for key, value in made.items() if key != "status"}


SERVED_PODS = [served(pod(name, 1, node="n", tolerations=[{"operator": "Exists"}])) for name in "ab"]


@pytest.mark.parametrize(
    ("objects", "late_field"),
    [
        (SERVED_PODS, "phase"),
        ([served(node("m")), served(node("n"))], "nodeInfo"),
        ([served(deployment(name, 2, cpu=1)) for name in "ab"], "status"),
        (SERVED_PODS[:1], "terminationGracePeriodSeconds"),
        ([served(node("n")), served(deployment("a", 2, cpu=1))], "terminationGracePeriodSeconds"),
    ],
)
def test_documents_from_a_server_are_refused_if_the_last_is_cut_between_two_lines(tmp_path, objects, late_field):
    text = yaml.dump_all(objects)
    load(saved(tmp_path, "dump.yaml", text))
    ends = [at + 1 for at in range(text.rindex("apiVersion"), text.rindex(late_field)) if text[at] == "\n"]
    assert len(ends) > 10
    for end in ends:
        with pytest.raises(InputError) as refusal:
            load(saved(tmp_path, "dump.yaml", text[:end]))
    refusal.match(f"{late_field}, so the file is cut short")


def test_documents_that_were_trimmed_or_written_by_hand_are_not_taken_for_cut(tmp_path):
    stripped = list(map(without_status, SERVED_PODS))
    for objects in (stripped, stripped[:1], [SERVED_PODS[0], pod("new", 1)], [served(node("n")), stripped[0]]):
        assert "default/a" in load(saved(tmp_path, "dump.yaml", yaml.dump_all(objects))).pods["pod"]


@pytest.mark.parametrize("status", [{}, {"qosClass": "Burstable"}])
def test_a_last_status_that_no_cut_could_leave_is_read(tmp_path, status):
    objects = [SERVED_PODS[0], SERVED_PODS[1] | {"status": status}]
    assert "default/b" in load(saved(tmp_path, "dump.yaml", yaml.dump_all(objects))).pods["pod"]


@pytest.mark.parametrize("has_later_key", [True, False])
def test_an_export_whose_defaults_were_removed_is_read(tmp_path, has_later_key):
    made = without_status(served(deployment("web", 2, cpu=1)))
    spec = made["spec"]["template"]["spec"]
    del spec["terminationGracePeriodSeconds"]
    if has_later_key:
        spec["volumes"] = [{"name": "cache", "emptyDir": {}}]
    else:
        del spec["containers"][0]["imagePullPolicy"]
    assert len(load(saved(tmp_path, "web.yaml", yaml.dump(made))).pods) == 2


TAINTED = "".join(f"n{number},4,gpu:NoSchedule\n" for number in range(5))


@pytest.mark.parametrize("rows", ["a,4,\nb,4", f"{TAINTED}b,4"])
def test_a_table_that_stops_within_its_last_row_is_refused(tmp_path, rows):
    with pytest.raises(InputError, match=r"2 of the 3 cells.*cut short"):
        load(saved(tmp_path, "nodes.csv", f"name,cpu,taints\n{rows}"))
    assert load(saved(tmp_path, "nodes.csv", f"name,cpu,taints\n{rows}\n")).nodes["node"][-1] in ("b", "n4")


@pytest.mark.parametrize(
    ("rows", "count"),
    [("a,4,gpu:NoSchedule\nb,4", 2), (f"{TAINTED}a,4\nb,4", 7), (f"{TAINTED}Total,20", 5), (f"{TAINTED}b,4,", 6)],
)
def test_a_short_last_row_that_somebody_typed_is_read(tmp_path, rows, count):
    assert len(load(saved(tmp_path, "nodes.csv", f"name,cpu,taints\n{rows}")).nodes) == count


@pytest.mark.parametrize(
    "columns",
    [
        {"name": ["web"], "cpu": ["0,25"], "memory (MiB)": ["1.536"]},
        {"name": ["web"], "cpu": ["0,25"], "memory (GiB)": [1.5]},
        {"name": ["web"], "cpu": ["\uff10.\uff12\uff15"], "memory \uff08MiB\uff09": [1536]},
        {"name": [None, "web"], "cpu": ["m", "250"], "memory": ["MiB", "1536"]},
    ],
)
def test_text_in_parquet_means_what_it_does_in_csv(tmp_path, columns):
    pl.DataFrame(columns).write_parquet(path := tmp_path / "pods.parquet")
    assert load(path).pods.select("cpu", "memory").rows() == [(0.25, 1536 * MI)]


def test_a_stored_number_keeps_its_point_beside_text_with_decimal_commas():
    frame = pl.DataFrame({"name": ["web"], "cpu": [1.125], "memory (GiB)": ["1,5"]})
    assert load(pods=frame).pods.select("cpu", "memory").rows() == [(1.125, 1536 * MI)]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("// exported today\n" + json.dumps(DUMP, indent=1), "a comment starts with #"),
        ("apiVersion:\xa0v1\nkind: Pod\n", "no-break spaces"),
        ("Name:               n\nRoles:              <none>\n", "`kubectl describe`.*podfit snapshot"),
        ("Name:         a\r\nNamespace:    default\r\n".encode("utf-16"), "`kubectl describe`"),
        ("NAME   STATUS   ROLES    AGE\nn      Ready    <none>   5d\n", "no requests.*custom-columns"),
        ("NAME   CPU(cores)   CPU(%)   MEMORY(bytes)\nn      90m          2%       900Mi\n", "`kubectl top`"),
        ("NAME   CPU(cores)   MEMORY(bytes)\na      90m          900Mi\n", "--right-size"),
        ("pod/a\npod/b\n", "-o name"),
        (yaml.dump(DUMP) + "Error from server (Forbidden): pods is forbidden\n", "pods is forbidden"),
        ('{"kind": "Status", "apiVersion": "v1", "message": "Unauthorized"}', "API server, 'Unauthorized'"),
        ("apiVersion: v1\nkind: Config\nclusters: []\n", "kubeconfig"),
        ("NAME: shop\nLAST DEPLOYED: today\n", "helm template"),
        (tar(), "tar -xf"),
        (bz2.compress(b"kind: Pod"), "bunzip2"),
        ("NAME   CPU   MEMORY\na      4     16Gi\nb      4", "line 3.*cut short"),
        ("NAME   CPU   MEMORY\na      4     31129632Ki\nb      4     3112963", "line 3.*cut short"),
        ("name   cpu\na      1,5\n", "one figure or those of two containers"),
        ("NAME   CPU\na      4\nNAME   NODE   CPU\nb      a      1\n", "line 3: another table starts here"),
        ("a   4   16Gi\nb   4   16Gi\n", "--no-headers"),
        ("E0101 01:02:03.123456   12 memcache.go:287] no metrics\n" + json.dumps(DUMP), "without `2>&1`"),
        ("Warning: v1 Endpoints is deprecated\n" + json.dumps(DUMP), "without `2>&1`"),
        ("$ kubectl get nodes -o yaml\n" + yaml.dump(DUMP), "delete the first line"),
        ('{\n  \x1b[34;1m"kind"\x1b[0m: "List"\n}', "colour codes"),
        ("NODE   CPU REQUESTS   CPU LIMITS   MEMORY REQUESTS\n*      5m (1%)   5m (1%)   5Mi (1%)\n", "kube-capacity"),
    ],
    ids=range(24),
)
def test_a_refusal_names_the_cause(tmp_path, content, words):
    with pytest.raises(InputError, match=words):
        load(saved(tmp_path, "nodes.txt", content))


def test_an_archive_in_place_of_a_scenario_or_a_trace_is_told(tmp_path):
    with pytest.raises(InputError, match="bunzip2"):
        simulate(saved(tmp_path, "jobs.swf.bz2", bz2.compress(b"; Version: 2.2")))


def test_a_chart_with_no_templates_of_its_own_is_told(tmp_path):
    chart = saved(tmp_path, "Chart.yaml", "apiVersion: v2\nname: shop\ndependencies: [{name: web}]\n")
    for source in (tmp_path, chart, saved(tmp_path, "values-prod.yaml", "replicaCount: 3\n")):
        with pytest.raises(InputError, match="helm template"):
            load(source)


def test_kubectls_columns_of_nodes(tmp_path):
    text = (
        "NAME   CPU     MEMORY   GPU      LABELS         TAINTS\n"
        "a      3920m   1024Ki   <none>   map[x:1 y:2]   <none>\n"
        "b      8       16Gi     2                       [map[effect:NoSchedule key:gpu value:yes]]\n"
    )
    first, second = load(saved(tmp_path, "nodes.txt", text)).snapshot.nodes
    assert (first.allocatable["cpu"], first.allocatable["memory"], first.labels["y"]) == (3920, MI, "2")
    assert (first.taints, second.allocatable["nvidia.com/gpu"]) == ((), 2)
    assert [(each.key, each.value, each.effect) for each in second.taints] == [("gpu", "yes", "NoSchedule")]


def test_kubectls_columns_of_pods_sum_the_containers(tmp_path):
    text = (
        "NAMESPACE   POD   NODE     CPU_REQ   MEM_REQ     PHASE\n"
        "default     a     n        1,500m    1Gi,512Mi   Running\n"
        "default     b     <none>   1,2       <none>      Pending\n"
        "default     c     n        <none>    <none>      Running\n"
        "default     d     n        4         1Gi         Succeeded\n"
    )
    cluster = load(node("n"), saved(tmp_path, "out.txt", text))
    assert (bound(cluster), pending(cluster), caveats(cluster)) == (["a", "c"], ["b"], {})
    assert not warned(cluster, "PHASE")
    assert [requests_of(cluster, name) for name in "abc"] == [{"cpu": 1500, "memory": 1536 * MI}, {"cpu": 3000}, {}]


def test_columns_with_no_figure_at_all_are_in_doubt(tmp_path):
    assert set(caveats(load(saved(tmp_path, "pods.txt", "NAME   CPU\na      <none>\n")))) == {"blank-pod-cells"}


def test_a_row_for_each_container(tmp_path):
    text = (
        "Namespace;Workload;Container;Type;Replicas;CPU;Memory (MiB)\n"
        "shop;web;proxy;sidecar;2;0,25;128\n"
        ";;migrate;init;;2;64\n"
        "blog;web;main;app;1;1;256\n"
        "Shop;web;main;app;2;0,25;256\n"
        ";web;logs;app;2;0,25;256\n"
        "Total;;;;;4;2000\n"
    )
    cluster = load(saved(tmp_path, "inventory.csv", text))
    requests = {each.name: dict(each.template.spec.requests) for each in cluster.snapshot.pods}
    shop = {"cpu": 2250, "memory": 640 * MI}
    assert requests == {"shop/web-0": shop, "shop/web-1": shop, "blog/web": {"cpu": 1000, "memory": 256 * MI}}
    assert not caveats(cluster)


@pytest.mark.parametrize(
    ("rows", "words"), [("web,a,2,1\nweb,b,3,1", "line 3: replicas: '3' differs"), ("web,a,2,1\nweb,a,2,1", "already")]
)
def test_containers_that_disagree_are_refused(tmp_path, rows, words):
    with pytest.raises(InputError, match=words):
        load(saved(tmp_path, "pods.csv", f"name,container,replicas,cpu\n{rows}\n"))


def test_a_workbook_with_a_sheet_for_each_table(tmp_path):
    data = workbook(
        lambda book: book["Pods"].merge_cells("C4:C5"),
        Notes=[["For the spring"]],
        Nodes=NODES,
        Pods=[
            ["Our services"],
            [],
            [None, "Name", "Replicas", "CPU"],
            [None, "web", 2, 0.1 + 0.2],
            [None, "db", None, 1],
        ],
        Catalog=[["name", "cpu", "price"], ["large", 8, 1.125]],
    )
    cluster = load(path := saved(tmp_path, "plan.xlsx", data))
    assert [each.name for each in cluster.snapshot.nodes] == ["n"]
    assert (pending(cluster), requests_of(cluster, "web-0")) == (["web-0", "web-1", "db-0", "db-1"], {"cpu": 300})
    assert not caveats(cluster)
    assert warned(cluster, "'Notes' was not read")
    assert [cells for _, cells in read_sheet(path).rows] == [["large", "8", "1.125"]]


def test_a_sheet_that_is_hidden_or_of_no_stated_kind_is_a_caveat(tmp_path):
    def hide(book):
        book["Pods"].sheet_state = "hidden"

    rows = [["name", "replicas", "cpu"], ["web", 2, 1]]
    for data in (workbook(hide, Nodes=NODES, Pods=rows), workbook(Nodes=NODES, Spring=rows)):
        assert "files-passed-over" in caveats(load(saved(tmp_path, "plan.xlsx", data)))


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (workbook(Nodes=[["name", "cpu"], ["n", "=2*2"]]), "cell B2: the formula has no stored result"),
        (workbook(Nodes=[["name", "cpu"], ["n", "#REF!"]]), "sheet 'Nodes', row 2 .n.: cpu"),
        (workbook(Nodes=NODES)[:900], "cut short"),
        (workbook(lambda book: book["Nodes"].cell(10**6, 99, "x"), Nodes=NODES), "limit of 2,000,000 cells"),
    ],
    ids=range(4),
)
def test_a_workbook_that_cannot_be_trusted_is_refused(tmp_path, data, words):
    with pytest.raises(InputError, match=words):
        load(saved(tmp_path, "plan.xlsx", data))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        (".more.yaml", yaml.dump(deployment("api", 1))),
        ("more", json.dumps(deployment("api", 1), indent=2)),
        ("pods.txt", "NAME   CPU\napi    1\n"),
        ("budget.xlsx", workbook(Costs=[["rent", 1, 2]])),
        ("more.yaml.xz", b""),
    ],
    ids=range(5),
)
def test_a_file_that_may_hold_workloads_is_a_caveat_of_its_folder(tmp_path, name, content):
    saved(tmp_path, "pods.csv", PODS)
    saved(tmp_path, name, content)
    assert name in caveats(load(tmp_path))["files-passed-over"].message


def test_such_a_file_is_no_caveat_once_it_is_named(tmp_path):
    saved(tmp_path, "pods.csv", PODS)
    cluster = load(tmp_path, saved(tmp_path, "pods.txt", "NAME   CPU\napi    1\n"))
    assert (pending(cluster), caveats(cluster)) == (["web", "api"], {})


def test_the_rest_of_a_folder_is_named_in_a_warning(tmp_path):
    saved(tmp_path, "pods.csv", PODS)
    saved(tmp_path, ".old/pods.csv", PODS)
    saved(tmp_path, "README.md", "apiVersion: v1")
    cluster = load(tmp_path)
    assert (caveats(cluster), warned(cluster, ".old"), warned(cluster, "README.md")) == ({}, True, True)
    (tmp_path / "current").symlink_to(".old")
    assert set(caveats(load(tmp_path))) == {"files-passed-over"}


def test_an_identical_repeat_counts_once_and_another_is_refused(tmp_path):
    objects = [node("n"), pod("a", 1), deployment("web", 1)]
    cluster = load(*objects, saved(tmp_path, "again.yaml", yaml.dump_all(objects)))
    assert (len(cluster.snapshot.nodes), pending(cluster)) == (1, ["a", "web-0"])
    assert bound(load(saved(tmp_path, "twice.json", json.dumps(DUMP) + "\n" + json.dumps(DUMP)))) == ["a", "b"]
    for other in (node("n", 8), pod("a", 2), deployment("web", 2)):
        with pytest.raises(InputError, match="duplicate name"):
            load(*objects, other)


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("nodes.csv", "name,cpu,memory\nn,3920,16Gi", "no machine has 3,920 cores; for millicores write 3920m"),
        ("nodes.csv", "name,cpu,memory\nn,940,3Gi", "940 cores with so little memory"),
        ("pods.csv", "name,cpu,memory\nweb,250,512Mi", "250m"),
        ("nodes.csv", "name,cpu,memory (GiB)\nn,4,16384", "16 TiB with so few cores"),
        ("nodes.csv", "name,cpu,memory\nn,8,31129632", "31129632Ki"),
        ("nodes.csv", "name,cpu,memory (MiB)\nn,8,32", "32Gi"),
    ],
)
def test_a_figure_that_no_machine_has_is_refused(tmp_path, name, text, words):
    with pytest.raises(InputError, match=words):
        load(saved(tmp_path, name, text))


def test_the_largest_machines_and_a_cell_with_its_unit_are_believed(tmp_path):
    nodes = load(saved(tmp_path, "nodes.csv", "name,cpu,memory (GiB)\na,1920,32768\nb,3920 cores,16")).snapshot.nodes
    assert [each.allocatable["cpu"] for each in nodes] == [1_920_000, 3_920_000]


@pytest.mark.parametrize(
    ("title", "cell"), [("price", "$73/month"), ("Monthly price", "73 USD"), ("price_usd_month", 73)]
)
def test_a_nodes_price_may_name_its_currency_and_period(tmp_path, title, cell):
    cluster = load(saved(tmp_path, "nodes.csv", f"name,cpu,{title}\nn,4,{cell}\n"))
    assert (cluster.snapshot.nodes[0].price, cluster.inventory.price_unit.period) == (73, "month")


@pytest.mark.parametrize(
    "text",
    [
        "name,replicas,cpu,memory\n,-,m,(GiB)\nweb,1,500,2\n",
        "name,replicas,CPU (m),memory_gib\n,,m,GiB\nweb,1,500,2\n",
        "```csv\nname,cpu,memory\nweb,500m,2Gi\n```\n",
        "team,name,cpu,memory\nshop,web,500m,2Gi\nTotal,,500m,2Gi\n",
        "| name | cpu | memory |\n|---|--:|:-:|\n| web | 500m | 2Gi |\n",
        "name,replicas,cpu,memory\nweb,1E+00,500m,2Gi\n",
        "workload,container,cpu,memory\nweb,a,200m,1Gi\nWEB,b,300m,1Gi\n",
    ],
)
def test_a_table_as_people_save_it(tmp_path, text):
    cluster = load(saved(tmp_path, "pods.csv", text))
    assert (pending(cluster), requests_of(cluster, "web")) == (["web"], {"cpu": 500, "memory": 2 * GI})


def test_a_row_of_units_may_repeat_the_currency(tmp_path):
    cluster = load(saved(tmp_path, "nodes.csv", "name,cpu,Price (USD/month)\n,-,$\nn,4,73\n"))
    assert (cluster.snapshot.nodes[0].price, cluster.inventory.price_unit) == (73, ("USD", "month"))


def test_a_workbook_may_have_a_row_of_units(tmp_path):
    rows = [["name", "cpu", "memory", "price"], [None, "cores", "GiB", "USD/month"], ["n", 4, 16, 73]]
    cluster = load(saved(tmp_path, "plan.xlsx", workbook(Nodes=rows)))
    assert cluster.snapshot.nodes == load(nodes={"name": "n", "cpu": 4, "memory": "16Gi", "price": 73}).snapshot.nodes


def test_figures_that_a_workbook_holds_as_text_may_have_decimal_commas(tmp_path):
    rows = [["name", "cpu", "memory (MiB)"], ["web", "0,25", "1.024"], ["api", 1.125, 512]]
    cluster = load(saved(tmp_path, "plan.xlsx", workbook(Pods=rows)))
    assert requests_of(cluster, "web") == {"cpu": 250, "memory": GI}
    assert requests_of(cluster, "api") == {"cpu": 1125, "memory": 512 * MI}


def test_a_row_of_units_may_not_contradict_the_header(tmp_path):
    with pytest.raises(InputError, match=r"line 2: memory_mib: the row of units says 'GiB'"):
        load(saved(tmp_path, "pods.csv", "name,memory_mib\n,GiB\nweb,2\n"))


@pytest.mark.parametrize("text", ["", "name,cpu,price\n"])
def test_an_empty_catalog_file_is_refused(tmp_path, text):
    with pytest.raises(InputError, match=r"types.csv: the catalog has no row"):
        size(load(pod("a", 1)), saved(tmp_path, "types.csv", text))
