"""Where pods go, as a table and in words."""

from __future__ import annotations

from podfit.encoding.arrays import Ints
from podfit.encoding.bindings import Bindings, device_numbers
from podfit.output.tables import Table
from podfit.output.text import counted
from podfit.solver.prepared import Prepared
from podfit.solver.running import Running


def placements_table(prepared: Prepared, pods: Ints, bindings: Bindings) -> Table:
    """`device` is there when GPUs are shared: a share's GPU by number, or the first of its `devices`."""
    names = prepared.encoding.nodes.names
    columns = [prepared.names(pods), [names[node] for node in bindings.node.tolist()]]
    if not prepared.encoding.devices:
        return Table({"pod": str, "node": str}, columns)
    devices = [device_numbers(bits) for bits in bindings.devices.tolist()]
    shared = [prepared.encoding.templates[each].spec.gpu_share for each in bindings.signature.tolist()]
    first = [numbers[0] if share and numbers else None for numbers, share in zip(devices, shared, strict=True)]
    return Table({"pod": str, "node": str, "device": int, "devices": list[int]}, [*columns, first, devices])


def pending_warnings(running: Running) -> list[str]:
    """What became of the cluster's pending pods, for an answer that places them first and then asks its question."""
    warnings = []
    if running.placed:
        warnings.append(f"Placed first, as kube-scheduler would: {counted(running.placed, 'pending pod')}.")
    if running.left_out:
        why = "kube-scheduler finds no node for them" if running.finished else "the time ran out before their turn"
        warnings.append(f"Left out of the answer, as {why}: {counted(running.left_out, 'pending pod')}.")
    return warnings
