"""This module stores what the pod has installed, in the background while the command runs."""

import logging
import math
import threading
import time
from collections.abc import Callable, Collection, Mapping
from functools import partial
from pathlib import Path

from spotwake import package_paths
from spotwake.azure.errors import first_line, is_outage
from spotwake.azure.retry import Retry
from spotwake_trainer.worker.attempt.reporting.status import StatusReporter
from spotwake_trainer.worker.attempt.stop import StoppedError, StopSignal
from spotwake_trainer.worker.claim import Claim
from spotwake_trainer.worker.environment import stored_packages
from spotwake_trainer.worker.environment.package_files import HeldFiles, names_in, require_no_secret
from spotwake_trainer.worker.libraries import providing

log = logging.getLogger(__name__)

IMPORT_SECONDS = 60
"""A command that reports no steps has most likely imported its packages by then."""
_OVERTIME_SECONDS = 60
_OUTAGE_SECONDS = 120

Files = Callable[[], Mapping[str, Path]]


class PackageKeeper:
    """The keeper stores the requirements and the worker's libraries for later attempts and runs.

    It waits for the first step, so that the bytecode of the command's imports is stored too. No
    error here ends an attempt, and any stop aborts the upload.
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
        """Have the installed requirements stored in this folder, unless they contain a secret."""
        self._work.append(("the requirements", partial(self._store, folder, held.files, secrets)))

    def start(self) -> None:
        for folder, path in providing.provided(self._scratch).items():
            # The files are listed before the command starts. If it deletes one, none is stored.
            store = partial(self._store_libraries, folder, path, sorted(names_in(path)))
            self._work.append(("its own libraries", store))
        # All nodes of a group have the same packages.
        if self._work and self._claim.node == 0:
            self._thread.start()

    def finish(self, *, wait: bool) -> None:
        """Abort the upload. With `wait`, first give it up to a minute, as a short run needs."""
        self._deadline = time.monotonic() + _OVERTIME_SECONDS if wait else 0
        self._attempt_ended.set()
        while self._thread.is_alive() and not self._is_broken_off():
            self._thread.join(0.1)

    def _keep(self) -> None:
        end = time.monotonic() + IMPORT_SECONDS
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
            self._blobs.delete(package_paths.manifest(folder))
            note.unlink()
        # They come from an index by name, so pip has written no secret into them.
        self._store(folder, lambda: {name: path / name for name in names}, ())

    def _store(self, folder: str, files: Files, secrets: Collection[str]) -> None:
        stored_packages.note_use(self._blobs, folder, self._claim.run)
        if self._blobs.exists(package_paths.manifest(folder)):
            return
        require_no_secret(files().items(), secrets, self._raise_if_broken_off)
        if stored_packages.store(self._blobs, folder, files):
            log.info("Stored the installed packages for later attempts and runs")

    def _is_broken_off(self) -> bool:
        return bool(self._stop.stops) or time.monotonic() > self._deadline

    def _raise_if_broken_off(self) -> None:
        if self._is_broken_off():
            raise StoppedError
