"""This module declares an admission policy that bounds what one service account may do."""

from collections.abc import Mapping, Sequence

import pulumi
from pulumi_kubernetes.admissionregistration import v1 as admission
from pulumi_kubernetes.meta import v1 as meta


def enforce(
    name: str,
    *,
    policy_name: str,
    account: tuple[str, str],
    resource: tuple[str, str],
    operations: Sequence[str],
    rules: Mapping[str, pulumi.Input[str]],
    variables: Mapping[str, str] | None = None,
    options: pulumi.ResourceOptions,
) -> pulumi.Resource:
    """Declare the policy, and return its binding, on which the account's RBAC should depend.

    `account` is a namespace and a name, and `resource` an API version and a plural. Each rule maps
    the message of a refusal to the CEL expression that must hold.
    """
    group, _, version = resource[0].rpartition("/")
    matched = admission.NamedRuleWithOperationsArgs(
        api_groups=[group], api_versions=[version], operations=operations, resources=[resource[1]]
    )
    user = "system:serviceaccount:{}:{}".format(*account)
    metadata = meta.ObjectMetaArgs(name=policy_name)
    policy = admission.ValidatingAdmissionPolicy(
        name,
        metadata=metadata,
        spec=admission.ValidatingAdmissionPolicySpecArgs(
            failure_policy="Fail",
            match_constraints=admission.MatchResourcesArgs(resource_rules=[matched]),
            match_conditions=[
                admission.MatchConditionArgs(
                    name=f"{account[1]}s", expression=f"request.userInfo.username == '{user}'"
                )
            ],
            variables=[
                admission.VariableArgs(name=key, expression=expression)
                for key, expression in (variables or {}).items()
            ]
            or None,
            validations=[
                admission.ValidationArgs(expression=expression, message=message)
                for message, expression in rules.items()
            ],
        ),
        opts=options,
    )
    return admission.ValidatingAdmissionPolicyBinding(
        name,
        metadata=metadata,
        spec=admission.ValidatingAdmissionPolicyBindingSpecArgs(
            policy_name=policy_name, validation_actions=["Deny"]
        ),
        opts=options.merge(pulumi.ResourceOptions(depends_on=[policy])),
    )
