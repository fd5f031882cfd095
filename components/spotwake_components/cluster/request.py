"""This module builds the request that Azure gets when the stack creates a cluster."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from ipaddress import IPv4Network

import pulumi
from pulumi_azure_native import containerservice as aks

from spotwake_components.access.roles import Principal
from spotwake_components.home.resource_group import Home
from spotwake_components.network.virtual_network import Network
from spotwake_components.settings import ClusterSettings, SystemPoolSettings
from spotwake_components.state.drift import unset_in
from spotwake_components.targets import Target

# A new cluster begins at this version unless the stack names one. The system pool's version cannot
# be left to Azure: a refresh adds the GPU pools to the cluster's list with theirs, and AKS refuses
# a list in which only some pools have a version.
_FIRST_VERSION = "1.36"


@dataclass(frozen=True, kw_only=True)
class ClusterArgs:
    """`ClusterArgs` configures a new cluster's system pool, autoscaler, network and access."""

    home: Home
    max_gpu_nodes: int = 1
    """This is the sum of the GPU pools' `maxNodes` and `spareNodes`."""
    idle_minutes: int = 5
    provision_minutes: int = 30
    system_pool: SystemPoolSettings = field(default_factory=SystemPoolSettings)
    settings: ClusterSettings = field(default_factory=ClusterSettings)
    admins: Sequence[Principal] = ()
    """With Azure RBAC, these must include whoever runs the program."""
    network: Network | None = None
    network_policy: bool = False
    blob_driver: bool = False
    target: Target = field(default_factory=Target)


def resource_name(name: str, args: ClusterArgs) -> str:
    """Return a Pulumi name that changes with every setting that Azure fixes at creation.

    A new name makes Pulumi replace the cluster. Otherwise the provider would try most of these
    changes in place, or miss them, since the system pool's and the network's properties are
    ignored.
    """
    network, settings = args.network and args.network.settings, args.settings
    fixed = [
        network and (network.subnet_id or network.address_space or "").lower(),
        network and f"{network.pod_cidr} {network.service_cidr}",
        args.network_policy,
        settings.private_cluster,
        settings.encryption_at_host,
    ]
    suffix = f"-{hashlib.sha256(repr(fixed).encode()).hexdigest()[:4]}" if any(fixed) else ""
    return args.home.named(name + suffix)


