"""This module recognises values that tell when a script ran, or for how long."""

import re
import time
from datetime import datetime, timedelta
from functools import cache

MASK = "TIME"

_DATE_FORMATS = ("%Y-%m-%d", "%Y%m%d", "%Y/%m/%d", "%Y_%m_%d", "%Y.%m.%d", "%m/%d/%Y", "%b%d")
_RECENT_SECONDS = 2 * 86400
# Lightning numbers a new folder at each start, and stores its path in its checkpoints.
_VERSION_FOLDER = re.compile(r"/version_\d+\b")
_TIME_NAME = re.compile(
    r"(^|_)(times?|timestamp|elapsed|duration|runtime|took|seconds|secs?|ms|minutes|hours|eta|dt|"
    r"wall|clock|throughput|speed|mfu|date|ts|[a-z]+ed_at|(done|[a-z]+ed)_in|per_s(ec(ond)?)?)"
    r"(_(s|ms|secs?|seconds|min|taken|elapsed|spent|total|per_\w+))?$"
)


def without_clock_times(text: str) -> str:
    """Replace the times of day, and the dates of the last few days. Other dates are data."""
    return _clock_times().sub(MASK, text)


def steady(text: str) -> str:
    """Return the text with clock times masked, and without Lightning's `version_N` folders."""
    return _VERSION_FOLDER.sub("", without_clock_times(text))


def is_a_recent_moment(value: object) -> bool:
    """Return whether this is a Unix time of the last few days, in any of the usual units."""
    return isinstance(value, int | float) and any(
        time.time() - _RECENT_SECONDS < value / 1000**power < time.time() + 1 for power in range(4)
    )


def names_a_time(words: str) -> bool:
    """Return whether a name suggests a timestamp, a duration or a speed.

    The name has underscores between its words.
    """
    return _TIME_NAME.search(words) is not None


@cache
def _clock_times() -> re.Pattern[str]:
    days = (datetime.now().astimezone() + timedelta(days=offset) for offset in (-2, -1, 0, 1))
    dates = "|".join(re.escape(f"{day:{form}}") for day in days for form in _DATE_FORMATS)
    clock = r"\d\d?:\d\d:\d\d([.,]\d+)?"
    after_a_date = r"[T _/-]{1,2}\d\d[:_.-]?\d\d([:_.-]?\d\d([.,_-]\d{3,9})?)?"
    return re.compile(rf"(?<!\d)(?<!\d\.)(({dates})({after_a_date})?|{clock})(?!\d)")
