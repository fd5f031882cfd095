"""A save copies the state into reused buffers and writes it in the background, to stall little."""

import math
import os
import shutil
import threading
import time
from collections.abc import Callable, Collection
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import torch

from spotwake_trainer import protocol, seeds
from spotwake_trainer.resumable.checking.reading import Pending
from spotwake_trainer.resumable.saving import last_save
from spotwake_trainer.resumable.saving.staging import Stager

State = dict[str, Any]

PARTS_PREFIX = "spotwake-ranks-"
"""This begins the name of the folder in which a sharded checkpoint has its ranks' files."""

_SHORTEST_SECONDS, _LONGEST_SECONDS = 10, 900
# The longest interval grows, up to an hour, while saves would cost over this share of the node.
_MOST_SHARE_OF_THE_BILL, _LONGEST_COSTLY_SECONDS = 0.1, 3600


def best_interval(cost_seconds: float, save_hints: protocol.SaveHints) -> float:
    """Return Young and Daly's optimal interval between saves, within limits.

    The interval is never so short that uploads would queue up.
    """
    cost_seconds += save_hints.price_seconds
    optimum = math.sqrt(2 * cost_seconds * save_hints.mean_life_seconds)
    affordable = min(save_hints.price_seconds / _MOST_SHARE_OF_THE_BILL, _LONGEST_COSTLY_SECONDS)
    longest = max(_LONGEST_SECONDS, affordable)
    return max(min(optimum, longest), _SHORTEST_SECONDS, 1.5 * save_hints.upload_seconds)


def stored_in(folder: Path) -> list[Path]:
    """Return the checkpoints in the folder, oldest first."""
    steps = (protocol.checkpoint_step(path.name) for path in folder.glob("*.pt"))
    found = sorted(step for step in steps if step is not None)
    paths = [folder / protocol.checkpoint_name(step) for step in found]
    return [*paths, *folder.glob(protocol.FINISHED_NAME)]


def load(file: Path) -> State:
    # Not weights_only: schedulers and users' own objects keep plain Python state.
    return dict(torch.load(file, map_location="cpu", weights_only=False, mmap=True))


class Saver:
    """A Saver writes checkpoints into a folder, and keeps only the newest."""

    def __init__(
        self, folder: Path, node: int | None = None, when_written: Callable[[], None] | None = None
    ) -> None:
        """`node` is the node's number if there are several. Each save then writes a marker file."""
        self.folder = folder
        self._node = node
        self._stager = Stager()
        self._when_written = when_written
        self._staged: tuple[State, str, float] | None = None
        self._probe = Pending()
        self._writer = ThreadPoolExecutor(1)
        self._writing: Future[None] | None = None
        self._lock = threading.RLock()
        self._copy_seconds = self._write_seconds = 0.0
        self.is_the_last = False
        """The caller sets this when training has stopped for good, and waits for the next write."""

    @property
    def cost_seconds(self) -> float:
        """Return the time that the newest save took away from training."""
        return self._copy_seconds + self._write_seconds

    @property
    def is_busy(self) -> bool:
        return self._writing is not None and not self._writing.done()

    def stage(self, state: State, name: str, taken: float, probe: Pending | None = None) -> None:
        """Copy the state, and return as soon as training may go on. Nothing is written yet."""
        with self._lock:
            self.wait()
            started = time.monotonic()
            self._staged, self._probe = (self._stager.stage(state), name, taken), probe or Pending()
            self._copy_seconds = time.monotonic() - started

    def forget_the_copy(self) -> None:
        """Drop the staged copy and wait for any write. None begins until the next `stage`."""
        with self._lock:
            self._staged = None
            self.wait()

    def write(self) -> None:
        """Begin to write the last copy, unless that has been done."""
        with self._lock:
            if self._staged:
                self._writing, self._staged = self._writer.submit(self._write, *self._staged), None

    def wait(self) -> None:
        """Wait for the write in the background, and raise whatever went wrong in it."""
        if self._writing:
            self._probe.give_up()
        with self._lock:
            if self._writing:
                self._writing.result()  # an error stays, since another thread may have met it first
            self._writing = None

    def _write(self, state: State, name: str, taken: float) -> None:
        started = time.thread_time()
        self.folder.mkdir(parents=True, exist_ok=True)
        self._store(state, name, taken)
        if self._when_written:
            self._when_written()
        protocol.declare("written", taken)
        # On a CPU, the write competes with training.
        self._write_seconds = 0 if self._stager.used_a_gpu else time.thread_time() - started

    def _store(self, state: State, name: str, taken: float) -> None:
        head = self.folder / f"checkpoint{protocol.PARTIAL_SUFFIX}"
        if state:
            head.unlink(missing_ok=True)  # the worker may hold on to one that was never finished
            self._save(state, head, taken)
            self._add_the_probe(head, taken)
        self._end_the_save(name, taken, head if state else None)

    def _save(self, state: State, file: Path, taken: float) -> None:
        """Write the file, and set its modification time to when the state was taken."""
        if self.is_the_last:
            last_save.write(state, file, self._stager)
        else:
            torch.save(state, file)
        os.utime(file, (taken, taken))

    def _add_the_probe(self, head: Path, taken: float) -> None:
        self._probe.add_to(head)
        os.utime(head, (taken, taken))

    def _end_the_save(
        self, name: str, taken: float, head: Path | None, parts: Path | None = None
    ) -> None:
        """Rename the save's files so that it counts as whole on this node, and delete older ones.

        Only node 0 has a `head`, which is the checkpoint file itself, and is renamed to `name`.
        """
        newest = [parts]
        if self._node is not None:
            mark = self.folder / f"mark{protocol.PARTIAL_SUFFIX}"
            mark.touch()
            os.utime(mark, (taken, taken))
            newest.append(mark.replace(self.folder / protocol.node_mark(name, self._node)))
        if head:
            seeds.keep()
            newest.append(head.replace(self.folder / name))
        self._delete_all_but(newest)

    def _delete_all_but(self, newest: Collection[Path | None]) -> None:
        """Delete all saves but the newest.

        Files that were restored from other nodes are deleted too, even if they are of the same
        step.
        """
        marks = [path for path in self.folder.iterdir() if protocol.is_a_node_mark(path.name)]
        for path in [*stored_in(self.folder), *marks, *self.folder.glob(f"{PARTS_PREFIX}*")]:
            if path not in newest:
                shutil.rmtree(path) if path.is_dir() else path.unlink()
