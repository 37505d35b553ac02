"""The command line, as a process."""

import json
import random
import signal
import subprocess
import sys
from collections.abc import Iterable, Mapping
from datetime import timedelta
from typing import Literal

import click
import numpy as np
import pytest
from click.testing import CliRunner

from benchmarks import cases
from podfit.cli import commands
from podfit.cli.asking import QuestionCommand
from podfit.cli.options import options_for
from podfit.questions.registry import QUESTIONS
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


@pytest.mark.slow
def test_a_deterministic_budget_gives_the_same_bytes_in_every_process():
    given = cases.make("services", nodes=24)
    first, second = (run("place", "-", "--json", "--deterministic", "--time-limit", 1, given=given) for _ in range(2))
    assert first.stdout == second.stdout != ""


@pytest.mark.slow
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
    probe = (
        "import sys; from podfit.cli import commands; commands(['--help'], standalone_mode=False);"
        f"print(sorted({heavy} & set(sys.modules)))"
    )
    done = subprocess.run([sys.executable, "-c", probe], capture_output=True, text=True, check=True)
    assert done.stdout.endswith("\n[]\n")


def test_a_name_that_the_terminal_cannot_show_is_escaped(monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    done = run("place", "-", given=[node("n"), pod("zoë", 9)])
    assert (done.returncode, "zo\\xeb" in done.stdout) == (0, True)


def command_line(*words):
    return CliRunner().invoke(commands, list(map(str, words)), catch_exceptions=False)


CLUSTER = "--nodes --pods --example --namespace --hpa --surge --training-gangs --no-training-gangs "
CLUSTER += "--release-terminating --zones "
SEARCH = CLUSTER + "--time-limit --seed --deterministic "
FLAGS_OF_0_1 = {
    "inspect": CLUSTER,
    "place": SEARCH + "--policy --maximize --prefer --fixes --no-fixes",
    "explain": CLUSTER + "--pod",
    "size": SEARCH + "--catalog --max-utilisation --survive --kube --no-kube",
    "headroom": SEARCH + "--add",
    "drain": SEARCH + "--node --each",
    "rollout": SEARCH + "--apply --fixes --no-fixes",
    "upgrade": SEARCH + "--selector --catalog --max-surge",
    "largest-gang": SEARCH + "--add --gpus --level",
    "fragmentation": SEARCH + "--sizes --cpu-per-gpu --memory-per-gpu --level",
    "consolidate": SEARCH + "--catalog",
    "make-room": SEARCH + "--by --policy",
    "snapshot": "--out --context",
    "simulate": "--until --policy --queue --scoring --preemption --no-preemption --seed --cycle-limit --time-limit",
    "run": "--out --jobs --dask --threads --time-limit --seed --deterministic",
}


@pytest.mark.parametrize("name", FLAGS_OF_0_1)
def test_every_flag_of_0_1_is_still_there(name):
    flags = {flag for each in QuestionCommand(QUESTIONS[name]).params for flag in (*each.opts, *each.secondary_opts)}
    assert {*FLAGS_OF_0_1[name].split(), "--json", "--check", "--export", "--table", "--report"} <= flags


@pytest.mark.parametrize("name", [name for name, question in QUESTIONS.items() if question.is_command])
def test_every_option_is_described(name):
    options = [each for each in QuestionCommand(QUESTIONS[name]).params if isinstance(each, click.Option)]
    assert [each.name for each in options if not each.help] == []
    assert QUESTIONS[name].sentence in command_line("--help").stdout


def test_a_parameter_of_a_function_is_an_option():
    def question(
        limit: float | np.floating | timedelta = 2.5,
        count: int | np.integer | None = None,
        as_: Literal["drain", "outage"] = "drain",
        accept: str | Iterable[str] = (),
        careful: bool = True,
        members: Mapping[str, str] | None = None,
    ):
        """Ask.

        Parameters
        ----------
        limit, count
            Goes with `careful`.
        """

    command = click.Command("ask", params=options_for(question))
    words = ["--limit", "3", "--count", "4", "--as", "outage", "--accept", "a", "--accept", "b", "--no-careful"]
    context = command.make_context("ask", words)
    assert context.params == {"limit": 3.0, "count": 4, "as_": "outage", "accept": ("a", "b"), "careful": False}
    assert "--limit NUMBER Goes with --careful. [default: 2.5]" in " ".join(command.get_help(context).split())


def test_a_command_loads_no_other_question():
    probe = (
        "import sys; from podfit.cli import commands;"
        "commands(['inspect', '--example', 'shop'], standalone_mode=False);"
        "print('podfit.questions.inspect' in sys.modules, 'podfit.questions.size.question' in sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", probe], capture_output=True, text=True, check=True)
    assert done.stdout.endswith("True False\n")
