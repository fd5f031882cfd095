"""What the pod's environment tells the worker."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from spotwake.model import versions
from spotwake.model.connection import Connection
from spotwake.model.run import Machine


@dataclass(frozen=True, kw_only=True)
class WorkerConfig:
    connection: Connection
    queue: str
    lock_seconds: float
    node: str
    pod: str
    scratch: Path
    secrets: Path
    memory_mib: int
    disk_mib: int

    @property
    def machine(self) -> Machine | None:
        offer = self.connection.queues[self.queue]
        named = [pool for pool in offer.pools if re.match(f"aks-{pool}-", self.node)] or offer.pools
        if len(named) != 1:
            return None
        pool = self.connection.pools[named[0]]
        share = offer.gpus / pool.gpus
        return Machine(pool=named[0], vm_size=pool.vm_size, spot=pool.spot, share=share)


def read_config() -> WorkerConfig:
    connection = os.environ["SPOTWAKE_PLATFORM"]
    return WorkerConfig(
        connection=versions.parse(Connection, connection, "SPOTWAKE_PLATFORM"),
        queue=os.environ["SPOTWAKE_QUEUE"],
        lock_seconds=float(os.environ["SPOTWAKE_LOCK_SECONDS"]),
        node=os.environ["SPOTWAKE_NODE"],
        pod=os.environ["SPOTWAKE_POD"],
        scratch=Path(os.environ["SPOTWAKE_SCRATCH"]).resolve(),
        secrets=Path(os.environ["SPOTWAKE_SECRETS_DIR"]),
        memory_mib=int(os.environ["SPOTWAKE_MEMORY_MIB"]),
        disk_mib=int(os.environ["SPOTWAKE_DISK_MIB"]),
    )
