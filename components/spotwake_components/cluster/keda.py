"""This module lets KEDA's operator sign in to Azure, by the two steps in Microsoft's guide."""

import pulumi
from pulumi_kubernetes.apps import v1 as apps
from pulumi_kubernetes.core import v1 as core
from pulumi_kubernetes.meta import v1 as meta

NAMESPACE, OPERATOR = "kube-system", "keda-operator"


def set_operator_identity(
    name: str, client_id: pulumi.Input[str], options: pulumi.ResourceOptions
) -> None:
    """Annotate the operator's service account with `client_id`, and restart the operator."""
    account = core.ServiceAccountPatch(
        name,
        metadata=meta.ObjectMetaPatchArgs(
            name=OPERATOR,
            namespace=NAMESPACE,
            annotations={
                "azure.workload.identity/client-id": client_id,
                # Someone may have followed the guide by hand.
                "pulumi.com/patchForce": "true",
            },
        ),
        opts=options,
    )
    # Any change to the pod template restarts the operator. The annotation holds the client id
    # rather than the time, so the restart happens once.
    pods = meta.ObjectMetaPatchArgs(annotations={"spotwake/restarted-for": client_id})
    apps.DeploymentPatch(
        name,
        metadata=meta.ObjectMetaPatchArgs(name=OPERATOR, namespace=NAMESPACE),
        spec=apps.DeploymentSpecPatchArgs(template=core.PodTemplateSpecPatchArgs(metadata=pods)),
        opts=options.merge(pulumi.ResourceOptions(depends_on=[account])),
    )
