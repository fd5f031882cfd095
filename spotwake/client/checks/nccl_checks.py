"""This module warns of a distributed run on a VM size where NCCL cannot start.

The run is not refused, since its script may use gloo, which works there.
"""

import logging
import re
from collections.abc import Sequence

from spotwake.azure.vm_sizes import VM_SIZES
from spotwake.model.connection import Connection
from spotwake.model.request import Request

log = logging.getLogger(__name__)

_LAUNCHER = re.compile(r"torchrun|torch\.distributed\.(run|launch)|deepspeed|\bddp\b|fsdp", re.I)
# The built-in workloads take gloo by themselves where they must.
_NEEDS_NO_NCCL = re.compile(r"\bgloo\b|spotwake_trainer\.workloads", re.I)
_REMEDY = "Use gloo as its backend, or `gpus` or a queue with a T4, A100 or H100 size."


def check(
    connection: Connection, requests: Sequence[Request], queue: str, pools: Sequence[str]
) -> None:
    """Warn once if a request may use NCCL, and one of the pools has fractional GPUs."""
    sizes = (VM_SIZES.get(connection.pools[pool].vm_size) for pool in pools)
    slices = sorted({size.name for size in sizes if size and size.is_a_slice})
    if slices and any(map(_may_use_nccl, requests)):
        log.warning(
            "NCCL cannot start on %s, whose GPU is a slice of a card. The queue %s runs there, so "
            "a script that uses NCCL will fail once its node has been paid for. %s",
            " or ".join(slices),
            queue,
            _REMEDY,
        )


def _may_use_nccl(request: Request) -> bool:
    if not request.command or _NEEDS_NO_NCCL.search(f"{request.command} {request.env}"):
        return False
    return request.nodes > 1 or bool(_LAUNCHER.search(str(request.command)))
