"""This module declares the whole platform as one component.

queue -> KEDA -> Job -> Spot GPU node -> worker, with runs kept in Blob Storage.
"""

from dataclasses import replace
from typing import Any

import pulumi
from pulumi import Output, ResourceOptions
from pydantic.alias_generators import to_camel

from spotwake_components import wiring
from spotwake_components.access.principals import people, senders
from spotwake_components.arguments import look_ups
from spotwake_components.arguments.outputs import PlainArgs
from spotwake_components.arguments.program_group import is_the_programs
from spotwake_components.arguments.reading import checked_settings
from spotwake_components.arguments.types import PlatformArgs
from spotwake_components.cluster.field_manager import name_the_field_manager
from spotwake_components.controller.deployment import Controller, ControllerArgs
from spotwake_components.home.names import Names
from spotwake_components.home.resource_group import Home, HomeArgs
from spotwake_components.monitoring.alarms import Alarms, AlarmsArgs
from spotwake_components.monitoring.alerts import DeadLetterAlert, DeadLetterAlertArgs
from spotwake_components.monitoring.budget import Budget, BudgetArgs
from spotwake_components.monitoring.diagnostics import Diagnostics, DiagnosticsArgs
from spotwake_components.network.private_endpoints import PrivateEndpoints, PrivateEndpointsArgs
from spotwake_components.pools.gpu_pools import GpuPools, GpuPoolsArgs
from spotwake_components.preview.consequences import consequences
from spotwake_components.preview.doubts import doubts
from spotwake_components.preview.summary import summary
from spotwake_components.queues.request_queue import RequestQueue, RequestQueueArgs
from spotwake_components.queues.service_bus import ServiceBus, ServiceBusArgs
from spotwake_components.queues.spare_queues import SpareQueues, SpareQueuesArgs
from spotwake_components.results import lock
from spotwake_components.results.published_settings import PublishedSettings, PublishedSettingsArgs
from spotwake_components.results.run_store import RunStore, RunStoreArgs
from spotwake_components.settings import Settings
from spotwake_components.state.failed_inputs import stop_at_failed_inputs
from spotwake_components.state.previous import previous_outputs
from spotwake_components.state.version_aliases import drop_version_aliases
from spotwake_components.targets import target_for
from spotwake_components.workers.training_jobs import TrainingJobs, TrainingJobsArgs
from spotwake_components.workers.workspace import Workspace, WorkspaceArgs


