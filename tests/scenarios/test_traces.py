"""Tables of jobs, sacct's output and the Standard Workload Format."""

import gzip
import json
import subprocess
import sys

import pytest

import podfit
from podfit.encoding.errors import InputError
from tests import builders as b

NODES = {"name": "n", "count": 8, "cpu": 64, "memory": "512Gi", "gpu": 8}
GIB = 2**30
JOBS = "job_id,submission_time,duration,num_gpu\nsmall,5,100,1\nlarge,10,200,64\n"
SACCT = [
    ["JobID", "JobName", "Partition", "Submit", "Start", "Elapsed", "Timelimit", "State", "AllocTRES", "ReqTRES"],
    *(
        line.split(";")
        for line in [
            '7;a"b;gpu;2024-03-01T10:00:00;2024-03-01T10:05:00;1-02:00:00;2-00:00:00;COMPLETED;'
            "billing=32,cpu=32,gres/gpu:a100=16,gres/gpu=16,mem=62.50G,node=4;cpu=1,node=1",
            "7.batch;batch;;2024-03-01T10:05:00;2024-03-01T10:05:00;1-02:00:00;;COMPLETED;cpu=8,node=1;",
            "8_1;arr;cpu;2024-03-01T11:00:00;2024-03-01T11:00:00;00:10:00;01:00:00;FAILED;cpu=2,mem=500M,node=1;",
            "8_[2-4:2%3];arr;cpu,gpu;2024-03-01T11:00:00;Unknown;00:00:00;01:00:00;PENDING;;cpu=2,mem=500M,node=1",
            "9;gone;gpu;2024-03-01T09:00:00;None;00:00:00;01:00:00;CANCELLED by 12;;cpu=1,gres/gpu=1,node=1",
        ]
    ),
]
SWF = """; Version: 2.2
; MaxProcs: 512

1   0  5 100 128 -1 2048 128 200   -1 1 1 1 -1  2 -1 -1 -1
2  30 -1  -1  -1 -1   -1   4 200   -1 5 1 1 -1  2 -1 -1 -1
3  60  0  50  -1 -1   -1   4 200 1024 1 1 1 -1 -1 -1 -1 -1
3  60  0  20   4 -1   -1   4 200 1024 2 1 1 -1 -1 -1 -1 -1
"""


@pytest.fixture
def read(tmp_path):
    def load(text, name="trace.txt", nodes=NODES, **options):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return podfit.load(tmp_path / name, nodes=nodes, **options)

    return load


def shapes(cluster):
    """For each row: its pods, what each requests, its arrival and its duration."""
    found = {}
    for pod in cluster.snapshot.pods:
        name = pod.template.workload.name.partition("/")[2]
        count = found[name][0] + 1 if name in found else 1
        found[name] = (count, dict(pod.template.spec.requests), pod.arrival, pod.template.duration)
    return found


def parsable(rows, end=""):
    return "".join("|".join(row) + end + "\n" for row in rows)


def fixed_width(rows, width=80):
    header, *rest = [
        " ".join(cell.rjust(width) if len(cell) <= width else f"{cell[: width - 1]}+" for cell in row) for row in rows
    ]
    return "\n".join([header, " ".join(["-" * width] * len(rows[0])), *rest])


def test_a_job_becomes_a_gang_of_pods_that_fit_the_nodes(read):
    cluster = read(JOBS, "cluster.csv")
    assert shapes(cluster) == {"small": (1, {b.GPU: 1}, 5, 100), "large": (8, {b.GPU: 8}, 10, 200)}
    assert {name: gang.min_member for name, gang in cluster.snapshot.gangs.items()} == {"default/large": 8}
    assert podfit.simulate(cluster).jobs.select("pods", "gpus", "wait").rows() == [(1, 1, 0), (8, 64, 95)]


