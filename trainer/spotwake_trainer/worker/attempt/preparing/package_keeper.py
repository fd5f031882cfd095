"""Storing what this pod has installed, beside the command and out of its way."""

import logging
import math
import threading
import time
import uuid
from collections.abc import Callable, Collection, Iterable
from functools import partial
from pathlib import Path

from spotwake import package_paths
from spotwake.azure.errors import first_line, is_outage
from spotwake.azure.retry import Retry
from spotwake.parallel import many_at_once
from spotwake_trainer.worker.attempt.reporting.status import StatusReporter
from spotwake_trainer.worker.attempt.stop import StoppedError, StopSignal
from spotwake_trainer.worker.claim import Claim
from spotwake_trainer.worker.environment.package_files import HeldFiles, names_in, require_no_secret
from spotwake_trainer.worker.libraries import archive, providing

log = logging.getLogger(__name__)

# A command that reports no steps has most likely imported its packages by then.
_IMPORT_SECONDS = 60
_OVERTIME_SECONDS = 60
_OUTAGE_SECONDS = 120

Files = Callable[[], Iterable[tuple[str, Path]]]


class PackageKeeper:
    """It waits for the first step, so that the bytecode of the command's imports comes along.

    Nothing that goes wrong here ends an attempt, and any stop breaks it off.
    """

    def __init__(
        self, claim: Claim, scratch: Path, stop: StopSignal, status: StatusReporter
    ) -> None:
        self._claim, self._scratch, self._stop, self._status = claim, scratch, stop, status
        retry = Retry(_OUTAGE_SECONDS, is_outage, self._raise_if_broken_off)
        self._blobs = claim.blobs.with_retry(retry)
        self._work: list[tuple[str, Callable[[], None]]] = []
        self._thread = threading.Thread(target=self._keep, name="packages", daemon=True)
        self._attempt_ended = threading.Event()
        self._deadline = math.inf

    def add(self, folder: str, held: HeldFiles, secrets: Collection[str]) -> None:
        """Have the requirements stored."""
        self._work.append(("the requirements", partial(self._store, folder, held.each, secrets)))

    def start(self) -> None:
        for folder, path in providing.provided(self._scratch).items():
            # Listed before the command starts. If that deletes one, nothing is stored.
            store = partial(self._store_libraries, folder, path, sorted(names_in(path)))
            self._work.append(("its own libraries", store))
        # All nodes of a group have the same.
        if self._work and self._claim.node == 0:
            self._thread.start()

    def finish(self, *, wait: bool) -> None:
        """Break off, or wait a while: a short run ends before its packages are stored."""
        self._deadline = time.monotonic() + _OVERTIME_SECONDS if wait else 0
        self._attempt_ended.set()
        while self._thread.is_alive() and not self._is_broken_off():
            self._thread.join(0.1)

    def _keep(self) -> None:
        end = time.monotonic() + _IMPORT_SECONDS
        while time.monotonic() < end and not self._attempt_ended.wait(0.2):
            if (progress := self._status.progress) and progress.first_step_at:
                break
        for what, store in self._work:
            try:
                store()
            except StoppedError:
                log.info("Left %s for a later attempt to store", what)
            except Exception as error:
                self._status.warn(
                    "packages",
                    f"The worker did not store {what} ({first_line(error)}), so the next attempt "
                    "needs the package index",
                )

    def _store_libraries(self, folder: str, path: Path, names: list[str]) -> None:
        if (note := providing.note_of_damage(path)).exists():
            self._blobs.delete(package_paths.index(folder))
            note.unlink()
        # They come from an index by name, so pip has written no secret into them.
        self._store(folder, lambda: ((name, path / name) for name in names), ())

    def _store(self, folder: str, files: Files, secrets: Collection[str]) -> None:
        """The index comes last, so that nobody reads an archive of which only a part is there."""
        blobs, index = self._blobs, package_paths.index(folder)
        blobs.write(package_paths.use(folder, self._claim.run.id), b"")
        if blobs.exists(index):
            return
        require_no_secret(files(), secrets, self._raise_if_broken_off)
        own = package_paths.pieces(folder, uuid.uuid4().hex)
        data = archive.pack(files(), own, blobs.write)
        # An earlier try may have got through, and only its reply been lost.
        has_won = blobs.create(index, data) or blobs.read(index) == data
        # The winner also clears what others have left when they were stopped.
        found = blobs.names(package_paths.pieces(folder))
        many_at_once(blobs.delete, [name for name in found if name.startswith(own) != has_won])
        if has_won:
            log.info("Stored the installed packages for later attempts and runs")

    def _is_broken_off(self) -> bool:
        return bool(self._stop.stops) or time.monotonic() > self._deadline

    def _raise_if_broken_off(self) -> None:
        if self._is_broken_off():
            raise StoppedError
