import io
import os

import pytest

from podfit.solver.budget import Budget

CPU_LIMIT = "/sys/fs/cgroup/cpu.max"


@pytest.mark.parametrize(
    ("allowed", "limit", "workers"),
    [(64, "max 100000", 8), (3, "max 100000", 3), (64, "200000 100000", 2), (64, "50000 100000", 1)],
)
def test_the_solvers_threads_heed_affinity_and_a_containers_cpu_limit(monkeypatch, allowed, limit, workers):
    real_open = open
    real_exists = os.path.exists
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(allowed)), raising=False)
    monkeypatch.setattr(os.path, "exists", lambda path: path == CPU_LIMIT or real_exists(path))
    monkeypatch.setattr(
        "builtins.open",
        lambda path, *rest, **options: io.StringIO(limit) if path == CPU_LIMIT else real_open(path, *rest, **options),
    )
    assert Budget(1).workers == workers