@pytest.mark.parametrize(
    ("gpus", "nodes", "pods"),
    [(12, [8, 8], 2), (20, [8, 8, 8], 5), (16, [8, 4, 4], 4), (64, [8], 8), (8, [4, 4, 16], 1), (16, [], 1)],
)
def test_a_job_is_split_into_the_fewest_equal_pods_that_the_nodes_hold(gpus, nodes, pods):
    rows = [{"name": f"n{number}", "gpu": each} for number, each in enumerate(nodes)]
    assert shapes(podfit.load({"job": "j", "gpu": gpus}, nodes=rows))["j"][:2] == (pods, {b.GPU: gpus // pods})


@pytest.mark.parametrize(("tolerations", "pods"), [("", 2), ("team=ml:NoSchedule", 1)])
def test_a_job_is_split_for_the_nodes_whose_taints_it_tolerates(tolerations, pods):
    rows = [{"name": "small", "count": 2, "cpu": 64}, {"name": "large", "cpu": 192, "taints": "team=ml:NoSchedule"}]
    cluster = podfit.load({"job": "j", "cpu": 128, "duration": 5, "tolerations": tolerations}, nodes=rows)
    assert shapes(cluster)["j"][0] == pods
    assert podfit.simulate(cluster).max_wait == 0


def test_a_job_is_split_for_cordoned_nodes_only_if_there_are_no_others():
    nodes = [b.node("a", gpu=8), b.node("b", gpu=8), b.node("large", gpu=16)]
    cluster = podfit.load({"job": "j", "gpu": 16}, nodes)
    assert shapes(cluster.cordon("large"))["j"][0] == 2
    assert shapes(cluster.cordon("large").remove_nodes("a").remove_nodes("b"))["j"][0] == 1


def test_a_job_leaves_room_for_the_daemon_sets():
    cluster = podfit.load({"job": "j", "cpu": 128}, b.daemon_set("agent", cpu=1), nodes=NODES)
    assert shapes(cluster)["j"][0] == 3
    assert podfit.place(cluster).fits


def test_a_job_is_split_for_nodes_that_come_later(read):
    cluster = read(JOBS, nodes=())
    assert shapes(cluster.add_nodes({**NODES, "count": 16, "gpu": 4}))["large"][0] == 16
    catalog = [{"name": "g8", "cpu": 64, "memory": "512Gi", "gpu": 8, "price": 1}]
    sized = podfit.size(cluster, catalog, policy="optimal", kube=False, deterministic=True)
    assert (sized.fits, len(sized.nodes)) == (True, 9)
    events = [{"at": 5, "apply": {"job": "late", "gpu": 16, "duration": 9}}]
    assert podfit.simulate(podfit.load(nodes=NODES), events=events).jobs.select("pods", "ended_at").rows() == [(2, 14)]


def test_a_row_with_a_name_is_one_pod_whatever_its_job_id():
    assert shapes(podfit.load(pods={"name": "p", "job_id": 7, "gpu": 64}, nodes=NODES))["p"][0] == 1


@pytest.mark.parametrize(
    "text",
    [
        parsable(SACCT),
        parsable(SACCT, "|"),
        parsable(SACCT).replace("TRES", " TRES").replace("JobID", "Job ID"),
        "$ sacct\n" + fixed_width(SACCT),
    ],
)
def test_sacct_gives_a_job_for_each_allocation_and_each_waiting_task(read, text):
    cluster = read(text)
    task = {"cpu": 2000, "memory": 500 * 2**20}
    assert shapes(cluster) == {
        "7": (4, {"cpu": 8000, "memory": 62.5 * GIB / 4, b.GPU: 4}, 0, 26 * 3600),
        "8_1": (1, task, 3600, 600),
        "8_2": (1, task, 3600, 3600),
        "8_4": (1, task, 3600, 3600),
    }
    assert any("cancelled before they started, and are left out: 9." in each for each in cluster.snapshot.warnings)
    result = podfit.simulate(cluster)
    assert (result.conclusion, result.jobs["queue"].to_list()) == (True, ["gpu", "cpu", "cpu", "cpu"])


def test_the_parts_of_a_heterogeneous_job_start_together_and_each_run_of_a_requeued_one_counts(read):
    rows = [f"{job}|a|b|1709287200|60|cpu=2,gres/gpu:t4=1" for job in ("5+0", "5+1", "6", "6")]
    cluster = read("\n".join(["JobID|JobName|Submit|ElapsedRaw|AllocTRES", *rows]))
    assert podfit.simulate(cluster).jobs.select("job", "gpus").rows() == [
        ("default/5", 2),
        ("default/6", 1),
        ("default/6.run2", 1),
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (fixed_width(SACCT, 20), "line 3: AllocTRES: sacct has cut .* add --parsable2"),
        ("JobID|JobName|AllocCPUS|State\n1|a|2|COMPLETED\n", "lacks Submit and Elapsed; export it with `sacct"),
        (parsable(SACCT).replace("8_[2-4:2%3]", "8_[2,4,..."), "SLURM_BITSTR_LEN"),
        (parsable(SACCT) + "10|cut", "line 7: it has 2 fields"),
        (SWF + "4 70 0\n", "line 8: expected the 18 numbers"),
        ("job,replicas,gpu\na,2,8\n", "has no count"),
        ("job,arrival\na,03/01/2024\nb,04/01/2024\n", "day or the month first"),
        ("job,arrival\na,2024-03-01\nb,60\n", "dates and spans of time are mixed"),
        ("job,arrival\na,45363.9583\nb,45364\n", "a spreadsheet's number for a date"),
        ("job,duration\na,10:30\n", "hours or minutes"),
    ],
)
def test_a_trace_that_cannot_be_read_says_why(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)


@pytest.mark.parametrize(
    "text",
    [
        "JobID|Submit|Elapsed|AllocCPUS\n1|2024-03-01T10:00:00|00:01:00|2\n",
        parsable(SACCT).replace("01:00:00|PENDING", "UNLIMITED|PENDING"),
        SWF + "4 70 0 -1 4 -1 -1 4 200 -1 1 1 1 -1 -1 -1 -1 -1\n",
    ],
)
def test_demand_that_a_trace_does_not_state_forbids_a_yes(read, text):
    result = podfit.simulate(read(text))
    assert (result.conclusion, result.caveats["id"].to_list()) == (None, ["trace-incomplete"])


@pytest.mark.parametrize(
    ("name", "data"), [("log.swf", SWF), ("log", SWF), ("log.swf.gz", gzip.compress(SWF.encode()))]
)
def test_the_standard_workload_format(read, name, data):
    assert shapes(read(data, name)) == {
        "1": (2, {"cpu": 64_000, "memory": 128 * 2**20}, 0, 100),
        "3": (1, {"cpu": 4000, "memory": 4 * 2**20}, 60, 50),
    }


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("2024-03-12 23:00:00", "2024-03-13T02:00:00+01:00"),
        ("1710284400", "1710291600"),
        ("1710284400000", "1710291600000"),
        ("12/03/2024 23:00", "13/03/2024 01:00"),
        ("3/12/24 11:00 PM", "3/13/24 1:00 AM"),
        ("12.03.2024 23:00", "2024/03/13 01:00"),
        ("Mar 12, 2024 23:00", "13-Mar-2024 01:00:00"),
    ],
)
def test_dates_count_from_the_earliest_of_all_tables(read, first, second):
    cluster = read(f"name;arrival;duration\nb;{second};1-02:00:00\na;{first};1d2h\n", "pods.csv")
    assert shapes(cluster) == {"a": (1, {}, 0, 93_600), "b": (1, {}, 7200, 93_600)}
    later = {"name": "c", "arrival": "2024-03-14"}
    assert shapes(cluster.add(pods=later))["c"][2] == 25 * 3600


