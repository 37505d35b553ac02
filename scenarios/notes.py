"""What had to be assumed, and what could not be modelled."""

from __future__ import annotations

from collections.abc import Iterable


def listing(names: Iterable[str], most: int = 3) -> str:
    """`a, b, c and 2 more`."""
    names = list(names)
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")


class Notes:
    """Sentences, each said once, with `{}` replaced by the objects that it is about."""

    def __init__(self) -> None:
        self._subjects: dict[str, dict[str, None]] = {}

    def add(self, sentence: str, subject: str = "") -> None:
        self._subjects.setdefault(sentence, {})[subject] = None

    def sentences(self) -> tuple[str, ...]:
        return tuple(
            listing(subjects).join(sentence.rsplit("{}", 1)) if any(subjects) else sentence
            for sentence, subjects in self._subjects.items()
        )
