"""This module finds the place in a command where its `resume_args` belong.

That is the end of the program that trains, which need not be the end of the command. The module
parses no more of the shell's syntax than it takes to find that.
"""

import re
import shlex

from spotwake.errors import SpotwakeError
from spotwake.model.fields.shell_script import place_of_the_script
from spotwake.validation import some_of

_PLACE = re.compile(r'"\$\{?SPOTWAKE_RESUME_ARGS\}?"|\$\{?SPOTWAKE_RESUME_ARGS\b\}?')
_NO_SYNTAX = re.compile(
    r"""(?sx)
    (?P<comment>(?<![^\s;])\#[^\n]*) | (?P<gap>\\\n) | \\. | '[^']*' | "(?:\\.|[^"\\])*" | `[^`]*`
    | [$<>=]\((?:[^()]|\([^()]*\))*\) | \(\(.*?\)\) | \[\[.*?\]\] | \$\{[^}]*\} | [<>]& | &> | >\|
    """
)
_HERE_DOCUMENT = re.compile(r"(?s)(?<!<)<<-?\s*['\"]?(\w+)[^\n]*\n(.*?^\t*\1$)", re.MULTILINE)
_STATEMENT = re.compile(r"(\|\||\|)?\s*([^\s;&|()][^\n;&|()]*)(\(\))?")
_BEFORE_THE_PROGRAM = re.compile(
    r"((if|then|elif|else|while|until|do|time|exec|[!{]|\w+=\S*)(\s+|$))*"
)
_TRAINS_NOTHING = re.compile(
    r"""(?x)
    (fi|done|esac|for|case|function|[\[}.:]|test|true|false|exit|return|wait|trap|set|export|unset|local
    |cd|source|echo|printf|date|sleep|kill|yes|ls|cat|tee|head|tail|grep|sed|touch|mkdir|cp|mv|rm|ln
    |chmod|du|df|pwd|tar|zip|unzip|git|wget|curl|nvidia-smi|tensorboard|conda\ activate|wandb\ login
    |(python[\d.]*\ -m\ |uv\ )?pip3?|uv\ sync|ulimit|pushd|popd|which|apt(-get)?|conda\ install
    |(hf|huggingface-cli)\ (download|login|upload))(\s|$) | \[\[ | \(\( | eval\ "?\$\( | $
    """
)


def command_with(command: str | list[str], arguments: str | list[str] | None) -> str | list[str]:
    """Return the command with the arguments put in. None only removes $SPOTWAKE_RESUME_ARGS."""
    if isinstance(command, str):
        return _text_with(command, arguments)
    if place := place_of_the_script(command):
        return [*command[:place], _text_with(command[place], arguments), *command[place + 1 :]]
    words = _words(arguments) if isinstance(arguments, str) else arguments or []
    if not any(map(_PLACE.fullmatch, command)):
        return [*command, *words]
    return [each for word in command for each in (words if _PLACE.fullmatch(word) else [word])]


def _text_with(command: str, arguments: str | list[str] | None) -> str:
    if isinstance(arguments, str):
        _words(arguments)
        text = " ".join(arguments.replace("\\\n", " ").splitlines())
    else:
        text = " ".join(map(_quoted, arguments or []))
    if _PLACE.search(command) or not text:
        return _PLACE.sub(lambda _: text, command)
    end = _end_of_the_training(command)
    return f"{command[:end]} {text}{command[end:]}"


def _end_of_the_training(command: str) -> int:
    syntax = _HERE_DOCUMENT.sub(lambda m: m[0][: -len(m[2])] + " " * len(m[2]), command)
    syntax = _NO_SYNTAX.sub(lambda m: (" " if m.lastgroup else "_") * len(m[0]), syntax)
    functions = re.findall(r"(\w+)\s*\(\)", syntax)
    programs, is_fed = dict[int, str](), False
    for found in _STATEMENT.finditer(syntax):
        words = _BEFORE_THE_PROGRAM.sub("", found[2].rstrip(), count=1)
        end = found.start(2) + len(found[2].rstrip())
        text = " ".join(command[end - len(words) : end].replace("\\\n", " ").split())
        # What reads a program's output is a filter, and what follows `||` handles its failure.
        follows = bool(found[1]) and is_fed
        trains = not (follows or _TRAINS_NOTHING.match(text) or words.split()[0] in functions)
        if trains:
            programs[end] = text
        is_fed = trains or follows
    named = [end for end, text in programs.items() if re.search("train|tune", _name_of(text))]
    for ends in (list(programs), named):
        # Words after the script of `bash -c` would not reach the program in it.
        if len(ends) == 1 and not place_of_the_script(programs[ends[0]].split()):
            return ends[0]
    which = f"they could be for any of {some_of(list(programs.values()))}" if programs else ""
    if len(programs) == 1:
        which = "they would go to the shell, and not to the program in its script"
    raise SpotwakeError(
        f"resume_args: {which or 'the command seems to start no training'}. Write "
        "$SPOTWAKE_RESUME_ARGS in the command where they belong."
    )


def _name_of(program: str) -> str:
    """Return a program's script or module, or else its first words, as in `axolotl train`."""
    found = re.search(r"[^\s/]+\.(py|sh)\b|(?<=\s-m\s)\S+", program)
    return found[0] if found else " ".join(program.split()[:2])


def _words(arguments: str) -> list[str]:
    try:
        return shlex.split(arguments)
    except ValueError:
        raise SpotwakeError("resume_args: a quote is opened and never closed. Close it.") from None


def _quoted(word: str) -> str:
    """Quote a word for the shell, which then fills in its variables and runs nothing in it."""
    escaped = re.sub(r'(\$)\$|(["`\\]|\$(?![A-Za-z_]|\{\w+\}))', r"\\\1\2", word)
    return f'"{escaped}"'
