"""This module names the findings. docs/codes.md is generated from the comments here."""

from typing import Literal

FindingName = Literal[
    # The pool, the node, KEDA or the controller is healthy.
    "pool-at-zero",
    "node-deallocated",
    "node-gone",
    "gpu-advertised",
    "keda-ready",
    "controller-ready",
    # Someone has paused the queue. `spotwake resume` ends that.
    "paused",
    # The node or its device plugin is not ready, which is normal for some minutes after a start.
    "node-not-ready",
    "plugin-starting",
    # AKS has not labelled the node as having an NVIDIA GPU.
    "no-gpu-hardware",
    # A taint or selector, which is named, keeps the device plugin off the node.
    "plugin-not-scheduled",
    # The plugin finds no GPU, or crashes, and then its last words are shown. After five minutes,
    # try `privilegedPlugin`.
    "plugin-advertises-nothing",
    # NVIDIA's DRA driver offers the GPUs, and workers ask for `nvidia.com/gpu`.
    "gpus-only-as-dra",
    # CUDA cannot use the card, or AKS reports it as sick. The node is parked, and tried again when
    # it next starts. If the fault stays, run the command that is given, which deletes the VM.
    "mig-without-instances",
    "gpu-unusable",
    # KEDA starts no Job.
    "keda-not-ready",
    "keda-cannot-sign-in",
    # Blob or Service Bus admits only its network, and you, KEDA or a worker came from outside it or
    # without its DNS.
    "closed-network",
    # The cluster is stopped or private, or admits only other addresses.
    "cluster-unreachable",
    # The node's relay does not run, so its workers get only SIGTERM as a notice.
    "no-notice-relay",
    # KEDA or a worker cannot sign in, or lacks a role. `pulumi up` restores both.
    "wrong-federation",
    "missing-role",
    # Azure refused a node, for quota or capacity. The autoscaler waits 5 to 30 minutes.
    "autoscaler-backoff",
    # An image cannot be pulled. Check `image`, `images` and `registry`.
    "image-pull-failing",
    # One of the stack's `datasets` cannot be mounted.
    "mount-failing",
    # A run waits for a spare lane. Raise `spareLanes` if that happens often.
    "no-spare-lane",
    # A node of a pool without GPUs is well.
    "node-ready",
    # The image lacks the worker's libraries, and the node reaches no package index.
    "worker-cannot-install",
    # The image's `python3` is older than 3.11.
    "python-too-old",
    # A worker without a run has said or ended with something else.
    "worker-warning",
    "worker-failed",
    # The controller has paused the queue, for the cause that is shown.
    "workers-cannot-start",
    # One of a run's workers has not reported for 30 s. The controller replaces it.
    "worker-silent",
    # The controller has never reported, has not for three minutes, or names what it cannot do. Runs
    # go on, but while it is down nothing stuck is cleared.
    "no-controller",
    "controller-down",
    "controller-hindered",
    # Some messages could not be read, or were delivered too often. `spotwake list --state failed`
    # has their runs.
    "dead-letters",
    # `preflight` says who you are, and whether you may do all that `up` will, roles included.
    "signed-in",
    "permission",
    # The subscription must have registered these.
    "provider",
    "feature",
    # The region must offer these. Spot pools draw on the quota `lowPriorityCores`, and other pools
    # on their family's and the region's.
    "size",
    "quota",
    "redundancy",
    # These are Azure's score for getting each Spot pool's nodes, and its eviction rate.
    "spot-placement",
    "spot-evictions",
    # Something would keep you out of the cluster once it is built.
    "kubelogin",
    "not-an-admin",
    "api-server",
    # An address for alerts must be confirmed by hand.
    "alert-address",
    # You may not read what a check needs, or the target lacks it.
    "not-checked",
]
"""A finding is what `doctor` or `preflight` has seen, and comes with its evidence and a remedy.

Those from `signed-in` on are `preflight`'s. If KEDA, the autoscaler or the device plugin words an
error in an unknown way, `doctor` shows that text under a more general finding.
"""
