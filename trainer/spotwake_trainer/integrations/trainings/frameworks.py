"""This module has helper functions that the Transformers and Lightning integrations share."""

import os
import re
import sys
from typing import NoReturn

from spotwake_trainer.integrations.trackers import closing
from spotwake_trainer.resumable.checking.probe import stop_the_run
from spotwake_trainer.resumable.nodes import Node
from spotwake_trainer.resumable.progress import warn
from spotwake_trainer.resumable.ranks import Ranks
from spotwake_trainer.resumable.state import ownership

_PACKAGES = ("transformers", "lightning", "pytorch_lightning", "spotwake_trainer")


def adopt_the_caller(trainer: object) -> None:
    """Count the package that calls `train` or `fit` as the script's, even if it is installed."""
    frame = sys._getframe(2)
    while frame.f_back and frame.f_locals.get("self") is trainer:  # a subclass's own method
        frame = frame.f_back
    ownership.adopt(frame.f_globals)


def refuse(reason: str) -> NoReturn:
    """Fail the run and exit, since this training cannot be saved. All ranks must call this."""
    ranks = Ranks()
    stop_the_run(
        f"`resume: auto` cannot save this training: {reason}.\nOr take `resume: auto` out of the "
        "request, list the script's folder under `outputs`, and have the script resume by itself.",
        ranks,
        writes=Node(ranks).is_first_rank,
    )
    ranks.largest(0)  # a launcher ends all ranks when one exits
    end_the_process(os.EX_DATAERR)


def is_the_frameworks(callback: object) -> bool:
    return type(callback).__module__.partition(".")[0] in _PACKAGES


def warn_if_untried(framework: str, version: str, oldest: str, newest: str) -> None:
    def minor(text: str) -> list[int]:
        return [int(number) for number in re.findall(r"\d+", text)[:2]]

    if not minor(oldest) <= minor(version) <= minor(newest):
        warn(
            f"Resuming is tested with {framework} {oldest} to {newest}, and this is {version}. It "
            "is tried all the same; check that the run goes on from its step after an eviction"
        )


def end_the_process(code: int) -> NoReturn:
    """Close the trackers' runs, and exit without running any more of the script."""
    closing.close_all()
    sys.stdout.flush()
    sys.stderr.flush()
    # SystemExit would let a `finally` or an `except` of the script publish the unfinished model.
    os._exit(code)
