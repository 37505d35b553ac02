"""The workloads that a release no longer has, and that `helm upgrade` or a pruning apply would delete."""

from __future__ import annotations

from collections.abc import Iterator

from podfit.encoding.caveats import Caveat, caveat
from podfit.releases.outcome import RolloutOutcome, judge
from podfit.releases.release import HookPhase, Release
from podfit.releases.setting_up import RolloutSetUp
from podfit.scenarios.cluster import Cluster
from podfit.scenarios.inventory import Inventory, Manifest
from podfit.scenarios.workloads.ownership import is_workload
from podfit.scenarios.workloads.release_marks import is_never_pruned, releases_of
from podfit.solver.budget import Budget


def pruning_caveats(
    cluster: Cluster, given: Inventory, release: Release, outcome: RolloutOutcome, budget: Budget, seed: int
) -> list[Caveat]:
    """For a release that sticks in every trial: a caveat, unless it also does so without the workloads it drops."""
    # Nothing is deleted until the hooks that come first have run.
    if any(each.phase == HookPhase.BEFORE and outcome.verdict_on(each.key) is False for each in release.changes):
        return []
    dropped = [f"{each.kind}/{each.key}" for each in _dropped_workloads(cluster.inventory, given)]
    if not dropped:
        return []
    ready = RolloutSetUp(cluster.remove(dropped), given).run(budget, seed) if budget.left else None
    if ready and judge(ready.trials, ready.release, budget).finishes is False:
        return []
    return [caveat("workload-dropped", *dropped)]


def _dropped_workloads(cluster: Inventory, given: Inventory) -> Iterator[Manifest]:
    """Tools add their marks as they apply, so those of the applied objects' namesakes count too."""
    namesakes = [each for each in cluster.manifests() if each.identity in given.entries]
    releases = {name for each in (*given.manifests(), *namesakes) for name in releases_of(each)}
    for each in cluster.manifests() if releases else ():
        if each.identity in given.entries or each.made or each.metadata.owner_references:
            continue
        if (is_workload(each) or each.operated) and not (
            releases.isdisjoint(releases_of(each)) or is_never_pruned(each)
        ):
            yield each
