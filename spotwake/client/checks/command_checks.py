"""This module refuses commands that the shell would run, but not as their author meant.

Most of them come from YAML's rules for values of several lines. A command that the shell rejects at
once is left for the shell to report.
"""

import re
from itertools import pairwise

from spotwake.errors import SpotwakeError

_PROGRAM = re.compile(
    r"(python[\d.]*|pip3?|torchrun|accelerate|deepspeed|uv|cd|export|source|bash|sh|echo|mkdir|"
    r"cp|mv|rm|ls|set|git|tar|unzip|wget|curl|nvidia-smi)(\s|$)|\./\S+\.(sh|py)(\s|$)"
)
_COMPLETE = re.compile(
    r"\.(py|sh)\b|^(pip3?|cd|export|source|echo|mkdir|cp|mv|rm|ls|set|git|tar|unzip|wget|curl|"
    r"nvidia-smi)(\s|$)|-m pip "
)
_JOINS = ("\\", "&&", "||", "|", ";", "&", " do", " then")


def join_folded_lines(lines: list[str], first_line: int) -> str:
    """Join the lines of a command that YAML folds into one, as the shell would have read them.

    Raise ValueError if a line begins a second command, which would silently become arguments of the
    first.
    """
    numbered = [(first_line + n, line.strip()) for n, line in enumerate(lines) if line.strip()]
    for (_, before), (number, line) in pairwise(numbered):
        # After an option or a launcher, such as `uv run`, a program's name is an argument.
        is_complete = _COMPLETE.search(before) and not before.split()[-1].startswith("-")
        if _PROGRAM.match(line) and is_complete and not before.endswith(_JOINS):
            raise ValueError(
                f"line {number} begins another command, but YAML would join it to the line "
                "before. For several lines, write `command: |` and put them below it."
            )
    return " ".join(line.removesuffix("\\").strip() for _, line in numbered)


def check(command: str | list[str] | None) -> None:
    """Refuse a shell command in which a line fails to continue the one before it.

    That is so if a space follows the backslash, or if a line begins with an option and no backslash
    precedes it. The shell would first run the whole training without that line's options, and only
    then fail.
    """
    if not isinstance(command, str) or "<<" in command:
        return
    # Text in quotes can span lines, and the shell passes it to the program as it is.
    lines = re.sub(r"'[^']*'|\"(\\.|[^\"\\])*\"", lambda m: "\n" * m[0].count("\n") + "x", command)
    previous = ""
    for number, line in enumerate(lines.split("\n"), start=1):
        if re.search(r"\s\\\s+$", line):
            raise SpotwakeError(
                f"command: its line {number} has a space after the backslash, so the next line "
                "would not continue it. Remove the space."
            )
        # The words of an array, and the patterns of a `case`, are not programs.
        is_data = "=(" in lines or line.split("#")[0].count(")") > line.count("(")
        if re.match(r"\s*--?[A-Za-z]", line) and not previous.endswith("\\") and not is_data:
            raise SpotwakeError(
                f"command: its line {number} begins with an option, and would be run as a program "
                "of its own. End the line before it with a backslash."
            )
        previous = line
