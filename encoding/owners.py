"""The owner of a pod: its workload, or the pod itself if it has none."""

from __future__ import annotations

from typing import TypeAlias

from podfit.encoding.model import Pod

Owner: TypeAlias = tuple[str, str]
"""The kind and the `namespace/name` of a pod's workload or, if it has none, of the pod."""


def owner_of(pod: Pod) -> Owner:
    workload = pod.template.workload
    return (workload.kind, workload.name) if workload else ("Pod", pod.name)
