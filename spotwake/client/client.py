"""Submitting and following runs from Python."""

import builtins
import time
from collections.abc import Iterator, Sequence
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from azure.core.credentials import TokenCredential

from spotwake.azure.credentials import sign_in, signed_in_as
from spotwake.azure.errors import explained
from spotwake.client import phases, submission
from spotwake.client.phases import Phase
from spotwake.client.report import Report, report
from spotwake.cluster.state import ClusterState
from spotwake.errors import SpotwakeError
from spotwake.model import transitions
from spotwake.model.connection import Connection
from spotwake.model.request import Request
from spotwake.model.run import Run, State
from spotwake.storage import snapshots
from spotwake.storage.logs import read_log
from spotwake.storage.runs import Store, Summary, open_container

if TYPE_CHECKING:
    from spotwake.cluster.api import Cluster

_POLL_SECONDS = 1
_NO_ACCESS_SECONDS = 60


class Client:
    """One platform. Every failure that the caller can mend is a `SpotwakeError`."""

    def __init__(self, connection: Connection, credential: TokenCredential | None = None) -> None:
        self.connection = connection
        self.credential = credential or sign_in()
        self._store = Store(open_container(connection, self.credential))
        self._no_access_until = 0.0

    def submit(self, request: Request, run_id: str | None = None) -> Run:
        """Queue a run. Repeating the call with the same id and request is safe."""
        return self.submit_sweep([request], run_id)[0]

    def submit_sweep(
        self, requests: Sequence[Request], run_id: str | None = None
    ) -> builtins.list[Run]:
        """Queue runs that differ only in name, env or command. Their ids end in their number."""
        if not requests:
            return []
        plan = submission.plan(self.connection, requests)
        return submission.submit(self.connection, self.credential, self._store, plan, run_id)

    def status(self, run_id: str) -> Run:
        with explained(f"read the run {run_id}"):
            return self._store.read(run_id)

    def phase(self, run: Run) -> Phase:
        """What the run is doing. Without access to the cluster, all that the records tell."""
        if not (phases.is_waiting(run) and run.request and run.request.queue):
            return phases.recorded_phase(run)
        with explained("read the queue's runs"):
            unfinished = self._store.unfinished(run.request.queue)
        return phases.waiting_phase(run, self.connection, unfinished, self._cluster_state())

    def watch(self, run_id: str, timeout: float | None = None) -> Iterator[Run]:
        """The run about once a second, until it has finished or `timeout` seconds have passed."""
        started = time.monotonic()
        while True:
            run = self.status(run_id)
            yield run
            if run.finished or (timeout is not None and time.monotonic() - started >= timeout):
                return
            time.sleep(_POLL_SECONDS)

    def wait(self, run_id: str, timeout: float | None = None) -> Run:
        """The run once it has finished, or as it is when `timeout` seconds have passed."""
        return next((run for run in self.watch(run_id, timeout) if run.finished), None) or (
            self.status(run_id)
        )

    def logs(self, run_id: str, follow: bool = False) -> Iterator[bytes]:
        """The output of every attempt, in order; with `follow`, until the run has finished."""
        number, offset = 1, 0
        for run in self.watch(run_id, None if follow else 0):
            for attempt in run.attempts[number - 1 :]:
                if attempt.number > number:
                    number, offset = attempt.number, 0
                with explained(f"read the log of {run_id}"):
                    for chunk in read_log(self._store, run_id, number, offset):
                        offset += len(chunk)
                        yield chunk

    def cancel(self, run_id: str) -> Run:
        """A queued run is cancelled at once, and a running one as soon as it has saved."""
        with explained(f"cancel the run {run_id}"):
            run = self._store.update(run_id, transitions.cancel)
        if run.state in ("succeeded", "failed"):
            raise SpotwakeError(f"The run {run_id} has already {run.state}; nothing to cancel.")
        return run

    def retry(self, run_id: str) -> Run:
        """Queue a failed or cancelled run again, to go on from its last checkpoint."""
        run = self.status(run_id)
        if run.request is None:
            raise SpotwakeError(f"The run {run_id} has no readable request. Submit a new one.")
        if run.state not in ("failed", "cancelled"):
            state = "has succeeded" if run.finished else f"is {run.state}"
            raise SpotwakeError(f"The run {run_id} {state}. Retry a failed or cancelled one.")
        run.round += 1
        with explained(f"queue the run {run_id} again"):
            submission.send(self.connection, self.credential, [run])
            return self._store.update(run_id, lambda stored: transitions.reopen(stored, run.round))

    def fetch(self, run_id: str, folder: str | Path) -> builtins.list[Path]:
        """Download a run's outputs into `folder`."""
        run = self.status(run_id)
        if run.outputs is None:
            raise SpotwakeError(
                f"The run {run_id} ({run.state}) has no outputs. What its command writes to "
                "$SPOTWAKE_OUTPUT_DIR is stored when the command ends."
            )
        try:
            with explained(f"fetch the outputs of {run_id}"):
                return snapshots.download(self._store, run.outputs, Path(folder))
        except snapshots.DamagedSnapshotError as error:
            raise SpotwakeError(f"The stored outputs of {run_id} are damaged: {error}.") from None
        except OSError as error:
            raise SpotwakeError(
                f"Cannot write to {folder}: {error.strerror}. Choose another folder."
            ) from None

    def report(self, run_id: str | None = None, *, since: datetime | None = None) -> Report:
        """Time and cost of one run, or of all that were submitted since a moment."""
        if run_id is not None:
            return report([self.status(run_id)], self.connection)
        start = since and since.astimezone()
        ids = [each.id for each in self.list(limit=None) if not start or each.submitted >= start]
        return report(snapshots.in_parallel(self.status, ids[::-1]), self.connection)

    def pause(self, queue: str | None = None) -> builtins.list[str]:
        """Start no more workers for this queue, or for any. Those that are running go on."""
        return self._set_paused(queue, True)

    def resume(self, queue: str | None = None) -> builtins.list[str]:
        return self._set_paused(queue, False)

    def evict(self, run_id: str, *, notice: bool = True) -> str:
        """Have Azure evict the run's node, or delete it outright. Gives the node's name."""
        run = self.status(run_id)
        if run.state != "running":
            raise SpotwakeError(f"The run {run_id} is {run.state}. Only a running one has a node.")
        self._cluster.evict(run.attempts[-1], notice=notice)
        return run.attempts[-1].node

    def _set_paused(self, queue: str | None, paused: bool) -> builtins.list[str]:
        names = list(self.connection.queues)
        if queue is not None:
            names = [submission.choose_queue(self.connection, queue)]
        for name in names:
            self._cluster.set_paused(name, paused)
        return names

    def _cluster_state(self) -> ClusterState | None:
        if time.monotonic() < self._no_access_until:
            return None
        try:
            return self._cluster.read_state()
        except SpotwakeError:
            self._no_access_until = time.monotonic() + _NO_ACCESS_SECONDS
            return None

    @cached_property
    def _cluster(self) -> "Cluster":
        # Imported here, since most calls need no Kubernetes client.
        from spotwake.cluster.api import Cluster

        return Cluster(self.connection, self.credential)

    def list(
        self,
        *,
        state: State | None = None,
        owner: str | None = None,
        name: str | None = None,
        limit: int | None = 20,
    ) -> builtins.list[Summary]:
        """Newest first. `owner` (or "me") and `name` match any part, in any case."""
        with explained("list the runs"):
            if limit and not (state or owner or name):
                return self._store.newest(limit)
            owner = signed_in_as(self.credential) if owner == "me" else owner
            found = [
                each
                for each in self._store.summaries()
                if state in (None, each.state) and _has(each.owner, owner) and _has(each.name, name)
            ]
        return found[:limit]


def _has(text: str | None, part: str | None) -> bool:
    return (part or "").casefold() in (text or "").casefold()