class Platform(pulumi.ComponentResource):
    """`Platform` trains queued runs on Azure Spot GPUs, and resumes them after evictions."""

    connection: Output[dict[str, Any]]
    """The `spotwake` command and `spotwake.Client` find the platform by this. It has no secret."""
    kubeconfig: Output[str]
    """This secret is the kubeconfig for the cluster's API server."""
    cluster_id: Output[str]
    """Another platform shares the cluster by naming it as its existing cluster."""
    namespace: Output[str]
    """The workers run in this Kubernetes namespace."""
    resource_group: Output[str]
    """This group holds all that the platform creates, except perhaps the storage account."""
    results_resource_group: Output[str]
    """This group holds the storage account."""
    results_account: Output[str]
    """This is the name of the storage account that holds the runs."""
    worker_principal_id: Output[str]
    """Runs sign in as this principal. Give it roles on the data that they read."""
    worker_client_id: Output[str]
    """This is the client id of the workers' managed identity."""
    controller_principal_id: Output[str]
    """This is the object id of the controller's managed identity."""
    controller_client_id: Output[str]
    """This is the client id of the controller's managed identity."""
    scaler_principal_id: Output[str]
    """This is the object id of the managed identity with which KEDA counts messages."""
    scaler_client_id: Output[str]
    """This is the client id of the managed identity with which KEDA counts messages."""

    def __init__(self, name: str, args: PlatformArgs, opts: ResourceOptions | None = None) -> None:
        self._names, plain = Names(name), PlainArgs(args)
        settings = checked_settings(name, plain, self._names.default_namespace)
        own = ResourceOptions(depends_on=plain.suppliers, transformations=[name_the_field_manager])
        merged = ResourceOptions.merge(opts, own)
        super().__init__("spotwake:index:Platform", name, None, merged)
        self._depends_on = merged.depends_on
        self._remembered: dict[str, Any] = {}
        self._deployed = previous_outputs(self)
        lock.refuse_changes_under_the_lock(self._deployed.get("locked", []), settings)
        pulumi.log.info(summary(settings), self)
        for doubt in doubts(settings):
            pulumi.log.warn(doubt, self)

        if possible := look_ups.as_far_as_possible(settings, self, opts, bool(self._deployed)):
            self._declare(possible, is_the_programs(possible.resource_group, merged))
        else:
            for output in Platform.__annotations__:
                setattr(self, output, look_ups.unknown())
        outputs = {to_camel(each): getattr(self, each) for each in Platform.__annotations__}
        locked = lock.held_by_the_lock(settings) if settings.results.lock else []
        self.register_outputs({**outputs, "locked": locked, **self._remembered})

    def _declare(self, settings: Settings, is_the_programs_group: bool) -> None:
        name, named, target = self._names.platform, self._names.of, target_for(settings)
        room = self._names.room_for_the_stack(settings)
        home = Home(name, replace(HomeArgs.of(settings), stack_characters=room), self._part())

        changes: list[pulumi.ResourceTransformation] = [home.alias_former_name]
        if home.first_resource_group and "connection" not in self._deployed:
            changes.append(stop_at_failed_inputs)  # an upgrade from an earlier release

        def after(*needs: pulumi.Resource) -> ResourceOptions:
            return self._part().merge(ResourceOptions(depends_on=needs, transformations=changes))

        operators, submitters = people(settings, home)
        results = replace(RunStoreArgs.of(settings, home), own_group=is_the_programs_group)
        store = RunStore(f"{name}-runs", results, after())
        network = wiring.network_for(named("network"), settings, home, after())
        own = settings.namespace in (self._names.default_namespace, self._deployed.get("namespace"))
        cluster = wiring.cluster_for(
            named("aks"), settings, home, network, after(), owns_its_namespace=own
        )
        pools = GpuPools(named("gpu"), GpuPoolsArgs.of(settings, target, home, cluster), after())
        bus = ServiceBus(f"{name}-bus", ServiceBusArgs.of(settings, target, home), after())
        shared = WorkspaceArgs.of(settings, home, cluster)
        workspace = Workspace(named("training"), shared, after(pools))
        spare = SpareQueuesArgs.of(settings, bus, workspace.worker)
        spares, data = SpareQueues(named("spare"), spare, after()), workspace.datasets
        connection = wiring.connection(settings, target, cluster, pools, bus, store, data, spares)

        # A Job can start at any moment, so each waits for all that its worker will need.
        needs = [pools, bus.grant_count(workspace.scaler), store.grant_write(workspace.worker)]
        needs += [each.role for each in data]
        on_the_account: list[pulumi.Resource] = []
        if settings.registry:
            needs.append(cluster.grant_pull(settings.registry))
        if network and settings.private_endpoints:
            ends = PrivateEndpointsArgs(network=network, account_id=store.account_id, bus_id=bus.id)
            on_the_account.append(PrivateEndpoints(named("private"), ends, after()))

        sending: list[pulumi.Resource] = []
        for key, job in settings.queues.items():
            wanted = RequestQueueArgs(bus=bus, lock_seconds=job.lock_seconds, queue_name=key)
            queue = RequestQueue(named(key), wanted, after())
            jobs = TrainingJobsArgs(
                settings=job,
                queue=queue,
                pools=pools,
                workspace=workspace,
                connection=connection,
                target=target,
            )
            receives = queue.grant_receive(workspace.worker)
            TrainingJobs(named(key), jobs, after(*needs, *on_the_account, receives))
            sending += map(queue.grant_send, operators + senders(job, settings, submitters))
        everyone = operators + submitters
        shown = PublishedSettingsArgs(store=store, connection=connection, readers=everyone)
        published = PublishedSettings(named("settings"), shown, after(*sending))
        on_the_account.append(published)

        watched = ControllerArgs.of(settings, cluster, pools, workspace, bus, store, connection)
        ahead: list[pulumi.Resource] = [spares]
        if emails := settings.dead_letter_emails:
            alert = DeadLetterAlertArgs(bus=bus, emails=emails)
            told = DeadLetterAlert(named("dead-letters"), alert, after()).recipients
            ahead.append(Alarms(named("alarm"), AlarmsArgs(bus=bus, recipients=told), after()))
        controller = Controller(named("controller"), watched, after(*ahead))

        for person in everyone:
            store.grant_write(person)
        for person in operators:
            cluster.grant_operate(person, workers=workspace.namespace, plugin=pools.namespace)
            bus.grant_inspect(person)

        if settings.budget:
            Budget(named("budget"), BudgetArgs(home=home, settings=settings.budget), after())
        if logs := settings.log_analytics:
            logged = DiagnosticsArgs(settings=logs, cluster=cluster, bus=bus, store=store)
            on_the_account.append(Diagnostics(named("logs"), logged, after()))
        if settings.results.lock:
            lock.lock_results(f"{name}-runs", store, on_the_account, after())

        for warning in consequences(self._deployed, settings, bus):
            pulumi.log.warn(warning, self)

        self.connection, self.namespace = published.addresses, workspace.namespace
        self._remembered["offered"] = connection
        self.cluster_id, self.kubeconfig = cluster.id, cluster.kubeconfig
        self.resource_group = home.resource_group
        self.results_resource_group, self.results_account = store.resource_group, store.account_name
        self.worker_principal_id = Output.from_input(workspace.worker.id)
        self.scaler_principal_id = Output.from_input(workspace.scaler.id)
        self.controller_principal_id = Output.from_input(controller.identity.principal.id)
        self.worker_client_id = workspace.worker_client_id
        self.scaler_client_id = workspace.scaler_client_id
        self.controller_client_id = controller.identity.client_id

    def _part(self) -> ResourceOptions:
        """Return a part's options. Earlier releases declared the parts with no parent."""
        released = [pulumi.Alias(parent=pulumi.ROOT_STACK_RESOURCE)]
        return ResourceOptions(
            parent=self,
            aliases=released if self._names.has_released_names else None,
            transformations=[drop_version_aliases, self._pass_on_dependencies],
        )

    def _pass_on_dependencies(
        self, child: pulumi.ResourceTransformationArgs
    ) -> pulumi.ResourceTransformationResult:
        """Give each resource the platform's `depends_on`, which Pulumi does not hand down."""
        options = ResourceOptions.merge(child.opts, ResourceOptions(depends_on=self._depends_on))
        return pulumi.ResourceTransformationResult(child.props, options)
