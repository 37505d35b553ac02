"""A large cluster is millions of objects that live to the end, and frequent collections would only rescan them."""

from __future__ import annotations

import gc
from collections.abc import Iterator
from contextlib import contextmanager


def collect_rarely() -> None:
    """From now on, in the whole process."""
    gc.set_threshold(200_000, 50, 50)


def collect_recent() -> None:
    """Frees the cycles among recent objects, such as a finished simulation's, without rescanning the old ones."""
    gc.collect(1)


@contextmanager
def rare_collections() -> Iterator[None]:
    """Makes garbage collections rare inside the block, and then puts the caller's thresholds back."""
    usual = gc.get_threshold()
    collect_rarely()
    try:
        yield
    finally:
        gc.set_threshold(*usual)
