"""What admission imposes on a pod, so that no edit to its manifest takes it away. Advice has to allow for it."""

from __future__ import annotations

from podfit.encoding.spec import Labels, Value


class ImposedRequest(Value, frozen=True):
    """How far a pod's request for one resource can be lowered, and where."""

    resource: str
    least: int | None = 0
    """The lowest request that the whole pod can have; None if no one setting is known to lower it."""
    fixed: int = 0
    """The part that stays: injected sidecars and overhead, or all but the `autoscaled` container."""
    autoscaled: str = ""
    """The container whose request a VerticalPodAutoscaler sets, if there is one."""


class Imposed(Value, frozen=True):
    node_selector: Labels = ()
    """The labels that a namespace, a RuntimeClass, a webhook or a queue adds, even if the manifest has them too."""
    requests: tuple[ImposedRequest, ...] = ()

    def request(self, resource: str) -> ImposedRequest:
        return next((each for each in self.requests if each.resource == resource), ImposedRequest(resource))
