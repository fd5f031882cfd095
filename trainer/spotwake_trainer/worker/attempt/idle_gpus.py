"""These rules say when idle GPUs stop a run, and when they are only worth a warning."""

import math
from collections.abc import Iterable

from spotwake.durations import duration
from spotwake.model import liveness
from spotwake.model.group import members
from spotwake.model.run import Run
from spotwake_trainer.worker.attempt.stop import Stop
from spotwake_trainer.worker.node.gpu_sampler import Period

# One rank can evaluate or save for a while as the others wait.
_UNUSED_SECONDS = 30 * 60


class IdleGpus:
    """`IdleGpus` counts how long each of one node's GPUs has been idle.

    Only time in which NVML gave a rate counts, so a driver that does not answer stops nothing.
    """

    def __init__(self, node: int, gpus: int, timeout: float) -> None:
        self._node, self._timeout = node, timeout
        self._seconds: list[float | None] = [None] * gpus

    def count(self, periods: Iterable[Period]) -> None:
        for period in periods:
            for number, gpu in enumerate(period.gpus):
                idle = (self._seconds[number] or 0) + period.seconds if gpu.percent == 0 else 0
                self._seconds[number] = None if gpu.percent is None else idle

    @property
    def seconds(self) -> float | None:
        """Return how long all of the node's GPUs have been idle, unless one cannot be read."""
        known = [each for each in self._seconds if each is not None]
        return min(known) if known and len(known) == len(self._seconds) else None

    def stop(self, run: Run) -> Stop | None:
        """Return a stop if no GPU of any node has worked for the request's timeout."""
        nodes = [self.seconds, *self._seconds_of_the_peers(run)]
        if not self._timeout or any((each or 0) < self._timeout for each in nodes):
            return None
        longer = f"{math.ceil(3 * self._timeout / 3600)}h"
        reason = (
            f"stopped after {duration(self._timeout)} in which no GPU did any work. Check that the "
            f"script uses the GPU. If it needs none, submit it with `gpus: 0`, and if it needs one "
            f"only later, with `gpu_idle_timeout: {longer}` or `off`"
        )
        return Stop("budget", reason, "gpu-idle")

    def warning(self, run: Run) -> str | None:
        """Return a warning if one of this node's GPUs has been idle far longer than another."""
        known = [
            each for each in (*self._seconds, *self._seconds_of_the_peers(run)) if each is not None
        ]
        unused = [
            str(number)
            for number, seconds in enumerate(self._seconds)
            if seconds is not None and seconds - min(known) >= _UNUSED_SECONDS
        ]
        if not (self._timeout and unused):
            return None
        # All nodes of a group give the same text, so that the record has it once.
        named = f"GPU{'s' if unused[1:] else ''} {', '.join(unused)}"
        return (
            f"{'Some GPUs' if run.is_gang else named} did no work for {duration(_UNUSED_SECONDS)} "
            "while another did. Start a process for each GPU, as `torchrun --nproc-per-node gpu` "
            f"does, or ask for fewer {'`gpus` or `nodes`' if run.is_gang else '`gpus`'}"
        )

    def _seconds_of_the_peers(self, run: Run) -> list[float | None]:
        """Return the GPU idle seconds that each peer reports, except peers that are done."""
        return [
            liveness.usage_of(run, node).get(liveness.GPU_IDLE_SECONDS)
            for node, turn in enumerate(members.turns_of(run))
            if node != self._node and not turn.is_done
        ]
