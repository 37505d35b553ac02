"""The parameters of a public function, read from its signature and the "Parameters" section of its docstring."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

_ENTRY = re.compile(r"^([*\w, ]+)\n((?:    .+\n?)+)", re.MULTILINE)


@dataclass(frozen=True)
class DocumentedParameter:
    name: str
    annotation: str
    """As it is written in the source."""
    default: Any
    description: str

    @property
    def is_required(self) -> bool:
        return self.default is inspect.Parameter.empty


def parameters_of(function: Callable[..., Any]) -> list[DocumentedParameter]:
    """A function's parameters in the order of the signature, without `self` and `**keywords`."""
    descriptions = {}
    for names, text in _ENTRY.findall(inspect.getdoc(function) or ""):
        for name in names.split(","):
            descriptions[name.strip(" *")] = " ".join(text.split())
    return [
        DocumentedParameter(
            name=name,
            annotation=_as_written(each.annotation),
            default=each.default,
            description=descriptions.get(name, ""),
        )
        for name, each in inspect.signature(function).parameters.items()
        if name != "self" and each.kind is not each.VAR_KEYWORD
    ]


def _as_written(annotation: object) -> str:
    return annotation if isinstance(annotation, str) else inspect.formatannotation(annotation)


def introduction_of(documented: object) -> str:
    """A docstring as far as its "Parameters" section."""
    return (inspect.getdoc(documented) or "").partition("Parameters\n---")[0].strip()
