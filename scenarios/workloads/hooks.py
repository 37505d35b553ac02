"""Helm's and Argo CD's hooks, which are rendered among a release's objects."""

from __future__ import annotations

from collections.abc import Mapping

HOOK_ANNOTATIONS = ("helm.sh/hook", "argocd.argoproj.io/hook")
HOOKS_BEFORE = frozenset(("pre-install", "pre-upgrade", "PreSync"))
HOOKS_AFTER = frozenset(("post-install", "post-upgrade", "PostSync"))


def hooks_of(annotations: Mapping[str, str]) -> set[str]:
    """The occasions on which an object is created; none for an ordinary one."""
    return {name.strip() for key in HOOK_ANNOTATIONS for name in annotations.get(key, "").split(",")} - {""}


def is_left_out_of_release(annotations: Mapping[str, str]) -> bool:
    """Whether the object is a hook that runs only as a test, or on deletion, rollback or failure."""
    hooks = {name.lower() for name in hooks_of(annotations)}
    return bool(hooks) and hooks.isdisjoint(name.lower() for name in (*HOOKS_BEFORE, *HOOKS_AFTER, "Sync"))
