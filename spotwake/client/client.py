"""Python programs and the `spotwake` command use a platform through `Client`."""

import builtins
import logging
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING

from azure.core.credentials import TokenCredential
from azure.core.exceptions import AzureError

from spotwake.accounting import bill
from spotwake.azure.credentials import sign_in, signed_in_as
from spotwake.azure.errors import explained
from spotwake.azure.retry import TRANSFER_RETRY
from spotwake.client import deleting, sweeps
from spotwake.client.results import curves, fetching, stored_files
from spotwake.client.results.metric_history import Curve
from spotwake.client.results.report import Report, report
from spotwake.client.results.stored_files import StoredFiles
from spotwake.client.stack_settings import StackSettings, address_in
from spotwake.client.submitting import retrying, submission
from spotwake.client.submitting.uploads import Progress
from spotwake.client.watching import following, nodes, phases
from spotwake.client.watching.abandoned import AbandonedRuns
from spotwake.client.watching.detailed_phase import detailed_phase
from spotwake.client.watching.overview import overview
from spotwake.client.watching.overview_parts import Overview
from spotwake.client.watching.phases import Phase
from spotwake.cluster.state import ClusterState
from spotwake.errors import SpotwakeError
from spotwake.model import transitions
from spotwake.model.connection import Connection
from spotwake.model.request import Request
from spotwake.model.run import Run, State
from spotwake.model.summary import Summary
from spotwake.parallel import in_parallel
from spotwake.storage import paths, sizes
from spotwake.storage.blobs import Blobs, open_container
from spotwake.storage.deletion import Deletion
from spotwake.storage.records import indexes
from spotwake.storage.records.runs import Runs

if TYPE_CHECKING:
    from spotwake.cluster.api import Cluster

log = logging.getLogger(__name__)

_NO_ACCESS_SECONDS = 60


