"""This module declares the network policy that isolates the workers' pods."""

import pulumi
from pulumi_kubernetes.meta import v1 as meta
from pulumi_kubernetes.networking import v1 as networking

from spotwake.labels import NAME_LABEL, WORKER

# Azure's host agent at this address hands a VM its extensions' settings. Pods do not need it for
# DNS, since they resolve names through the cluster's own.
_AZURE_HOST_AGENT = "168.63.129.16"


def isolate(
    name: str, namespace: pulumi.Input[str], metadata_address: str, options: pulumi.ResourceOptions
) -> None:
    """Allow ingress only from other workers, and egress to all but two of Azure's addresses.

    Those two, the metadata service and the host agent, trust any request from a VM. The ingress
    rule cannot be narrower, since a pod has no run until it takes a message, and NCCL and gloo
    listen on any port.
    """
    # Without a namespace selector, this means the pods of the policy's own namespace.
    workers = networking.NetworkPolicyPeerArgs(
        pod_selector=meta.LabelSelectorArgs(match_labels={NAME_LABEL: WORKER})
    )
    closed = [f"{address}/32" for address in (metadata_address, _AZURE_HOST_AGENT)]
    destinations = [
        networking.NetworkPolicyPeerArgs(
            ip_block=networking.IPBlockArgs(cidr="0.0.0.0/0", except_=closed)
        ),
        # For Cilium a range never includes pods, such as the DNS servers and the notice relay.
        networking.NetworkPolicyPeerArgs(namespace_selector=meta.LabelSelectorArgs()),
    ]
    networking.NetworkPolicy(
        name,
        metadata=meta.ObjectMetaArgs(name="workers", namespace=namespace),
        spec=networking.NetworkPolicySpecArgs(
            pod_selector=meta.LabelSelectorArgs(),
            policy_types=["Ingress", "Egress"],
            ingress=[networking.NetworkPolicyIngressRuleArgs(from_=[workers])],
            egress=[networking.NetworkPolicyEgressRuleArgs(to=destinations)],
        ),
        opts=options,
    )
