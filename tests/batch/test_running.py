"""Batches: their rows, their workers and the command."""

import contextvars
import json
import os
import pickle
import signal
import subprocess
import sys
from concurrent.futures import Executor, Future, ProcessPoolExecutor
from multiprocessing import get_context

import polars as pl
import pytest
import yaml

import podfit
from podfit.batch import dispatch, input_cache, worker
from podfit.batch.input_cache import InputCache
from podfit.batch.planning import find_scenarios, plan_runs
from podfit.batch.processes import reply_from_here
from podfit.scenarios.bundled import EXAMPLES
from podfit.scenarios.formats import in_memory
from tests import builders as b
from tests.batch import helpers
from tests.batch.helpers import Fatal, answers, finished, inline, saved, stored_runs, wait_until
from tests.scenarios.test_snapshot import KUBECTL

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="it finds the workers in /proc")


def test_a_run_is_labelled_only_by_what_its_own_scenario_varies(run, folder, out):
    saved(folder, "plain")
    saved(folder, "seeds", sweep={"seed": [1, 2]}, expect={"fits": False})
    saved(folder, "typo", sweep={"policy": ["kube", "best"]})
    sections = [each for each in run(folder, out=out).summary() if not isinstance(each, str)]
    assert {each.title: list(each.table.columns.get("run", [*each.table.columns][:2])) for each in sections} == {
        "Answers": ["plain", "typo (policy kube)"],
        "seeds": ["seed", "placed"],
        "Check not passed": ["seeds (seed 1)", "seeds (seed 2)"],
        "Failed": ["typo (policy best)"],
    }


def test_a_row_for_each_run_with_its_figures_and_tables(run, folder, out):
    saved(folder, "grow", sweep={"scale.web": [8, 9], "policy": ["kube", "optimal"]}, seed=7)
    saved(folder, "plain")
    batch = run(folder, out=out)
    assert batch.runs.equals(pl.read_parquet(out / "summary.parquet"))
    assert batch.swept == ["scale.web", "policy"]
    assert batch.runs.select("scenario", *batch.swept, "fits", "placed", "unplaced", "seed", "error").rows() == [
        ("grow", 8, "kube", True, 8, 0, 7, None),
        ("grow", 8, "optimal", True, 8, 0, 7, None),
        ("grow", 9, "kube", False, 8, 1, 7, None),
        ("grow", 9, "optimal", False, 8, 1, 7, None),
        ("plain", None, "optimal", True, 3, 0, 0, None),
    ]
    assert (batch.runs["inputs_hash"].n_unique(), set(batch.runs["version"])) == (5, {podfit.__version__})
    assert batch.details("placements", 4).equals(answers(folder / "plain.yaml", folder)[0].placements)
    assert batch.details("unplaced", "grow").select("run", "scale.web", "policy").rows() == [
        (2, 9, "kube"),
        (3, 9, "optimal"),
    ]
    assert podfit.load_results(out).to_dict() == batch.to_dict()
    with pytest.raises(podfit.InputError, match=r"the tables are: .*placements"):
        batch.details("moves")


def test_what_is_broken_costs_only_its_own_row(run, folder, out):
    saved(folder, "a-good")
    saved(folder, "b-missing", files=["gone.yaml"])
    saved(folder, "c-sweep", sweep={"policy": ["kube", "bogus"]})
    saved(folder, "d-expect", expect={"fist": True})
    (folder / "e-syntax.yaml").write_text("question: [place")
    (folder / "f-typo.yaml").write_text("qestion: place")
    (folder / "values.yaml").write_text("replicaCount: 2")
    batch = run(folder, out=out)
    starts = [None, "gone.yaml: cannot be", None, "policy: 'bogus'", "expect: the answer", "line 2", "unknown key"]
    assert [a and a[: len(b or "")] for a, b in zip(batch.runs["error"], starts, strict=True)] == starts
    assert (batch.failed, batch.exit_status(check=False)) == (5, 3)
    assert batch.warnings == [f"{folder / 'values.yaml'} was skipped: it is not a scenario."]


def test_columns_of_one_name_or_of_mixed_types_stay_apart(run):
    spare = {"name": "spare", "cpu": 1, "memory": "1Gi"}
    counted = inline(question="inspect", deterministic=None, sweep={"nodes": [spare]})
    batch = run(counted, inline(sweep={"requests.web.cpu": ["500m", 2], "seed": ["1"], "fixes": ["no"]}))
    assert batch.runs.select("nodes", "answer.nodes", "requests.web.cpu", "seed", "fixes").rows() == [
        (json.dumps(spare), 3, None, None, None),
        (None, None, "500m", 1, False),
        (None, None, "2", 1, False),
    ]


