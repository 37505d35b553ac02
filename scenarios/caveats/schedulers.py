"""The caveats of a pod whose scheduler may filter or score nodes in a way that podfit does not have."""

from __future__ import annotations

from collections.abc import Iterator

from podfit.encoding.caveats import Caveat, caveat, listing
from podfit.encoding.spec import DEFAULT_SCHEDULER, PodSpec
from podfit.scenarios.admission.server_settings import ServerSettings
from podfit.scenarios.kinds.api_server import OWN_SCHEDULER_FILE
from podfit.scenarios.kinds.profiles import Profiles

_ALWAYS_SCORED = 100
"""kube-scheduler scores this many feasible nodes, whatever its `percentageOfNodesToScore`."""


class SchedulerCaveats:
    def __init__(self, profiles: Profiles, server: ServerSettings, nodes: int) -> None:
        self._profiles = profiles
        self._server = server
        self._nodes = nodes

    def caveats_of(self, spec: PodSpec) -> Iterator[Caveat]:
        name = spec.scheduler_name
        configured = self._profiles.of(name)
        if configured.unknown_filters:
            yield caveat("scheduler-filters", f"{configured.profile.name} ({listing(configured.unknown_filters)})")
        if not self._profiles.knows(name):
            yield caveat("unknown-scheduler", name)
        if spec.node_name:
            return
        scorers = configured.unknown_scorers
        if configured.percentage_scored and self._nodes > _ALWAYS_SCORED:
            scorers += (f"a sample of {configured.percentage_scored}% of the nodes",)
        if scorers:
            yield caveat("scheduler-scores", f"{configured.profile.name} ({listing(scorers)})")
        if name == DEFAULT_SCHEDULER and not self._profiles.states_default:
            if OWN_SCHEDULER_FILE in self._server.signs:
                yield caveat("scheduler-configuration")
                yield caveat("other-scheduler", f"{DEFAULT_SCHEDULER} (add the file that its --config names)")
            name = self._server.substitute_scheduler or name
        if self._profiles.lacks_scores_of(name):
            yield caveat("other-scheduler", name)
