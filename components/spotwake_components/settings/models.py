"""This module defines the stack's settings. docs/settings.md is generated from these models."""

from collections.abc import Mapping
from typing import Annotated, Self

from pulumi.runtime.rpc import UNKNOWN
from pydantic import Field, SecretStr

from spotwake.azure.vm_sizes import ALL_SIZES, VmSize
from spotwake_components.settings import field_types
from spotwake_components.settings.base import PersonSettings, ResourceReference, SettingsGroup
from spotwake_components.settings.field_types import OneOrMany, one_of
from spotwake_components.settings.hardening import (
    ClusterSettings,
    ImageSettings,
    KeyVaultSettings,
    LogAnalyticsSettings,
    NetworkSettings,
    ResultsSettings,
)

DEFAULT_IMAGE = "pytorch/pytorch:2.13.0-cuda12.6-cudnn9-runtime"
STACK_TAG = "spotwake-stack"
MOST_NODES = 1000


class Hardware(SettingsGroup):
    """These settings describe the hardware of a VM size that spotwake does not list."""

    vcpus: int = Field(ge=2)
    """Virtual CPUs."""
    memory_gib: int = Field(ge=8)
    """Memory in GiB."""
    gpus: int = Field(ge=0, le=16)
    """NVIDIA GPUs."""
    gpu: field_types.Text = ""
    """The card's model, such as `L40S`. Requests name it, and it decides whether MIG is checked."""


class PoolSettings(SettingsGroup):
    """These settings describe one pool of nodes."""

    vm_size: field_types.VmSizeName
    """A listed size, or any other together with `hardware`. One without GPUs serves `gpus: 0`.
    Replaces the pool.
    """
    hardware: Hardware | None = None
    """Describes a size that is not listed."""
    priority: Annotated[str, one_of("Spot", "Regular")] = "Spot"
    """`Spot`, or `Regular` for on-demand. Replaces the pool."""
    max_nodes: int = Field(default=1, ge=1, le=MOST_NODES)
    """Runs train on at most this many nodes at once. The pool grows from zero."""
    surge_nodes: int | None = Field(default=None, ge=0, le=MOST_NODES)
    """Further nodes that may boot while evicted ones still count. By default, `maxNodes` for Spot
    and none otherwise. Set 0 if the quota has no room for them.
    """
    spare_nodes: int = Field(default=0, ge=0, le=MOST_NODES)
    """Nodes to keep parked with the queue's image pulled, so that a replacement only has to boot.
    Each takes quota, and its disk is billed. Adds a standby pool, which is free while empty.
    """
    scale_down_mode: Annotated[str, one_of("Deallocate", "Delete")] = "Deallocate"
    """`Deallocate` parks an idle node with its disk and images. `Delete` removes it."""
    eviction_policy: Annotated[str, one_of("Delete", "Deallocate")] = "Delete"
    """Spot only: `Delete` an evicted VM, or `Deallocate` it, which keeps using quota. Replaces the
    pool.
    """
    max_price: field_types.MaxPrice = -1
    """Spot only: US dollars an hour, or -1 never to be evicted for price. Replaces the pool."""
    price_per_hour: float | None = Field(default=None, ge=0)
    """A node's price in US dollars an hour, for reports and `max_cost`. By default, Azure's retail
    price.
    """
    on_demand_per_hour: float | None = Field(default=None, ge=0)
    """What the node would cost on demand, for reports. By default Azure's retail price."""
    zones: Annotated[list[field_types.Zone], OneOrMany] = []
    """Availability zones. Replaces the pool."""
    spread_zones: Annotated[list[field_types.Zone], OneOrMany] = []
    """In place of `zones`: creates a pool in each of these zones, which may grow to at least
    `maxNodes` and one more, for a replacement. Replaces the pool.
    """
    labels: dict[field_types.LabelKey, field_types.LabelValue] = {"workload": "gpu"}
    """Node labels."""
    taints: Annotated[list[field_types.Taint], OneOrMany] = ["sku=gpu:NoSchedule"]
    """Node taints. The device plugin and the workers tolerate them all."""
    os_sku: Annotated[str, one_of("AzureLinux", "Ubuntu")] = "AzureLinux"
    """`AzureLinux` or `Ubuntu`. Replaces the pool."""
    os_disk_type: Annotated[str, one_of("Managed", "Ephemeral")] = "Managed"
    """`Managed`, or `Ephemeral` with `scaleDownMode: Delete`. Replaces the pool."""
    os_disk_size_gb: int = Field(default=128, ge=30, le=2048)
    """The size of the disk for the image and runs' files. A larger disk is faster, and is billed
    while its node is parked. Replaces the pool.
    """

    @property
    def is_spot(self) -> bool:
        return self.priority == "Spot"

    @property
    def parks_nodes(self) -> bool:
        return "Deallocate" in (self.scale_down_mode, self.eviction_policy)

    @property
    def kept_nodes(self) -> int:
        """Return the pool's `maxNodes` plus its `spareNodes`, which leaves out surge nodes."""
        return self.max_nodes + self.spare_nodes

    @property
    def extra_nodes(self) -> int:
        """Return the spare and surge nodes that the pool should have room for beyond `maxNodes`."""
        surge = self.max_nodes * self.is_spot if self.surge_nodes is None else self.surge_nodes
        return self.spare_nodes + surge

    def by_zone(self, name: str) -> dict[str, Self]:
        """Return the AKS pools for this one, by name: one for each of `spreadZones`, or itself."""
        # The further node lets a replacement boot while an evicted node still counts.
        spread = {"spread_zones": [], "max_nodes": min(self.max_nodes + 1, MOST_NODES)}
        return {
            f"{name[:10]}z{zone}": self.model_copy(update={**spread, "zones": [zone]})
            for zone in self.spread_zones
        } or {name: self}

    def standby(self, name: str) -> dict[str, Self]:
        """Return the standby pool, by name, if this one has spare nodes.

        The autoscaler backs off from a pool in which a spare could not be made, for 5 to 30
        minutes. Runs then get their nodes from the standby pool, which is otherwise empty.
        """
        changes = {
            "spare_nodes": 0,
            "scale_down_mode": "Delete",
            "eviction_policy": "Delete",
            "zones": self.zones or self.spread_zones,
            "spread_zones": [],
        }
        return {f"{name[:10]}sb": self.model_copy(update=changes)} if self.spare_nodes else {}

    def in_aks(self, name: str) -> dict[str, Self]:
        """Return all AKS pools for this one, by name, in the order in which they should grow."""
        return self.by_zone(name) | self.standby(name)

    @property
    def size(self) -> VmSize:
        if self.hardware:
            return VmSize(self.vm_size, **self.hardware.model_dump())
        return ALL_SIZES[self.vm_size]


