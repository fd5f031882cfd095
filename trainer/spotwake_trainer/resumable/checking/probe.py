"""The probe measures the step after each save, and compares the first step of a resume with that.

It only reads the script's own step, as far as the call of `backward`, so it changes no result.
"""

import math
import os
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

import torch

from spotwake import pod_environment
from spotwake_trainer import protocol
from spotwake_trainer.resumable.checking import reading
from spotwake_trainer.resumable.checking.reading import Pending, Reading
from spotwake_trainer.resumable.data.data_position import digest_of
from spotwake_trainer.resumable.progress import warn
from spotwake_trainer.resumable.ranks import Ranks
from spotwake_trainer.resumable.state.secret_texts import masked

_NO_PROBE = (
    "the save has no probe: no backward pass followed it in time, or it is of an old release"
)
_REMEDY = """\
The checkpoint is kept. {cause}
Mend that, and go on from the checkpoint with `spotwake submit --from RUN`.
To accept such a difference, add `allow_inexact_resume: true` to that request, or off the platform \
set {variable}=1."""
_IN_THE_DATA = (
    "The data must be the same in every attempt, and so must its random draws. Those of a stream "
    "with `persistent_workers` are not."
)
_IN_THE_STATE = (
    "The step depends on something that was not restored, such as a file outside `outputs`, the "
    "time, or a library's own state. A loader is resumed only through `run.batches` or a framework."
)
_waiting: list["Probe"] = []
_patched: list[Any] = []
"""While any probe waits, this has PyTorch's own `backward` and the function in its place."""


