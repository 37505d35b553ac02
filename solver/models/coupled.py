"""Spread, affinity and anti-affinity as constraints on the final state.

The scheduler judges each pod when it binds. Each constraint here is something that follows for the final state,
whatever the order was. A constraint whose domains cut across the sites is left out, which only allows more.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from podfit.encoding.arrays import Ints
from podfit.encoding.constraints import Attraction, Exclusion, Skew, Topology
from podfit.solver.couplings import Couplings, counters_of
from podfit.solver.models.formulation import MIXED, Cell, Formulation
from podfit.solver.models.linear import total

ByDomain = defaultdict[int, list[int]]


def add_couplings(formulation: Formulation, couplings: Couplings, cautious: bool = False) -> None:
    """Adds the constraints of spread, affinity and anti-affinity to a model.

    With `cautious`, spread must hold as if every other counted pod came first. That is no longer a bound.
    """
    for each in couplings.touching(formulation.of_traits):
        holding = [cell for cell in _cells(formulation, couplings.holders[each]) if not cell.stays]
        counted = _cells(
            formulation, couplings.kept_apart(each) if isinstance(each, Exclusion) else couplings.members[each]
        )
        sites = {cell.site for cell in (*holding, *counted)}
        if any(MIXED in formulation.domains(one.topology)[site] for one in counters_of(each) for site in sites):
            continue
        if isinstance(each, Exclusion):
            _add_exclusion(formulation, each, holding, counted)
        elif isinstance(each, Attraction):
            _add_attraction(formulation, each, couplings.holders[each], holding, counted)
        else:
            _add_skew(formulation, each, couplings.holders[each], holding, counted, cautious)


def _cells(formulation: Formulation, traits: Iterable[int]) -> list[Cell]:
    return [cell for each in sorted(traits) for cell in formulation.of_traits.get(each, ())]


def _by_domain(formulation: Formulation, topology: Topology, cells: Iterable[Cell]) -> ByDomain:
    """The variables of the cells, by the domain in which their pods count."""
    domains = formulation.domains(topology)
    variables = ByDomain(list)
    for cell in cells:
        if (domain := domains[cell.site][1]) >= 0:
            variables[domain].append(cell.variable)
    return variables


def _fixed_holders(formulation: Formulation, topology: Topology, holders: frozenset[int]) -> Ints:
    """(domains + 1,): those that the plan has outside the scope."""
    counter = formulation.encoding.context.counter(topology, holders)
    return formulation.scope.state.tally(counter) - formulation.baseline.tally(counter)


def _add_exclusion(formulation: Formulation, exclusion: Exclusion, holding: list[Cell], counted: list[Cell]) -> None:
    """A domain has holders, or counted pods, or one pod that is both. Pods outside the scope are in the limits."""
    if not holding:
        return
    model = formulation.model
    topology = exclusion.counter.topology
    members = _by_domain(formulation, topology, counted)
    # A node that is bought brings its DaemonSet pods, and those may be counted.
    if (daemons := formulation.scope.state.daemons_on_offer(exclusion.counter)) is not None:
        for site, nodes in enumerate(formulation.scope.sites):
            if len(nodes) == 1 and daemons[nodes[0]] and (domain := int(topology.counted[nodes[0]])) >= 0:
                members[domain].append(formulation.in_use(site))
    for domain, holders in _by_domain(formulation, topology, holding).items():
        both = set(holders) & set(members[domain])
        sides = [side for cells in (holders, members[domain]) if (side := [each for each in cells if each not in both])]
        if both or len(sides) == 2:
            model.at_most(total([*sorted(both), *map(model.any_of, sides)]), 1)


def _add_attraction(
    formulation: Formulation, attraction: Attraction, holders: frozenset[int], holding: list[Cell], counted: list[Cell]
) -> None:
    """The first holder in a domain found a counted pod there that is no holder, or was the first of all."""
    model = formulation.model
    others = [cell for cell in counted if cell.stays or formulation.encoding.traits_of[cell.signature] not in holders]
    may_be_first = attraction.is_first(formulation.baseline) or (attraction.own and formulation.optional.any())
    for counter in attraction.counters:
        fixed = _fixed_holders(formulation, counter.topology, holders)
        hosts = formulation.scope.state.tally(counter)
        if attraction.own:
            hosts = hosts - fixed
        arriving = _by_domain(formulation, counter.topology, holding)
        attracting = _by_domain(formulation, counter.topology, others)
        firsts = []
        for domain in sorted({*arriving, *np.flatnonzero(fixed).tolist()}):
            if hosts[domain]:
                continue
            support = list(attracting[domain])
            if may_be_first:
                firsts.append(model.switch())
                support.append(firsts[-1])
            if fixed[domain]:
                model.at_least(total(support), 1)
            for variable in arriving[domain]:
                model.at_most([(variable, 1), *total(support, -model.upper[variable])], 0)
        model.at_most(total(firsts), 1)


def _add_skew(
    formulation: Formulation,
    skew: Skew,
    holders: frozenset[int],
    holding: list[Cell],
    counted: list[Cell],
    cautious: bool,
) -> None:
    """A domain that gets a holder ends at most `max_skew` above the emptiest domain.

    When a domain's last holder bound, the domain had its earlier holders and the emptiest had at most what it ends
    with. Counted pods that hold no such constraint may all have come later, so they are left out.
    """
    model = formulation.model
    topology = skew.counter.topology
    state = formulation.scope.state
    start = formulation.baseline.tally(skew.counter)
    if state.daemons_on_offer(skew.counter) is not None:
        # The tallies have DaemonSet pods of nodes that a plan may never buy.
        return
    floor, lowest_floor = _emptiest(formulation, skew, counted)
    fixed = _fixed_holders(formulation, topology, holders)
    self_counted = holders <= skew.counter.members
    if cautious:
        before = state.tally(skew.counter)
    elif self_counted:
        before = start + fixed
    else:
        before = start
    if skew.own and not self_counted:
        before = before + 1
    arriving = _by_domain(formulation, topology, holding)
    earlier = [cell for cell in counted if cautious or cell.stays or (self_counted and cell in holding)]
    adding = _by_domain(formulation, topology, earlier)
    settled = fixed > 0
    settled[list(adding)] = False
    if settled.any():
        model.at_least([(floor, 1)], int(before[settled].max()) - skew.max_skew)
    for domain in sorted({*arriving, *(each for each in adding if fixed[each])}):
        terms = [*total(adding[domain]), (floor, -1)]
        most = skew.max_skew - int(before[domain])
        always = fixed[domain] or (-lowest_floor <= most and set(adding[domain]) <= set(arriving[domain]))
        model.at_most(terms, most, when=None if always else model.any_of(arriving[domain]))


def _emptiest(formulation: Formulation, skew: Skew, counted: list[Cell]) -> tuple[int, int]:
    """A variable that is at most the final count of the emptiest domain, and a value that it can always take."""
    model = formulation.model
    scope = formulation.scope
    topology = skew.counter.topology
    tally = scope.state.tally(skew.counter)
    adding = _by_domain(formulation, topology, counted)
    certain = scope.state.live_domains(topology)
    switches = ByDomain(list)
    if formulation.optional.any():
        staying = scope.state.in_domains(topology).copy()
        for site, nodes in enumerate(scope.sites):
            if (domain := formulation.domains(topology)[site][1]) != MIXED and formulation.optional[nodes].all():
                staying[nodes] = False
                if domain >= 0:
                    switches[domain].append(formulation.in_use(site))
        certain = np.setdiff1d(topology.counted[staying], [-1])
    uncertain = {domain: each for domain, each in switches.items() if domain not in certain}
    if len(certain) + len(uncertain) < skew.min_domains:
        return model.variable(0), 0
    most = tally.copy()
    for domain, variables in adding.items():
        most[domain] += model.greatest(total(variables))
    floor = model.variable(int(most[certain].min() if len(certain) else most.max()))
    for domain in sorted(adding.keys() - uncertain.keys()):
        model.at_most([(floor, 1), *total(adding[domain], -1)], int(tally[domain]))
    exists = []
    for domain, sites in uncertain.items():
        exists.append(model.any_of(sites))
        model.at_most([(exists[-1], 1), *total(sites, -1)], 0)
        model.at_most([(floor, 1), *total(adding[domain], -1)], int(tally[domain]), when=exists[-1])
    if len(certain) < skew.min_domains:
        if skew.min_domains > 1:
            model.at_least(total(exists), skew.min_domains - len(certain), when=model.any_of([floor]))
        return floor, 0
    return floor, int(tally[[*certain.tolist(), *uncertain]].min())
