"""What the GPUs could hold if nothing else mattered, as constraints for a pooled model.

Adding up fractions would let two pods of 0.6 share the 1.2 that two half-used GPUs have left. Here each device is a
path from its free amount down towards 0, with a step for each share that it holds.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence

from podfit.encoding.arrays import Ints
from podfit.encoding.spec import WHOLE_DEVICE
from podfit.solver.models.formulation import Formulation
from podfit.solver.models.linear import Model

_MOST_STEPS = 8_000
_GRAINS = (1, 5, 10, 25)
"""Sizes are rounded down to the finest of these that keeps the model small. Smaller shares only allow more."""


def add_device_flow(formulation: Formulation, model: Model, supply: Sequence[tuple[Ints, int | None]]) -> None:
    """`supply` lists nodes, each lot with the variable that says how many such lots there are, or None for one."""
    devices = formulation.encoding.devices
    start = formulation.scope.state
    if devices is None:
        return
    least = devices.thousandths + devices.amounts * WHOLE_DEVICE // devices.size.max(axis=0)
    part = int((formulation.problem.wanted * devices.count @ least).argmax())
    sources: defaultdict[int, list[tuple[int | None, int]]] = defaultdict(list)
    for nodes, variable in supply:
        free = -(-start.devices[nodes, :, part] * WHOLE_DEVICE // devices.size[nodes, part, None])
        for level, count in Counter(free[free > 0].tolist()).items():
            sources[level].append((variable, count))
    most = sum(
        count * (1 if variable is None else model.upper[variable])
        for each in sources.values()
        for variable, count in each
    )
    cells = [cell for cell in formulation.cells if devices.count[cell.signature]]
    for grain in _GRAINS:
        sizes = (least[:, part] // grain * grain).tolist()
        steps = _steps(set(sources), {sizes[cell.signature] for cell in cells} - {0})
        if len(steps) <= _MOST_STEPS:
            break
    balance: defaultdict[int, list[tuple[int, int]]] = defaultdict(list)
    slots: defaultdict[int, list[tuple[int, int]]] = defaultdict(list)
    for level, size in steps:
        step = model.variable(most)
        balance[level].append((step, 1))
        balance[level - size].append((step, -1))
        slots[size].append((step, -1))
    for cell in cells:
        if sizes[cell.signature]:
            slots[sizes[cell.signature]].append((cell.variable, int(devices.count[cell.signature])))
    for terms in slots.values():
        model.at_most(terms, 0)
    for level, terms in balance.items():
        bought = [(variable, -count) for variable, count in sources[level] if variable is not None]
        model.at_most(terms + bought, sum(count for variable, count in sources[level] if variable is None))


def _steps(levels: set[int], sizes: set[int]) -> list[tuple[int, int]]:
    """(free before, size) of every step that a device can take when it gets its shares largest first."""
    steps = []
    for size in sorted(sizes, reverse=True):
        levels |= {lower for level in levels for lower in range(level, -1, -size)}
        steps += [(level, size) for level in sorted(levels) if level >= size]
    return steps
