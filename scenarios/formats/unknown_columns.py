"""What a column that podfit does not know may hold, going by its title and its cells."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Sequence
from enum import Enum, auto

from podfit.scenarios.formats.dates import clock_span, is_date


class Guess(Enum):
    HARMLESS = auto()
    """Something for people to read, such as an owner or a note."""
    COUNT = auto()
    """How many there are of the row."""
    READY_COUNT = auto()
    """How many are ready: of a workload's pods, or of a pod's containers."""
    PER_NODE = auto()
    """That the row has a pod on every node."""
    RULE = auto()
    """Something that keeps pods off nodes, or takes up room."""
    AMOUNT = auto()
    """A figure of another kind, such as a resource."""
    TEXT = auto()
    """Words of another kind, such as the value of a label."""


COUNT_TITLES = ("instances", "qty", "quantity", "copies", "replica count", "num replicas", "number of replicas")
"""Taken for the count of a table that has no other."""

_HARMLESS = {
    *("owner", "team", "squad", "department", "dept", "contact", "email", "user", "author", "project", "product"),
    *("note", "comment", "description", "remark", "purpose", "ticket", "link", "url", "source", "center", "centre"),
    *("age", "date", "created", "updated", "modified", "timestamp", "year", "since", "uptime", "restart"),
    *("id", "uid", "uuid", "index", "row", "unnamed", "serial", "ip", "mac", "version", "image", "kernel"),
    *("cost", "currency", "budget", "vendor", "manufacturer", "env", "environment", "app", "application", "service"),
}
_HARMLESS_FOR_PODS = {"limit", "lim", "usage", "used", "utilization", "utilisation", "status", "ready", "phase"}
_COUNT = {"count", "instance", "qty", "quantity", "copie", "replica", "number", "num", "amount", "scale", "desired"}
_POD_RULES = {
    *("affinity", "antiaffinity", "selector", "toleration", "tolerate", "taint", "spread", "topology", "constraint"),
    *("zone", "az", "region", "rack", "node", "nodepool", "nodegroup", "pool", "host", "hostport", "placement"),
    *("arch", "architecture", "os", "accelerator", "dedicated", "exclusive", "ha", "gang", "priority", "priorityclass"),
    *("request", "sidecar", "overhead", "volume", "pvc", "min", "max", "pod", "worker", "parallelism"),
}
_NODE_RULES = {
    *("taint", "cordon", "cordoned", "unschedulable", "schedulable", "dedicated", "maintenance", "drained"),
    *("reserved", "reservation", "overhead", "allocatable", "allocated", "used", "usage", "requested", "free"),
    *("available", "quota", "limit", "max", "maximum", "stock", "slot", "pod", "status", "state", "ready"),
}
_TIMES = {
    *("time", "timestamp", "ts", "date", "at", "when", "submit", "submitted", "submission", "queued", "created"),
    *("arrive", "arrived", "start", "started", "begin", "end", "ended", "finish", "finished", "elapsed", "took"),
    *("runtime", "walltime", "wallclock", "length", "second", "sec", "minute", "hour", "hr", "day"),
}
_SAYS_READY = {"ready", "running", "active", "ok", "up", "healthy", "online"}
_is_amount = re.compile(r"[0-9][0-9.,]*\s*(m|[kmgtp]i?b?|x)?", re.IGNORECASE).fullmatch
_is_range = re.compile(
    r"[~<>=x\u00d7\s]*[0-9]+\s*(\+|(-|\u2013|/|\.\.+|to|of)\s*[0-9]+)?\s*(pods?|replicas?)?", re.IGNORECASE
).fullmatch
_says_per_node = re.compile(
    r"(daemon[ _-]?sets?|ds)(/.*)?|(one |1 )?(per|each|every)[ _-]node", re.IGNORECASE
).fullmatch
_SAYS_NO = {"false", "no", "n", "0", "-"}
_is_rule = re.compile(r":\s*(No|PreferNo)(Schedule|Execute)", re.IGNORECASE).search
_is_label = re.compile(r"[\w./-]+=[\w.-]+([,; ]+[\w./-]+=[\w.-]+)*").fullmatch


def title_words(title: str) -> list[str]:
    """The words of a title such as `nodePool (name)`, in lower case and without what is in brackets."""
    stem = re.split(r"[(\[]", title)[0]
    return re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", stem).lower())


def plain_title(title: str) -> str:
    """`node pool` for `nodePool (name)`."""
    return " ".join(title_words(title))


def index_of_title(header: Sequence[str], titles: Iterable[str]) -> int | None:
    """The column that has the first of those plain titles which is in the header."""
    plain = [plain_title(title) for title in header]
    return next((plain.index(title) for title in titles if title in plain), None)


def guess(title: str, cells: Collection[str], *, of_pods: bool) -> Guess:
    """What a column may hold. `cells` are those that are not empty."""
    words = title_words(title)
    last = {words[-1], words[-1].removesuffix("s")} if words else set()
    every = {*words, *(word.removesuffix("s") for word in words)}
    harmless = _HARMLESS | _HARMLESS_FOR_PODS if of_pods else _HARMLESS
    amounts = any(_is_amount(cell) or _is_range(cell) for cell in cells)
    if of_pods:
        if every & {"daemon", "daemonset", "ds"}:
            return Guess.HARMLESS if all(cell.lower() in _SAYS_NO for cell in cells) else Guess.PER_NODE
        if any(map(_says_per_node, cells)):
            return Guess.PER_NODE
        figures = (figure for cell in cells if _is_range(cell) for figure in re.findall("[0-9]+", cell))
        if last & {"ready", "status"} and any(figure not in ("0", "1") for figure in figures):
            return Guess.READY_COUNT
    # The last word says what a column holds: `node owner` is an owner, and `owner node` a node.
    if not cells or title.strip() == "#" or last & harmless or (of_pods and "usage" in every):
        return Guess.HARMLESS
    if not of_pods and all(cell.lower() in _SAYS_READY for cell in cells):
        return Guess.HARMLESS
    if every & (_POD_RULES if of_pods else _NODE_RULES) or any(map(_is_rule, cells)):
        return Guess.RULE
    if (amounts and every & _COUNT) or (of_pods and every & {"scale", "desired"}):
        return Guess.COUNT
    if every & harmless:
        return Guess.HARMLESS
    if of_pods and any(map(_is_label, cells)):
        return Guess.RULE
    return Guess.AMOUNT if amounts else Guess.TEXT


def may_hold_times(title: str, cells: Collection[str]) -> bool:
    """Whether a column may say when jobs arrive, or for how long they run."""
    if any(is_date(cell) or clock_span(cell) is not None for cell in cells):
        return True
    words = {word.removesuffix("s") if len(word) > 2 else word for word in title_words(title)}
    return not _TIMES.isdisjoint(words) and any(cell[:1].isdecimal() for cell in cells)


def looks_like_data(text: str) -> bool:
    """Whether a line is mostly figures, as a row is and a title or a note is not."""
    words = re.findall(r"[^\s,;|]+", text)
    figures = sum(_is_amount(word) is not None for word in words)
    return figures >= 2 and 2 * figures >= len(words)
