"""Import a declared question when it is asked, so that a command loads no other."""

from __future__ import annotations

from collections.abc import Callable
from importlib import import_module

from podfit.answer import Answer
from podfit.questions.registry import Question


def function_of(question: Question) -> Callable[..., Answer]:
    """The Python function that answers the question."""
    function: Callable[..., Answer] = getattr(import_module(question.module), question.function_name)
    return function
