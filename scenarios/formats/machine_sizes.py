"""Figures in a table that no machine has, which come from a wrong unit."""

from __future__ import annotations

from podfit.encoding.errors import InputError
from podfit.encoding.spec import CPU, MEMORY
from podfit.scenarios.formats.rows import TableRow

_MOST_CORES = 2048
_MOST_MEMORY = 64 * 2**40
"""The largest machines of the clouds have 1,920 vCPUs and 32 TiB."""
_MANY_CORES = 100
_LEAST_MEMORY_PER_CORE = 64 * 2**20
_MUCH_MEMORY = 2 * 2**40
_MOST_MEMORY_PER_CORE = 512 * 2**30
_LEAST_NODE_MEMORY = 128 * 2**20


def check_size(row: TableRow, *, is_node: bool) -> None:
    """Refuses the row of a node or a pod that is out of all proportion. A cell that names its own unit is believed."""
    sheet = row.table.sheet
    if sheet.is_from_kubectl:
        return  # kubectl printed what the cluster has, and a virtual node may have any size.
    cores = row.quantity(CPU)
    memory = row.quantity(MEMORY)
    # A dict is written in code, where a made-up size is common.
    compares = bool(cores and memory) and not sheet.omits_defaults
    if _is_bare(row, CPU):
        if cores > _MOST_CORES:
            raise _cpu_error(row, f"no machine has {float(cores):,.0f} cores")
        if compares and cores >= _MANY_CORES and memory < cores * _LEAST_MEMORY_PER_CORE:
            raise _cpu_error(row, f"no machine has {float(cores):,.0f} cores with so little memory")
    if _is_bare(row, MEMORY):
        if memory > _MOST_MEMORY:
            raise _memory_error(row, f"no machine has {float(memory) / 2**40:,.0f} TiB", "Mi")
        if compares and is_node and memory > max(_MUCH_MEMORY, cores * _MOST_MEMORY_PER_CORE):
            raise _memory_error(row, f"no machine has {float(memory) / 2**40:,.0f} TiB with so few cores", "Mi")
        if compares and is_node and memory < _LEAST_NODE_MEMORY:
            larger = "Gi" if row.table.columns[MEMORY].unit else "Ki"
            raise _memory_error(row, f"no node has only {float(memory) / 2**20:,.0f} MiB", larger)


def _is_bare(row: TableRow, column: str) -> bool:
    return row.cells.get(column, "")[-1:].isdigit()


def _cpu_error(row: TableRow, cause: str) -> InputError:
    cell = row.cells[CPU]
    return InputError(
        f"{row.place}: {row.table.titles[CPU]}: {cause}; for millicores write {cell}m or title the column `cpu (m)`, "
        f"for several machines give a count, and if it is meant write `{cell} cores`"
    )


def _memory_error(row: TableRow, cause: str, likely_unit: str) -> InputError:
    hint = f"check the unit in the header, or write it in the cell, as in {row.cells[MEMORY]}{likely_unit}"
    return InputError(f"{row.place}: {row.table.titles[MEMORY]}: {cause}; {hint}")
