"""The folder of results: resuming, and the files in it that are not podfit's."""

import json
import shutil
from pathlib import Path

import pytest

import podfit
from podfit.batch.folder import MARKER, SUMMARY
from podfit.batch.input_cache import InputCache
from podfit.batch.planning import find_scenarios, plan_runs
from podfit.output.files import write_whole
from tests.batch.helpers import NODES, cluster_files, inline, saved, stored_runs


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_only_a_changed_input_is_run_again(run, folder, out, monkeypatch):
    saved(folder, "files")
    saved(folder, "folder", files=str(cluster_files(folder / "cluster").name))
    assert run(folder, out=out).reused == 0
    saved(folder, "files", description="Reworded", expect={"placed": 3}, time_limit=10.0, prefer="score")
    folder = folder.rename(folder.with_name("moved"))
    assert run(folder, out=out).reused == 2
    (folder / "nodes.csv").write_text(NODES.replace("n,2,4", "n,2,1"))
    changed = run(folder, out=out)
    assert (changed.reused, changed.runs["placed"].to_list()) == (1, [2, 3])
    (folder / "cluster/more-pods.csv").write_text("name,cpu\nmore,1\n")
    assert run(folder, out=out).runs["placed"].to_list() == [2, 4]
    assert run(folder, out=out, seed=1).reused == 0
    monkeypatch.setattr("podfit.batch.running.VERSION", "99.0")
    assert run(folder, out=out, seed=1).reused == 0


@pytest.mark.parametrize("file", ["placements.parquet", "run.json"])
def test_a_damaged_run_is_made_again_beside_it(run, out, file):
    damaged = run(inline(), out=out).folder(0)
    (damaged / file).write_text("mine")
    again = run(inline(), out=out)
    assert (again.reused, len(again.details("placements", 0)), (damaged / file).read_text()) == (0, 3, "mine")
    assert run(inline(), out=out).reused == 1


def test_other_files_stay(run, out):
    (out / "runs/mine").mkdir(parents=True)
    for name in ("notes.txt", "runs/mine/run.json", "runs/list.csv", ".podfit-draft-mine"):
        (out / name).write_text("mine")
    (run(inline(), out=out).folder(0) / "notes.txt").write_text("mine")
    mine = {path: data for path, data in contents(out).items() if data == b"mine"}
    run(inline(seed=1), out=out)
    assert len(mine) == 5
    assert contents(out).items() >= mine.items()


@pytest.mark.parametrize("name", [SUMMARY, MARKER, "runs"])
@pytest.mark.parametrize("kind", ["file", "link", "broken link"])
def test_a_file_of_the_users_in_podfits_place_stops_the_batch_untouched(run, tmp_path, out, name, kind):
    out.mkdir()
    if kind == "file":
        (out / name).write_text("{}")
    else:
        (out / name).symlink_to(tmp_path / "target")
    if kind == "link":
        (tmp_path / "target").mkdir() if name == "runs" else (tmp_path / "target").write_text("{}")
    before = contents(tmp_path)
    with pytest.raises(podfit.InputError, match="podfit did not write this"):
        run(inline(), out=out)
    assert (contents(tmp_path), [each.name for each in out.iterdir()]) == (before, [name])


def test_a_summary_that_the_user_has_edited_is_theirs(run, out):
    run(inline(), out=out).runs.with_columns(note=1).write_parquet(out / SUMMARY)
    edited = (out / SUMMARY).read_bytes()
    with pytest.raises(podfit.InputError, match="has been changed"):
        run(inline(), out=out)
    assert (out / SUMMARY).read_bytes() == edited
    (out / SUMMARY).rename(out / "edited.parquet")
    assert run(inline(), out=out).reused == 1


@pytest.mark.parametrize("writes", [0, 1, 2])
def test_a_batch_that_is_cut_off_while_it_writes_its_summary_leaves_a_whole_one(run, out, monkeypatch, writes):
    run(inline(), out=out)
    left = iter(range(writes))
    with monkeypatch.context() as patch:
        patch.setattr("podfit.batch.folder.write_whole", lambda *given: (next(left), write_whole(*given)))
        with pytest.raises(StopIteration):
            run(inline(), inline(seed=1), out=out)
    assert len(podfit.load_results(out).runs) == (2 if writes == 2 else 1)
    assert run(inline(), inline(seed=1), out=out).reused == 2


def test_results_may_lie_among_the_scenarios_but_not_in_a_folder_that_one_reads(run, folder):
    saved(folder, "a")
    for out in (folder / "results", folder):
        assert [len(run(folder, out=out).runs) for _ in range(2)] == [1, 1]
    (folder / "link").symlink_to(cluster_files(folder / "cluster"))
    with pytest.raises(podfit.InputError, match="which a scenario reads"):
        run(saved(folder, "b", files="cluster"), out=folder / "link/results")
    assert not (folder / "cluster/results").exists()


def test_names_from_scenarios_choose_no_path_and_equal_ones_are_told_apart(run, folder, out, tmp_path):
    first, second = saved(folder, "a", name="../../x"), saved(cluster_files(tmp_path / "other"), "a", name="../../x")
    assert run(first, second, first, out=out).runs["scenario"].to_list() == [str(first), str(second)]
    assert len(stored_runs(out)) == 1


