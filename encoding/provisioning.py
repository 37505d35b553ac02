"""What binding pods does to a cluster."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Iterable

import numpy as np
from msgspec.structs import replace

from podfit.encoding.arrays import Ints
from podfit.encoding.bindings import Bindings, device_numbers
from podfit.encoding.labels import LabelIndex
from podfit.encoding.model import DisruptionBudget, Snapshot, Template


def with_pods_bound(snapshot: Snapshot, pods: Ints, bindings: Bindings) -> Snapshot:
    """The snapshot once the pending pods at those indices run where `bindings` has them. Every pod keeps its index."""
    every = list(snapshot.pods)
    for pod, node, devices in zip(pods.tolist(), bindings.node.tolist(), bindings.devices.tolist(), strict=True):
        every[pod] = replace(
            every[pod],
            node=snapshot.nodes[node].name,
            phase="Running",
            target="",
            devices=tuple(device_numbers(devices)),
            unready=False,
        )
    bound = {id(every[pod].template): every[pod].template for pod in pods.tolist()}.values()
    return dataclasses.replace(snapshot, pods=tuple(every), budgets=_with_current_status(snapshot.budgets, bound))


def _with_current_status(
    budgets: Iterable[DisruptionBudget], bound: Collection[Template]
) -> tuple[DisruptionBudget, ...]:
    """The status of a budget is dropped if it selects one of the newly bound pods, which it has not counted."""
    labels = LabelIndex([template.labels for template in bound])
    namespaces = np.array([template.namespace for template in bound], str)
    return tuple(
        replace(budget, status=None)
        if budget.status and (labels.select(budget.selector) & (namespaces == budget.namespace)).any()
        else budget
        for budget in budgets
    )
