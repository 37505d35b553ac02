"""The `instances.json` that Vantage publishes for EC2, as a sheet."""

from __future__ import annotations

import msgspec

from podfit.encoding.errors import InputError
from podfit.scenarios.formats.sheets import Sheet, cell_text

_HEADER = (
    *("API Name", "vCPUs", "Memory (GiB)", "GPUs", "GPU model", "Arch", "Max ENIs", "IPs per ENI"),
    *("Region", "On Demand (USD/hour)", "Spot (USD/hour)"),
)


class _Prices(msgspec.Struct):
    ondemand: str | float | None = None
    spot_avg: str | float | None = None


class _RegionPrices(msgspec.Struct):
    linux: _Prices | None = None


class _Network(msgspec.Struct):
    max_enis: int | None = None
    ips_per_eni: int | None = None


class _Instance(msgspec.Struct):
    instance_type: str
    memory: str | float | None
    pricing: dict[str, _RegionPrices]
    vcpus: str | float | None = msgspec.field(name="vCPU")
    gpus: float | None = msgspec.field(name="GPU", default=None)
    gpu_model: str | None = msgspec.field(name="GPU_model", default=None)
    arch: list[str] = []
    vpc: _Network | None = None


def sheet_of_instances(data: bytes, source: str) -> Sheet:
    """A row for each type and region, with the prices for Linux."""
    try:
        instances = msgspec.json.decode(data, type=list[_Instance], strict=False)
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"expected a table in CSV, TSV or Parquet, or Vantage's instances.json: {error}") from None
    rows = []
    for number, each in enumerate(instances, 1):
        network = each.vpc or _Network()
        sizes = (each.instance_type, each.vcpus, each.memory, each.gpus, each.gpu_model, each.arch)
        machine = list(map(cell_text, (*sizes, network.max_enis, network.ips_per_eni)))
        for region, prices in each.pricing.items():
            if prices.linux:
                offer = [region, cell_text(prices.linux.ondemand), cell_text(prices.linux.spot_avg)]
                rows.append((f"item {number}", machine + offer))
    return Sheet(source, list(_HEADER), rows)
