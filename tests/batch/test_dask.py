"""Batches on a real Dask scheduler with two worker processes, all on loopback."""

import json
import subprocess
import sys

import polars as pl
import pytest

import podfit
from benchmarks.batch import dask_cluster
from tests.batch.helpers import Fatal, command, inline, saved, stored_runs, wait_until

pytestmark = pytest.mark.extras


@pytest.fixture
def cluster():
    with dask_cluster() as started:
        yield started


def test_killing_a_worker_loses_no_run_and_the_results_are_the_local_ones(cluster, folder, out, tmp_path):
    address, _, workers = cluster
    with open(folder / "web.yaml", "a") as file:
        file.write("#" * 2**20)
    saved(folder, "a", sweep={"scale.web": list(range(1, 16)), "seed": list(range(10))})
    with subprocess.Popen(command(folder, "--out", out, "--dask", address, "--json"), stdout=subprocess.PIPE) as batch:
        try:
            wait_until(lambda: stored_runs(out))
            folder.rename(moved := tmp_path / "moved")
            wait_until(lambda: len(stored_runs(out)) >= 20)
            workers[0].kill()
            assert len(stored_runs(out)) < 150
            answer = json.loads(batch.communicate(timeout=300)[0])
        finally:
            batch.kill()
    assert (batch.returncode, answer["total"], answer["failed"]) == (0, 150, 0)
    local = podfit.run(moved, jobs=1)
    assert pl.read_parquet(out / "summary.parquet").equals(local.runs)
    assert podfit.load_results(out).details("placements").equals(local.details("placements"))


def test_a_run_that_crashes_takes_no_dask_worker_with_it(cluster):
    from distributed import Client

    address, _, workers = cluster
    with Client(address, set_as_default=False) as client:
        for how in ({"dask": client}, {"executor": client.get_executor()}):
            batch = podfit.run(inline(files=Fatal()), inline(sweep={"seed": range(4)}), **how)
            assert batch.runs["error"].is_null().to_list() == [False, True, True, True, True]
    assert [each.poll() for each in workers] == [None, None]


def test_losing_the_scheduler_ends_the_batch_with_what_it_has(cluster, folder, out):
    address, scheduler, _ = cluster
    saved(folder, "a", sweep={"seed": {"from": 1, "to": 2000}})
    with subprocess.Popen(command(folder, "--out", out, "--dask", address), stderr=subprocess.PIPE) as batch:
        try:
            wait_until(lambda: len(stored_runs(out)) >= 5)
            scheduler.kill()
            assert (b"Traceback" in batch.communicate(timeout=60)[1], batch.returncode) == (False, 3)
        finally:
            batch.kill()
    assert podfit.load_results(out).runs["error"].null_count() == len(stored_runs(out))


def test_a_notebook_runs_a_batch(tmp_path):
    import nbformat
    from nbclient import NotebookClient

    source = f"import podfit\npodfit.run({inline(sweep={'seed': [1, 2]})!r}).runs['placed'].to_list()"
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(source)])
    NotebookClient(notebook, timeout=120, resources={"metadata": {"path": tmp_path}}).execute()
    *progress, result = notebook.cells[0].outputs
    assert (result.data["text/plain"], "0 of 2 runs" in progress[0].text) == ("[3, 3]", True)


def test_without_dask_the_message_says_how_to_get_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(podfit.InputError, match=r"pip install distributed"):
        podfit.run(inline(), dask="unused")
