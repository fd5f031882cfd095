"""This module bounds the ScaledJobs that the controller may create, by an admission policy.

A ScaledJob starts pods, and its triggers act as KEDA's identity. Without the policy, the right to
create one would be the right to run anything in the workers' namespace.
"""

import json
from collections.abc import Sequence
from typing import Any

import pulumi

from spotwake.model.lanes.binding import SPARE_PREFIX, spare_name
from spotwake_components.controller import pod_rules
from spotwake_components.controller.pod import SERVICE_ACCOUNT as CONTROLLER_ACCOUNT
from spotwake_components.pods.admission import enforce
from spotwake_components.pools.gpu_pools import GpuPools
from spotwake_components.queues.service_bus import ServiceBus
from spotwake_components.workers import datasets, workspace
from spotwake_components.workers.pod import COMMAND

_VARIABLES = {
    "name": "(object == null ? oldObject : object).metadata.name",
    "keepsSpec": "object == null || (oldObject != null && object.spec == oldObject.spec)",
    "job": "object.spec.jobTargetRef",
    "pod": "variables.job.template.spec",
    "container": "variables.pod.containers[0]",
}


def bound_the_lanes(
    name: str,
    pools: GpuPools,
    workers: workspace.Workspace,
    bus: ServiceBus,
    connection: pulumi.Input[dict[str, Any]],
    queue_images: Sequence[str],
    options: pulumi.ResourceOptions,
) -> pulumi.Resource:
    known = pulumi.Output.all(
        connection=connection, bus=bus.scaler_metadata, client=workers.worker_client_id
    )

    def from_the_stack(expression: Any) -> pulumi.Output[str]:
        return known.apply(lambda values: expression(**values))

    def volumes(client: str, **_: Any) -> str:
        return _volumes(
            [each.volume(client)["csi"]["volumeAttributes"] for each in workers.datasets]
        )

    of_the_spec: dict[str, pulumi.Input[str]] = {
        "A lane must be one of the stack's spares, and be owned by a queue": from_the_stack(
            lambda connection, **_: _spare(connection)
        ),
        "A lane's pods must run the worker, as the workers' service account": (
            f"variables.pod.serviceAccountName == '{workspace.SERVICE_ACCOUNT}' && "
            + pod_rules.runs_only(COMMAND)
        ),
        "A lane's image must be a queue's, or one that allowedImages admits, by its digest": (
            from_the_stack(
                lambda connection, **_: pod_rules.has_an_admitted_image(connection, queue_images)
            )
        ),
        "A lane's pods may have only the workers' volumes": from_the_stack(volumes),
        "A lane's pods must stay on the stack's pools": pod_rules.stays_on(
            sorted(pools.aks_names.values())
        ),
        "A lane may not start more pods than the stack's pools hold": from_the_stack(
            lambda connection, **_: _replicas(connection)
        ),
        "A lane's one trigger must count its own Service Bus queue": from_the_stack(
            lambda bus, **_: _trigger(bus)
        ),
    }
    rules: dict[str, pulumi.Input[str]] = {
        "The controller may change only the annotations of a queue's own ScaledJob": (
            f"variables.name.startsWith('{SPARE_PREFIX}') || "
            "(request.operation == 'UPDATE' && variables.keepsSpec && "
            + " && ".join(
                f"object.metadata.?{key} == oldObject.metadata.?{key}"
                for key in ("labels", "finalizers", "ownerReferences")
            )
            + ")"
        )
    }
    for message, expression in of_the_spec.items():
        rules[message] = pulumi.Output.concat("variables.keepsSpec || (", expression, ")")
    return enforce(
        f"{name}-lanes",
        policy_name=f"{pools.namespace_name}-lanes",
        account=(pools.namespace_name, CONTROLLER_ACCOUNT),
        resource=("keda.sh/v1alpha1", "scaledjobs"),
        operations=["CREATE", "UPDATE", "DELETE"],
        rules=rules,
        variables=_VARIABLES,
        options=options,
    )


def _spare(connection: dict[str, Any]) -> str:
    spares = [spare_name(each + 1) for each in range(connection["spare_lanes"]["count"])]
    return (
        f"variables.name in {json.dumps(spares)} && object.metadata.?ownerReferences.orValue([])"
        f".exists(o, o.kind == 'ScaledJob' && o.name in {json.dumps(sorted(connection['queues']))})"
    )


def _volumes(of_datasets: list[dict[str, str]]) -> str:
    kinds = [
        "has(v.emptyDir)",
        "has(v.configMap)",
        f"(has(v.secret) && v.secret.secretName == '{workspace.SECRETS}')",
        # A token for another audience could be exchanged for the identity of anyone who trusts it.
        "(has(v.projected) && v.projected.sources.all(s, has(s.configMap) || "
        "(has(s.serviceAccountToken) && !has(s.serviceAccountToken.audience))))",
        f"(has(v.csi) && v.csi.driver == '{datasets.DRIVER}' && !has(v.csi.nodePublishSecretRef)"
        f" && v.csi.volumeAttributes in {json.dumps(of_datasets, sort_keys=True)})",
    ]
    return f"variables.pod.volumes.all(v, {' || '.join(kinds)})"


def _replicas(connection: dict[str, Any]) -> str:
    sizes = (size for queue in connection["queues"].values() for size in queue["sizes"].values())
    most = max(slots for size in sizes for slots in size["slots"].values())
    return (
        f"object.spec.maxReplicaCount <= {most} && object.spec.?minReplicaCount.orValue(0) == 0 && "
        "!has(variables.job.parallelism) && !has(variables.job.completions)"
    )


def _trigger(address: dict[str, str]) -> str:
    fixed = json.dumps({**address, "messageCount": "1"}, sort_keys=True)
    return (
        "size(object.spec.triggers) == 1 && object.spec.triggers.all(t, "
        "t.type == 'azure-servicebus' && t.metadata.queueName == variables.name && "
        f"t.metadata.all(k, k == 'queueName' || (k in {fixed} && t.metadata[k] == {fixed}[k])) && "
        f"t.authenticationRef.name == '{workspace.TRIGGER_AUTHENTICATION}' && "
        "!has(t.authenticationRef.kind))"
    )
