"""This module decides when to save and when to stop, and all ranks get the same decision.

A save is possible only between two steps, and a validation pass can outlast a notice. So a spare
copy of the state is made in memory ahead of such a pass. That copy is written only if a notice
comes and the loop does not reach its next step in time.

The save that a notice asks for is written while the next step runs as far as its loss, which is the
save's probe. All ranks then leave from that same point, since a script may run collectives on its
way out. A rank leaves from anywhere else only if it is stuck, and the notice is running out.
"""

import math
import os
import signal
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NoReturn

from spotwake_trainer import protocol
from spotwake_trainer.resumable import nodes
from spotwake_trainer.resumable.checking.probe import Probe
from spotwake_trainer.resumable.checking.reading import Pending
from spotwake_trainer.resumable.progress import Reporter
from spotwake_trainer.resumable.ranks import Ranks
from spotwake_trainer.resumable.saving.saver import Saver, State, best_interval

# After a notice, the loop has this long to reach its next step before the spare copy is written.
_PATIENCE_SECONDS = 3
# A rank counts as stuck this many times _PATIENCE_SECONDS after a notice: half of Azure's 30 s.
_PATIENCES_UNTIL_STUCK = 5
# A periodic save is held open for its probe until this long after it began, or a notice comes.
_PROBE_SECONDS = 30
# Training goes on for this many times a spare copy's cost before the next is made.
_WORK_PER_COPY_BEFORE_A_PAUSE, _WORK_PER_ROUTINE_COPY = 20, 200
# Routine copies are this many times rarer until a step has taken over _PATIENCE_SECONDS.
_RARER_FOR_SHORT_STEPS = 10


