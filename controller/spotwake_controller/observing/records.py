"""This module reads many runs' records at once, and tolerates those that are gone or damaged."""

from collections.abc import Sequence

from spotwake.errors import SpotwakeError
from spotwake.model.run import Run
from spotwake.parallel import in_parallel
from spotwake.storage.records.runs import Runs, UnknownRunError


def read_runs(runs: Runs, run_ids: Sequence[str]) -> list[Run | None]:
    """Return the runs, with None for a record that cannot be read, and without deleted ones."""

    def read(run_id: str) -> list[Run | None]:
        try:
            return [runs.read(run_id)]
        except UnknownRunError:
            return []
        except SpotwakeError:
            return [None]

    return [run for found in in_parallel(read, run_ids) for run in found]
