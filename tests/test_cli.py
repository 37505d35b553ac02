"""The command line, as a process."""

import json
import random
import signal
import subprocess
import sys

import pytest

from benchmarks import cases
from tests.builders import as_list, node, nodes, pod, pods

PODFIT = [sys.executable, "-m", "podfit"]


def run(*arguments, given=None):
    text = given if isinstance(given, str | None) else json.dumps(as_list(given))
    return subprocess.run([*PODFIT, *map(str, arguments)], input=text, capture_output=True, text=True, timeout=120)


def test_json_is_one_object_and_a_no_is_still_an_answer():
    done = run("place", "-", "--json", given=[node("n", 1), *pods("p", 2, 1)])
    answer = json.loads(done.stdout)
    assert (done.returncode, answer["fits"], answer["status"], answer["kube_scheduler"]) == (
        0,
        False,
        "optimal",
        {"placed": 1},
    )
    assert answer["placements"] == [{"pod": "default/p-0", "node": "n"}]


@pytest.mark.parametrize(("cpu", "status"), [(1, 0), (5, 1)])
def test_check_fails_unless_the_answer_is_a_proved_yes(cpu, status):
    assert run("place", "-", "--check", given=[node("n"), pod("p", cpu)]).returncode == status


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (json.dumps(pod("web", "2 cores")), ["web", "requests.cpu", "2 cores"]),
        (json.dumps(pod("web", -1)), ["web", "requests.cpu", "negative"]),
        (json.dumps(as_list([node("twin", 1), node("twin", 2)])), ["twin"]),
        (json.dumps(pod("web", 1))[:-20], ["truncated"]),
    ],
)
def test_bad_input_exits_2_and_names_the_place(tmp_path, content, words):
    (tmp_path / "bad.json").write_text(content)
    done = run("place", tmp_path / "bad.json")
    assert (done.returncode, done.stdout) == (2, "")
    assert all(word in done.stderr for word in ["bad.json", *words])
    assert "Traceback" not in done.stderr


def test_a_deterministic_budget_gives_the_same_bytes_in_every_process():
    given = cases.make("services", nodes=24)
    first, second = (run("place", "-", "--json", "--deterministic", "--time-limit", 1, given=given) for _ in range(2))
    assert first.stdout == second.stdout != ""


def test_ctrl_c_prints_the_best_plan_so_far(tmp_path):
    """Packing in ten dimensions leaves a gap that no search closes."""
    rng, names = random.Random(0), [f"example.com/r{number}" for number in range(10)]
    hosts = nodes("n", 60, resources=dict.fromkeys(names, 1000))
    waiting = [pod(f"p{index}", resources={name: rng.randint(1, 200) for name in names}) for index in range(700)]
    (tmp_path / "case.json").write_text(json.dumps(as_list([*hosts, *waiting])))
    command = [*PODFIT, "place", tmp_path / "case.json", "--json", "--time-limit", "300"]
    with (
        (tmp_path / "answer.json").open("w") as output,
        subprocess.Popen(command, stdout=output, stderr=subprocess.PIPE, text=True) as process,
    ):
        assert "of 300 s" in process.stderr.readline()
        process.send_signal(signal.SIGINT)
        assert process.wait() == 0
    answer = json.loads((tmp_path / "answer.json").read_text())
    assert answer["placements"]
    assert any("interrupted" in each for each in answer["warnings"])


def test_help_loads_no_numerical_library():
    heavy = {"numpy", "polars", "ortools", "scipy", "matplotlib"}
    probe = f"import sys, podfit.cli; print(sorted({heavy} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", probe], capture_output=True, text=True, check=True).stdout == "[]\n"


def test_a_name_that_the_terminal_cannot_show_is_escaped(monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    done = run("place", "-", given=[node("n"), pod("zoë", 9)])
    assert (done.returncode, "zo\\xeb" in done.stdout) == (0, True)