def test_a_newer_format_is_refused_and_unknown_keys_are_kept(run, out):
    run(inline(), out=out)
    marker = json.loads((out / MARKER).read_text())
    (out / MARKER).write_text(json.dumps(marker | {"later": 1}))
    assert run(inline(), out=out).reused == 1
    assert json.loads((out / MARKER).read_text())["later"] == 1
    (out / MARKER).write_text(json.dumps(marker | {"format": 2, "summaries": "otherwise"}))
    for attempt in (lambda: run(inline(), out=out), lambda: podfit.load_results(out)):
        with pytest.raises(podfit.InputError, match="format 2"):
            attempt()


def test_what_release_0_1_stored_still_opens(run, tmp_path):
    """The files in `stored` stand for those that users keep, so they are never written again."""
    stored = Path(shutil.copytree(Path(__file__).parent / "stored/0.1", tmp_path / "stored"))
    old = podfit.load_results(stored / "results")
    assert (old.swept, old.details("placements").height) == (["scale.web"], 14)
    shared = ("scenario", "scale.web", "placed", "wanted", "passed", "error")
    assert old.runs.select(shared).rows() == [("growth", 4, 5, 5, True, None), ("growth", 12, 9, 13, False, None)]
    again = run(stored / "growth.yaml", out=stored / "results").runs
    assert again.select(*shared, "inputs_hash").equals(old.runs.select(*shared, "inputs_hash"))


ROW = {"name": "n", "cpu": 4, "memory": "8Gi"}


def hash_of(keys):
    (planned,) = plan_runs(find_scenarios([{"nodes": ROW} | keys], []), {}, InputCache())
    return planned.inputs_hash[:16]


@pytest.mark.parametrize(
    ("keys", "stored"),
    [
        ({"question": "inspect", "hpa": "Max"}, "fb3e6466fde676ec"),
        (
            {"question": "place", "time-limit": 2.0, "what-if": {"cordon": "n", "requests": {"web": {"cpu": 0.5}}}},
            "c4010e17b7839454",
        ),
        ({"question": "explain", "pod": "web"}, "df585c1816d1a5b2"),
        ({"question": "size", "catalog": ROW, "zones": ["a", "b"]}, "e101f901007cb0a1"),
        ({"question": "headroom", "add": ROW}, "2a8feec4cb7b26bf"),
        ({"question": "drain", "node": "n"}, "5c76a342d8a62338"),
        ({"question": "largest-gang", "gpus": "8"}, "730274f34a9e29f3"),
        ({"question": "fragmentation", "sizes": [1, 0.5]}, "38364caac1fdce4f"),
        ({"question": "consolidate"}, "e522092979f80a89"),
        ({"question": "make-room", "by": "evicting"}, "58ad2a179f1bddb0"),
        ({"question": "simulate", "events": [{"at": 1.0, "delete": "n"}], "until": "1h"}, "0de8289426100050"),
    ],
)
def test_a_run_has_the_hash_that_release_0_1_gave_it(keys, stored):
    assert hash_of(keys) == stored


def test_files_and_folders_have_the_hash_that_release_0_1_gave_them_unless_some_are_passed_over(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "cluster").mkdir()
    (tmp_path / "cluster/nodes.csv").write_bytes(NODES.encode())
    keys = {"question": "place", "files": ["cluster", "cluster/nodes.csv"]}
    stored = "9cf64c35f479e497"
    assert hash_of(keys) == stored
    (tmp_path / "cluster/web.tar.gz").write_bytes(b"")
    assert hash_of(keys) != stored


@pytest.mark.parametrize("keys", [{"question": "place"}, {"question": "size", "catalog": ROW}])
def test_runs_that_may_be_judged_differently_have_different_hashes(keys):
    changes = [{}, {"policy": "optimal"}, {"assume": "no-workloads"}]
    assert len({hash_of(keys | change) for change in changes}) == len(changes)
    assert hash_of(keys | {"assume": []}) == hash_of(keys)


def test_a_path_may_start_at_the_home_folder(run, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    cluster_files(tmp_path / "cluster")
    (tmp_path / "catalog.csv").write_text("name,cpu,memory,price\nbig,8,8Gi,1\n")
    assert podfit.place("~/cluster").placed == 3
    assert podfit.size("~/cluster/web.yaml", "~/catalog.csv").cost == 1
    assert podfit.simulate("~/cluster").bound_pods == 3
    saved(tmp_path, "later", question="simulate", files="~/cluster")
    assert podfit.simulate("~/later.yaml").bound_pods == 3
    assert run("~/later.yaml", out="~/results").out == tmp_path / "results"
    assert podfit.load_results("~/results").runs["bound_pods"].to_list() == [3]


@pytest.mark.parametrize(("expected", "passed"), [(3, True), ({"min": 4}, False)])
def test_bound_in_a_simulations_scenario_is_the_pods_that_got_a_node(run, expected, passed):
    scenario = inline(question="simulate", expect={"bound": expected})
    assert run(scenario).runs["passed"].to_list() == [passed]
    assert (podfit.simulate(scenario).unmet == []) is passed


def test_a_simulation_that_release_0_1_stored_has_bound_pods(run):
    stored = Path(__file__).parent / "stored/0.1-simulate"
    old = podfit.load_results(stored / "results")
    assert run(stored / "waves.yaml").runs["passed"].to_list() == old.runs["passed"].to_list() == [True, False]
    assert old.runs.select("scale.web", "bound", "bound_pods").rows() == [(3, 3, 3), (12, 8, 8)]
    for figure in ("bound", "bound_pods"):
        assert list(old.plot("sweep", y=figure).lines[0].get_ydata()) == [3, 8]
