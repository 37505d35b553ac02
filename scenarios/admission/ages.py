"""When a rule of admission was last changed. A pod that is older shows nothing of what the rule lets through."""

from __future__ import annotations

import math
from typing import Any

from msgspec import field

from podfit.scenarios.formats.dates import epoch_seconds
from podfit.scenarios.formats.decoding import Unchecked, located
from podfit.scenarios.inventory import Draft, Manifest

CHANGED_AT = "podfit/changed-at"
"""The annotation in which a snapshot keeps `last_change`, or `creation` for a webhook configuration."""


class _FieldManager(Unchecked):
    time: str = ""
    subresource: str = ""
    fields_v1: dict[str, Any] = {}

    @property
    def may_write_spec(self) -> bool:
        return not self.fields_v1 or "f:spec" in self.fields_v1


class _DatedFields(Unchecked):
    creation_timestamp: str = ""
    generation: int = 0
    managed_fields: tuple[_FieldManager, ...] = ()


class DatedObject(Unchecked):
    metadata: _DatedFields = field(default_factory=_DatedFields)

    @property
    def creation(self) -> str:
        return self.metadata.creation_timestamp

    @property
    def last_change(self) -> str:
        """The time of the last write to its spec; empty if the object does not show that.

        For an object with no generation, such as a Namespace, a write to its metadata counts too.
        """
        if self.metadata.generation == 1:
            return self.creation
        writers = (each for each in self.metadata.managed_fields if not each.subresource)
        return max((each.time for each in writers if each.may_write_spec or not self.metadata.generation), default="")


def changed_at(manifest: Manifest) -> float:
    """When it was last changed, in seconds since 1970; infinite if that is not known, or it is yet to be applied."""
    if not manifest.live:
        return math.inf
    return _seconds(manifest, manifest.read(DatedObject).last_change, math.inf)


def created_at(manifest: Manifest) -> float:
    """When it was created, in seconds since 1970; 0 if that is not known."""
    stored = manifest.replaced or manifest
    return _seconds(stored, stored.read(DatedObject).creation, 0.0)


def is_newer(pod: Draft, time: float) -> bool:
    """Whether some live pod of that draft is known to have been created after that time."""
    if not pod.last_created:
        return False
    with located(pod.place):
        return epoch_seconds(pod.last_created, "metadata.creationTimestamp") > time


def _seconds(manifest: Manifest, time: str, default: float) -> float:
    time = manifest.metadata.annotations.get(CHANGED_AT, time)
    with located(manifest.place):
        return epoch_seconds(time, "metadata") if time else default
