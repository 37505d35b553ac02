"""The most valuable content for one node of each class, with a bound that is true however narrow the search was.

It is a dynamic program over the shapes, largest first, for all classes at once. Each partial content has an upper
bound on what it can grow to. When there are too many, those with the lowest bounds are dropped, and the highest
bound that was dropped is what the answer may be short of.
"""

from __future__ import annotations

import numpy as np

from podfit.encoding.arrays import Floats, Ints, ranks_within
from podfit.solver.budget import Budget
from podfit.solver.node_classes import Knapsacks
from podfit.solver.pricing import Patterns

_PRICE_ROUNDS = 10
_KEPT_PRICES = (0, 2, 5, 9)
_TOLERANCE = 1e-9


def _resource_prices(room: Floats, demand: Floats, value: Floats, limit: Ints) -> Floats:
    """(prices, classes, resources): several guesses at what a unit of each resource is worth.

    Any prices give a bound: what the room costs, plus each pod's value above its cost. A guess weighs the resources,
    fills the node in order of value for weight, and takes the rate of the first pod that does not fit.
    """
    classes = np.arange(len(room))[:, None]

    def guess(weights: Floats, filled: float) -> tuple[Floats, Floats]:
        weights = weights / weights.sum(axis=1, keepdims=True) / np.maximum(room, 1)
        size = weights @ demand.T + 1e-12
        order = np.argsort(-value / size, axis=1)
        sizes, copies = size[classes, order], limit[classes, order]
        ends = np.cumsum(sizes * copies, axis=1)
        rate = ((value / size)[classes, order] * (ends > filled)).max(axis=1, keepdims=True)
        taken = np.zeros_like(value)
        taken[classes, order] = np.clip((filled - ends) / sizes + copies, 0, copies)
        return weights * rate, taken @ demand / np.maximum(room, 1)

    weights, prices = np.ones_like(room), []
    for number in range(_PRICE_ROUNDS):
        price, use = guess(weights, 1.0)
        if number in _KEPT_PRICES:
            prices.append(price)
        weights = weights * np.exp(np.clip(use - 1, -1, 1) * 2 / (1 + number) ** 0.5)
    prices.append(guess(weights, 0.2)[0])
    for column in np.eye(room.shape[1]):
        prices += [
            guess(np.broadcast_to(column + 1e-9, room.shape), 0.2)[0],
            guess(column + weights / weights.sum(axis=1, keepdims=True), 0.5)[0],
        ]
    return np.array(prices)