class Client:
    """A Client submits, follows and steers the runs of one platform.

    Every failure that the caller can mend is raised as a `SpotwakeError`.
    """

    def __init__(self, connection: Connection, credential: TokenCredential | None = None) -> None:
        self.credential = credential or sign_in()
        self._blobs = open_container(connection.container_url, self.credential)
        published = open_container(address_in(connection).url, self.credential)
        self._settings = StackSettings(connection, self.credential, published)
        self._runs = Runs(self._blobs)
        self._abandoned = AbandonedRuns(self._settings.recent, self.credential, self._runs)
        self._no_access_until = 0.0

    def leave_abandoned_runs(self) -> None:
        """From now on, reading a run whose stack has been destroyed does not mark it as failed."""
        self._abandoned.stop_looking()

    @property
    def connection(self) -> Connection:
        """Return the platform's addresses, with its settings as of the last minute."""
        return self._settings.recent()

    def refresh(self) -> Connection:
        """Read the platform's settings anew and return them, or say why they cannot be read."""
        return self._settings.now()

    def plan(self, requests: Sequence[Request]) -> submission.Plan:
        """Check requests against the platform, and return what submitting them would send."""
        return submission.plan(self.refresh(), requests)

    def submit(
        self, request: Request, run_id: str | None = None, *, progress: Progress | None = None
    ) -> Run:
        """Queue a run. Repeating the call with the same id and request is safe.

        `progress` is called with the name of what is being uploaded, the bytes sent so far, and the
        total bytes.
        """
        return self.submit_sweep([request], run_id, progress=progress)[0]

    def submit_sweep(
        self,
        requests: Sequence[Request],
        run_id: str | None = None,
        *,
        progress: Progress | None = None,
    ) -> builtins.list[Run]:
        """Queue runs that differ only in name, env or command. Their ids end in their number."""
        if not requests:
            return []
        plan = self.plan(requests)
        return submission.submit(
            self.connection, self.credential, self._runs, plan, run_id, progress
        )

    def status(self, run_id: str) -> Run:
        with explained(f"read the run {run_id}"):
            run = self._runs.read(run_id)
            return self._runs.read(run_id) if self._abandoned.end_if_among(run) else run

    def phase(self, run: Run) -> Phase:
        """Return what the run is doing or waiting for. Access to the cluster adds detail."""
        return self._phase(run, self._cluster_state)

    def _phases(self, waiting: Sequence[Run]) -> builtins.list[Phase]:
        cluster = self._cluster_state() if waiting else None
        return in_parallel(lambda run: self._phase(run, lambda: cluster), waiting)

    def _phase(self, run: Run, read_the_cluster: Callable[[], ClusterState | None]) -> Phase:
        clock = self._blobs.clock
        at = clock.now()
        phase = phases.recorded_phase(run, at)
        if run.deadline or phases.is_waiting(run, at):
            # The recorded phase is still true, and a view must not end for lack of the detail.
            with suppress(AzureError):
                phase = detailed_phase(
                    self._runs, self.connection, read_the_cluster, run, phase, at
                )
        return replace(phase, since=phase.since - clock.ahead_of_ours)

    def watch(self, run_id: str, timeout: float | None = None) -> Iterator[Run]:
        """Yield the run about once a second, until it has finished or `timeout` has passed."""
        for run in following.watch(self._blobs, run_id, timeout):
            yield self.status(run_id) if self._abandoned.end_if_among(run) else run

    def wait(self, run_id: str, timeout: float | None = None) -> Run:
        """Return the run once it has finished, or as last seen when `timeout` has passed."""
        return deque(self.watch(run_id, timeout), maxlen=1).pop()

    def status_all(self, ids: Sequence[str]) -> builtins.list[Run]:
        """Return the runs that these ids name. A sweep's id names all of its runs."""
        with explained("read the runs"):
            runs = sweeps.Selection(ids).read(self._blobs)
        return self.status_all(ids) if self._abandoned.end_if_among(*runs) else runs

    def watch_all(
        self, ids: Sequence[str], timeout: float | None = None
    ) -> Iterator[builtins.list[Run]]:
        """Yield these runs, or these sweeps' runs, as `watch` yields one run.

        Once all others have finished, a sweep's run whose record is gone or unreadable is yielded
        as failed, unless it was seen to finish.
        """
        for runs in following.watch_all(self._blobs, ids, timeout):
            yield self.status_all(ids) if self._abandoned.end_if_among(*runs) else runs

    def logs(
        self,
        run_id: str,
        follow: bool = False,
        *,
        node: int | None = None,
        attempt: int | None = None,
        tail: int | None = None,
    ) -> Iterator[bytes]:
        """Yield every attempt's output, in order; with `follow`, until the run has finished.

        If the run has several nodes, each line begins with its node's number, unless `node` picks
        one node. `attempt` picks one attempt, and `tail` begins with that many of each node's last
        lines.
        """
        if follow:
            with suppress(SpotwakeError):  # `following.logs` raises or retries this itself
                self.status(run_id)
        return following.logs(self._blobs, run_id, follow, node, attempt, tail)

    def metrics(self, run_id: str) -> dict[str, dict[int, float]]:
        """Return each metric's values by step. A step that was trained again counts once."""
        return curves.of_run(self._blobs, run_id)

    def metrics_by_attempt(self, run_id: str) -> dict[int, dict[str, Curve]]:
        """Return each attempt's own metrics, including the steps that a later attempt redid."""
        return curves.by_attempt(self._blobs, run_id)

    def watch_metrics(self, ids: Sequence[str]) -> Iterator["curves.Curves"]:
        """Yield these runs' or sweeps' metrics every few seconds, until all have finished."""
        return curves.watch(self._blobs, ids)

    def cancel(self, run_id: str) -> Run:
        """Cancel a queued run at once, and a running one as soon as it has saved."""
        with explained(f"cancel the run {run_id}"):
            clock = self._blobs.clock
            run = self._runs.update(run_id, lambda run: transitions.cancel(run, clock.now()))
        if run.state in ("succeeded", "failed"):
            raise SpotwakeError(f"The run {run_id} has already {run.state}; nothing to cancel.")
        return run

    def cancel_all(self, ids: Sequence[str]) -> builtins.list[Run]:
        """Cancel the unfinished ones of these runs or sweeps, and return all of the named runs."""
        with explained("cancel all of the runs (it is safe to try again)"):
            return sweeps.Selection(ids).cancel(self._retrying_blobs())

    def retry(self, run_id: str, *, queue: str | None = None) -> Run:
        """Queue a failed or cancelled run again, to go on from its last checkpoint.

        `queue` moves it to another queue.
        """
        run = self.status(run_id)
        if run.request is None:
            raise SpotwakeError(f"The run {run_id} has no readable request. Submit a new one.")
        if run.state not in ("failed", "cancelled"):
            state = "has succeeded" if run.finished else f"is {run.state}"
            raise SpotwakeError(f"The run {run_id} {state}. Retry a failed or cancelled one.")
        return self._reopen([run], queue)[0]

    def retry_all(self, ids: Sequence[str], *, queue: str | None = None) -> builtins.list[Run]:
        """Retry those of these runs, or of these sweeps' runs, that failed or were cancelled."""
        chosen = self.status_all(ids)
        ended = [run for run in chosen if run.request and run.state in ("failed", "cancelled")]
        if not ended:
            raise SpotwakeError(f"None of these {len(chosen)} runs has failed or was cancelled.")
        return self._reopen(ended, queue)

    def delete(self, ids: str | Sequence[str], *, dry_run: bool = False) -> Deletion:
        """Permanently delete the finished ones of these runs, or of these sweeps' runs.

        A run that another run still needs is kept. With `dry_run`, nothing is deleted, and the
        result says what would be.
        """
        with explained("delete all of the runs (it is safe to try again)"):
            return deleting.delete(self._retrying_blobs(), _listed(ids), dry_run)

    def files(self, run_id: str) -> StoredFiles:
        """List the run's outputs and its stored checkpoints, with their files' sizes."""
        with explained(f"list the files of {run_id}"):
            return stored_files.of_run(self._blobs, run_id)

    def fetch(
        self,
        run_id: str,
        folder: str | Path,
        *,
        attempt: int | None = None,
        checkpoint: bool | int = False,
        only: Sequence[str] = (),
        progress: Progress | None = None,
    ) -> builtins.list[Path]:
        """Download a run's outputs into `folder`, and return the files' paths.

        A later attempt's file replaces an earlier one's, unless `attempt` picks one attempt.
        `checkpoint=True` downloads the newest checkpoint instead, and a number from `files` an
        older one. `only` takes patterns as in `.gitignore`.
        """
        run, blobs = self.status(run_id), self._blobs.with_retry(TRANSFER_RETRY)
        shown = progress and partial(progress, run_id)
        with explained(f"fetch from {run_id}"):
            return fetching.fetch(
                blobs, run, Path(folder), attempt, checkpoint, _listed(only), shown
            )

    def report(
        self, run_id: str | Sequence[str] | None = None, *, since: datetime | None = None
    ) -> Report:
        """Add up the time and cost of these runs or sweeps, or else of all runs from `since` on."""
        if not self.connection.queues:
            log.warning("The stack's settings cannot be read, so only retail prices are known.")
        with explained("read the runs"):
            if run_id is not None:
                runs = self.status_all(_listed(run_id))
                return replace(
                    report(runs, self.connection), stored=sizes.of_runs(self._blobs, runs)
                )
            start, found = since and since.astimezone(), self.list(limit=None)[::-1]
            began = min((each.submitted for each in found), default=None)
            active = self.read([each for each in found if bill.may_have_cost_since(each, start)])
            lines = [line for run in active for line in bill.of_run(run, self.connection, start)]
            lines += bill.beside_the_runs(self._blobs, self.connection, lines, start, began)
            runs = [run for run in active if not start or run.submitted >= start]
            stored = sizes.of_everything(self._blobs)
        return replace(report(runs, self.connection), bill=lines, stored=stored)

    def overview(self) -> Overview:
        """Say what runs on each node, what waits and why, and what the month has cost."""
        with explained("read the platform's state"):
            return overview(self._runs, self.refresh(), self._phases)

    def read(self, listed: Sequence[Summary]) -> builtins.list[Run]:
        """Return the full runs for the summaries that `list` gave.

        A run whose record cannot be read is left out, with a warning.
        """
        with explained("read the runs"):
            return list(filter(None, sweeps.read_all(self._runs, [each.id for each in listed])))

    def pause(self, queue: str | None = None) -> builtins.list[str]:
        """Start no more workers for this queue, or for every queue, and return the queues' names.

        Running workers continue.
        """
        return self._set_paused(queue, True)

    def resume(self, queue: str | None = None) -> builtins.list[str]:
        return self._set_paused(queue, False)

    def evict(self, run_id: str, *, notice: bool = True, node: int | None = None) -> str:
        """Have Azure evict one of the run's nodes, and return that node's name.

        With `notice=False` the VM is deleted instead. By default, `node` is the highest number.
        """
        evicted = self.evict_nodes(run_id, "last" if node is None else [node], notice=notice)
        return evicted.popitem()[1]

    def evict_nodes(
        self, run_id: str, which: nodes.Choice = "all", *, notice: bool = True
    ) -> dict[int, str]:
        """Evict several of the run's nodes together. Return their names, by number."""
        workers = nodes.chosen(self.status(run_id), which, self._blobs.clock.now())
        self.cluster.evict(*workers.values(), notice=notice)
        return {number: worker.node for number, worker in workers.items()}

    def _reopen(self, runs: Sequence[Run], queue: str | None) -> builtins.list[Run]:
        return retrying.queue_again(self.refresh(), self.credential, self._runs, runs, queue)

    def _retrying_blobs(self) -> Blobs:
        """Return a view of storage whose requests are retried through an outage.

        If storage is out of reach from the start, this raises at once instead.
        """
        self._blobs.exists(paths.CONTROLLER)  # the reply also sets the clock
        return self._blobs.with_retry(TRANSFER_RETRY)

    def _set_paused(self, queue: str | None, paused: bool) -> builtins.list[str]:
        names = list(self.refresh().queues)
        if queue is not None:
            names = [submission.choose_queue(self.connection, queue)]
        for name, offer in self.connection.lanes.items():
            if offer.queue in names:
                self.cluster.set_paused(name, paused)
        # The controller would do this within a pass, but it may be down.
        for binding in self.cluster.bindings():
            if binding.queue in names:
                self.cluster.set_paused(binding.name, paused)
        return names

    def _cluster_state(self) -> ClusterState | None:
        if time.monotonic() < self._no_access_until:
            return None
        try:
            return self.cluster.read_state()
        except SpotwakeError:
            self._no_access_until = time.monotonic() + _NO_ACCESS_SECONDS
            return None

    @cached_property
    def cluster(self) -> "Cluster":
        """Return the platform's cluster, which only the stack's operators may reach."""
        # Imported here, since most calls need no Kubernetes client.
        from spotwake.cluster.api import Cluster

        return Cluster(self.refresh(), self.credential)

    def list(
        self,
        *,
        state: State | None = None,
        owner: str | None = None,
        name: str | None = None,
        limit: int | None = 20,
    ) -> builtins.list[Summary]:
        """List runs, newest first. `owner` (or "me") and `name` match any part, in any case."""
        with explained("list the runs"):
            if limit and not (state or owner or name):
                read = partial(indexes.newest, self._blobs, limit)
            else:
                read = partial(indexes.all_runs, self._blobs)
            owner = signed_in_as(self.credential) if owner == "me" else owner
            listed = read()
            found = [
                each
                for each in (read() if self._abandoned.end_if_among(*listed) else listed)
                if state in (None, each.state) and _has(each.owner, owner) and _has(each.name, name)
            ]
        return found[:limit]


def _has(text: str | None, part: str | None) -> bool:
    return (part or "").casefold() in (text or "").casefold()


def _listed(given: str | Sequence[str]) -> Sequence[str]:
    return [given] if isinstance(given, str) else given