class Probe:
    """A Probe takes the readings of one training. Every rank makes one, and uses it alike."""

    def __init__(self, ranks: Ranks, *, writes: bool, leave: Callable[[int], NoReturn]) -> None:
        """`writes` is true on one rank of each node. `leave` exits with the given exit code."""
        self._ranks, self._writes, self._leave = ranks, writes, leave
        self._expected: list[Reading] = []
        self._excuse: str | None = None
        self._suspects = ""
        self._then: Callable[[list[Reading]], None] | None = None
        self._pending = Pending()
        self._batch: int | None = None
        self._step, self._thread = 0, (0, 0)
        self.finds_a_loss = True
        """This is false if the last step that was measured made no backward pass."""
        self._quickest = math.inf
        self._last_step: int | None = None
        self._step_began: float | None = None

    @property
    def seconds_to_a_loss(self) -> float:
        """Return the least time that a step has needed to reach its loss, or 0 before any has."""
        if not self.finds_a_loss:
            return math.inf
        return 0 if self._quickest == math.inf else self._quickest

    @property
    def is_checking(self) -> bool:
        """Return whether a resume is still to be checked, before which nothing may be saved."""
        return bool(self._expected)

    def expect(self, file: Path, *, excuse: str | None = None, suspects: str = "") -> None:
        """Check the next step against this save, unless `excuse` says why it cannot be."""
        readings, self._suspects = [] if excuse else reading.stored_with(file), suspects
        if len(readings) == self._ranks.count:
            self._expected = readings
        else:
            self._tell(protocol.CheckResult(False, excuse or _NO_PROBE))

    def excuse(self, reason: str | None) -> None:
        """Record a known reason why the next step may differ, so that it does not stop the run."""
        self._excuse = self._excuse or reason

    def note_batch(self, batch: object) -> None:
        if self._then and self._batch is None:
            self._batch = digest_of(batch)

    def begin_the_check(self, step: int) -> None:
        self._wait_for_a_loss(step, self._check)

    def begin_a_reading(self, step: int) -> Pending:
        """Measure the next step, for the save that is being made."""
        self.cancel()
        self._pending = Pending()
        self._wait_for_a_loss(step, self._pending.settle)
        return self._pending

    def call_when_read(self, action: Callable[[], None]) -> None:
        """Call `action` inside the step, as soon as the current reading has been taken."""

        def then(readings: list[Reading]) -> None:
            self._pending.settle(readings)
            action()

        self._then = then

    def note_the_step(self, step: int) -> None:
        """End a reading whose step has gone by without a backward pass."""
        if self._then and step != self._step:
            self._read(None)
        # A process's first step is not timed, since it compiles and warms up.
        if self._last_step not in (None, step):
            self._time_the_step()
            self._step_began = time.monotonic()
        self._last_step = step

    def _time_the_step(self) -> None:
        if self._step_began:
            self._quickest = min(self._quickest, time.monotonic() - self._step_began)

    def cancel(self) -> None:
        if self._expected and self._then:
            self._tell(protocol.CheckResult(False, "no step followed the resume"))
            self._expected = []
        self._stop_waiting()
        self._pending.give_up()

    def _wait_for_a_loss(self, step: int, then: Callable[[list[Reading]], None]) -> None:
        self._step, self._then, self._batch, self._thread = step, then, None, _this_thread()
        if self not in _waiting:
            _waiting.append(self)
        if not _patched:
            _patch_backward()

    def _stop_waiting(self) -> None:
        self._then = None
        if self in _waiting:
            _waiting.remove(self)
        if _patched and not _waiting and torch.autograd.backward is _patched[1]:
            torch.autograd.backward = _patched[0]
            _patched.clear()

    def _read(self, loss: torch.Tensor | None) -> None:
        then = self._then
        self._stop_waiting()
        readings = self._ranks.gather(reading.measure(self._batch, loss))
        self.finds_a_loss = all(each.loss is not None for each in readings)
        if self.finds_a_loss:
            self._time_the_step()
        if then:
            then(readings)

    def _check(self, readings: list[Reading]) -> None:
        pairs, self._expected = list(zip(readings, self._expected, strict=True)), []
        excuses = self._ranks.gather(self._excuse)
        differing = [
            (rank, found)
            for rank, (now, was) in enumerate(pairs)
            if (found := now.differences_from(was))
        ]
        if not differing:
            has_a_loss = all(was.loss is not None for _, was in pairs)
            why = None if has_a_loss else "the step after the save made no backward pass"
            self._tell(protocol.CheckResult(has_a_loss, why))
            return
        rank, found = differing[0]
        now, was = pairs[rank]
        if now.hardware and was.hardware and now.hardware != was.hardware:
            excuses.append(f"it runs on {now.hardware}, and the save was made on {was.hardware}")
        where = f" on rank {rank}" if self._ranks.count > 1 else ""
        what = f"step {self._step + 1} is not the one that followed the save{where}: "
        what += " and ".join(found)
        if excuse := next(filter(None, excuses), None):
            self._tell(protocol.CheckResult(False, excuse))
        elif os.environ.get(pod_environment.ALLOW_INEXACT_RESUME, "0") not in ("", "0"):
            self._tell(protocol.CheckResult(False, what))
            if self._ranks.own == 0:
                warn(f"The resume is not exact, as allow_inexact_resume permits: {what}")
        else:
            self._stop(what, is_in_the_data=now.batch != was.batch)

    def _stop(self, what: str, *, is_in_the_data: bool) -> NoReturn:
        cause = _IN_THE_DATA if is_in_the_data else _IN_THE_STATE
        if self._suspects:
            cause += f" Training had changed what cannot be stored: {self._suspects}."
        remedy = _REMEDY.format(cause=cause, variable=pod_environment.ALLOW_INEXACT_RESUME)
        stop_the_run(f"{what}\n{remedy}", self._ranks, writes=self._writes)
        self._leave(os.EX_DATAERR)

    def _tell(self, result: protocol.CheckResult) -> None:
        if self._writes:
            _tell_the_worker(result)


def stop_the_run(reason: str, ranks: Ranks, *, writes: bool) -> None:
    """Have the worker fail the run without a retry. All ranks call this, and then exit."""
    if ranks.own == 0:
        print(f"spotwake stops this training: {reason}", file=sys.stderr, flush=True)
    if writes:
        _tell_the_worker(protocol.CheckResult(False, masked(reason), stops_the_run=True))


def _tell_the_worker(result: protocol.CheckResult) -> None:
    if progress := os.environ.get(pod_environment.PROGRESS_FILE):
        protocol.write_note(protocol.resume_check_beside(Path(progress)), result)


def _patch_backward() -> None:
    """Put a function that reads the loss in the place of the one that every `backward` calls."""
    usual = torch.autograd.backward

    def backward(tensors: Any, *args: Any, **kwargs: Any) -> None:
        loss = tensors[0] if isinstance(tensors, list | tuple) and tensors else tensors
        for probe in list(_waiting):
            if probe._thread == _this_thread() and isinstance(loss, torch.Tensor):
                probe._read(loss)
        usual(tensors, *args, **kwargs)

    # Importing the compiler takes a second, and a script that has not done so compiles nothing.
    disable: Callable[..., Any] = torch.compiler.disable
    ours = disable(backward) if "torch._dynamo" in sys.modules else backward
    _patched[:] = usual, ours
    torch.autograd.backward = ours


def _this_thread() -> tuple[int, int]:
    return os.getpid(), threading.get_ident()
