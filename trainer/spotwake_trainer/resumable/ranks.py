"""The ranks are the processes of one `torchrun`, which must save and stop at the same step."""

import atexit
import contextlib
import os
from typing import Any

import torch
import torch.distributed as distributed


class Ranks:
    """Ranks knows this process's rank, and has the collectives by which the ranks agree."""

    def __init__(self) -> None:
        together = distributed.is_available() and distributed.is_initialized()
        self.own = distributed.get_rank() if together else 0
        self.count = distributed.get_world_size() if together else 1
        # The helper has its own process group on the CPU, so that agreeing never waits for a GPU.
        self._group = distributed.new_group(backend="gloo") if self.count > 1 else None
        if self.count > 1:
            atexit.register(self._end_the_group, os.getpid())

    def largest(self, *values: float) -> list[float]:
        if self.count == 1:
            return list(values)
        shared = torch.tensor(values, dtype=torch.float64, device="cpu")
        distributed.all_reduce(shared, distributed.ReduceOp.MAX, self._group)
        return shared.tolist()

    def gather(self, value: Any) -> list[Any]:
        values = [value] * self.count
        if self.count > 1:
            distributed.all_gather_object(values, value, self._group)
        return values

    def _end_the_group(self, owner: int) -> None:
        """Join gloo's threads, which end only with the last reference to their group.

        A thread that frees a collective's tensors while Python shuts down aborts the process.
        """
        if os.getpid() == owner:  # A fork has no such threads to wait for.
            with contextlib.suppress(ValueError):  # The script has destroyed all groups.
                distributed.destroy_process_group(self._group)
            self._group = None