def test_an_earlier_table_moves_time_0(tmp_path):
    for name, day in (("a", 2), ("b", 1)):
        (tmp_path / f"{name}.csv").write_text(f"job,arrival,cpu\n{name},2024-03-0{day},1\n")
    assert [each[2] for each in shapes(podfit.load(tmp_path)).values()] == [86_400, 0]


def test_other_headers_are_mapped(read):
    text = "Name,Run,Cards,Took,gpu_time,Team\nx,r1,16,2,32,vision\n"
    columns = "job=run,gpu=Cards,duration (h)=Took,queue=Team,ignore=gpu_time,ignore=Name"
    jobs = podfit.simulate(read(text, columns=columns)).jobs
    assert jobs.select("job", "queue", "pods", "ended_at").rows() == [("default/r1", "vision", 2, 7200)]
    with pytest.raises(InputError, match="no table has the header 'Cardz'"):
        read(JOBS, columns={"gpu": "Cardz"})
    with pytest.raises(InputError, match="no column 'arival'"):
        read(JOBS, columns="arival=x")


def test_a_gang_keeps_to_one_rack_though_racks_share_a_name():
    nodes = [{"name": block, "gpu": 8, "block": block, "rack": "r0"} for block in ("b1", "b2")]
    assert podfit.place(podfit.load({"job": "j", "gpu": 16}, nodes=nodes)).fits
    held = {"job": "j", "gpu": 16, "required_topology": "rack"}
    assert podfit.place(podfit.load(held, nodes=nodes), fixes=False).fits is False
    assert podfit.place(podfit.load(held, nodes={**nodes[0], "count": 2})).fits


