"""Why running pods cannot make way, in words."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from podfit.encoding.disruption import Pin
from podfit.output.tables import Section, Table

PIN_TEXTS = {
    Pin.TERMINATING: "is terminating",
    Pin.DAEMON: "belongs to a DaemonSet",
    Pin.MIRROR: "is a mirror pod",
    Pin.OWNERLESS: "has no owner, so nothing would create it again",
    Pin.DISPOSABLE: "has no owner, and would end if it were evicted",
    Pin.IRREPLACEABLE: "would not be created again",
    Pin.CHANGED: "would be created again with other requests or rules",
    Pin.FEW_RETRIES: "belongs to a Job that has more pods than retries left",
    Pin.DO_NOT_DISRUPT: "is annotated not to be disrupted",
    Pin.LOCAL_VOLUME: "has a local volume",
    Pin.NODE_NAME: "names its node",
    Pin.GANG: "is a member of a running gang",
    Pin.CAVEAT: "has rules that are not modelled or not in the input",
    Pin.BUDGET: "is held by a PodDisruptionBudget",
    Pin.PRIORITY: "has no lower priority than a pending pod that may preempt",
    Pin.TOLERATES_CORDON: "tolerates a cordon, so its replacement could return to its node",
    Pin.WANTED: "is one of the pending pods that compete for the node",
    Pin.CONTROL_PLANE: "is a control-plane node",
    Pin.LAST_OF_ZONE: "is the last node of its zone",
}


def such_as(pinned: Sequence[tuple[str, Pin]]) -> str:
    """The first of those that stay for the commonest reason, and that reason."""
    ((commonest, _),) = Counter(pin for _, pin in pinned).most_common(1)
    return f"{next(name for name, pin in pinned if pin is commonest)} {PIN_TEXTS[commonest]}"


def pinned_section(title: str, pinned: Sequence[tuple[str, Pin]]) -> Section:
    """How many pods stay for each reason, with one of them by name."""
    sample = {pin: name for name, pin in reversed(pinned)}
    rows = [(count, sample[pin], PIN_TEXTS[pin]) for pin, count in Counter(pin for _, pin in pinned).most_common()]
    return Section(title, Table.of_rows({"pods": int, "such as": str, "which": str}, rows))
