"""This module adds to an AKS cluster that someone else owns, without changing its settings."""

import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import pulumi
from pulumi_azure_native import containerservice

from spotwake_components.access.roles import Principal
from spotwake_components.cluster import blob_driver
from spotwake_components.cluster.base import Aks
from spotwake_components.pools.placement import expander_priorities, shared_pool_name
from spotwake_components.settings.errors import is_not_found, looking_up, refuse
from spotwake_components.state.previous import previous_outputs

_DEFAULT_UNREADY_ALLOWED = 3


@dataclass(frozen=True, kw_only=True)
class ExistingClusterArgs:
    """These arguments say where the cluster is, and which optional features it must have."""

    name: str
    resource_group: str
    network_policy: bool = False
    blob_driver: bool = False
    upsert: bool = True
    """If false, creating a Kubernetes object that already exists fails, and leaves it alone."""


class ExistingCluster(Aks):
    """`ExistingCluster` looks up a cluster and checks its features, but never alters it."""

    def __init__(
        self, name: str, args: ExistingClusterArgs, opts: pulumi.ResourceOptions | None = None
    ) -> None:
        super().__init__("spotwake:index:ExistingCluster", name, None, opts)
        self.name = name
        self._subject = f"The existing cluster {args.name} has"
        self._update = f"az aks update --resource-group '{args.resource_group}' --name {args.name}"
        self._found = self._look_up(args)
        refuse(self._missing_features(args), self._subject)
        self.location = self._found.location
        # AKS refuses a pool without a pod subnet if the others have one.
        self.pools = profiles = self._found.agent_pool_profiles or []
        if system := next((pool for pool in profiles if pool.mode == "System"), None):
            self.node_subnet, self.pod_subnet = system.vnet_subnet_id, system.pod_subnet_id
            self.pod_ip_allocation = system.pod_ip_allocation_mode
        assert self._found.oidc_issuer_profile
        self.oidc_issuer = self._found.oidc_issuer_profile.issuer_url
        self._connect(pulumi.Output.from_input(self._found.id), upsert=args.upsert)
        self.register_outputs({"id": self.id, "kubeconfig": self.kubeconfig})

    def pool_name(self, pool: str, namespace: str) -> str:
        return shared_pool_name(pool, namespace)

    def prepare_autoscaler(
        self, preferences: Sequence[Sequence[str]], parked_nodes: int
    ) -> list[pulumi.Resource]:
        profile = self._found.auto_scaler_profile
        mistakes = []
        allowed = int((profile and profile.ok_total_unready_count) or _DEFAULT_UNREADY_ALLOWED)
        if parked_nodes > allowed:
            mistakes.append(
                f"its autoscaler can stop at more than {allowed} unready nodes, and these pools "
                f"can park {parked_nodes}; use scaleDownMode Delete, or have its owner run "
                f"`{self._update} --cluster-autoscaler-profile "
                f"ok-total-unready-count={parked_nodes + allowed}`"
            )
        if any(len(pools) > 1 for pools in preferences):
            entries = (
                "these entries under `priorities` in the ConfigMap "
                "kube-system/cluster-autoscaler-priority-expander:\n"
                + textwrap.indent(expander_priorities(preferences), " " * 6)
            )
            if profile and (profile.expander or "").startswith("priority"):
                pulumi.log.warn(f"Pools grow in order only if the cluster's owner keeps {entries}")
            else:
                mistakes.append(
                    "its autoscaler would ignore the queues' order of pools, and might choose "
                    "on-demand or a standby pool; give each queue one pool, without spareNodes, "
                    f"or have its owner run `{self._update} "
                    "--cluster-autoscaler-profile expander=priority max-node-provision-time=30m` "
                    f"and put {entries}"
                )
        refuse(mistakes, self._subject)
        return []

    def grant_operate(self, operator: Principal, **namespaces: pulumi.Input[str]) -> None:
        """Grant rights in Kubernetes only.

        Azure roles on the cluster reach beyond this stack, so they stay its owner's to give.
        """
        if not self._found.aad_profile:
            return
        if operator.type == "User" and not operator.user_principal_name:
            pulumi.log.warn(
                f"Kubernetes knows a user of your tenant by name. Give the operator {operator.id} "
                "a userPrincipalName, or list a group."
            )
        self._operators.grant(operator, namespaces)

    def _kubelet_identity(self) -> pulumi.Input[str]:
        kubelet = (self._found.identity_profile or {}).get("kubeletidentity")
        if not kubelet or not kubelet.object_id:
            raise pulumi.RunError(
                "spotwake:registry: the existing cluster has no kubelet identity. Remove the "
                f"setting, and have its owner run `{self._update} --attach-acr REGISTRY`."
            )
        return kubelet.object_id

    def _look_up(self, args: ExistingClusterArgs) -> containerservice.GetManagedClusterResult:
        cluster = f"the cluster {args.name} in {args.resource_group}"
        try:
            with looking_up("existingCluster", cluster):
                return containerservice.get_managed_cluster(
                    args.resource_group, args.name, pulumi.InvokeOptions(parent=self)
                )
        except pulumi.RunError as error:
            parts = previous_outputs(self).get("id", "").lower().split("/")
            was_there = parts[4:5] + parts[-1:] == [args.resource_group.lower(), args.name.lower()]
            if was_there and is_not_found(error):
                raise pulumi.RunError(
                    f"spotwake:existingCluster: {cluster} has been deleted, and this stack's pools "
                    "and runs in flight with it. Name another cluster, or run `pulumi destroy`."
                ) from None
            raise

    def _missing_features(self, args: ExistingClusterArgs) -> Iterator[str]:
        if self._found.power_state and self._found.power_state.code == "Stopped":
            yield f"it is stopped; run `{self._update.replace('update', 'start', 1)}`"
        network = self._found.network_profile
        if args.network_policy and ((network and network.network_policy) or "none") == "none":
            yield (
                "no network policy engine, so isolatePods would do nothing; have its owner run "
                f"`{self._update} --network-dataplane cilium`"
            )
        storage, version = self._found.storage_profile, self._found.kubernetes_version
        if args.blob_driver and not (
            storage and storage.blob_csi_driver and storage.blob_csi_driver.enabled
        ):
            yield (
                f"no Blob driver for `datasets`; have its owner run `{self._update} "
                "--enable-blob-driver`"
            )
        if args.blob_driver and version and version < blob_driver.OLDEST_KUBERNETES:
            yield f"Kubernetes {version}, and {blob_driver.TOO_OLD}; have its owner upgrade it"
        issuer, security = self._found.oidc_issuer_profile, self._found.security_profile
        scaler = self._found.workload_auto_scaler_profile
        if not (issuer and issuer.enabled):
            yield f"no OIDC issuer; have its owner run `{self._update} --enable-oidc-issuer`"
        if not (security and security.workload_identity and security.workload_identity.enabled):
            yield (
                f"no workload identity; have its owner run `{self._update} "
                "--enable-workload-identity`, and then, if KEDA was already on, "
                "`kubectl rollout restart deployment keda-operator --namespace kube-system`"
            )
        if not (scaler and scaler.keda and scaler.keda.enabled):
            yield f"no KEDA add-on; have its owner run `{self._update} --enable-keda`, last of all"