def test_demand_makes_the_jobs_of_a_trace_come_faster(read):
    cluster = read(JOBS).add(pods={"name": "web", "replicas": 2, "cpu": 1}).scale_demand(2)
    assert {name: (each[0], *each[2:]) for name, each in shapes(cluster).items()} == {
        "small": (1, 2.5, 100),
        "large": (8, 5, 200),
        "web": (4, 0, None),
    }
    assert shapes(read(JOBS).scale_demand(2, "large"))["large-copy-1"] == (8, {b.GPU: 8}, 10, 200)


def test_place_says_that_it_takes_timed_pods_all_at_once(read):
    assert any("all at once" in each for each in podfit.place(read(JOBS), fixes=False).warnings)
    assert not podfit.place(podfit.load({"job": "j", "gpu": 1}, nodes=NODES)).warnings


@pytest.mark.slow
@pytest.mark.parametrize(
    "words",
    ["jobs.txt --nodes n.csv", "--pods jobs.txt --nodes n.csv", "in/day.yaml --nodes n.csv", "- --nodes n.csv"],
)
def test_the_command_takes_files_and_tables(tmp_path, words):
    (tmp_path / "in").mkdir()
    (tmp_path / "jobs.txt").write_text(JOBS)
    (tmp_path / "n.csv").write_text("name,count,gpu\nn,8,8\n")
    (tmp_path / "in/day.yaml").write_text("question: simulate\npods: ../jobs.txt\nnodes: {name: tiny, gpu: 1}\n")
    command = [sys.executable, "-m", "podfit", "simulate", *words.split(), "--demand", "5", "--json"]
    done = subprocess.run(command, cwd=tmp_path, input=JOBS, capture_output=True, text=True, check=True)
    assert json.loads(done.stdout)["max_wait"] == 99


@pytest.mark.parametrize(("second", "ids"), [("a100", []), ("h100", ["trace-gpu-types"])])
def test_jobs_that_ask_for_different_gpus_are_a_caveat(tmp_path, second, ids):
    lines = [f"{job}|2024-03-01T09:00:00|00:01:00|cpu=1,gres/gpu:{gpu}=1" for job, gpu in ((1, "a100"), (2, second))]
    (tmp_path / "jobs.txt").write_text("\n".join(["JobID|Submit|Elapsed|ReqTRES", *lines]))
    run = podfit.simulate(podfit.load(tmp_path / "jobs.txt", nodes={"name": "n", "cpu": 8, "gpu": 8}))
    assert run.caveats["id"].to_list() == ids


@pytest.mark.parametrize(
    ("text", "ids"),
    [
        (parsable(SACCT).replace("%3", "%2"), ["trace-order"]),
        (parsable(SACCT).replace("%3", ""), []),
        (SWF + "4 70 0 10 4 -1 -1 4 200 -1 1 1 1 -1 -1 -1 1 5\n", ["trace-order"]),
        (SWF + "4 70 0 10 4 -1 -1 4 200 -1 1 1 1 -1 -1 -1 2 5\n", []),
        (SWF + "4 70 0 10 4 -1 -1 4 200 -1 1 1 1 -1 -1 -1 0 0\n", []),
    ],
    ids=["three tasks, two at once", "no limit", "after a job", "after a cancelled job", "after none"],
)
def test_jobs_that_wait_for_others_forbid_a_yes(read, text, ids):
    result = podfit.simulate(read(text))
    assert (result.conclusion, result.caveats["id"].to_list()) == (None if ids else True, ids)


