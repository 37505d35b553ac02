"""Times as the Kubernetes API writes them."""

from __future__ import annotations

from datetime import UTC, datetime

from podfit.encoding.errors import InputError


def epoch_seconds(text: str, field: str) -> float:
    """The seconds since the start of 1970. A time with no zone is in UTC."""
    try:
        time = datetime.fromisoformat(text)
    except ValueError:
        raise InputError(f"{field}: {text[:60]!r} is not a time such as 1970-01-01T00:05:00Z") from None
    return time.replace(tzinfo=time.tzinfo or UTC).timestamp()
