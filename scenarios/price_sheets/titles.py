"""What the columns of a catalog mean, under podfit's own titles and those of published price sheets."""

from __future__ import annotations

import re
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

from podfit.encoding.errors import InputError
from podfit.encoding.spec import CPU, GPU, MEMORY
from podfit.scenarios.formats.columns import IGNORED, TOPOLOGY_COLUMNS, Column, column_of
from podfit.scenarios.formats.prices import PriceUnit, unit_in

PRICE_COLUMNS = ("price", "on_demand_price", "spot_price")
OFFER_COLUMNS = (*PRICE_COLUMNS, "currency", "period", "zone", "region", "capacity_type", "os")
"""Those that say where and on what terms a machine is sold. The others say what it is."""
DETAIL_COLUMNS = ("arch", "accelerators", "accelerator_model", "enis", "addresses_per_eni", "addresses")
"""Those about a machine that a table of nodes does not have."""

_TITLES = {
    Column("name"): """apiname armskuname instancetypename machinetype instancename vmsize vmname skuname sku instance
        machine flavor flavour slug type size""",
    Column(CPU): "vcpuinfodefaultvcpus defaultvcpus vcpucount numberofcores guestcpus cpucores virtualcpus",
    Column(MEMORY): "instancememory memorysize",
    Column(MEMORY, "GiB"): "memorygib ramgib memgib",
    Column(MEMORY, "GB"): "memorygb ramgb memgb",
    Column(MEMORY, "MiB"): "memorymib memorymb memoryinfosizeinmib sizeinmib memoryinmb",
    Column("accelerators"): "acceleratorcount accelerators gpunumber numberofgpus",
    Column("accelerator_model"): "acceleratorname acceleratortype accelerator gpuname gputype",
    Column("arch"): "arch architecture cpuarchitecture processorinfosupportedarchitectures supportedarchitectures",
    Column("region"): "region armregionname regioncode",
    Column("zone"): "availabilityzone az availabilityzoneid zoneid",
    Column("capacity_type"): "capacitytype lifecycle purchaseoption pricingmodel provisioningmodel market",
    Column("os"): "os operatingsystem",
    Column("currency"): "currency currencycode",
    Column("period"): "period priceperiod billingperiod",
    Column("enis"): "networkinfomaximumnetworkinterfaces maximumnetworkinterfaces maxenis maxeni enis",
    Column("addresses"): "maxips",
    Column("addresses_per_eni"): "networkinfoipv4addressesperinterface ipv4addressesperinterface ipspereni ipv4addr",
}
"""Titles in lower case, without punctuation. Of two that mean the same in one sheet, the earlier is read."""
_MEANINGS = {
    title: (column, rank) for column, titles in _TITLES.items() for rank, title in enumerate(titles.split(), 1)
}
_PRICE_WORDS = {"price", "cost", "rate", "pricing"}
_PRICE_QUALIFIERS = {"linux", "unit", "retail", "list", "node", "instance", "average", "avg", "minimum", "min"}
_ON_DEMAND_WORDS = {"on", "demand", "ondemand", "payg", "pay", "as", "you", "go"}
_SPOT_WORDS = {"spot", "preemptible"}
_PUBLISHED_TITLES = ("apiname", "instancememory", "defaultvcpus", "linuxondemandcost", "linuxpayasyougocost")
_HOURLY_DOLLARS = PriceUnit("USD", "hour")


class CatalogHeader(NamedTuple):
    columns: list[Column | None]
    """For each title; None for one that is not known."""
    is_published: bool
    """It is the header of a published price list. Such a list has raw sizes, and rows that are not for sale."""
    price_unit: PriceUnit
    """What the publisher counts prices in without saying so."""


def _words(title: str) -> str:
    """With a space between the words of `SpotPrice` and of `spotprice`."""
    return re.sub(r"(?<=[a-z])(?=[A-Z])|(?i:(?<=[a-z])(?=price|cost)|(?<=price)(?=per))", " ", title[:300])