@pytest.mark.parametrize(("limit", "conclusion"), [("", False), ("%1", None)])
def test_a_limit_on_an_array_forbids_a_no_for_want_of_nodes(read, limit, conclusion):
    text = f"JobID|Submit|Start|Elapsed|Timelimit|ReqTRES\n1_[1-4{limit}]|0|Unknown|00:00:00|01:00:00|cpu=8\n"
    catalog = [{"name": "m", "cpu": 8, "memory": "32Gi", "price": 1, "max_count": 1}]
    answer = podfit.size(read(text, nodes=None), catalog=catalog, wait="max=1m", deterministic=True)
    assert answer.conclusion is conclusion


@pytest.mark.parametrize(("model", "conclusion"), [("NVIDIA-A100-SXM4-80GB", True), ("T4", None), ("A1000", None)])
def test_a_job_that_asks_for_a_type_of_gpu_proves_nothing_of_another_model(tmp_path, model, conclusion):
    jobs = tmp_path / "jobs.txt"
    jobs.write_text("JobID|Submit|Elapsed|ReqTRES\n1|2024-03-01T09:00:00|00:01:00|cpu=1,gres/gpu:a100=1")
    node = {"name": "n", "cpu": 8, "memory": "8Gi", "gpu": 8, "model": model}
    assert podfit.simulate(podfit.load(jobs, nodes=node)).conclusion is conclusion
    assert podfit.size(jobs, node | {"price": 1}, wait="1h").conclusion is conclusion


def test_rows_that_differ_only_in_name_and_times_each_keep_their_own():
    rows = [
        {"job": "a", "gpu": 1, "duration": 10, "time_limit": 60},
        {"job": "b", "gpu": 1, "duration": 20},
        {"job": "c", "gpu": 1, "duration": 30, "namespace": "lab"},
        {"job": "d", "gpu": 1, "time_limit": 90},
    ]
    templates = [pod.template for pod in podfit.load(rows, nodes={"name": "n", "gpu": 8}).snapshot.pods]
    assert [(each.workload.name, each.namespace, each.duration, each.time_limit) for each in templates] == [
        ("default/a", "default", 10, 60),
        ("default/b", "default", 20, None),
        ("lab/c", "lab", 30, None),
        ("default/d", "default", None, 90),
    ]


WIDE = "Constraints|Elapsed|JobID|JobName|Partition|ReqTRES|Submit|SubmitLine"


@pytest.mark.parametrize(
    ("constraints", "name", "command"),
    [
        ("a100|h100", "x", "sbatch"),
        ("", "x", "sbatch --wrap 'cat | wc'"),
        ("a|b|c", "x|y", "p || q"),
        ("", "two\nlines", "sbatch --wrap 'first\n\nsecond'"),
    ],
)
@pytest.mark.parametrize("delimiter", ["|", "|#", "@"])
def test_the_free_text_of_sacct_may_hold_delimiters_and_line_breaks(read, constraints, name, command, delimiter):
    rows = [
        [constraints, "00:10:00", job, name, "gpu", "cpu=2,gres/gpu=4", "2024-03-01T10:00:00", command] for job in "12"
    ]
    text = "\n".join(delimiter.join(row) for row in [WIDE.split("|"), *rows])
    jobs = podfit.simulate(read(text)).jobs.select("job", "queue", "gpus", "ended_at")
    assert jobs.rows() == [("default/1", "gpu", 4, 600), ("default/2", "gpu", 4, 600)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("JobID|JobName|Partition|Comment|Submit|Elapsed|ReqTRES\n1|a|b|c|d|1709287200|00:01:00|cpu=1", "--delimiter"),
        ("JobID|JobName|Submit|Elapsed|ReqTRES\n1|cut\n2|a|1709287200|00:01:00|cpu=1", "line 2: it has 2 fields"),
        ("ReqCPUS|Submit|TimelimitRaw|Partition\n1|1709287200|60|gpu", "lacks JobID and Elapsed"),
        ("JobID|Submit|Elapsed|ReqTRES\n1.batch|1709287200|00:01:00|cpu=1", "only steps"),
        ("job,start,end\na,20,10\n", "line 2: start and end: '10' is before '20'"),
    ],
)
def test_a_trace_that_leaves_its_jobs_open_is_refused(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)


