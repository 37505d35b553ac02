"""A rule of a policy engine that refuses what breaks it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

from podfit.scenarios.admission.api_requests import ApiRequest
from podfit.scenarios.admission.engines.fields_read import FieldsRead
from podfit.scenarios.admission.engines.redaction import redacted
from podfit.scenarios.admission.matching import all_hold
from podfit.scenarios.inventory import Manifest
from podfit.scenarios.workloads.expansion import digest

Test: TypeAlias = Callable[[ApiRequest], bool | None]
"""A question about a request. It gives None if the input does not tell."""


@dataclass(frozen=True, eq=False)
class EngineRule:
    """One rule of Kyverno, or one constraint of Gatekeeper."""

    name: str
    """As the engine's audit has it."""
    webhook: str
    """The start of the names of the webhooks that enforce it."""
    applies: Test
    """Whether it matches a request, and refuses it if it is broken."""
    holds: Test
    """Whether the object of a request meets it."""
    reads: FieldsRead
    changed_at: float
    """When it was last changed, in seconds since 1970; infinite if that is not known, or is yet to come."""
    is_live: bool
    """The cluster has it in this form. An audit under its name is otherwise about another rule."""
    is_fully_audited: bool = False
    """Its audit has seen every object, and lists all that break it."""
    is_same_everywhere: bool = False
    """An object that it has passed in one namespace shows what it passes in another."""
    judged_templates: Sequence[str] = ()
    """The kinds of workload whose templates it judges as it does pods."""
    allows_old_faults: bool = False
    """It passes an update to an object that broke it already."""

    @cached_property
    def digest(self) -> str:
        """By this a snapshot notes on a pod that it meets the rule."""
        return digest([self.name, self.reads.text])

    def verdict(self, request: ApiRequest) -> bool | None:
        """Whether the object meets it, by a snapshot's note or by evaluation; None if neither tells."""
        return (self.reads.is_same_for_replacement and self.digest in request.passed) or self.holds(request)


def stored_version(manifest: Manifest, record: type[Any]) -> Manifest:
    """The live policy or constraint whose spec a manifest repeats, or else the manifest."""
    old = manifest.replaced
    return old if old and redacted(old.read(record).spec) == redacted(manifest.read(record).spec) else manifest


def not_evaluated(_: ApiRequest) -> None:
    """The `Test` of a rule in Rego, or of a pattern with variables."""


def expressions_test(conditions: Sequence[str], validations: Sequence[str]) -> Test:
    """The test of a rule in CEL, with its variables written out."""

    def holds(request: ApiRequest) -> bool | None:
        applies = all_hold(conditions, request)
        if applies is False or (valid := all_hold(validations, request)):
            return True
        return valid if applies else None

    return holds
