"""This module defines what other components need of a cluster, whether new or existing."""

import base64
from abc import ABC, abstractmethod
from collections.abc import Sequence

import pulumi
import pulumi_kubernetes as kubernetes
import yaml
from pulumi_azure_native import containerregistry, containerservice

from spotwake_components.access.roles import Principal, Role, grant
from spotwake_components.cluster.operators import KubernetesOperators
from spotwake_components.settings import ResourceReference
from spotwake_components.settings.errors import looking_up

Pools = Sequence[containerservice.outputs.ManagedClusterAgentPoolProfileResponse]


class Aks(pulumi.ComponentResource, ABC):
    """`Aks` is an AKS cluster, with the Kubernetes provider that reaches it."""

    name: str
    id: pulumi.Output[str]
    cluster_name: pulumi.Output[str]
    resource_group: pulumi.Output[str]
    location: str
    oidc_issuer: pulumi.Input[str]
    kubeconfig: pulumi.Output[str]
    provider: kubernetes.Provider
    pools: Pools | pulumi.Output[Pools]
    """These are all of the cluster's pools. They are an Output if the stack owns the cluster."""
    created: pulumi.Resource | None = None
    """This is the cluster's resource if the stack owns it, for its contents' `deleted_with`."""
    encryption_at_host: bool = False
    node_subnet: pulumi.Input[str] | None = None
    pod_subnet: str | None = None
    pod_ip_allocation: str | None = None

    @abstractmethod
    def pool_name(self, pool: str, namespace: str) -> str:
        """Return the name under which AKS knows one of the stack's pools."""

    @abstractmethod
    def prepare_autoscaler(
        self, preferences: Sequence[Sequence[str]], parked_nodes: int
    ) -> list[pulumi.Resource]:
        """Configure the autoscaler for the queues' pool orders and for parked nodes.

        Return the resources that the pools must wait for. Raise `pulumi.RunError` if the autoscaler
        does not fit and cannot be changed. A parked node is one that is deallocated instead of
        deleted.
        """

    @abstractmethod
    def grant_operate(self, operator: Principal, **namespaces: pulumi.Input[str]) -> None:
        """Let someone look at nodes and these namespaces, pause queues and simulate evictions."""

    def grant_pull(self, registry: ResourceReference) -> pulumi.Resource:
        with looking_up("registry", f"the registry {registry.name} in {registry.resource_group}"):
            found = containerregistry.get_registry(
                registry.name, registry.resource_group, pulumi.InvokeOptions(parent=self)
            )
        kubelet = Principal(name="kubelet", id=self._kubelet_identity(), type="ServicePrincipal")
        # A registry honours only one of these two roles, depending on its permission mode. The SDK
        # does not report the mode, so both are granted.
        grant(f"{self.name}-read", Role.ACR_REPOSITORY_READER, kubelet, found.id, self)
        return grant(f"{self.name}-pull", Role.ACR_PULL, kubelet, found.id, self)

    @abstractmethod
    def _kubelet_identity(self) -> pulumi.Input[str]:
        """Return the object id of the identity with which nodes pull images."""

    def _connect(
        self,
        cluster_id: pulumi.Output[str],
        *,
        admitted: pulumi.Input[bool] = True,
        upsert: bool = True,
    ) -> None:
        """Create the Kubernetes provider. Nothing uses it until `admitted` has resolved.

        With `upsert`, the provider takes over an object that already exists, instead of failing.
        """
        self.id = cluster_id
        # Both names are derived from the id, which is unknown until the cluster exists. A preview
        # therefore does not ask Azure for the credentials of a missing cluster.
        self.resource_group = cluster_id.apply(lambda path: path.split("/")[4])
        self.cluster_name = cluster_id.apply(lambda path: path.split("/")[-1])
        credentials = containerservice.list_managed_cluster_user_credentials_output(
            resource_group_name=self.resource_group,
            resource_name=self.cluster_name,
            opts=pulumi.InvokeOptions(parent=self),
        )
        self.kubeconfig = pulumi.Output.secret(
            credentials.kubeconfigs[0].value.apply(_with_cli_login)
        )
        self.provider = kubernetes.Provider(
            self.name,
            kubeconfig=pulumi.Output.all(self.kubeconfig, admitted).apply(lambda both: both[0]),
            # A refresh would fail on a cluster that is stopped or gone, and with it `destroy`. The
            # objects are dropped from the state instead, and the next `up` takes over those that
            # are there, also where another field manager has written them.
            delete_unreachable=True,
            upsert_existing_objects=upsert,
            enable_patch_force=True,
            # Without this, a new kubeconfig looks like a new cluster, and everything is replaced.
            cluster_identifier=cluster_id.apply(str.lower),
            enable_config_map_mutable=True,
            enable_secret_mutable=True,
            opts=pulumi.ResourceOptions(parent=self),
        )
        options = pulumi.ResourceOptions(parent=self, provider=self.provider)
        self._operators = KubernetesOperators(self.name, options, is_shared=not self.created)


def _with_cli_login(encoded: str) -> str:
    """Decode a kubeconfig, and make it sign in through the Azure CLI.

    On an Entra cluster AKS hands out a device-code sign-in, which Pulumi cannot answer.
    """
    kubeconfig = yaml.safe_load(base64.b64decode(encoded))
    for user in kubeconfig["users"]:
        if plugin := user["user"].get("exec"):
            server_id = plugin["args"][plugin["args"].index("--server-id") + 1]
            plugin["args"] = ["get-token", "--login", "azurecli", "--server-id", server_id]
    return yaml.safe_dump(kubeconfig)
