"""What a user may say of a catalog that its sheet does not."""

from __future__ import annotations

from typing import Literal, NamedTuple, TypeAlias

from podfit.scenarios.formats.prices import PriceUnit

Formula: TypeAlias = Literal["eks", "gke", "aks", "none"]


class CatalogOptions(NamedTuple):
    """How to read a catalog. None leaves a choice to the sheet and the cluster."""

    formula: Formula | None = None
    """Whose formula turns raw sizes into allocatable amounts; "none" if they are allocatable already."""
    max_pods: int | None = None
    """The kubelet's limit on the types whose rows state none."""
    price_unit: PriceUnit = PriceUnit()
    """That of the prices which name none. Those for other periods are converted to it."""