@pytest.mark.parametrize(
    ("tres", "gres", "gpus", "ids"),
    [
        ("", "gpu:4", 8, []),
        ("", "gpu", 2, []),
        ("", "gpu:v100", 2, []),
        ("", "PER_NODE:gpu:1080ti:2", 4, []),
        ("", "PER_JOB:gpu:4", 4, []),
        ("", "gpu:0", 0, []),
        ("", "PER_TASK:gpu:1", 0, ["trace-incomplete"]),
        (",gres/shard=2", "", 0, ["trace-incomplete"]),
        (",gres/gpu=6", "gpu:4", 6, []),
    ],
)
def test_gpus_that_sacct_does_not_count_as_tres_are_not_lost(read, tres, gres, gpus, ids):
    run = podfit.simulate(read(f"JobID|Submit|Elapsed|AllocTRES|ReqGRES\n1|0|00:01:00|cpu=2,node=2{tres}|{gres}"))
    assert (run.jobs["gpus"].to_list(), run.caveats["id"].to_list()) == ([gpus], ids)


@pytest.mark.parametrize(
    "times",
    [
        ("2024-03-13 09:00", "2024-03-13 10:00", "2024-03-13 12:00"),
        ("13/03/2024 09:00", "13/03/2024 10:00", "13/03/2024 12:00"),
        ("1710284400000", "1710288000000", "1710295200000"),
        ("0", "3600", "10800"),
    ],
)
def test_a_job_runs_from_its_start_to_its_end(read, times):
    submitted, start, end = times
    cluster = read(f"job_id,gpus,submit_time,start_time,end_time\na,1,{submitted},{start},{end}\nb,1,{submitted},None,")
    assert shapes(cluster) == {"a": (1, {b.GPU: 1}, 0, 7200)}
    assert podfit.simulate(cluster).caveats["id"].to_list() == ["trace-incomplete"]


def test_a_job_with_no_time_of_submission_arrives_at_its_start(read):
    cluster = read("job,gpu,began,end\na,1,60,90\n", columns="start=began")
    assert shapes(cluster) == {"a": (1, {b.GPU: 1}, 60, 30)}


@pytest.mark.parametrize(
    ("text", "columns"),
    [
        ("job,gpu,queued_at,duration\na,64,2024-03-01 09:00,1h\nb,64,2024-03-02 09:00,1h", "arrival=queued_at"),
        ("name,gpu,replicas,ts,duration\na,8,8,0,1h\nb,8,8,86400,1h", "arrival=ts"),
        ("job,gpu,arrival,wall\na,64,0,01:00:00\nb,64,1d,01:00:00", "duration=wall"),
        ("job,gpu,queued_at,start,end\na,64,0,5,10\nb,64,60,65,70", "arrival=queued_at"),
    ],
)
def test_times_under_an_unknown_header_forbid_a_yes_and_a_no(read, text, columns):
    catalog = {"name": "g8", "cpu": 64, "memory": "512Gi", "gpu": 8, "price": 1}
    unread = podfit.simulate(read(text))
    assert unread.conclusion is None
    assert "trace-times" in unread.caveats["id"].to_list()
    sized = podfit.size(read(text, nodes=None, columns=columns), catalog, wait="1s", deterministic=True)
    assert (sized.conclusion, len(sized.nodes)) == (True, 8)


@pytest.mark.parametrize("row", ["b,1,,60", "b,1,5,"])
def test_a_job_with_an_empty_time_forbids_a_yes(read, row):
    run = podfit.simulate(read(f"job,gpu,arrival,duration\na,1,0,60\n{row}"))
    assert (run.conclusion, run.caveats["id"].to_list()) == (None, ["trace-times"])


@pytest.mark.parametrize("mark", [".", " "])
def test_seconds_may_have_their_digits_grouped(read, mark):
    assert shapes(read(f"job;gpu;arrival;duration\na;1;1{mark}932{mark}025;60"))["a"][2] == 1_932_025
    sacct = f"JobID;Submit;ElapsedRaw;AllocTRES\n1;2024-03-01T09:00:00;93{mark}600;cpu=1"
    assert shapes(read(sacct))["1"][3] == 93_600


