"""Input that may bear on an answer, and that was not read, not supplied or not understood."""

from __future__ import annotations

from collections.abc import Collection, Iterable

from msgspec.structs import replace

from podfit.encoding.caveat_kinds import CAVEAT_KINDS, EITHER_WAY, MAY_LIFT_A_REFUSAL, Hides, Occasion
from podfit.encoding.default_kinds import DEFAULT_KINDS
from podfit.encoding.spec import Value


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


def listing(names: Iterable[str], most: int = 3) -> str:
    """The first few names as a phrase: `a, b, c and 2 more`."""
    names = list(names)
    shown = ", ".join(names[:most])
    return f"{shown} and {len(names) - most:,} more" if len(names) > most else shown


def naming(sentence: str, names: Iterable[str]) -> str:
    """The sentence with a `listing` in place of its last `{}`. Other braces may be a user's text, and stay."""
    return listing(names).join(sentence.rsplit("{}", 1))


def caveat(caveat_id: str, *subjects: str) -> Caveat:
    """The caveat of one of the `CAVEAT_KINDS` or `DEFAULT_KINDS`, about those objects or files."""
    kind = CAVEAT_KINDS.get(caveat_id) or DEFAULT_KINDS[caveat_id]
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


def standing_against_no(caveats: Iterable[Caveat]) -> list[Caveat]:
    """The caveats of a search that showed a no. Those that could overturn either answer now forbid that no."""
    return [replace(each, hides="capacity") if each.id in EITHER_WAY else each for each in caveats]


def against_refusal(caveats: Iterable[Caveat]) -> list[Caveat]:
    """Those of a refused pod's caveats by which it may be admitted after all. They forbid a no that rests on it."""
    doubts = (each for each in caveats if each.hides == "capacity" or each.id in MAY_LIFT_A_REFUSAL)
    return [replace(each, hides="capacity") for each in merged(doubts) if each.occasion == "always"]


def forbids_yes(caveats: Iterable[Caveat], assumed: Collection[str] = ()) -> bool:
    """Whether one of them may hide demand or a rule, and its id is not among the `assumed`."""
    return any(each.hides != "capacity" and each.id not in assumed for each in caveats)
