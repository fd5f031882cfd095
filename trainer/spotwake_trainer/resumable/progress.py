"""Training code tells the worker its step, its metrics and its warnings through this module."""

import math
import os
import sys
import time
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from spotwake import pod_environment
from spotwake_trainer import protocol
from spotwake_trainer.resumable.reported_values import ReportedValues, as_numbers
from spotwake_trainer.resumable.sharded.detection import is_dtensor
from spotwake_trainer.resumable.state.secret_texts import masked

# Each write waits for the GPU, and after the start the worker passes on only one in 5 s.
_WRITE_SECONDS, _STEADY_WRITE_SECONDS = 0.5, 2
_EVICTION_SECONDS = 30
_OFF_THE_PLATFORM = protocol.SaveHints(mean_life_seconds=3600, upload_seconds=0)


def warn(text: str) -> None:
    """Show a warning in the run's status and log, or off the platform on stderr."""
    text = masked(text)
    if path := os.environ.get(pod_environment.PROGRESS_FILE):
        with protocol.warnings_beside(Path(path)).open("a", encoding="utf-8") as warnings:
            warnings.write(" ".join(text.split()) + "\n")
    else:
        print(f"{protocol.WARNING_PREFIX}{text}", file=sys.stderr)


class Reporter:
    """A Reporter writes the progress file and reads the hints, on one rank of each node."""

    def __init__(
        self, folder: Path, step: int, seconds: float, *, writes: bool, follows: bool = False
    ) -> None:
        """`writes` enables reporting. With `follows`, steps count on from the last training's."""
        self.step = step
        self.seconds = seconds
        """This much time has been spent on those steps."""
        self.total_steps: int | None = None
        self.max_seconds = math.inf
        self.stalled_seconds = 0.0
        self.hints = _OFF_THE_PLATFORM
        self._file = os.environ.get(pod_environment.PROGRESS_FILE) if writes else None
        self._metrics: dict[str, float | torch.Tensor] = {}
        self._values: ReportedValues | None = None
        if self._file:
            file = protocol.values_beside(Path(self._file))
            self._values = ReportedValues(file, str(folder), step)
        self._evict_at = float(os.environ.get(pod_environment.EVICT_AT_STEP, math.inf))
        self._warned_of: set[str] = set()
        self._is_done = False
        self._first_step_at: float | None = None
        self._other_work = 0
        self._began_at, self._written_at = time.monotonic(), 0.0
        self._writer = ThreadPoolExecutor(1)
        self._writing: Future[None] | None = None
        self._offset, self._first_step = 0, step
        before = protocol.read_note(protocol.Progress, Path(self._file)) if self._file else None
        self.another_has_trained = bool(before and before.done and before.step > before.first_step)
        """This is true if another training took steps and ended earlier in this attempt."""
        if follows and before and before.done:
            self._offset, self._first_step = before.step, before.step + step
            if before.step > before.first_step:
                self._first_step, self._first_step_at = before.first_step, before.first_step_at

    def note(self, metrics: Mapping[str, object], step: int, *, strict: bool = False) -> None:
        """Keep the metrics that are numbers as this step's. With `strict`, warn of the others."""
        if not self._file:
            return
        for key, given in metrics.items():
            name = masked(str(key).encode(errors="replace").decode())
            # Reading an unfinished sum is a collective, in which the other ranks would not join.
            if is_dtensor(given) and not _is_replicated(given):
                why = "is spread over the ranks, and is not shown. Report its full_tensor()"
                self._warn_once(name, why)
            elif (value := _number(given)) is not None:
                if name in self._metrics or len(self._metrics) < protocol.MOST_METRICS:
                    self._metrics[name] = value
                if self._values:
                    self._values.add(name, step, value)
            elif strict and given is not None:
                self._warn_once(name, "is not a single number, and is not kept as a metric")
        if self._is_done:
            self._write_after_the_end(Path(self._file), metrics)
        elif self._values and self._values.is_full:
            self.write_the_values()

    def _write_after_the_end(self, file: Path, given: Mapping[str, object]) -> None:
        """Write metrics that were reported after the last step, since no step will write them.

        The rest of the progress file stays as it is, since it may be a later training's by now.
        """
        self.write_the_values()
        if shown := protocol.read_note(protocol.Progress, file):
            new = {k: float(v) for k, v in self._metrics.items() if given.get(k) is not None}
            protocol.write_note(file, replace(shown, metrics=shown.metrics | new))

    def _warn_once(self, name: str, why: str) -> None:
        if name not in self._warned_of:
            self._warned_of.add(name)
            warn(f"{name} {why}")

    def write_the_values(self) -> None:
        try:
            if self._values:
                self._values.write(self.step, is_the_last=self._is_done)
        except OSError as error:
            self._values = None
            with suppress(OSError):
                warn(f"From step {self.step} on, only each metric's newest value is kept: {error}")

    def note_the_first_step(self) -> None:
        self._first_step_at, self._is_done = self._first_step_at or time.time(), False

    def wait_if_to_be_evicted(self) -> bool:
        """Wait for the notice at the step that `--evict-at-step` names. Return whether it came.

        A small training would otherwise be far ahead by the time that the worker sees the step.
        """
        if not self._file or self._offset + self.step < self._evict_at:
            return False
        self._evict_at = math.inf
        self.write()
        request = protocol.stop_request_beside(Path(self._file))
        end = time.monotonic() + _EVICTION_SECONDS
        while not request.exists() and time.monotonic() < end:
            time.sleep(0.02)
        return request.exists()

    def note_other_work(self) -> None:
        """Count a batch that is not a step, so that the worker does not see a stall."""
        self._other_work += 1
        self.write_if_due()

    @property
    def idle_until(self) -> float:
        """Return the `time.monotonic()` before which steps give the reporter nothing to do."""
        return self._next_write_at() if self._evict_at == math.inf else 0

    def _next_write_at(self) -> float:
        is_watched = self._written_at - self._began_at < protocol.WATCHED_SECONDS
        return self._written_at + (_WRITE_SECONDS if is_watched else _STEADY_WRITE_SECONDS)

    def write_if_due(self) -> None:
        if time.monotonic() >= self._next_write_at():
            self.write_in_the_background()

    def write_in_the_background(self) -> None:
        """Write the progress file from a thread, unless such a write is still going on.

        Replacing even a small file takes seconds while a checkpoint is going to the disk.
        """
        self._written_at, self._is_done = time.monotonic(), False
        if not self._file:
            return
        self.write_the_values()
        if not self._writing or self._writing.done():
            self._writing = self._writer.submit(self._try_to_send, self._progress(), self._file)

    def write(self, *, done: bool = False) -> None:
        self._written_at, self._is_done = time.monotonic(), done
        if not self._file:
            return
        self.write_the_values()
        if self._writing:
            self._writing.result()
        self._send(self._progress(), self._file)

    def _try_to_send(self, progress: protocol.Progress, file: str) -> None:
        with suppress(OSError):  # the next one follows in a moment
            self._send(progress, file)

    def _send(self, progress: protocol.Progress, file: str) -> None:
        protocol.write_note(Path(file), progress)
        hints = Path(os.environ.get(pod_environment.SAVE_HINTS_FILE, ""))
        self.hints = protocol.read_note(protocol.SaveHints, hints) or self.hints

    def _progress(self) -> protocol.Progress:
        left = [self.max_seconds - self.seconds]
        if self.total_steps and self.step:
            left.append((self.total_steps - self.step) * self.seconds / self.step)
        metrics = dict(zip(self._metrics, as_numbers([*self._metrics.values()]), strict=True))
        return protocol.Progress(
            first_step=self._first_step,
            step=self._offset + self.step,
            total_steps=self.total_steps and self._offset + self.total_steps,
            seconds_left=max(0, min(left)),
            first_step_at=self._first_step_at,
            stalled_seconds=self.stalled_seconds,
            replayed=self._other_work,
            done=self._is_done,
            metrics=metrics,
        )


def _is_replicated(sharded: Any) -> bool:
    return all(each.is_replicate() for each in sharded.placements)


def _number(given: Any) -> float | torch.Tensor | None:
    """Return the value as a float or a scalar tensor, or None if it is not a single number.

    A tensor is read later, since reading waits for the GPU. It is cloned now, since the script may
    change it by then.
    """
    value = given.to_local() if is_dtensor(given) else given
    if isinstance(value, torch.Tensor):
        is_a_number = value.numel() == 1 and not value.is_complex()
        return value.detach().reshape(()).clone() if is_a_number else None
    with suppress(TypeError, ValueError, OverflowError):
        return float(value) if hasattr(value, "__float__") else None
    return None
