import polars as pl
import pytest

from podfit import InputError, load
from podfit.arguments import seconds_of
from podfit.encoding.spec import GpuShare, Requirement, Taint, Toleration
from podfit.scenarios.buying.catalog import load_catalog
from podfit.scenarios.files.events import instant
from podfit.scenarios.workloads.expansion import DURATION
from podfit.wait_sizing.target import WaitTarget
from tests.builders import GPU, HOST, ZONE, pod
from tests.scenarios.helpers import bound, pending, requests_of, saved, template_of, warned

GI = 2**30
CLEAN = "name,replicas,cpu,memory\nweb,2,0.5,1.5Gi\ndb,1,2,16Gi\n"


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.encode("utf-16"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ";").replace(".", ","),
        "sep=;\n" + CLEAN.replace(",", ";"),
        'Plan, by name\n,,,\n Name , REPLICAS, CPU ,Memory,\n\nweb , 2 ,"0,5", 1.5 GiB,\n,,,,\ndb,1.0,2,16Gi,\n',
        CLEAN + "Source: last year's budget,,,\n",
        CLEAN.replace("16", "\uff11\uff16"),
        "Name,Replicas,CPU (m),Memory (GiB)\nweb,2,500,1.5\ndb,,2000,16384Mi\nTotal,3,2500,17.5\n",
        "name,count,vCPU,memory_mib\nweb,2,500m,1536\ndb,1,2,16 384\n",
    ],
)
def test_tables_as_people_save_them(tmp_path, text):
    expected = load(saved(tmp_path, "clean/pods.csv", CLEAN)).snapshot.pods
    assert [dict(each.template.spec.requests) for each in expected[1:]] == [
        {"cpu": 500, "memory": 3 * GI // 2},
        {"cpu": 2000, "memory": 16 * GI},
    ]
    assert load(saved(tmp_path, "pods.csv", text)).snapshot.pods == expected


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("pods.csv", "name,memory\nweb,16", r"line 2 \(web\): memory: '16' has no unit"),
        ("pods.csv", "name,memory\nweb,512m", "thousandths of a byte"),
        ("pods.csv", "name,memory (boxes)\nweb,16", "unknown unit"),
        ("pods.csv", "name,memroy\nweb,16Gi", "did you mean 'memory'"),
        ("pods.csv", "name,Memory per pod\nweb,16Gi", "call it `memory`"),
        ("pods.csv", 'name,cpu,owner\nweb,1,"me\ndb,2,you', "never closed"),
        ("pods.csv", "name;cpu\nweb;1.500", "could be 1500 or 1.5"),
        ("pods.csv", "name,cpu,CPU (m)\nweb,1,1000", "means the same"),
        ("pods.csv", 'name,cpu\nweb,"1,500"', "could be 1500 or 1.5"),
        ("pods.csv", "name,cpu\nweb,1,5", "more cells"),
        ("pods.csv", "name,cpu,memory\nweb,1", "ends before"),
        ("pods.csv", "name,cpu\nweb,-1", "negative"),
        ("pods.csv", "name,cpu\nweb,2Gi", "not a quantity"),
        ("pods.csv", "name,cpu\nweb,#REF!", "not a quantity"),
        ("pods.csv", "name,cpu\n,1", "name: missing"),
        ("pods.csv", "name,cpu\nweb,1\nweb,2", "duplicate name"),
        ("pods.csv", "name,replicas\nweb,2.5", "not a whole number"),
        ("pods.csv", "name,replicas\nweb,99999999999", "limit"),
        ("pods.csv", "name,gpu\nweb,1.5", "part of one GPU"),
        ("pods.csv", "name,labels\nweb,app", "key=value"),
        ("nodes.csv", "name,taints\nn,gpu=yes", "key=value:Effect"),
        ("nodes.csv", "name,count\nn,99999999999", "limit"),
        ("nodes.csv", "name,replicas\nn,3", "no such column"),
        ("plan.csv", "name,cpu\nweb,1", "nodes or pods"),
        ("pods.csv", "a,b\n1,2", "no header"),
        ("pods.parquet", "PAR1 and no more", "Parquet"),
        ("pods.xls", "PK", "save the sheet as CSV"),
    ],
)
def test_bad_tables_name_the_cause(tmp_path, name, text, message):
    with pytest.raises(InputError, match=f"{name}: .*{message}"):
        load(saved(tmp_path, name, text))