def test_frames_and_clusters_may_be_inputs_and_options_reach_every_run(run):
    cluster, pods = podfit.load(b.nodes("n", 2)), pl.DataFrame({"name": ["web"], "replicas": [5], "cpu": [2]})
    batch = run(inline(files=cluster, pods=pods, seed=1), inline(sweep={"seed": range(2)}), seed=5)
    assert batch.runs.select("placed", "seed").rows() == [(4, 5), (3, 0), (3, 1)]
    assert len(batch.details("placements")) == 10


def test_the_examples_meet_their_expectations(run, tmp_path):
    files = sorted(set(EXAMPLES.glob("scenarios/*")) - {EXAMPLES / "scenarios/sweep.yaml"})
    batch = run(files, time_limit=0.3, deterministic=True)
    assert batch.runs.filter(~pl.col("passed").fill_null(False)).select("scenario", "error", "unmet").rows() == []


class InThisProcess(Executor):
    """A worker whose every step can be watched."""

    def __init__(self):
        self.worker, self.sent = worker.Worker(), []

    def submit(self, function, version, request):
        self.sent.append(request := pickle.loads(request))
        future = Future()
        future.set_result(contextvars.copy_context().run(self.worker.reply, request))
        return future


def test_a_shared_file_is_read_sent_and_parsed_once(folder, monkeypatch):
    large = yaml.safe_dump(b.deployment("web", 3, cpu=1)) + "#" * input_cache.SMALL_BYTES
    (folder / "web.yaml").write_text(large)
    read, parsed, loaded = [], [], []
    for module, name, calls in (
        (input_cache, "read_bytes", read),
        (in_memory, "to_utf8", parsed),
        (worker, "load_cluster", loaded),
    ):
        real = getattr(module, name)
        monkeypatch.setattr(module, name, lambda given, real=real, calls=calls: calls.append(given) or real(given))
    saved(folder, "a", sweep={"seed": [1, 2, 3]})
    saved(folder, "b", files=["nodes.csv", "web.yaml", b.pod("extra", 1)])
    batch = podfit.run(folder, executor=(executor := InThisProcess()), jobs=1)
    assert batch.runs["placed"].to_list() == [3, 3, 3, 4]
    assert sum(large.encode() in request.contents.values() for request in executor.sent) == 1
    assert (len(read), len(parsed), len(loaded)) == (2, 1, 2)


def test_a_worker_needs_none_of_the_files(folder):
    class Elsewhere(InThisProcess):
        def submit(self, *arguments):
            if folder.exists():
                folder.rename(folder.with_name("gone"))
            return super().submit(*arguments)

    helpers.cluster_files(folder / "cluster")
    (folder / "catalog.csv").write_text("name,cpu,memory,price\nbig,8,16Gi,2\n")
    events = [{"at": 1, "apply": "web.yaml"}]
    saved(folder, "a", files=["cluster", "cluster/nodes.csv"], question="size", catalog="catalog.csv")
    saved(folder, "b", files="nodes.csv", question="headroom", add="web.yaml")
    saved(folder, "c", files="nodes.csv", question="simulate", events=events, members={"east": "cluster"})
    runs = podfit.run(folder, executor=Elsewhere()).runs
    assert (runs["error"].null_count(), runs["cost"][0], runs["copies"][1], runs["created"][2]) == (3, 0, 2, 3)


def test_a_file_that_changes_meanwhile_is_not_stored_under_its_old_hash(folder, monkeypatch):
    class Editing(InThisProcess):
        def submit(self, *arguments):
            (folder / "nodes.csv").write_text(helpers.NODES.replace("n,2", "n,3"))
            return super().submit(*arguments)

    monkeypatch.setattr(input_cache, "_KEPT_BYTES", 0)
    errors = podfit.run(saved(folder, "a", sweep={"seed": [1, 2]}), executor=Editing()).runs["error"]
    assert errors[0] is None
    assert "changed while the batch was running" in errors[1]


@pytest.mark.parametrize(("jobs", "runs", "threads"), [(None, 100, 1), (2, 100, 4), (None, 3, 2), (16, 100, 1)])
def test_the_cores_are_shared_out(monkeypatch, jobs, runs, threads):
    monkeypatch.setattr(dispatch, "usable_cores", lambda: 8)
    with dispatch.local_pool(jobs, runs, None) as pool:
        assert pool.threads == threads


def test_an_executor_of_unknown_size_gets_few_runs_at_first_and_then_more(monkeypatch):
    monkeypatch.setattr(dispatch, "usable_cores", lambda: 1)
    executor = InThisProcess()
    (planned,) = plan_runs(find_scenarios([inline(question="inspect", deterministic=None)], []), {}, InputCache())
    work = dict.fromkeys(map(str, range(9)), planned.inputs)
    replies = dispatch.replies(dispatch.executor_pool(executor, None, None), work, InputCache())
    assert [len(executor.sent) for _ in replies] == [2, 4, 6, 8, 9, 9, 9, 9, 9]


