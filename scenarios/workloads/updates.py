"""How a Deployment, a StatefulSet, a DaemonSet or an Argo Rollout replaces its pods when its template changes."""

from __future__ import annotations

from podfit.encoding.spec import Value
from podfit.scenarios.formats.decoding import located
from podfit.scenarios.inventory import Manifest
from podfit.scenarios.workloads.argo import ROLLOUT, RolloutSpec
from podfit.scenarios.workloads.controllers import DaemonSetSpec, DeploymentSpec, Object, StatefulSetSpec, percentage

ROLLING_KINDS = (("apps", "Deployment"), ("apps", "StatefulSet"), ("apps", "DaemonSet"))


class UpdateStrategy(Value, frozen=True):
    type: str = "RollingUpdate"
    """Or `Recreate`, or `OnDelete`; or `TrafficSwitch`, where old pods go only once a step's new ones are all ready."""
    max_surge: int | str = 0
    max_unavailable: int | str = 1
    """A string is a percentage such as `25%`."""
    partition: int = 0
    """How many of a StatefulSet's first pods keep the old template."""
    paused: bool = False
    min_ready_seconds: int = 0
    canary_weights: tuple[int, ...] = ()
    """For each step of an Argo Rollout that lets old pods go, the new version's percentage."""

    def surge(self, pods: int) -> int:
        """How many pods there may be beyond the `pods` that are wanted."""
        return percentage(self.max_surge, pods, "maxSurge") if self.type == "RollingUpdate" else 0

    def unavailable(self, pods: int, *, round_up: bool) -> int:
        """How many of the `pods` may be unavailable. A DaemonSet rounds up, and a Deployment down."""
        most = percentage(self.max_unavailable, pods, "maxUnavailable", round_up=round_up)
        return min(most if most or self.surge(pods) else 1, pods)


def update_strategy(manifest: Manifest) -> UpdateStrategy | None:
    """How a workload replaces its pods; None if its update is not modelled."""
    if manifest.identity[:2] == ROLLOUT:
        return _argo_strategy(manifest)
    if manifest.identity[:2] not in ROLLING_KINDS:
        return None
    if manifest.kind == "StatefulSet":
        stateful = manifest.read(Object[StatefulSetSpec]).spec
        return UpdateStrategy(
            stateful.update_strategy.type,
            partition=stateful.update_strategy.rolling_update.partition,
            min_ready_seconds=stateful.min_ready_seconds,
        )
    if manifest.kind == "DaemonSet":
        daemon = manifest.read(Object[DaemonSetSpec]).spec
        limits = daemon.update_strategy.rolling_update
        strategy = UpdateStrategy(
            daemon.update_strategy.type,
            limits.max_surge,
            limits.max_unavailable,
            min_ready_seconds=daemon.min_ready_seconds,
        )
    else:
        spec = manifest.read(Object[DeploymentSpec]).spec
        strategy = UpdateStrategy(
            spec.strategy.type,
            spec.strategy.rolling_update.max_surge,
            spec.strategy.rolling_update.max_unavailable,
            paused=_was_paused_by_hand(manifest) if spec.paused is None else spec.paused,
            min_ready_seconds=spec.min_ready_seconds,
        )
    with located(f"{manifest.place}: rollingUpdate"):
        percentage(strategy.max_surge, 0, "maxSurge")
        percentage(strategy.max_unavailable, 0, "maxUnavailable")
    return strategy


def _argo_strategy(manifest: Manifest) -> UpdateStrategy | None:
    spec = manifest.read(Object[RolloutSpec]).spec
    if not spec.has_modelled_update:
        return None
    canary = spec.strategy.canary
    with located(f"{manifest.place}: spec.strategy.canary"):
        surge = percentage(canary.max_surge, 100, "maxSurge")
        unavailable = percentage(canary.max_unavailable, 100, "maxUnavailable")
    if not surge and not unavailable:
        return None  # Argo marks such a Rollout as invalid.
    weights = tuple(min(step.set_weight, 100) for step in canary.steps if step.set_weight is not None)
    return UpdateStrategy(
        "TrafficSwitch" if spec.switches_traffic else "RollingUpdate",
        canary.max_surge,
        canary.max_unavailable,
        paused=spec.paused,
        min_ready_seconds=spec.min_ready_seconds,
        canary_weights=weights if canary.dynamic_stable_scale or not spec.switches_traffic else (),
    )


def _was_paused_by_hand(manifest: Manifest) -> bool:
    """`kubectl rollout pause` outlasts an applied manifest that does not mention `paused`."""
    old = manifest.replaced
    return old is not None and old.live and bool(old.read(Object[DeploymentSpec]).spec.paused)
