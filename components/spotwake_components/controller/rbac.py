"""This module grants the controller its Kubernetes rights.

The controller can create only the spare lanes' ScaledJobs and placeholders, and can read no Secret.
"""

import pulumi
from pulumi_kubernetes.meta import v1 as meta
from pulumi_kubernetes.rbac import v1 as rbac

from spotwake.cluster import autoscaler_status
from spotwake_components.controller.pod import SERVICE_ACCOUNT

_RBAC = "rbac.authorization.k8s.io"
_WORKER_NAMESPACE_RULES = [
    ("batch", "jobs", ["list", "create", "delete"]),
    ("", "pods", ["list", "patch", "delete"]),
    ("", "events", ["list"]),
    ("keda.sh", "scaledjobs", ["list", "patch", "create", "delete"]),
]
_NODE_LEASE_RULES = [("coordination.k8s.io", "leases", ["list"])]


def grant_controller_rights(
    name: str,
    own_namespace: str,
    workers_namespace: pulumi.Input[str],
    options: pulumi.ResourceOptions,
) -> list[pulumi.Resource]:
    subject = rbac.SubjectArgs(kind="ServiceAccount", name=SERVICE_ACCOUNT, namespace=own_namespace)
    # The name includes the stack's namespace, since stacks on one cluster share kube-node-lease.
    role_name = f"{own_namespace}-{SERVICE_ACCOUNT}"
    bindings: list[pulumi.Resource] = []
    for purpose, namespace, rules in (
        ("workers", workers_namespace, _WORKER_NAMESPACE_RULES),
        ("nodes", "kube-node-lease", _NODE_LEASE_RULES),
    ):
        metadata = meta.ObjectMetaArgs(name=role_name, namespace=namespace)
        role = rbac.Role(
            f"{name}-{purpose}",
            metadata=metadata,
            rules=[
                rbac.PolicyRuleArgs(api_groups=[group], resources=[kind], verbs=verbs)
                for group, kind, verbs in rules
            ],
            opts=options,
        )
        binding = rbac.RoleBinding(
            f"{name}-{purpose}",
            metadata=metadata,
            role_ref=rbac.RoleRefArgs(api_group=_RBAC, kind="Role", name=role_name),
            subjects=[subject],
            opts=options.merge(pulumi.ResourceOptions(depends_on=[role])),
        )
        bindings.append(binding)
    # The controller reads nodes' resources and images, and sets and lifts spotwake's taints.
    metadata = meta.ObjectMetaArgs(name=role_name)
    nodes = rbac.PolicyRuleArgs(
        api_groups=[""], resources=["nodes"], verbs=["get", "list", "patch"]
    )
    backoffs = rbac.PolicyRuleArgs(
        api_groups=[""],
        resources=["configmaps"],
        resource_names=[autoscaler_status.CONFIG_MAP],
        verbs=["get"],
    )
    cluster_role = rbac.ClusterRole(name, metadata=metadata, rules=[nodes, backoffs], opts=options)
    return [
        *bindings,
        rbac.ClusterRoleBinding(
            name,
            metadata=metadata,
            role_ref=rbac.RoleRefArgs(api_group=_RBAC, kind="ClusterRole", name=role_name),
            subjects=[subject],
            opts=options.merge(pulumi.ResourceOptions(depends_on=[cluster_role])),
        ),
    ]
