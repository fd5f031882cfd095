"""This module picks the components that the settings ask for, and builds the connection."""

from collections.abc import Sequence
from typing import Any

import pulumi

from spotwake.model.connection import (
    ClusterAddress,
    Connection,
    SettingsAddress,
    SpareLanes,
    StackLimits,
)
from spotwake.model.fields.times import as_seconds
from spotwake_components.access.principals import cluster_admins
from spotwake_components.cluster.base import Aks
from spotwake_components.cluster.existing import ExistingCluster, ExistingClusterArgs
from spotwake_components.cluster.new import Cluster
from spotwake_components.cluster.request import ClusterArgs
from spotwake_components.home.resource_group import Home
from spotwake_components.network.virtual_network import Network, NetworkArgs
from spotwake_components.pools import offers
from spotwake_components.pools.gpu_pools import GpuPools
from spotwake_components.preview import list_prices
from spotwake_components.queues.service_bus import ServiceBus
from spotwake_components.queues.spare_queues import SpareQueues
from spotwake_components.results.run_store import RunStore
from spotwake_components.settings import Settings
from spotwake_components.settings.models import each_zone
from spotwake_components.targets import Target, target_for
from spotwake_components.workers.datasets import Dataset


def network_for(
    name: str, settings: Settings, home: Home, opts: pulumi.ResourceOptions | None = None
) -> Network | None:
    if not settings.network:
        return None
    is_new = not settings.existing_cluster
    args = NetworkArgs(home=home, settings=settings.network, for_a_new_cluster=is_new)
    return Network(name, args, opts)


def cluster_for(
    name: str,
    settings: Settings,
    home: Home,
    network: Network | None,
    opts: pulumi.ResourceOptions | None = None,
    *,
    owns_its_namespace: bool = True,
) -> Aks:
    """Return the stack's cluster.

    Pass `owns_its_namespace=False` while the namespace may be someone else's on an existing
    cluster. The stack would otherwise take it over, and `destroy` would delete all that is in it.
    """
    if existing := settings.existing_cluster:
        found = ExistingClusterArgs(
            name=existing.name,
            resource_group=existing.resource_group,
            network_policy=settings.isolate_pods,
            blob_driver=bool(settings.datasets),
            upsert=owns_its_namespace,
        )
        return ExistingCluster(name, found, opts)
    args = ClusterArgs(
        home=home,
        max_gpu_nodes=sum(pool.kept_nodes for pool in each_zone(settings.pools).values()),
        idle_minutes=settings.idle_minutes,
        provision_minutes=settings.provision_minutes,
        system_pool=settings.system_pool,
        settings=settings.cluster,
        admins=cluster_admins(settings, home),
        network=network,
        network_policy=settings.isolate_pods,
        blob_driver=bool(settings.datasets),
        target=target_for(settings),
    )
    return Cluster(name, args, opts)


def connection(
    settings: Settings,
    target: Target,
    cluster: Aks,
    pools: GpuPools,
    bus: ServiceBus,
    store: RunStore,
    datasets: Sequence[Dataset] = (),
    spares: SpareQueues | None = None,
) -> pulumi.Output[dict[str, Any]]:
    """Return the connection: all that pods and the `spotwake` command know of the platform."""
    limits = settings.limits
    spare_disks = sum(map(list_prices.spare_disks_per_month, settings.pools.values()))
    in_the_vault = settings.key_vault.secrets if settings.key_vault else {}

    def build(outputs: dict[str, Any]) -> dict[str, Any]:
        return Connection(
            service_bus=outputs["bus"],
            service_bus_id=outputs["bus_id"],
            pools=offers.pool_offers(pools, settings.queues.values()),
            queues={
                name: offers.queue_offer(queue, pools, settings.keeps_someone_out(queue))
                for name, queue in settings.queues.items()
            },
            secrets=sorted([*settings.secrets, *in_the_vault]),
            container_url=outputs["container"],
            cluster=ClusterAddress(
                resource_manager=target.resource_manager,
                id=outputs["cluster"],
                namespace=settings.namespace,
                plugin_namespace=pools.namespace_name,
                location=cluster.location,
            ),
            settings=SettingsAddress(url=outputs["settings_url"], id=outputs["settings_id"]),
            default_queue=settings.default_queue,
            limits=StackLimits(
                gpus_per_owner=limits.gpus_per_owner,
                max_runtime=as_seconds(limits.max_runtime) if limits.max_runtime else None,
                max_cost=limits.max_cost,
            ),
            base_per_hour=round(
                list_prices.idle_per_month(settings) / list_prices.HOURS_A_MONTH, 4
            ),
            spare_disks_per_hour=round(spare_disks / list_prices.HOURS_A_MONTH, 4),
            prices_url=target.prices_url,
            timers=target.timers,
            retention_days=settings.retention_days,
            dollars_per_gb_written=outputs["per_gb"] or None,
            spare_lanes=spares.lanes if spares else SpareLanes(),
            allowed_images=settings.allowed_images,
            datasets={each.name: each.url for each in datasets},
        ).model_dump(exclude_none=True)

    known = pulumi.Output.all(
        bus=bus.address,
        bus_id=bus.id,
        container=store.container_url,
        settings_url=store.settings_url,
        settings_id=store.settings_id,
        cluster=cluster.id,
        per_gb=store.dollars_per_gb_written,
    )
    return known.apply(build)
