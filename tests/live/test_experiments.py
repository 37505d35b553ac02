import pytest

from tests.live import experiments

pytestmark = pytest.mark.kube

SEEDS = {
    "drain": (0, 2, 3),
    "outage": (0, 1, 2),
    "deleted": (0,),
    "rollout": (0, 1, 2),
    "fleet": (4,),
    "steered": (0,),
    "fleet-zone": (0,),
}


@pytest.mark.parametrize("kind", SEEDS)
def test_answers_come_true(cluster, tmp_path, kind):
    """The scheduler's own ties differ from run to run, and with them the answers. None may be false."""
    comparisons = {seed: experiments.run(cluster, kind, seed, tmp_path) for seed in SEEDS[kind]}
    assert {seed: str(each) for seed, each in comparisons.items() if each.verdict.startswith("false")} == {}
    assert any(each.predicted is not None for each in comparisons.values())


@pytest.mark.parametrize(("kind", "first"), [("consolidate", 1), ("upgrade", 6), ("make-room", 1)])
def test_an_exported_script_keeps_its_promise(cluster, tmp_path, kind, first):
    """Of the first seed whose layout, in this run, has a plan."""
    comparisons = (experiments.run(cluster, kind, seed, tmp_path) for seed in range(first, first + 4))
    comparison = next(each for each in comparisons if not each.lacks_script)
    assert comparison.verdict == "yes", str(comparison)
