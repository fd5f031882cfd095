"""A connection says where a deployed platform is and what it offers, and never holds a secret."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Any, Self, get_args

from pydantic import BaseModel

from spotwake.errors import SpotwakeError
from spotwake.model.formats import versions
from spotwake.model.lanes.binding import OWN_SIZE, Binding, Lane
from spotwake.model.timers import Timers


class ServiceBusAddress(BaseModel, frozen=True):
    """This says how to reach the Service Bus namespace."""

    host: str
    custom_endpoint: str | None = None
    websockets: bool = False


class ClusterAddress(BaseModel, frozen=True):
    """This says how to find the cluster, and the stack's namespaces in it."""

    resource_manager: str
    id: str
    namespace: str
    plugin_namespace: str
    location: str


Gpus = int | Fraction
"""This counts GPUs. A worker's cores or memory can take the room of a part of one."""


class PoolOffer(BaseModel, frozen=True):
    """A pool offers this hardware, at these prices if the stack states them."""

    vm_size: str
    spot: bool
    gpus: int
    price_per_hour: float | None = None
    on_demand_per_hour: float | None = None
    taints: list[str] = []
    group: str | None = None
    """This is the pool's name in the stack. Its zones and its standby pool have it in common."""
    max_nodes: int = 0
    """The group's runs train on at most this many nodes at once."""
    max_count: int = 0
    """The autoscaler lets this pool have at most this many nodes that are not parked."""
    node_limit: int | None = None
    """If KEDA can start more workers than the group holds, they get only this many of its nodes."""
    is_rationed: bool = False
    """Several queues want more than `max_nodes`, so the controller has their runs take turns."""
    spare_nodes: int = 0
    """The controller keeps this many nodes parked, with the queue's image pulled."""


class Offer(BaseModel, frozen=True):
    """An offer says what a queue gives a run: these pools, and this many GPUs on each node."""

    pools: list[str]
    gpus: int
    on_demand_pools: list[str] | None = None
    workers: int | None = None
    """`pools` can hold at most this many workers at once. A run has one for each of its nodes."""
    on_demand_workers: int | None = None

    def pools_in(self, lane: Lane) -> list[str]:
        return self.pools if lane == "main" else self.on_demand_pools or []

    def workers_in(self, lane: Lane) -> int | None:
        return self.workers if lane == "main" else self.on_demand_workers


class SizeOffer(Offer, frozen=True):
    """A size has pools and GPUs, and the share of a node that each of its workers gets."""

    millicores: int
    memory_mib: int
    disk_mib: int
    slots: dict[Lane, int]
    """KEDA runs at most this many Jobs at once in each lane."""
    gpus_taken: dict[str, Fraction] = {}
    """In these pools, a worker's cores or memory take the room of this many GPUs."""


class QueueOffer(Offer, frozen=True):
    """A queue gives these pools and GPUs to runs that name neither their GPUs nor their image."""

    sizes: dict[str, SizeOffer] = {}
    """The other runs get one of these. A key is a count such as `0`, `T4:2`, or `default`."""
    max_parallel: int | None = None
    is_restricted: bool = False
    """Some of those who can store a run may not submit to this queue."""

    def key_of(self, size: str) -> str | None:
        """Return a size's key in `sizes`, or None. A count such as `2` can match the key `T4:2`."""
        ending = (key for key in self.sizes if key.endswith(f":{size}"))
        return size if size in self.sizes else next(ending, None)

    def size(self, size: str | None) -> SizeOffer | None:
        """Return what a run of this size gets, or None if the queue lacks that size.

        No `size` means the default.
        """
        return self.sizes.get(self.key_of(size or OWN_SIZE) or "")


@dataclass(frozen=True)
class LaneOffer:
    """A lane is one Service Bus queue with its ScaledJob."""

    queue: str
    lane: Lane
    pools: list[str]
    workers: int | None = None
    """The lane can hold at most this many workers at once. It is None if the stack does not say."""
    gpus: int = 1

    @classmethod
    def of(cls, queue: str, lane: Lane, offer: Offer) -> Self:
        return cls(queue, lane, offer.pools_in(lane), offer.workers_in(lane), offer.gpus)


