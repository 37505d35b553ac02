"""How many of its pods a Job can lose to evictions and dead nodes before it fails."""

from __future__ import annotations

from podfit.scenarios.inventory import Draft, Manifest
from podfit.scenarios.workloads.controllers import CronJobSpec, FailureRule, JobSpec, Object

INDEX_FAILURES = "batch.kubernetes.io/job-index-failure-count"
_DEFAULT_BACKOFF_LIMIT = 6
_EXIT_CODES_WHEN_STOPPED = (143, 137)
"""Of a container that ends on SIGTERM, and of one that has to be killed."""


class JobRetries:
    """What one Job, or the next run of a CronJob, makes of a disrupted pod."""

    def __init__(self, manifest: Manifest) -> None:
        if manifest.kind == "CronJob":
            self._spec = manifest.read(Object[CronJobSpec]).spec.job_template.spec
            self._failed = 0
        else:
            job = manifest.read(Object[JobSpec])
            self._spec = job.spec
            self._failed = (manifest.replaced.read(Object[JobSpec]) if manifest.replaced else job).status.failed
        self.awaits_end = self._spec.awaits_end
        rules = self._spec.pod_failure_policy.rules if self._spec.pod_failure_policy else ()
        self._actions = {
            next((rule.action for rule in rules if _matches(rule, code)), "Count") for code in _EXIT_CODES_WHEN_STOPPED
        }

    @property
    def left(self) -> int | None:
        """How many more of its pods it would replace; None for any number."""
        if "FailJob" in self._actions:
            return 0
        limit = self._spec.backoff_limit
        if self._actions == {"Ignore"} or (limit is None and self._spec.backoff_limit_per_index is not None):
            return None
        return max(0, (_DEFAULT_BACKOFF_LIMIT if limit is None else limit) - self._failed)

    def why_not_replaced(self, draft: Draft) -> str:
        """Empty if the Job would replace that pod."""
        if not self._actions.isdisjoint(("FailJob", "FailIndex")):
            return "its Job's podFailurePolicy gives up on a disrupted pod"
        if self.left == 0:
            return "its Job has no retry left under its backoffLimit"
        limit = self._spec.backoff_limit_per_index
        failures = dict(draft.annotations).get(INDEX_FAILURES, "0")
        if limit is not None and self._actions != {"Ignore"} and failures.isdecimal() and int(failures[:10]) >= limit:
            return "its index has no retry left under its Job's backoffLimitPerIndex"
        return ""


def _matches(rule: FailureRule, exit_code: int) -> bool:
    if codes := rule.on_exit_codes:
        return (exit_code in codes.values) == (codes.operator == "In")
    return any(each.type == "DisruptionTarget" and each.status.lower() == "true" for each in rule.on_pod_conditions)
