"""How an attempt ends, for each thing that can have been seen of it."""

from typing import get_args

import pytest

from spotwake_trainer.worker.attempt.ending import Exit, Fault, decide
from spotwake_trainer.worker.attempt.stop import Cause, Stop

ASKED = Exit(0, asked_to_stop=True)


@pytest.mark.parametrize(
    ("result", "causes", "outcome", "final"),
    [
        (Exit(0), [], "succeeded", False),
        (Exit(0), ["cancel", "budget", "lost lock", "task failure"], "succeeded", False),
        (Exit(0), ["notice"], "evicted", False),
        (Exit(1), [], "failed", False),
        (Exit(1), ["notice"], "evicted", False),
        (ASKED, ["cancel", "notice"], "cancelled", False),
        (ASKED, ["stall", "notice"], "failed", False),
        (ASKED, ["notice", "task failure"], "evicted", False),
        (ASKED, ["lost lock"], "lost", False),
        (ASKED, ["budget"], "failed", True),
        (None, ["notice"], "evicted", False),
        (Fault("no secret", "secret-missing", final=True), [], "failed", True),
        (Fault("disk full", "storage-failed"), ["notice"], "evicted", False),
    ],
)
def test_the_first_stop_decides_unless_the_command_had_finished(result, causes, outcome, final):
    ending = decide(result, [Stop(cause, cause, "unknown") for cause in causes])
    assert (ending.outcome, ending.final) == (outcome, final)


@pytest.mark.parametrize("cause", get_args(Cause))
def test_a_command_that_was_asked_to_stop_never_succeeds(cause):
    ending = decide(ASKED, [Stop(cause, "the reason", "unknown")])
    assert ending.outcome != "succeeded"
    assert ending.reason.startswith("the reason")
