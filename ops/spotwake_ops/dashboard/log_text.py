"""This module turns the end of a log into the plain text that a terminal would be left showing."""

from rich.text import Text

from spotwake_ops.output.views import printable

LINES = 1000
_LONGEST_LINE = 2000


def plain(log: bytes) -> str:
    lines = log.decode(errors="replace").removesuffix("\n").split("\n")
    return "\n".join(map(_plain_line, lines))


def _plain_line(line: str) -> str:
    """Drop the colours, and keep only the last redraw of the line."""
    drawn = line.rstrip("\r").rpartition("\r")[2]
    if len(drawn) > _LONGEST_LINE:
        drawn = f"{drawn[:_LONGEST_LINE]}..."
    return printable(Text.from_ansi(drawn).plain if "\x1b" in drawn else drawn)
