"""The one type of answer: a verdict, figures, tables, caveats, defaults and warnings."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, Self, TypeVar, final, overload

import numpy as np

from podfit.claims import Claims, Findings
from podfit.encoding.caveats import listing, merged
from podfit.encoding.default_kinds import DEFAULT_KINDS
from podfit.output.bindings import bindings
from podfit.output.export import export
from podfit.output.markup import for_notebook
from podfit.output.overview import Overview
from podfit.output.report import write_report
from podfit.output.tables import Section, Table
from podfit.output.text import as_text
from podfit.plots.catalogue import Plottable
from podfit.scenarios.formats.documents import user_path

if TYPE_CHECKING:
    import polars as pl

T = TypeVar("T")
_CAVEATS_IN_VERDICT = 3
_HIDDEN = {"demand": "demand", "rule": "a rule", "capacity": "capacity"}


class _Described:
    """An attribute of an answer, with a description that `help` shows."""

    def __init__(self, description: str = "") -> None:
        self.__doc__ = description

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name


class Figure(_Described, Generic[T]):
    """A single value of an answer: an attribute, and the JSON key of the same name."""

    @overload
    def __get__(self, answer: None, owner: type) -> Self: ...

    @overload
    def __get__(self, answer: Answer, owner: type) -> T: ...

    def __get__(self, answer: Answer | None, owner: type) -> Any:
        return self if answer is None else vars(answer)[self.name]

    def __set__(self, answer: Answer, value: T) -> None:
        # A numpy scalar cannot be written as JSON, and its truth is not `True`.
        vars(answer)[self.name] = value.item() if isinstance(value, np.generic) else value


class YesOrNo(Figure[bool | None]):
    """A yes or a no. It is set to what the search showed, and reads None if a caveat could overturn that."""

    def __set__(self, answer: Answer, value: bool | None) -> None:
        super().__set__(answer, answer._claims.proved(value))


class Bound(Figure[T | None]):
    """A limit on what any plan could do. It reads None if a caveat may hide capacity."""

    def __set__(self, answer: Answer, value: T | None) -> None:
        super().__set__(answer, answer._claims.bound(value))


class Frame(_Described):
    """A table of an answer: a polars frame as an attribute, and a list of rows under the JSON key of the same name."""

    @overload
    def __get__(self, answer: None, owner: type) -> Self: ...

    @overload
    def __get__(self, answer: Answer, owner: type) -> pl.DataFrame: ...

    def __get__(self, answer: Answer | None, owner: type) -> Any:
        return self if answer is None else answer.tables[self.name].frame

    def __set__(self, answer: Answer, table: Table) -> None:
        answer.tables[self.name] = table


class Answer(Plottable, ABC):
    """What every question returns. Print it for the verdict and a summary.

    A question says what its search showed, as `Findings`. The answer fetches the caveats that bear on that, and
    decides what is proved: a caveat that may hide demand or a rule forbids a yes, and one that may hide capacity
    forbids a no and any bound.
    """

    conclusion = YesOrNo("True for a proved yes, which `--check` asks for; False for a proved no; None for unknown.")
    value = Figure[float | None]("The main figure of the best plan found, such as its cost; None if there is none.")
    bound = Bound[float]("No plan has a better `value`. None if no bound is proved.")
    status = Figure[str | None](
        '"optimal" when the plan is proved the best and every caveat is assumed, else "feasible"; None with no plan.'
    )
    kube_scheduler = Figure[Mapping[str, Any] | None](
        "What the cluster's own scheduler would do. An entry is None if the search ended before that was known."
    )
    caveats = Frame(
        "`id`, `hides` (demand, rule or capacity), `message`, `assumed`: input that bears on this answer, and that "
        "was not modelled or not supplied. `assume=[id]` accepts one."
    )
    defaults = Frame(
        "`id`, `message`: settings that bear on this answer, and that are taken at their defaults since the input "
        "does not show them. They forbid nothing, and each message says how to state its setting."
    )
    seconds = Figure[float]("The search's time or, if it was deterministic, its counted work.")
    warnings = Figure[list[str]]("A sentence for each remark that cannot change the verdict.")

    export_target: Path | None = None
    """What the command's `--export` writes, so that the next steps do not ask for it again."""

    def __init__(self, findings: Findings) -> None:
        self._claims = Claims(findings.scopes, findings.assumed, findings.shown)
        self._defaults = merged(each for scope in findings.scopes for each in scope.defaults())
        self._shown = findings.shown
        self._validators = dict.fromkeys(name for scope in findings.scopes for name in scope.validators_to_pass())
        self._proved_best = bool(self._claims.bound(findings.optimal))
        self.conclusion = findings.shown
        self.value = findings.value
        self.bound = findings.bound
        self.status = self._claims.status(findings.optimal)
        self.kube_scheduler = findings.kube_scheduler
        self.seconds = round(findings.seconds, 3)
        self.tables = {}
        self.warnings = []

    @property
    def tables(self) -> dict[str, Table]:
        """Every table by name, as plain columns. `caveats` and `defaults` are the last."""
        return self._tables

    @tables.setter
    def tables(self, tables: Mapping[str, Table]) -> None:
        rows = [(each.id, each.hides, each.message, each.id in self._claims.assumed) for each in self._claims.caveats]
        schema = {"id": str, "hides": str, "message": str, "assumed": bool}
        defaults = Table.of_rows({"id": str, "message": str}, [(each.id, each.message) for each in self._defaults])
        self._tables = {**tables, "caveats": Table.of_rows(schema, rows), "defaults": defaults}

    @abstractmethod
    def _say_found(self) -> str:
        """What the search found, claiming neither yes nor no. It follows "Unknown: " and ends with a full stop."""

    def _say_yes(self) -> str:
        """The verdict for a proved yes."""
        return self._found_as_sentence()

    def _say_no(self) -> str:
        """The verdict for a proved no."""
        return self._found_as_sentence()

    def _found_as_sentence(self) -> str:
        found = self._say_found()
        return found[:1].upper() + found[1:]

    @abstractmethod
    def summary(self) -> Iterator[str | Section]:
        """What is shown between the verdict and the caveats: sentences and tables."""

    def overview(self) -> Overview | None:
        """What a report opens with, before the verdict; None for most questions."""
        return None

    @property
    @final
    def verdict(self) -> str:
        """The answer in words. It opens with "Unknown" unless a yes or a no is proved."""
        if self.conclusion is None:
            sentences = [f"Unknown: {self._say_found()}", *self._obstacles()]
        else:
            sentences = [self._say_yes() if self.conclusion else self._say_no()]
        if self.conclusion and self._validators:
            sentences.append(f"That holds if what is new passes {listing(self._validators)}.")
        if self.conclusion is False and self._claims.against_yes:
            # A no often comes with what would work in its place, such as "with each pod bound as planned".
            ids = ", ".join(dict.fromkeys(each.id for each in self._claims.against_yes))
            sentences.append(f"It may be worse, as not all of the input is modelled or supplied: {ids}.")
        if assumed := dict.fromkeys(each.id for each in self._claims.caveats if each.id in self._claims.assumed):
            sentences.append(f"Assumed not to matter: {', '.join(assumed)}.")
        return " ".join(sentences)

    def _obstacles(self) -> Iterator[str]:
        """The sentences that say which caveats keep the search's yes or no from being claimed, and what to do."""
        caveats = self._claims.against(self._shown)
        if not caveats:
            return
        if all(each.id == "few-trials" for each in caveats):
            yield f"{caveats[0].message} Raise the time limit, or accept the risk with --assume few-trials."
            return
        yield "But not all of the input is modelled or supplied."
        yield from (each.message for each in caveats[:_CAVEATS_IN_VERDICT])
        options = " ".join(dict.fromkeys(f"--assume {each.id}" for each in caveats))
        yield f"Complete or correct the input, or accept the risk with {options}."

    @property
    @final
    def proved_yes(self) -> bool:
        """What `--check` asks for."""
        return self.conclusion is True

    def __bool__(self) -> bool:
        """True for a proved yes and False for a proved no. An unknown is neither, and raises ValueError."""
        if self.conclusion is None:
            raise ValueError(
                f"This answer is neither a yes nor a no; test `.proved_yes` or `.conclusion`. {self.verdict}"
            )
        return self.conclusion

    def _open_caveat_ids(self) -> list[str]:
        return list(dict.fromkeys(row["id"] for row in self.tables["caveats"].rows() if not row["assumed"]))

    def caveat_sentences(self) -> list[str]:
        """A line for each caveat, with its id and whether it was assumed."""
        return [
            f"{'Assumed' if row['assumed'] else 'Caveat'} ({row['id']}, may hide {_HIDDEN[row['hides']]}): "
            f"{row['message']}"
            for row in self.tables["caveats"].rows()
        ]

    def defaults_sentence(self) -> str:
        """One line that says what the `defaults` take for granted; empty if there are none."""
        gists = "; ".join(DEFAULT_KINDS[each.id].gist for each in self._defaults)
        return f"Taken for granted, as the input does not say: {gists}." if gists else ""

    def figures(self) -> dict[str, Any]:
        """All that `to_dict` has apart from the verdict, the tables, the warnings and the time."""
        declared = (each for owner in type(self).__mro__ for each in vars(owner).values() if isinstance(each, Figure))
        return {each.name: getattr(self, each.name) for each in declared if each.name not in ("seconds", "warnings")}

    def exit_status(self, check: bool) -> int:
        """That of its command, with or without `--check`."""
        return int(check and not self.proved_yes)

    def to_dict(self) -> dict[str, Any]:
        """The object that `--json` prints."""
        rows = {name: table.rows() for name, table in self.tables.items()}
        return {"verdict": self.verdict, **self.figures(), "seconds": self.seconds, **rows, "warnings": self.warnings}

    def export(self, path: str | PathLike[str], table: str | None = None, *, overwrite: bool = False) -> None:
        """Write the placements as Kubernetes Bindings (.yaml, .json), or a table (.csv, .parquet)."""
        export(self, user_path(path), table, overwrite)

    def exported_objects(self) -> list[dict[str, Any]]:
        """What `export` writes as .yaml or .json."""
        return bindings(self)

    def report(self, path: str | PathLike[str], /, **asked: object) -> None:
        """Write one offline HTML page. It replaces only a file that is as podfit wrote it.

        The keywords, such as `cluster="prod, 3 May"`, are listed under "What was asked".
        """
        write_report(self, user_path(path), asked)

    def describe(self, warnings: bool = True) -> str:
        """The verdict, summary, caveats and defaults as text; then the warnings, unless `warnings` is false."""
        remarks = self.caveat_sentences()
        if defaults := self.defaults_sentence():
            remarks.append(f"{defaults} See `defaults` in --json.")
        if warnings:
            remarks += [f"Warning: {each}" for each in self.warnings]
        return as_text(self.verdict, self.summary(), remarks)

    def __repr__(self) -> str:
        return self.describe()

    def _repr_html_(self) -> str:
        return for_notebook(self)
