"""A bound on a fleet's cost that takes no search, for problems so large that the search may never reach the cost."""

from __future__ import annotations

import numpy as np

from podfit.encoding.arrays import Ints
from podfit.encoding.resources import FIRST_COLUMNS
from podfit.solver.sizing.fleet_problems import FleetProblems


def cost_by_totals(problems: FleetProblems, pods: Ints) -> int:
    """No fleet that holds that many `pods` of each signature costs less.

    Each offering charges a pod for the part of one resource that it takes, so the pods of a node pay at most its price.
    Every pod pays the least that any offering asks. What the cluster's own nodes could hold is then taken off.
    """
    sample = problems.sample
    resources = sample.encoding.resources
    signatures = np.flatnonzero(pods)
    if not len(signatures) or not len(problems.offerings):
        return 0
    demand = resources.demand[signatures][:, resources.spec_columns].astype(float)
    free = sample.start.free[:, resources.spec_columns].clip(0).astype(float)
    room = free[problems.sample_node]
    fits = np.array([sample.encoding.rules(each).allowed[problems.sample_node] for each in signatures.tolist()])
    for column in range(demand.shape[1]):
        fits &= demand[:, column, None] <= room[:, column]
    devices = [column for column in range(len(FIRST_COLUMNS), demand.shape[1]) if "/" in resources.names[column]]
    best = 0.0
    for usual in range(len(FIRST_COLUMNS)):
        for device in (None, *devices):
            charged = np.full(len(room), usual) if device is None else np.where(room[:, device] > 0, device, usual)
            unit_price = problems.offerings.price / room[np.arange(len(room)), charged].clip(1)
            pays = np.where(fits, demand[:, charged] * unit_price, np.inf).min(axis=1)
            pays[np.isinf(pays)] = 0
            on_own_nodes = sum(
                unit_price[charged == column].max() * free[: problems.own, column].sum()
                for column in set(charged.tolist())
            )
            best = max(best, pays @ pods[signatures] - on_own_nodes)
    return int(best * (1 - 1e-9))
