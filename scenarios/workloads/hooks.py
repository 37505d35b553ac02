"""Helm's hooks, which `helm template` prints among a release's objects."""

from __future__ import annotations

from collections.abc import Mapping

_OUTSIDE_A_RELEASE = {
    "test",
    "test-success",
    "test-failure",
    "pre-delete",
    "post-delete",
    "pre-rollback",
    "post-rollback",
}


def is_left_out_of_release(annotations: Mapping[str, str]) -> bool:
    """Whether the object is a hook that neither `helm install` nor `helm upgrade` creates."""
    events = {event.strip().lower() for event in annotations.get("helm.sh/hook", "").split(",")} - {""}
    return bool(events) and events <= _OUTSIDE_A_RELEASE
