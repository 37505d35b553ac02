"""The status of a Karmada ResourceBinding."""

from __future__ import annotations

from podfit.events.conditions import StatusCondition, condition_after
from podfit.events.history import History

SUCCESS = "Success"


class ResourceBindingStatus:
    """Each change goes into the history."""

    def __init__(self, name: str, history: History) -> None:
        self._name = name
        self._history = history
        self.conditions: dict[str, StatusCondition] = {}
        self.observed_generation = 0
        self.scheduled_at: float | None = None
        """The time of the last success."""
        self.failures = 0
        """Since the last success."""
        self.failed_at = 0.0

    @property
    def reason(self) -> str:
        """The reason of the `Scheduled` condition; empty before the first attempt."""
        return self.conditions["Scheduled"].reason if self.conditions else ""

    @property
    def is_scheduled(self) -> bool:
        return self.reason == SUCCESS

    def succeed(self, generation: int, clusters: dict[str, int], *, moved: bool) -> None:
        """`moved` says that `clusters` differs from the targets before the attempt."""
        self.failures = 0
        self.observed_generation = generation
        self.scheduled_at = self._history.clock.now
        self._set_scheduled(SUCCESS, "Binding has been scheduled successfully.", clusters, moved)

    def fail(self, reason: str, message: str, clusters: dict[str, int], *, moved: bool) -> None:
        self.failures += 1
        self.failed_at = self._history.clock.now
        self._set_scheduled(reason, message, clusters, moved)

    def set_fully_applied(self, applied: bool) -> None:
        if applied:
            self._set("FullyApplied", True, "FullyAppliedSuccess", "All works have been successfully applied")
        else:
            message = "Failed to apply all works, see status.aggregatedStatus for details"
            self._set("FullyApplied", False, "FullyAppliedFailed", message)

    def _set_scheduled(self, reason: str, message: str, clusters: dict[str, int], moved: bool) -> None:
        history = self._history
        status = reason == SUCCESS
        if self._set("Scheduled", status, reason, message) or moved:
            history.bindings.append((history.clock.now, self._name, str(status), reason, clusters, message))
            history.note("BindingScheduled" if status else "FailedScheduling", self._name, message=message)

    def _set(self, condition_type: str, status: bool, reason: str, message: str) -> bool:
        """Whether the condition has changed."""
        old = self.conditions.get(condition_type)
        new = condition_after(old, self._history.clock.now, status, reason, message)
        if new == old:
            return False
        self.conditions[condition_type] = new
        self._history.note_condition("ResourceBinding", self._name, condition_type, new)
        return True
