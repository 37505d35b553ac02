"""What happens over time?"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import timedelta
from functools import partial, wraps
from pathlib import Path
from typing import Any, TypeVar, cast

from podfit.arguments import takes_one_input
from podfit.questions.in_scenarios import ask, flat_figures, load_cluster, on_disk
from podfit.questions.scenario_keys import question_keys
from podfit.questions.shared_parameters import describes_shared_parameters
from podfit.scenarios.cluster import Cluster
from podfit.scenarios.files.events import instant
from podfit.scenarios.files.expectations import unmet
from podfit.scenarios.files.scenario import read_scenario
from podfit.scenarios.formats.decoding import located
from podfit.scenarios.formats.documents import read_documents
from podfit.scenarios.formats.folders import TABLE_SUFFIXES
from podfit.scenarios.formats.sources import Source, holds_table
from podfit.scenarios.limits import MAX_SCENARIO_BYTES
from podfit.simulation.results.answer import Simulation as Simulation
from podfit.simulation.settings import Discipline, Scoring
from podfit.simulation.simulator import Simulator
from podfit.solver.placement import Policy

F = TypeVar("F", bound=Callable[..., Simulation])


def _also_for_scenarios(function: F) -> F:
    """Sends a scenario to `_simulate_scenario`, with only the options that were given.

    The function itself could not tell an option that was left out from one that was given at its default.
    """

    @wraps(function)
    def dispatch(scenario: Source, **options: Any) -> Simulation:
        if isinstance(scenario, str | os.PathLike):
            scenario = os.path.expanduser(scenario)
        if is_scenario(scenario):
            return _simulate_scenario(scenario, options)
        return function(scenario, **options)

    return cast(F, dispatch)


@takes_one_input
@_also_for_scenarios
@describes_shared_parameters
def simulate(
    scenario: Cluster | Source,
    *,
    events: Iterable[Mapping[str, Any]] = (),
    until: float | str | timedelta | None = None,
    policy: Policy = "kube",
    queue: Discipline = "backfill",
    preemption: bool = True,
    seed: int = 0,
    cycle_limit: float | timedelta = 0.2,
    initial_backoff: float | timedelta = 1.0,
    max_backoff: float | timedelta = 10.0,
    pop_from_backoff: bool = False,
    rescoring: bool = False,
    scoring: Scoring = "kube",
    random_ties: bool = False,
    members: Mapping[str, Source] | None = None,
    assume: str | Sequence[str] = (),
    base: str | os.PathLike[str] = ".",
) -> Simulation:
    """Run a cluster through time. The same input and `seed` always give the same history.

    Parameters
    ----------
    scenario
        A scenario file, or a dict of its keys: the options given here override its own. Or a cluster: a Cluster, a
        manifest, a table, a folder, or a list of anything that `load` reads.
    events
        Dicts such as `{"at": 30, "delete": "Pod/default/web-1"}`. A table's `arrival` and `duration` need none.
    until
        The end, in seconds of virtual time or like 1h30m or 30d. By default, once nothing more can happen.
    policy
        "kube" tries one pod or gang at a time. "optimal" places all that are ready at an instant together, packs
        jobs tightly and starts the shortest first.
    queue
        Under "backfill" any pod that fits may start. Under "reserve" it may unless that would delay the job that is
        due first, by its arrival and its work. Under "strict" none takes a node that an earlier one waits for.
    preemption
        Evict pods of lower priority for one that fits nowhere, as kube-scheduler does.
    cycle_limit
        Seconds of counted work for each search of the optimal policy.
    initial_backoff
        Seconds of delay after a pod's first failed attempt. It doubles with each further one.
    max_backoff
        The longest delay after a failed attempt, in seconds.
    pop_from_backoff
        Try a pod before its delay is over if no other is ready.
    rescoring
        Keep a cached ranking even when its last winner has room for more.
    scoring
        How a pod's node is chosen: by kube-scheduler's scores, or so as to cause the least GPU "fragmentation".
    random_ties
        Draw anew for each attempt which of equal nodes wins, so that each `seed` gives another history.
    members
        The nodes and pods of Karmada member clusters, by name: a Cluster or whatever `load` reads.
    base
        The folder that paths start from. For a scenario file it is by default the file's own.
    """
    end = None if until is None else instant(until, "until")
    simulator = Simulator(
        scenario,
        events=events,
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
        random_ties=random_ties,
        members=members,
        assume=assume,
        base=base,
    )
    if end is None:
        return simulator.run().result()
    return simulator.advance(until=end).result()


def is_scenario(source: Source) -> bool:
    """A dict or a path is a scenario unless it is plainly something else. A pipe is always one."""
    if isinstance(source, Mapping):
        return not _is_cluster_data(source)
    if not isinstance(source, str | os.PathLike):
        return False
    path = Path(source)
    if path.suffix.lower() in TABLE_SUFFIXES or os.path.isdir(path):
        return False
    if not os.path.isfile(path):
        return True
    if path.stat().st_size > MAX_SCENARIO_BYTES:
        return False
    if holds_table(source):
        return False
    with located(str(source)):
        return not any(map(_is_cluster_data, read_documents(source)))


def _is_cluster_data(document: object) -> bool:
    """Whether it is a Kubernetes object, or a list or row that says its kind. No scenario has the key `kind`."""
    if isinstance(document, list):
        return any(map(_is_cluster_data, document))
    return isinstance(document, Mapping) and "kind" in document


def _simulate_scenario(source: Mapping[str, Any] | str | os.PathLike[str], options: dict[str, Any]) -> Simulation:
    is_file = not isinstance(source, Mapping)
    base = options.pop("base", "." if isinstance(source, Mapping) else Path(source).parent)
    if "cycle_limit" in options or "time_limit" in options:
        # In a scenario these are two names of one option, so either overrides both.
        options = {"time_limit": None, "cycle_limit": None} | options
    with located(str(source) if is_file else "scenario"):
        scenario = read_scenario(source, {"simulate": partial(question_keys, "simulate", simulate)}, only="simulate")
        inputs = on_disk(scenario.inputs(overrides=options), base)
        result = ask(simulate, inputs, load_cluster(inputs.reading))
        assert isinstance(result, Simulation)
        if scenario.axes:
            result.warnings.append("The sweep was left out: simulate makes one run, and `podfit run` makes them all.")
        if scenario.expectations:
            result.unmet = unmet(scenario.expectations, flat_figures(result))
            result.warnings += [f"Not as expected: {each}." for each in result.unmet]
        return result