@pytest.mark.parametrize(
    ("text", "cpu"),
    [
        ("name;cpu\na;1,008", 1008),
        ("name;cpu\na;1.008\nb;0.5", 1008),
        ("name;cpu (m);duration\na;1.008;0,5", 1008),
        ('name,cpu (m),duration\na,"1,008",0.5', 1008),
    ],
)
def test_other_numbers_show_what_a_separator_means(tmp_path, text, cpu):
    assert requests_of(load(saved(tmp_path, "pods.csv", text)), "a") == {"cpu": cpu}


def test_an_unknown_column_is_named(tmp_path):
    assert warned(load(saved(tmp_path, "pods.csv", "name,cpu,Owner\nweb,1,me")), "'Owner'")


def test_empty_cells_are_named(tmp_path):
    assert warned(load(saved(tmp_path, "pods.csv", "name,cpu,memory\nweb,1,")), "memory of web")


def test_node_columns_and_zones():
    row = {
        "name": "gpu",
        "count": 3,
        "cpu": 8,
        GPU: 4,
        "labels": "a=b, c=d",
        "taints": "gpu=yes:NoSchedule",
        "price": "$2.5",
    }
    nodes = load(nodes=[row, {"name": "one", "pods": 8, "labels": {ZONE: "own"}}], zones="x,y").snapshot.nodes
    assert [(each.name, each.labels[ZONE]) for each in nodes] == [
        ("gpu-0", "x"),
        ("gpu-1", "y"),
        ("gpu-2", "x"),
        ("one", "own"),
    ]
    assert nodes[1].labels.items() >= {"a": "b", "c": "d", HOST: "gpu-1", ZONE: "y"}.items()
    assert nodes[0].allocatable == {"cpu": 8000, GPU: 4, "pods": 110, "ephemeral-storage": 17 * GI}
    assert nodes[3].allocatable == {"pods": 8, "ephemeral-storage": 17 * GI}
    assert (nodes[0].taints, nodes[0].price) == ((Taint("gpu", "yes"),), 2.5)


def test_pod_columns():
    row = {"name": "a", "namespace": "ml", "replicas": 3, "priority": -5, GPU: 0.25, "gang": "g", "duration": "2m"}
    row |= {"node_selector": "pool=gpu", "tolerations": "gpu=yes:NoSchedule,spot", "arrival": 7}
    cluster = load(pods=[row, {"name": "b", "namespace": "ml", "gang": "g", "node": "n", GPU: 2}])
    made = template_of(cluster, "a-0")
    assert (pending(cluster), bound(cluster), requests_of(cluster, "b")) == (["a-0", "a-1", "a-2"], ["b"], {GPU: 2})
    assert (made.spec.gpu_share, made.spec.priority, made.spec.node_selector) == (
        GpuShare(250, 250),
        -5,
        (("pool", "gpu"),),
    )
    assert made.spec.tolerations[:2] == (Toleration("gpu", "Equal", "yes", "NoSchedule"), Toleration("spot", "Exists"))
    assert (made.workload.name, made.duration, cluster.snapshot.pods[0].arrival) == ("ml/a", 120, 7)
    assert cluster.snapshot.gangs["ml/g"].min_member == 4
    assert load(pods=row | {"min_member": 2}).snapshot.gangs["ml/g"].min_member == 2


def test_the_openb_columns(tmp_path):
    header = (
        "name,cpu_milli,memory_mib,num_gpu,gpu_milli,gpu_spec,qos,pod_phase,creation_time,deletion_time,scheduled_time"
    )
    cluster = load(
        saved(tmp_path, "a.csv", "sn,cpu_milli,memory_mib,gpu,model\nn,8000,1024,2,T4\n"),
        saved(
            tmp_path, "b.csv", f"{header}\na,500,1024,1,460,T4|A10,LS,Failed,10,25,\nb,0,0,2,1000,,BE,Running,0,5,0\n"
        ),
    )
    made, (only,) = template_of(cluster, "a"), cluster.snapshot.nodes
    assert only.allocatable == {"cpu": 8000, "memory": GI, GPU: 2, "pods": 110, "ephemeral-storage": 17 * GI}
    assert only.labels["gpu-model"] == "T4"
    assert (made.spec.gpu_share, made.duration, requests_of(cluster, "b")) == (GpuShare(460, 460), 15, {GPU: 2})
    assert made.spec.required_nodes[0].expressions == (Requirement("gpu-model", "In", ("A10", "T4")),)
    assert cluster.snapshot.warnings == ()


