"""This module runs a command in a shell in such a way that a failing line ends it.

The shell gets `set -e` and `set -o pipefail`, as in CI systems. Those options overlook two
failures and invent one, so a few words are added between the command's statements:

- A program that fails ahead of `&&` does not end the shell. Its exit code is checked afterwards.
- `wait` without arguments returns 0. Each background job is noted, and `wait` asks for its code.
- In `ls | head -1`, `ls` may die of the closed pipe. `pipelines` passes over that.

No line break is added, so the shell's messages have the command's own line numbers.
"""

import re
import shutil
import subprocess
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from spotwake_trainer.worker.process import pipelines
from spotwake_trainer.worker.process.pipelines import Parses

# Without a trap for TERM the shell dies at once, while its program is still saving. A TERM that
# the worker has not sent, as from `trap 'kill 0' EXIT`, is a failure unless the last line has run.
_START = r"""
    _sw_file=$1 _sw_stop_request=$2 _sw_result=143; shift 2; set -e;
    trap '_sw_last=$?; [ -e "$_sw_stop_request" ] || _sw_last=$_sw_result; exit $_sw_last' TERM;
"""
_END = "exit $((_sw_result = $?))"
# Subshells inherit the list of jobs and cannot wait for them, so each job is listed with its
# shell's id. A job that ends with 143 was stopped by the command itself, as a helper server is.
# After `wait -n`, the shell may have forgotten a job, and then gives 127.
_WAIT = r"""
    _sw_jobs=' ' _sw_forgotten=143;
    _sw_note_job() {
        IFS=' ' read -r _sw_shell _sw_rest < /proc/self/stat; _sw_jobs="$_sw_jobs$_sw_shell:$! ";
    };
    _sw_wait() {
        case $_sw_jobs in *":$1 "*) _sw_jobs="${_sw_jobs%%:$1 *}- ${_sw_jobs#*:$1 }";; esac;
        command wait "$1";
    };
    wait() {
        local IFS=' ' _sw_job _sw_code _sw_failure=0;
        case ${1-} in -*) _sw_forgotten=127; command wait "$@" && return 0 || return;; esac;
        for _sw_job; do _sw_wait "$_sw_job" || _sw_failure=$?; done;
        [ $# = 0 ] || return $_sw_failure;
        read -r _sw_shell _sw_rest < /proc/self/stat;
        for _sw_job in $_sw_jobs; do
            [ "${_sw_job%:*}" = "$_sw_shell" ] || continue;
            _sw_code=0; _sw_wait "${_sw_job#*:}" || _sw_code=$?;
            case $_sw_code in 0|143|$_sw_forgotten) ;; *) _sw_failure=$_sw_code;; esac;
        done;
        command wait; return $_sw_failure;
    };
"""
_NAME_THE_LINE = r"""
    _sw_name_the_line() {
        [[ $- != *e* || $BASH_SUBSHELL != 0 ]] || echo "[spotwake] Line $2 of the command failed
            with exit code $1. Add \`|| true\` to a line that may fail." >&2;
    };
    set -E; trap '{ _sw_name_the_line $? $LINENO 2>&3; } 3>&2 2> /dev/null' ERR;
"""
_RUN_IN_BASH = """
    shopt -s inherit_errexit 2> /dev/null || :; _sw_text=$(< "$_sw_file"); eval "$_sw_text"
"""
_RUN_IN_SH = '. "$_sw_file"'

# Blank lines and comments belong to the operator before them. Those of group 2 end a statement.
_OPERATOR = re.compile(
    r"(?:(&&|\|[|&]?|(?<!=)\(\s*\)|;;&?|;&|[<>]&|&>)|(&|;|\n))(?:\s|(?<=\s)#.*)*",
)
_KEYWORDS = r"(?:(?:if|elif|then|else|while|until|do|[({]|\w+\(\)\s*\{)\s*)*"
_TEST_PROGRAMS = "test|[efp]?grep|cmp|diff|ls|stat|which|type|command -v|read"
# A test that is false does not count as a failure.
_TEST = re.compile(
    rf"\s*{_KEYWORDS}(?:\[|\(\(|!|(?:{_TEST_PROGRAMS})\s)"
    r"|.*\|\s*[ef]?grep\b[^|]*(?:\s-\w*q|--quiet|>\s*/dev/null)[^|]*$",
    re.DOTALL,
)
_ENCLOSED = re.compile(r"""\\.|'[^']*'|"(?:\\.|[^"\\])*"|\([^()]*\)|\[\[.*?\]\]""")
_COMMENT = re.compile(r"""(\\.|'[^']*'|"(?:\\.|[^"\\])*")|(?<![^\s;&])#.*""")


