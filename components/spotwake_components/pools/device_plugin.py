"""This module builds the device plugin's pod, which makes a node advertise `nvidia.com/gpu`."""

from collections.abc import Mapping
from importlib import resources

from pulumi_kubernetes.core import v1 as core

from spotwake_components.pods.security_contexts import restricted_container
from spotwake_components.pools import placement
from spotwake_components.settings import ImageSettings, PoolSettings

_SOCKETS = "/var/lib/kubelet/device-plugins"
_RESOURCES = core.ResourceRequirementsArgs(
    requests={"cpu": "10m", "memory": "64Mi"}, limits={"cpu": "500m", "memory": "512Mi"}
)


def plugin_pod(
    pools: Mapping[str, PoolSettings],
    images: ImageSettings,
    *,
    prepare_mig: bool,
    privileged: bool,
    real_gpus: bool,
) -> core.PodSpecArgs:
    """Return the device plugin's pod, which selects all the pools and tolerates their taints.

    The keys of `pools` are their names in AKS. `prepare_mig` adds an init container that turns MIG
    off. With `real_gpus`, the plugin exits if it cannot reach the driver.
    """
    mounts = {"device-plugins": _SOCKETS, **({"dev": "/dev"} if privileged else {})}
    host_paths = {**mounts, **({"host": "/"} if prepare_mig else {})}
    # Otherwise a plugin that cannot reach the driver looks healthy, and never tries again.
    environment = {"FAIL_ON_INIT_ERROR": str(real_gpus).lower()}
    if privileged:
        # The runtime then knows of a container's devices, and `systemctl daemon-reload` on the
        # node no longer takes them away. NVIDIA documents that this needs privileges.
        environment["PASS_DEVICE_SPECS"] = "true"
    plugin = core.ContainerArgs(
        name="plugin",
        image=images.device_plugin,
        env=[core.EnvVarArgs(name=name, value=value) for name, value in environment.items()],
        resources=_RESOURCES,
        security_context=(
            core.SecurityContextArgs(privileged=True) if privileged else restricted_container()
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
        security_context=core.PodSecurityContextArgs(
            seccomp_profile=core.SeccompProfileArgs(type="RuntimeDefault")
        ),
        host_pid=prepare_mig or None,
        init_containers=[_prepare_mig(images.shell)] if prepare_mig else None,
        containers=[plugin],
        volumes=[
            core.VolumeArgs(name=name, host_path=core.HostPathVolumeSourceArgs(path=path))
            for name, path in host_paths.items()
        ],
    )


def _prepare_mig(image: str) -> core.ContainerArgs:
    script = resources.files(__package__).joinpath("prepare_mig.sh").read_text()
    # The script runs on the host itself, with the host's nsenter, nvidia-smi and systemctl.
    on_the_host = ["chroot", "/host", "nsenter", "--target", "1", "--mount", "--"]
    return core.ContainerArgs(
        name="prepare-mig",
        image=image,
        resources=_RESOURCES,
        command=[*on_the_host, "/bin/sh", "-c", script],
        env=[core.EnvVarArgs(name="STATE_DIR", value="/var/lib/spotwake")],
        security_context=core.SecurityContextArgs(privileged=True, run_as_user=0),
        termination_message_policy="FallbackToLogsOnError",
        volume_mounts=[core.VolumeMountArgs(name="host", mount_path="/host")],
    )
