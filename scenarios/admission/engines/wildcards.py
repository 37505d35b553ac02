"""Names with `*` and `?`, as the engines match them."""

from collections.abc import Iterable
from fnmatch import fnmatchcase


def is_like(text: str, pattern: str) -> bool:
    return fnmatchcase(text, pattern.replace("[", "[[]"))


def is_like_any(text: str, patterns: Iterable[str]) -> bool:
    return any(is_like(text, each) for each in patterns)
