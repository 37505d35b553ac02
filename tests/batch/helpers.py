import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import yaml

from podfit.batch.questions import QUESTION_KEYS
from podfit.questions.in_scenarios import ask, load_cluster, on_disk
from podfit.questions.loading import function_of
from podfit.questions.registry import SCENARIO_QUESTIONS
from podfit.scenarios.files.scenario import read_scenario
from tests import builders as b

NODES = "name,count,cpu,memory\nn,2,4,8Gi\n"
PLACE = {"question": "place", "files": ["nodes.csv", "web.yaml"], "deterministic": True}
"""Eight pods of web fit."""


def cluster_files(folder):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "nodes.csv").write_text(NODES)
    (folder / "web.yaml").write_text(yaml.safe_dump(b.deployment("web", 3, cpu=1)))
    return folder


def saved(folder, name, /, **keys):
    path = folder / f"{name}.yaml"
    path.write_text(yaml.safe_dump(PLACE | keys, sort_keys=False))
    return path


def inline(**keys):
    return PLACE | {"files": [*b.nodes("n", 2), b.deployment("web", 3, cpu=1)]} | keys


def answers(source, base="."):
    """The result of each run of a scenario, in this process."""
    scenario = read_scenario(source, QUESTION_KEYS)
    every = [on_disk(scenario.inputs(values), base) for values in scenario.combinations()]
    function = function_of(SCENARIO_QUESTIONS[scenario.question])
    return [ask(function, inputs, load_cluster(inputs.reading)) for inputs in every]


def command(*arguments):
    return [sys.executable, "-m", "podfit", "run", *map(str, arguments)]


def finished(*arguments, **options):
    return subprocess.run(command(*arguments), capture_output=True, text=True, timeout=300, **options)


def stored_runs(out):
    return sorted(os.listdir(out / "runs")) if (out / "runs").exists() else []


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def children_of(pid):
    return [int(each) for path in Path(f"/proc/{pid}/task").glob("*/children") for each in path.read_text().split()]


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False


class Fatal:
    """An input that kills the worker that opens it, as running out of memory would."""

    def __reduce__(self):
        return signal.raise_signal, (int(signal.SIGKILL),)
