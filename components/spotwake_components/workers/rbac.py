"""This module grants workers their Kubernetes rights.

The rights are few, because a run's own code gets them too.
"""

import pulumi
from pulumi_kubernetes.admissionregistration import v1 as admission
from pulumi_kubernetes.meta import v1 as meta
from pulumi_kubernetes.rbac import v1 as rbac

from spotwake.labels import BAD_GPU_TAINT

_RBAC = "rbac.authorization.k8s.io"
_UNCHANGED = [
    *(f"metadata.?{key}" for key in ("labels", "annotations", "finalizers", "ownerReferences")),
    *(f"spec.?{key}" for key in ("unschedulable", "providerID", "podCIDR", "podCIDRs")),
    *(f"spec.?{key}" for key in ("configSource", "externalID")),
    f"spec.?taints.orValue([]).filter(t, t.key != '{BAD_GPU_TAINT}')",
]
_RULES = {
    "A worker may change only its own node": (
        "request.userInfo.extra[?'authentication.kubernetes.io/node-name'].orValue([])"
        " == [object.metadata.name]"
    ),
    f"A worker may only add the taint {BAD_GPU_TAINT}:NoSchedule": " && ".join(
        [
            *(f"object.{part} == oldObject.{part}" for part in _UNCHANGED),
            f"object.spec.?taints.orValue([]).filter(t, t.key == '{BAD_GPU_TAINT}')"
            ".map(t, t.effect) == ['NoSchedule']",
        ]
    ),
}


def grant_worker_rights(
    name: str,
    namespace_name: str,
    account: str,
    namespace: pulumi.Resource,
    options: pulumi.ResourceOptions,
) -> None:
    """Let a worker see how an earlier pod ended, report trouble, and taint its own node."""
    subjects = [rbac.SubjectArgs(kind="ServiceAccount", name=account, namespace=namespace_name)]
    inside = meta.ObjectMetaArgs(name=account, namespace=namespace_name)
    shared_name = f"{namespace_name}-{account}"
    cluster_wide = meta.ObjectMetaArgs(name=shared_name)

    def after(*earlier: pulumi.Resource) -> pulumi.ResourceOptions:
        return options.merge(pulumi.ResourceOptions(depends_on=list(earlier)))

    role = rbac.Role(
        name,
        metadata=inside,
        rules=[
            rbac.PolicyRuleArgs(api_groups=[""], resources=["pods"], verbs=["get"]),
            rbac.PolicyRuleArgs(api_groups=[""], resources=["events"], verbs=["create"]),
        ],
        opts=after(namespace),
    )
    rbac.RoleBinding(
        name,
        metadata=inside,
        role_ref=rbac.RoleRefArgs(api_group=_RBAC, kind="Role", name=account),
        subjects=subjects,
        opts=after(role),
    )
    policy = admission.ValidatingAdmissionPolicy(
        name,
        metadata=cluster_wide,
        spec=_only_the_taint(f"system:serviceaccount:{namespace_name}:{account}"),
        opts=options,
    )
    enforced = admission.ValidatingAdmissionPolicyBinding(
        name,
        metadata=cluster_wide,
        spec=admission.ValidatingAdmissionPolicyBindingSpecArgs(
            policy_name=shared_name, validation_actions=["Deny"]
        ),
        opts=after(policy),
    )
    nodes = rbac.ClusterRole(
        name,
        metadata=cluster_wide,
        rules=[rbac.PolicyRuleArgs(api_groups=[""], resources=["nodes"], verbs=["get", "patch"])],
        opts=options,
    )
    # RBAC cannot narrow a patch, so this right exists only while the policy does.
    rbac.ClusterRoleBinding(
        name,
        metadata=cluster_wide,
        role_ref=rbac.RoleRefArgs(api_group=_RBAC, kind="ClusterRole", name=shared_name),
        subjects=subjects,
        opts=after(nodes, enforced),
    )


def _only_the_taint(user: str) -> admission.ValidatingAdmissionPolicySpecArgs:
    updates_of_nodes = admission.NamedRuleWithOperationsArgs(
        api_groups=[""], api_versions=["v1"], operations=["UPDATE"], resources=["nodes"]
    )
    return admission.ValidatingAdmissionPolicySpecArgs(
        failure_policy="Fail",
        match_constraints=admission.MatchResourcesArgs(resource_rules=[updates_of_nodes]),
        match_conditions=[
            admission.MatchConditionArgs(
                name="workers", expression=f"request.userInfo.username == '{user}'"
            )
        ],
        validations=[
            admission.ValidationArgs(expression=expression, message=message)
            for message, expression in _RULES.items()
        ],
    )
