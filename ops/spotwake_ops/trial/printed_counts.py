"""This module works out where two attempts were in training, from their printed steps or epochs."""

import re
import time
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import NamedTuple

_REMARK = re.compile(r"\[spotwake\] .*\n")
_COLOUR = re.compile(r"\x1b\[[\d;?]*[A-Za-z]")
_COUNT = re.compile(
    r"(?i)(?<![a-z])(step|epoch|iter|iteration|batch|update|round|episode)"
    r"""["' ]*[:=#]? *[\[(]? *(\d{1,15})(?![\d]|[.,]\d)"""
)
_NO_LETTERS = re.compile(r"[^A-Za-z]+")
_LINE_CHARACTERS = 300
_BURST_SECONDS = 0.03


class Counter(NamedTuple):
    """A Counter is a number that a script prints again and again, known by the words before it."""

    unit: str
    words: str


class StepWatch:
    """A StepWatch follows a command's output, and tells when a counter reaches a step."""

    def __init__(self, step: int, counter: Counter | None) -> None:
        self._step, self._counter = step, counter
        self._first: dict[Counter, tuple[int, float]] = {}
        self.lasting: set[Counter] = set()
        """These counters were printed over some time, unlike those of a summary at the end."""
        self._rest = ""

    def is_reached_in(self, text: str) -> bool:
        *lines, rest = re.split(r"[\r\n]", self._rest + text)
        self._rest, arrived = rest[:_LINE_CHARACTERS], time.monotonic()
        for counter, value in _counts_in("".join(f"{line}\n" for line in lines)):
            # A number that has not risen may be a setting, as in `batch: 64`.
            first_value, first_at = self._first.setdefault(counter, (value, arrived))
            has_risen = first_value < value
            if has_risen and arrived - first_at > _BURST_SECONDS:
                self.lasting.add(counter)
            is_the_step = counter == self._counter if self._counter else has_risen or value == 1
            if is_the_step and 0 < self._step <= value:
                return True
        return False


@dataclass(frozen=True)
class Count:
    """A Count holds the values that one counter, such as the epoch, took in two attempts."""

    unit: str
    before: list[int]
    after: list[int]

    @property
    def went_on(self) -> bool:
        # The second attempt must reach the first one's second value. If the script prints by
        # time, the very first values of the two attempts can differ by chance.
        return self.after[0] > self.before[0] and self.after[0] >= self.before[:2][-1]

    @property
    def began_again(self) -> bool:
        return len(self.before) > 1 and not self.went_on

    @property
    def has_gaps(self) -> bool:
        return self.before[-1] - self.before[0] >= len(self.before)

    @property
    def redone(self) -> int:
        return max(0, self.before[-1] - self.after[0] + 1)


def telling_count(first_log: str, second_log: str) -> Count | None:
    """Return the counter with the most values that continued, or else that restarted, if any."""
    before, after = _counters(first_log), _counters(second_log)
    shared = sorted((key for key in before if key in after), key=lambda key: len(before[key]))
    # For each unit, keep the counter that is printed most often. A rarer one, such as a line for
    # each best epoch, appears by chance.
    counts = {key.unit: Count(key.unit, before[key], after[key]) for key in shared}.values()
    # A counter that continued wins over one that restarted, since steps can restart each epoch.
    telling = [each for each in counts if each.went_on] or [c for c in counts if c.began_again]
    return max(telling, key=lambda count: len(count.before), default=None)


def finest(log: str, among: Collection[Counter] | None = None) -> tuple[Counter | None, list[int]]:
    """Return the counter with the most values in a log, and those. `among` limits the choice."""
    found = [each for each in _counters(log).items() if among is None or each[0] in among]
    return max(found, key=lambda each: len(each[1]), default=(None, []))


def _counters(log: str) -> dict[Counter, list[int]]:
    """Return the values of each counter that only rises."""
    found = defaultdict[Counter, list[int]](list)
    for counter, value in _counts_in(log):
        if found[counter][-1:] != [value]:
            found[counter].append(value)
    return {key: values for key, values in found.items() if values == sorted(values)}


def _counts_in(text: str) -> Iterator[tuple[Counter, int]]:
    for line in _COLOUR.sub("", _REMARK.sub("", text)).splitlines():
        for match in _COUNT.finditer(line, 0, _LINE_CHARACTERS):
            words = _NO_LETTERS.sub("", line[: match.start()])
            yield Counter(match[1].lower(), words), int(match[2])
