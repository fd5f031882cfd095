"""This module grants operators their rights in an Entra cluster and its node resource group."""

import uuid
from collections.abc import Mapping

import pulumi
from pulumi_azure_native import authorization
from pulumi_kubernetes.meta import v1 as meta
from pulumi_kubernetes.rbac import v1 as rbac

from spotwake.cluster import autoscaler_status
from spotwake_components.access.roles import Principal, subscription_of
from spotwake_components.home.resource_group import Home

_RBAC = "rbac.authorization.k8s.io"
_VM = "Microsoft.Compute/virtualMachineScaleSets/virtualMachines"
_READ = ["get", "list", "watch"]
_CLUSTER_RULES = [
    rbac.PolicyRuleArgs(api_groups=[""], resources=["nodes"], verbs=_READ),
    rbac.PolicyRuleArgs(api_groups=["resource.k8s.io"], resources=["resourceslices"], verbs=_READ),
    rbac.PolicyRuleArgs(
        api_groups=[""],
        resources=["configmaps"],
        resource_names=[autoscaler_status.CONFIG_MAP],
        verbs=_READ,
    ),
]
_NAMESPACE_RULES = [
    rbac.PolicyRuleArgs(api_groups=[""], resources=["pods", "pods/log", "events"], verbs=_READ),
    rbac.PolicyRuleArgs(api_groups=["batch"], resources=["jobs"], verbs=_READ),
    rbac.PolicyRuleArgs(api_groups=["apps"], resources=["daemonsets"], verbs=_READ),
    # Patching is how `pause` works.
    rbac.PolicyRuleArgs(api_groups=["keda.sh"], resources=["scaledjobs"], verbs=[*_READ, "patch"]),
]


class KubernetesOperators:
    """This class grants the Kubernetes roles that `doctor`, `pause` and `evict` need.

    They apply alongside Azure RBAC, whose own roles cannot single out one kind of custom resource.
    """

    def __init__(self, name: str, options: pulumi.ResourceOptions, *, is_shared: bool) -> None:
        """Prepare the roles, which are declared on the first `grant`.

        Every object has a fixed name, by which `up` can take it over after the cluster was
        unreachable. With `is_shared`, cluster-scoped objects' names begin with the stack's
        namespace.
        """
        self._is_shared = is_shared
        self._name = name
        self._options = options
        self._roles: list[pulumi.Output[str]] = []

    def grant(self, operator: Principal, namespaces: Mapping[str, pulumi.Input[str]]) -> None:
        own = next(iter(namespaces.values()))
        prefix = pulumi.Output.concat(own, "-") if self._is_shared else ""
        self._roles = self._roles or self._declare_roles(prefix)
        viewer, operator_role = self._roles
        kind = pulumi.Output.from_input(operator.type).apply(
            lambda principal_type: "Group" if principal_type == "Group" else "User"
        )
        # Groups, service principals and guests go by their object id, and other users by name.
        subjects = [rbac.SubjectArgs(api_group=_RBAC, kind=kind, name=operator.id)]
        if name := operator.user_principal_name:
            subjects.append(rbac.SubjectArgs(api_group=_RBAC, kind="User", name=name))
        binding = f"spotwake-{operator.name}"
        rbac.ClusterRoleBinding(
            f"{self._name}-{binding}",
            metadata=meta.ObjectMetaArgs(name=pulumi.Output.concat(prefix, binding)),
            role_ref=rbac.RoleRefArgs(api_group=_RBAC, kind="ClusterRole", name=viewer),
            subjects=subjects,
            opts=self._options,
        )
        for purpose, namespace in namespaces.items():
            rbac.RoleBinding(
                f"{self._name}-{purpose}-{operator.name}",
                metadata=meta.ObjectMetaArgs(name=binding, namespace=namespace),
                role_ref=rbac.RoleRefArgs(api_group=_RBAC, kind="ClusterRole", name=operator_role),
                subjects=subjects,
                opts=self._options,
            )

    def _declare_roles(self, prefix: pulumi.Input[str]) -> list[pulumi.Output[str]]:
        return [
            rbac.ClusterRole(
                f"{self._name}-{role}",
                metadata=meta.ObjectMetaArgs(name=pulumi.Output.concat(prefix, role)),
                rules=rules,
                opts=self._options,
            ).metadata.name
            for role, rules in (
                ("spotwake-viewer", _CLUSTER_RULES),
                ("spotwake-operator", _NAMESPACE_RULES),
            )
        ]


def eviction_role(name: str, home: Home, parent: pulumi.Resource) -> pulumi.Output[str]:
    """Define a role that evicts VMs, and return its GUID.

    The narrowest built-in one, Virtual Machine Contributor, can also run commands as root on them.
    """
    subscription = home.id.apply(subscription_of)
    guid = home.id.apply(lambda group: str(uuid.uuid5(uuid.NAMESPACE_URL, group.lower())))
    actions = ("read", "instanceView/read", "simulateEviction/action", "delete")
    return authorization.RoleDefinition(
        name,
        scope=subscription,
        role_definition_id=guid,
        # The name must be unique in the tenant.
        role_name=pulumi.Output.concat("spotwake eviction for ", home.resource_group),
        description="See, evict and delete the VMs of a scale set.",
        assignable_scopes=[subscription],
        permissions=[authorization.PermissionArgs(actions=[f"{_VM}/{each}" for each in actions])],
        opts=pulumi.ResourceOptions(parent=parent),
    ).name
