"""This module starts runs of workloads/ballast.py, which has a large state and computes nothing."""

from pathlib import Path

from benchmarks.measuring import WORKLOADS, Rig
from spotwake.model.run import Attempt
from support.waiting import until


def start_ballast(rig: Rig, megabytes: int, *options: object) -> tuple[str, Path]:
    journal = rig.site.shared / "journal"
    command = ["python3", rig.share(WORKLOADS / "ballast.py"), journal, megabytes, *options]
    return rig.submit(list(map(str, command))), journal


def training(rig: Rig, run_id: str, number: int) -> Attempt:
    """Wait until the attempt with this number has made a step, and return that attempt."""

    def stepped() -> list[Attempt]:
        attempts = rig.client.status(run_id).attempts[number - 1 :]
        assert not attempts or attempts[0].outcome == "running", attempts[0].reason
        return [each for each in attempts if (each.last_step or 0) > (each.first_step or 0)]

    return until(stepped, 600)[0]  # type: ignore[no-any-return]