def _key(title: str) -> str:
    return re.sub(r"[^a-z0-9]", "", title[:300].lower())


def _price_column(title: str) -> tuple[Column, int] | None:
    """For a title such as `Linux On Demand cost` or `USD/month`. Hourly and average prices rank first."""
    with suppress(InputError):
        unit, others = unit_in(_words(title))
        words = set(others)
        terms = words - _PRICE_WORDS - _PRICE_QUALIFIERS
        rank = 1 + (unit.period not in (None, "hour")) + ("minimum" in words or unit.period == "minute")
        if terms and terms <= _SPOT_WORDS:
            return Column("spot_price", title), rank
        if terms & {"demand", "ondemand", "payg", "pay"} and terms <= _ON_DEMAND_WORDS:
            return Column("on_demand_price", title), rank
        is_period_alone = not words and unit.period and title.lower().endswith("ly")
        if not terms and (words & _PRICE_WORDS or unit.currency or is_period_alone):
            return Column("price", title), rank
    return None


def price_unit_of(column: Column) -> PriceUnit:
    """The unit that the title of a price column names."""
    unit = unit_in(_words(column.unit))[0]
    # `Spot min` is a minimum.
    return unit._replace(period=None) if unit.period == "minute" and "minute" not in column.unit.lower() else unit


@lru_cache(maxsize=1000)
def _ranked(title: str) -> tuple[Column, int] | None:
    """What a title means, and its rank among titles that mean the same: 0 for podfit's own."""
    if _key(title) == "apiname":
        # Beside it, `Name` is a description such as "M5 General Purpose Large".
        return Column("name"), -1
    if (own := column_of(title)) and own.name not in TOPOLOGY_COLUMNS:
        # Beside vCPUs, a price list's cores are physical ones.
        return own, int(_key(title) == "cores")
    stem, _, unit = title.rstrip(")] ").replace("[", "(").partition("(")
    if found := _MEANINGS.get(_key(stem)):
        column, rank = found
        return column._replace(unit=unit.strip() or column.unit), rank
    return _price_column(title)


def catalog_column_of(title: str) -> Column | None:
    """The column that a title stands for in a catalog, whatever the other titles are."""
    found = _ranked(title)
    return found[0] if found else None


def read_header(titles: Sequence[str]) -> CatalogHeader:
    keys = set(map(_key, titles))
    is_skypilot = keys >= {"instancetype", "vcpus", "memorygib", "acceleratorname"}
    is_published = is_skypilot or any(key.endswith(_PUBLISHED_TITLES) for key in keys)
    ranked = [_ranked(title) for title in titles]
    best: dict[str, tuple[int, int]] = {}
    for index, found in enumerate(ranked):
        if found:
            best[found[0].name] = min(best.get(found[0].name, (found[1], index)), (found[1], index))
    if "price" in best and best["price"][0] == 0:
        # What the user calls the price stands, whatever a list price beside it says.
        best["on_demand_price"] = (0, -1)
    columns: list[Column | None] = []
    for index, found in enumerate(ranked):
        # Two of podfit's own titles for one column are kept, to be refused as in any table.
        is_repeated = found and not is_published and found[1] == best[found[0].name][0] == 0
        if found and (best[found[0].name][1] == index or is_repeated):
            columns.append(_as_published(found[0], titles[index]) if is_published else found[0])
        else:
            columns.append(IGNORED if is_published or (found and found[0].name in PRICE_COLUMNS) else None)
    return CatalogHeader(columns, is_published, _HOURLY_DOLLARS if is_skypilot else PriceUnit())


def _as_published(column: Column, title: str) -> Column:
    """A publisher's `GPUs` are of any make, and its `GPU memory` may be that of one device or of all."""
    if column.name == GPU and "/" not in title:
        return Column("accelerators")
    if column.name == "model":
        return Column("accelerator_model")
    if column.name == MEMORY and not column.unit:
        return Column(MEMORY, "GiB")
    return IGNORED if column.name == "gpu_memory" else column
