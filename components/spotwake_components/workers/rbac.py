"""This module grants workers their Kubernetes rights.

The rights are few, because a run's own code gets them too.
"""

from collections.abc import Iterable, Sequence

import pulumi
from pulumi_kubernetes.meta import v1 as meta
from pulumi_kubernetes.rbac import v1 as rbac

from spotwake.labels import BAD_GPU_TAINT, EVICTION_TAINT
from spotwake_components.pods.admission import enforce

_RBAC = "rbac.authorization.k8s.io"
_OWN_TAINTS = {BAD_GPU_TAINT: ["NoSchedule"], EVICTION_TAINT: ["NoSchedule", "PreferNoSchedule"]}
_TAINTS = "spec.?taints.orValue([])"
_UNCHANGED = [
    *(f"metadata.?{key}" for key in ("labels", "annotations", "finalizers", "ownerReferences")),
    *(f"spec.?{key}" for key in ("unschedulable", "providerID", "podCIDR", "podCIDRs")),
    *(f"spec.?{key}" for key in ("configSource", "externalID")),
]


def only_taints_change(keys: Iterable[str]) -> str:
    """Return a CEL expression that holds if a node's update changes nothing but these taints."""
    others = f"{_TAINTS}.filter(t, !(t.key in {list(keys)}))"
    return " && ".join(f"object.{part} == oldObject.{part}" for part in [*_UNCHANGED, others])


def _is_kept_or_set(key: str, effects: Sequence[str]) -> str:
    taints = f"{_TAINTS}.filter(t, t.key == '{key}')"
    return (
        f"(object.{taints} == oldObject.{taints} || "
        f"object.{taints}.map(t, t.effect) in {[[effect] for effect in effects]})"
    )


_RULES = {
    "A worker may change only its own node": (
        "request.userInfo.extra[?'authentication.kubernetes.io/node-name'].orValue([])"
        " == [object.metadata.name]"
    ),
    "A worker may only add spotwake's taints, for a bad GPU and for an eviction": " && ".join(
        [only_taints_change(_OWN_TAINTS), *(_is_kept_or_set(*each) for each in _OWN_TAINTS.items())]
    ),
}
# The controller fails runs and pauses queues for what these events say.
_EVENT_RULES = {
    "A worker may report events only of its own pod": " && ".join(
        f"request.userInfo.extra[?'authentication.kubernetes.io/pod-{field}'].orValue([])"
        f" == [object.involvedObject.{field}]"
        for field in ("name", "uid")
    )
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
    own_events = enforce(
        f"{name}-events",
        policy_name=f"{shared_name}-events",
        account=(namespace_name, account),
        resource=("v1", "events"),
        operations=["CREATE"],
        rules=_EVENT_RULES,
        options=options,
    )
    rbac.RoleBinding(
        name,
        metadata=inside,
        role_ref=rbac.RoleRefArgs(api_group=_RBAC, kind="Role", name=account),
        subjects=subjects,
        opts=after(role, own_events),
    )
    enforced = enforce(
        name,
        policy_name=shared_name,
        account=(namespace_name, account),
        resource=("v1", "nodes"),
        operations=["UPDATE"],
        rules=_RULES,
        options=options,
    )
    nodes = rbac.ClusterRole(
        name,
        metadata=cluster_wide,
        rules=[rbac.PolicyRuleArgs(api_groups=[""], resources=["nodes"], verbs=["get", "patch"])],
        opts=options,
    )
    # RBAC cannot limit which fields are patched, so this binding depends on the admission policy.
    rbac.ClusterRoleBinding(
        name,
        metadata=cluster_wide,
        role_ref=rbac.RoleRefArgs(api_group=_RBAC, kind="ClusterRole", name=shared_name),
        subjects=subjects,
        opts=after(nodes, enforced),
    )
