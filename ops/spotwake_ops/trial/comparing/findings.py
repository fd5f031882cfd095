"""This module compares two files, and gives a finding for each tensor, column or value in them."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import takewhile, zip_longest
from typing import Any, Literal

from spotwake.validation import shortened
from spotwake_ops.trial.comparing import clocks, tensors
from spotwake_ops.trial.comparing.contents import Columns, Content, Digest
from spotwake_ops.trial.comparing.tensors import Tensor

Kind = Literal["tensor", "score", "time", "id", "series", "number", "bytes", "text", "addition"]
"""A `number` has too many digits to be equal by chance, and a `series` is a column of those.

An `id` names the process or the machine. An `addition` is only in the second run.
"""

_SCORE = re.compile(
    r"(^|_)(loss(es)?|acc|accuracy|score|metric|reward|ppl|perplexity|f1|auc|mae|r?mse|error|"
    r"pred(ict\w*|s)?|weights?(?!_decay))(_|$)"
)
_ID = re.compile(r"(^|_)(pid|host(name)?|port|uuid|(run|job|session)_(id|name))$")
_DIGEST = re.compile(r"[0-9a-f]{8,}")
_OF_THE_ATTEMPT = re.compile(r"(^|_)(resum\w*|attempts?)(_|$)")
_SETTING_TO_RESUME = re.compile(r"\s*[\w.-]*resume[\w-]* ?[:=]")
_NUMBER = re.compile(
    r"(\b(?=[a-f]*\d)(?=\d*[a-f])[0-9a-f]{8,}\b|-?\d+(?:\.\d+)?(?:e[+-]?\d+)?|-?\b(?:nan|inf)\b)"
)
_TIME_UNIT = re.compile(r" ?(m?s|secs?|seconds?|min|minutes?|h|hours?|\w* ?/ ?s(ec)?)\b")
_MOST_NEW_LINES = 20
_CONTEXT_CHARACTERS = 25
_MISSING = object()


@dataclass(frozen=True)
class Finding:
    """A Finding says whether one tensor, column or value is the same in two runs."""

    place: str
    kind: Kind
    difference: str | None = None
    count: int = 1
    rounded_seconds: float | None = None
    """This is the largest value, if all could be seconds rounded to three decimals or fewer."""
    file: str = ""

    @property
    def name(self) -> str:
        return f"{self.file}: {self.place}" if self.place else self.file


def compare(expected: Content, found: Content) -> list[Finding]:
    if isinstance(expected, Columns) and isinstance(found, Columns):
        return list(_compare_columns(expected, found))
    if isinstance(expected, list) and isinstance(found, list):
        return list(_compare_lines(expected, found))
    return [Finding("", "bytes", "has other content" if found else "is empty")]


def _compare_columns(expected: Columns, found: Columns) -> Iterator[Finding]:
    unit = "row" if expected.is_a_table else "value"
    for place in {**expected.values, **found.values}:
        ours, theirs = expected.values.get(place, []), found.values.get(place, [])
        words = _words_of(place.replace("[]", "").rpartition(".")[2])
        kind = _kind_of(words, ours or theirs, is_an_array=place.endswith("[]") or not place)
        if kind != "tensor" and kind != "score" and _OF_THE_ATTEMPT.search(words):
            if ours != theirs:
                yield Finding(place, "addition", "only records the resume")
            continue
        index, how = _first_difference(ours, theirs)
        if not (ours and theirs):
            how = "is missing" if ours else "is only in this run"
        elif len(ours) != len(theirs):
            first = f", and {unit} {index + 1} {how}" if index < min(len(ours), len(theirs)) else ""
            how = f"has {len(theirs):,} {unit}s instead of {len(ours):,}{first}"
        elif how and len(ours) > 1:
            how = f"in {unit} {index + 1} {how}"
        yield Finding(place, kind, how, len(ours), _rounded_seconds(ours + theirs))


def _first_difference(ours: Sequence[Any], theirs: Sequence[Any]) -> tuple[int, str | None]:
    for index, (a, b) in enumerate(zip_longest(ours, theirs, fillvalue=_MISSING)):
        if isinstance(a, Tensor) and isinstance(b, Tensor):
            if how := tensors.difference(a, b):
                return index, how
        elif a != b and not _are_alike(a, b):
            if isinstance(a, Digest) or isinstance(b, Digest):
                return index, "has other bytes"
            return index, _instead_of(repr(a), repr(b))
    return 0, None


def _instead_of(expected: str, found: str) -> str:
    """Return "is FOUND instead of EXPECTED", with long texts cut to their first difference."""
    shared = next((n for n, (a, b) in enumerate(zip_longest(expected, found)) if a != b), 0)
    if shared > 2 * _CONTEXT_CHARACTERS:
        expected, found = (
            f"...{each[shared - _CONTEXT_CHARACTERS :]}" for each in (expected, found)
        )
    return f"is {shortened(found)} instead of {shortened(expected)}"


def _are_alike(a: Any, b: Any) -> bool:
    """Return whether two unequal values are both NaN, or differ only in when they were written."""
    if isinstance(a, str) and isinstance(b, str):
        return clocks.steady(a) == clocks.steady(b)
    return (a != a and b != b) or (clocks.is_a_recent_moment(a) and clocks.is_a_recent_moment(b))


def _words_of(name: str) -> str:
    name = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()
    return "_".join(re.findall(r"[a-z0-9]+", re.sub(r"/(?=s(ec)?\b)", " per ", name)))


def _kind_of(words: str, values: Sequence[Any], *, is_an_array: bool = False) -> Kind:
    if any(isinstance(each, Tensor) for each in values):
        return "tensor"
    if clocks.names_a_time(words) and not _SCORE.search(words):
        return "time"
    if _ID.search(words):
        return "id"
    if is_an_array and len(values) > 1 and any(isinstance(each, float) for each in values):
        return "tensor"
    if _SCORE.search(words) and not _is_a_setting(values):
        return "score"
    if any(map(_has_many_digits, values)):
        return "series" if len(values) > 1 else "number"
    return "bytes" if any(isinstance(each, Digest) for each in values) else "text"


def _is_a_setting(values: Sequence[Any]) -> bool:
    """Return whether the values are a setting, not a score: all None, or a name such as `mse`."""
    is_a_name = len(values) == 1 and isinstance(_as_a_number(str(values[0])), str)
    return all(each is None for each in values) or (is_a_name and str(values[0]).isidentifier())


def _has_many_digits(value: object) -> bool:
    if isinstance(value, str):
        return _DIGEST.fullmatch(value) is not None
    is_long = isinstance(value, float) or (isinstance(value, int) and abs(value) >= 10**5)
    return is_long and not clocks.is_a_recent_moment(value)


def _rounded_seconds(values: Sequence[Any]) -> float | None:
    numbers = [each for each in values if each != ""]
    are_short = all(isinstance(n, int | float) and n >= 0 and round(n, 3) == n for n in numbers)
    return max(numbers, default=0) if are_short else None


@dataclass(frozen=True)
class _Line:
    number: int
    text: str
    words: tuple[str, ...]
    """These are the texts around the line's numbers. Lines with the same words form a table."""
    values: list[object]


