"""This program makes one attempt for `spotwake run`.

Its arguments are the container's folder, the run's id, and the seconds after which to evict.

A byte on standard input cancels the attempt. The end of that input kills it, so that nothing
outlives `spotwake run`, however that ends.
"""

import logging
import os
import sys
import threading
import uuid
from functools import cached_property
from pathlib import Path
from typing import BinaryIO

from spotwake.model.group import seats
from spotwake.model.run import Ending, Seat, now
from spotwake.model.transitions import CANCELLED
from spotwake.storage.folder_blobs import FolderBlobs
from spotwake.storage.records.runs import Runs
from spotwake_trainer.worker import LOGGERS
from spotwake_trainer.worker.attempt import background
from spotwake_trainer.worker.attempt.preparing.kept_disk import KeptDisk
from spotwake_trainer.worker.attempt.runner import Runner
from spotwake_trainer.worker.attempt.stages import Stage
from spotwake_trainer.worker.attempt.stop import Stop
from spotwake_trainer.worker.claim import Claim
from spotwake_trainer.worker.config import read_config
from spotwake_trainer.worker.node.eviction_notices import Notices
from spotwake_trainer.worker.node.gpu_probe import NoGpuError, find_gpu

_NOTICE_SECONDS = 30
_SHOW_SECONDS = 0.1


class LocalRunner(Runner):
    """The local runner shows its log as it grows, and gives itself Azure's notice."""

    def __init__(self, claim: Claim, evict_after: float) -> None:
        self._notices, self._evict_after = Notices(_NOTICE_SECONDS), evict_after
        config = read_config()
        disk = KeptDisk(config.scratch, config.shared_memory)
        super().__init__(claim, lambda: False, self._notices, config, disk)

    def run(self) -> None:
        self._notices.listen(None)
        threading.Thread(target=self._obey, daemon=True).start()
        with self._folders.log.open("rb") as log:
            showing = background.Task("showing", lambda: self._show(log), self._stop)
            with background.repeating(showing, _SHOW_SECONDS):
                super().run()
            self._show(log)

    def _obey(self) -> None:
        while os.read(sys.stdin.fileno(), 1):
            self._stop.give(Stop("cancel", CANCELLED, "cancelled"))
        self._notices.give("`spotwake run` has ended", 0)

    def _show(self, log: BinaryIO) -> None:
        try:
            sys.stdout.buffer.write(log.read())
            sys.stdout.buffer.flush()
        except OSError:  # as behind `head`
            self._stop.give(Stop("cancel", "its output was closed", "cancelled"))

    def _new_keeper(self) -> None:
        """Store no packages, since the container goes with the trial."""

    @cached_property
    def _secrets(self) -> dict[str, str]:
        return {name: os.environ[name] for name in self._request.secrets}

    def _run_the_command(self, stage: Stage) -> Ending:
        if self._evict_after:
            notice = ("Preempt event", _NOTICE_SECONDS)
            threading.Timer(self._evict_after, self._notices.give, notice).start()
        return super()._run_the_command(stage)


def main(container: str, run_id: str, evict_after: str) -> None:
    for name in LOGGERS:
        logging.getLogger(name).setLevel(logging.INFO)
    try:
        device = find_gpu()
    except NoGpuError:
        device = "cpu"
    place = {"node": "this machine", "pod": "", "device": device}
    seat, runs = (
        Seat(worker=uuid.uuid4().hex, message=1, **place),
        Runs(FolderBlobs(Path(container))),
    )
    run = runs.update(run_id, lambda run: seats.take(run, seat, {}, now()))
    LocalRunner(Claim(runs, run, seat.worker), float(evict_after)).run()


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except BaseException:
        logging.exception("The worker has crashed")
        os._exit(1)
    os._exit(0)  # a plain exit would wait for the timer
