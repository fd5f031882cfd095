"""The names that spotwake gives things in Kubernetes. It needs only the standard library."""

# Our own label: AKS's Spot label is deprecated, and the autoscaler must know a label at zero nodes.
POOL_LABEL = "spotwake/pool"
NAME_LABEL = "app.kubernetes.io/name"
CONTROLLER = "spotwake-controller"
WORKER = "spotwake-worker"
NOTICE_RELAY = "notice-relay"
# The autoscaler judges a pool by a copy of one of its nodes, which it keeps for years. With any
# other prefix the taint would be in that copy, and the pool would never grow again.
BAD_GPU_TAINT = "status-taint.cluster-autoscaler.kubernetes.io/spotwake-unusable-gpu"
FIRST_BAD_GPU_TAINT = "spotwake/unusable-gpu"
"""As the first release's workers spelled it. A parked node can still have it."""
WORKER_EVENTS = "spotwake-worker"
"""The source of the events that workers report."""
PAUSED = "autoscaling.keda.sh/paused"
AUTO_PAUSE = "spotwake/hold"
"""On a ScaledJob: why the controller has paused it, and for how long."""
QUEUE_LABEL = "scaledjob.keda.sh/name"
