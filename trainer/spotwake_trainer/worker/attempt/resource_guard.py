"""The guards stop a command short of the pod's limits, where Kubernetes would end it silently."""

import shutil
import time

from spotwake_trainer.worker.attempt.stop import Stop
from spotwake_trainer.worker.config import WorkerConfig
from spotwake_trainer.worker.process.disk import disk_used
from spotwake_trainer.worker.process.memory import memory_above, memory_used

_MIB = 1024**2
# The pause after a walk of the disk is this many times the CPU time that the walk took.
_PAUSE_PER_WALK = 200
# It also lasts as long as this pace would take to fill what is left, and OS disks are slower.
_FASTEST_BYTES_PER_SECOND = 5 * 1024**3


def memory_exceeded(config: WorkerConfig) -> Stop | None:
    limit = config.memory_mib
    used = memory_above(_short_of(limit), limit * _MIB, config.shared_memory)
    return _too_much("memory", used, limit) if used else None


def spare_memory(config: WorkerConfig) -> int:
    """Return how many more bytes the pod can use before its command would be stopped."""
    limit = config.memory_mib
    return _short_of(limit) - memory_used(limit * _MIB, config.shared_memory)


class DiskGuard:
    """The guard sums the pod's file sizes: seldom if files are many, at once if the disk fills."""

    def __init__(self, config: WorkerConfig) -> None:
        self._folder = config.scratch
        self._limit_mib = config.disk_mib
        self._walk_at = 0.0
        self._walk_above = 0

    def exceeded(self) -> Stop | None:
        # The disk is the node's, so this cheap figure only tells how much may have been added.
        on_the_node = shutil.disk_usage(self._folder).used
        if time.monotonic() < self._walk_at and on_the_node <= self._walk_above:
            return None
        started = time.thread_time()
        used = disk_used(self._folder)
        cost, left = time.thread_time() - started, _short_of(self._limit_mib) - used
        pause = max(_PAUSE_PER_WALK * cost, left / _FASTEST_BYTES_PER_SECOND)
        self._walk_at, self._walk_above = time.monotonic() + pause, on_the_node + left
        return _too_much("disk", used, self._limit_mib) if left < 0 else None


def _short_of(limit_mib: int) -> int:
    return (limit_mib - min(max(limit_mib // 16, 128), 4096)) * _MIB


def _too_much(setting: str, used: int, limit_mib: int) -> Stop:
    return Stop(
        "resources",
        f"stopped at {used // _MIB:,} MiB of {setting}, short of the limit of {limit_mib:,} MiB; "
        f"use less, or raise the queue's `{setting}`",
        "resource-limit",
    )
