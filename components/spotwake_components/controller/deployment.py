"""This module declares the controller's Deployment, and an identity for it."""

import base64
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import pulumi
from pulumi_kubernetes.apps import v1 as apps
from pulumi_kubernetes.core import v1 as core
from pulumi_kubernetes.meta import v1 as meta

from spotwake import pod_environment
from spotwake.labels import CONTROLLER, NAME_LABEL
from spotwake_components.access.identity import WorkloadIdentity, WorkloadIdentityArgs
from spotwake_components.cluster.base import Aks
from spotwake_components.controller.lane_policy import bound_the_lanes
from spotwake_components.controller.node_policies import (
    bound_the_node_changes,
    bound_the_placeholders,
    bound_the_pod_changes,
)
from spotwake_components.controller.pod import (
    BUNDLE_FILE,
    SERVICE_ACCOUNT,
    WEBHOOK_KEY,
    controller_pod,
)
from spotwake_components.controller.rbac import grant_controller_rights
from spotwake_components.home.resource_group import Home
from spotwake_components.pools.gpu_pools import GpuPools
from spotwake_components.queues.service_bus import ServiceBus
from spotwake_components.results.run_store import RunStore
from spotwake_components.settings import DEFAULT_IMAGE, ImageSettings, Settings
from spotwake_components.workers.bundle import controller_bundle
from spotwake_components.workers.workspace import Workspace, pip_settings


@dataclass(frozen=True, kw_only=True)
class ControllerArgs:
    """`ControllerArgs` names what the controller watches, and its image and package index."""

    home: Home
    cluster: Aks
    pools: GpuPools
    workspace: Workspace
    bus: ServiceBus
    store: RunStore
    connection: pulumi.Input[dict[str, Any]]
    queue_images: Sequence[str] = (DEFAULT_IMAGE,)
    """The spare lanes may run these queues' images, as well as those that requests may name."""
    images: ImageSettings = field(default_factory=ImageSettings)
    package_index: str | None = None
    webhook: pulumi.Input[str] | None = field(default=None, repr=False)
    """The controller posts to this URL when a run ends or will be late."""
    has_alarms: bool = False
    """If true, Service Bus has the `Alarms` queues, which a healthy controller keeps empty."""

    @classmethod
    def of(
        cls,
        settings: Settings,
        cluster: Aks,
        pools: GpuPools,
        workspace: Workspace,
        bus: ServiceBus,
        store: RunStore,
        connection: pulumi.Input[dict[str, Any]],
    ) -> Self:
        return cls(
            home=bus.home,
            cluster=cluster,
            pools=pools,
            workspace=workspace,
            bus=bus,
            store=store,
            connection=connection,
            queue_images=[queue.image for queue in settings.queues.values()],
            images=settings.images,
            package_index=settings.package_index,
            has_alarms=bool(settings.dead_letter_emails),
            webhook=settings.webhook.get_secret_value() if settings.webhook else None,
        )


class Controller(pulumi.ComponentResource):
    """`Controller` is one small pod that admits held runs, binds lanes and deletes stuck Jobs.

    Runs that have a message train without it. It runs in the device plugin's namespace, where
    submitted code cannot read its pod.
    """

    def __init__(
        self, name: str, args: ControllerArgs, opts: pulumi.ResourceOptions | None = None
    ) -> None:
        super().__init__("spotwake:index:Controller", name, None, opts)
        options = pulumi.ResourceOptions(parent=self, provider=args.cluster.provider)
        namespace = args.pools.namespace
        trusted = WorkloadIdentityArgs(
            home=args.home,
            cluster=args.cluster,
            namespace=args.pools.namespace_name,
            service_account=SERVICE_ACCOUNT,
        )
        identity = WorkloadIdentity(name, trusted, pulumi.ResourceOptions(parent=self))
        self.identity = identity
        principal = identity.principal
        roles = [args.store.grant_write(principal), args.bus.grant_inspect(principal)]
        roles += [args.bus.grant_receive(principal), args.bus.grant_send(principal)]
        account = core.ServiceAccount(
            name,
            metadata=meta.ObjectMetaArgs(
                name=SERVICE_ACCOUNT,
                namespace=namespace,
                annotations={"azure.workload.identity/client-id": identity.client_id},
            ),
            automount_service_account_token=False,
            opts=options,
        )
        policy = bound_the_lanes(
            name, args.pools, args.workspace, args.bus, args.connection, args.queue_images, options
        )
        placeholders = bound_the_placeholders(
            name, args.pools, args.connection, args.queue_images, options
        )
        policies = [
            policy,
            placeholders,
            bound_the_node_changes(name, args.pools, options),
            bound_the_pod_changes(name, args.pools, options),
        ]
        # RBAC cannot limit what is created or patched, so the rights depend on the policies.
        bounded = options.merge(pulumi.ResourceOptions(depends_on=policies))
        rights = grant_controller_rights(
            name, args.pools.namespace_name, args.workspace.namespace, bounded
        )
        bundle = core.ConfigMap(
            name,
            metadata=meta.ObjectMetaArgs(namespace=namespace),
            immutable=True,
            binary_data={BUNDLE_FILE: base64.b64encode(controller_bundle()).decode()},
            opts=options.merge(pulumi.ResourceOptions(replace_on_changes=["binaryData"])),
        )
        environment: dict[str, pulumi.Input[str]] = {
            **pip_settings(args.package_index),
            pod_environment.PLATFORM: pulumi.Output.json_dumps(args.connection, sort_keys=True),
        }
        if args.has_alarms:
            environment[pod_environment.ALARMS] = "1"
        webhook = None
        if args.webhook is not None:
            webhook = _webhook_secret(f"{name}-webhook", args.webhook, namespace, options)
        apps.Deployment(
            name,
            metadata=meta.ObjectMetaArgs(
                name=CONTROLLER,
                namespace=namespace,
                # `up` must not fail if the controller is not ready. `doctor` reports that.
                annotations={"pulumi.com/skipAwait": "true"},
            ),
            spec=apps.DeploymentSpecArgs(
                replicas=1,
                revision_history_limit=0,
                selector=meta.LabelSelectorArgs(match_labels={NAME_LABEL: CONTROLLER}),
                template=controller_pod(
                    args.images.python,
                    bundle.metadata.name,
                    identity.client_id,
                    environment,
                    webhook,
                ),
            ),
            opts=options.merge(
                pulumi.ResourceOptions(depends_on=[identity, account, *roles, *rights])
            ),
        )
        self.register_outputs({})


def _webhook_secret(
    name: str, url: pulumi.Input[str], namespace: pulumi.Input[str], options: pulumi.ResourceOptions
) -> pulumi.Output[str]:
    """Store the webhook's URL in a Secret, and return the Secret's name.

    A new URL gives a Secret with a new random name, which restarts the controller's pod.
    """
    encoded = pulumi.Output.secret(url).apply(
        lambda text: base64.b64encode(text.strip().encode()).decode()
    )
    secret = core.Secret(
        name,
        metadata=meta.ObjectMetaArgs(namespace=namespace),
        immutable=True,
        data={WEBHOOK_KEY: encoded},
        opts=options.merge(pulumi.ResourceOptions(replace_on_changes=["data"])),
    )
    return secret.metadata.name
