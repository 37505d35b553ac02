"""Why here, or why nowhere?"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from difflib import get_close_matches
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np

from podfit.answer import Answer, Frame, Section
from podfit.encoding.errors import InputError
from podfit.encoding.model import Snapshot
from podfit.encoding.state import State
from podfit.encoding.verdicts import unavailable_message, verdicts
from podfit.output.tables import Table
from podfit.output.text import amount, counted
from podfit.solver.prepared import Prepared

if TYPE_CHECKING:
    from podfit.scenarios.cluster import Cluster


def explain(cluster: Cluster, pod: str) -> Explanation:
    """Each node's verdict on one pod, if it were the next to be scheduled. A bound pod is first taken off its node.

    `pod` is `namespace/name`, a name that only one namespace has, or a workload, which stands for its first pod.
    """
    snapshot = cluster.snapshot
    refusal = next((each for each in snapshot.refused if pod in (each.pod.name, each.pod.name.partition("/")[2])), None)
    if refusal:
        snapshot = replace(snapshot, pods=(*snapshot.pods, refusal.pod))
    index = _find(snapshot, pod)
    found = snapshot.pods[index]
    pods = (*snapshot.pods[:index], msgspec.structs.replace(found, node="", target=""), *snapshot.pods[index + 1 :])
    prepared = Prepared(replace(snapshot, pods=pods))
    return Explanation(prepared, index, found.node or found.target, refusal.message if refusal else "")


def _find(snapshot: Snapshot, name: str) -> int:
    own = [(pod.name, index) for index, pod in enumerate(snapshot.pods)]
    owners = sorted(
        ((pod.template.workload.name, index) for index, pod in enumerate(snapshot.pods) if pod.template.workload),
        key=lambda entry: bool(snapshot.pods[entry[1]].node),
    )
    for entries in (own, owners):
        hits = {full: index for full, index in entries[::-1] if name in (full, full.partition("/")[2])}
        if len(hits) > 1:
            raise InputError(f"pod: {name!r} could be {' or '.join(sorted(hits)[:4])}; give the namespace too")
        if hits:
            return hits.popitem()[1]
    near = get_close_matches(name if "/" in name else f"default/{name}", [full for full, _ in own[:20_000]], 1, 0.5)
    raise InputError(
        f"pod: no pending or running pod is named {name!r}." + (f" Did you mean {near[0]}?" if near else "")
    )


class Explanation(Answer):
    """The answer of `explain`."""

    question = "explain"
    nodes = Frame()
    """Best first: `node`, `feasible`, `reasons` (as the scheduler gives them: of the first filter that fails),
    `rules` (every rule that fails), `scores` (weighted, by plugin), `score` (their sum), and `free` (by resource).
    """

    def __init__(self, prepared: Prepared, index: int, home: str, refusal: str) -> None:
        self.pod, self._home, self._refusal = prepared.snapshot.pods[index].name, home, refusal
        state, signature = prepared.problem.start, int(prepared.signature_of[index])
        resources = state.encoding.resources
        self._columns = {resources.names[each]: each for each in np.flatnonzero(resources.demand[signature]).tolist()}
        self.requests = {
            name: self._in_units(state, name, int(resources.demand[signature, column]))
            for name, column in self._columns.items()
        }
        self.feasible = int(state.feasible(signature).sum())
        self.message = "" if self.feasible else unavailable_message(state, signature)
        self._rivals = int((prepared.queued != index).sum())
        self._gang = prepared.problem.blocked.get(signature, "")
        self.tables, self.warnings = {"nodes": self._nodes(state, signature)}, prepared.warnings

    @staticmethod
    def _in_units(state: State, name: str, value: int) -> float:
        unit = state.encoding.resources.unit(name)
        return value if unit == 1 else value / unit

    def _nodes(self, state: State, signature: int) -> Table:
        names, feasible = state.encoding.nodes.names, np.flatnonzero(state.feasible(signature))
        reasons: list[list[str]] = [[] for _ in names]
        rules: list[dict[str, None]] = [{} for _ in names]
        scores: list[dict[str, int]] = [{} for _ in names]
        for verdict in verdicts(state, signature):
            for node in np.flatnonzero(verdict.nodes).tolist():
                reasons[node].append(verdict.reason)
        for verdict in verdicts(state, signature, first_only=False):
            for node in np.flatnonzero(verdict.nodes).tolist():
                rules[node][verdict.plugin] = None
        for plugin, values in state.scores(signature, feasible).items() if len(feasible) else ():
            for node, value in zip(feasible.tolist(), values.tolist(), strict=True):
                scores[node][plugin] = value
        rows = [
            (
                name,
                not reasons[node],
                reasons[node],
                list(rules[node]),
                scores[node],
                None if reasons[node] else sum(scores[node].values()),
                {
                    each: self._in_units(state, each, int(state.free[node, column]))
                    for each, column in self._columns.items()
                },
            )
            for node, name in enumerate(names)
        ]
        rows.sort(key=lambda row: (not row[1], len(row[3]), -(row[5] or 0)))
        schema = {
            "node": str,
            "feasible": bool,
            "reasons": list[str],
            "rules": list[str],
            "scores": dict,
            "score": int,
            "free": dict,
        }
        return Table.of_rows(schema, rows)

    @property
    def proved_yes(self) -> bool:
        return self.feasible > 0 and not self._refusal and not self._gang

    @property
    def verdict(self) -> str:
        if self._refusal:
            return f"{self.pod} is refused before it reaches the scheduler: {self._refusal}"
        if not self.feasible:
            return f"{self.pod} fits nowhere now. {self.message}"
        nodes = self.tables["nodes"]
        best = nodes.columns["node"][0]
        text = f"{self.pod} passes on {self.feasible:,} of {counted(len(nodes), 'node')}; {best} scores best."
        if self._gang:
            return f"{text} But its gang cannot start."
        if self._rivals:
            return f"{text} That is if it goes first: {counted(self._rivals, 'other pending pod')} may take its place."
        return text

    def figures(self) -> dict[str, Any]:
        return {"pod": self.pod, "requests": self.requests, "feasible": self.feasible, "message": self.message}

    def summary(self) -> Iterator[str | Section]:
        yield f"It requests {', '.join(f'{name} {amount(name, value)}' for name, value in self.requests.items())}."
        if self._home:
            yield f"Its own node is {self._home}; it is judged as if it were not bound yet."
        if self._gang:
            yield f"It cannot start, since {self._gang}."
        rows = self.tables["nodes"].rows()
        free = dict.fromkeys((f"free {name}" for name in self.requests), str)
        amounts = [[amount(name, value) for name, value in row["free"].items()] for row in rows]
        plugins = dict.fromkeys(rows[0]["scores"] if rows else (), int)
        passing = [
            (row["node"], row["score"], *row["scores"].values(), *left)
            for row, left in zip(rows, amounts, strict=True)
            if row["feasible"]
        ]
        failing = [
            (row["node"], *left, row["rules"], row["reasons"])
            for row, left in zip(rows, amounts, strict=True)
            if not row["feasible"]
        ]
        yield Section("Nodes that pass", Table.of_rows({"node": str, "score": int, **plugins, **free}, passing))
        yield Section(
            "Nodes that refuse", Table.of_rows({"node": str, **free, "rules": list[str], "reasons": list[str]}, failing)
        )
