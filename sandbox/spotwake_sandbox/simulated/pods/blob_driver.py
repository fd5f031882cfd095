"""This stand-in for AKS's Blob driver fills a pod's volume with a copy of a container."""

import shutil
from pathlib import Path

from spotwake_sandbox.kube import Json, Kube
from spotwake_sandbox.simulated.azure.blobs import Blobs
from spotwake_sandbox.simulated.azure.entra import STORAGE, Entra
from spotwake_sandbox.simulated.azure.management.resources import Resources
from spotwake_sandbox.simulated.azure.refusal import RefusalError
from spotwake_sandbox.simulated.pods.volumes import CannotStartError, service_account_token

_NAME = "blob.csi.azure.com"


class BlobDriver:
    """The driver reads as the identity that the volume names, with the pod's own token."""

    def __init__(self, resources: Resources, entra: Entra, blobs: Blobs, kube: Kube) -> None:
        self._resources, self._entra, self._blobs, self._kube = resources, entra, blobs, kube

    def mount(self, root: Path, pod: Json) -> None:
        for volume in (each for each in pod["spec"].get("volumes", []) if "csi" in each):
            try:
                self._fill(root / volume["name"], volume["csi"], pod)
            except RefusalError as refusal:
                raise CannotStartError(
                    f'MountVolume.SetUp failed for volume "{volume["name"]}" : {refusal}'
                ) from None

    def _fill(self, folder: Path, csi: Json, pod: Json) -> None:
        drivers = (self._resources.cluster or {}).get("storageProfile", {})
        if csi["driver"] != _NAME or not drivers.get("blobCSIDriver", {}).get("enabled"):
            message = f"driver name {csi['driver']} not found in the list of registered CSI drivers"
            raise RefusalError(404, "NotFound", message)
        given = {key.lower(): value for key, value in csi["volumeAttributes"].items()}
        if given.get("mountwithworkloadidentitytoken") != "true":
            raise RefusalError(403, "AuthorizationFailed", "the identity may not list the keys")
        namespace, account = pod["metadata"]["namespace"], pod["spec"]["serviceAccountName"]
        assertion = service_account_token(self._kube, namespace, account)
        token = self._entra.exchange(given["clientid"], assertion, STORAGE)["access_token"]
        blobs = self._blobs.read_all(given["storageaccount"], given["containername"], token)
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        for name, data in blobs.items():
            if (file := folder / name).resolve().is_relative_to(folder.resolve()):
                file.parent.mkdir(parents=True, exist_ok=True)
                file.write_bytes(data)
