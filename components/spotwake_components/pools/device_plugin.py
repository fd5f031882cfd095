"""The pod that makes a node advertise `nvidia.com/gpu`."""

from collections.abc import Mapping
from importlib import resources

from pulumi_kubernetes.core import v1 as core

from spotwake_components.pools import placement
from spotwake_components.settings import PoolSettings

PLUGIN_IMAGE = "nvcr.io/nvidia/k8s-device-plugin:v0.18.0"
SHELL_IMAGE = "mcr.microsoft.com/azurelinux/busybox:1.36"
_SOCKETS = "/var/lib/kubelet/device-plugins"


def plugin_pod(
    pools: Mapping[str, PoolSettings], *, prepare_mig: bool, privileged: bool, real_gpus: bool
) -> core.PodSpecArgs:
    """Return a pod that selects all the pools and tolerates all their taints.

    The keys of `pools` are their names in AKS.
    """
    mounts = {"device-plugins": _SOCKETS, **({"dev": "/dev"} if privileged else {})}
    host_paths = {**mounts, **({"host": "/"} if prepare_mig else {})}
    plugin = core.ContainerArgs(
        name="plugin",
        image=PLUGIN_IMAGE,
        # Otherwise a plugin that cannot reach the driver looks healthy, and never tries again.
        env=[core.EnvVarArgs(name="FAIL_ON_INIT_ERROR", value=str(real_gpus).lower())],
        security_context=(
            core.SecurityContextArgs(privileged=True)
            if privileged
            else core.SecurityContextArgs(
                allow_privilege_escalation=False, capabilities=core.CapabilitiesArgs(drop=["ALL"])
            )
        ),
        termination_message_policy="FallbackToLogsOnError",
        volume_mounts=[
            core.VolumeMountArgs(name=name, mount_path=path) for name, path in mounts.items()
        ],
    )
    return core.PodSpecArgs(
        affinity=placement.affinity(sorted(pools)),
        tolerations=placement.tolerations(pools.values()),
        priority_class_name="system-node-critical",
        automount_service_account_token=False,
        host_pid=prepare_mig or None,
        init_containers=[_prepare_mig()] if prepare_mig else None,
        containers=[plugin],
        volumes=[
            core.VolumeArgs(name=name, host_path=core.HostPathVolumeSourceArgs(path=path))
            for name, path in host_paths.items()
        ],
    )


def _prepare_mig() -> core.ContainerArgs:
    script = resources.files(__package__).joinpath("prepare_mig.sh").read_text()
    # The script runs on the host itself, with the host's nsenter, nvidia-smi and systemctl.
    on_the_host = ["chroot", "/host", "nsenter", "--target", "1", "--mount", "--"]
    return core.ContainerArgs(
        name="prepare-mig",
        image=SHELL_IMAGE,
        command=[*on_the_host, "/bin/sh", "-c", script],
        env=[core.EnvVarArgs(name="STATE_DIR", value="/var/lib/spotwake")],
        security_context=core.SecurityContextArgs(privileged=True, run_as_user=0),
        termination_message_policy="FallbackToLogsOnError",
        volume_mounts=[core.VolumeMountArgs(name="host", mount_path="/host")],
    )
