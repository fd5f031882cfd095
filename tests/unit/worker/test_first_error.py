"""Which error in a node's log is the cause of a group's failure."""

import pytest

from spotwake_trainer.worker.attempt.group.first_error import first_error

LAUNCHER = """Traceback (most recent call last):
  File "/lib/torch/distributed/run.py", line 1, in main
torch.distributed.elastic.multiprocessing.errors.ChildFailedError:
"""


def raised(error, ahead=""):
    lines = ["Traceback (most recent call last):", '  File "train.py", line 3', error]
    return "".join(f"{ahead}{line}\n" for line in lines)


def test_a_ranks_own_error_is_told_from_those_that_it_causes():
    caused = raised("RuntimeError: [pair.cc:544] Connection closed by peer", "[rank2]: ")
    assert first_error(caused + LAUNCHER) is None
    error = first_error(caused + raised("KeyError: 'label'", "[rank3]: ") + LAUNCHER)
    assert error.reason.startswith("the command failed: rank 3 raised KeyError: 'label'\n")


def test_an_error_from_before_the_ranks_met_is_not_hidden_by_the_launchers():
    error = first_error(raised("ModuleNotFoundError: No module named 'timm'") + LAUNCHER)
    assert "it raised ModuleNotFoundError: No module named 'timm'\n" in error.reason


@pytest.mark.parametrize(
    "own",
    [
        "ConnectionResetError: [Errno 104] Connection reset by peer",
        "ProtocolError: ('aborted', ConnectionResetError(104, 'Connection reset by peer'))",
        "BrokenPipeError: [Errno 32] Broken pipe",
    ],
)
def test_a_broken_connection_to_a_data_source_is_the_ranks_own_error(own):
    assert first_error(raised(own, "[rank3]: ") + LAUNCHER).rank == 3
