"""The values that a scenario is run with, every combination once."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from fractions import Fraction
from typing import Any, NamedTuple

import msgspec

from podfit.encoding.errors import InputError
from podfit.scenarios.files.keys import python_name, refuse, refuse_key
from podfit.scenarios.files.values import Keys, Number, read_value
from podfit.scenarios.files.what_ifs import READING_WHAT_IFS, WHAT_IFS
from podfit.scenarios.formats.decoding import located
from podfit.scenarios.limits import MAX_RUNS

PARTS = {"demand": 1, "scale": 1, "requests": 2, "right_size": 1, "add_nodes": 2, "members": 1}
"""The keys whose parts can be swept one by one, and how deep those lie, as in `requests.web.cpu`."""


class SweepRange(Keys):
    """Numbers a step apart. Both ends are included."""

    first: Number = msgspec.field(name="from")
    last: Number = msgspec.field(name="to")
    step: Number = 1


class Axis(NamedTuple):
    """One swept key, and its values."""

    path: tuple[str, ...]
    """An option or a what-if, and then the names that lead to one of its parts."""
    values: list[Any]

    @property
    def column(self) -> str:
        return ".".join(self.path)


def read_sweep(given: object, options: Collection[str]) -> list[Axis]:
    """`options` are the keys that can be swept, what-ifs included."""
    axes = list(_axes(given, options))
    for number, axis in enumerate(axes):
        for other in axes[:number]:
            if all(ours == theirs for ours, theirs in zip(axis.path, other.path, strict=False)):
                raise InputError(f"{other.column} and {axis.column} set the same thing")
    if (count := math.prod(len(axis.values) for axis in axes)) > MAX_RUNS:
        raise InputError(f"its {count:,} combinations are more than the limit of {MAX_RUNS:,} runs")
    return axes


def _axes(given: object, options: Collection[str]) -> Iterator[Axis]:
    if not isinstance(given, Mapping):
        refuse(given, "a mapping such as {policy: [kube, optimal]}")
    for key, values in given.items():
        head, _, rest = str(key).partition(".")
        if (name := python_name(head)) == "what_if":
            what_ifs = [each for each in options if each in WHAT_IFS or each in READING_WHAT_IFS]
            yield from _axes({rest: values} if rest else values, what_ifs)
        elif name not in options:
            refuse_key(head, options)
        elif rest and name not in PARTS:
            raise InputError(f"{str(key)[:60]}: {head} has no parts; sweep it as a whole")
        else:
            # A lone column of added nodes may have a dot in it, as nvidia.com/gpu has.
            splits = 0 if name == "add_nodes" and "/" in rest and rest.count(".") == 1 else PARTS.get(name, 1) - 1
            yield from _parts((name, *(rest.split(".", splits) if rest else ())), values)


def _parts(path: tuple[str, ...], values: Any) -> Iterator[Axis]:
    if isinstance(values, Mapping) and len(path) <= PARTS.get(path[0], 0) and "from" not in map(python_name, values):
        for name, part in values.items():
            yield from _parts((*path, str(name)), part)
        return
    with located(".".join(path)):
        if isinstance(values, Mapping):
            values = _range(read_value(values, SweepRange))
        elif isinstance(values, str) or not isinstance(values, Iterable):
            refuse(values, "a list of values, or a range such as {from: 10, to: 50, step: 10}")
        if not (listed := [each.item() if hasattr(each, "dtype") and not each.shape else each for each in values]):
            raise InputError("the list is empty")
    yield Axis(path, listed)


def _range(given: SweepRange) -> list[float]:
    """It counts in fractions, so that steps of 0.1 reach 0.3."""
    first = Fraction(str(given.first))
    last = Fraction(str(given.last))
    step = Fraction(str(given.step))
    if not step or (last - first) / step < 0:
        raise InputError(f"steps of {float(step):g} do not lead from {float(first):g} to {float(last):g}")
    if (count := (last - first) // step + 1) > MAX_RUNS:
        raise InputError(f"it has more values than the limit of {MAX_RUNS:,} runs")
    kind = int if first.denominator == step.denominator == 1 else float
    return [kind(first + number * step) for number in range(count)]


def with_value(keys: Mapping[str, Any], path: Sequence[str], value: Any) -> dict[str, Any]:
    """A copy of the keys with one value, or one part of it, replaced."""
    name, *rest = path
    if rest and name == "add_nodes":
        value = _with_cell(keys.get(name), rest, value)
    elif rest:
        value = _with_part(keys.get(name), rest, value, name)
    return {**keys, name: value}


def _with_part(whole: Any, path: Sequence[str], value: Any, name: str) -> Any:
    if not path:
        return value
    if whole is not None and not isinstance(whole, Mapping):
        raise InputError(f"sweep: {name} is not a mapping, so its part {path[0]!r} cannot be swept")
    return {**(whole or {}), path[0]: _with_part((whole or {}).get(path[0]), path[1:], value, name)}


def _with_cell(given: Any, path: Sequence[str], value: Any) -> list[Any]:
    """`add-nodes.gpu.count` is a cell of the row named gpu. With one row, its name can be left out."""
    sources = given if isinstance(given, list) else [given]
    rows = [each for each in sources if isinstance(each, Mapping) and "metadata" not in each]
    found = rows if len(path) == 1 else [row for row in rows if str(row.get("name")) == path[0]]
    if len(found) != 1:
        wanted = "exactly one row, or the row's name in the key" if len(path) == 1 else f"a row named {path[0]!r}"
        raise InputError(f"sweep: add-nodes.{'.'.join(path)} needs {wanted} under what-if: add-nodes")
    return [{**each, path[-1]: value} if each is found[0] else each for each in sources]