@pytest.mark.slow
def test_a_dead_worker_costs_only_its_own_row_and_every_pool_gives_the_same_results(run, out):
    scenarios = [inline(sweep={"scale.web": [2, 9]}), inline(files=Fatal()), inline(sweep={"seed": [1, 2]})]
    parallel = podfit.run(scenarios, jobs=2, out=out)
    assert [error and error[:27] for error in parallel.runs["error"]] == [
        *(None, None, "the worker died of signal 9", None, None)
    ]
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        serial = podfit.run(scenarios, executor=pool)
    assert serial.runs.equals(parallel.runs)
    assert serial.details("placements").equals(parallel.details("placements"))


def test_an_executor_that_is_broken_fails_the_runs_and_a_worker_of_another_release_refuses():
    (pool := ProcessPoolExecutor(1)).shutdown()
    assert podfit.run(inline(), executor=pool).runs["error"][0].startswith("the worker was lost")
    assert "started with 0.0.1" in reply_from_here("0.0.1", b"").error


def test_a_script_needs_no_main_guard(folder):
    saved(folder, "a")
    (folder / "script.py").write_text("import podfit\nprint('once')\nprint(podfit.run('a.yaml').runs['placed'][0])\n")
    done = subprocess.run([sys.executable, "script.py"], cwd=folder, capture_output=True, text=True, timeout=120)
    assert (done.stdout, done.stderr) == ("once\n3\n", "")


def test_exit_statuses(run, folder, out):
    path = saved(folder, "a", sweep={"scale.web": [8, 9]})
    assert [run(path, out=out).exit_status(check) for check in (False, True)] == [0, 1]
    saved(folder, "a", sweep={"scale.web": [8, 9]}, expect={"placed": 8})
    done = finished(folder, "--out", out, "--check", "--json")
    assert (done.returncode, json.loads(done.stdout)["reused"]) == (0, 2)
    saved(folder, "b", policy="\x1b[2J")
    done = finished(folder, "--out", out, "--check")
    assert (done.returncode, "\x1b" in done.stdout) == (3, False)
    assert finished(folder / "none.yaml", "--out", out).returncode == 2


@on_linux
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
@pytest.mark.slow
def test_a_stopped_batch_leaves_no_worker_and_goes_on_where_it_was(run, folder, out, stop):
    path = saved(folder, "a", sweep={"seed": {"from": 0, "to": 4999}})
    with subprocess.Popen(helpers.command(path, "--out", out, "--jobs", 1), stderr=subprocess.PIPE) as batch:
        try:
            wait_until(lambda: len(stored_runs(out)) >= 3)
            (child,) = helpers.children_of(batch.pid)
            with open(f"/proc/{child}/environ", "rb") as file:
                assert {b"POLARS_MAX_THREADS=1", b"OPENBLAS_NUM_THREADS=1"} <= set(file.read().split(b"\0"))
            with pytest.raises(podfit.InputError, match="another batch is writing"):
                run(inline(), out=out)
            batch.send_signal(stop)
            assert b"Traceback" not in batch.communicate(timeout=30)[1]
        finally:
            batch.kill()
    assert batch.returncode == (130 if stop == signal.SIGINT else -stop)
    wait_until(lambda: not helpers.is_running(child))
    done = len(stored_runs(out))
    resumed = run(saved(folder, "a", sweep={"seed": {"from": 0, "to": done + 1}}), out=out)
    assert (resumed.reused, resumed.failed, len(stored_runs(out))) == (done, 0, done + 2)


def test_a_snapshot_goes_into_its_run_and_is_taken_anew(tmp_path, out, monkeypatch):
    (tmp_path / "kubectl").write_text(KUBECTL)
    (tmp_path / "kubectl").chmod(0o755)
    (tmp_path / "pods.json").write_text(json.dumps(b.as_list([])))
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    for count in (1, 2):
        (tmp_path / "nodes.json").write_text(json.dumps(b.as_list(b.nodes("n", count))))
        batch = podfit.run(EXAMPLES / "snapshot.yaml", out=out, executor=Executor())
        assert len(podfit.load(batch.folder(0) / "cluster.json").snapshot.nodes) == count


@pytest.mark.parametrize(
    ("keys", "passed"),
    [
        ({"expect": {"placed": 1}}, False),
        ({"expect": {"placed": 1}, "assume": "resource-claims"}, True),
        ({"expect": {"placed": 1, "fits": None}}, True),
        ({"expect": {"placed": 1, "caveats": 1}}, True),
    ],
)
def test_an_expected_figure_is_no_way_round_a_caveat(run, keys, passed):
    files = [b.node("n"), b.pod("p", resourceClaims=[{"name": "gpu"}])]
    assert run(inline(files=files, **keys)).runs["passed"].to_list() == [passed]
