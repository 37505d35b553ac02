"""Pictures of results. `catalogue` says which there are, and matplotlib is imported only when one is drawn."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, ClassVar

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class Plottable:
    question: ClassVar[str]
    """The command or the function that gives it."""

    @property
    def plots(self) -> list[str]:
        """The names that `plot` takes, the most useful first."""
        from podfit.plots.catalogue import charts_of

        return list(charts_of(self))

    def plot(self, name: str | None = None, *, ax: Axes | None = None, **options: Any) -> Axes:
        """Draw one of `plots`, on `ax` or in a new pyplot figure. With no name, the first that has anything to show."""
        from podfit.plots.catalogue import plot

        return plot(self, name, ax, options)
