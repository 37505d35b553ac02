"""What the documents say of the bundled clusters."""

import podfit
from podfit.scenarios.bundled import example_names
from tests.test_cli import run


def test_gpu_lab_is_proved_optimal_and_ahead_of_kube_scheduler():
    plan = podfit.place(podfit.load(podfit.example("gpu-lab")), deterministic=True)
    assert (plan.placed, plan.wanted, plan.status, plan.warnings) == (76, 78, "optimal", [])
    assert plan.kube_placed < plan.placed


def test_each_cluster_is_listed_and_loads_without_a_warning():
    listed = run("examples").stdout
    for name in example_names():
        assert name in listed
        assert podfit.inspect(podfit.load(podfit.example(name))).warnings == []
