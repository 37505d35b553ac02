"""What admission imposes on a pod, so that no edit to its manifest takes it away. Advice has to allow for it."""

from __future__ import annotations

from podfit.encoding.spec import Labels, Toleration, Value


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
    allowed_tolerations: tuple[Toleration, ...] = ()
    """Its namespace refuses a pod with any other. Empty if all are allowed."""

    def request(self, resource: str) -> ImposedRequest:
        return next((each for each in self.requests if each.resource == resource), ImposedRequest(resource))


def is_allowed(toleration: Toleration, allowed: tuple[Toleration, ...]) -> bool:
    """Whether a namespace with that list admits the toleration. An empty list admits any."""
    return not allowed or any(_includes(each, toleration) for each in allowed)


def _includes(wider: Toleration, other: Toleration) -> bool:
    """Whether one toleration tolerates all that the other does, for at least as long."""
    if wider.key != other.key and (wider.key or wider.operator != "Exists"):
        return False
    if wider.effect not in ("", other.effect):
        return False
    longest = wider.seconds if wider.effect == "NoExecute" else None
    if longest is not None and (other.seconds is None or other.seconds > longest):
        return False
    return wider.operator == "Exists" or (other.operator == "Equal" and wider.value == other.value)
