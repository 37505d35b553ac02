"""A proof that a release sticks, for one that is too large to roll out in the time: no empty node would take a pod.

Nothing that the other workloads do can then help, so one trial of that workload alone speaks for the whole release.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from msgspec.structs import replace

from podfit.encoding.encode import Encoding
from podfit.encoding.owners import owner_of
from podfit.encoding.state import State
from podfit.releases.outcome import RolloutOutcome
from podfit.releases.release import Release, WorkloadChange
from podfit.releases.trials import RolloutTrials
from podfit.scenarios.assembly import Assembler
from podfit.scenarios.cluster import Cluster
from podfit.scenarios.inventory import Inventory, Manifest
from podfit.solver.budget import Budget

_KINDS = (("apps", "Deployment"), ("apps", "StatefulSet"))
_WORKLOADS_AT_A_TIME = 400
"""So many are encoded between two looks at the clock."""
_SECONDS_A_WORKLOAD = 5e-4
"""What a budget counts for each of them."""
_MOST_WORKLOADS = 20


def workloads_without_node(cluster: Cluster, objects: Sequence[Manifest], budget: Budget) -> list[Manifest]:
    """Some of the workloads whose pods, as they are written, no empty node takes. Admission may yet change that.

    It looks at as many as the time allows, and first at those that have pending pods.
    """
    waiting = {owner_of(pod) for pod in cluster.snapshot.pods if not pod.node}
    workloads = (each for each in objects if each.identity[:2] in _KINDS)
    in_order = sorted(workloads, key=lambda each: (each.kind, each.key) not in waiting)
    found: list[Manifest] = []
    for start in range(0, len(in_order), _WORKLOADS_AT_A_TIME):
        if not budget.left or len(found) >= _MOST_WORKLOADS:
            break
        batch = in_order[start : start + _WORKLOADS_AT_A_TIME]
        budget.count(_SECONDS_A_WORKLOAD * len(batch))
        alone = Inventory(entries={each.identity: replace(each, scale=1, live=False) for each in batch})
        pods = tuple(pod for pod in Assembler(alone, cluster.options).run().snapshot.pods if not pod.template.claims)
        empty = State(Encoding(dataclasses.replace(cluster.snapshot, pods=pods)))
        signatures = empty.encoding.signatures.of_pod.tolist()
        owners = {owner_of(pod) for pod, each in zip(pods, signatures, strict=True) if not empty.copies(each).any()}
        found += [each for each in batch if (each.kind, each.key) in owners]
    return found[:_MOST_WORKLOADS]


def proved_to_stick(trials: RolloutTrials, release: Release, budget: Budget) -> tuple[Release, RolloutOutcome] | None:
    """The release cut down to one such workload, and its trial. None if none is found in the time."""
    if not release.changes or not budget.left:
        return None
    trials.encode(release)
    empty = State(trials.cluster.occupancy.encoding)
    empty.set_present(trials.cluster.occupancy.state.present)
    for change in [each for each in release.changes if budget.left and _needs_a_missing_node(each, trials, empty)]:
        assert change.workload is not None
        part = dataclasses.replace(release, changes=(change,))
        trial = trials.run(part, 0, budget)
        if trial is None:
            return None
        progress = trial.progress[change.key]
        pending = progress.obstacle and progress.obstacle.pending
        if pending and not progress.updated and (change.kind == "new" or pending.revision == change.workload.revision):
            conclusive = dataclasses.replace(trial, is_conclusive=True)
            return part, RolloutOutcome([conclusive], [0], [trials.bystander_findings(part)])
    return None


def _needs_a_missing_node(change: WorkloadChange, trials: RolloutTrials, empty: State) -> bool:
    """Whether none of its new pods fits. One that has a claim is left out, as a trial may decide where its disk is."""
    workload = change.workload
    if workload is None or workload.manifest.identity[:2] not in _KINDS or change.objection:
        return False
    if change.kind not in ("new", "updated") or workload.strategy is None or workload.strategy.type == "OnDelete":
        return False
    for new in change.new_pods():
        signature = trials.cluster.occupancy.encoder.signature_of(new.pod.template)
        if signature < 0 or new.pod.template.claims or empty.copies(signature).any():
            return False
    return True
