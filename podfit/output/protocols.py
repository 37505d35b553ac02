"""What pages, pictures and exports read of an answer, so that they depend on no question."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, ClassVar, Protocol

from podfit.output.overview import Overview
from podfit.output.tables import Section, Table


class AnswerData(Protocol):
    """The figures and tables that `--json` prints. What an answer withholds is None in them."""

    question: ClassVar[str]

    @property
    def tables(self) -> Mapping[str, Table]: ...

    def figures(self) -> dict[str, Any]: ...


class AnswerText(AnswerData, Protocol):
    """An answer's figures and tables, with the words that go with them."""

    warnings: list[str]

    @property
    def verdict(self) -> str: ...

    @property
    def proved_yes(self) -> bool: ...

    @property
    def plots(self) -> list[str]: ...

    def summary(self) -> Iterator[str | Section]: ...

    def overview(self) -> Overview | None: ...

    def caveat_sentences(self) -> list[str]: ...

    def defaults_sentence(self) -> str: ...