def test_the_mean_utilisation_starts_with_the_first_job():
    job = {"job": "a", "gpu": 32, "arrival": "20d", "duration": "1h"}
    run = podfit.simulate(podfit.load(job, b.daemon_set("agent", cpu=1), nodes=NODES))
    assert run.mean_utilisation[b.GPU] == 0.5


def sacct_of(*lines):
    rows = (f"{number}|2024-03-01T09:00:00|01:00:00|{line}" for number, line in enumerate(lines, 1))
    return "\n".join(["JobID|Submit|Timelimit|Elapsed|State|AllocTRES|ReqTRES", *rows])


@pytest.mark.parametrize("nodes", [1, 2])
def test_no_fleet_is_of_nodes_too_small_for_a_job_that_states_its_nodes(read, nodes):
    jobs = read(sacct_of(f"01:00:00|COMPLETED|cpu=8,gres/gpu={8 * nodes},node={nodes}|"), nodes=None)
    small = {"name": "g4", "cpu": 32, "gpu": 4, "price": 1}
    large = {"name": "g8", "cpu": 32, "gpu": 8, "price": 10}
    answer = podfit.size(jobs, [small, large], wait="1h", deterministic=True)
    assert (answer.conclusion, answer.pools.select("type", "nodes").rows()) == (True, [("g8", nodes)])
    assert podfit.size(jobs, small, wait="1h", deterministic=True).conclusion is False
    assert podfit.simulate(jobs.add_nodes({"name": "n", "count": 8, "cpu": 32, "gpu": 4})).conclusion is False


@pytest.mark.parametrize(
    ("job", "gpus"),
    [
        ({"gpu": 8, "nodes": 3}, [3, 3, 2]),
        ({"gpu": 1, "cpu": 2, "nodes": 2}, [1, 0]),
        ({"gpu": 32, "nodes": 2}, [16, 16]),
        ({"gpu": 32, "min_nodes": 2}, [8] * 4),
        ({"gpu": 8, "min_nodes": 2}, [4, 4]),
    ],
)
def test_a_count_of_nodes_is_kept_and_a_least_count_may_be_exceeded(job, gpus):
    pods = podfit.load({"job": "j", **job}, nodes=NODES).snapshot.pods
    assert [dict(pod.template.spec.requests).get(b.GPU, 0) for pod in pods] == gpus


def test_a_pending_job_keeps_its_count_of_nodes_unless_it_needs_larger_ones_than_the_log_shows(read):
    pending = (f"00:00:00|PENDING||cpu={cpus},node=1" for cpus in (128, 256))
    found = shapes(read(sacct_of("01:00:00|COMPLETED|cpu=256,node=2|cpu=256,node=1", *pending)))
    assert [each[0] for each in found.values()] == [2, 1, 4]


@pytest.mark.parametrize(
    "text",
    [
        sacct_of("01:00:00|COMPLETED|cpu=8,node=1|", "00:00:00|PENDING||cpu=128,node=1"),
        sacct_of("00:00:00|PENDING||cpu=8,gres/gpu=16,node=1"),
        sacct_of("01:00:00|COMPLETED|cpu=128|"),
        "JobID|Submit|Elapsed|ReqTRES\n1|2024-03-01T10:00:00|00:01:00|cpu=128,node=1\n",
    ],
    ids=["pending and larger than the rest", "all pending", "no count of nodes", "only requests"],
)
def test_no_yes_rests_on_spreading_a_job_over_more_nodes_than_it_asks_for(read, text):
    small = {"name": "small", "cpu": 64, "memory": "64Gi", "gpu": 8}
    large = {"name": "large", "cpu": 256, "memory": "64Gi", "gpu": 16}
    cluster = read(text, nodes={**small, "count": 4})
    for answer in (
        podfit.simulate(cluster),
        podfit.place(cluster, deterministic=True),
        podfit.size(read(text, nodes=None), {**small, "price": 1}, wait="1h", deterministic=True),
    ):
        assert (answer.conclusion, answer.caveats["id"].to_list()) == (None, ["trace-split"])
    assert podfit.simulate(cluster, assume="trace-split").conclusion is True
    assert podfit.simulate(cluster.add_nodes(large)).conclusion is True
