"""The API reference, from the docstrings of the public names."""

import ast
import inspect
import textwrap
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from itertools import pairwise
from typing import Any

import podfit
from podfit.answer import Answer, Figure, Frame
from podfit.plots.catalogue import Plottable, chart_options, charts_of
from podfit.questions.parameters import DocumentedParameter, introduction_of, parameters_of
from podfit.questions.registry import QUESTIONS, Question

_OPENING = """\
# Python API

Every public name of `podfit`. `python -m tools.generate` writes this page from the docstrings that `help()` shows.

```python
import podfit

plan = podfit.place(podfit.example("shop"))
plan.fits  # a figure
plan.placements  # a table, as a polars frame
```

Each question but `matrices` is also a command, whose options are the function's parameters: `time_limit` is
`--time-limit`. A `Source` is anything that [`load`](#load) reads. Figures and tables are also the keys of `--json`.
"""


def reference() -> str:
    """The text of docs/api.md."""
    index = [(f"[`{each.function_name}`](#{each.function_name})", each.sentence) for each in QUESTIONS.values()]
    blocks = [_OPENING.strip(), _table(("Question", "Answers"), index), "## Questions"]
    for question in QUESTIONS.values():
        blocks += _question(question)
    blocks.append("## Other names")
    of_questions = {name for each in QUESTIONS.values() for name in (each.function_name, each.answer_class)}
    for name in sorted(set(podfit.__all__) - of_questions, key=str.lower):
        named = getattr(podfit, name)
        blocks += _class(named) if inspect.isclass(named) else _function(named)
    return "\n\n".join(filter(None, blocks)) + "\n"


def _question(question: Question) -> Iterator[str]:
    yield from _function(getattr(podfit, question.function_name))
    yield f"Returns `{question.answer_class}`."
    yield from _class(getattr(podfit, question.answer_class))
    plots = [
        (f"`{name}`", ", ".join(f"`{each}`" for each in chart_options(chart)), introduction_of(chart))
        for name, chart in charts_of(question.name).items()
    ]
    yield _table(("Plot", "Options", "Shows"), plots)


def _function(function: Callable[..., Any]) -> Iterator[str]:
    yield f"### `{function.__name__}`"
    yield f"`podfit.{_call(function.__name__, function)}`"
    yield introduction_of(function)
    yield _parameter_table(parameters_of(function))


def _call(name: str, function: Callable[..., Any]) -> str:
    """The signature without its annotations."""
    signature = inspect.signature(function)
    bare = [
        each.replace(annotation=each.empty)
        for each in signature.parameters.values()
        if each.name not in ("self", "cls")
    ]
    return f"{name}{inspect.Signature(bare)}"


def _parameter_table(parameters: Sequence[DocumentedParameter]) -> str:
    rows = [
        (f"`{each.name}`", f"`{each.annotation}`", "" if each.is_required else f"`{each.default!r}`", each.description)
        for each in parameters
    ]
    return _table(("Parameter", "Type", "Default", "Meaning"), rows)


def _class(described: type) -> Iterator[str]:
    yield f"### `{described.__name__}`"
    yield introduction_of(described)
    is_result = issubclass(described, Plottable)
    parameters = []
    if not is_result and "Parameters\n---" in (inspect.getdoc(described) or ""):
        parameters = parameters_of(described)
        yield _parameter_table(parameters)
    shared = Answer.__mro__ if is_result and described is not Answer else ()
    owners = [each for each in described.__mro__ if each.__module__.startswith("podfit") and each not in shared]
    rows: dict[str, dict[str, str]] = {"Figure": {}, "Table": {}, "Attribute": {}, "Method": {}}
    for owner in reversed(owners):
        for kind, name, description in _members(owner):
            if name not in (each.name for each in parameters):
                rows[kind][f"`{name}`"] = description
    for kind, members in rows.items():
        yield _table((kind, "Meaning"), list(members.items()))


def _members(owner: type) -> Iterator[tuple[str, str, str]]:
    """The kind, name and description of each public member that the class itself declares."""
    for name, member in vars(owner).items():
        overrides = owner is not Answer and issubclass(owner, Answer) and hasattr(Answer, name)
        if name.startswith("_") or overrides:
            continue
        if isinstance(member, Figure):
            yield "Figure", name, member.__doc__ or ""
        elif isinstance(member, Frame):
            yield "Table", name, member.__doc__ or ""
        elif isinstance(member, property | cached_property):
            yield "Attribute", name, introduction_of(member)
        elif inspect.isfunction(member):
            yield "Method", _call(name, member), _method_description(member)
    for name, description in _stated_attributes(owner):
        yield "Attribute", name, description


def _method_description(method: Callable[..., Any]) -> str:
    sentences = [introduction_of(method)]
    if "Parameters\n---" in (inspect.getdoc(method) or ""):
        sentences += [f"`{each.name}`: {each.description}" for each in parameters_of(method) if each.description]
    return " ".join(sentences)


def _stated_attributes(owner: type) -> Iterator[tuple[str, str]]:
    """The fields of the class, and those attributes that `__init__` follows with a docstring."""
    (definition,) = ast.parse(textwrap.dedent(inspect.getsource(owner))).body
    assert isinstance(definition, ast.ClassDef)
    constructors = [each for each in definition.body if isinstance(each, ast.FunctionDef) and each.name == "__init__"]
    for block in (definition, *constructors):
        for statement, following in pairwise([*block.body, ast.Pass()]):
            if isinstance(statement, ast.AnnAssign):
                target = statement.target
            elif isinstance(statement, ast.Assign):
                target = statement.targets[0]
            else:
                continue
            name = ast.unparse(target).removeprefix("self.")
            is_documented = isinstance(following, ast.Expr) and isinstance(following.value, ast.Constant)
            is_field = block is definition and isinstance(statement, ast.AnnAssign)
            if not name.startswith("_") and (is_documented or is_field):
                yield name, ast.literal_eval(following.value) if is_documented else ""


def _table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    if not rows:
        return ""
    lines = [" | ".join(" ".join(cell.split()).replace("|", r"\|") for cell in row) for row in (header, *rows)]
    return "\n".join([f"| {lines[0]} |", "|---" * len(header) + "|", *(f"| {line} |" for line in lines[1:])])
