"""The choices that the stack's settings make between components, and what joins them up."""

from typing import Any

import pulumi

from spotwake.model.connection import ClusterAddress, Connection, PoolOffer, QueueOffer
from spotwake.model.record import FIRST_RELEASE_FIELDS
from spotwake.model.request import Request
from spotwake_components.cluster.base import Aks
from spotwake_components.cluster.existing import ExistingCluster, ExistingClusterArgs
from spotwake_components.cluster.new import Cluster, ClusterArgs
from spotwake_components.home import Home
from spotwake_components.pools.gpu_pools import GpuPools
from spotwake_components.queues.service_bus import ServiceBus
from spotwake_components.run_store import RunStore
from spotwake_components.settings import Settings
from spotwake_components.targets import Target


def cluster_for(name: str, settings: Settings, home: Home) -> Aks:
    if existing := settings.existing_cluster:
        return ExistingCluster(
            name, ExistingClusterArgs(name=existing.name, resource_group=existing.resource_group)
        )
    args = ClusterArgs(
        home=home,
        max_gpu_nodes=sum(pool.max_nodes for pool in settings.pools.values()),
        idle_minutes=settings.idle_minutes,
        provision_minutes=settings.provision_minutes,
        system_pool=settings.system_pool,
    )
    return Cluster(name, args)


def connection(
    settings: Settings,
    target: Target,
    cluster: Aks,
    pools: GpuPools,
    bus: ServiceBus,
    store: RunStore,
) -> pulumi.Output[dict[str, Any]]:
    """All that workers and the `spotwake` command know of the platform."""

    def build(outputs: dict[str, Any]) -> dict[str, Any]:
        return Connection(
            service_bus=outputs["bus"],
            service_bus_id=outputs["bus_id"],
            pools={
                pools.aks_names[name]: PoolOffer(
                    vm_size=pool.vm_size,
                    spot=pool.is_spot,
                    gpus=pool.size.gpus,
                    price_per_hour=pool.price_per_hour,
                    on_demand_per_hour=pool.on_demand_per_hour,
                )
                for name, pool in settings.pools.items()
            },
            queues={
                name: QueueOffer(
                    pools=[pools.aks_names[key] for key in queue.pools], gpus=queue.gpus
                )
                for name, queue in settings.queues.items()
            },
            secrets=sorted(settings.secrets),
            container_url=outputs["container"],
            cluster=ClusterAddress(
                resource_manager=target.resource_manager,
                id=outputs["cluster"],
                namespace=settings.namespace,
                plugin_namespace=pools.namespace_name,
                location=cluster.location,
            ),
            request_fields=sorted(Request.model_fields.keys() - FIRST_RELEASE_FIELDS),
            prices_url=target.prices_url,
        ).model_dump(exclude_none=True)

    known = pulumi.Output.all(
        bus=bus.address, bus_id=bus.id, container=store.container_url, cluster=cluster.id
    )
    return known.apply(build)