def arguments_for(command: str, script: Path, stop_request: Path) -> list[str]:
    """Write the command to the file `script`, and return the arguments that run it.

    The worker creates the file `stop_request` before it sends SIGTERM.
    An image without bash has BusyBox's or Debian's `sh`, of which the older lack pipefail.
    """
    bash = shutil.which("bash")
    shell = bash or "/bin/sh"
    has_pipefail = bool(bash) or _succeeds([shell, "-c", "set -o pipefail"], "")
    parses = partial(_succeeds, [shell, "-n", *(["-O", "extglob"] if bash else [])])
    parts = list(_split(f"{command}\n", parses))
    checked = "".join(_with_checks(parts, parses))
    script.write_text(pipelines.adapted(checked, parses) if has_pipefail else checked, "utf-8")
    start = ["set -o pipefail;" if has_pipefail else "", _START, _WAIT, pipelines.FUNCTIONS]
    if bash:
        start += [_NAME_THE_LINE if parts[2:] else "", _RUN_IN_BASH]
    else:
        start += [_RUN_IN_SH]
    on_one_line = " ".join(" ".join(start).split())
    return [shell, "-c", on_one_line, Path(shell).name, str(script), str(stop_request)]


def _split(command: str, parses: Parses) -> Iterator[tuple[str, str]]:
    """Yield the command in parts, each with the operator that ends it: `&&`, `&`, `;` or none.

    The shell's own parser tells an operator from text in quotes or in a here-document. After an
    operator, a further statement is valid and a stray `|` is not.
    """
    start = 0
    for found in _OPERATOR.finditer(command):
        if found[1] not in (None, "&&"):
            continue
        before, after = command[: found.end()], command[found.end() :]
        is_text = parses(f"{before}| | {after}")
        if not is_text and parses(f"{before}:; {{ :; }}; {after}"):
            yield command[start : found.end()], found[1] or found[2].replace("\n", ";")
            start = found.end()
    yield command[start:], ""


def _with_checks(parts: list[tuple[str, str]], parses: Parses) -> list[str]:
    """Return the text of each part, with what is added before and after it."""
    texts, chain, previous, code = list[str](), list[str](), ";", ""
    for text, operator in parts:
        if not text and not operator:
            # A command that ends in `&` would otherwise succeed at once, and its job be killed.
            text = f"wait; {_END}" if previous == "&" else _END
        texts.append(text)
        # A group in braces has the exit code of its last statement, which may be a test.
        code = code if text.lstrip().startswith("}") else _COMMENT.sub(r"\1", text)
        chain.append(code)
        if operator == "&":
            texts[-1] += " _sw_note_job; "
        elif operator == ";" and (count := _programs_that_can_fail_unseen(chain)):
            checked = f"{''.join(texts[-count:])} (exit $?); "
            if count == len(chain):
                texts[-count:] = [checked]
            # In braces, the check is skipped with the programs when a test before them is false.
            elif parses(grouped := f"{{ {checked}}}; "):
                texts[-count:] = [grouped]
        chain, previous = chain if operator == "&&" else [], operator
    return texts


def _programs_that_can_fail_unseen(chain: list[str]) -> int:
    """Return how many of an `&&` chain's last parts need an exit code check, or 0 if none do.

    `set -e` ignores a failure ahead of `&&`. Parts up to the last test or `||` may fail on purpose.
    """
    outer = (_ENCLOSED.sub(lambda found: found[0].replace("||", ""), text) for text in chain)
    rest = "\0".join(outer).rpartition("||")[2].split("\0")
    tests = [place for place, text in enumerate(rest[:-1]) if _TEST.match(text)]
    count = len(rest) - 1 - max(tests, default=-1)
    if count < 2:
        return 0
    return count if tests else len(chain)


def _succeeds(program: list[str], text: str) -> bool:
    return subprocess.run(program, input=text.encode(), capture_output=True).returncode == 0
