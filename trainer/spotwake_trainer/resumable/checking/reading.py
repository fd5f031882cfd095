"""A reading is what a probe measures of one step. A save keeps it as its zip file's comment.

The step runs after the state is copied, so the comment is added once the file is written. The save
on a notice does not wait for that, and the worker keeps a late reading in a separate file.
"""

import json
import math
import os
import struct
import threading
import time
import zipfile
from contextlib import suppress
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import Any

import torch

from spotwake import pod_environment
from spotwake_trainer import protocol

_MOST_COMMENT_BYTES = 0xFFFF
# A GPU's kernels may add in any order, mostly in half precision. A CPU's threads may too.
_TOLERANCE_ON_A_GPU, _TOLERANCE_ON_A_CPU = 5e-3, 1e-5


@dataclass(frozen=True)
class Reading:
    """A Reading has one rank's first batch after a save, and the loss of that batch."""

    batch: int | None
    """This is the batch's digest, if the loop has a loader."""
    loss: float | None = None
    tolerance: float = 0
    hardware: str = ""

    def differences_from(self, saved: "Reading") -> list[str]:
        """List the differences from the saved reading. An identical nonzero loss means none."""
        if repr(self.loss) == repr(saved.loss) and self.loss:
            return []  # a batch may hold such things as the time
        found = ["its batch differs"] if self.batch != saved.batch else []
        if self.loss is None or saved.loss is None:
            return found + ["it has no backward pass"] * (saved.loss is not None)
        tolerance = max(self.tolerance, saved.tolerance)
        is_close = math.isclose(self.loss, saved.loss, rel_tol=tolerance, abs_tol=tolerance / 100)
        if not (is_close or (math.isnan(self.loss) and math.isnan(saved.loss))):
            found.append(f"its loss is {self.loss:.7g}, and was {saved.loss:.7g}")
        return found


def measure(batch: int | None, loss: Any) -> Reading:
    if loss is None or (loss.is_cuda and torch.cuda.is_current_stream_capturing()):
        return Reading(batch)
    with torch.no_grad():
        local = loss.to_local() if hasattr(loss, "to_local") else loss
        number = local.detach().real.cpu().double().sum().item()
    if loss.is_cpu:
        tolerance = _TOLERANCE_ON_A_CPU
        hardware = f"{torch.backends.cpu.get_cpu_capability()} x {torch.get_num_threads()}"
    else:
        tolerance = _TOLERANCE_ON_A_GPU
        hardware = torch.cuda.get_device_name(loss.device) if loss.is_cuda else loss.device.type
    return Reading(batch, number, max(tolerance, 2 * torch.finfo(loss.dtype).eps), hardware)


class Pending:
    """Pending passes a step's readings from the loop to the thread that writes the save."""

    def __init__(self) -> None:
        self.deadline = 0.0
        """The writer waits for the readings until this moment of `time.monotonic`."""
        self._readings: list[Reading] = []
        self._is_settled = threading.Event()
        self._is_added = False

    def settle(self, readings: list[Reading]) -> None:
        self._readings = readings
        self._is_settled.set()

    def give_up(self) -> None:
        self._is_settled.set()

    def add_to(self, file: Path) -> None:
        """Wait for the readings, and add any to a file that `torch.save` has written."""
        self._is_settled.wait(max(0, self.deadline - time.monotonic()))
        if comment := self._as_json():
            with file.open("r+b") as archive:
                archive.seek(-2, os.SEEK_END)  # an archive ends with its comment's length
                archive.write(struct.pack("<H", len(comment)) + comment)
            self._is_added = True

    def keep_if_late(self, file: Path, taken: float) -> None:
        """Store readings that missed their save: in the worker's probe file, or else in `file`."""
        if self._is_added:
            return
        if not (note := _note_of_the_workers()):
            self.add_to(file)
            os.utime(file, (taken, taken))
        elif text := self._as_json(taken=taken):
            # A change to the save itself would have the worker store all of it a second time.
            (partial := note.with_suffix(protocol.PARTIAL_SUFFIX)).write_bytes(text)
            partial.replace(note)

    def _as_json(self, **more: float) -> bytes | None:
        readings = self._readings
        text = json.dumps({"probe": list(map(astuple, readings)), **more}).encode()
        shows_something = any((each.batch, each.loss) != (None, None) for each in readings)
        return text if shows_something and len(text) <= _MOST_COMMENT_BYTES else None


def stored_with(file: Path) -> list[Reading]:
    """Return each rank's reading of the step that followed this save, if there are any."""
    with zipfile.ZipFile(file) as archive:
        rows = json.loads(archive.comment or "{}").get("probe", [])
    if not rows and (note := _note_of_the_workers()):
        with suppress(OSError, ValueError):
            late = json.loads(note.read_text())
            rows = late["probe"] if abs(late["taken"] - file.stat().st_mtime) < 0.001 else []
    return [Reading(*row) for row in rows]


def _note_of_the_workers() -> Path | None:
    progress = os.environ.get(pod_environment.PROGRESS_FILE)
    return protocol.probe_beside(Path(progress)) if progress else None
