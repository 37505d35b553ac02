import pytest

from podfit import InputError, load, place
from tests.builders import node, pod
from tests.scenarios.helpers import bound, caveats, pending, requests_of, saved, warned

GI = 2**30
NODES = "NAME   CPU   MEMORY\nn      4     16Gi\n"


@pytest.mark.parametrize(
    "text",
    [
        "POD   CPU_REQ   CPU_LIM   MEM_REQ   MEM_LIMIT\nweb   500m      2         1Gi       <none>\n",
        "NAME   REQ_CPU   REQ_MEM\nweb    500m      1Gi\n",
        "Pod Name,requests.cpu,requests.memory\nweb,500m,1Gi\n",
        "Pod,Container,CPU_Request(m),CPU_UsageMAX(m),MemoryRequest (Mi)\nweb,main,500,900,1024\n",
        "Kind,Name,Replicas,CPU,Memory\nStatefulSet,web,1,500m,1Gi\n",
        "name,CPU request,CPU limit (m),Memory request,Memory limit\nweb,,500,1Gi,N/A\n",
        "Pod,Container,CPU Request,CPU Limit,Memory Request\nweb,a,,400m,1Gi\nweb,b,100m,1,\nweb,c,0,1,\n",
    ],
)
def test_the_titles_of_scripts_give_the_requests(tmp_path, text):
    cluster = load(saved(tmp_path, "out.txt", text))
    assert (requests_of(cluster, "web"), caveats(cluster)) == ({"cpu": 500, "memory": GI}, {})


def test_a_limit_is_the_request_of_a_pod_that_states_none(tmp_path):
    pods = saved(tmp_path, "pods.csv", "name,cpu request,cpu limit,memory,gpu limit\nweb,,8,1Gi,1\n")
    assert requests_of(load(pods), "web") == {"cpu": 8000, "memory": GI, "nvidia.com/gpu": 1}


def test_limits_alone_are_not_taken_for_requests(tmp_path):
    with pytest.raises(InputError, match="column 'CPU_LIMIT': unknown column; if it holds the cpu"):
        load(saved(tmp_path, "pods.txt", "NAME   CPU_LIMIT\nweb    2\n"))


@pytest.mark.parametrize(
    "text",
    [
        "NAME   CPU_CAP   CPU_ALLOC   INSTANCE-TYPE\nn      4         3920m       m5.xlarge\n",
        "Hostname,Allocatable CPU (m),Instance type,Labels\nn,3920,m5.xlarge\n",
    ],
)
def test_the_titles_of_scripts_give_what_is_allocatable(tmp_path, text):
    (only,) = load(saved(tmp_path, "out.txt", text)).snapshot.nodes
    assert (only.name, only.allocatable["cpu"]) == ("n", 3920)
    assert only.labels["node.kubernetes.io/instance-type"] == "m5.xlarge"


def test_the_requests_on_a_node_are_not_its_size(tmp_path):
    with pytest.raises(InputError, match="'CPU Requests': a node's requests are the room in use"):
        load(saved(tmp_path, "nodes.csv", "name,CPU Allocatable,CPU Requests\nn,4,1\n"))


def test_finished_pods_hold_no_room(tmp_path):
    text = "pod,container,node,status,cpu\na,main,n,Running,1\nb,main,n,Completed,8\n,logs,,,8\nc,main,,Pending,1\n"
    cluster = load(node("n", cpu=2), saved(tmp_path, "out.csv", text))
    assert (bound(cluster), pending(cluster), warned(cluster, "were left out: b.")) == (["a"], ["c"], True)
    assert place(cluster).fits is True


@pytest.mark.parametrize(
    "text", ["name,status,cpu\na,Completed,1\n", "name,namespace,status,cpu,duration\na,default,Failed,1,60\n"]
)
def test_past_work_is_still_demand(tmp_path, text):
    assert pending(load(saved(tmp_path, "pods.csv", text))) == ["a"]


@pytest.mark.parametrize(
    "text",
    [
        "kind,name,cpu\nDeployment,web,1\n",
        "deployment,container,cpu\nweb,main,1\n",
        "NAME   REPLICAS   CPU\nweb    1          1\nlogs   <none>     1\n",
    ],
)
def test_a_workload_with_no_count_is_in_doubt(tmp_path, text):
    assert set(caveats(load(saved(tmp_path, "out.txt", text)))) == {"blank-pod-cells"}


def test_a_daemon_set_is_a_row_only_as_one_of_its_pods(tmp_path):
    text = "kind,name,node,cpu\nDaemonSet,logs,n,1\n"
    assert bound(load(node("n"), saved(tmp_path, "out.csv", text))) == ["logs"]
    with pytest.raises(InputError, match="a table cannot give a pod to every node"):
        load(saved(tmp_path, "out.csv", text.replace(",n,", ",,")))


@pytest.mark.parametrize(
    ("rows", "fits"),
    [([], None), (["shop        a      n      1"], None), (["kube-system  a     n      1"], True)],
)
def test_kubectls_nodes_need_their_running_pods(tmp_path, rows, fits):
    text = "\n".join(["NAMESPACE   NAME   NODE   CPU", *rows, ""])
    sources = [saved(tmp_path, "nodes.txt", NODES), *([saved(tmp_path, "pods.txt", text)] if rows else [])]
    assert place(load(*sources, pod("new", 1))).fits is fits
