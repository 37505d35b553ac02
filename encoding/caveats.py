"""Input that may bear on an answer, and that was not read, not supplied or not understood."""

from __future__ import annotations

from typing import Literal, TypeAlias

from podfit.encoding.spec import Value

Hides: TypeAlias = Literal["demand", "rule", "capacity"]
"""What may be there that podfit cannot see. Demand or a rule could overturn a yes, and capacity a no or a bound."""
Occasion: TypeAlias = Literal["always", "evicting", "adding nodes"]
"""Which answers a caveat of the whole cluster bears on."""


class Caveat(Value, frozen=True):
    """One kind of gap in what podfit knows. `--assume` accepts it by its `id`."""

    id: str
    """Lower-case words with hyphens, such as `resource-claims`. It is the same in every question and release."""
    hides: Hides
    message: str
    """A sentence that names the objects or the files."""
    occasion: Occasion = "always"
