"""This module keeps `set -o pipefail` from failing a pipeline for a harmless SIGPIPE.

In `ls | head -1`, `ls` may die of SIGPIPE when `head` has read enough. So each program that writes
to a pipe is put in braces that turn SIGPIPE into exit code 0. Any other exit code counts.
"""

import re
from collections.abc import Callable, Iterator

Parses = Callable[[str], bool]
"""This function returns whether the shell takes a text for valid."""

# Python ignores SIGPIPE, and reports a closed pipe as it does a crash. So `head` and `grep` keep
# theirs open a little longer, in which time a program such as `pip list` ends by itself.
FUNCTIONS = r"""
    _sw_writer() { trap 'exit $?' TERM; trap "case \$? in $1) exit 0;; esac" EXIT; };
    _sw_reader() {
        _sw_read=0; "$@" || _sw_read=$?;
        timeout 20 head -c 1000000 > /dev/null 2>&1 || :; return $_sw_read;
    };
"""
_KILLED_BY_SIGPIPE = "141"
_OR_FOUND_NOTHING = "'141|1|2'"

# `tee` reads to the end, so a training that writes to it is left as it is.
_PIPE = re.compile(r"(?<![|>])\|(?!\|)&?+\s*+(?!tee\b)(?P<stops_early>(?=(?:head|[ef]?grep)\b))?")
_BEFORE_A_PROGRAM = re.compile(r"(?:^|[;&|(){!\n]|\b(?:if|elif|then|else|while|until|do)\s)\s*")
_SUBSTITUTION = re.compile(r"(?<!\\)(?:\$\((?!\()|`)")
# As in `last=$(ls out/*.pt | tail -1)`, these programs are expected to find nothing at times.
_SEARCH = re.compile(r"(?:ls|find|[ef]?grep)\s|cat\s.*2>\s*/dev/null")


def adapted(command: str, parses: Parses, *, is_substituted: bool = False) -> str:
    """Return the command with its pipelines adapted, also those inside `$(…)` and backticks."""
    if "|" not in command:
        return command
    inner = list(_substitutions(command, parses))
    insertions = [
        insertion
        for pipe in _PIPE.finditer(command)
        if not any(start <= pipe.start() < end for start, end in inner)
        for insertion in _insertions_for(pipe, parses, is_substituted)
    ]
    edits = [(place, place, text) for place, text in insertions]
    edits += [(a, b, adapted(command[a:b], parses, is_substituted=True)) for a, b in inner]
    # Going backwards keeps the earlier places valid. At one place, braces go around a reader.
    for start, end, text in sorted(edits, key=lambda edit: (-edit[0], edit[2])):
        command = command[:start] + text + command[end:]
    return command


def _substitutions(command: str, parses: Parses) -> Iterator[tuple[int, int]]:
    """Yield where the outermost substitutions' commands start and end.

    Not every shell parses their contents ahead, but each rejects an added opening that is unclosed.
    """
    place = 0
    while opening := _SUBSTITUTION.search(command, place):
        place = opening.end()
        if parses(f"{command[:place]}{opening[0]} {command[place:]}"):
            continue  # it is only text, as in single quotes
        for closing in re.compile("`" if opening[0] == "`" else r"\)").finditer(command, place):
            if parses(command[place : closing.start()]):
                yield place, closing.start()
                place = closing.end()
                break


def _insertions_for(
    pipe: re.Match[str], parses: Parses, is_substituted: bool
) -> list[tuple[int, str]]:
    """Return the texts to insert for one `|`, with their places. It may be no pipe at all."""
    command, end = pipe.string, pipe.start()
    if parses(f"{command[:end]}| {command[end:]}"):
        return []
    # The writer starts at the nearest place from which braces around it are valid.
    for before in reversed(list(_BEFORE_A_PROGRAM.finditer(command, 0, end))):
        writer = command[(start := before.end()) : end]
        if parses(f"{command[:start]} {{ {writer}; }} {command[end:]}"):
            is_a_search = is_substituted and _SEARCH.match(writer)
            codes = _OR_FOUND_NOTHING if is_a_search else _KILLED_BY_SIGPIPE
            reader = [] if pipe["stops_early"] is None else [(pipe.end(), "_sw_reader ")]
            return [(start, f"{{ _sw_writer {codes}; "), (end, "; } "), *reader]
    return []
