"""This module runs a command in a shell, and finds out which of its lines failed.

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
# The DEBUG trap runs before each program, and sees the exit codes of the previous pipeline. Within
# a pipeline it sees the same codes again, so each note says whether they are new. The trap also
# notes when real work follows a failure. It passes `$_` as its last argument, which preserves `$_`.
# Functions and subshells are tracked as level 1. There, only a failure that a pipeline hides is
# noted, since the caller may be testing the exit code. No program follows their last pipeline, so
# traps for RETURN and EXIT check it. The parent shell gets no DEBUG trap when it starts a subshell,
# so the subshell writes its line number to a file for the parent. On SIGTERM, the shell exits with
# the pipeline's first code that is neither 0 nor SIGPIPE's. The script is joined into one line, so
# that the command's own lines count from 1.
_WATCHED = " ".join(
    r"""
    _sw_note() {
        local at=$1 new=0; shift; [[ $1 == "${_sw_codes[at]}" && $3 != _sw_end=* ]] || new=1;
        if [[ $1 == *[1-9]* && ( $at == 0 || $1 == *\ 0 ) ]] && (( new || $2 != _sw_line[at] ));
        then
            echo failed >| "$_sw_file.new";
            printf '%s\t%s\t%s\t%s\t%q\n' ${_sw_line[at]} $2 $new "$1" "${_sw_program[at]}"
                >> "$_sw_file";
        fi;
        _sw_codes[at]=$1 _sw_line[at]=$2 _sw_program[at]=$3;
    };
    _sw_look() {
        [[ ${_sw_ending+yes} || -f ${BASH_SOURCE[1]-} || ${FUNCNAME[1]-} == _sw_* ]] && return 0;
        local at=$(( ${#FUNCNAME[@]} > 1 || BASH_SUBSHELL > 0 )) line;
        if (( _sw_at == 0 )) && [[ -s $_sw_file.line ]]; then
            read -r line < "$_sw_file.line" && _sw_line[0]=$line; : >| "$_sw_file.line";
        fi;
        if (( at > _sw_at )); then
            (( BASH_SUBSHELL == 0 )) || { _sw_note 0 "$@"; echo $2 >| "$_sw_file.line"; };
            _sw_codes[1]=$1 _sw_line[1]=$2;
        fi;
        local before=${_sw_program[at]};
        _sw_note $at "$@";
        if [[ -s $_sw_file.new && ( $at == 0 || $3 != "$before" ) && ! $3 =~ $_sw_idle ]]; then
            : >| "$_sw_file.new"; echo went on >> "$_sw_file";
        fi;
        if [[ $BASH_SUBSHELL != 0 && $_sw_command == *\|* && $BASHPID != "$_sw_shell" ]]; then
            _sw_shell=$BASHPID;
            trap '{ _sw_note 1 "${PIPESTATUS[*]}" 0 _sw_end=; } 2> /dev/null${_sw_ending=}' EXIT;
        fi;
        _sw_at=$at;
    };
    _sw_stop() { for c; do [[ $c == 0 || $c == 141 ]] || exit "$c"; done; exit 0; };
    _sw_file=$1 _sw_command=$2 _sw_codes=(0 0) _sw_line=(1 1) _sw_program=('' '') _sw_at=0;
    _sw_idle='^(echo|printf|date|ls|true|exit|return|wait|_sw_[a-z]*)($|[^[:alnum:]])';
    _sw_shell=; shift 2; set -o functrace;
    trap '_sw_stop "${PIPESTATUS[@]}"' TERM;
    trap '{ :; } 2> /dev/null' RETURN;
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
_IGNORES_FAILURE = re.compile(r"\|\|\s*(true|:)\s*($|;|#)")
_SUBSTITUTED = re.compile(r"(\$\(|`)[^)`]*\|")
_SILENCED = re.compile(r"2>\s*/dev/null")
_NOT_WATCHED = re.compile(r"(?<![&|>])&(?![&>])|\b(ba|z)?sh\b|\bmake\b|(^|\s)\./")
_TRACEBACK = re.compile(r"(?m)^Traceback \(most recent call last\):\n(?: .*\n)+(\S.*)")
_TEST_PROGRAMS = r"(\[\[?|\(\(|test|[ef]?grep|rg|diff|cmp|read|which|command -v)(\s|$)"


@dataclass(frozen=True)
class LineFailure:
    """A `LineFailure` is a line of the command in which a program failed."""

    number: int
    text: str
    code: int
    in_a_pipeline: bool
    is_last: bool = True
    """This is true if only trivial programs, such as `echo`, have run since the failure."""


def arguments_for(command: str, notes: Path) -> list[str]:
    """Return the arguments that run a command in a shell.

    With bash, the shell writes exit codes to the file `notes`, for `failures_in` to read.
    """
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
        is_handled = _IGNORES_FAILURE.search(text) or (members[-1] and _CONDITION.search(text))
        # `last=$(ls out/*.pt 2>/dev/null | tail -1)` silences its errors, since it may find
        # nothing.
        if is_substituted := len(members) > 1 and bool(_SUBSTITUTED.search(text)):
            is_handled = is_handled or _SILENCED.search(text)
        if not is_handled and (code := _cause(members, text, program.replace("\\", ""))):
            found[first] = LineFailure(first, text, code, len(members) > 1 and not is_substituted)
    return list(found.values())


def unwatched_crash(command: str, output: str) -> str | None:
    """Return the error of a Python program that may have crashed where no trap can see it.

    That is in a background job, in a script of the user's own, or in an image without bash.
    """
    if shutil.which("bash") and not _NOT_WATCHED.search(command):
        return None
    errors = [line for line in _TRACEBACK.findall(output) if not line.startswith("BrokenPipe")]
    return errors[-1] if errors else None


def _extent(lines: list[str], number: int) -> tuple[int, int]:
    """Return the first and last line numbers of the continued line that includes `number`."""

    def is_continued(line: int) -> bool:
        return lines[line - 1].rstrip().endswith(("\\", "|", "&&"))

    first = last = min(number, len(lines))
    while first > 1 and is_continued(first - 1):
        first -= 1
    while last < len(lines) and is_continued(last):
        last += 1
    return first, last


def _cause(codes: list[int], line: str, last_program: str) -> int:
    """Return the first exit code of a pipeline that is a real failure, or 0."""
    written = re.split(r"(?<!\|)\|(?!\|)", line)[-len(codes) :]
    for index, code in enumerate(codes):
        is_last = index == len(codes) - 1
        closed = code == _SIGPIPE or (code in _PYTHONS_CLOSED_PIPE and _STOPS_READING.search(line))
        program = last_program if is_last or len(written) < len(codes) else written[index]
        test_was_false = code == 1 and re.search(rf"(^|&&|;|\(|\bif\b)\s*{_TEST_PROGRAMS}", program)
        if code and not test_was_false and (is_last or not closed):
            return code
    return 0
