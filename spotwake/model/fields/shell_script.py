"""This module finds a shell's script among a command's words, with only the standard library."""

import re

_SHELLS = re.compile(r"(.*/)?(ba|da|a|z)?sh")


def place_of_the_script(words: list[str]) -> int | None:
    """Return the index of the script of `bash -c`, or None, as for `bash a.sh -c b`."""
    in_the_options = False
    for place, word in enumerate(words[:-1]):
        if in_the_options and re.fullmatch("-[a-z]*c[a-z]*", word):
            return place + 1
        is_an_option = word.startswith("-") or re.fullmatch("-[a-z]*[oO]", words[place - 1])
        in_the_options = bool(_SHELLS.fullmatch(word) or (in_the_options and is_an_option))
    return None
