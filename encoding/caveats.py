"""Input that may bear on an answer, and that was not read, not supplied or not understood."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from typing import Literal, NamedTuple, TypeAlias

from podfit.encoding.spec import Value

Hides: TypeAlias = Literal["demand", "rule", "capacity"]
"""What may be there that podfit cannot see. Demand or a rule could overturn a yes, and capacity a no or a bound."""
Occasion: TypeAlias = Literal["always", "evicting", "adding nodes", "judging workloads"]
"""Which answers a caveat bears on. One that only measures free room does not judge the input's workloads."""


class Caveat(Value, frozen=True):
    """One kind of gap in what podfit knows. `--assume` accepts it by its `id`. Make one with `caveat`."""

    id: str
    """Lower-case words with hyphens, such as `resource-claims`. It is the same in every question and release."""
    hides: Hides
    message: str
    """A sentence that names the objects or the files."""
    occasion: Occasion = "always"
    subjects: tuple[str, ...] = ()
    """All the objects or files that it is about. The message names the first few."""


class CaveatKind(NamedTuple):
    hides: Hides
    sentence: str
    """With `{}` where the subjects go."""
    occasion: Occasion = "always"


CAVEAT_KINDS: dict[str, CaveatKind] = {
    # Input that is absent, or was passed over.
    "no-workloads": CaveatKind("demand", "The input holds no pod and no workload.", "judging workloads"),
    "operator-pods": CaveatKind("demand", "The pods that an operator would make are not counted, for {}."),
    # What a snapshot could not list.
    "budgets-unlisted": CaveatKind(
        "rule", "No eviction is known to be allowed, as PodDisruptionBudgets could not be listed for {}.", "evicting"
    ),
    # Volumes.
    "claim-missing": CaveatKind("rule", "The claim is not in the input, and its volume may not suit every node: {}."),
    "volume-missing": CaveatKind("rule", "The claim's volume is not in the input, and may not suit every node: {}."),
    "static-volumes": CaveatKind("rule", "The choice among existing volumes is not modelled, for the claim {}."),
    "storage-capacity": CaveatKind("rule", "The free space that a storage driver publishes is not modelled, for {}."),
    "shared-new-volume": CaveatKind("rule", "Pods must follow a volume that does not exist yet, for the claim {}."),
    "shared-disk": CaveatKind("rule", "Conflicts between pods that mount one disk are not modelled: {}."),
    # Devices.
    "resource-claims": CaveatKind("rule", "Resource claims (dynamic resource allocation) are not modelled, for {}."),
    "gpu-annotations": CaveatKind(
        "demand", "GPU annotations of Alibaba's sharing scheduler, and HAMi's choice of devices, are not modelled: {}."
    ),
    "gpu-memory-unknown": CaveatKind(
        "capacity", "Some nodes do not state their GPUs' memory, so they cannot be given the shares of {}."
    ),
    "hami-containers": CaveatKind(
        "rule", "Several containers each ask HAMi for a share, and were given separate devices, in {}."
    ),
    "hami-pod-limit": CaveatKind("rule", "HAMi's limit of pods on a GPU is not modelled, and could hold back {}."),
    # Schedulers, queues and gangs.
    "scheduler-filters": CaveatKind("rule", "A scheduler profile has filters that are not modelled: {}."),
    "kueue-flavors": CaveatKind("rule", "Kueue's choice among resource flavors is not modelled, for {}."),
    "kueue-slices": CaveatKind("rule", "Kueue's pod set slices are not modelled in this form, for {}."),
    "gang-topology": CaveatKind(
        "rule", "The network topology or the subgroup rules of a gang are not modelled, for {}."
    ),
    # What a question adds.
    "gang-min-resources": CaveatKind(
        "rule", "A gang's minResources exceed its pods' requests, which is not modelled for later copies of {}."
    ),
    "karmada-placement": CaveatKind("rule", "A field of Karmada's placement is not modelled: {}."),
}
"""Every caveat that podfit can give, by its id. docs/inputs.md lists them for users."""


def listing(names: Iterable[str], most: int = 3) -> str:
    """The first few names as a phrase: `a, b, c and 2 more`."""
    names = list(names)
    shown = ", ".join(names[:most])
    return f"{shown} and {len(names) - most:,} more" if len(names) > most else shown


def caveat(caveat_id: str, *subjects: str) -> Caveat:
    """The caveat of one of the `CAVEAT_KINDS`, about those objects or files."""
    kind = CAVEAT_KINDS[caveat_id]
    return Caveat(caveat_id, kind.hides, kind.sentence.format(listing(subjects)), kind.occasion, subjects)


def merged(caveats: Iterable[Caveat]) -> list[Caveat]:
    """One caveat for each id, about the subjects of all that have it."""
    by_id: dict[str, list[Caveat]] = {}
    for each in dict.fromkeys(caveats):
        by_id.setdefault(each.id, []).append(each)
    result = []
    for caveat_id, alike in by_id.items():
        subjects = dict.fromkeys(subject for each in alike for subject in each.subjects)
        result += [caveat(caveat_id, *subjects)] if subjects else alike
    return result


def forbids_yes(caveats: Iterable[Caveat], assumed: Collection[str] = ()) -> bool:
    """Whether one of them may hide demand or a rule, and its id is not among the `assumed`."""
    return any(each.hides != "capacity" and each.id not in assumed for each in caveats)
