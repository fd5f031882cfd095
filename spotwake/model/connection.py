"""Where a deployed platform is: endpoints, names and ids, and never a secret."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from pydantic import BaseModel, Field

from spotwake.errors import SpotwakeError
from spotwake.model import versions
from spotwake.model.run import Lane
from spotwake.model.timers import Timers


class ServiceBusAddress(BaseModel, frozen=True):
    """How to reach the Service Bus namespace."""

    host: str
    custom_endpoint: str | None = None
    websockets: bool = False


class ClusterAddress(BaseModel, frozen=True):
    """How to find the cluster, and the stack's namespaces in it."""

    resource_manager: str
    id: str
    namespace: str
    plugin_namespace: str
    location: str


class PoolOffer(BaseModel, frozen=True):
    """A pool's hardware, and its prices if the stack states them."""

    vm_size: str
    spot: bool
    gpus: int
    price_per_hour: float | None = None
    on_demand_per_hour: float | None = None


class QueueOffer(BaseModel, frozen=True):
    """The pools that a queue's runs may go to, and the GPUs that each run gets."""

    pools: list[str]
    gpus: int
    on_demand_pools: list[str] | None = None
    workers: int | None = None
    """The most that `pools` can ever hold at once. A run has one for each of its `nodes`."""
    on_demand_workers: int | None = None


@dataclass(frozen=True)
class LaneOffer:
    """One Service Bus queue with its ScaledJob."""

    queue: str
    lane: Lane
    pools: list[str]
    workers: int | None = None
    """None if the stack does not say."""


def lane_name(queue: str, lane: Lane) -> str:
    """Of the Service Bus queue and its ScaledJob."""
    return queue if lane == "main" else f"{queue}-od"


class Connection(BaseModel, frozen=True):
    """The stack's `connection` output."""

    format: int = 1
    service_bus: ServiceBusAddress
    service_bus_id: str
    queues: dict[str, QueueOffer] = Field(min_length=1)
    pools: dict[str, PoolOffer]
    """By the names that AKS knows them by."""
    secrets: list[str] = []
    """The names that a request can ask for."""
    container_url: str
    cluster: ClusterAddress
    request_fields: list[str] = []
    """Those that the stack's workers know beyond the first release's, and such kinds of input."""
    prices_url: str | None = None
    timers: Timers = Timers()
    retention_days: float | None = None
    """The controller deletes a run this long after it has ended. With None, it deletes none."""

    @property
    def lanes(self) -> dict[str, LaneOffer]:
        """Every queue's, by their names."""
        found = {}
        for name, offer in self.queues.items():
            found[name] = LaneOffer(name, "main", offer.pools, offer.workers)
            if pools := offer.on_demand_pools:
                second = LaneOffer(name, "on-demand", pools, offer.on_demand_workers)
                found[lane_name(name, "on-demand")] = second
        return found

    @classmethod
    def from_file(cls, path: str | Path) -> Self:
        remedy = "Write one with `pulumi stack output connection --json > connection.json`."
        try:
            return versions.parse(cls, Path(path).read_bytes(), f"The connection file {path}")
        except OSError as error:
            raise SpotwakeError(
                f"Cannot read the connection file {path}: {error.strerror}. {remedy}"
            ) from None
        except SpotwakeError as error:
            raise SpotwakeError(f"{error}\n{remedy}") from None
