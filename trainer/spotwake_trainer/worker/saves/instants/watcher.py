"""The watcher chooses which states of the files become checkpoints. docs/saves.md has its rule."""

import threading
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from spotwake.model.run import SaveHabits
from spotwake.model.timers import WorkerTimers
from spotwake_trainer.protocol import WHOLE_MARK
from spotwake_trainer.worker.saves.instants import at_exit, rests
from spotwake_trainer.worker.saves.instants.declared import HelperSaves, Marks
from spotwake_trainer.worker.saves.instants.history import History
from spotwake_trainer.worker.saves.instants.instant import Instant, Rest
from spotwake_trainer.worker.saves.listing import Tree
from spotwake_trainer.worker.saves.open_files import paused

# The pause after a look is this many times the CPU time of the cheaper of the last two listings. A
# large folder makes each of them costly, and a garbage collection only one.
_PAUSE_PER_LOOK, _LONGEST_PAUSE_SECONDS = 50, 15


class SaveWatcher:
    """The watcher captures the files at a declared save, at a pause in writing, and at the exit.

    Any thread may call it.
    """

    def __init__(
        self,
        tree: Tree,
        staging: Path,
        helper_is_training: Callable[[], bool] = lambda: False,
        quiet_seconds: float = WorkerTimers().quiet_seconds,
    ) -> None:
        self.tree, self._helper_is_training = tree, helper_is_training
        self._history = History(tree, staging, quiet_seconds)
        self.changes = self._history.changes
        self._marks, self._helper = Marks(self._history), HelperSaves(self._history)
        self.obstacle: str | None = None
        """This says why the newest writes cannot be uploaded yet."""
        self.blocked_since = time.monotonic()
        self._look_at = self._last_cost = 0.0
        self._caught_writing: set[str] = set()
        self._lock = threading.Lock()

    @property
    def rest(self) -> Rest:
        """Return the pause in writing since the newest save, or since the command's start."""
        return self._history.rest

    def has_left_its_save_alone(self, largest_output: int) -> bool:
        """Return whether earlier attempts wrote saves, and this one has written none."""
        chatter = self._history.chatter
        has_written = chatter.last_large or chatter.is_large(largest_output)
        return bool(chatter.save_bytes and not has_written)

    def note_a_print(self) -> None:
        """Note that the command has just printed, which it does again and again while it trains."""
        with self._lock:
            self._history.pauses.note_a_print(time.time())

    def start(self, restored: Collection[str] = (), habits: SaveHabits | None = None) -> None:
        """Treat the existing files as stored, and start from the restored save's `habits`."""
        self._history.start(restored, habits)
        self._marks = Marks(self._history)

    def look(self) -> None:
        """List the folders, and choose their state for upload if it is a new, whole save.

        A call that follows the last too soon does nothing, so large folders are listed less often.
        """
        is_due = time.monotonic() >= self._look_at or self._marks.is_new
        with self._lock:
            if is_due and time.time() < self._history.exited:
                self._look()

    def whole_save(self) -> Instant | None:
        """Return the newest captured state that is fit to be a checkpoint, if not yet published."""
        return self._history.unpublished

    def keep_up_with(self, ended: float, size: int) -> None:
        """Choose this node's logs as of `ended`, when a peer finished a save of `size` bytes."""
        with self._lock:
            self.changes.peers_bytes = max(size, self.changes.peers_bytes)
            self._history.update()
            if not self._helper_is_training():
                rests.choose_the_logs_as_of(self._history, ended)

    def mark_published(self, save: Instant) -> None:
        with self._lock:
            if self._is_unpublished(save):
                self._history.unpublished = None

    def give_up_on(self, save: Instant, changed: str) -> None:
        """Drop a save whose file `changed` before the upload. Later captures copy that file."""
        with self._lock:
            self.changes.overwritten.add(changed)
            self.changes.growing.discard(changed)
            if self._is_unpublished(save):
                self._history.unpublished, self._history.chosen = None, {}

    def hear_from_the_helper(self, event: str, taken: float) -> None:
        with self._lock:
            if event == "taken":
                self._helper.note_one_taken(taken)
            else:
                self._helper.choose()

    @contextmanager
    def interrupting(self) -> Iterator[None]:
        """Pause the command and list the folders, and keep it paused while the block signals it.

        Whatever it writes from then on counts as written on request.
        """
        with self._lock, paused():
            with suppress(OSError):  # a full disk must not keep the signal from the command
                self._look()
                at_exit.choose_a_familiar_save(self._history)
            self._caught_writing |= self.changes.half_written
            self.note_the_request_to_stop(self.changes.looked_at)
            yield

    def note_the_request_to_stop(self, at: float) -> None:
        self._history.asked_to_stop = min(at, self._history.asked_to_stop)

    def note_the_exit(self) -> None:
        self._history.exited = time.time()

    def was_taken_on_request(self, instant: Instant) -> bool:
        return instant.moment >= self._history.asked_to_stop

    def last_save(self, *, in_order: bool, perhaps_in_order: bool = False) -> Instant | None:
        """Return the newest whole save that the ended command has left, if it is not published.

        `in_order` says that the command ended as it meant to when it was asked to stop. With
        `perhaps_in_order`, a wrapper has hidden whether it did.
        """
        with self._lock:
            history, self.obstacle = self._history, None
            self._helper.choose()  # the helper may have been killed before it could say so
            self._marks.choose()
            history.update()
            is_the_helpers = history.unpublished and history.unpublished.is_the_helpers
            if is_the_helpers and (in_order or perhaps_in_order):
                at_exit.add_what_the_exit_has_flushed(history, self._caught_writing)
            elif not (self._helper_is_training() or self._marks.are_in_use):
                self.obstacle = at_exit.choose(
                    history,
                    self._caught_writing,
                    in_order=in_order,
                    perhaps_in_order=perhaps_in_order,
                )
            return history.unpublished

    def final_state(self) -> Instant | None:
        """Capture and return the folders' final state, or None if it is published already."""
        with self._lock:
            history = self._history
            history.update()
            entries = self.changes.entries
            is_the_same = entries.keys() == history.chosen.keys() and history.is_chosen(entries)
            if history.burst or not is_the_same:
                history.choose(history.instant_of(history.staging.stage(entries)))
            return history.unpublished

    def _is_unpublished(self, save: Instant) -> bool:
        waiting = self._history.unpublished
        return bool(waiting and waiting.identity is save.identity)

    def _look(self) -> None:
        history, began = self._history, time.thread_time()
        chosen = history.chosen
        history.update()
        cost = time.thread_time() - began
        self._marks.choose()
        if self._helper_is_training():
            self.obstacle = history.candidate = None
        elif self._marks.are_in_use:
            history.candidate = None
            self.obstacle = f"{WHOLE_MARK} has not been touched since" if history.burst else None
        else:
            self.obstacle = rests.choose(history)
        if not self.obstacle or history.chosen is not chosen:
            self.blocked_since = time.monotonic()
        pause, self._last_cost = _PAUSE_PER_LOOK * min(cost, self._last_cost), cost
        self._look_at = time.monotonic() + min(pause, _LONGEST_PAUSE_SECONDS)
