"""The options of `upgrade` that say which nodes are replaced, and how many at once."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

import numpy as np

from podfit.arguments import names_of, whole_number
from podfit.encoding.arrays import Ints
from podfit.encoding.caveats import listing
from podfit.encoding.errors import InputError
from podfit.encoding.model import Snapshot
from podfit.encoding.node_labels import CONTROL_PLANE_KEYS, is_control_plane, is_virtual
from podfit.encoding.nodes import NodeTable
from podfit.encoding.spec import Requirement
from podfit.questions.topology import unknown_label
from podfit.scenarios.formats.decoding import located
from podfit.scenarios.names import find_nodes

_COMMA_OUTSIDE_BRACKETS = re.compile(r",(?![^(]*\))")
_REQUIREMENT = re.compile(
    r"(?P<absent>!)?\s*(?P<key>[\w./-]+)"
    r"(?:\s*(?P<sign>==?|!=)\s*(?P<value>[\w.-]*)|\s+(?P<word>in|notin)\s*\((?P<values>[\w.,\s-]*)\))?"
)


def chosen_nodes(
    snapshot: Snapshot, selector: str | Sequence[str], node: str | Sequence[str]
) -> tuple[Ints, list[str]]:
    """The indices of the nodes to replace, and a warning for those that are passed over.

    A control-plane node is among them only if it is named, or the selector asks for its role, or no worker matches.
    """
    table = NodeTable(snapshot.nodes)
    if not len(table):
        raise InputError("upgrade: the input has no nodes to replace")
    texts = names_of("selector", selector)
    requirements = tuple(each for text in texts for each in _requirements(text))
    asked_for = [each.key for each in requirements if each.operator in ("In", "Exists")]
    for key in asked_for:
        if not table.labels.column(key)[1]:
            raise unknown_label(table, key, "selector")
    chosen = table.labels.select(requirements).copy()
    if names := names_of("node", node):
        with located("node"):
            chosen &= np.isin(table.names, find_nodes(names, table.index))
    if not chosen.any():
        values = "".join(f"; {key} is one of {listing(table.labels.column(key)[1], 8)}" for key in asked_for)
        raise InputError(f"selector: no {'named ' if names else ''}node matches {','.join(texts)!r}{values}")
    notes = []
    virtual = chosen & np.array([is_virtual(each.labels) for each in table.nodes])
    if virtual.any():
        chosen &= ~virtual
        if not chosen.any():
            raise InputError("upgrade: these nodes are virtual, so there is no machine to replace")
        notes.append(f"Left as they are, being virtual nodes: {listing(np.array(table.names)[virtual])}.")
    control_plane = chosen & np.array([is_control_plane(each.labels) for each in table.nodes])
    is_meant = bool(names) or not CONTROL_PLANE_KEYS.isdisjoint(asked_for) or (control_plane == chosen).all()
    if control_plane.any():
        which = listing(np.array(table.names)[control_plane])
        if is_meant:
            notes.append(f"Control-plane nodes go one at a time. Changing etcd's members is left to you: {which}.")
        else:
            chosen &= ~control_plane
            notes.append(f"Control-plane nodes are left as they are, unless --node names them: {which}.")
    return np.flatnonzero(chosen), notes


def _requirements(text: str) -> Iterator[Requirement]:
    """The requirements of a label selector as kubectl takes it."""
    for part in _COMMA_OUTSIDE_BRACKETS.split(text):
        found = _REQUIREMENT.fullmatch(part.strip())
        if not found or (found["absent"] and (found["sign"] or found["word"])):
            raise InputError(f"selector: {part!r} is not like key=value, key!=value, key in (a,b), key or !key")
        if found["sign"]:
            yield Requirement(found["key"], "NotIn" if found["sign"] == "!=" else "In", (found["value"],))
        elif found["word"]:
            values = tuple(each.strip() for each in found["values"].split(","))
            yield Requirement(found["key"], "In" if found["word"] == "in" else "NotIn", values)
        else:
            yield Requirement(found["key"], "DoesNotExist" if found["absent"] else "Exists")


def number_of_nodes(option: str, value: int | str | None, nodes: int) -> int | None:
    """A whole number, or a percentage of that many nodes, which is rounded up."""
    if value is None:
        return None
    if not isinstance(value, str):
        return whole_number(option, value)
    found = re.fullmatch(r"\s*([0-9]{1,9})\s*(%?)\s*", value)
    if not found:
        raise InputError(f"{option}: {value!r} is not a whole number of nodes, or a percentage such as 25%")
    return -(-int(found[1]) * nodes // 100) if found[2] else int(found[1])
