"""A new AKS cluster with KEDA and workload identity."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import pulumi
from pulumi_azure_native import containerservice as aks
from pulumi_kubernetes.core import v1 as core
from pulumi_kubernetes.meta import v1 as meta

from spotwake_components.access.roles import Principal, Role, grant, subscription_of
from spotwake_components.cluster.base import Aks
from spotwake_components.home import Home
from spotwake_components.pools.placement import expander_priorities
from spotwake_components.settings import SystemPoolSettings


@dataclass(frozen=True, kw_only=True)
class ClusterArgs:
    """The system pool, and what the autoscaler's profile depends on."""

    home: Home
    max_gpu_nodes: int = 1
    """The sum of the GPU pools' `maxNodes`."""
    idle_minutes: int = 5
    provision_minutes: int = 10
    system_pool: SystemPoolSettings = field(default_factory=SystemPoolSettings)


class Cluster(Aks):
    """A cluster that the stack creates and owns."""

    def __init__(
        self, name: str, args: ClusterArgs, opts: pulumi.ResourceOptions | None = None
    ) -> None:
        super().__init__("spotwake:index:Cluster", name, None, opts)
        self.name = name
        self.location = args.home.location
        # Parked nodes can count as unready, and too many unready nodes stop the autoscaler.
        # In steps of 100, so that a change to a pool seldom means a change to the cluster.
        self._unready_allowed = ((args.max_gpu_nodes + 3) // 100 + 1) * 100
        cluster = aks.ManagedCluster(
            name,
            resource_group_name=args.home.resource_group,
            location=args.home.location,
            tags=args.home.tags,
            dns_prefix="spotwake",
            enable_rbac=True,
            identity=aks.ManagedClusterIdentityArgs(type=aks.ResourceIdentityType.SYSTEM_ASSIGNED),
            network_profile=aks.ContainerServiceNetworkProfileArgs(
                network_plugin="azure", network_plugin_mode="overlay", load_balancer_sku="standard"
            ),
            agent_pool_profiles=[_system_pool(args)],
            # All at creation: KEDA's operator gets a token only if workload identity came first.
            oidc_issuer_profile=aks.ManagedClusterOIDCIssuerProfileArgs(enabled=True),
            security_profile=aks.ManagedClusterSecurityProfileArgs(
                workload_identity=aks.ManagedClusterSecurityProfileWorkloadIdentityArgs(
                    enabled=True
                )
            ),
            workload_auto_scaler_profile=aks.ManagedClusterWorkloadAutoScalerProfileArgs(
                keda=aks.ManagedClusterWorkloadAutoScalerProfileKedaArgs(enabled=True)
            ),
            auto_scaler_profile=aks.ManagedClusterPropertiesAutoScalerProfileArgs(
                expander="priority",
                max_node_provision_time=f"{args.provision_minutes}m",
                scale_down_unneeded_time=f"{args.idle_minutes}m",
                scale_down_delay_after_add=f"{args.idle_minutes}m",
                ok_total_unready_count=str(self._unready_allowed),
                skip_nodes_with_local_storage="false",
            ),
            # Azure returns every pool in this list, and editing it sets them all scaling.
            opts=pulumi.ResourceOptions(parent=self, ignore_changes=["agentPoolProfiles"]),
        )
        self.oidc_issuer = cluster.oidc_issuer_profile.issuer_url
        self._cluster = cluster
        self._node_group = pulumi.Output.format(
            "{}/resourceGroups/{}", cluster.id.apply(subscription_of), cluster.node_resource_group
        )
        self._connect(cluster.id)

    def pool_name(self, pool: str, namespace: str) -> str:
        return pool

    def prepare_autoscaler(
        self, preferences: Sequence[Sequence[str]], parked_nodes: int
    ) -> list[pulumi.Resource]:
        if parked_nodes > self._unready_allowed:
            raise pulumi.RunError(
                f"The pools can park {parked_nodes} nodes, which would stop the autoscaler. "
                f"Pass max_gpu_nodes={parked_nodes} to the cluster."
            )
        priorities = core.ConfigMap(
            f"{self.name}-priorities",
            metadata=meta.ObjectMetaArgs(
                name="cluster-autoscaler-priority-expander", namespace="kube-system"
            ),
            data={"priorities": expander_priorities(preferences)},
            opts=pulumi.ResourceOptions(parent=self, provider=self.provider),
        )
        return [priorities]

    def grant_operate(self, operator: Principal, **namespaces: pulumi.Input[str]) -> None:
        grant(f"{self.name}-use", Role.AKS_CLUSTER_USER, operator, self.id, self)
        # The narrowest built-in role that covers simulateEviction on a scale set's VM.
        role = Role.VIRTUAL_MACHINE_CONTRIBUTOR
        grant(f"{self.name}-evict", role, operator, self._node_group, self)

    def _kubelet_identity(self) -> pulumi.Input[str]:
        return self._cluster.identity_profile["kubeletidentity"].object_id


def _system_pool(args: ClusterArgs) -> aks.ManagedClusterAgentPoolProfileArgs:
    return aks.ManagedClusterAgentPoolProfileArgs(
        name="system",
        mode="System",
        type="VirtualMachineScaleSets",
        vm_size=args.system_pool.vm_size,
        os_type="Linux",
        os_sku="AzureLinux",
        os_disk_size_gb=64,
        enable_auto_scaling=True,
        count=args.system_pool.nodes,
        min_count=args.system_pool.nodes,
        max_count=args.system_pool.nodes + 1,
        tags=args.home.tags,
    )
