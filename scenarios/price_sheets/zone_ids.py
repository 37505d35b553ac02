"""AWS's zone ids, such as `use1-az2`. Which zone name each stands for differs from one account to the next."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

from podfit.encoding.model import Node
from podfit.encoding.node_labels import AWS_ZONE_ID, is_aws_zone_id, region_of_zone, well_known
from podfit.encoding.spec import ZONE
from podfit.scenarios.price_sheets.listed_prices import ListedPrice


class NamedOffers(NamedTuple):
    offers: list[ListedPrice]
    guessed_zones: tuple[str, ...] = ()
    """Those whose id is not known."""
    note: str = ""


def with_zone_names(offers: Sequence[ListedPrice], nodes: Sequence[Node], zones: Collection[str]) -> NamedOffers:
    """The offers with zone names in place of ids.

    The nodes' labels match ids to names. An unmatched zone of the nodes or of `zones` may be any unmatched id of its
    region, so it is offered what all of those sell, at the highest of their prices. A zone that sells under half as
    many types as another, such as the old use1-az3, is taken not to be in use. Ids stay where no zone has a name.
    """
    ids = {zone for zone in {offer.zone for offer in offers} if is_aws_zone_id(zone)}
    if not ids:
        return NamedOffers(list(offers))
    name_of = {node.labels[AWS_ZONE_ID]: well_known(node.labels, ZONE) for node in nodes if AWS_ZONE_ID in node.labels}
    in_use = set(filter(region_of_zone, {*zones, *(well_known(node.labels, ZONE) for node in nodes)}))
    if not in_use:
        note = "" if zones else "its zones are ids; give `zones` for the names that nodes will have"
        return NamedOffers(list(offers), note=note)
    unmatched: dict[str, list[str]] = defaultdict(list)
    for zone in sorted(in_use - set(name_of.values())):
        unmatched[region_of_zone(zone)].append(zone)
    regions_in_use = set(map(region_of_zone, in_use))
    result = []
    open_offers = []
    for offer in offers:
        if offer.zone not in ids or offer.zone in zones or offer.region not in regions_in_use:
            result.append(offer)
        elif offer.zone in name_of:
            result.append(offer._replace(zone=name_of[offer.zone]))
        elif offer.region in unmatched:
            open_offers.append(offer)
    for offer in _sold_everywhere(open_offers):
        result += [offer._replace(zone=zone) for zone in unmatched[offer.region]]
    regions = sorted({offer.region for offer in open_offers})
    return NamedOffers(result, tuple(zone for region in regions for zone in unmatched[region]))


def _sold_everywhere(offers: Sequence[ListedPrice]) -> list[ListedPrice]:
    """The dearest offer of each machine and capacity type that every well-stocked zone of its region has."""
    stock: dict[str, Counter[str]] = defaultdict(Counter)
    alike: dict[tuple[str, int, str], list[ListedPrice]] = defaultdict(list)
    for offer in offers:
        stock[offer.region][offer.zone] += 1
        alike[offer.region, offer.machine, offer.capacity_type].append(offer)
    needed = {
        region: {zone for zone, count in counts.items() if 2 * count >= max(counts.values())}
        for region, counts in stock.items()
    }
    return [
        max(group, key=lambda offer: offer.price)
        for (region, _, _), group in alike.items()
        if needed[region] <= {offer.zone for offer in group}
    ]
