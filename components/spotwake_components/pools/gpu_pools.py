"""This module declares pools that scale from zero, and the device plugin of those with GPUs."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import pulumi
from pulumi_azure_native import containerservice
from pulumi_kubernetes.core import v1 as core
from pulumi_kubernetes.meta import v1 as meta

from spotwake_components.cluster.base import Aks
from spotwake_components.home.resource_group import Home
from spotwake_components.pods.daemon_set import daemon_set
from spotwake_components.pools import placement, sharing, sizing
from spotwake_components.pools.device_plugin import plugin_pod
from spotwake_components.pools.notice_relay import admit_only_workers, notice_relay
from spotwake_components.settings import ImageSettings, PoolSettings, Settings, cross_checks
from spotwake_components.settings.errors import refuse
from spotwake_components.settings.models import each_in_aks
from spotwake_components.state.drift import unset_in
from spotwake_components.state.previous import previous_outputs
from spotwake_components.targets import Target

_NODES_TAG = "spotwake-nodes"
# Azure cannot change these properties. Except for vmSize, the provider would still try to update
# them in place, so they are marked as replacing the pool.
_FIXED_AT_CREATION = [
    "vmSize",
    "scaleSetPriority",
    "scaleSetEvictionPolicy",
    "spotMaxPrice",
    "availabilityZones",
    "osType",
    "osSKU",
    "osDiskType",
    "osDiskSizeGB",
    "maxPods",
    "gpuProfile",
    "enableEncryptionAtHost",
]


@dataclass(frozen=True, kw_only=True)
class GpuPoolsArgs:
    """`GpuPoolsArgs` gives the pools, and the order in which queues prefer them."""

    home: Home
    cluster: Aks
    namespace: str
    """This is the workers' namespace. The device plugin's is this plus `-COMPONENT_NAME`."""
    pools: Mapping[str, PoolSettings]
    preferences: Sequence[Sequence[str]] = ()
    """Each entry lists the pools of one lane of a queue, best first."""
    max_counts: Mapping[str, int] = field(default_factory=dict)
    """These are the autoscaler's limits by pool, which apply per zone and override `maxNodes`."""
    limited: Collection[str] = ()
    """Only the controller keeps the runs in these pools within `maxNodes`."""
    privileged_plugin: bool = False
    target: Target = field(default_factory=Target)
    images: ImageSettings = field(default_factory=ImageSettings)
    relay_notices: bool = False
    """If true, workers cannot reach the metadata service, so even one-GPU nodes get the relay."""

    @classmethod
    def of(cls, settings: Settings, target: Target, home: Home, cluster: Aks) -> Self:
        return cls(
            home=home,
            cluster=cluster,
            namespace=settings.namespace,
            pools=settings.pools,
            preferences=[
                alike
                for _, queue in sorted(settings.queues.items())
                for order in queue.orders
                # No pod can have both a pool with GPUs and one without, so those need no order.
                for has_gpus in (True, False)
                if (alike := [k for k in order if bool(settings.pools[k].size.gpus) == has_gpus])
            ],
            max_counts={name: sizing.max_count(pool) for name, pool in settings.pools.items()},
            limited=[
                name
                for name in settings.pools
                if sizing.node_limit(name, settings.pools, settings.queues.values())
            ],
            privileged_plugin=settings.privileged_plugin,
            target=target,
            images=settings.images,
            relay_notices=settings.isolate_pods,
        )


