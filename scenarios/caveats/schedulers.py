"""The caveats of a pod whose scheduler may filter or score nodes in a way that podfit does not have."""

from __future__ import annotations

from collections.abc import Iterator

from podfit.encoding.caveats import Caveat, caveat, listing
from podfit.encoding.spec import DEFAULT_SCHEDULER, PodSpec
from podfit.scenarios.admission.server_settings import ServerSettings
from podfit.scenarios.kinds.api_server import INSTALLED_SCHEDULER_FILE, OWN_SCHEDULER_FILE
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
            yield from self._of_unseen_profile()
            name = self._server.substitute_scheduler or name
        if self._profiles.lacks_scores_of(name):
            yield caveat("other-scheduler", name)

    def _of_unseen_profile(self) -> Iterator[Caveat]:
        """For the signs that the default scheduler has a configuration which the input lacks."""
        server = self._server
        if OWN_SCHEDULER_FILE in server.signs:
            yield caveat("scheduler-configuration")
        if server.provider == "OpenShift":
            yield caveat("other-scheduler", f"{DEFAULT_SCHEDULER} (add OpenShift's Scheduler object)")
        elif not server.signs.isdisjoint((OWN_SCHEDULER_FILE, INSTALLED_SCHEDULER_FILE)):
            yield caveat("other-scheduler", f"{DEFAULT_SCHEDULER} (add the file that its --config names)")
