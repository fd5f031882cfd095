"""This module names what spotwake puts into Kubernetes, using only the standard library."""

POOL_LABEL = "spotwake/pool"
"""This label of a GPU node names its pool.

The label is spotwake's own because AKS's Spot label is deprecated, and because the autoscaler must
know a pool's labels while the pool has no nodes.
"""
NAME_LABEL = "app.kubernetes.io/name"
CONTROLLER = "spotwake-controller"
WORKER = "spotwake-worker"
NOTICE_RELAY = "notice-relay"
PLACEHOLDER = "spotwake-placeholder"
"""A placeholder is a Job that makes the autoscaler bring a node, pulls an image there, and ends."""
PLACEHOLDER_COMMAND = ["python3", "-c", "pass"]
SPARE_LABEL = "spotwake/spare-for"
"""This label of a placeholder and its pod names the pool whose spare node it warms."""
SCALE_UP_DELAY = "cluster-autoscaler.kubernetes.io/pod-scale-up-delay"
"""The autoscaler brings no node for a pod until that is as old as this annotation says."""
BAD_GPU_TAINT = "status-taint.cluster-autoscaler.kubernetes.io/spotwake-unusable-gpu"
"""A worker puts this taint on a node whose GPU it cannot use.

The autoscaler judges a pool by a copy of one of its nodes, which it keeps for years. With any other
prefix the taint would be in that copy, and the pool would never grow again.
"""
EVICTION_TAINT = "status-taint.cluster-autoscaler.kubernetes.io/spotwake-eviction"
"""A worker puts this taint on a node that Azure is about to evict.

Its effect is NoSchedule after a Preempt event, and PreferNoSchedule after the earlier warning.
"""
SURPLUS_TAINT = "status-taint.cluster-autoscaler.kubernetes.io/spotwake-surplus"
"""The controller puts this taint on a spare or surge node while runs fill its pool's `maxNodes`."""
WARNING_SECONDS = 30 * 60
"""Azure does not say how far ahead its earlier warning comes, so that counts for this long."""
MIG_FAULT = "MIG-is-on-with-no-instances"
"""The bad GPU's taint has this value if MIG is the cause. Others are for people to read."""
MIG_STAYS_ON_EXIT_CODE = 78
"""The device plugin's init container exits with this code when it gives up turning MIG off."""
WORKER_EVENTS = "spotwake-worker"
"""Workers name this as the source of the Kubernetes events that they report."""
DATA_READER = "Storage Blob Data Reader"
"""The stack gives the workers this Azure role on each of its `datasets`."""

IMAGE_FAULTS = ("PythonTooOld", "InstallFailed", "CudaNotLoaded")
"""A worker that cannot work in its image reports an event with one of these reasons."""

PAUSED = "autoscaling.keda.sh/paused"
AUTO_PAUSE = "spotwake/hold"
"""This annotation of a ScaledJob says why the controller has paused it, and for how long."""
BINDING = "spotwake/binding"
"""This annotation of a spare lane's ScaledJob says what the controller has bound it to."""
MADE_FROM = "spotwake/made-from"
"""This annotation has a hash of the spec that the controller last gave a spare lane's ScaledJob."""
QUEUE_LABEL = "scaledjob.keda.sh/name"

# These Service Bus queues carry no run. An alert watches each, and no user's queue has a dot.
CONTROLLER_DOWN = "alarm.controller-down"
QUEUE_HELD = "alarm.queue-held"

METRICS_PORT = 9464
"""The controller serves Prometheus metrics on this port of its pod."""