def unready_allowed(args: ClusterArgs) -> int:
    """Return how many unready nodes the autoscaler must tolerate.

    Deallocated nodes can count as unready, and too many unready nodes stop the autoscaler.
    """
    # The count is rounded up to hundreds, so that resizing a pool seldom updates the cluster.
    return ((args.max_gpu_nodes + 3) // 100 + 1) * 100


def cluster_request(
    args: ClusterArgs, identity_id: pulumi.Input[str] | None
) -> aks.ManagedClusterArgs:
    settings = args.settings
    kind = aks.ResourceIdentityType
    request = aks.ManagedClusterArgs(
        resource_group_name=args.home.resource_group,
        location=args.home.location,
        tags=args.home.tags,
        dns_prefix="spotwake",
        enable_rbac=True,
        kubernetes_version=settings.kubernetes_version or _FIRST_VERSION,
        identity=aks.ManagedClusterIdentityArgs(
            type=kind.SYSTEM_ASSIGNED if identity_id is None else kind.USER_ASSIGNED,
            user_assigned_identities=None if identity_id is None else [identity_id],
        ),
        network_profile=_network_profile(args),
        agent_pool_profiles=[_system_pool(args)],
        # These three are enabled at creation, since KEDA's operator gets a token only if workload
        # identity was enabled before KEDA.
        oidc_issuer_profile=aks.ManagedClusterOIDCIssuerProfileArgs(enabled=True),
        security_profile=aks.ManagedClusterSecurityProfileArgs(
            workload_identity=aks.ManagedClusterSecurityProfileWorkloadIdentityArgs(enabled=True)
        ),
        workload_auto_scaler_profile=aks.ManagedClusterWorkloadAutoScalerProfileArgs(
            keda=aks.ManagedClusterWorkloadAutoScalerProfileKedaArgs(enabled=True)
        ),
        auto_scaler_profile=aks.ManagedClusterPropertiesAutoScalerProfileArgs(
            expander="priority",
            max_node_provision_time=f"{args.provision_minutes}m",
            scale_down_unneeded_time=f"{args.idle_minutes}m",
            scale_down_delay_after_add=f"{args.idle_minutes}m",
            ok_total_unready_count=str(unready_allowed(args)),
            skip_nodes_with_local_storage="false",
        ),
    )
    if args.blob_driver:
        request.storage_profile = aks.ManagedClusterStorageProfileArgs(
            blob_csi_driver=aks.ManagedClusterStorageProfileBlobCSIDriverArgs(enabled=True)
        )
    if settings.tier:
        request.sku = aks.ManagedClusterSKUArgs(name="Base", tier=settings.tier)
    if settings.upgrade_channel:
        request.auto_upgrade_profile = aks.ManagedClusterAutoUpgradeProfileArgs(
            upgrade_channel=settings.upgrade_channel, node_os_upgrade_channel="NodeImage"
        )
    if settings.azure_rbac:
        request.aad_profile = aks.ManagedClusterAADProfileArgs(managed=True, enable_azure_rbac=True)
        request.disable_local_accounts = True
    if settings.private_cluster or settings.authorized_ip_ranges is not None:
        request.api_server_access_profile = aks.ManagedClusterAPIServerAccessProfileArgs(
            enable_private_cluster=settings.private_cluster or None,
            authorized_ip_ranges=settings.authorized_ip_ranges,
            # `az aks command invoke` would bypass both restrictions.
            disable_run_command=bool(settings.private_cluster or settings.authorized_ip_ranges),
        )
    return request


def ignored_properties(request: aks.ManagedClusterArgs, settings: ClusterSettings) -> list[str]:
    """Return the cluster's `ignore_changes`: what others may set, such as Defender and add-ons."""
    shared = ["securityProfile", "workloadAutoScalerProfile", "autoScalerProfile"]
    shared += ["aadProfile", "apiServerAccessProfile", "storageProfile"]
    return [
        # Azure returns every pool in this list, and editing it sets them all scaling.
        "agentPoolProfiles",
        # AKS can change these in place, and the provider would replace the cluster to undo that.
        *("networkProfile", "identity"),
        *([] if settings.kubernetes_version else ["kubernetesVersion"]),
        *unset_in(request, within=shared, ours=["resourceName"]),
    ]


def _network_profile(args: ClusterArgs) -> aks.ContainerServiceNetworkProfileArgs:
    profile = aks.ContainerServiceNetworkProfileArgs(
        network_plugin="azure", network_plugin_mode="overlay", load_balancer_sku="standard"
    )
    if args.network_policy:
        profile.network_dataplane = profile.network_policy = "cilium"
    if args.network:
        # AKS's default for services, 10.0.0.0/16, is also the commonest range for a network.
        ranges = args.network.settings
        profile.pod_cidr, profile.service_cidr = ranges.pod_cidr, ranges.service_cidr
        profile.dns_service_ip = str(IPv4Network(ranges.service_cidr)[10])
    return profile


def _system_pool(args: ClusterArgs) -> aks.ManagedClusterAgentPoolProfileArgs:
    return aks.ManagedClusterAgentPoolProfileArgs(
        name="system",
        mode="System",
        type="VirtualMachineScaleSets",
        orchestrator_version=args.settings.kubernetes_version or _FIRST_VERSION,
        vm_size=args.system_pool.vm_size,
        os_type="Linux",
        os_sku="AzureLinux",
        os_disk_size_gb=64,
        max_pods=110,
        vnet_subnet_id=args.network.subnet_id if args.network else None,
        enable_encryption_at_host=args.settings.encryption_at_host or None,
        enable_auto_scaling=True,
        count=args.system_pool.nodes,
        min_count=args.system_pool.nodes,
        max_count=args.system_pool.nodes + 1,
        tags=args.home.tags,
    )
