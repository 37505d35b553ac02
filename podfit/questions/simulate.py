"""What happens over time?"""

from __future__ import annotations

import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from inspect import signature
from pathlib import Path
from typing import Any

import numpy as np

from podfit.answer import Answer, Frame
from podfit.claims import Findings
from podfit.diagnosis.unplaced import UNPLACED, why_section
from podfit.encoding.errors import InputError
from podfit.output.tables import Section, Table
from podfit.output.text import counted, duration
from podfit.questions.in_scenarios import ask, flat_figures, load_cluster, on_disk
from podfit.questions.scenario_keys import QUESTION_KEYS
from podfit.scenarios.cluster import Cluster
from podfit.scenarios.files.events import instant
from podfit.scenarios.files.expectations import unmet
from podfit.scenarios.files.scenario import read_scenario
from podfit.scenarios.formats.decoding import Document, located, suggestion
from podfit.scenarios.formats.sources import Source
from podfit.scenarios.notes import listing
from podfit.simulation import reports
from podfit.simulation.settings import Discipline, Scoring
from podfit.simulation.simulator import Simulator
from podfit.solver.placement import Policy


def simulate(scenario: Cluster | Mapping[str, Any] | str | os.PathLike[str], **options: Any) -> Simulation:
    """Run a scenario, given as a file or a dict, or a cluster. The options are those of `simulate_cluster`.

    Options given here take the place of the scenario's own.
    """
    if isinstance(scenario, Cluster):
        return simulate_cluster(scenario, **_checked(options))
    return _simulate_scenario(scenario, options)


def simulate_cluster(
    cluster: Cluster,
    *,
    events: Iterable[Mapping[str, Any]] = (),
    until: float | str | None = None,
    policy: Policy = "kube",
    queue: Discipline = "backfill",
    preemption: bool = True,
    seed: int = 0,
    cycle_limit: float = 0.2,
    initial_backoff: float = 1.0,
    max_backoff: float = 10.0,
    pop_from_backoff: bool = False,
    rescoring: bool = False,
    scoring: Scoring = "kube",
    members: Mapping[str, Source] | None = None,
    base: str | os.PathLike[str] = ".",
) -> Simulation:
    """Run a cluster through time. The same input and `seed` always give the same history.

    Parameters
    ----------
    events
        Dicts such as `{"at": 30, "delete": "Pod/default/web-1"}`. A table's `arrival` and `duration` need none.
    until
        Seconds of virtual time; None runs until nothing more can happen.
    policy
        "kube" tries one pod or gang at a time. "optimal" places all that are ready at an instant together.
    queue
        Under "backfill" any pod that fits may start. Under "strict" none takes a node that an earlier one waits for.
    preemption
        Evict pods of lower priority for one that fits nowhere, as kube-scheduler does.
    cycle_limit
        Seconds of counted work for each search of the optimal policy.
    initial_backoff, max_backoff
        Seconds of delay after a first failure, and the most that it doubles to.
    pop_from_backoff
        Try a pod before its delay is over if no other is ready.
    rescoring
        Keep a cached ranking even when its last winner has room for more.
    scoring
        How a pod's node is chosen: by kube-scheduler's scores, or so as to cause the least GPU "fragmentation".
    members
        The nodes and pods of Karmada member clusters, by name: a Cluster or whatever `load` reads.
    base
        The folder that the paths in `events` and `members` start from.
    """
    end = None if until is None else instant(until, "until")
    simulator = Simulator(
        cluster,
        events=events,
        members=members,
        base=base,
        policy=policy,
        queue=queue,
        preemption=preemption,
        seed=seed,
        cycle_limit=cycle_limit,
        initial_backoff=initial_backoff,
        max_backoff=max_backoff,
        pop_from_backoff=pop_from_backoff,
        rescoring=rescoring,
        scoring=scoring,
    )
    if end is None:
        simulator.run()
    else:
        simulator.advance(until=end)
    return Simulation(simulator, trim=end is None)


def _checked(options: dict[str, Any]) -> dict[str, Any]:
    known = [*list(signature(simulate_cluster).parameters)[1:]]
    for name in options.keys() - set(known):
        raise InputError(f"unknown key {name[:60]!r}{suggestion(name, [*known, 'files'])}")
    return options


def _simulate_scenario(source: Mapping[str, Any] | str | os.PathLike[str], options: dict[str, Any]) -> Simulation:
    base = options.pop("base", "." if isinstance(source, Mapping) else Path(source).parent)
    with located("scenario" if isinstance(source, Mapping) else str(source)):
        scenario = read_scenario(source, QUESTION_KEYS, usual="simulate")
        if scenario.question != "simulate":
            raise InputError(f"question: {scenario.question!r} is not simulate; give the scenario to `podfit run`")
        limit = {"time_limit": None, "cycle_limit": None} if options.keys() & {"time_limit", "cycle_limit"} else {}
        inputs = on_disk(scenario.inputs(overrides=limit | options), base)
        result = ask(inputs, load_cluster(inputs.reading))
        assert isinstance(result, Simulation)
        if scenario.axes:
            result.warnings.append("The sweep was left out: simulate makes one run, and `podfit run` makes them all.")
        if scenario.expectations:
            result.unmet = unmet(scenario.expectations, flat_figures(result))
            result.warnings += [f"Not as expected: {each}." for each in result.unmet]
        return result


