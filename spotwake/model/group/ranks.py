"""This module tells from a file's name that each rank writes one like it."""

import re

_OF_A_RANK = re.compile(r"(?i)(rank|rng_state|random_states)[-_.]?\d|\.distcp$")


def names_a_rank(name: str) -> bool:
    return bool(_OF_A_RANK.search(name.rpartition("/")[2]))
