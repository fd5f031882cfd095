"""This program is one node of one attempt of `spotwake run`.

Its arguments are the container's folder, the run's id, the node's number, and the seconds after
which to evict, or 0.

On standard input, `c` cancels the attempt and `e` evicts it. `p` says that the step to evict at has
been printed, which counts unless the helper reports the steps. The end of that input kills the
command, so that nothing outlives `spotwake run`, however that ends.
"""

import logging
import os
import re
import signal
import sys
import threading
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import BinaryIO

from spotwake import pod_environment
from spotwake.model.group import members, seats
from spotwake.model.run import Ending, Run, Seat, now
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
from spotwake_trainer.worker.process.tree import descendants, read_proc

_NOTICE_SECONDS = 30
# `spotwake run` reads the printed steps from what is shown, so that must not lag.
_SHOW_SECONDS = 0.005
_LOOK_SECONDS = 0.02
# A real step takes at least this long, which the worker needs to tell one save from the next.
_STEP_SECONDS = 0.3
_LONGEST_PAUSE_SECONDS = 5
_GATHER_SECONDS = 120


class LocalRunner(Runner):
    """The local runner prints its log as it grows, and simulates Azure's eviction notice."""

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
        while message := os.read(sys.stdin.fileno(), 1):
            if message == b"c":
                self._stop.give(Stop("cancel", CANCELLED, "cancelled"))
            elif message == b"e":
                self._evict()
            elif not self._status.progress:
                self._evict_where_it_is()
        self._notices.give("`spotwake run` has ended", 0)

    def _evict(self) -> None:
        self._notices.give("Preempt event", _NOTICE_SECONDS)

    def _evict_where_it_is(self) -> None:
        """Evict, pausing the command until SIGTERM is sent so that it trains no further steps."""
        _signal(paused := descendants(), signal.SIGSTOP)
        time.sleep(_STEP_SECONDS)
        self._evict()
        _wait_until(lambda: any(map(_has_sigterm_pending, paused)), _LONGEST_PAUSE_SECONDS)
        time.sleep(_LOOK_SECONDS)  # the other processes get theirs right after the first
        _signal(paused, signal.SIGCONT)

    def _evict_at_the_reported_step(self, step: int) -> None:
        while not ((progress := self._status.progress) and progress.step >= step):
            time.sleep(_LOOK_SECONDS)
        self._evict()

    def _show(self, log: BinaryIO) -> None:
        try:
            sys.stdout.buffer.write(log.read())
            sys.stdout.buffer.flush()
        except OSError:  # as when the output is piped to `head`
            self._stop.give(Stop("cancel", "its output was closed", "cancelled"))

    def _new_keeper(self) -> None:
        """Store no packages, since the local container is temporary."""

    @cached_property
    def _secrets(self) -> dict[str, str]:
        return {name: os.environ[name] for name in self._request.secrets}

    def _run_the_command(self, stage: Stage) -> Ending:
        if self._evict_after:
            threading.Timer(self._evict_after, self._evict).start()
        if step := int(os.environ.get(pod_environment.EVICT_AT_STEP, 0)):
            threading.Thread(target=self._evict_at_the_reported_step, args=(step,)).start()
        return super()._run_the_command(stage)


def _signal(processes: list[int], number: int) -> None:
    for pid in processes:
        with suppress(ProcessLookupError, PermissionError):
            os.kill(pid, number)


def _has_sigterm_pending(pid: int) -> bool:
    pending = re.search(rb"ShdPnd:\s*(\w+)", read_proc(f"{pid}/status"))
    return bool(pending and int(pending[1], 16) >> (signal.SIGTERM - 1) & 1)


def _wait_until(condition: Callable[[], bool], seconds: float) -> None:
    end = time.monotonic() + seconds
    while not condition() and time.monotonic() < end:
        time.sleep(_LOOK_SECONDS)


def _join(runs: Runs, run_id: str, seat: Seat) -> Run:
    """Join the run after the lower-numbered nodes, and return it once the attempt begins."""
    _wait_until(lambda: len(runs.read(run_id).seats) == seat.message - 1, _GATHER_SECONDS)
    runs.update(run_id, lambda run: seats.take(run, seat, {}, now()))

    def has_begun() -> bool:
        run = runs.update(run_id, lambda run: seats.wait(run, seat.worker, now()))
        return members.node_of(run, seat.worker) is not None

    _wait_until(has_begun, _GATHER_SECONDS)
    return runs.read(run_id)


def main(container: str, run_id: str, node: str, evict_after: str) -> None:
    for name in LOGGERS:
        logging.getLogger(name).setLevel(logging.INFO)
    try:
        device = find_gpu()
    except NoGpuError:
        device = "cpu"
    place = {"node": "this machine", "pod": "", "device": device, "address": read_config().address}
    seat = Seat(worker=uuid.uuid4().hex, message=int(node) + 1, **place)
    runs = Runs(FolderBlobs(Path(container)))
    LocalRunner(Claim(runs, _join(runs, run_id, seat), seat.worker), float(evict_after)).run()
    # On a platform a node with peers stays for the next attempt. Here all of them begin anew.
    runs.update(run_id, lambda run: seats.leave(run, seat.worker, now()))


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except BaseException:
        logging.exception("The worker has crashed")
        os._exit(1)
    os._exit(0)  # a plain exit would wait for the timer
