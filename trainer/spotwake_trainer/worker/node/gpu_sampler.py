"""The worker reads its GPUs through a child process, since a broken driver can hang or crash."""

import json
import logging
import os
import subprocess
import sys
import threading
from contextlib import suppress
from typing import NamedTuple

from spotwake_trainer.worker.node.nvml import GpuReading
from spotwake_trainer.worker.process.command import python_environment

log = logging.getLogger(__name__)

_PERIOD_SECONDS = 1.0


class Period(NamedTuple):
    """A period is a stretch of time for which the GPUs were watched, with a reading of each."""

    seconds: float
    gpus: list[GpuReading]


class GpuSampler:
    """The sampler starts the `nvml` program at the first `take`, and never waits for the driver."""

    def __init__(self, gpus: int) -> None:
        # An empty variable hides all GPUs from CUDA, but none from NVML.
        self._gpus = 0 if os.environ.get("CUDA_VISIBLE_DEVICES") == "" else gpus
        self._process: subprocess.Popen[bytes] | None = None
        self._unfinished_line = b""

    def take(self) -> list[Period]:
        """Return the periods since the last call. There are none if NVML is absent or broken."""
        if self._gpus and not self._process:
            self._start()
        if not (self._process and self._process.stdout):
            return []
        text = self._unfinished_line + (self._process.stdout.read() or b"")
        *lines, self._unfinished_line = text.split(b"\n")
        periods = []
        for line in lines:
            with suppress(ValueError, LookupError, TypeError):  # the driver can print too
                found = json.loads(line)
                periods.append(Period(found["seconds"], [GpuReading(*g) for g in found["gpus"]]))
        return periods

    def close(self) -> None:
        if self._process and self._process.stdout:
            self._process.kill()
            self._process.stdout.close()
            # A process that is stuck in a driver does not end, even when it is killed.
            threading.Thread(target=self._process.wait, name="sampler", daemon=True).start()

    def _start(self) -> None:
        program = [sys.executable, "-P", "-m", GpuReading.__module__]
        try:
            self._process = subprocess.Popen(
                [*program, str(self._gpus), str(_PERIOD_SECONDS)],
                env=python_environment(),
                bufsize=0,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
            )
        except OSError as error:
            log.warning("The GPUs' use is not measured in this attempt: %s", error)
            self._gpus = 0
        else:
            assert self._process.stdout
            os.set_blocking(self._process.stdout.fileno(), False)
