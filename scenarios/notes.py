"""Warnings, each said once of all the objects that it is about."""

from __future__ import annotations

from podfit.encoding.caveats import naming


class Notes:
    """Sentences, each said once, with `{}` replaced by the objects that it is about."""

    def __init__(self) -> None:
        self._subjects: dict[str, dict[str, None]] = {}

    def add(self, sentence: str, subject: str = "") -> None:
        self._subjects.setdefault(sentence, {})[subject] = None

    def sentences(self) -> tuple[str, ...]:
        return tuple(
            naming(sentence, subjects) if any(subjects) else sentence for sentence, subjects in self._subjects.items()
        )
