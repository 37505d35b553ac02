"""The keys of every question that a scenario can ask."""

import json
from functools import partial

from podfit.questions.loading import function_of
from podfit.questions.registry import SCENARIO_QUESTIONS
from podfit.questions.scenario_keys import question_keys
from podfit.scenarios.files.scenario import QuestionKeys, Questions
from podfit.scenarios.files.schema import scenario_schema


def _load_keys(name: str) -> QuestionKeys:
    return question_keys(name, function_of(SCENARIO_QUESTIONS[name]))


QUESTION_KEYS: Questions = {name: partial(_load_keys, name) for name in SCENARIO_QUESTIONS}


def schema_text() -> str:
    """What `scenario.schema.json` holds."""
    return json.dumps(scenario_schema(QUESTION_KEYS), indent=1) + "\n"
