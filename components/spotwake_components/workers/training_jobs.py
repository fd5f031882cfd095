"""This module declares the KEDA ScaledJob that starts a worker for each message in a queue."""

from dataclasses import dataclass, field
from typing import Any

import pulumi
from pulumi_kubernetes.apiextensions import CustomResource
from pulumi_kubernetes.meta import v1 as meta

from spotwake import pod_environment
from spotwake.model.connection import lane_name
from spotwake.model.lanes.binding import OWN_SIZE, Lane
from spotwake_components.pools import offers, sizing
from spotwake_components.pools.gpu_pools import GpuPools
from spotwake_components.queues.request_queue import RequestQueue, RequestQueueArgs
from spotwake_components.settings import QueueSettings, cross_checks
from spotwake_components.settings.errors import refuse
from spotwake_components.targets import Target
from spotwake_components.workers.pod import worker_pod
from spotwake_components.workers.workspace import TRIGGER_AUTHENTICATION, Workspace


@dataclass(frozen=True, kw_only=True)
class TrainingJobsArgs:
    """`TrainingJobsArgs` names the queue to watch, and everything that its workers use."""

    settings: QueueSettings
    queue: RequestQueue
    pools: GpuPools
    workspace: Workspace
    connection: pulumi.Input[dict[str, Any]]
    target: Target = field(default_factory=Target)


class TrainingJobs(pulumi.ComponentResource):
    """`TrainingJobs` is a queue's ScaledJob. `onDemandPools` adds a second queue and ScaledJob.

    Its `depends_on` should name the grants that KEDA and the worker need.
    """

    def __init__(
        self, name: str, args: TrainingJobsArgs, opts: pulumi.ResourceOptions | None = None
    ) -> None:
        super().__init__("spotwake:index:TrainingJobs", name, None, opts)
        refuse(cross_checks.queue_mistakes(name, args.settings, args.pools.settings))
        # The dependencies are repeated on each child, since not every Pulumi engine passes them on.
        # They also order `destroy`: KEDA's finalizers need the ScaledJob to be deleted first.
        needs = pulumi.ResourceOptions.merge(
            pulumi.ResourceOptions(depends_on=opts.depends_on if opts else None),
            pulumi.ResourceOptions(depends_on=[args.workspace, args.pools]),
        )
        own = sizing.own_lanes(args.settings, args.pools.settings)
        self._scaled_job(name, args, args.queue, own.pools, needs)
        if pools := own.on_demand_pools:
            same = RequestQueueArgs(
                bus=args.queue.bus,
                lock_seconds=args.queue.lock_seconds,
                queue_name=lane_name(args.queue.name, "on-demand"),
            )
            inside = pulumi.ResourceOptions(parent=self)
            queue = RequestQueue(
                lane_name(args.queue.pulumi_resource_name, "on-demand"), same, inside
            )
            role = pulumi.ResourceOptions(depends_on=[queue.grant_receive(args.workspace.worker)])
            self._scaled_job(lane_name(name, "on-demand"), args, queue, pools, needs.merge(role))
        self.register_outputs({})

    def _scaled_job(
        self,
        name: str,
        args: TrainingJobsArgs,
        queue: RequestQueue,
        pools: list[str],
        needs: pulumi.ResourceOptions,
    ) -> None:
        size = offers.queue_offer(args.settings, args.pools).sizes[OWN_SIZE]
        lane: Lane = "main" if queue is args.queue else "on-demand"
        pod = worker_pod(
            image=args.settings.image,
            size=size,
            pools=args.pools.in_aks(pools),
            has_a_limited_pool=not args.pools.limited.isdisjoint(pools),
            workspace=args.workspace,
            environment=_environment(args, queue),
        )
        trigger = queue.bus.scaler_metadata.apply(
            lambda address: {**address, "queueName": queue.name, "messageCount": "1"}
        )
        CustomResource(
            name,
            api_version="keda.sh/v1alpha1",
            kind="ScaledJob",
            # The name is fixed: the ScaledJob owns the Jobs, so replacing it would end every run.
            metadata=meta.ObjectMetaArgs(
                name=queue.name,
                namespace=args.workspace.namespace,
                # KEDA rewrites the whole object to add its finalizer, and may then own fields.
                annotations={"pulumi.com/patchForce": "true"},
            ),
            spec={
                # No pod failure policy: with one, a replacement waits until the dead node's pod
                # is known to have ended, which takes minutes longer.
                "jobTargetRef": {"backoffLimit": 3, "template": pod},
                "pollingInterval": 3,
                "maxReplicaCount": size.slots[lane],
                "successfulJobsHistoryLimit": 5,
                "failedJobsHistoryLimit": 5,
                # The default rollout deletes running Jobs on any change.
                "rollout": {"strategy": "gradual"},
                # No scalingStrategy: the count includes locked messages, so only the default one
                # starts no surplus Job, and KEDA 2.20 refuses to have that one named.
                "triggers": [
                    {
                        "type": "azure-servicebus",
                        "metadata": trigger,
                        "authenticationRef": {"name": TRIGGER_AUTHENTICATION},
                    }
                ],
            },
            opts=needs.merge(pulumi.ResourceOptions(parent=self, provider=args.workspace.provider)),
        )


def _environment(args: TrainingJobsArgs, queue: RequestQueue) -> dict[str, pulumi.Input[str]]:
    environment: dict[str, pulumi.Input[str]] = {
        **args.workspace.environment,
        pod_environment.PLATFORM: pulumi.Output.json_dumps(args.connection, sort_keys=True),
        pod_environment.QUEUE: queue.name,
        pod_environment.LOCK_SECONDS: str(queue.lock_seconds),
        pod_environment.ALLOW_CPU: str(args.target.allow_cpu).lower(),
    }
    if args.pools.notices_url is not None:
        environment[pod_environment.METADATA_URL] = args.pools.notices_url
    elif args.target.metadata_url:
        environment[pod_environment.METADATA_URL] = args.target.metadata_url
    return environment
