"""This module reads a request's durations and its deadline."""

import re
from datetime import UTC, datetime
from typing import Any

from spotwake.model.fields import dates

LONGEST_PLAN_SECONDS = 366 * 86400
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}
_UNIT = "seconds?|secs?|minutes?|mins?|hours?|hrs?|days?|[smhd]"
_DURATION_PART = rf"(\d+(?:\.\d+)?|\.\d+)\s*({_UNIT})"


def as_seconds(text: str) -> float:
    """Read a duration. It needs a unit, since 12 could be hours as well as seconds."""
    text = text.strip().lower()
    if len(text) > 100 or not re.fullmatch(rf"({_DURATION_PART}\s*)+", text):
        raise ValueError("give a number and a unit, such as 90m, 1.5h or 2d")
    return sum(float(count) * _SECONDS[unit[0]] for count, unit in re.findall(_DURATION_PART, text))


def duration(value: Any) -> Any:
    return as_seconds(value) if isinstance(value, str) else value


def duration_or_off(value: Any) -> Any:
    return 0 if str(value).strip().lower() in ("0", "off", "never", "false") else duration(value)


def deadline(value: Any) -> Any:
    if isinstance(value, str):
        has_a_year = re.search(r"\b\d{4}\b(?!\s*[a-z]+$)|\d:\d", value.strip().lower())
        value = dates.date_and_time(value) if has_a_year else _seconds_from_submission(value)
    if isinstance(value, datetime):
        if not 2000 < value.year < 3000:
            raise ValueError("check the year")
        return value.astimezone(UTC)  # a time without a zone is in the submitter's zone
    if value is not None and not (
        isinstance(value, int | float) and 0 < value <= LONGEST_PLAN_SECONDS
    ):
        raise ValueError("give a time from submission of up to a year, or a date and a time")
    return value


def _seconds_from_submission(text: str) -> float:
    try:
        return as_seconds(text)
    except ValueError:
        raise ValueError(
            "give a time from submission, such as 36h, or a date and a time, like 2027-01-31 18:00"
        ) from None
