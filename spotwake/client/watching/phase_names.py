"""This module names the phases. docs/codes.md is generated from the comments here."""

from typing import Literal

PhaseName = Literal[
    # The run is waiting, behind the number of runs that is shown.
    "queued",
    # The run has some of its `nodes`, and holds them until `phase.until`.
    "gathering",
    # The run has given those nodes back, and asks again at `phase.until`.
    "resting",
    # The run is waiting for those in `after`.
    "waiting-for-runs",
    # Too many other combinations of GPUs and image are in use. `spareLanes` sets that limit.
    "waiting-for-lane",
    # The run's owner has as many GPUs as the stack's limit allows.
    "waiting-for-limit",
    # The run is between attempts: after an eviction, after a failure, or in a handover between Spot
    # and on-demand nodes.
    "evicted",
    "retrying",
    "moving",
    # The queue is paused.
    "paused",
    # A new node is coming, or a deallocated one is starting.
    "waiting-for-node",
    "starting-node",
    # Azure has refused the node.
    "no-capacity",
    "quota-exceeded",
    # The node is up, and its GPU is not ready yet.
    "waiting-for-gpu",
    # The node is pulling the image.
    "pulling",
    # The run will not start by itself, and the text says why.
    "blocked",
    # The worker is starting, restoring the checkpoint, fetching code and inputs, or installing
    # packages.
    "starting",
    "restoring",
    "fetching",
    "installing",
    # The command is running, or its last files are being stored.
    "training",
    "saving",
    # The run has finished.
    "succeeded",
    "failed",
    "cancelled",
]
"""A phase says what a run is doing or waiting for, and is `phase.name` in `status --json`.

Those from `waiting-for-node` to `pulling` need an operator's access to the cluster. Other people
see `queued` or `evicted` instead.
"""