class QueueSettings(SettingsGroup):
    """These settings describe one queue, and what each of its runs gets."""

    pools: Annotated[list[field_types.Text], OneOrMany] = Field(min_length=1)
    """The pools that may serve the queue, best first."""
    on_demand_pools: Annotated[list[field_types.Text], OneOrMany] = []
    """Regular pools, best first, that serve only runs whose deadline needs them."""
    gpus: int = Field(default=1, ge=1)
    """GPUs for each run that names none, all on one node."""
    image: field_types.Image = DEFAULT_IMAGE
    """Any image with `python3` 3.11 or later, and either pip or the worker's libraries. A request
    can name another.
    """
    cpu: field_types.Cores | None = Field(default=None, ge=0.1)
    """Cores for each run that names no `gpus`. By default, its GPUs' share of the smallest node."""
    memory: field_types.Memory | None = None
    """Memory for each such run, as in `16Gi`. By default, its GPUs' share of the smallest node."""
    disk: field_types.Memory | None = None
    """Disk for each such run's files. By default, its GPUs' share of what the OS disk has left."""
    max_parallel: int | None = Field(default=None, ge=1)
    """The most workers that run at once in `pools`, one for each node of a run. By default, as many
    as fit in the Spot pools there, or in all of them if none is Spot.
    """
    lock_seconds: int = Field(default=60, ge=10, le=300)
    """How long a dead worker keeps its message. A change interrupts runs, which then resume."""
    default: bool = False
    """Requests that name no queue go to this one. A stack's only queue is its default."""
    submitters: Annotated[list[PersonSettings], OneOrMany] | None = None
    """Who may submit to this queue beside the operators. By default, the stack's `submitters`."""

    @property
    def orders(self) -> list[list[str]]:
        """Return the pools of each of the queue's lanes, best first."""
        return list(filter(None, [self.pools, self.on_demand_pools]))


