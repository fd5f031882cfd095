"""This module says what a run's id may be, and reads the fields that name other runs."""

import re

from spotwake.errors import SpotwakeError

_RUN_ID = re.compile(r"[A-Za-z0-9]([A-Za-z0-9._-]{0,126}[A-Za-z0-9])?")


def is_run_id(text: str) -> bool:
    return _RUN_ID.fullmatch(text) is not None


def check_run_id(text: str) -> str:
    if not is_run_id(text):
        raise SpotwakeError(
            f"{text[:140]!r} is not a run id. Use up to 128 letters, digits, dots, hyphens and "
            "underscores, with a letter or digit at each end."
        )
    return text


def run_and_checkpoint(start_from: str) -> tuple[str, int | None]:
    """Split RUN@NUMBER into a run's id and a checkpoint's number. RUN alone means the newest."""
    found = re.fullmatch(r"(.*)@([0-9]{1,18})", start_from)
    return (found[1], int(found[2])) if found else (start_from, None)


def origin(text: str) -> str:
    if not is_run_id(run_and_checkpoint(text)[0]):
        raise ValueError(
            "not a run id, nor RUN@NUMBER; `spotwake list` shows the runs, and `spotwake files "
            "RUN` the numbers of a run's checkpoints"
        )
    return text


def run_id(text: str) -> str:
    if not is_run_id(text):
        raise ValueError("not a run id; `spotwake list` shows them")
    return text
