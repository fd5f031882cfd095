"""This module creates an AKS cluster with KEDA and workload identity."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from datetime import UTC, datetime
from functools import cached_property, partial
from typing import Any

import pulumi
from pulumi_azure_native import containerservice as aks
from pulumi_azure_native import managedidentity
from pulumi_kubernetes.core import v1 as core
from pulumi_kubernetes.meta import v1 as meta

from spotwake_components.access.roles import Principal, Role, grant, subscription_of
from spotwake_components.cluster import request, unversioned
from spotwake_components.cluster.base import Aks
from spotwake_components.cluster.maintenance import maintenance_windows
from spotwake_components.cluster.operators import eviction_role
from spotwake_components.cluster.request import ClusterArgs
from spotwake_components.network.virtual_network import Network
from spotwake_components.pools.placement import expander_priorities
from spotwake_components.state.previous import previous_outputs


class Cluster(Aks):
    """`Cluster` is an AKS cluster that the stack creates and owns."""

    def __init__(
        self, name: str, args: ClusterArgs, opts: pulumi.ResourceOptions | None = None
    ) -> None:
        super().__init__("spotwake:index:Cluster", name, None, opts)
        self.name = name
        self.location = args.home.location
        self.encryption_at_host = args.settings.encryption_at_host
        self._args = args
        # Role assignments' names include this name, so a cluster that is being replaced keeps its
        # assignments until it is deleted.
        self._resource_name = request.resource_name(name, args)
        self._unready_allowed = request.unready_allowed(args)
        identity_id, roles = None, list[pulumi.Resource]()
        if args.network:
            self.node_subnet = args.network.subnet_id
            identity_id, roles = self._identity_in(args.network)
        wanted = request.cluster_request(args, identity_id)
        ignored = request.ignored_properties(wanted, args.settings)
        previous, options = previous_outputs(self), pulumi.InvokeOptions(parent=self)
        released_name = args.home.before_the_rename(self._resource_name)
        if unversioned.drop_the_stored_pools(wanted, released_name, previous, options):
            ignored.remove("agentPoolProfiles")
        self.created = cluster = aks.ManagedCluster(
            self._resource_name,
            wanted,
            pulumi.ResourceOptions(parent=self, depends_on=roles, ignore_changes=ignored),
        )
        self._connect(cluster.id, admitted=self._grant_admins(cluster.id))
        # The cluster is looked up, since its own outputs are unknown in the preview of any update,
        # and the role assignments that use them would show as replaced.
        self._found = aks.get_managed_cluster_output(
            self.resource_group, self.cluster_name, options
        )
        self.pools = self._found.apply(lambda found: found.agent_pool_profiles or [])
        self.oidc_issuer = self._found.oidc_issuer_profile.issuer_url
        self._windows = maintenance_windows(self, args.settings)
        self.register_outputs({"id": self.id, "kubeconfig": self.kubeconfig, **unversioned.MARK})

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
        return [priorities, *self._windows]

    def grant_operate(self, operator: Principal, **namespaces: pulumi.Input[str]) -> None:
        grant(f"{self.name}-use", Role.AKS_CLUSTER_USER, operator, self.id, self)
        if self._args.settings.azure_rbac:
            self._operators.grant(operator, namespaces)
        # The node resource group lies outside an existing group, and so beyond its Owner's rights.
        if not self._args.home.is_existing:
            group = self._found.node_resource_group
            scope = pulumi.Output.format(
                "{}/resourceGroups/{}", self.id.apply(subscription_of), group
            )
            grant(f"{self.name}-evict", self._eviction_role, operator, scope, self)

    @cached_property
    def _eviction_role(self) -> Role | pulumi.Output[str]:
        # With local accounts an operator is the cluster's administrator in any case.
        if not self._args.settings.azure_rbac:
            return Role.VIRTUAL_MACHINE_CONTRIBUTOR
        return eviction_role(f"{self.name}-evict", self._args.home, self)

    def _kubelet_identity(self) -> pulumi.Input[str]:
        return self._found.identity_profile["kubeletidentity"].object_id

    def _identity_in(self, network: Network) -> tuple[pulumi.Output[str], list[pulumi.Resource]]:
        """Create the cluster's identity, and return its id and its role assignment on the network.

        The role must be assigned before the cluster is created.
        """
        home = self._args.home
        identity = managedidentity.UserAssignedIdentity(
            home.named(self.name),
            resource_group_name=home.resource_group,
            location=home.location,
            tags=home.tags,
            opts=pulumi.ResourceOptions(parent=self),
        )
        principal = Principal(name="cluster", id=identity.principal_id, type="ServicePrincipal")
        # A private cluster links its DNS zone to the whole network.
        scope = network.id if self._args.settings.private_cluster else network.subnet_id
        role = grant(
            f"{self._resource_name}-join", Role.NETWORK_CONTRIBUTOR, principal, scope, self
        )
        return identity.id, [role]

    def _grant_admins(self, cluster_id: pulumi.Output[str]) -> bool | pulumi.Output[bool]:
        """Grant the admins their role, and return an output that resolves once it takes effect."""
        if not self._args.settings.azure_rbac:
            return True
        role, seconds = Role.AKS_RBAC_CLUSTER_ADMIN, self._args.target.role_seconds
        created = [
            grant(f"{self._resource_name}-admin", role, admin, cluster_id, self).created_on
            for admin in self._args.admins
        ]
        # A preview does not wait, since an unknown kubeconfig would look like another cluster.
        if pulumi.runtime.is_dry_run():
            return True
        waiting: Callable[[list[Any]], Awaitable[bool]] = partial(_until_applied, seconds)
        return pulumi.Output.all(*created).apply(waiting)


async def _until_applied(seconds: float, created: Sequence[str | None]) -> bool:
    """Wait until the oldest role assignment is `seconds` old, and so has reached the cluster.

    The Kubernetes provider does not retry a request that is refused.
    """
    ages = [datetime.now(UTC) - datetime.fromisoformat(time) for time in created if time]
    if ages and (left := min(seconds, seconds - max(ages).total_seconds())) > 0:
        pulumi.log.info(f"Waiting {left:.0f} s for the administrators' role to reach the cluster.")
        await asyncio.sleep(left)
    return True