class DatasetSettings(SettingsGroup):
    """These settings name a Blob container that every run can read."""

    account: field_types.AccountName
    """The storage account's name."""
    resource_group: field_types.Name
    """The resource group that holds the account, in the stack's subscription."""
    container: field_types.ContainerName
    """The container's name."""


class LimitSettings(SettingsGroup):
    """These settings guard against mistakes, and not against a submitter who means harm."""

    gpus_per_owner: int | None = Field(default=None, ge=1)
    """The most GPUs that one owner's runs have at once, over all queues."""
    max_runtime: field_types.Duration | None = None
    """Every run's default and highest `max_runtime`, such as `7d`."""
    max_cost: float | None = Field(default=None, gt=0, allow_inf_nan=False)
    """Every run's default and highest `max_cost`, in US dollars."""


class SystemPoolSettings(SettingsGroup):
    """These settings describe the system pool, whose nodes run the cluster's own pods."""

    vm_size: field_types.VmSizeName = "Standard_D4s_v5"
    """The system nodes' size. AKS asks for at least 4 vCPUs, and no B-series size."""
    nodes: int = Field(default=2, ge=1, le=10)
    """The number of system nodes. AKS asks for two, and the autoscaler may add one more."""


class BudgetSettings(SettingsGroup):
    """These settings give a monthly budget, and the addresses to email about it."""

    monthly: float = Field(gt=0)
    """The monthly amount, in the billing currency. A budget only warns: it stops nothing."""
    emails: Annotated[list[field_types.Email], OneOrMany] = Field(min_length=1, max_length=50)
    """The addresses that are emailed at 80% and 100% of the budget, and when the forecast passes
    it.
    """


