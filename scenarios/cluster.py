"""A cluster as it was read, and what-ifs on it."""

from __future__ import annotations

from podfit.scenarios.assembly import assemble
from podfit.scenarios.inventory import Inventory
from podfit.scenarios.sources import Source, SourceReader


class Cluster:
    def __init__(self, inventory: Inventory) -> None:
        self.snapshot = assemble(inventory)


def load(*sources: Source, nodes: Source = (), pods: Source = (), namespace: str = "default") -> Cluster:
    inventory = Inventory()
    reader = SourceReader(inventory, namespace)
    for source in sources:
        reader.read(source)
    return Cluster(inventory)
