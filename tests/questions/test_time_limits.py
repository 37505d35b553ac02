"""A question keeps its limit though some of its work cannot be cut short."""

import json
import pickle

import pytest

import podfit
from podfit import searching
from podfit.arguments import search_options
from podfit.questions.registry import QUESTIONS
from tests import builders as build
from tests.builders import HOST
from tests.moves.helpers import running
from tests.questions.asking import SEARCHES

CLUSTER = podfit.load(build.nodes("n", 4, cpu=8, gpu=2), running("db", ["n-0"], 1), build.deployment("web", 2, cpu=1))
ASKED = SEARCHES | {
    "room-to-grow": podfit.headroom,
    "largest-gang": lambda cluster, **options: podfit.largest_gang(cluster, gpus=1, level=HOST, **options),
}


@pytest.fixture
def as_if_large(monkeypatch):
    monkeypatch.setattr(searching, "_encoding_seconds", lambda _: 2.0)


@pytest.mark.parametrize("ask", ASKED.values(), ids=ASKED)
def test_a_limit_below_the_fixed_work_gives_an_unknown_with_the_usual_keys(ask, as_if_large, tmp_path):
    whole = ask(CLUSTER, time_limit=0.5, deterministic=True)
    assert whole.proved_yes
    answer = pickle.loads(pickle.dumps(ask(CLUSTER, time_limit=0.5)))
    assert isinstance(answer, getattr(podfit, QUESTIONS[whole.question].answer_class))
    assert (answer.conclusion, answer.value, answer.bound, answer.exit_status(check=True)) == (None, None, None, 1)
    assert str(answer).startswith("Unknown: the time limit is too short")
    assert json.loads(json.dumps(answer.to_dict())).keys() == whole.to_dict().keys()
    assert all(getattr(answer, name).is_empty() and table.as_parquet() for name, table in answer.tables.items())
    answer.report(tmp_path / "report.html")
    assert "too short" in (tmp_path / "report.html").read_text()
    for use in (answer.apply, answer.plot, lambda: answer.export(tmp_path / "plan.yaml")):
        with pytest.raises(podfit.InputError, match="there is no plan"):
            use()


def test_the_limit_that_an_unknown_names_is_accepted(as_if_large):
    seconds = podfit.place(CLUSTER, time_limit=1).verdict.partition("Give it ")[2].split()[0]
    assert podfit.place(CLUSTER, time_limit=int(seconds)).proved_yes


def test_a_bad_option_is_reported_however_short_the_limit(as_if_large):
    with pytest.raises(podfit.InputError, match="selector"):
        podfit.upgrade(CLUSTER, selector="pool=none", time_limit=0.5)


@pytest.mark.parametrize(("late", "seconds"), [(0.3, 100), (10, 80.8)])
def test_the_search_ends_in_time_for_the_work_that_follows_it(as_if_large, late, seconds):
    fixed_work = searching.FixedWork(CLUSTER.snapshot, least=10, late=late)
    with searching.searching(search_options(100, 0, False), fixed_work) as budget:
        assert budget.used + budget.left == pytest.approx(seconds, abs=0.1)