def best_patterns(
    knapsacks: Knapsacks, value: Floats, limit: Ints, enough: Floats, width: int, each: int, budget: Budget
) -> tuple[Patterns, Floats]:
    """Up to `each` contents for every class that are worth more than `enough`, and (classes,) a bound for each class.

    `width` is how many partial contents are kept, over all the classes.
    """
    classes, demand = len(enough), knapsacks.demand
    limit = limit * (value > 0)
    room = knapsacks.room.astype(float)
    prices = _resource_prices(room, demand.astype(float), value, limit)
    margin = value - prices @ demand.T.astype(float)
    ahead = np.maximum(margin, 0) * limit
    priced = (prices * room).sum(axis=2)
    limit = limit * ((priced + ahead.sum(axis=2)).min(axis=0) > enough)[:, None]
    ahead = (np.maximum(margin, 0) * limit).sum(axis=2)
    shapes = np.flatnonzero(limit.any(axis=0))
    shapes = shapes[
        np.argsort(
            -(demand[shapes] / np.maximum(room[limit.any(axis=1)].mean(axis=0) if len(shapes) else 1, 1)).sum(axis=1)
        )
    ]
    clashing = np.flatnonzero(knapsacks.clash.any(axis=0))
    bars = np.packbits(knapsacks.clash[:, clashing], axis=1)
    bit = {shape: (place // 8, 128 >> place % 8) for place, shape in enumerate(clashing.tolist())}

    # One entry for each partial content. `trail` indexes the record of its last addition.
    owner = np.flatnonzero(limit.any(axis=1))
    left, worth, trail = knapsacks.room[owner].T.copy(), np.zeros(len(owner)), np.full(len(owner), -1)
    base, barred = priced[:, owner], np.zeros((len(owner), bars.shape[1]), np.uint8)
    records: list[tuple[Ints, int, int]] = []
    finds: list[tuple[Ints, Floats, Ints]] = []
    recorded, best, dropped = 0, enough.copy(), enough.copy()
    for shape in shapes.tolist():
        if not budget.left:
            np.maximum.at(dropped, owner, (base + ahead[:, owner]).min(axis=0))
            break
        # Lots of 1, 2, 4, ... pods and a remainder can make up any count.
        remaining, lot = limit[:, shape].copy(), 1
        while remaining.any() and len(owner):
            budget.count_arrays(25, 3 * len(owner))
            lots = np.minimum(remaining, lot)
            remaining, lot = remaining - lots, 2 * lot
            gain = margin[:, :, shape] * lots
            ahead -= np.maximum(gain, 0)
            copies = lots[owner]
            fits = copies > 0
            for column in np.flatnonzero(demand[shape]).tolist():
                fits &= left[column] >= copies * demand[shape, column]
            if shape in bit:
                fits &= barred[:, bit[shape][0]] & bit[shape][1] == 0
            parents = np.flatnonzero(fits)
            hope = (base[:, parents] + (gain + ahead)[:, owner[parents]]).min(axis=0)
            parents = parents[hope > best[owner[parents]] * (1 + _TOLERANCE)]
            if not len(parents):
                continue
            owners, copies = owner[parents], copies[parents]
            grown, trails = worth[parents] + copies * value[owners, shape], recorded + np.arange(len(parents))
            records.append((trail[parents], shape, copies))
            recorded += len(parents)
            if (good := grown > enough[owners]).any():
                finds.append((owners[good], grown[good], trails[good]))
                np.maximum.at(best, owners[good], grown[good])
            owner, worth, trail = np.append(owner, owners), np.append(worth, grown), np.append(trail, trails)
            left = np.concatenate([left, left[:, parents] - demand[shape][:, None] * copies], axis=1)
            base = np.concatenate([base, base[:, parents] + gain[:, owners]], axis=1)
            barred = np.concatenate([barred, barred[parents] | bars[shape]])
            if len(owner) > 1.5 * width:
                budget.count_arrays(25, 10 * len(owner))
                hope = (base + ahead[:, owner]).min(axis=0)
                kept = np.flatnonzero(hope > best[owner] * (1 + _TOLERANCE))
                kept = _undominated(kept, owner, left, worth, barred)
                if len(kept) > width:
                    kept = kept[np.argsort(-hope[kept])]
                    rank = ranks_within(owner[kept].astype(np.int16))
                    cut = np.searchsorted(np.cumsum(np.bincount(rank)), width) + 1
                    np.maximum.at(dropped, owner[kept[rank == cut]], hope[kept[rank == cut]])
                    kept = kept[rank < cut]
                owner, worth, trail, barred = owner[kept], worth[kept], trail[kept], barred[kept]
                left, base = left[:, kept], base[:, kept]
    return _traced(records, finds, len(demand), each), np.maximum(best, dropped) * (1 + 10 * _TOLERANCE)


def _undominated(rows: Ints, owner: Ints, left: Ints, worth: Floats, barred: np.ndarray) -> Ints:
    """Of contents that leave the same room on the same class, the most valuable."""
    parts = [owner[rows], *left[:, rows], *barred[rows].T]
    key = np.zeros(len(rows), np.int64)
    for part in parts:
        key = key * 1_000_000_007 + part
    order = np.argsort(key)
    same = np.ones(len(rows) - 1 if len(rows) else 0, bool)
    for part in parts:
        same &= np.diff(part[order]) == 0
    if not same.any():
        return rows
    rows, starts = rows[order], np.append(True, ~same)
    group = np.cumsum(starts) - 1
    top = np.flatnonzero(worth[rows] == np.maximum.reduceat(worth[rows], np.flatnonzero(starts))[group])
    return rows[top[np.diff(group[top], prepend=-1) > 0]]


def _traced(
    records: list[tuple[Ints, int, Ints]], finds: list[tuple[Ints, Floats, Ints]], shapes: int, each: int
) -> Patterns:
    if not finds:
        return Patterns(np.zeros(0, np.int64), np.zeros((0, shapes), np.int64))
    owner, worth, trail = (np.concatenate(part) for part in zip(*finds, strict=True))
    order = np.argsort(-worth)
    order = order[ranks_within(owner[order]) < each]
    owner, trail = owner[order], trail[order]
    parent = np.concatenate([record[0] for record in records])
    shape = np.repeat([record[1] for record in records], [len(record[0]) for record in records])
    copies = np.concatenate([record[2] for record in records])
    counts, rows = np.zeros((len(owner), shapes), np.int64), np.arange(len(owner))
    while len(rows):
        counts[rows, shape[trail]] += copies[trail]
        rows, trail = rows[parent[trail] >= 0], parent[trail][parent[trail] >= 0]
    return Patterns(owner, counts)
