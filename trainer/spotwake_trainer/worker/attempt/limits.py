"""When a command must be stopped: memory, disk, time, money, or no progress."""

import os
import tempfile
import time
from collections.abc import Hashable
from contextlib import suppress
from pathlib import Path

from spotwake.model.run import Run, now
from spotwake_trainer.protocol import Progress
from spotwake_trainer.worker.attempt.claim import Ending
from spotwake_trainer.worker.config import WorkerConfig
from spotwake_trainer.worker.process.tree import memory_above

_MIB = 1024**2
_LOOK_SECONDS = 0.5
# Slower than this share of its best pace, a run counts as making no progress.
_CRAWL = 1 / 100


def spent(run: Run) -> Ending | None:
    """Whether the run has had the time or the money that its request allows."""
    assert run.request
    *earlier, current = run.this_round
    used = [(each, each.seconds) for each in earlier]
    used.append((current, (now() - current.started).total_seconds()))
    remedy = "`spotwake retry` goes on from its last checkpoint, with as much again"
    if (most := run.request.max_runtime) and sum(seconds for _, seconds in used) >= most:
        return Ending("failed", f"stopped at its max_runtime of {most:g} s; {remedy}", final=True)
    if most := run.request.max_cost:
        dearest, cost = max(run.prices.values(), default=0), 0.0
        for attempt, seconds in used:
            machine = attempt.machine
            hourly = run.prices.get(machine.pool, dearest) * machine.share if machine else dearest
            cost += hourly * seconds / 3600
        if cost >= most:
            return Ending("failed", f"stopped at its max_cost of ${most:g}; {remedy}", final=True)
    return None


class Room:
    """Kubernetes would end the whole pod at its limits, with no word of why."""

    def __init__(self, config: WorkerConfig) -> None:
        self._config = config
        self._memory_due = self._disk_due = 0.0

    def exceeded(self) -> Ending | None:
        started = time.monotonic()
        memory, disk = self._config.memory_mib, self._config.disk_mib
        if started >= self._memory_due:
            used = memory_above(_short_of(memory))
            self._memory_due = _next_look(started)
            if used:
                return _too_much("memory", used, memory)
        if started >= self._disk_due:
            used = _disk_used({self._config.scratch, Path(tempfile.gettempdir())})
            self._disk_due = _next_look(started)
            if used > _short_of(disk):
                return _too_much("disk", used, disk)
        return None


def _short_of(limit_mib: int) -> int:
    return (limit_mib - min(max(limit_mib // 16, 128), 4096)) * _MIB


def _next_look(started: float) -> float:
    # With a million files a look takes long, and then comes seldom.
    return started + min(max(_LOOK_SECONDS, 200 * (time.monotonic() - started)), 120)


def _too_much(setting: str, used: int, limit_mib: int) -> Ending:
    return Ending(
        "failed",
        f"stopped at {used // _MIB:,} MiB of {setting}, short of the limit of {limit_mib:,} MiB; "
        f"use less, or raise the queue's `{setting}`",
    )


def _disk_used(folders: set[Path]) -> int:
    by_inode = {}
    for folder in folders:
        for parent, _, names in os.walk(folder):
            for name in names:
                with suppress(OSError):
                    status = os.lstat(f"{parent}/{name}")
                    by_inode[status.st_dev, status.st_ino] = status.st_blocks * 512
    return sum(by_inode.values())


class Watchdog:
    """While the helper counts steps, only steps are progress. Otherwise any sign of life is."""

    def __init__(self, timeout: float, started: float) -> None:
        self._timeout = timeout
        self._since = started
        self._signs: Hashable = None
        self._step: int | None = None
        self._first: tuple[float, int] | None = None
        self._best_pace = 0.0
        self._replayed = 0

    def stalled(self, at: float, progress: Progress | None, signs: Hashable) -> Ending | None:
        counting = progress is not None and not progress.done
        if progress and counting:
            self._count(at, progress.step)
            if progress.replayed != self._replayed:
                self._since, self._replayed = at, progress.replayed
        elif signs != self._signs:
            self._since, self._signs = at, signs
        if not self._timeout or at - self._since < self._timeout:
            return None
        symptom = "no output and no new checkpoint"
        if progress and counting:
            steps = progress.step - (self._step or 0)
            symptom = f"only {steps} steps, far below its earlier pace," if steps else "no step"
        return Ending("failed", f"stalled: {symptom} in {self._timeout:g} s (stall_timeout)")

    def _count(self, at: float, step: int) -> None:
        enough = max(1, self._best_pace * self._timeout * _CRAWL)
        if self._step is None or step - self._step >= enough:
            if self._first and at > self._first[0]:
                pace = (step - self._first[1]) / (at - self._first[0])
                self._best_pace = max(self._best_pace, pace)
            self._first = self._first or (at, step)
            self._since, self._step = at, step