def _with_units(table: Table) -> Table:
    """For a table whose decimals are all seconds."""
    columns = [
        [None if each is None else duration(each) for each in values] if table.schema[name] is float else values
        for name, values in table.columns.items()
    ]
    return Table({name: str if kind is float else kind for name, kind in table.schema.items()}, columns)


class Simulation(Answer):
    """The answer of `simulate`. Times are seconds on the virtual clock."""

    question = "simulate"
    pods = Frame()
    """A row for each pod: `pod`, `node`, `bound_at`, `attempts`, `batched`, its other times and its `outcome`."""
    gangs = Frame()
    """A row for each gang: `group`, `phase`, `wait`, `attempts` and its times."""
    starved = Frame()
    """`name`, `pods`, `wait`, `overtaken_by`, `bound_at`: those that later pods kept out, longest wait first."""
    pod_groups = Frame()
    """A row for each change: `time`, `group`, `phase`, `scheduled`, `running`, `succeeded`, `failed`."""
    bindings = Frame()
    """A row for each change: `time`, `binding`, `status`, `reason`, `clusters`, `message`."""
    conditions = Frame()
    """A row for each change: `time`, `kind`, `name`, `type`, `status`, `reason`, `message`, `since`."""
    events = Frame()
    """`time`, `event`, `name`, `node`, `message`."""
    utilisation = Frame()
    """A row for each change: `time`, `resource`, `requested`, `allocatable`, `share`."""
    queue = Frame()
    """A row for each change: `time`, and the pods `waiting`: `active`, `backoff`, `unschedulable` and `gated`."""

    def __init__(self, simulator: Simulator, *, trim: bool = False) -> None:
        """With `trim`, it ends at the last thing that happened."""
        world, federation = simulator.world, simulator.federation
        world.history.sample(world.now, world.queue)
        self.cluster, self.settings = simulator.cluster, simulator.settings
        self.members = {name: Simulation(each) for name, each in federation.simulators.items()}
        """What happened in each Karmada member cluster whose nodes were given."""
        logs = [each.world.history.log for each in (simulator, *federation.simulators.values())]
        changes = (next((row[0] for row in reversed(log) if row[1] != "FailedScheduling"), 0.0) for log in logs)
        histories = (world.history.pod_groups, world.history.bindings)
        self.end: float = max(*changes, 0.0, *(rows[-1][0] for rows in histories if rows)) if trim else world.now
        self.objects: list[Document] = simulator.objects()
        """The Pods, PodGroups and ResourceBindings at the end, with their statuses, shaped as in Kubernetes."""
        tables = reports.tables(world, simulator.cycles.engine, self.end)
        pods = tables["pods"].columns
        self.outcomes = Counter(pods["outcome"])
        self.batched = sum(pods["batched"])
        """How many pods took their node from a cached ranking."""
        self.unmet: list[str] | None = None
        """The scenario's expectations that do not hold; None if it has none."""
        self.solves = simulator.cycles.engine.solves
        self._waits = [
            wait
            for wait, at, tries in zip(pods["wait"], pods["bound_at"], pods["attempts"], strict=True)
            if at is not None and tries
        ]
        self._bound = sum(node is not None for node in pods["node"]) - self.outcomes["rejected"]
        self._unscheduled = [name for name, each in federation.bindings.items() if each.reason != "Success"]
        self._bindings = len(federation.bindings)
        self.unmodelled = [*simulator.changes.unmodelled, *federation.unmodelled]
        settled = not (self.waiting or self._unscheduled) and all(each.proved_yes for each in self.members.values())
        super().__init__(Findings(shown=None if settled and self.unmodelled else settled))
        self.tables = tables
        self.warnings = [*self.unmodelled, *simulator.changes.warnings, *world.warnings.sentences()]
        if ahead := sum(at > world.now for at in simulator.event_times):
            self.warnings.append(f"The run ends before {ahead:,} of its events.")
        if strangers := sorted(self.members.keys() - federation.members.keys()):
            self.warnings.append(
                f"These members have no Karmada Cluster, so nothing goes to them: {listing(strangers)}."
            )
        if starved := self.tables["starved"].columns["name"]:
            cure = " With queue: strict, none is overtaken." * (self.settings.queue == "backfill")
            self.warnings.append(f"These starve behind pods that came later: {listing(dict.fromkeys(starved))}.{cure}")
        self.warnings += [f"{name}: {each}" for name, member in self.members.items() for each in member.warnings]

    @property
    def waiting(self) -> int:
        """The pods that are still without a node at the end."""
        return self.outcomes["waiting"] + self.outcomes["refused"]

    def exit_status(self, check: bool) -> int:
        return super().exit_status(check) if self.unmet is None else int(check and bool(self.unmet))

    def _say_found(self) -> str:
        total, parts = len(self.tables["pods"]), []
        if total or not self._bindings:
            parts.append(f"{self._bound:,} of {counted(total, 'pod')} got a node")
            parts.append(
                f"{self.waiting:,} still {'waits' if self.waiting == 1 else 'wait'}"
                if self.waiting
                else "none is waiting"
            )
        if self._bindings:
            parts.append(
                f"{self._bindings - len(self._unscheduled):,} of {counted(self._bindings, 'binding')} scheduled"
            )
        parts += [
            f"{counted(each.waiting, 'pod')} waiting in {name}" for name, each in self.members.items() if each.waiting
        ]
        if starved := len(self.tables["starved"]):
            parts.append(f"{starved:,} starved")
        caveat = " Not all of the input is modelled." * bool(self.unmodelled)
        return f"after {duration(self.end)}: {'; '.join(parts)}.{caveat}"

    def figures(self) -> dict[str, Any]:
        waits = np.array(self._waits or [0.0])
        return super().figures() | {
            "policy": self.settings.policy,
            "discipline": self.settings.queue,
            "end": self.end,
            "created": len(self.tables["pods"]),
            "bound": self._bound,
            "waiting": self.waiting,
            "preempted": self.outcomes["preempted"],
            "attempts": sum(self.tables["pods"].columns["attempts"]),
            "batched": self.batched,
            "mean_wait": float(waits.mean()),
            "p95_wait": float(np.quantile(waits, 0.95, method="higher")),
            "max_wait": float(waits.max()),
            "mean_utilisation": {name: mean for name, mean, _ in self._usage()},
        }

    def exported_objects(self) -> list[Document]:
        return self.objects

    def to_dict(self) -> dict[str, Any]:
        members = {name: member.to_dict() for name, member in self.members.items()}
        return super().to_dict() | {"objects": self.objects, "members": members}

    def summary(self) -> Iterator[str | Section]:
        figures, pods = self.figures(), self.tables["pods"].columns
        if self._waits:
            mean, high, most = (duration(figures[f"{name}_wait"]) for name in ("mean", "p95", "max"))
            whose = "of those that got a node" if self._bound < len(pods["pod"]) else "for a node"
            yield f"Wait {whose}: mean {mean}, 95th percentile {high}, longest {most}."
            outcomes = ", ".join(f"{count:,} {name}" for name, count in self.outcomes.most_common())
            yield f"Pods: {outcomes}. {counted(figures['attempts'], 'attempt')}; {self.batched:,} batched."
        rows = [row for row in zip(*(pods[name] for name in UNPLACED), strict=True) if row[1]]
        yield why_section(Table.of_rows(UNPLACED, rows))._replace(title="Still waiting")
        yield Section("Starved", _with_units(self.tables["starved"]))
        gangs = self.tables["gangs"]
        longest = sorted(zip(*gangs.columns.values(), strict=True), key=lambda row: -row[-2])
        yield Section("Gangs, longest wait first", _with_units(Table.of_rows(gangs.schema, longest)))
        latest = {row["binding"]: row for row in self.tables["bindings"].rows()}.values()
        bindings = [
            (
                row["binding"],
                row["reason"],
                ", ".join("{name} {replicas}".format(**each) for each in row["clusters"]) or None,
                row["message"],
            )
            for row in latest
        ]
        yield Section(
            "Bindings", Table.of_rows(dict.fromkeys(("binding", "reason", "clusters", "message"), str), bindings)
        )
        usage = [(name, f"{mean:.1%}", f"{peak:.1%}") for name, mean, peak in self._usage()]
        yield Section("Utilisation", Table.of_rows({"resource": str, "mean": str, "peak": str}, usage))

    def _usage(self) -> Iterator[tuple[str, float, float]]:
        """Each resource's share in use: the mean over time, and the peak."""
        steps = defaultdict(list)
        for time, name, requested, allocatable, _ in zip(*self.tables["utilisation"].columns.values(), strict=True):
            steps[name].append((time, requested, allocatable))
        for name, rows in steps.items():
            times, requested, allocatable = np.array(rows).T
            spans = np.diff(times, append=max(self.end, times[-1]))
            spans = spans if spans.any() else np.ones(len(spans))
            if offered := spans @ allocatable:
                yield (
                    name,
                    float(spans @ requested / offered),
                    float((requested[allocatable > 0] / allocatable[allocatable > 0]).max()),
                )
