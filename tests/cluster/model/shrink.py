"""Shortens a sequence that fails."""

import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


def shrink(items: list[T], failing_part: Callable[[list[T]], list[T] | None],
           seconds: float) -> list[T]:
    """Leaves out ever shorter runs of items, until no single one can go or the time is up.

    `failing_part` tries a sequence, and gives as much of it as it took to fail, or None.
    """
    deadline = time.monotonic() + seconds
    run = max(1, len(items) // 2)
    while True:
        before, start = len(items), 0
        while start < len(items):
            if time.monotonic() >= deadline:
                return items
            if shorter := failing_part(items[:start] + items[start + run:]):
                items = shorter
            else:
                start += run
        if run == 1 and len(items) == before:
            return items
        run = max(1, min(run, len(items)) // 2)
