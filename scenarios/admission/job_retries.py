"""How many of its pods a Job can lose to evictions and dead nodes before it fails."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from podfit.scenarios.inventory import Draft, Manifest
from podfit.scenarios.workloads.controllers import CronJobSpec, FailureRule, JobSpec, Object

INDEX_FAILURES = "batch.kubernetes.io/job-index-failure-count"
_DEFAULT_BACKOFF_LIMIT = 6
_EXIT_CODES_WHEN_STOPPED = (143, 137)
"""Of a container that ends on SIGTERM, and of one that has to be killed. One that handles the signal may have any."""
_BY_SEVERITY = ("Ignore", "Count", "FailIndex", "FailJob")


class JobRetries:
    """What one Job, or the next run of a CronJob, makes of a disrupted pod."""

    def __init__(self, manifest: Manifest) -> None:
        if manifest.kind == "CronJob":
            spec = manifest.read(Object[CronJobSpec]).spec.job_template.spec
            self._failed = 0
        else:
            job = manifest.read(Object[JobSpec])
            spec = job.spec
            self._failed = (manifest.replaced.read(Object[JobSpec]) if manifest.replaced else job).status.failed
        self.awaits_end = spec.awaits_end
        self._limit = spec.backoff_limit
        self._limit_per_index = spec.backoff_limit_per_index
        rules = spec.pod_failure_policy.rules if spec.pod_failure_policy else ()
        self._action = _actions_on(rules, _EXIT_CODES_WHEN_STOPPED)[-1]
        self._possible_actions = _actions_on(rules, range(1, 256)) if rules else [self._action]

    @property
    def left(self) -> int | None:
        """How many more of its pods it would replace; None for any number."""
        return self._retries_left(self._action)

    def why_not_replaced(self, draft: Draft) -> str:
        """Empty if the Job would replace that pod."""
        return self._objection(draft, self._action)

    def caveat_id(self, draft: Draft) -> str:
        """Empty unless another exit code than the usual ones could change whether that pod is replaced."""
        if self._objection(draft, self._action):
            return "" if self._objection(draft, self._possible_actions[0]) else "job-may-retry"
        return "" if self._possible_actions[-1] == self._action else "job-exit-code"

    def _retries_left(self, action: str) -> int | None:
        if action == "FailJob":
            return 0
        limit = self._limit
        if action == "Ignore" or (limit is None and self._limit_per_index is not None):
            return None
        return max(0, (_DEFAULT_BACKOFF_LIMIT if limit is None else limit) - self._failed)

    def _objection(self, draft: Draft, action: str) -> str:
        if action in ("FailJob", "FailIndex"):
            return "its Job's podFailurePolicy gives up on a disrupted pod"
        if self._retries_left(action) == 0:
            return "its Job has no retry left under its backoffLimit"
        limit = self._limit_per_index
        failures = dict(draft.annotations).get(INDEX_FAILURES, "0")
        if limit is not None and action != "Ignore" and failures.isdecimal() and int(failures[:10]) >= limit:
            return "its index has no retry left under its Job's backoffLimitPerIndex"
        return ""


def _actions_on(rules: Sequence[FailureRule], exit_codes: Iterable[int]) -> list[str]:
    """What the rules do with a disrupted pod that exits with any of those codes, the mildest first."""
    actions = {next((rule.action for rule in rules if _matches(rule, code)), "Count") for code in exit_codes}
    return [each for each in _BY_SEVERITY if each in actions] or ["Count"]


def _matches(rule: FailureRule, exit_code: int) -> bool:
    if codes := rule.on_exit_codes:
        return (exit_code in codes.values) == (codes.operator == "In")
    return any(each.type == "DisruptionTarget" and each.status.lower() == "true" for each in rule.on_pod_conditions)