@dataclass(frozen=True)
class Decision:
    """A Decision says what all ranks do between two steps."""

    stop: bool
    save: bool
    copy: bool
    probe: bool = False
    """This is true if a notice leaves the time to measure the next step."""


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
        probe: Probe,
        look_closely: Callable[..., None],
    ) -> None:
        """Every rank calls `collect` for a save, and writes the result unless that is empty."""
        self._saver, self._ranks, self._node, self._reporter = saver, ranks, node, reporter
        self._collect, self._leave, self._every_seconds = collect, leave, every_seconds
        self._probe, self._look_closely = probe, look_closely
        self._pending = Pending()
        self._noticed_at = math.inf
        self._last_step: int | None = None
        """This is the step of the save that a notice has asked for, once that has been made."""
        self._saved_at = self._copied_at = self._pause_copied_at = time.monotonic()
        self._copy_seconds = self._longest_step = 0.0
        self._step_began = math.inf
        self._idle_until = 0.0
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
        self._is_between_steps, self._idle_until = True, 0
        self._probe.cancel()
        if self._stop_polling:
            self._stop_polling.set()
            self._stop_polling = None
        if self._usual_handler is not None:
            signal.signal(signal.SIGTERM, self._usual_handler)
            self._usual_handler = None

    def is_stopping(self) -> bool:
        return bool(self._ranks.largest(self._stopping)[0])

    def passes_a_step(self) -> bool:
        """Return whether nothing can be due after this step, so that it needs no `decide` or `act`.

        A step leaves the CPU's caches cold, and those two then take a tenth of a millisecond.
        """
        if self._stopping or (at := time.monotonic()) >= self._idle_until:
            return False
        self._step_began = at
        self._probe.note_the_step(self._reporter.step)
        return True

    def decide(
        self, *, can_save: bool, before_a_pause: bool = False, routine_copies: bool = False
    ) -> Decision:
        self._is_between_steps = True
        if self._reporter.wait_if_to_be_evicted():
            self._note_the_notice()
        self._probe.note_the_step(self._reporter.step)
        if self._last_step is not None:  # no step has followed the last save
            self._probe.cancel()
            self._leave_when_written()
        at = time.monotonic()
        due = at >= self._next_save_at()
        self._longest_step = max(self._longest_step, at - self._step_began)
        # The first step, which compiles, is not timed. Nor is a validation, which has its own copy.
        self._step_began = at if self._copy_seconds and not before_a_pause else math.inf
        if before_a_pause:
            copy = at - self._pause_copied_at >= _WORK_PER_COPY_BEFORE_A_PAUSE * self._copy_seconds
            copy = copy or self._pause_copied_at <= self._saved_at
        else:
            copy = routine_copies and at >= self._next_copy_at()
        leads = self._ranks.own == 0
        stop, save, copies, busy, blocked, is_late, self._reporter.seconds = self._ranks.largest(
            self._stopping,
            due and leads,
            copy and leads,
            self._saver.is_busy,
            not can_save,
            self._is_too_late_for_a_probe(),
            self._reporter.seconds,
        )
        # While any rank still writes, a new copy would make all of them wait.
        save, copies = save and not busy, copies and (before_a_pause or not busy)
        if copies and before_a_pause:
            self._pause_copied_at = at
        stop, save, copies = (each and not blocked for each in (stop, save, copies))
        return Decision(bool(stop), bool(save), bool(copies), probe=not is_late)

    def act(self, decision: Decision) -> None:
        """Carry out a decision."""
        self._look_closely(is_the_last=decision.stop)
        if self._probe.is_checking:
            # The stored save is still the newest state, and an unchecked one must not replace it.
            if decision.stop:
                self._leave()
            self._probe.begin_the_check(self._reporter.step)
        elif decision.stop:
            self._make_the_last_save(with_a_probe=decision.probe)
        elif decision.save:
            self.save()
        elif decision.copy:
            self._copy(protocol.checkpoint_name(self._reporter.step))
        else:
            self._holds_the_newest_state = False
        self._reporter.write_if_due()
        self._idle_until = self._next_decision_at()
        self._is_between_steps = False
        if decision.stop:
            self._note_the_notice()  # which may have reached only another rank

    def save(self, *, and_wait: bool = False, name: str | None = None) -> None:
        if and_wait and not self._saver.is_the_last:
            self._look_closely(is_the_last=True)
        self._begin_a_save(name, _PROBE_SECONDS if self._probe.finds_a_loss and not and_wait else 0)
        if and_wait:
            self._probe.cancel()
            self._wait_until_written()
        else:
            self._reporter.write_in_the_background()

    def _begin_a_save(self, name: str | None, probe_seconds: float) -> None:
        self._is_between_steps, began = True, time.monotonic()
        self._copy(name or protocol.checkpoint_name(self._reporter.step))
        self._pending.deadline = began + probe_seconds
        self._saver.write()
        self._saved_at = time.monotonic()

    def _wait_until_written(self) -> None:
        self._reporter.write()
        self._saver.wait()
        # torchrun ends all ranks when one exits, so none may before the file is there.
        self._ranks.largest(0)

    def _make_the_last_save(self, *, with_a_probe: bool) -> None:
        self._saver.wait()
        self._saver.is_the_last = True
        if not with_a_probe:
            self.save(and_wait=True)
            self._leave()
        self._begin_a_save(None, probe_seconds=0)
        self._last_step = self._reporter.step
        self._probe.call_when_read(self._leave_when_written)

    def _leave_when_written(self) -> NoReturn:
        assert self._last_step is not None and self._last_copy
        self._is_between_steps, self._reporter.step = True, self._last_step
        self._wait_until_written()
        if self._ranks.own == 0:
            name, taken = self._last_copy
            self._pending.keep_if_late(self._saver.folder / name, taken)
        self._ranks.largest(0)
        self._leave()

    def _next_decision_at(self) -> float:
        # Several ranks must meet after every step, since any of them may have had a notice.
        if self._ranks.count > 1 or self._holds_the_newest_state or self._probe.is_checking:
            return 0
        return min(self._next_save_at(), self._next_copy_at(), self._reporter.idle_until)

    def _next_save_at(self) -> float:
        if self._every_seconds is not None:
            return self._saved_at + self._every_seconds
        return self._saved_at + best_interval(self._saver.cost_seconds, self._reporter.hints)

    def _next_copy_at(self) -> float:
        rarer = 1 if self._longest_step > _PATIENCE_SECONDS else _RARER_FOR_SHORT_STEPS
        return self._copied_at + rarer * _WORK_PER_ROUTINE_COPY * self._copy_seconds

    def _is_too_late_for_a_probe(self) -> bool:
        return self._probe.seconds_to_a_loss >= min(_PATIENCE_SECONDS, self._seconds_until_stuck())

    def _seconds_until_stuck(self) -> float:
        waited = max(0, time.monotonic() - self._noticed_at)
        return _PATIENCES_UNTIL_STUCK * _PATIENCE_SECONDS - waited

    def _copy(self, name: str) -> None:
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
        self._pending = self._probe.begin_a_reading(self._reporter.step)
        if self._node.is_first_rank:
            protocol.declare("taken", taken)
        # A node with nothing else to write still writes its marker file.
        if state or (self._node.is_one_of_several and self._node.is_first_rank):
            self._saver.stage(state, name, taken, self._pending)
        self._last_copy, self._holds_the_newest_state, self._idle_until = (name, taken), True, 0
        self._copied_at = time.monotonic()
        self._copy_seconds = self._copied_at - started
        self._reporter.stalled_seconds += self._copy_seconds

    def _on_sigterm(self, *_: object) -> None:
        if self._must_leave and not self._is_between_steps:
            self._reporter.write()
            self._leave()
        # Otherwise only a flag is set: in mid-step the model and the optimizer do not agree.
        self._note_the_notice()

    def _note_the_notice(self) -> None:
        if not self._stopping:
            self._stopping, self._noticed_at = True, time.monotonic()
            threading.Thread(target=self._stand_by, daemon=True).start()

    def _stand_by(self) -> None:
        """Write the spare copy if the loop is slow to reach a step, and leave if it is stuck."""
        self._pending.give_up()
        time.sleep(_PATIENCE_SECONDS)
        self._write_the_spare_copy()
        time.sleep(max(0, self._seconds_until_stuck()))
        # If the copy lacks some steps, the loop keeps its chance to reach the next and save them.
        while self._usual_handler is not None and self._holds_the_newest_state:
            self._write_the_spare_copy()
            if not self._is_between_steps and self._is_the_copy_whole():
                self._must_leave = True
                os.kill(os.getpid(), signal.SIGTERM)
                return
            time.sleep(0.1)

    def _write_the_spare_copy(self) -> None:
        # Between steps, this rank may be waiting for a rank on another node that is still in one.
        if self._is_between_steps and not self._node.is_one_of_several:
            return
        copy = self._last_copy
        self._saver.write()
        self._saver.wait()
        if copy and self._node.is_one_of_several:
            nodes.record_as_written(copy[1], self._ranks)

    def _is_the_copy_whole(self) -> bool:
        """Return whether all of the copy has been written.

        No rank may exit before that, since its exit breaks the others' collectives and ends them.
        """
        if not self._last_copy:
            return True
        name, taken = self._last_copy
        if self._node.is_one_of_several:
            return nodes.all_have_written(taken, self._ranks)
        return (self._saver.folder / name).exists()
