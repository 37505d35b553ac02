"""The constraints that keep a site's pods within what its nodes have."""

from __future__ import annotations

from collections import defaultdict

import numpy as np

from podfit.encoding.arrays import Ints
from podfit.encoding.bindings import device_numbers
from podfit.encoding.devices import Devices
from podfit.encoding.rules.volumes import shared_volumes
from podfit.solver.models.formulation import Cell, Formulation
from podfit.solver.models.linear import Terms, total


def usable_room(free: Ints, demand: Ints) -> Ints:
    """What pods can fill of each node's free amounts. Requests in steps of 50m can use 3,900m of 3,920m."""
    step = np.maximum(np.gcd.reduce(demand, axis=0), 1)
    room: Ints = np.maximum(free, 0) // step * step
    return room


def add_capacity(formulation: Formulation) -> None:
    """Call it after asking for the goals' terms, so that a node that is paid for has room only while it is in use."""
    encoding = formulation.encoding
    free = formulation.scope.state.free
    volumes = shared_volumes(encoding.context)
    _add_caps(formulation)
    for site, (nodes, cells) in enumerate(zip(formulation.scope.sites, formulation.of_site, strict=True)):
        if not cells:
            continue
        demand = encoding.resources.demand[[cell.signature for cell in cells]]
        for column, (amounts, room) in enumerate(
            zip(demand.T.tolist(), usable_room(free[nodes], demand).T.tolist(), strict=True)
        ):
            terms = [(cell.variable, amount) for cell, amount in zip(cells, amounts, strict=True) if amount]
            users = [cell for cell, amount in zip(cells, amounts, strict=True) if amount]
            if len(nodes) == 1 and column in volumes:
                _add_attachments(formulation, site, column, terms, users)
            else:
                _add_limit(formulation, site, terms, sum(room), users)
        if encoding.devices and len(nodes) == 1:
            _add_devices(formulation, encoding.devices, site)


def _add_caps(formulation: Formulation) -> None:
    scope = formulation.scope
    site_of = {int(nodes[0]): site for site, nodes in enumerate(scope.sites) if len(nodes) == 1}
    inside = np.concatenate(scope.sites)
    for cap in formulation.problem.fleet.limits:
        outside = cap.weights @ (scope.state.present[cap.nodes] & ~np.isin(cap.nodes, inside))
        weighted = zip(cap.nodes.tolist(), cap.weights.tolist(), strict=True)
        switches = [(formulation.in_use(site_of[node]), weight) for node, weight in weighted if node in site_of]
        formulation.model.at_most(switches, cap.most - int(outside))


def _add_limit(formulation: Formulation, site: int, terms: Terms, room: int, users: list[Cell]) -> None:
    """Pods that are there already may overfill a node. That only keeps out new pods that need the same thing."""
    model = formulation.model
    staying = {cell.variable for cell in users if cell.stays}
    if staying and model.greatest([term for term in terms if term[0] in staying]) > room:
        model.at_most(terms, room, when=model.any_of([cell.variable for cell in users if not cell.stays]))
    elif formulation.is_switched(site) and model.greatest(terms) > room:
        model.at_most([*terms, (formulation.in_use(site), -room)], 0)
    else:
        model.at_most(terms, room)


def _add_attachments(formulation: Formulation, site: int, column: int, terms: Terms, users: list[Cell]) -> None:
    """A volume that several pods share counts once."""
    state = formulation.scope.state
    node = formulation.scope.sites[site][0]
    model = formulation.model
    room = int(state.free[node, column])
    terms = list(terms)
    users = list(users)
    for volume in shared_volumes(formulation.encoding.context)[column].values():
        cells = [
            cell
            for cell in formulation.of_site[site]
            if formulation.encoding.traits_of[cell.signature] in volume.members
        ]
        if state.tally(volume)[node]:
            room -= 1
        elif cells:
            terms.append((model.any_of([cell.variable for cell in cells]), 1))
            users += cells
    if any(cell.stays for cell in users):
        model.at_most(terms, max(room, 0), when=model.any_of([cell.variable for cell in users if not cell.stays]))
    else:
        model.at_most(terms, max(room, 0))


def _add_devices(formulation: Formulation, devices: Devices, site: int) -> None:
    """Shares of one size are dealt out to the node's devices, and each device holds what it is dealt."""
    model = formulation.model
    node = int(formulation.scope.sites[site][0])
    free = np.maximum(formulation.scope.state.devices[node, : devices.installed[node]], 0)
    by_size: defaultdict[tuple[int, ...], list[int]] = defaultdict(list)
    loads: list[list[tuple[Cell, list[int]]]] = [[] for _ in free]
    for cell in formulation.of_site[site]:
        if count := int(devices.count[cell.signature]):
            need = devices.need(cell.signature, node).tolist()
            for number in device_numbers(cell.devices):
                loads[number].append((cell, need))
            if not cell.stays:
                by_size[count, *need].append(cell.variable)
    for (count, *need), variables in by_size.items():
        pods = model.greatest(total(variables))
        fitting = np.where(np.array(need) > 0, free // np.maximum(need, 1), pods).min(axis=1).tolist()
        dealt = [model.variable(min(most, pods)) for most in fitting]
        model.at_most([*total(variables, count), *total(dealt, -1)], 0)
        for load, variable in zip(loads, dealt, strict=True):
            load.append((Cell(variable, -1, site), need))
            if count > 1:
                model.at_most([(variable, 1), *total(variables, -1)], 0)
    for load, room in zip(loads, free.tolist(), strict=True):
        for part, most in enumerate(room):
            terms = [(cell.variable, need[part]) for cell, need in load if need[part]]
            _add_limit(formulation, site, terms, most, [cell for cell, _ in load])