class SpareLanes(BaseModel, frozen=True):
    """The stack has this many Service Bus queues that the controller can bind."""

    count: int = 0
    lock_seconds: int = 60


class StackLimits(BaseModel, frozen=True):
    """These limits bound every owner's GPUs, and every run's seconds and US dollars."""

    gpus_per_owner: int | None = None
    max_runtime: float | None = None
    max_cost: float | None = None


class SettingsAddress(BaseModel, frozen=True):
    """This says which container has the stack's present settings as its metadata."""

    url: str
    id: str | None = None
    """Resource Manager answers for this id even where the account's network is closed."""


def queues_beside(
    queue: str, queues: Mapping[str, QueueOffer], pools: Mapping[str, PoolOffer]
) -> set[str]:
    """Return the other queues that count with this one against a shared pool's `max_nodes`."""
    own = queues[queue].pools if queue in queues else []
    rationed = {pool for pool in own if pool in pools and pools[pool].is_rationed}
    return {name for name, offer in queues.items() if rationed.intersection(offer.pools)} - {queue}


def lane_name(queue: str, lane: Lane) -> str:
    """Return the name of a lane's Service Bus queue and of its ScaledJob."""
    return queue if lane == "main" else f"{queue}-od"


class Connection(BaseModel, frozen=True):
    """A connection has a stack's addresses and its settings.

    Pods are given all of it. The stack's `connection` output has only the addresses, and a client
    reads the rest from the stack as it is now.
    """

    format: int = versions.FORMAT
    service_bus: ServiceBusAddress
    service_bus_id: str
    queues: dict[str, QueueOffer] = {}
    pools: dict[str, PoolOffer] = {}
    """The pools are listed under the names that AKS knows them by."""
    secrets: list[str] = []
    """A request can ask for the secrets of these names."""
    container_url: str
    cluster: ClusterAddress
    prices_url: str | None = None
    timers: Timers = Timers()
    retention_days: float | None = None
    """The controller deletes a run this long after it has ended. With None, it deletes none."""
    dollars_per_gb_written: float | None = None
    """Each GB that is stored and soon replaced costs this much, beside its requests."""
    spare_lanes: SpareLanes = SpareLanes()
    allowed_images: list[str] | None = None
    """A request's image must be in one of these places. With None, it may be anywhere."""
    datasets: dict[str, str] = {}
    """This has the URL of each container that is mounted."""
    settings: SettingsAddress | None = None
    default_queue: str | None = None
    limits: StackLimits = StackLimits()
    base_per_hour: float = 0
    """The stack costs about this many US dollars an hour while its pools have no node."""
    spare_disks_per_hour: float = 0
    """The disks of the pools' spare nodes cost about this many US dollars an hour."""

    def addresses(self) -> dict[str, Any]:
        """Return what a connection file holds."""
        services = {"service_bus", "service_bus_id", "container_url", "cluster", "prices_url"}
        return self.model_dump(include={"format", "settings", *services}, exclude_none=True)

    def group_of(self, pool: str) -> str:
        """Return the stack's name for an AKS pool, or `pool` itself if the stack has none."""
        return (pool in self.pools and self.pools[pool].group) or pool

    @property
    def lanes(self) -> dict[str, LaneOffer]:
        """Return the lanes of all queues, by the lanes' names."""
        return {
            lane_name(name, lane): LaneOffer.of(name, lane, offer)
            for name, offer in self.queues.items()
            for lane in get_args(Lane)
            if lane == "main" or offer.on_demand_pools
        }

    def groups_in(self, queue: str | None, sizes: Sequence[str] = ()) -> set[str]:
        """Return the stack's names for the main pools of these sizes, or else of the queue."""
        found = self.queues.get(queue or "")
        offers: list[Offer | None] = [found.size(size) for size in sizes if found]
        names = (name for offer in offers or [found] if offer for name in offer.pools)
        return set(map(self.group_of, names))

    def bound_lane(self, binding: Binding) -> LaneOffer | None:
        """Return what a bound lane offers, unless the stack no longer has its size."""
        queue = self.queues.get(binding.queue)
        size = queue.size(binding.shape.size) if queue else None
        return LaneOffer.of(binding.queue, binding.lane, size) if size else None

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
