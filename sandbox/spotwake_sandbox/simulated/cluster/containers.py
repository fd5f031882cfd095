"""A pod's container as a local process, given only what its spec declares."""

import base64
import os
import re
import subprocess
from pathlib import Path

from spotwake_sandbox.conditions import Conditions
from spotwake_sandbox.host import processes
from spotwake_sandbox.kube import Json, Kube
from spotwake_sandbox.simulated.azure.entra import EXCHANGE
from spotwake_sandbox.simulated.cluster.image import image_environment
from spotwake_sandbox.site import NO_ID, Site

POD = "SPOTWAKE_SANDBOX_POD"


class CannotStartError(Exception):
    """The pod stays Pending, as it would on a real node."""


def start_container(
    site: Site, kube: Kube, pod: Json, workload_identity: bool, conditions: Conditions
) -> subprocess.Popen[bytes]:
    spec, metadata = pod["spec"], pod["metadata"]
    container = spec["containers"][0]
    if container.get("securityContext", {}).get("privileged") or spec.get("initContainers"):
        raise CannotStartError("The sandbox runs neither privileged nor init containers")
    root = site.folder / "pods" / metadata["uid"]
    for volume in spec.get("volumes", []):
        _fill(root / volume["name"], volume, metadata["namespace"], kube)
        if "projected" in volume:
            _project(root / volume["name"], volume["projected"]["sources"], pod, kube)
    mounts = {mount["mountPath"]: root / mount["name"] for mount in container["volumeMounts"]}

    def local(text: str) -> str:
        """There is no mount namespace, so a path into a volume is rewritten."""
        for path, folder in mounts.items():
            if f"{text}/".startswith(f"{path}/"):
                return f"{folder}{text.removeprefix(path)}"
        return text

    environment = {
        **image_environment(site, conditions),
        "KUBERNETES_SERVICE_HOST": "127.0.0.1",
        "KUBERNETES_SERVICE_PORT": str(site.ports["kubernetes"]),
        **{name: local(value) for name, value in _declared_environment(pod).items()},
        processes.OWNER: str(site.folder),
        POD: metadata["uid"],
    }
    if "TMPDIR" in environment:
        # A socket's path may have 107 bytes, and a DataLoader's workers keep theirs here.
        short = f"/proc/{os.getpid()}/cwd"
        environment["TMPDIR"] = environment["TMPDIR"].replace(str(Path.cwd()), short, 1)
    if (
        workload_identity
        and metadata.get("labels", {}).get("azure.workload.identity/use") == "true"
    ):
        environment |= _identity(site, kube, pod, root / "token")
    with (site.folder / "logs" / "pods" / f"{metadata['name']}.log").open("ab") as log:
        try:
            return subprocess.Popen(
                [local(word) for word in container.get("command", []) + container.get("args", [])],
                cwd=root,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
        except (OSError, IndexError) as error:
            raise CannotStartError(f"Cannot run the container's command: {error}") from None


def service_account_token(kube: Kube, namespace: str, account: str, **spec: object) -> str:
    request = {"spec": {"audiences": [EXCHANGE], "expirationSeconds": 7 * 86400, **spec}}
    path = f"/api/v1/namespaces/{namespace}/serviceaccounts/{account}/token"
    return str(kube.create(path, request)["status"]["token"])


def _fill(folder: Path, volume: Json, namespace: str, kube: Kube) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    if "configMap" in volume:
        path, encoded = f"configmaps/{volume['configMap']['name']}", "binaryData"
    elif "secret" in volume:
        path, encoded = f"secrets/{volume['secret']['secretName']}", "data"
    else:
        return
    source = kube.get(f"/api/v1/namespaces/{namespace}/{path}")
    if source is None:
        raise CannotStartError(f"MountVolume.SetUp failed: {path} not found")
    for name, content in source.get(encoded, {}).items():
        (folder / name).write_bytes(base64.b64decode(content))
    for name, text in source.get("data", {}).items() if "configMap" in volume else []:
        (folder / name).write_text(text)


def _project(folder: Path, sources: list[Json], pod: Json, kube: Kube) -> None:
    namespace, account = pod["metadata"]["namespace"], pod["spec"]["serviceAccountName"]
    for source in sources:
        if "serviceAccountToken" in source:
            bound = {"kind": "Pod", "name": pod["metadata"]["name"]}
            token = service_account_token(
                kube, namespace, account, audiences=[], boundObjectRef=bound
            )
            (folder / source["serviceAccountToken"]["path"]).write_text(token)
        else:
            _fill(folder, source, namespace, kube)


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


def _identity(site: Site, kube: Kube, pod: Json, token_file: Path) -> dict[str, str]:
    """What the workload identity webhook injects."""
    namespace, name = pod["metadata"]["namespace"], pod["spec"]["serviceAccountName"]
    account = kube.get(f"/api/v1/namespaces/{namespace}/serviceaccounts/{name}")
    if account is None:
        raise CannotStartError(f"serviceaccounts {name} not found")
    token_file.write_text(service_account_token(kube, namespace, name))
    annotations = account["metadata"].get("annotations", {})
    return {
        "AZURE_CLIENT_ID": annotations.get("azure.workload.identity/client-id", ""),
        "AZURE_TENANT_ID": NO_ID,
        "AZURE_AUTHORITY_HOST": site.url,
        "AZURE_FEDERATED_TOKEN_FILE": str(token_file),
    }