def test_frames_and_parquet(tmp_path):
    frame = pl.DataFrame({"kind": ["node", "Pod"], "name": ["n", "a"], "cpu": [4.0, 0.1 + 0.2], "replicas": [None, 2]})
    frame.write_parquet(tmp_path / "plan.parquet")
    cluster = load(frame)
    assert (len(cluster.snapshot.nodes), requests_of(cluster, "a-1")) == (1, {"cpu": 300})
    assert load(tmp_path / "plan.parquet").snapshot == cluster.snapshot


@pytest.mark.parametrize("library", ["polars", "pandas"])
def test_single_precision_adds_no_millicore(library):
    frame = pl.DataFrame({"name": ["a", "b"], "cpu": pl.Series([0.3, None], dtype=pl.Float32)})
    if library == "pandas":
        frame = pytest.importorskip("pandas").DataFrame(frame.to_dict(as_series=False)).astype({"cpu": "float32"})
    assert requests_of(load(pods=frame), "a") == {"cpu": 300}


def test_parquet_with_a_map_and_with_text_as_bytes(tmp_path):
    selector = [{"key": "pool", "value": "a"}, {"key": "disk", "value": "ssd"}]
    pl.DataFrame({"name": [b"web"], "node_selector": [selector]}).write_parquet(tmp_path / "pods.parquet")
    assert dict(template_of(load(tmp_path), "web").spec.node_selector) == {"pool": "a", "disk": "ssd"}


def test_the_folders_of_partitioned_parquet_are_columns(tmp_path):
    top = tmp_path / "replicas=9"
    for name, folder in (("a", "gpu=8/namespace=lab"), ("b", "gpu=__HIVE_DEFAULT_PARTITION__/cpu=5")):
        (top / folder).mkdir(parents=True)
        pl.DataFrame({"name": [name], "cpu": [1]}).write_parquet(top / folder / "part-0.parquet")
    cluster = load(pods=top)
    assert requests_of(cluster, "lab/a") == {"cpu": 1000, GPU: 8}
    assert requests_of(cluster, "default/b") == {"cpu": 1000}


def test_pandas_frames():
    pandas = pytest.importorskip("pandas")
    frame = pandas.DataFrame({"name": ["a", "b"], "cpu": [1, None], "replicas": [None, 2]}).set_index("name")
    assert pending(load(pods=frame)) == ["a", "b-0", "b-1"]


def test_catalogs(tmp_path):
    small, large = load_catalog(saved(tmp_path, "types.csv", "name,cpu,price,max_count\ns,2,0.1,\nl,8,0.3,5\n")).types
    assert (small.max_count, large.max_count, large.node.price, large.node.labels) == (None, 5, 0.3, {})
    assert load_catalog([{"name": "s", "cpu": 2, "price": 0.1}]).types == (small,)
    with pytest.raises(InputError, match="price: missing"):
        load_catalog([{"name": "s", "cpu": 2}])
    assert "family" in load_catalog([{"name": "s", "price": 1, "family": "m"}]).warnings[0]


@pytest.mark.parametrize("text", ["5400", "1h30m", "1.5 hours", "90 MIN", "1 hr 30 mins", "1:30:00", "0.0625d"])
def test_a_span_of_time_is_the_same_in_a_cell_an_annotation_an_option_and_an_event(text):
    row = load([{"name": "p", "kind": "pod", "cpu": 1, "duration": text}])
    annotated = load(pod("p", annotations={DURATION: text}))
    assert [each.snapshot.pods[0].template.duration for each in (row, annotated)] == [5400, 5400]
    assert seconds_of("time limit", text) == instant(text, "at") == WaitTarget.parse(text).seconds == 5400


@pytest.mark.parametrize("value", ["1M", "1 month", "soon", "", True, None, 10**400])
def test_what_is_no_span_of_time_is_refused(value):
    with pytest.raises(InputError, match=r"^at: .* is not a number of seconds"):
        instant(value, "at")
