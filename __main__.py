"""spotwake: queue -> KEDA -> Job -> Spot GPU node -> worker, with runs kept in Blob Storage."""

import pulumi

import spotwake_components as sw

settings = sw.read_settings()
target = sw.target_for(settings)
home = sw.Home("spotwake", sw.HomeArgs.of(settings))
operators, submitters = sw.people(settings, home)

network = sw.network_for("network", settings, home)
cluster = sw.cluster_for("aks", settings, home, network)
pools = sw.GpuPools("gpu", sw.GpuPoolsArgs.of(settings, target, home, cluster))
bus = sw.ServiceBus("spotwake-bus", sw.ServiceBusArgs.of(settings, target, home))
store = sw.RunStore("spotwake-runs", sw.RunStoreArgs.of(settings, home))
after_pools = pulumi.ResourceOptions(depends_on=[pools])
workspace = sw.Workspace("training", sw.WorkspaceArgs.of(settings, home, cluster), after_pools)
connection = sw.connection(settings, target, cluster, pools, bus, store)

# A Job can start at any moment, so each waits for all that its worker will need.
needs = [pools, bus.grant_count(workspace.scaler), store.grant_write(workspace.worker)]
if settings.registry:
    needs.append(cluster.grant_pull(settings.registry))
if network and settings.private_endpoints:
    closed = sw.PrivateEndpointsArgs(network=network, account_id=store.account_id, bus_id=bus.id)
    needs.append(sw.PrivateEndpoints("private", closed))

for name, job in settings.queues.items():
    queue = sw.RequestQueue(name, sw.RequestQueueArgs(bus=bus, lock_seconds=job.lock_seconds))
    jobs = sw.TrainingJobsArgs(
        settings=job,
        queue=queue,
        pools=pools,
        workspace=workspace,
        connection=connection,
        target=target,
    )
    ready = pulumi.ResourceOptions(depends_on=[*needs, queue.grant_receive(workspace.worker)])
    sw.TrainingJobs(name, jobs, ready)
    for person in operators + submitters:
        queue.grant_send(person)

watched = sw.ControllerArgs.of(settings, cluster, pools, workspace, bus, store, connection)
sw.Controller("controller", watched)

for person in operators + submitters:
    store.grant_write(person)
for person in operators:
    cluster.grant_operate(person, workers=workspace.namespace, plugin=pools.namespace)
    bus.grant_inspect(person)

if settings.budget:
    sw.Budget("budget", sw.BudgetArgs(home=home, settings=settings.budget))
if emails := settings.dead_letter_emails:
    sw.DeadLetterAlert("dead-letters", sw.DeadLetterAlertArgs(bus=bus, emails=emails))
if logs := settings.log_analytics:
    sw.Diagnostics("logs", sw.DiagnosticsArgs(settings=logs, cluster=cluster, bus=bus, store=store))

pulumi.export("connection", connection)
pulumi.export("kubeconfig", cluster.kubeconfig)
pulumi.export("resourceGroup", home.resource_group)
pulumi.export("resultsResourceGroup", store.resource_group)
