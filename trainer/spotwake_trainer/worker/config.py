"""The worker reads its configuration from the pod's environment."""

import json
import os
import re
from dataclasses import dataclass, field
from pathlib import Path

from spotwake import pod_environment
from spotwake.model.connection import Connection, LaneOffer
from spotwake.model.formats import versions
from spotwake.model.lanes.binding import Binding
from spotwake.model.run import Machine

_LOW_GPU_PRICE, _LOW_CPU_NODE_PRICE = 0.5, 0.05


@dataclass(frozen=True, kw_only=True)
class WorkerConfig:
    """These are the stack's settings for this pod."""

    connection: Connection
    queue: str
    """This is the name of the Service Bus queue of the pod's lane."""
    binding: Binding | None = None
    """The controller has bound the pod's lane to this shape, if it is a spare lane."""
    lock_seconds: float
    node: str
    pod: str
    address: str = ""
    """The run's other nodes reach this pod at this address."""
    scratch: Path
    secrets: Path
    shared_memory: Path
    memory_mib: int
    disk_mib: int
    vault_secrets: dict[str, str] = field(default_factory=dict)
    """This has the URL of each secret that is in a Key Vault."""

    @property
    def offer(self) -> LaneOffer:
        bound = self.connection.bound_lane(self.binding) if self.binding else None
        return bound or self.connection.lanes[self.queue]

    @property
    def cores(self) -> int:
        """Return the pod's share of its node's CPU cores."""
        return max(1, int((os.cpu_count() or 1) * (self.machine.share if self.machine else 1)))

    @property
    def dollars_per_hour(self) -> float:
        """Return the pod's share of its pool's stated price, or else a low estimate."""
        machine = self.machine
        stated = machine and self.connection.pools[machine.pool].price_per_hour
        low = _LOW_GPU_PRICE * self.offer.gpus or _LOW_CPU_NODE_PRICE
        return stated * machine.share if machine and stated else low

    @property
    def machine(self) -> Machine | None:
        offer = self.offer
        named = [pool for pool in offer.pools if re.match(f"aks-{pool}-", self.node)] or offer.pools
        if len(named) != 1:
            return None
        pool = self.connection.pools[named[0]]
        share = offer.gpus / pool.gpus if pool.gpus else 1
        return Machine(pool=named[0], vm_size=pool.vm_size, spot=pool.spot, share=share)


def read_config() -> WorkerConfig:
    connection = os.environ[pod_environment.PLATFORM]
    binding = os.environ.get(pod_environment.BINDING)
    return WorkerConfig(
        connection=versions.parse(Connection, connection, pod_environment.PLATFORM),
        queue=os.environ[pod_environment.QUEUE],
        binding=Binding.model_validate_json(binding) if binding else None,
        lock_seconds=float(os.environ[pod_environment.LOCK_SECONDS]),
        node=os.environ[pod_environment.NODE],
        pod=os.environ[pod_environment.POD],
        address=os.environ.get(pod_environment.POD_IP, ""),
        scratch=Path(os.environ[pod_environment.SCRATCH]).resolve(),
        secrets=Path(os.environ[pod_environment.SECRETS_DIR]),
        shared_memory=Path(os.environ[pod_environment.SHARED_MEMORY_DIR]),
        memory_mib=int(os.environ[pod_environment.MEMORY_MIB]),
        disk_mib=int(os.environ[pod_environment.DISK_MIB]),
        vault_secrets=json.loads(os.environ.get(pod_environment.VAULT_SECRETS, "{}")),
    )
