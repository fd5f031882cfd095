"""These admission policies bound how the controller may ask for nodes and change them."""

from collections.abc import Sequence
from typing import Any

import pulumi

from spotwake.labels import (
    BAD_GPU_TAINT,
    EVICTION_TAINT,
    NAME_LABEL,
    PLACEHOLDER,
    PLACEHOLDER_COMMAND,
    POOL_LABEL,
    SCALE_UP_DELAY,
    SURPLUS_TAINT,
)
from spotwake_components.controller import pod_rules
from spotwake_components.controller.pod import SERVICE_ACCOUNT
from spotwake_components.pods.admission import enforce
from spotwake_components.pools.gpu_pools import GpuPools
from spotwake_components.workers.rbac import only_taints_change


def bound_the_placeholders(
    name: str,
    pools: GpuPools,
    connection: pulumi.Input[dict[str, Any]],
    queue_images: Sequence[str],
    options: pulumi.ResourceOptions,
) -> pulumi.Resource:
    rules: dict[str, pulumi.Input[str]] = {
        "The controller's only Jobs are placeholders, with one pod for an hour at most": (
            f"object.spec.template.metadata.labels['{NAME_LABEL}'] == '{PLACEHOLDER}' && "
            "object.spec.parallelism == 1 && object.spec.activeDeadlineSeconds <= 3600 && "
            + pod_rules.runs_only(PLACEHOLDER_COMMAND)
        ),
        "A placeholder may have no identity, no volume and no GPU": (
            "!has(variables.pod.serviceAccountName) && !has(variables.pod.volumes) && "
            "!variables.pod.automountServiceAccountToken && "
            "!('nvidia.com/gpu' in variables.container.resources.limits)"
        ),
        "A placeholder's image must be one that a lane may have": pulumi.Output.from_input(
            connection
        ).apply(lambda known: pod_rules.has_an_admitted_image(known, queue_images)),
        "A placeholder must stay on the stack's pools": pod_rules.stays_on(
            sorted(pools.aks_names.values())
        ),
    }
    return enforce(
        f"{name}-placeholders",
        policy_name=f"{pools.namespace_name}-placeholders",
        account=(pools.namespace_name, SERVICE_ACCOUNT),
        resource=("batch/v1", "jobs"),
        operations=["CREATE"],
        rules=rules,
        variables={"pod": "object.spec.template.spec", "container": "variables.pod.containers[0]"},
        options=options,
    )


def bound_the_node_changes(
    name: str, pools: GpuPools, options: pulumi.ResourceOptions
) -> pulumi.Resource:
    pool = f"oldObject.metadata.labels[?'{POOL_LABEL}'].orValue('')"
    rules = {
        "The controller may change only the nodes of the stack's pools": (
            f"{pool} in {sorted(pools.aks_names.values())}"
        ),
        "The controller may only lift spotwake's taints, and mark a node as surplus": (
            f"{only_taints_change([BAD_GPU_TAINT, EVICTION_TAINT, SURPLUS_TAINT])} && "
            "object.spec.?taints.orValue([]).all(t, t in oldObject.spec.?taints.orValue([]) || "
            f"(t.key == '{SURPLUS_TAINT}' && t.effect == 'NoSchedule'))"
        ),
    }
    return enforce(
        f"{name}-taints",
        policy_name=f"{pools.namespace_name}-taints",
        account=(pools.namespace_name, SERVICE_ACCOUNT),
        resource=("v1", "nodes"),
        operations=["UPDATE"],
        rules=rules,
        options=options,
    )


def bound_the_pod_changes(
    name: str, pools: GpuPools, options: pulumi.ResourceOptions
) -> pulumi.Resource:
    parts = ("spec", "metadata.?labels", "metadata.?finalizers", "metadata.?ownerReferences")
    checks = [f"object.{part} == oldObject.{part}" for part in parts]
    checks += [
        f"variables.{one}.all(key, key == '{SCALE_UP_DELAY}' || "
        f"(key in variables.{other} && variables.{other}[key] == variables.{one}[key]))"
        for one, other in (("before", "after"), ("after", "before"))
    ]
    return enforce(
        f"{name}-pods",
        policy_name=f"{pools.namespace_name}-pods",
        account=(pools.namespace_name, SERVICE_ACCOUNT),
        resource=("v1", "pods"),
        operations=["UPDATE"],
        rules={"The controller may change only a pod's scale-up delay": " && ".join(checks)},
        variables={
            "before": "oldObject.metadata.?annotations.orValue({})",
            "after": "object.metadata.?annotations.orValue({})",
        },
        options=options,
    )
