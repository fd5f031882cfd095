"""Work out where two attempts were in their training, from the steps or epochs they printed."""

import re
from collections import defaultdict
from dataclasses import dataclass

_REMARK = re.compile(r"\[spotwake\] .*\n")
_COLOUR = re.compile(r"\x1b\[[\d;?]*[A-Za-z]")
_COUNT = re.compile(
    r"(?i)(?<![a-z])(step|epoch|iter|iteration|batch|update|round|episode)"
    r"""["' ]*[:=#]? *[\[(]? *(\d{1,15})(?![\d]|[.,]\d)"""
)
_NO_LETTERS = re.compile(r"[^A-Za-z]+")
_LINE_CHARACTERS = 300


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
    """Return the finest counter that shows what became of the training, if any does."""
    before, after = _counters(first_log), _counters(second_log)
    shared = sorted((key for key in before if key in after), key=lambda key: len(before[key]))
    # For each unit, keep the counter that is printed most often. A rarer one, such as a line for
    # each best epoch, appears by chance.
    counts = {key[0]: Count(key[0], before[key], after[key]) for key in shared}.values()
    # A step that begins again in each epoch says nothing against an epoch that goes on.
    telling = [each for each in counts if each.went_on] or [c for c in counts if c.began_again]
    return max(telling, key=lambda count: len(count.before), default=None)


def _counters(log: str) -> dict[tuple[str, str], list[int]]:
    """Return the values of each counter that only rises, by its unit and the words before it."""
    found = defaultdict[tuple[str, str], list[int]](list)
    for line in _COLOUR.sub("", _REMARK.sub("", log)).splitlines():
        for match in _COUNT.finditer(line, 0, _LINE_CHARACTERS):
            values = found[match[1].lower(), _NO_LETTERS.sub("", line[: match.start()])]
            if values[-1:] != [int(match[2])]:
                values.append(int(match[2]))
    return {key: values for key, values in found.items() if values == sorted(values)}
