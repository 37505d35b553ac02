"""Sentences and tables of the summary of `size` about the fleet that was chosen."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from podfit.encoding.caveats import listing
from podfit.encoding.constraints import Skew
from podfit.encoding.spec import ZONE
from podfit.output.money import Money
from podfit.output.tables import Section, Table
from podfit.questions.size.findings import FleetFindings
from podfit.questions.size.tables import PricedFleet
from podfit.scenarios.buying.allowed_kinds import burstable_types
from podfit.scenarios.buying.offers import Offers


def about_the_plan(found: FleetFindings, survives: bool | None) -> Iterator[str]:
    """Sentences on the packed fleet: what its plan covers, and what kube-scheduler would make of it."""
    if found.exposed:
        yield f"No spares were found that cover the loss of {listing(found.exposed, 5)}."
    elif survives:
        yield f"With each pod bound as planned, the pods of any one {found.survive} fit on the rest."
    kube_placed = found.fleets.bought.kube_placed
    if not found.placed or kube_placed is None:
        return
    if kube_placed >= found.placed:
        yield "kube-scheduler would place as many on this fleet, if they arrive in queue order."
    else:
        yield f"On this fleet kube-scheduler would place only {kube_placed:,} of those {found.placed:,} pods."


def pools_section(pools: Table, money: Money) -> Section:
    columns = {name: pools.columns[name] for name in ("pool", "type", "nodes")}
    if columns["pool"] == columns["type"]:
        del columns["pool"]
    if any(zones := pools.columns["zones"]):
        columns["zones"] = [each and each.replace(",", ", ") for each in zones]
    columns |= money.columns(pools.columns["cost"])
    return Section("Pools to add", Table(dict.fromkeys(columns, str), list(columns.values())))


def cannot_survive_section(found: FleetFindings) -> Section:
    schema = {"workload": str, "cause": str, "message": str}
    table = Table(schema, [found.cannot_survive.columns[name] for name in schema])
    return Section("What the cluster does not bring back", table)


def burstable_warnings(fleet: PricedFleet) -> Iterator[str]:
    """Such a type wins on price because it does not sustain the cores that the scheduler counts."""
    if burstable := burstable_types(fleet.offerings.only(fleet.counts > 0)):
        yield (
            f"The fleet has burstable types ({listing(burstable)}), which sustain only a part of their cores. Pods "
            "that use their CPU requests steadily are throttled there, or billed beyond this cost. For such pods, take "
            "those types out of the catalog."
        )


def zone_warnings(found: FleetFindings, offers: Offers) -> Iterator[str]:
    """Kubernetes measures spread only over zones that have nodes, so one zone satisfies any constraint."""
    encoding = found.prepared.encoding
    nodes = encoding.nodes
    empty = sorted({each.zone for each in offers.offerings} - {"", *nodes.labels.column(ZONE)[1]})
    rules = map(encoding.rules, np.unique(found.bindings.signature).tolist())
    spreads = (skew for each in rules for skew in each.of_kind(Skew))
    if empty and any(skew.counter.topology.domain is nodes.domains(ZONE) for skew in spreads):
        yield (
            f"The fleet has no node in {', '.join(empty)}, and spread counts only zones that have one. "
            "Set minDomains on the constraint to require them."
        )
