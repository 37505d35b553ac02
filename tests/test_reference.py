"""The API reference and the package's type stub are current, and the reference leaves nothing out."""

import re

import pytest

import podfit
from podfit.questions.registry import QUESTIONS
from tests.plots import results
from tools.generate import GENERATED, ROOT

PAGE = (ROOT / "docs/api.md").read_text(encoding="utf-8")


def section(name):
    return PAGE.split(f"\n### `{name}`\n")[1].split("\n##")[0]


@pytest.mark.parametrize("path", GENERATED)
def test_a_generated_file_is_current(path):
    assert (ROOT / path).read_text(encoding="utf-8") == GENERATED[path](), "run `python -m tools.generate`"


@pytest.mark.parametrize("name", podfit.__all__)
def test_a_public_name_and_all_its_parameters_and_members_are_described(name):
    prose = [line for line in section(name).splitlines() if line and not line.startswith(("|", "`podfit."))]
    assert prose
    assert [line for line in section(name).splitlines() if line.endswith("|  |")] == []


@pytest.mark.parametrize("question", sorted(results.QUESTIONS.keys() - {"matrices", "run"}))
def test_every_key_and_column_of_an_answer_is_in_the_reference(question):
    answer = results.answer(question)
    text = section(QUESTIONS[question].answer_class) + section("Answer")
    # A plot may have the name of a table, and stands after it.
    rows = dict(reversed(re.findall(r"^\| `(\w+)` \| (.*) \|$", text, re.MULTILINE)))
    assert [key for key in answer.to_dict() if key not in rows] == []
    columns = [(name, column) for name, table in answer.tables.items() for column in table.columns]
    assert [(name, column) for name, column in columns if f"`{column}`" not in rows[name]] == []
