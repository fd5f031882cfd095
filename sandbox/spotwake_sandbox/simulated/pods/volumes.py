"""This module fills a pod's folders, as the kubelet and the workload identity webhook do."""

import base64
from pathlib import Path

from spotwake_sandbox.kube import Json, Kube
from spotwake_sandbox.simulated.azure.entra import EXCHANGE
from spotwake_sandbox.site import NO_ID, Site

TOKEN_PATH = "/var/run/secrets/azure/tokens/azure-identity-token"


class CannotStartError(Exception):
    """The pod stays Pending, as it would on a real node."""


def service_account_token(kube: Kube, namespace: str, account: str, **spec: object) -> str:
    request = {"spec": {"audiences": [EXCHANGE], "expirationSeconds": 7 * 86400, **spec}}
    path = f"/api/v1/namespaces/{namespace}/serviceaccounts/{account}/token"
    return str(kube.create(path, request)["status"]["token"])


def fill_volumes(root: Path, pod: Json, kube: Kube) -> None:
    """Give each of the pod's volumes a folder under `root`, with its contents."""
    for volume in pod["spec"].get("volumes", []):
        _fill(root / volume["name"], volume, pod["metadata"]["namespace"], kube)
        if "projected" in volume:
            _project(root / volume["name"], volume["projected"]["sources"], pod, kube)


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


def inject_identity(site: Site, kube: Kube, pod: Json, token_file: Path) -> dict[str, str]:
    """Write the pod's token, and return the variables that the webhook adds."""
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
        "AZURE_FEDERATED_TOKEN_FILE": TOKEN_PATH,
    }
