"""This module declares the relay, a DaemonSet that passes eviction notices to a node's workers."""

from collections.abc import Mapping
from importlib import resources

import pulumi
from pulumi_kubernetes.core import v1 as core
from pulumi_kubernetes.meta import v1 as meta
from pulumi_kubernetes.networking import v1 as networking

from spotwake import pod_environment
from spotwake.labels import NAME_LABEL, NOTICE_RELAY
from spotwake_components.pods.daemon_set import daemon_set
from spotwake_components.pods.security_contexts import restricted_container, restricted_pod
from spotwake_components.pools import placement
from spotwake_components.settings import PoolSettings

_PORT = 18169
_USER = 65532


def notice_relay(
    name: str,
    *,
    namespace: pulumi.Input[str],
    pools: Mapping[str, PoolSettings],
    image: str,
    metadata_url: str,
    options: pulumi.ResourceOptions,
) -> pulumi.Output[str]:
    """Declare the relay, and return the URL that workers poll in place of the metadata service."""
    selector = {NAME_LABEL: NOTICE_RELAY}
    daemon_set(name, NOTICE_RELAY, namespace, _pod(pools, image, metadata_url), options)
    service = core.Service(
        name,
        metadata=meta.ObjectMetaArgs(
            name=NOTICE_RELAY,
            namespace=namespace,
            # A pool at zero has no pod to wait for.
            annotations={"pulumi.com/skipAwait": "true"},
        ),
        spec=core.ServiceSpecArgs(
            selector=selector,
            # Only the relay on a worker's own node hears of that node's eviction.
            internal_traffic_policy="Local",
            ports=[core.ServicePortArgs(port=_PORT)],
        ),
        opts=options,
    )
    # The URL has the Service's IP address, so that a notice does not depend on the cluster's DNS.
    return pulumi.Output.concat(
        "http://", service.spec.cluster_ip, f":{_PORT}/$({pod_environment.NODE})"
    )


def admit_only_workers(
    name: str, namespace: pulumi.Input[str], workers_namespace: str, options: pulumi.ResourceOptions
) -> None:
    """Close the relay's namespace to all traffic but the workers' requests to the relay."""
    workers = meta.LabelSelectorArgs(
        match_labels={"kubernetes.io/metadata.name": workers_namespace}
    )
    networking.NetworkPolicy(
        name,
        metadata=meta.ObjectMetaArgs(name=NOTICE_RELAY, namespace=namespace),
        spec=networking.NetworkPolicySpecArgs(
            pod_selector=meta.LabelSelectorArgs(),
            policy_types=["Ingress"],
            ingress=[
                networking.NetworkPolicyIngressRuleArgs(
                    from_=[networking.NetworkPolicyPeerArgs(namespace_selector=workers)],
                    ports=[networking.NetworkPolicyPortArgs(port=_PORT, protocol="TCP")],
                )
            ],
        ),
        opts=options,
    )


def _pod(pools: Mapping[str, PoolSettings], image: str, metadata_url: str) -> core.PodSpecArgs:
    def from_the_pod(name: str, path: str) -> core.EnvVarArgs:
        field = core.ObjectFieldSelectorArgs(field_path=path)
        return core.EnvVarArgs(name=name, value_from=core.EnvVarSourceArgs(field_ref=field))

    program = resources.files(__package__).joinpath("relay_program.py").read_text()
    listens = core.ProbeArgs(tcp_socket=core.TCPSocketActionArgs(port=_PORT), period_seconds=5)
    container = core.ContainerArgs(
        name="relay",
        image=image,
        command=["python3", "-c", program],
        env=[
            from_the_pod(pod_environment.NODE, "spec.nodeName"),
            from_the_pod("ADDRESS", "status.podIP"),
            core.EnvVarArgs(name="PORT", value=str(_PORT)),
            core.EnvVarArgs(name=pod_environment.METADATA_URL, value=metadata_url),
        ],
        readiness_probe=listens,
        liveness_probe=listens,
        resources=core.ResourceRequirementsArgs(
            requests={"cpu": "10m", "memory": "32Mi"}, limits={"cpu": "500m", "memory": "128Mi"}
        ),
        security_context=restricted_container(),
        termination_message_policy="FallbackToLogsOnError",
    )
    return core.PodSpecArgs(
        affinity=placement.affinity(sorted(pools)),
        tolerations=placement.tolerations(pools.values()),
        priority_class_name="system-node-critical",
        automount_service_account_token=False,
        termination_grace_period_seconds=1,
        security_context=restricted_pod(_USER, owns_volumes=False),
        containers=[container],
    )
