"""Each case asks about the pod named `p`. With `-m kube` the real scheduler must give the same answers."""

import pytest

import podfit
from tests.kube import conformance, trace
from tests.kube.conftest import plane  # noqa: F401
from tests.oracle import World


@pytest.fixture(params=["podfit", pytest.param("kube-scheduler", marks=pytest.mark.kube)])
def ranking(request):
    def by_podfit(objects):
        return conformance.ranking(podfit.load(*objects), "default/p")

    def by_scheduler(objects):
        attempts = trace(request.getfixturevalue("plane"), list(objects))
        return (attempts[0]["feasible"], attempts[0]["scores"]) if attempts else ([], {})

    return by_podfit if request.param == "podfit" else by_scheduler


@pytest.fixture
def feasible(ranking):
    """Objects -> the names of the feasible nodes, each one letter, as a sorted string."""

    def ask(*objects):
        nodes, _ = ranking(objects)
        assert nodes == World(objects).feasible("default/p")
        return "".join(nodes)

    return ask


@pytest.fixture
def scores(ranking):
    """A plugin and objects -> its weighted score for each feasible node, in order of name."""

    def ask(plugin, *objects):
        nodes, by_plugin = ranking(objects)
        return by_plugin.get(plugin, [0] * len(nodes))

    return ask
