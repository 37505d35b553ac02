"""The rows of a price sheet as machines, and the offers to sell them: one for each zone and capacity type."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from functools import cache, lru_cache, partial
from typing import NamedTuple

from podfit.encoding.errors import InputError
from podfit.encoding.node_labels import ON_DEMAND, RESERVED, SPOT
from podfit.scenarios.formats import columns
from podfit.scenarios.formats.columns import NODE_COLUMNS
from podfit.scenarios.formats.prices import PriceUnit, common_unit, converted, unit_of
from podfit.scenarios.formats.rows import TableRow, TableRows
from podfit.scenarios.formats.sheets import Sheet
from podfit.scenarios.price_sheets.accelerators import Accelerators, built_in_gpus, parse_accelerators
from podfit.scenarios.price_sheets.titles import (
    DETAIL_COLUMNS,
    OFFER_COLUMNS,
    PRICE_COLUMNS,
    CatalogHeader,
    price_unit_of,
)

_ALLOWED = (*(name for name in NODE_COLUMNS if name != "count"), *OFFER_COLUMNS, *DETAIL_COLUMNS)
_NOT_SOLD = {"unavailable", "n/a", "na", "nan", "none", "null", "-", "\u2013", "\u2014", "not available"}
_CAPACITY_TYPES = {
    **dict.fromkeys(("ondemand", "regular", "standard", "normal", "payg", "payasyougo", "consumption"), ON_DEMAND),
    **dict.fromkeys(("spot", "preemptible", "lowpriority"), SPOT),
    RESERVED: RESERVED,
}
_SAYS_SPOT = {**dict.fromkeys(("true", "yes", "y"), SPOT), **dict.fromkeys(("false", "no", "n"), ON_DEMAND)}
_ACCELERATOR_ALONE = "(accelerator)"
"""The name of a row that prices accelerators without a machine."""


class ListedPrice(NamedTuple):
    """A machine for sale. An empty text is for not stated."""

    machine: int
    """An index into `PriceReader.machines`."""
    price: float
    unit: PriceUnit
    region: str
    zone: str
    capacity_type: str
    place: str
    """Of its row, for messages."""


def with_accelerator_rows_named(sheet: Sheet, header: CatalogHeader) -> Sheet:
    """Gives a name to the rows that price accelerators alone, as every row of a table needs one."""
    names = [column.name if column else "" for column in header.columns]
    if not (header.is_published and "name" in names and "accelerator_model" in names):
        return sheet
    name = names.index("name")

    def named(cells: Sequence[str]) -> Sequence[str]:
        return cells if any(cells[name : name + 1]) else [*cells[:name], _ACCELERATOR_ALONE, *cells[name + 1 :]]

    return sheet._replace(rows=((place, named(cells)) for place, cells in sheet.rows))


class PriceReader:
    """Reads a sheet's offers. Rows that describe the same machine share one entry of `machines`."""

    def __init__(self, table: TableRows, header: CatalogHeader) -> None:
        self._table = table
        self._header = header
        self.machines: list[TableRow] = []
        """Each has only the cells that say what the machine is."""
        self.left_out: dict[str, dict[str, None]] = {}
        """The names of the types of which some offer was left out, by the reason."""
        self._price_columns = [name for name in PRICE_COLUMNS if name in table.columns]
        self._parse_price = cache(partial(columns.price, notation=table.sheet.notation))
        self._title_units = {
            name: price_unit_of(table.columns[name]).filled_from(header.price_unit) for name in self._price_columns
        }

    def read(self, wanted: PriceUnit) -> tuple[list[ListedPrice], PriceUnit]:
        """The offers, and the one unit that all their prices are in."""
        offers = list(self._offers())
        try:
            unit = common_unit({offer.unit for offer in offers}, wanted)
        except InputError as error:
            raise InputError(f"{self._table.sheet.source}: price: {error}") from None
        for index, offer in enumerate(offers):
            if offer.unit.period != unit.period:
                offers[index] = offer._replace(price=converted(offer.price, offer.unit.period, unit.period))
        if self._header.is_published and "accelerator_model" in self._table.columns:
            offers = self._with_built_in_gpus(offers)
        return offers, unit

    def leave_out(self, name: str, reason: str) -> None:
        self.left_out.setdefault(reason, {})[name] = None

    def _offers(self) -> Iterator[ListedPrice]:
        table = self._table
        of_machine = [name for name in table.columns if name not in OFFER_COLUMNS]
        numbers: dict[tuple[str | None, ...], int] = {}
        for row in table.rows():
            cells = row.cells
            key = tuple(map(cells.get, of_machine))
            if key not in numbers:
                table.check_cells(row, _ALLOWED, "catalog")
                numbers[key] = len(self.machines)
                self.machines.append(row.with_cells({name: cells[name] for name in of_machine if name in cells}))
            if "windows" in cells.get("os", "").lower():
                self.leave_out(row.name, "they are for Windows")
                continue
            region = _region(cells.get("region", ""))
            zone = cells.get("zone", "")
            if region and zone.isdigit():
                # Azure numbers the zones of each region.
                zone = f"{region}-{zone}"
            prices = self._prices(row)
            if not prices and row.name != _ACCELERATOR_ALONE:
                self.leave_out(row.name, "they have no price")
            for capacity_type, (price, unit) in prices.items():
                yield ListedPrice(numbers[key], price, unit, region, zone, capacity_type, row.place)

    def _prices(self, row: TableRow) -> dict[str, tuple[float, PriceUnit]]:
        """By capacity type. A published list gives 0 or nothing for what is not sold."""
        cells = row.cells
        is_published = self._header.is_published
        stated = row.get("capacity_type", _capacity_type, "")
        filled = [name for name in self._price_columns if name in cells]
        if cells.get("spot_price", "").lower() in _SAYS_SPOT:
            stated = _SAYS_SPOT[cells["spot_price"].lower()]
            filled.remove("spot_price")
        elif cells.get("spot_price") in ("0", "1") and self._table.titles["spot_price"].lower() == SPOT:
            raise InputError(f"{row.place}: spot: write yes or no or, if it is a price, call the column `spot price`")
        if not self._price_columns and not self._table.sheet.omits_defaults:
            raise InputError(f"{row.place}: price: missing; no column is titled `price`, `USD/month` or the like")
        if not filled and not (is_published and self._price_columns):
            raise InputError(f"{row.place}: price: missing; every type in a catalog needs one")
        prices: dict[str, tuple[float, PriceUnit]] = {}
        for name in filled:
            if cells[name].lower() in _NOT_SOLD:
                continue
            price, unit = row.get(name, self._parse_price, (0.0, PriceUnit()))
            if not price and (is_published or name == "spot_price"):
                continue
            if "currency" in cells or "period" in cells:
                unit = unit.filled_from(row.get("currency", unit_of, unit)).filled_from(
                    row.get("period", unit_of, unit)
                )
            if name == "price":
                capacity_type = stated or (ON_DEMAND if is_published or "spot_price" in self._price_columns else "")
            else:
                capacity_type = SPOT if name == "spot_price" else ON_DEMAND
            prices.setdefault(capacity_type, (price, unit.filled_from(self._title_units[name])))
        if "on_demand_price" in filled:
            prices.pop("", None)
        if len(prices) > 1 and "max_count" in cells:
            raise InputError(f"{row.place}: max_count: a limit cannot cover two prices; give each price its own row")
        return prices

    def _with_built_in_gpus(self, offers: Sequence[ListedPrice]) -> list[ListedPrice]:
        """SkyPilot's list for Google prices GPUs in rows of their own, even those that a type always has."""
        alone: dict[int, Accelerators] = {}
        lacking: dict[int, Accelerators] = {}
        for number, row in enumerate(self.machines):
            if row.name == _ACCELERATOR_ALONE:
                devices = row.get("accelerators", parse_accelerators, parse_accelerators("0")).devices
                alone[number] = Accelerators(devices, row.cells.get("accelerator_model", ""))
            elif "accelerators" not in row.cells and (gpus := built_in_gpus(row.name)):
                lacking[number] = gpus
                row.cells |= {"accelerators": str(gpus.devices), "accelerator_model": gpus.model}
        price_of = {
            (alone[offer.machine], offer.region, offer.zone, offer.capacity_type): offer.price
            for offer in offers
            if offer.machine in alone
        }
        result = []
        for offer in offers:
            if offer.machine in lacking:
                extra = price_of.get((lacking[offer.machine], offer.region, offer.zone, offer.capacity_type))
                if extra is None:
                    self.leave_out(self.machines[offer.machine].name, "the price of their GPUs is missing")
                else:
                    result.append(offer._replace(price=round(offer.price + extra, 9)))
            elif offer.machine not in alone:
                result.append(offer)
        for model in sorted({each.model for each in alone.values()} - {each.model for each in lacking.values()}):
            self.leave_out(model, "they are accelerators without a machine")
        return result


@lru_cache(maxsize=1000)
def _region(text: str) -> str:
    """Azure's `East US` is `eastus` in labels."""
    return text.lower().replace(" ", "")


def _capacity_type(text: str) -> str:
    found = _CAPACITY_TYPES.get(re.sub("[^a-z]", "", text.lower()))
    if found is None:
        raise InputError(f"{text[:60]!r} is not one of on-demand, spot and reserved")
    return found
