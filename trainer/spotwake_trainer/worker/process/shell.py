"""Running a command line in a shell, and learning which of its lines failed.

A shell's exit code is only that of the last program, so `train.py | tee log` hides a crash. bash's
own remedy, pipefail, would change what a command does: `yes | setup && train` would skip the
training. So the command runs as it is, and a trap notes every exit code that is not 0.
"""

import re
import shutil
from dataclasses import dataclass, replace
from pathlib import Path

# Without a trap for TERM the shell dies at once, while its program is still saving.
_PLAIN = "trap 'exit $?' TERM; "
# The DEBUG trap runs before each program, and sees the codes of the pipeline before it. Within a
# pipeline it sees the same codes again, so a note says whether they are new. It also notes when
# real work follows a failure. `$_` is its last argument, which preserves it. On SIGTERM, the shell
# exits with the first code of the pipeline that tells of anything.
# It is all one line, so that the command's own lines count from 1.
_WATCHED = " ".join(
    r"""
    _sw_look() {
        local new=0; [[ $1 == "$_sw_codes" && $3 != _sw_end=* ]] || new=1;
        if [[ $1 == *[1-9]* && ( $new == 1 || $2 != "$_sw_line" ) ]]; then
            _sw_failed=1;
            printf '%s\t%s\t%s\t%s\t%q\n' $_sw_line $2 $new "$1" "$_sw_program" >> "$_sw_file";
        fi;
        if [[ $_sw_failed && ! $3 =~ ^(echo|printf|date|ls|true|exit|_sw_end)($|[^[:alnum:]]) ]];
            then _sw_failed=; echo went on >> "$_sw_file";
        fi;
        _sw_codes=$1 _sw_line=$2 _sw_program=$3;
    };
    _sw_stop() { for c; do [[ $c == 0 || $c == 141 ]] || exit "$c"; done; exit 0; };
    _sw_file=$1 _sw_command=$2 _sw_codes= _sw_line=1 _sw_program= _sw_failed=; shift 2;
    trap '_sw_stop "${PIPESTATUS[@]}"' TERM;
    trap '{ _sw_look "${PIPESTATUS[*]}" $LINENO "$BASH_COMMAND" "$_"; } 2> /dev/null' DEBUG;
    eval "$_sw_command"
    """.split()  # noqa: SIM905
)
_LAST_LINE = '\n\n{ _sw_end=$?; exit "$_sw_end"; } 2> /dev/null'

_SIGPIPE = 141
# Python ignores SIGPIPE, and exits with one of these after a BrokenPipeError.
_PYTHONS_CLOSED_PIPE = (1, 120)
_STOPS_READING = re.compile(r"\|\s*(head\b|grep[^|]*\s-\w*[qm]|sed[^|]*q\b|awk[^|]*exit)")
_CONDITION = re.compile(r"\|\||(^|;)\s*(if|elif|while|until|!)\s")
_EXCUSED = re.compile(r"\|\|\s*(true|:)\s*($|;|#)")
_ANSWERS_NO = r"(\[\[?|\(\(|test|[ef]?grep|rg|diff|cmp|read|which|command -v)(\s|$)"


@dataclass(frozen=True)
class LineFailure:
    """A line of the command in which a program failed."""

    number: int
    text: str
    code: int
    in_a_pipeline: bool
    is_last: bool = True
    """Nothing but the likes of `echo` has run since."""


def arguments_for(command: str, notes: Path) -> list[str]:
    """Return the shell's arguments. With bash, `notes` will get what `failures_in` reads."""
    if bash := shutil.which("bash"):
        return [bash, "-c", _WATCHED, "bash", str(notes), command + _LAST_LINE]
    return ["/bin/sh", "-c", _PLAIN + command]


def failures_in(command: str, notes: Path) -> list[LineFailure]:
    """Return the failures that the command did not deal with itself."""
    lines, found = command.rstrip().split("\n"), dict[int, LineFailure]()
    for note in notes.read_text(errors="replace").splitlines():
        if note.count("\t") != 4:
            found = {number: replace(each, is_last=False) for number, each in found.items()}
            continue
        line, next_line, is_new, codes, program = note.split("\t")
        first, last = _extent(lines, int(line))
        if program.startswith(("_sw", "exit")) or (is_new == "0" and int(next_line) <= last):
            continue
        text = " ".join(" ".join(lines[first - 1 : last]).replace("\\ ", "").split())
        members = list(map(int, codes.split()))
        # A condition sees only the last program's code.
        is_handled = _EXCUSED.search(text) or (members[-1] and _CONDITION.search(text))
        if not is_handled and (code := _cause(members, text, program.replace("\\", ""))):
            found[first] = LineFailure(first, text, code, len(members) > 1)
    return list(found.values())


def _extent(lines: list[str], number: int) -> tuple[int, int]:
    """Return the first and last of the lines that are continued into one."""

    def goes_on(line: int) -> bool:
        return lines[line - 1].rstrip().endswith(("\\", "|", "&&"))

    first = last = min(number, len(lines))
    while first > 1 and goes_on(first - 1):
        first -= 1
    while last < len(lines) and goes_on(last):
        last += 1
    return first, last


def _cause(codes: list[int], line: str, last_program: str) -> int:
    """Return the first exit code of a pipeline that is a real failure, or 0."""
    written = re.split(r"(?<!\|)\|(?!\|)", line)[-len(codes) :]
    for index, code in enumerate(codes):
        is_last = index == len(codes) - 1
        closed = code == _SIGPIPE or (code in _PYTHONS_CLOSED_PIPE and _STOPS_READING.search(line))
        program = last_program if is_last or len(written) < len(codes) else written[index]
        said_no = code == 1 and re.search(rf"(^|&&|;|\(|\bif\b)\s*{_ANSWERS_NO}", program)
        if code and not said_no and (is_last or not closed):
            return code
    return 0
