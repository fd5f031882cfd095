"""Commands that would not do what their author meant, most often because of YAML's rules."""

import re
from collections.abc import Collection
from itertools import pairwise

from spotwake.errors import SpotwakeError
from spotwake.validation import shortened

_PROGRAM = re.compile(
    r"(python[\d.]*|pip3?|torchrun|accelerate|deepspeed|uv|cd|export|source|bash|sh|echo|mkdir|"
    r"cp|mv|rm|ls|set|git|tar|unzip|wget|curl|nvidia-smi)(\s|$)|\./\S+\.(sh|py)(\s|$)"
)
_COMPLETE = re.compile(
    r"\.(py|sh)\b|^(pip3?|cd|export|source|echo|mkdir|cp|mv|rm|ls|set|git|tar|unzip|wget|curl|"
    r"nvidia-smi)(\s|$)|-m pip "
)
_JOINS = ("\\", "&&", "||", "|", ";", "&", " do", " then")
_BLOCK = "For several lines, write `command: |` and put them below it."


def unfolded(lines: list[str], first_line: int) -> str:
    """Join the lines of a command that YAML folds into one, as the shell would have read them."""
    numbered = [(first_line + n, line.strip()) for n, line in enumerate(lines) if line.strip()]
    for (_, before), (number, line) in pairwise(numbered):
        # After an option or a launcher, such as `uv run`, a program's name is an argument.
        is_complete = _COMPLETE.search(before) and not before.split()[-1].startswith("-")
        if _PROGRAM.match(line) and is_complete and not before.endswith(_JOINS):
            raise ValueError(
                f"line {number} begins another command, but YAML would join it to the line "
                f"before. {_BLOCK}"
            )
    return " ".join(line.removesuffix("\\").strip() for _, line in numbered)


def check(command: str | list[str] | None, code_files: Collection[str]) -> None:
    if isinstance(command, list):
        _check_list(command, code_files)
    elif command and "<<" not in command:
        _check_lines(command)


def _check_list(words: list[str], code_files: Collection[str]) -> None:
    def is_a_line(index: int) -> bool:
        word = words[index].strip()
        if " " not in word or word.removeprefix("./") in code_files:
            return False
        if index == 0:
            return not word.startswith("/")
        follows_a_script = any(each.startswith("-") or "." in each for each in words[:index])
        return not follows_a_script and bool(_PROGRAM.match(word) or re.match(r"\S+\.py -", word))

    if lines := [words[index] for index in range(len(words)) if is_a_line(index)]:
        raise SpotwakeError(
            "command: a list is one program and its arguments, a word each, and "
            f"{shortened(lines[0])!r} looks like a line for the shell. {_BLOCK}"
        )


def _check_lines(command: str) -> None:
    # Text in quotes can span lines, and is the program's own affair.
    lines = re.sub(r"'[^']*'|\"(\\.|[^\"\\])*\"", lambda m: "\n" * m[0].count("\n") + "x", command)
    previous = ""
    for number, line in enumerate(lines.split("\n"), start=1):
        if re.search(r"\s\\\s+$", line):
            raise SpotwakeError(
                f"command: its line {number} has a space after the backslash, so the next line "
                "would not continue it. Remove the space."
            )
        # The words of an array, and the patterns of a `case`, are no programs.
        is_data = "=(" in lines or line.split("#")[0].count(")") > line.count("(")
        if re.match(r"\s*--?[A-Za-z]", line) and not previous.endswith("\\") and not is_data:
            raise SpotwakeError(
                f"command: its line {number} begins with an option, and would be run as a program "
                "of its own. End the line before it with a backslash."
            )
        previous = line
