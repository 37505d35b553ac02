import csv
import json
import os
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest
import yaml

import podfit
from tests import builders as build
from tests.test_cli import run

OBJECTS = [build.node("123", gpu=2), build.pod("low", cpu=1), build.pod("no", fraction=0.5, priority=5)]


@pytest.fixture(scope="module")
def plan():
    return podfit.place(podfit.load(*OBJECTS))


@pytest.mark.parametrize(("name", "read"), [("plan.yaml", yaml.safe_load), ("plan.json", json.loads)])
def test_bindings_come_in_order(plan, tmp_path, name, read):
    plan.export(tmp_path / name)
    first, second = read((tmp_path / name).read_text())["items"]
    assert first == {
        "apiVersion": "v1",
        "kind": "Binding",
        "metadata": {"name": "no", "namespace": "default", "annotations": {"podfit/devices": "0"}},
        "target": {"apiVersion": "v1", "kind": "Node", "name": "123"},
    }
    assert second["metadata"] == {"name": "low", "namespace": "default"}


def test_exported_bindings_open_with_the_caveats(tmp_path):
    plan = podfit.place([build.node("n"), build.pod("p"), build.pod("old", node="gone\nkind: Secret")])
    plan.export(tmp_path / "plan.yaml")
    text = (tmp_path / "plan.yaml").read_text()
    assert text.startswith("# Caveat (")
    assert [each["kind"] for each in yaml.safe_load(text)["items"]] == ["Binding"]


def test_no_placements_are_an_empty_list(tmp_path):
    podfit.place(podfit.load(build.node("n"))).export(tmp_path / "plan.yaml")
    assert yaml.safe_load((tmp_path / "plan.yaml").read_text())["items"] == []


@pytest.mark.parametrize("table", ["placements", "tiers", "unplaced"])
def test_parquet_holds_the_frame(plan, tmp_path, table):
    plan.export(tmp_path / "t.parquet", table)
    assert pl.read_parquet(tmp_path / "t.parquet").equals(getattr(plan, table))


def test_a_name_is_no_formula_in_a_spreadsheet(tmp_path):
    podfit.place(podfit.load(build.node('=SUM(1,"2")'), build.pod("p"))).export(tmp_path / "plan.csv")
    with open(tmp_path / "plan.csv", newline="") as file:
        assert list(csv.reader(file)) == [["pod", "node"], ["default/p", '\'=SUM(1,"2")']]


def test_the_cases_of_a_drain_are_a_table_but_not_bindings(tmp_path):
    result = podfit.drain(podfit.load(*build.nodes("n", 2), build.deployment("web", 2)), each=build.HOST)
    for name in ("cases.csv", "cases.parquet"):
        result.export(tmp_path / name)
    assert pl.read_csv(tmp_path / "cases.csv")["survives"].to_list() == [True, True]
    with pytest.raises(podfit.InputError, match="one case only"):
        result.export(tmp_path / "moves.yaml")


def test_a_file_is_replaced_only_when_asked(plan, tmp_path):
    (path := tmp_path / "plan.csv").write_text("mine")
    with pytest.raises(podfit.InputError, match="exists"):
        plan.export(path)
    with pytest.raises(podfit.InputError, match="no table 'nodes'"):
        plan.export(path, "nodes", overwrite=True)
    with pytest.raises(podfit.InputError, match="podfit did not write it"):
        plan.export(path, overwrite=True)
    assert path.read_text() == "mine"
    path.write_text("")
    plan.export(path, overwrite=True)
    assert path.read_text().startswith("pod,node")
    assert list(tmp_path.iterdir()) == [path]


def write(answer, path):
    if path.suffix == ".html":
        answer.report(path)
    else:
        answer.export(path, overwrite=True)
    return path.read_bytes()


@pytest.fixture
def other_plan():
    return podfit.place(podfit.load(build.node("elsewhere"), build.pod("another", 1)))


@pytest.mark.parametrize("name", ["plan.yaml", "plan.YML", "plan.json", "plan.csv", "plan.parquet", "plan.html"])
def test_a_file_is_replaced_also_once_moved_but_not_once_edited(plan, other_plan, tmp_path, name):
    (tmp_path / "old").mkdir()
    first = write(plan, tmp_path / "old" / name)
    path = (tmp_path / "old").rename(tmp_path / "new") / name
    written = write(other_plan, path)
    assert written != first
    for mine in (written.replace(b"e", b"a", 1), written + b"mine,n\r\n", b"# Mine\n" + written, written[:-1]):
        path.write_bytes(mine)
        with pytest.raises(podfit.InputError, match="move or remove it, or choose another name"):
            write(plan, path)
        assert path.read_bytes() == mine
    assert os.listdir(path.parent) == [name]


@pytest.mark.parametrize("name", ["plan.yaml", "plan.json", "plan.csv", "plan.html"])
def test_a_file_whose_line_ends_git_has_converted_is_replaced(plan, other_plan, tmp_path, name):
    first = write(plan, path := tmp_path / name)
    path.write_bytes(first.replace(b"\r\n", b"\n") if name == "plan.csv" else first.replace(b"\n", b"\r\n"))
    assert path.read_bytes() != first
    assert write(other_plan, path) == write(other_plan, tmp_path / f"other-{name}")


def test_a_link_into_a_missing_folder_is_named_as_that(plan, tmp_path):
    (path := tmp_path / "plan.yaml").symlink_to("gone/plan.yaml")
    with pytest.raises(podfit.InputError, match="gone, and there is no such folder"):
        write(plan, path)


