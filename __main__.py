"""This program reads the stack's settings into one `Platform`, and exports how to reach it."""

import atexit
import gc

import pulumi

import spotwake_components as sw

# The SDKs make many objects and little garbage. Searching them less often, and not at all as Python
# exits, saves a tenth of a preview's time.
gc.set_threshold(50_000)
atexit.register(gc.freeze)

platform = sw.Platform("spotwake", sw.read_args())

pulumi.export("connection", platform.connection)
pulumi.export("kubeconfig", platform.kubeconfig)
pulumi.export("clusterId", platform.cluster_id)
pulumi.export("resourceGroup", platform.resource_group)
pulumi.export("resultsResourceGroup", platform.results_resource_group)
pulumi.export("resultsAccount", platform.results_account)
pulumi.export("workerPrincipalId", platform.worker_principal_id)
