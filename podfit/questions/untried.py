"""The answer of any question whose time limit is too short even to set its search up."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cache, wraps
from importlib import import_module
from typing import Any, NoReturn, ParamSpec, TypeVar, cast

from podfit.answer import Answer, Figure, Frame
from podfit.claims import Findings
from podfit.encoding.errors import InputError
from podfit.garbage_collection import rare_collections
from podfit.output.tables import Section, Table
from podfit.questions.registry import QUESTIONS
from podfit.searching import LimitTooShortError

P = ParamSpec("P")
A = TypeVar("A", bound=Answer)


def keeps_time_limit(question: Callable[P, A]) -> Callable[P, A]:
    """For a question that tells `searching` its `FixedWork`. If that alone overruns the limit, it is Unknown."""
    name = question.__name__.replace("_", "-")

    @wraps(question)
    def asked(*inputs: P.args, **options: P.kwargs) -> A:
        try:
            with rare_collections():
                return question(*inputs, **options)
        except LimitTooShortError as refusal:
            return cast(A, untried_answer(name, refusal.seconds_needed))

    return asked


def untried_answer(question: str, seconds_needed: int) -> Answer:
    """It is of the question's own answer class. Every figure is None, and every table is empty."""
    return _untried_class(question)(seconds_needed)


@cache
def _untried_class(question: str) -> type[_Untried]:
    declared = QUESTIONS[question]
    answer_class = getattr(import_module(declared.module), declared.answer_class)
    return type(answer_class.__name__, (_Untried, answer_class), {})


class _Untried(Answer):
    """Takes the place of all that an answer class would read from its search."""

    def __init__(self, seconds_needed: int) -> None:
        self._seconds_needed = seconds_needed
        declared = [each for owner in type(self).__mro__ for each in vars(owner).values()]
        vars(self).update({each.name: None for each in declared if isinstance(each, Figure)})
        Answer.__init__(self, Findings(shown=None))
        self.tables = {each.name: Table({}, []) for each in declared if isinstance(each, Frame)}

    def __reduce__(self) -> tuple[Any, ...]:
        return untried_answer, (self.question, self._seconds_needed)

    def _say_found(self) -> str:
        return (
            "the time limit is too short for a cluster of this size, so nothing was tried. "
            f"Give it {self._seconds_needed} seconds at the least."
        )

    def summary(self) -> Iterator[str | Section]:
        yield from ()

    def overview(self) -> None:
        return None

    @property
    def plots(self) -> list[str]:
        return []

    def _refuse(self, *_: object, **__: object) -> NoReturn:
        raise InputError(f"{self.question}: there is no plan. {self.verdict}")

    apply = runbook = export = exported_objects = plot = _refuse
