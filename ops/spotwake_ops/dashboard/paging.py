"""This module cuts a long table into pages."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

Row = TypeVar("Row")


@dataclass(frozen=True)
class Page(Generic[Row]):
    """A page has some consecutive rows of a table. Pages and rows count from 1."""

    rows: Sequence[Row]
    number: int
    last_number: int
    first_row: int
    total_rows: int


def page_of(rows: Sequence[Row], number: int, size: int) -> Page[Row]:
    """Return the page with this number, or else the nearest one that exists."""
    last = max(1, math.ceil(len(rows) / size))
    number = min(max(1, number), last)
    start = (number - 1) * size
    return Page(rows[start : start + size], number, last, start + 1, len(rows))
