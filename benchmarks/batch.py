"""200 small scenarios, serially, in parallel and on Dask: `python -m benchmarks.batch`.

Each is a file with a cluster of its own, of 6 to 12 nodes and about 45 pods. A fifth each ask place (under both
policies), size, headroom, drain and simulate. Times are those of the whole command, under the deterministic budget.
"""

import argparse
import json
import random
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from pathlib import Path

import yaml

CATALOG = "name,cpu,memory,price\nsmall,4,16Gi,0.2\nlarge,16,64Gi,0.76\nmemory,8,64Gi,0.5\n"
BUDGET = ("--deterministic",)
QUESTIONS = (
    {"question": "place"},
    {"question": "size", "catalog": "catalog.csv", "what-if": {"demand": 2}},
    {"question": "headroom", "add": {"name": "extra", "cpu": 1, "memory": "2Gi"}},
    {"question": "drain", "node": "node-0"},
    {"question": "simulate", "events": [{"at": 60, "delete": "Node/node-0"}], "until": 600},
)


def write_scenarios(folder, count):
    (folder / "catalog.csv").write_text(CATALOG)
    for number in range(count):
        draw = random.Random(number)
        nodes = {"name": "node", "count": draw.randint(6, 12), "cpu": 8, "memory": "32Gi"}
        pods = [
            {
                "name": f"app{each}",
                "replicas": draw.randint(3, 12),
                "cpu": draw.choice(["250m", "500m", 1, 2]),
                "memory": f"{draw.choice([1, 2, 4, 8])}Gi",
            }
            for each in range(6)
        ]
        keys = QUESTIONS[number % len(QUESTIONS)] | ({"policy": "kube"} if number % 10 == 0 else {})
        (folder / f"{number:03}.yaml").write_text(yaml.safe_dump(keys | {"nodes": nodes, "pods": pods}))


@contextmanager
def dask_cluster():
    """A scheduler on loopback and two workers, all in an empty folder: its address, its process, and theirs."""
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:

        def start(*arguments):
            common = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")
            command = [sys.executable, "-m", "dask", *arguments, *common]
            process = stack.enter_context(subprocess.Popen(command, cwd=folder, stderr=subprocess.DEVNULL))
            stack.callback(process.kill)
            return process

        file = Path(folder, "scheduler.json")
        scheduler = start("scheduler", "--port", "0", "--scheduler-file", str(file))
        while not (file.exists() and file.read_text().rstrip().endswith("}")):
            assert scheduler.poll() is None, "the Dask scheduler did not start"
            time.sleep(0.1)
        address = json.loads(file.read_text())["address"]
        workers = [
            start("worker", address, "--nthreads", "1", "--no-nanny", "--local-directory", ".") for _ in range(2)
        ]
        from distributed import Client

        with Client(address, set_as_default=False) as client:
            client.wait_for_workers(2, timeout=120)
        yield address, scheduler, workers


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="?", help="not used: the scenarios are made up")
    parser.add_argument("--count", type=int, default=200)
    count = parser.parse_args().count
    with tempfile.TemporaryDirectory() as name:
        (scenarios := Path(name, "scenarios")).mkdir()
        write_scenarios(scenarios, count)
        print(f"{'how':16}{'runs':>6}{'seconds':>9}  same files as serially")

        def files(out):
            """All but run.json, which holds the time that the run took."""
            paths = [*out.rglob("*.parquet"), *out.rglob("answer.json")]
            return {path.relative_to(out): path.read_bytes() for path in paths}

        def measure(how, folder, *options):
            out, started = Path(name, folder), time.perf_counter()
            command = [sys.executable, "-m", "podfit", "run", scenarios, "--out", out, *BUDGET, *options]
            done = subprocess.run(command, capture_output=True, text=True)
            seconds, same = time.perf_counter() - started, files(out) == files(Path(name, "serial"))
            print(f"{how:16}{count:6}{seconds:9.1f}  {'yes' if same else 'NO'}", flush=True)
            if done.returncode or not same:
                sys.exit(done.stdout + done.stderr)

        measure("serially", "serial", "--jobs", "1")
        measure("two processes", "parallel", "--jobs", "2")
        measure("resumed", "parallel")
        if find_spec("distributed"):
            with dask_cluster() as (address, *_):
                measure("Dask, 2 workers", "dask", "--dask", address)


if __name__ == "__main__":
    main()
