"""The options that say which nodes may be bought, for every question that takes a catalog."""

from __future__ import annotations

from dataclasses import dataclass

from podfit.encoding.errors import InputError
from podfit.scenarios.buying.offers import Names, Offers, offerings_for
from podfit.scenarios.cluster import Cluster, with_jobs_fitted
from podfit.scenarios.formats.sources import Source
from podfit.scenarios.price_sheets.options import CatalogOptions


@dataclass(frozen=True)
class NodeMarket:
    """A catalog, how to read it, and which of its rows count. The fields are the parameters of `size`."""

    catalog: Source | None
    catalog_options: CatalogOptions
    region: str | None
    arch: Names
    capacity_type: Names
    zones: Names = None

    def offers(self, cluster: Cluster, *, moves_pods: bool = False) -> Offers:
        """`moves_pods` says that running pods may come to the new nodes, and not only pending ones."""
        return offerings_for(
            cluster,
            self.catalog,
            zones=self.zones,
            region=self.region,
            arch=self.arch,
            capacity_type=self.capacity_type,
            catalog_options=self.catalog_options,
            moves_pods=moves_pods,
        )

    def fitted(self, cluster: Cluster) -> Cluster:
        """The cluster with the whole jobs of its traces split into pods for the types on offer too."""
        return with_jobs_fitted(cluster, lambda: (each.node for each in self.offers(cluster).offerings))


def require_zones(offers: Offers, survive: str | None) -> None:
    """Refuses to plan for the loss of a zone with new nodes that are in none."""
    if survive == "zone" and not all(offering.zone for offering in offers.offerings):
        raise InputError("survive: to survive the loss of a zone, new nodes need zones; name two or more in `zones`")