def without_home(monkeypatch, tmp_path, is_unknown=False):
    def unknown():
        raise RuntimeError("Could not determine home directory.")

    (tmp_path / "home").write_text("No folder can be made in a file.")
    monkeypatch.delenv("XDG_STATE_HOME")
    monkeypatch.setattr(Path, "home", unknown if is_unknown else lambda: tmp_path / "home")


@pytest.mark.parametrize("name", ["plan.yaml", "plan.json", "plan.html"])
def test_a_file_that_holds_its_checksum_needs_no_home_folder(plan, other_plan, tmp_path, monkeypatch, name):
    without_home(monkeypatch, tmp_path)
    assert write(plan, tmp_path / name) != write(other_plan, tmp_path / name)


@pytest.mark.parametrize("is_unknown", [False, True])
def test_with_no_home_folder_a_table_replaces_only_the_same_bytes(plan, other_plan, tmp_path, monkeypatch, is_unknown):
    without_home(monkeypatch, tmp_path, is_unknown)
    assert write(plan, tmp_path / "plan.csv") == write(plan, tmp_path / "plan.csv")
    with pytest.raises(podfit.InputError, match="XDG_STATE_HOME"):
        write(other_plan, tmp_path / "plan.csv")


@pytest.mark.parametrize(("option", "name"), [("--export", "a.csv"), ("--export", "a.yaml"), ("--report", "a.html")])
def test_a_command_refuses_before_it_reads_its_input(tmp_path, option, name):
    (path := tmp_path / name).write_text("pod,node\r\nmine,n\r\n")
    done = run("place", tmp_path / "no-such-input.json", option, path)
    assert (done.returncode, path.read_bytes()) == (2, b"pod,node\r\nmine,n\r\n")
    assert "podfit did not write it" in done.stderr


def test_a_snapshot_does_not_replace_a_manifest(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    (path := tmp_path / "cluster.json").write_text(text := json.dumps(build.as_list(OBJECTS)))
    with pytest.raises(podfit.InputError, match="podfit did not write it"):
        podfit.snapshot(path)
    assert path.read_text() == text


@pytest.mark.slow
@pytest.mark.parametrize("is_full", [True, False])
def test_a_full_disk_or_a_closed_pipe_gives_no_traceback_and_the_export_is_written(tmp_path, is_full):
    if is_full and not os.path.exists("/dev/full"):
        pytest.skip("no /dev/full")
    (tmp_path / "cluster.json").write_text(json.dumps(build.as_list(OBJECTS)))
    if is_full:
        output = os.open("/dev/full", os.O_WRONLY)
    else:
        reader, output = os.pipe()
        os.close(reader)
    command = [sys.executable, "-m", "podfit", "place", "cluster.json", "--export", "plan.csv"]
    done = subprocess.run(command, cwd=tmp_path, stdout=output, stderr=subprocess.PIPE, text=True)
    os.close(output)
    assert (done.returncode, done.stderr) == ((2, "Error: No space left on device\n") if is_full else (1, ""))
    assert (tmp_path / "plan.csv").read_text().startswith("pod,node")


@pytest.mark.slow
def test_closed_standard_streams_give_no_traceback():
    command = ["sh", "-c", '"$0" -m podfit inspect - <&- >&-', sys.executable]
    done = subprocess.run(command, stderr=subprocess.PIPE, text=True)
    assert (done.returncode, done.stderr) == (0, "")


def test_a_file_that_a_scenario_names_is_an_input_too(tmp_path):
    (pods := tmp_path / "pods.csv").write_text("name,cpu\nweb,1\n")
    (tmp_path / "day.yaml").write_text("question: simulate\nfiles: [pods.csv]\n")
    with pytest.raises(podfit.InputError, match="one of the inputs"):
        podfit.simulate(tmp_path / "day.yaml").export(pods, overwrite=True)
    assert pods.read_text() == "name,cpu\nweb,1\n"


@pytest.mark.parametrize(
    ("source", "target", "status"),
    [
        ("in/cluster.json", "plan.yaml", 0),
        ("in/cluster.json", "link.json", 2),
        ("-", "in/cluster.json", 2),
        ("in", "in/plan.csv", 2),
        ("in/cluster.json", "plan.xlsx", 2),
    ],
)
@pytest.mark.slow
def test_the_command_never_writes_over_its_input(tmp_path, source, target, status):
    (tmp_path / "in").mkdir()
    (dump := tmp_path / "in/cluster.json").write_text(text := json.dumps(build.as_list(OBJECTS)))
    (tmp_path / "link.json").symlink_to(dump)
    command = [sys.executable, "-m", "podfit", "place", source, "--export", target]
    with open(dump) as stdin:
        done = subprocess.run(command, cwd=tmp_path, stdin=stdin, capture_output=True, text=True)
    assert done.returncode == status, done.stderr
    assert dump.read_text() == text
    assert (tmp_path / "plan.yaml").exists() == (status == 0)


def test_an_applied_plan_holds_its_nodes_and_devices():
    cluster = podfit.load(build.node("n", gpu=2), build.deployment("web", 3, fraction=0.6))
    plan = podfit.place(cluster)
    after = plan.apply()
    bound = {pod.name: (pod.node, *pod.devices) for pod in after.snapshot.pods if pod.node}
    assert bound == {pod: (node, device) for pod, node, device, _ in plan.placements.rows()}
    assert (len(bound), podfit.place(after).wanted, podfit.place(cluster).wanted) == (2, 1, 3)