class GpuPools(pulumi.ComponentResource):
    """`GpuPools` declares the stack's GPU pools, and the device plugin that runs on them."""

    def __init__(
        self, name: str, args: GpuPoolsArgs, opts: pulumi.ResourceOptions | None = None
    ) -> None:
        super().__init__("spotwake:index:GpuPools", name, None, opts)
        refuse(
            line
            for key, pool in args.pools.items()
            for line in cross_checks.pool_mistakes(key, pool)
        )
        self.settings, self.limited = dict(args.pools), frozenset(args.limited)
        self._standbys = {part for key, pool in args.pools.items() for part in pool.standby(key)}
        max_counts = {
            part: args.max_counts.get(key, zone.max_nodes)
            for key, pool in args.pools.items()
            for part, zone in pool.in_aks(key).items()
        }
        args = replace(args, pools=each_in_aks(args.pools), max_counts=max_counts)
        self.namespace_name = f"{args.namespace}-{name}"
        self.aks_names = {key: args.cluster.pool_name(key, args.namespace) for key in args.pools}
        sharing.check_the_neighbours(args.cluster, args.namespace, previous_outputs(self), self)
        autoscaler = args.cluster.prepare_autoscaler(
            [order for pools in args.preferences for order in self._orders(pools)],
            sum(pool.kept_nodes for pool in args.pools.values() if pool.parks_nodes),
        )
        # The plugin is created before the pools, so that it is deleted after them. Its pods on
        # deallocated nodes end only when those nodes are deleted, and would block `destroy`.
        before = [*autoscaler, *self._plugins(name, args)]
        self.notices_url: pulumi.Input[str] | None = None
        """Workers poll this URL for eviction notices, or the metadata service if it is None."""
        # The service answers a VM five times a second, which several workers would use up.
        is_shared = any(pool.size.gpus > 1 for pool in args.pools.values())
        if (args.relay_notices or is_shared) and args.target.metadata_url:
            inside = pulumi.ResourceOptions(parent=self, provider=args.cluster.provider)
            if args.relay_notices:
                admit_only_workers(f"{name}-notices", self.namespace, args.namespace, inside)
            self.notices_url = notice_relay(
                f"{name}-notices",
                namespace=self.namespace,
                pools={self.aks_names[key]: pool for key, pool in args.pools.items()},
                image=args.images.python,
                metadata_url=args.target.metadata_url,
                options=inside,
            )
        for key in sorted(args.pools):
            # One after another: a cluster takes one operation at a time.
            before = [self._pool(f"{name}-{key}", key, args, before)]
        self.register_outputs({"pools": self.aks_names, "namespace": args.namespace})

    def in_aks(self, keys: Iterable[str]) -> dict[str, PoolSettings]:
        """Return the pools in `keys` by their AKS names, each with its zones and its standby."""
        parts = each_in_aks({key: self.settings[key] for key in keys})
        return {self.aks_names[part]: pool for part, pool in parts.items()}

    def _orders(self, keys: Sequence[str]) -> list[list[str]]:
        """Return the orders in which the autoscaler should try a lane's pools, by their AKS names.

        The zones of a single pool get no order among themselves. They need none, and an existing
        cluster might be unable to keep one.
        """
        if len(keys) > 1:
            return [list(self.in_aks(keys))]
        pool = self.settings[keys[0]]
        orders = ([zone, *pool.standby(keys[0])] for zone in pool.by_zone(keys[0]))
        return [[self.aks_names[part] for part in order] for order in orders]

    def _plugins(self, name: str, args: GpuPoolsArgs) -> list[pulumi.Resource]:
        options = pulumi.ResourceOptions(parent=self, provider=args.cluster.provider)
        namespace = core.Namespace(
            name,
            metadata=meta.ObjectMetaArgs(
                name=self.namespace_name,
                labels={"pod-security.kubernetes.io/enforce": "privileged"},
            ),
            # Pools that are deleted with their cluster outlast this namespace, and so do the pods
            # on their nodes. The namespace is therefore left to go with the cluster too.
            opts=options.merge(pulumi.ResourceOptions(deleted_with=args.cluster.created)),
        )
        self.namespace = namespace.metadata.name
        plugins: list[pulumi.Resource] = []
        for plugin, has_mig in (("device-plugin", False), ("device-plugin-mig", True)):
            pools = {
                self.aks_names[key]: pool
                for key, pool in args.pools.items()
                if pool.size.gpus and (pool.size.has_mig and args.target.real_gpus) == has_mig
            }
            if not pools:
                continue
            pod = plugin_pod(
                pools,
                args.images,
                prepare_mig=has_mig,
                privileged=args.privileged_plugin,
                real_gpus=args.target.real_gpus,
            )
            plugins.append(
                daemon_set(f"{name}-{plugin}", f"nvidia-{plugin}", self.namespace, pod, options)
            )
        return plugins

    def _pool(
        self, name: str, key: str, args: GpuPoolsArgs, before: Sequence[pulumi.Resource]
    ) -> pulumi.Resource:
        pool = args.pools[key]
        # A standby pool's nodes take the place of its own pool's, which are counted there.
        counted = 0 if key in self._standbys else min(pool.kept_nodes, args.max_counts[key])
        wanted = containerservice.AgentPoolArgs(
            resource_group_name=args.cluster.resource_group,
            resource_name=args.cluster.cluster_name,
            agent_pool_name=self.aks_names[key],
            # The policy pack counts a pool's GPUs by this tag, since `max_count` can be higher.
            tags={**args.home.tags, _NODES_TAG: str(counted)},
            mode="User",
            # Without the type, and with any upgrade settings, Azure refuses a Spot pool.
            type="VirtualMachineScaleSets",
            vm_size=pool.vm_size,
            gpu_profile=containerservice.GPUProfileArgs(driver="Install")
            if pool.size.gpus
            else None,
            availability_zones=sorted(set(pool.zones)) or None,
            os_type="Linux",
            os_sku=pool.os_sku,
            # If unset, the disk is Ephemeral where the size allows, and then cannot deallocate.
            os_disk_type=pool.os_disk_type,
            os_disk_size_gb=pool.os_disk_size_gb,
            # AKS reserves memory for each pod that a node could hold.
            max_pods=50,
            enable_encryption_at_host=args.cluster.encryption_at_host or None,
            # AKS may turn LocalDNS on by itself, and no network policy can allow traffic to a
            # resolver on the node.
            local_dns_profile=(
                containerservice.LocalDNSProfileArgs(mode="Disabled")
                if args.relay_notices
                else None
            ),
            vnet_subnet_id=args.cluster.node_subnet,
            pod_subnet_id=args.cluster.pod_subnet,
            pod_ip_allocation_mode=args.cluster.pod_ip_allocation,
            scale_set_priority=pool.priority if pool.is_spot else None,
            scale_set_eviction_policy=pool.eviction_policy if pool.is_spot else None,
            spot_max_price=pool.max_price if pool.is_spot else None,
            enable_auto_scaling=True,
            count=0,
            min_count=0,
            max_count=args.max_counts[key],
            scale_down_mode=pool.scale_down_mode,
            node_labels=placement.node_labels(self.aks_names[key], pool),
            node_taints=placement.node_taints(pool),
        )
        options = pulumi.ResourceOptions(
            parent=self,
            depends_on=before,
            # The autoscaler owns the count, but Azure refuses an update without one.
            ignore_changes=["count", *unset_in(wanted, ours=_FIXED_AT_CREATION)],
            replace_on_changes=_FIXED_AT_CREATION,
            delete_before_replace=True,
            # A stopped cluster can be deleted, but refuses to delete a pool.
            deleted_with=args.cluster.created,
        )
        # Given as one object, the cluster's name would collide with the SDK's own first argument.
        inputs = dict(vars(wanted))
        inputs["resource_name_"] = inputs.pop("resource_name")
        return containerservice.AgentPool(name, options, **inputs)
