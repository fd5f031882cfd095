"""This module carries out the policies' decisions on placeholders, waiting pods and taints."""

import logging

from spotwake.cluster import placement, scale_up_delay
from spotwake.cluster.objects import Json
from spotwake.labels import NAME_LABEL, PLACEHOLDER, PLACEHOLDER_COMMAND, SPARE_LABEL, SURPLUS_TAINT
from spotwake_controller.kubernetes import Kubernetes
from spotwake_controller.policies.actions import (
    EndPod,
    LiftTaint,
    MarkSurplus,
    NodeAction,
    RemoveJob,
    SetScaleUpDelay,
    StartPlaceholder,
)
from spotwake_controller.views.nodes import NodesView

log = logging.getLogger(__name__)

_HOSTNAME = "kubernetes.io/hostname"
_LONGEST_SECONDS = 45 * 60
# After this long the autoscaler forgets a failed scale-up, and so does not double its backoff.
_KEPT_SECONDS = 3 * 3600
_NOBODY = 65532


def perform(action: NodeAction, view: NodesView, kubernetes: Kubernetes) -> None:
    match action:
        case StartPlaceholder():
            log.info("Starting the placeholder %s, since %s", action.job, action.why)
            kubernetes.create_job(_job(action, view))
        case RemoveJob(job, why):
            log.info("Removing the Job %s, since %s", job, why)
            kubernetes.remove_job(job)
        case EndPod(pod, why):
            log.info("Giving up the placeholder %s, since %s", pod, why)
            kubernetes.end_pod(pod)
        case SetScaleUpDelay(pod, seconds):
            kubernetes.annotate_pod(pod, scale_up_delay.annotation(seconds))
        case MarkSurplus(node):
            log.info("Keeping workers off %s, since runs fill its pool", node)
            surplus = {"key": SURPLUS_TAINT, "effect": "NoSchedule"}
            kubernetes.set_taints(view.nodes[node], [*_taints(node, view), surplus])
        case LiftTaint(node, key):
            log.info("Lifting the taint %s from %s", key, node)
            kept = [taint for taint in _taints(node, view) if taint["key"] != key]
            kubernetes.set_taints(view.nodes[node], kept)


def _taints(node: str, view: NodesView) -> list[Json]:
    return list(view.nodes[node]["spec"].get("taints", []))


def _job(wanted: StartPlaceholder, view: NodesView) -> Json:
    """Return a Job whose pod is so small that a worker always fits beside it."""
    labels = {NAME_LABEL: PLACEHOLDER} | (
        {SPARE_LABEL: wanted.pools[0]} if wanted.warms_a_spare else {}
    )
    container = {
        "name": "placeholder",
        "image": wanted.image,
        "command": PLACEHOLDER_COMMAND,
        # NVIDIA's runtime would otherwise give a CUDA image every GPU, or fail without a driver.
        "env": [{"name": "NVIDIA_VISIBLE_DEVICES", "value": "void"}],
        "resources": {
            "requests": {"cpu": "10m", "memory": "32Mi"},
            "limits": {"cpu": "500m", "memory": "128Mi"},
        },
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
        },
    }
    taints = (taint for pool in wanted.pools for taint in view.pools[pool].taints)
    pod = {
        "restartPolicy": "Never",
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "terminationGracePeriodSeconds": 1,
        "affinity": _affinity(wanted),
        "tolerations": [*placement.tolerations(taints), placement.ON_SURPLUS_NODES],
        "securityContext": {
            "runAsNonRoot": True,
            "runAsUser": _NOBODY,
            "runAsGroup": _NOBODY,
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        "containers": [container],
    }
    metadata = {
        "labels": labels,
        # A pull can outlast `idleMinutes`, and the autoscaler would take the node to be unneeded.
        "annotations": {"cluster-autoscaler.kubernetes.io/safe-to-evict": "false"},
    }
    spec = {
        "backoffLimit": 0,
        "activeDeadlineSeconds": _LONGEST_SECONDS,
        "ttlSecondsAfterFinished": _KEPT_SECONDS,
        "template": {"metadata": metadata, "spec": pod},
    }
    return {"metadata": {"name": wanted.job, "labels": labels}, "spec": spec}


def _affinity(wanted: StartPlaceholder) -> Json:
    affinity = placement.affinity(wanted.pools)
    required = "requiredDuringSchedulingIgnoredDuringExecution"
    if wanted.avoid:
        elsewhere = {"key": _HOSTNAME, "operator": "NotIn", "values": list(wanted.avoid)}
        (term,) = affinity["nodeAffinity"][required]["nodeSelectorTerms"]
        term["matchExpressions"].append(elsewhere)
    # Each placeholder must bring a node of its own.
    others = {"labelSelector": {"matchLabels": {NAME_LABEL: PLACEHOLDER}}, "topologyKey": _HOSTNAME}
    return {**affinity, "podAntiAffinity": {required: [others]}}