class Settings(SettingsGroup):
    """`Settings` holds all of a stack's `spotwake:` settings."""

    target: Annotated[str, one_of("azure", "localstack", "sandbox")]
    """`azure`, `localstack` or `sandbox`."""
    location: field_types.Location
    """Set as `azure-native:location`. Replaces all but the storage account. An existing cluster's
    pools stay in its own region.
    """
    pools: dict[field_types.PoolName, PoolSettings] = Field(min_length=1)
    """The pools, by name."""
    queues: dict[field_types.DnsName, QueueSettings] = Field(min_length=1)
    """The queues, by name. Renaming or removing one fails its waiting and running runs."""
    namespace: field_types.Namespace
    """The workers' Kubernetes namespace, which also tells stacks apart. By default, `spotwake-` and
    the stack's name.
    """
    existing_cluster: ResourceReference | None = None
    """An AKS cluster to add to, by its id or its names. Without it, one is created."""
    operators: Annotated[list[PersonSettings], OneOrMany] = []
    """Who may submit, evict and diagnose. By default, whoever first deployed the stack."""
    submitters: Annotated[list[PersonSettings], OneOrMany] = []
    """Who may only submit and follow runs."""
    secrets: dict[field_types.SecretName, SecretStr] = {}
    """Values that a request can ask for by name. They must be Pulumi secrets."""
    registry: ResourceReference | None = None
    """An Azure Container Registry that the nodes may pull from."""
    allowed_images: Annotated[list[field_types.ImagePlace], OneOrMany] | None = None
    """The registries, folders or repositories that a request's `image` may be in. By default any,
    and with `[]` none.
    """
    spare_lanes: int = Field(default=8, ge=0, le=50)
    """How many combinations of a queue, `gpus` and `image` can be in use at once. One with a
    deadline counts twice.
    """
    datasets: dict[field_types.DatasetName, DatasetSettings] = Field(default={}, max_length=20)
    """Containers that are mounted read-only in every run, each at `/data/NAME`."""
    limits: LimitSettings = LimitSettings()
    """[Bounds](operating.md#limits) on each owner's GPUs, and on each run's time and cost."""
    allow_cpu: bool | None = None
    """Train without a GPU. By default only on the emulated targets."""
    privileged_plugin: bool = False
    """Run the device plugin privileged, if it finds no GPU or runs lose one."""
    idle_minutes: int = Field(default=5, ge=1, le=1440)
    """How long an idle node is kept running. Not with `existingCluster`."""
    provision_minutes: int = Field(default=30, ge=1, le=120)
    """A VM that has not joined the cluster within this time is deleted. GPU VMs often need over 10
    minutes.
    """
    system_pool: SystemPoolSettings = SystemPoolSettings()
    """The pool for the cluster's own pods. Changes have no effect once the cluster exists."""
    retain_results: bool = True
    """Keep the storage account on `destroy`. A change counts once `pulumi up` has run."""
    retention_days: field_types.RetentionDays | None = None
    """The controller **deletes each run** this many days after it has ended. By default, never."""
    webhook: SecretStr | None = None
    """A [webhook](operating.md#the-webhook) for runs that end or will be late, as a secret."""
    budget: BudgetSettings | None = None
    """A monthly budget over all that carries this stack's tag, GPU nodes included."""
    dead_letter_emails: Annotated[list[field_types.Email], OneOrMany] = []
    """Who is emailed of an undeliverable message, a controller that is down, or a paused queue."""
    tags: dict[field_types.TagKey, field_types.TagValue] = Field(default={}, max_length=30)
    """Tags for every Azure resource that takes tags, beside `spotwake-stack`."""
    resource_group: field_types.Name | None = None
    """An existing group to deploy into. Replaces all but the storage account."""
    name_prefix: field_types.NamePrefix | None = None
    """A prefix for Azure resources' names. Replaces all but the storage account."""
    cluster: ClusterSettings = ClusterSettings()
    """Sign-in, access and upgrades. Not with `existingCluster`."""
    network: NetworkSettings | None = None
    """A virtual network for the nodes and private endpoints. Replaces the stack's own cluster."""
    private_endpoints: bool | None = None
    """Make Blob Storage and Service Bus reachable only from `network`. Replaces the queues. Setting
    it to `false` opens them again.
    """
    isolate_pods: bool = False
    """Block other pods from reaching workers, and workers from reaching the node's identity.
    Replaces the cluster.
    """
    images: ImageSettings = ImageSettings()
    """The images of spotwake's own pods, to point at a mirror."""
    package_index: field_types.IndexUrl | None = None
    """The index from which workers and requests install Python packages."""
    key_vault: KeyVaultSettings | None = None
    """Secrets that workers read from a Key Vault, and that never pass through Pulumi."""
    log_analytics: LogAnalyticsSettings | None = None
    """Where the audit logs of the cluster, Service Bus and Blob go."""
    results: ResultsSettings = ResultsSettings()
    """How stored runs are protected."""

    @property
    def all_tags(self) -> dict[str, str]:
        return {**self.tags, STACK_TAG: self.namespace}

    @property
    def all_submitters(self) -> list[PersonSettings]:
        """Return the stack's submitters, and those whom only a queue lists."""
        listed = (person for queue in self.queues.values() for person in queue.submitters or [])
        return [*self.submitters, *listed]

    @property
    def default_queue(self) -> str | None:
        marked = (name for name, queue in self.queues.items() if queue.default)
        return next(iter(self.queues) if len(self.queues) == 1 else marked, None)

    def keeps_someone_out(self, queue: QueueSettings) -> bool:
        """Return whether the queue has its own `submitters`, or excludes another queue's."""
        return queue.submitters is not None or any(
            person not in self.submitters for person in self.all_submitters
        )

    def is_unknown(self, *settings: str) -> bool:
        """Return whether one of these settings holds an Output that a preview does not know."""
        return any(UNKNOWN in str(getattr(self, each)) for each in settings)


def each_zone(pools: Mapping[str, PoolSettings]) -> dict[str, PoolSettings]:
    """Return the pools with one for each zone of those that are spread, and no standby pool."""
    return {part: each for name, pool in pools.items() for part, each in pool.by_zone(name).items()}


def each_in_aks(pools: Mapping[str, PoolSettings]) -> dict[str, PoolSettings]:
    """Return the pools as AKS has them: their zones, and their standby pools too."""
    return {part: each for name, pool in pools.items() for part, each in pool.in_aks(name).items()}
