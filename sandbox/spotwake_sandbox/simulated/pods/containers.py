"""This module starts a pod's container, and gives it only what its spec declares."""

import os
import re
import signal
import subprocess
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from lightkube.utils.quantity import parse_quantity

from spotwake_sandbox.conditions import Conditions
from spotwake_sandbox.host import bubblewrap, processes
from spotwake_sandbox.host.bubblewrap import Mount
from spotwake_sandbox.kube import Json, Kube
from spotwake_sandbox.simulated.pods.image import image_under, in_a_container
from spotwake_sandbox.simulated.pods.volumes import (
    TOKEN_PATH,
    CannotStartError,
    fill_volumes,
    inject_identity,
)
from spotwake_sandbox.site import Site

POD = "SPOTWAKE_SANDBOX_POD"


@dataclass(frozen=True)
class Container:
    """This is a running container. `process` ends when it does, and has its exit code."""

    process: subprocess.Popen[bytes]
    main_pid: int

    def send(self, number: signal.Signals) -> None:
        if self.process.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(self.main_pid, number)


def start_container(
    site: Site,
    kube: Kube,
    pod: Json,
    workload_identity: bool,
    conditions: Conditions,
    routes: Mapping[str, str],
    of_the_image: Mapping[str, str],
) -> Container:
    """Start the pod's container. `routes` maps the Services that it can reach to addresses."""
    spec, metadata = pod["spec"], pod["metadata"]
    container = spec["containers"][0]
    security = spec.get("securityContext", {}) | container.get("securityContext", {})
    if security.get("privileged") or spec.get("initContainers"):
        raise CannotStartError("The sandbox runs neither privileged nor init containers")
    if not (command := container.get("command", []) + container.get("args", [])):
        raise CannotStartError("The sandbox's image has no command of its own")
    root = site.folder / "pods" / metadata["uid"]
    fill_volumes(root, pod, kube)
    volumes, declared = _mounts(root, spec), _declared_environment(pod)
    for service, address in routes.items():
        for name, value in declared.items():
            declared[name] = value.replace(f"//{service}:", f"//{address}:")
    wants_identity = metadata.get("labels", {}).get("azure.workload.identity/use") == "true"
    if workload_identity and wants_identity:
        declared |= inject_identity(site, kube, pod, root / "token")
        volumes.append(Mount(Path(TOKEN_PATH), root / "token"))
    image = image_under(site, conditions)
    given = {
        **image.environment,
        **of_the_image,
        "KUBERNETES_SERVICE_HOST": "127.0.0.1",
        "KUBERNETES_SERVICE_PORT": str(site.ports["kubernetes"]),
        processes.OWNER: str(site.folder),
        POD: metadata["uid"],
    }
    with (site.folder / "logs" / "pods" / f"{metadata['name']}.log").open("ab") as log:
        if site.no_containers:
            return _start_process(root, command, volumes, given, declared, log)
        mounts, variables = in_a_container(site, image)
        user, group = security.get("runAsUser", 0), security.get("runAsGroup", 0)
        read_only = security.get("readOnlyRootFilesystem", False)
        options = bubblewrap.options(volumes, mounts, user, group, read_only)
        return Container(*bubblewrap.start(options, command, given | variables | declared, log))


def _mounts(root: Path, spec: Json) -> list[Mount]:
    empty_dirs = {volume["name"]: volume.get("emptyDir", {}) for volume in spec.get("volumes", [])}
    mounts = []
    for mount in spec["containers"][0].get("volumeMounts", []):
        path, empty_dir = Path(mount["mountPath"]), empty_dirs[mount["name"]]
        if empty_dir.get("medium") == "Memory":
            size = int(parse_quantity(empty_dir.get("sizeLimit")) or 0)
            mounts.append(Mount(path, None, writable=True, size=size))
        else:
            mounts.append(Mount(path, root / mount["name"], writable=not mount.get("readOnly")))
    return mounts


def _start_process(
    root: Path,
    command: list[str],
    volumes: list[Mount],
    given: dict[str, str],
    declared: dict[str, str],
    log: BinaryIO,
) -> Container:
    """Run the container as a plain process, with each path into a volume rewritten."""

    def local(text: str) -> str:
        for volume in volumes:
            if f"{text}/".startswith(f"{volume.path}/"):
                return f"{volume.source or root}{text.removeprefix(str(volume.path))}"
        return text

    environment = given | {name: local(value) for name, value in declared.items()}
    if "TMPDIR" in environment:
        # A socket's path may have 107 bytes, and a DataLoader's workers keep theirs here.
        short = f"/proc/{os.getpid()}/cwd"
        environment["TMPDIR"] = environment["TMPDIR"].replace(str(Path.cwd()), short, 1)
    try:
        process = subprocess.Popen(
            list(map(local, command)),
            cwd=root,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
    except OSError as error:
        raise CannotStartError(f"Cannot run the container's command: {error}") from None
    return Container(process, process.pid)


def _declared_environment(pod: Json) -> dict[str, str]:
    values: dict[str, str] = {}
    for variable in pod["spec"]["containers"][0].get("env", []):
        if "valueFrom" in variable:
            section, key = variable["valueFrom"]["fieldRef"]["fieldPath"].split(".")
            values[variable["name"]] = pod[section][key]
        else:
            values[variable["name"]] = re.sub(
                r"\$\((\w+)\)", lambda use: values.get(use[1], use[0]), variable.get("value", "")
            )
    return values
