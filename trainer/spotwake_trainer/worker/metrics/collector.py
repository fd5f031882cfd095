"""This module reads a command's new metric values from its files, and stores them in batches."""

import json
import time
from collections import deque
from collections.abc import Callable, Sequence
from functools import lru_cache
from pathlib import Path

from spotwake.model.formats.metrics import Batch, Naming, Values
from spotwake.storage.streams.metrics import MetricsWriter
from spotwake.validation import shortened
from spotwake_trainer.protocol import MOST_METRICS, tracker_runs_beside, values_beside
from spotwake_trainer.worker.claim import Claim
from spotwake_trainer.worker.metrics.event_files import EventFiles
from spotwake_trainer.worker.metrics.event_names import EventNames

_SEND_SECONDS = 10
# System metrics go along with the command's, and cause a request of their own only this seldom.
_SEND_SYSTEM_SECONDS = 120
_MOST_WAITING_SAMPLES = 3000
_BATCH_VALUES = 50_000
_MOST_VALUES = 10_000_000
_LONGEST_NAME = 200
_MOST_TRACKER_LINES = 2000


class Collector:
    """A `Collector` moves one attempt's metrics from local files to Blob Storage.

    It keeps at most one batch in memory. Later values wait in the files, however long an outage of
    storage lasts.
    """

    def __init__(
        self, claim: Claim, progress: Path, roots: Sequence[Path], warn: Callable[[str], None]
    ) -> None:
        self._claim, self._warn, self._began = claim, warn, time.time()
        self._writer = MetricsWriter(claim.blobs, claim.run.id, claim.number, claim.node)
        self._reports, self._reports_read = values_beside(progress), 0
        self._tracker_runs, self._tracker_runs_read = tracker_runs_beside(progress), 0
        self._events = EventFiles(roots, self._began, warn)
        self._event_names = EventNames(roots[0].parent)
        self._name_of = lru_cache(4 * MOST_METRICS)(self._name_a_scalar)
        self._batch, self._batch_size, self._sent_at = Batch(), 0, 0.0
        self._naming, self._has_to_read_the_naming = Naming(), claim.number > 1
        self._system_samples = deque[tuple[float, dict[str, float]]](maxlen=_MOST_WAITING_SAMPLES)
        self._names: set[str] = set()
        self._values = self._last_step = 0
        self._has_trained = self._has_warned_of_names = False
        self.saved = 0.0
        """This is the Unix time at which the checkpoint that the command resumed from was taken."""
        self.newest: dict[str, float] = {}
        """This maps each scalar in the event files to its newest value."""

    def add_a_system_sample(self, values: dict[str, float]) -> None:
        """Keep the worker's own measurements for the next batch. Any thread may call this."""
        self._system_samples.append((time.time(), values))

    def collect(self, *, everything: bool) -> None:
        """Read new values, and store them unless the last were stored too recently.

        With `everything`, they are stored in any case. It is safe to retry.
        """
        self._writer.send()
        if self._has_to_read_the_naming:
            self._naming = self._writer.read_naming()
            self._restore_the_tracker_runs()
            self._has_to_read_the_naming = False
        self._store_the_tracker_runs()
        folders = self._events.search(at_once=everything)
        if self._claim.node == 0 and self._reports.exists():
            self._read_the_reports()
        self._read_the_events(folders)
        has_news = self._batch_size or self._batch.resumed is not None
        pause = _SEND_SECONDS if has_news else _SEND_SYSTEM_SECONDS
        is_due = everything or time.monotonic() - self._sent_at >= pause
        if is_due and (has_news or self._system_samples):
            self._send()

    def _restore_the_tracker_runs(self) -> None:
        """Write the earlier attempts' list of W&B and MLflow runs, which the command waits for."""
        draft = self._tracker_runs.with_suffix(".partial")
        draft.write_text("".join(f"{line}\n" for line in self._naming.tracker_runs))
        draft.replace(self._tracker_runs)

    def _store_the_tracker_runs(self) -> None:
        """Store the list of W&B and MLflow runs once it grows, so that no eviction loses it."""
        size = self._tracker_runs.stat().st_size if self._tracker_runs.exists() else 0
        if size != self._tracker_runs_read:
            *lines, _ = self._tracker_runs.read_text().split("\n")
            self._naming.tracker_runs = lines[-_MOST_TRACKER_LINES:]
            self._writer.write_naming(self._naming)
            self._tracker_runs_read = size

    def _read_the_reports(self) -> None:
        offsets = self._naming.offsets
        with self._reports.open("rb") as lines:
            lines.seek(self._reports_read)
            for line in lines:
                if not line.endswith(b"\n"):
                    return
                self._reports_read += len(line)
                try:
                    report = json.loads(line)
                except ValueError:
                    self._warn("Some reported values are lost, since their file was damaged")
                    continue
                offset = offsets.setdefault(report["training"], self._last_step)
                self._last_step = max(self._last_step, offset + report["step"])
                # A training loop that had already finished is only loaded. Its step does not show
                # where this attempt resumed, which may be in a later loop.
                if report["step"] > report["first_step"] and not self._has_trained:
                    self._has_trained, self._batch.resumed = True, offset + report["first_step"]
                for name, step, value, at in report["values"]:
                    self._add(self._batch.reported, name, offset + step, value, at)
                if self._batch_size >= _BATCH_VALUES:
                    self._send()

    def _read_the_events(self, folders: list[Path]) -> None:
        self._event_names.note(folders)
        for folder, scalars in self._events.read():
            for tag, step, value, at in scalars:
                name = self._name_of(folder, tag)
                # Readers tell attempts apart by these timestamps, and a script can write any, so
                # each is clamped to this attempt.
                at = min(max(self._began, at), time.time())
                self._add(self._batch.tensorboard, name, step, value, at)
                if name in self._names:
                    self.newest[name] = value
            if self._batch_size >= _BATCH_VALUES:
                self._send()

    def _name_a_scalar(self, folder: Path, tag: str) -> str:
        owners = self._naming.owners
        has_room = len(self._names) < MOST_METRICS and len(tag) <= _LONGEST_NAME
        name = self._event_names.name(folder, tag, owners if has_room else dict(owners))
        return f"node-{self._claim.node}/{name}" if self._claim.node else name

    def _add(self, to: dict[str, Values], name: str, step: int, value: float, at: float) -> None:
        if name not in self._names:
            if len(self._names) >= MOST_METRICS or len(name) > _LONGEST_NAME:
                if not self._has_warned_of_names:
                    self._has_warned_of_names = True
                    self._warn(
                        f"The metric {shortened(name)!r} is not kept, nor any other beyond "
                        f"{MOST_METRICS:,} names of up to {_LONGEST_NAME} characters"
                    )
                return
            self._names.add(name)
        self._values += 1
        if self._values <= _MOST_VALUES:
            values = to.get(name) or to.setdefault(name, Values())
            values.steps.append(step)
            values.values.append(value)
            values.times.append(round(at, 6))
            self._batch_size += 1
        elif self._values == _MOST_VALUES + 1:
            self._warn(
                f"Attempt {self._claim.number} has reported {_MOST_VALUES:,} values, so from step "
                f"{step} on only the newest of each metric is kept. Report less often"
            )

    def _add_the_system_samples(self) -> None:
        """Add the waiting samples, which count towards none of the command's limits.

        A sample's step is the seconds since the run's first attempt began, so no later attempt
        repeats it. It is kept out of `reported`, where a resume discards values of later steps.
        """
        origin = self._claim.run.attempts[0].started.timestamp()
        while self._system_samples:
            at, sample = self._system_samples.popleft()
            for name, value in sample.items():
                values = self._batch.tensorboard.setdefault(name, Values())
                values.steps.append(int(at - origin))
                values.values.append(value)
                values.times.append(round(at, 3))

    def _send(self) -> None:
        self._writer.write_naming(self._naming)
        self._add_the_system_samples()
        self._batch.began, self._batch.saved = self._began, self.saved
        self._writer.take(self._batch)
        self._batch, self._batch_size, self._sent_at = Batch(), 0, time.monotonic()
        self._writer.send()
