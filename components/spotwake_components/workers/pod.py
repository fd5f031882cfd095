"""This module builds the pod in which the worker runs."""

from collections.abc import Mapping

import pulumi
from pulumi_kubernetes.core import v1 as core

from spotwake import pod_environment
from spotwake.cluster import scale_up_delay
from spotwake.cluster.objects import Json
from spotwake.cluster.worker_size import (
    SCRATCH_VOLUME,
    SHARED_MEMORY_VOLUME,
    set_size,
    set_variables,
)
from spotwake.labels import NAME_LABEL, WORKER
from spotwake.model.connection import SizeOffer
from spotwake_components.pods.security_contexts import restricted_container, restricted_pod
from spotwake_components.pools import placement
from spotwake_components.settings import PoolSettings
from spotwake_components.workers.workspace import BUNDLE_FILE, SECRETS, SERVICE_ACCOUNT, Workspace

# A drain allows this long for the last save. A Spot eviction allows 30 s at most.
_GRACE_SECONDS = 120
_USER = 1000
_READ_ONLY = ("bundle", "secrets", "kubernetes")
_MOUNTS = {
    "bundle": "/opt/spotwake",
    "secrets": "/etc/spotwake/secrets",
    "kubernetes": "/etc/spotwake/kubernetes",
    # /tmp, the home folder and the run's folders share a mount, since a rename cannot cross mounts.
    SCRATCH_VOLUME: "/tmp",
    SHARED_MEMORY_VOLUME: "/dev/shm",
}
# Stored requests may name this path, as in HF_HOME=/scratch/hf.
_SECOND_SCRATCH_MOUNT = (SCRATCH_VOLUME, "/scratch")
COMMAND = ["python3", f"{_MOUNTS['bundle']}/{BUNDLE_FILE}"]
_FROM_THE_POD = {
    pod_environment.NODE: "spec.nodeName",
    pod_environment.NAMESPACE: "metadata.namespace",
    pod_environment.POD: "metadata.name",
    pod_environment.POD_UID: "metadata.uid",
    pod_environment.POD_IP: "status.podIP",
}
_VARIABLES = {
    pod_environment.GRACE_SECONDS: str(_GRACE_SECONDS),
    pod_environment.KUBERNETES_DIR: _MOUNTS["kubernetes"],
    pod_environment.SCRATCH: _MOUNTS[SCRATCH_VOLUME],
    pod_environment.SECRETS_DIR: _MOUNTS["secrets"],
    pod_environment.SHARED_MEMORY_DIR: _MOUNTS[SHARED_MEMORY_VOLUME],
    "HOME": _MOUNTS[SCRATCH_VOLUME],
    "TMPDIR": _MOUNTS[SCRATCH_VOLUME],
    # PyTorch asks for the user's name, and the image may have no account with this id.
    "USER": "spotwake",
}


def worker_pod(
    *,
    image: str,
    size: SizeOffer,
    pools: Mapping[str, PoolSettings],
    has_a_limited_pool: bool,
    workspace: Workspace,
    environment: Mapping[str, pulumi.Input[str]],
) -> Json:
    """Return the worker's pod. The keys of `pools` are their names in AKS, best first."""
    container = _container(image)
    container["volumeMounts"] += [each.mount for each in workspace.datasets]
    spec = {
        "restartPolicy": "Never",
        "serviceAccountName": SERVICE_ACCOUNT,
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "terminationGracePeriodSeconds": _GRACE_SECONDS,
        "securityContext": restricted_pod(_USER),
        "containers": [container],
        "volumes": [
            {"name": "bundle", "configMap": {"name": workspace.bundle_name}},
            {"name": "secrets", "secret": {"secretName": SECRETS}},
            {"name": "kubernetes", "projected": kubernetes_access()},
            {"name": SCRATCH_VOLUME},
            {"name": SHARED_MEMORY_VOLUME},
            *(each.volume(workspace.worker_client_id) for each in workspace.datasets),
        ],
    }
    set_variables(spec, {**environment, **_VARIABLES})
    taints = (taint for pool in pools.values() for taint in placement.node_taints(pool))
    set_size(spec, size, list(pools), taints)
    metadata = {
        "labels": {NAME_LABEL: WORKER, "azure.workload.identity/use": "true"},
        "annotations": {
            "cluster-autoscaler.kubernetes.io/safe-to-evict": "false",
            **scale_up_delay.annotation(scale_up_delay.at_first(size.gpus > 0, has_a_limited_pool)),
        },
    }
    return {"metadata": metadata, "spec": spec}


def kubernetes_access() -> core.ProjectedVolumeSourceArgs:
    """Return a volume with the pod's token, to mount where no framework will find and use it."""
    token = core.ServiceAccountTokenProjectionArgs(path="token", expiration_seconds=3600)
    return core.ProjectedVolumeSourceArgs(
        sources=[
            core.VolumeProjectionArgs(service_account_token=token),
            core.VolumeProjectionArgs(
                config_map=core.ConfigMapProjectionArgs(name="kube-root-ca.crt")
            ),
        ]
    )


def _container(image: str) -> Json:
    return {
        "name": "worker",
        "image": image,
        "command": COMMAND,
        "env": [
            {"name": name, "valueFrom": {"fieldRef": {"fieldPath": path}}}
            for name, path in _FROM_THE_POD.items()
        ],
        "securityContext": restricted_container(),
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "volumeMounts": [
            {"name": name, "mountPath": path} | ({"readOnly": True} if name in _READ_ONLY else {})
            for name, path in [*_MOUNTS.items(), _SECOND_SCRATCH_MOUNT]
        ],
    }
