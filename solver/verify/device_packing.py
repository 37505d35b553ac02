"""Choose the GPUs for pods whose nodes are already chosen."""

from __future__ import annotations

from itertools import combinations

import numpy as np

from podfit.encoding.arrays import Bools, split_by
from podfit.encoding.bindings import Bindings
from podfit.encoding.state import State

FreeDevices = tuple[tuple[int, ...], ...]
Share = tuple[tuple[int, ...], int]
"""What it needs of each device, and of how many."""


def with_devices(start: State, pods: Bindings) -> tuple[Bindings, Bools]:
    """The bindings with devices, and which pods got them. A node whose pods all have devices is left as it is."""
    devices = start.encoding.devices
    fitted = np.ones(len(pods), bool)
    if devices is None:
        return pods, fitted
    bits = pods.devices.copy()
    users = np.flatnonzero(devices.count[pods.signature])
    needs = devices.need(pods.signature, pods.node)
    counts = devices.count[pods.signature]
    users = users[np.argsort(-needs[users, -1], kind="stable")]
    on_node = split_by(pods.node[users], len(start.free))
    known: dict[tuple[FreeDevices, tuple[Share, ...]], list[int]] = {}
    for node in np.unique(pods.node[users[bits[users] == 0]]).tolist():
        rows = users[on_node[node]]
        room = tuple(map(tuple, start.devices[node, : devices.installed[node]].tolist()))
        shares = tuple(zip(map(tuple, needs[rows].tolist()), counts[rows].tolist(), strict=True))
        if (room, shares) not in known:
            known[room, shares] = pack_devices(room, shares)
        packed = known[room, shares]
        bits[rows[: len(packed)]] = packed
        fitted[rows[len(packed) :]] = False
    return Bindings(pods.signature, pods.node, bits), fitted


def pack_devices(room: FreeDevices, shares: tuple[Share, ...], most_tries: int = 20_000) -> list[int]:
    """The devices of each share, for as many of the first shares as a depth-first search could fit."""
    best: list[int] = []
    seen: set[tuple[int, FreeDevices]] = set()
    stack = [(room, best)]
    while stack and len(best) < len(shares) and len(seen) < most_tries:
        room, chosen = stack.pop()
        best = max(best, chosen, key=len)
        key = len(chosen), tuple(sorted(room))
        if key in seen or len(chosen) == len(shares):
            continue
        seen.add(key)
        need, count = shares[len(chosen)]
        left = [tuple(have - take for have, take in zip(device, need, strict=True)) for device in room]
        fitting = sorted((number for number, rest in enumerate(left) if min(rest) >= 0), key=lambda n: left[n][::-1])
        # Equal devices are alike, so `count` of each kind are enough to choose from.
        fitting = [
            number for at, number in enumerate(fitting) if at < count or left[fitting[at - count]] != left[number]
        ]
        for numbers in list(combinations(fitting, count))[::-1]:
            after = tuple(left[number] if number in numbers else device for number, device in enumerate(room))
            stack.append((after, [*chosen, sum(1 << number for number in numbers)]))
    return best
