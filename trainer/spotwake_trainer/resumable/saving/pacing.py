"""This module decides when to save and when to stop, and all ranks get the same decision.

A save is possible only between two steps, and a validation pass can outlast a notice. So a spare
copy of the state is made in memory ahead of such a pass. That copy is written only if a notice
comes and the loop does not reach its next step in time.
"""

import os
import signal
import threading
import time
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any, NoReturn

from spotwake_trainer import protocol
from spotwake_trainer.resumable import nodes
from spotwake_trainer.resumable.progress import Reporter
from spotwake_trainer.resumable.ranks import Ranks
from spotwake_trainer.resumable.saving.saver import Saver, State, best_interval

# After a notice, the loop has this long to reach its next step before the spare copy is written.
_PATIENCE_SECONDS = 3
# Training goes on for this many times a spare copy's cost before the next is made.
_WORK_PER_COPY_BEFORE_A_PAUSE, _WORK_PER_ROUTINE_COPY = 20, 200


@dataclass(frozen=True)
class Decision:
    """A Decision says what all ranks do between two steps."""

    stop: bool
    save: bool
    copy: bool


class Pacer:
    """A Pacer saves at an interval, and saves and ends the process on SIGTERM."""

    def __init__(
        self,
        saver: Saver,
        ranks: Ranks,
        node: nodes.Node,
        reporter: Reporter,
        *,
        collect: Callable[[], State],
        leave: Callable[[], NoReturn],
        every_seconds: float | None,
    ) -> None:
        """Every rank calls `collect` for a save, and writes the result unless that is empty."""
        self._saver, self._ranks, self._node, self._reporter = saver, ranks, node, reporter
        self._collect, self._leave, self._every_seconds = collect, leave, every_seconds
        reporter.last_save_is_streamed = saver.streams
        self._saved_at = self._copied_at = self._pause_copied_at = time.monotonic()
        self._copy_seconds = 0.0
        self._last_copy: tuple[str, float] | None = None
        """This has the newest copy's file name, and the time at which it was taken."""
        self._holds_the_newest_state = True
        self._is_between_steps = self._must_leave = self._stopping = False
        self._usual_handler: Any = None
        self._stop_polling: threading.Event | None = None

    def listen(self) -> None:
        if self._node.is_one_of_several and not self._stop_polling:
            self._stop_polling = threading.Event()
            nodes.watch_for_a_stop(self._note_the_notice, self._stop_polling)
        if threading.current_thread() is threading.main_thread():
            usual = signal.signal(signal.SIGTERM, self._on_sigterm)
            if self._usual_handler is None:
                self._usual_handler = usual or signal.SIG_DFL

    def stop_listening(self) -> None:
        self._is_between_steps = True
        if self._stop_polling:
            self._stop_polling.set()
            self._stop_polling = None
        if self._usual_handler is not None:
            signal.signal(signal.SIGTERM, self._usual_handler)
            self._usual_handler = None

    def is_stopping(self) -> bool:
        return bool(self._ranks.largest(self._stopping)[0])

    def decide(
        self, *, can_save: bool, before_a_pause: bool = False, routine_copies: bool = False
    ) -> Decision:
        self._is_between_steps = True
        at, interval = time.monotonic(), self._every_seconds
        if interval is None:
            interval = best_interval(self._saver.cost_seconds, self._reporter.hints)
        due = at - self._saved_at >= interval
        if before_a_pause:
            copy = at - self._pause_copied_at >= _WORK_PER_COPY_BEFORE_A_PAUSE * self._copy_seconds
            copy = copy or self._pause_copied_at <= self._saved_at
        else:
            is_time = at - self._copied_at >= _WORK_PER_ROUTINE_COPY * self._copy_seconds
            copy = routine_copies and is_time
        leads = self._ranks.own == 0
        stop, save, copies, busy, blocked, self._reporter.seconds = self._ranks.largest(
            self._stopping,
            due and leads,
            copy and leads,
            self._saver.is_busy,
            not can_save,
            self._reporter.seconds,
        )
        # While any rank still writes, a new copy would make all of them wait.
        save, copies = save and not busy, copies and (before_a_pause or not busy)
        if copies and before_a_pause:
            self._pause_copied_at = at
        return Decision(*(bool(each and not blocked) for each in (stop, save, copies)))

    def act(self, decision: Decision, steady: Callable[[], Collection[int]] = tuple) -> None:
        """Carry out a decision.

        `steady` returns the addresses of the tensors that may be copied while the next step runs.
        """
        self._reporter.last_save_seconds = self._saver.last_save_seconds
        if decision.stop:
            self._saver.wait()
            self._saver.is_the_last = True
            self.save(and_wait=True)
            self._leave()
        if decision.save:
            self.save(steady=steady())
        elif decision.copy:
            self._copy(protocol.checkpoint_name(self._reporter.step))
        else:
            self._holds_the_newest_state = False
        self._reporter.write_if_due()
        self._is_between_steps = False

    def save(
        self, *, and_wait: bool = False, name: str | None = None, steady: Collection[int] = ()
    ) -> None:
        self._is_between_steps = True
        self._copy(name or protocol.checkpoint_name(self._reporter.step), steady)
        self._saver.write()
        self._saved_at = time.monotonic()
        if and_wait:
            self._reporter.write()
            self._saver.wait()
            # torchrun ends all ranks when one exits, so none may before the file is there.
            self._ranks.largest(0)
        else:
            self._reporter.write_in_the_background()

    def _copy(self, name: str, steady: Collection[int] = ()) -> None:
        # The ranks meet first, so that each keeps its spare copy while another is still validating.
        (taken,) = self._ranks.largest(time.time())
        started = time.monotonic()
        # The worker stores the metrics that it finds with a save, and a resumed loop does not
        # report earlier ones again.
        self._reporter.write_the_values()
        # This comes before the ranks meet again, so that no rank is still finishing an older save
        # when another begins this one.
        self._saver.forget_the_copy()
        state = self._collect()
        # A node with nothing else to write still writes its mark.
        if state or (self._node.is_one_of_several and self._node.is_first_rank):
            self._saver.stage(state, name, taken, steady)
        self._last_copy, self._holds_the_newest_state = (name, taken), True
        self._copied_at = time.monotonic()
        self._copy_seconds = self._copied_at - started
        self._reporter.stalled_seconds += self._copy_seconds

    def _on_sigterm(self, *_: object) -> None:
        if self._must_leave and not self._is_between_steps:
            self._reporter.write()
            self._leave()
        # Otherwise the signal is only noted: in mid-step the model and the optimizer do not agree.
        self._note_the_notice()

    def _note_the_notice(self) -> None:
        if not self._stopping:
            self._stopping = True
            timer = threading.Timer(_PATIENCE_SECONDS, self._fall_back_on_the_copy)
            timer.daemon = True
            timer.start()

    def _fall_back_on_the_copy(self) -> None:
        # Between steps, this rank may be waiting for a rank on another node that is still in one.
        if self._is_between_steps and not self._node.is_one_of_several:
            return
        copy = self._last_copy
        self._saver.write()
        self._saver.wait()
        if copy and self._node.is_one_of_several:
            nodes.record_as_written(copy[1], self._ranks)
        # If the copy lacks some steps, the loop keeps its chance to reach the next and save them.
        while self._holds_the_newest_state and not self._is_between_steps:
            if not copy or self._is_whole(*copy):
                self._must_leave = True
                os.kill(os.getpid(), signal.SIGTERM)
                return
            time.sleep(0.1)

    def _is_whole(self, name: str, taken: float) -> bool:
        """Return whether all of the copy has been written.

        No rank may exit before that, since its exit breaks the others' collectives and ends them.
        """
        if self._node.is_one_of_several:
            return nodes.all_have_written(taken, self._ranks)
        return (self._saver.folder / name).exists()