def _parsed(lines: Sequence[str]) -> list[_Line]:
    parsed = []
    for number, text in enumerate(lines, 1):
        if _SETTING_TO_RESUME.match(text):
            continue
        parts = _NUMBER.split(clocks.without_clock_times(text))
        words = tuple(" ".join(each.split()) for each in parts[::2])
        parsed.append(_Line(number, text, words, [_as_a_number(each) for each in parts[1::2]]))
    return parsed


def _as_a_number(text: str) -> object:
    if len(text) < 30 and text.removeprefix("-").isdecimal():
        return int(text)
    return float(text) if re.fullmatch(r"-?(\d+\.\d+.*|\de-\d+|nan|inf)", text) else text


def _compare_lines(expected: Sequence[str], found: Sequence[str]) -> Iterator[Finding]:
    ours = _parsed(expected)
    theirs, added = _without_a_restarts_lines(ours, _parsed(found))
    if added:
        yield Finding("", "addition", f"also has {shortened(added[0].text)!r}", len(added))
    pairs = zip_longest(ours, theirs)
    a, b = next(((a, b) for a, b in pairs if not (a and b and a.words == b.words)), (None, None))
    if a and b:
        how = f"line {b.number} {_instead_of(repr(a.text), repr(b.text))}"
    else:
        how = f"has {len(theirs):,} lines instead of {len(ours):,}"
    yield Finding("", "text", how if a or b else None, len(ours))
    tables = defaultdict[tuple[str, ...], tuple[list[_Line], list[_Line]]](lambda: ([], []))
    for side, lines in enumerate((ours, theirs)):
        for line in lines:
            tables[line.words][side].append(line)
    for our_rows, their_rows in tables.values():
        if len(our_rows) == len(their_rows):
            yield from _compare_numbers(our_rows, their_rows)


def _without_a_restarts_lines(
    ours: Sequence[_Line], theirs: Sequence[_Line]
) -> tuple[list[_Line], list[_Line]]:
    """Split `theirs` into the lines to compare with `ours`, and the lines that a restart added.

    A restart may repeat the log's opening lines, and add a few of a new kind.
    """
    counts = Counter(line.words for line in ours)
    # A log opens with lines that are rare beside those of its table, or has the time in its lines.
    most = max(counts.values(), default=0)
    is_a_log = most > 1 or any(clocks.MASK in each for line in ours[:1] for each in line.words)
    rare = 2 if most > 2 else 1 if is_a_log else 0
    opening = {line.words for line in takewhile(lambda line: counts[line.words] <= rare, ours)}
    kept, added, seen = list[_Line](), list[_Line](), Counter[tuple[str, ...]]()
    for line in theirs:
        seen[line.words] += 1
        may_be_added = line.words in opening or line.words not in counts
        (added if may_be_added and seen[line.words] > counts[line.words] else kept).append(line)
    is_a_restart = len(kept) >= len(ours) > 0 and len(seen.keys() - counts) <= _MOST_NEW_LINES
    return (kept, added) if is_a_restart else (list(theirs), [])


def _compare_numbers(ours: Sequence[_Line], theirs: Sequence[_Line]) -> Iterator[Finding]:
    words = ours[0].words
    form = " ".join(" # ".join(words).split())
    for slot in range(len(words) - 1):
        columns = [[line.values[slot] for line in lines] for lines in (ours, theirs)]
        name = "_".join(_words_of(words[slot]).split("_")[-3:])
        is_a_time = _TIME_UNIT.match(words[slot + 1])
        kind: Kind = "time" if is_a_time else _kind_of(name, columns[0])
        index, how = _first_difference(*columns)
        if how:
            how = f"in line {theirs[index].number} {how}"
        place = f"number {slot + 1}" + (f" of {shortened(form)!r}" if any(words) else "")
        place = place if any(words) or len(words) == 2 else f"{place} of {len(words) - 1}"
        yield Finding(place, kind, how, len(ours), _rounded_seconds(columns[0] + columns[1]))
