"""Shared GPUs."""

from __future__ import annotations

from podfit.scenarios import api


def node_gpus(room: dict[str, int], metadata: api.Metadata) -> int:
    return 0


def assigned_devices(annotations: object) -> tuple[int, ...]:
    return ()
