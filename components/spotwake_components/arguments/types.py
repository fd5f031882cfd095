"""This module gives the stack's settings as plain typed arguments, in snake_case.

docs/settings.md describes each key. A test keeps these classes in step with the settings' models,
which Pulumi's analyser cannot read. Only a value typed as `Input` may be unknown in a preview.
"""

from collections.abc import Mapping, Sequence
from typing import Required, TypedDict

from pulumi import Input


class HardwareArgs(TypedDict, total=False):
    """These arguments describe the hardware of a VM size that spotwake does not list."""

    vcpus: Required[int]
    memory_gib: Required[int]
    gpus: Required[int]
    gpu: str


class PoolArgs(TypedDict, total=False):
    """These arguments describe one pool of nodes."""

    vm_size: Required[str]
    hardware: HardwareArgs
    priority: str
    max_nodes: int
    surge_nodes: int
    spare_nodes: int
    scale_down_mode: str
    eviction_policy: str
    max_price: float
    price_per_hour: float
    on_demand_per_hour: float
    zones: Sequence[str]
    spread_zones: Sequence[str]
    labels: Mapping[str, str]
    taints: Sequence[str]
    os_sku: str
    os_disk_type: str
    os_disk_size_gb: int


class PersonArgs(TypedDict, total=False):
    """These arguments name a user, group or service principal in Entra ID."""

    id: Required[Input[str]]
    principal_type: Required[str]
    user_principal_name: Input[str]


class QueueArgs(TypedDict, total=False):
    """These arguments describe one queue, and what each of its runs gets."""

    pools: Required[Sequence[str]]
    on_demand_pools: Sequence[str]
    gpus: int
    image: Input[str]
    cpu: float
    memory: str
    disk: str
    max_parallel: int
    lock_seconds: int
    default: bool
    submitters: Sequence[PersonArgs]


class DatasetArgs(TypedDict):
    """These arguments name a Blob container that every run can read."""

    account: Input[str]
    resource_group: Input[str]
    container: Input[str]


class ResourceReferenceArgs(TypedDict):
    """These arguments name an Azure resource that the platform does not create."""

    name: Input[str]
    resource_group: Input[str]


class LimitsArgs(TypedDict, total=False):
    """These arguments bound each owner's GPUs, and each run's time and cost."""

    gpus_per_owner: int
    max_runtime: str
    max_cost: float


class SystemPoolArgs(TypedDict, total=False):
    """These arguments describe the pool for the cluster's own pods."""

    vm_size: str
    nodes: int


class MonthlyBudgetArgs(TypedDict):
    """These arguments give a monthly budget, and the addresses to email about it."""

    monthly: float
    emails: Sequence[Input[str]]


class MaintenanceWindowArgs(TypedDict, total=False):
    """These arguments say when AKS may reimage and upgrade nodes."""

    day_of_week: str
    start_time: str
    utc_offset: str
    duration_hours: int
    interval_weeks: int


class NewClusterArgs(TypedDict, total=False):
    """These arguments configure the cluster that the platform creates."""

    azure_rbac: bool
    admins: Sequence[PersonArgs]
    authorized_ip_ranges: Sequence[Input[str]]
    private_cluster: bool
    encryption_at_host: bool
    tier: str
    kubernetes_version: str
    upgrade_channel: str
    maintenance_window: MaintenanceWindowArgs


class VirtualNetworkArgs(TypedDict, total=False):
    """These arguments describe a new virtual network, or name a subnet of an existing one."""

    address_space: str
    subnet_id: Input[str]
    pod_cidr: str
    service_cidr: str
    dns_resource_group_id: Input[str]


class ImagesArgs(TypedDict, total=False):
    """These arguments name every container image except the queues' own."""

    device_plugin: Input[str]
    shell: Input[str]
    python: Input[str]


class KeyVaultArgs(TypedDict):
    """These arguments name a vault with Azure RBAC, and the secrets that runs may use."""

    name: Input[str]
    resource_group: Input[str]
    secrets: Mapping[str, Input[str]]


class LogAnalyticsArgs(TypedDict, total=False):
    """These arguments name an existing workspace, or describe a new one."""

    workspace_id: Input[str]
    retention_in_days: int
    daily_quota_gb: float


class ResultsArgs(TypedDict, total=False):
    """These arguments configure the storage account, or name one that was kept."""

    redundancy: str
    soft_delete_days: int
    lock: bool
    account: ResourceReferenceArgs


class PlatformArgs(TypedDict, total=False):
    """`PlatformArgs` holds a stack's settings in snake_case. The target is Azure by default."""

    location: Required[Input[str]]
    pools: Required[Mapping[str, PoolArgs]]
    queues: Required[Mapping[str, QueueArgs]]
    target: str
    namespace: str
    existing_cluster: ResourceReferenceArgs
    operators: Sequence[PersonArgs]
    submitters: Sequence[PersonArgs]
    secrets: Mapping[str, Input[str]]
    registry: ResourceReferenceArgs
    allowed_images: Sequence[Input[str]]
    spare_lanes: int
    datasets: Mapping[str, DatasetArgs]
    limits: LimitsArgs
    allow_cpu: bool
    privileged_plugin: bool
    idle_minutes: int
    provision_minutes: int
    system_pool: SystemPoolArgs
    retain_results: bool
    retention_days: float
    webhook: Input[str]
    budget: MonthlyBudgetArgs
    dead_letter_emails: Sequence[Input[str]]
    tags: Mapping[str, Input[str]]
    resource_group: Input[str]
    name_prefix: str
    cluster: NewClusterArgs
    network: VirtualNetworkArgs
    private_endpoints: bool
    isolate_pods: bool
    images: ImagesArgs
    package_index: Input[str]
    key_vault: KeyVaultArgs
    log_analytics: LogAnalyticsArgs
    results: ResultsArgs
