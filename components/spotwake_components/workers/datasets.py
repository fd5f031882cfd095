"""This module lets workers read the team's Blob containers, and describes their volumes."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import pulumi
from pulumi_azure_native import storage

from spotwake_components.access.roles import Principal, Role, grant
from spotwake_components.settings import DatasetSettings
from spotwake_components.settings.errors import looking_up

DRIVER = "blob.csi.azure.com"
_MOUNT_OPTIONS = (
    "-o allow_other",
    "-o ro",
    # The default mode copies each file whole to the node's disk. This one streams through memory,
    # of which it would otherwise take most, outside any pod's limit.
    "--block-cache",
    "--block-cache-pool-size=1024",
    "--block-cache-block-size=4",
    "--block-cache-prefetch=24",
    # By default the driver makes every folder look empty for ten seconds.
    "--cancel-list-on-mount-seconds=0",
)


@dataclass(frozen=True, kw_only=True)
class Dataset:
    """A `Dataset` is an existing Blob container, with the workers' role assignment on it."""

    name: str
    url: str
    attributes: dict[str, str]
    """These are the CSI volume attributes by which the Blob driver mounts the container."""
    role: pulumi.Resource

    @property
    def mount(self) -> dict[str, Any]:
        return {"name": self._volume_name, "mountPath": f"/data/{self.name}", "readOnly": True}

    def volume(self, client_id: pulumi.Input[str]) -> dict[str, Any]:
        attributes = {**self.attributes, "clientID": client_id}
        csi = {"driver": DRIVER, "readOnly": True, "volumeAttributes": attributes}
        return {"name": self._volume_name, "csi": csi}

    @property
    def _volume_name(self) -> str:
        return f"data-{hashlib.sha256(self.name.encode()).hexdigest()[:8]}"


def grant_datasets(
    name: str, wanted: Mapping[str, DatasetSettings], reader: Principal, parent: pulumi.Resource
) -> list[Dataset]:
    """Look the containers up, and let `reader` read each, but nothing else in its account."""
    options, found = pulumi.InvokeOptions(parent=parent), []
    roles: dict[str, pulumi.Resource] = {}
    for key, data in sorted(wanted.items()):
        place = f"the container {data.container} of {data.account} in {data.resource_group}"
        with looking_up(f"datasets.{key}", place):
            named = {"account_name": data.account, "resource_group_name": data.resource_group}
            account = storage.get_storage_account(**named, opts=options)
            container = storage.get_blob_container(
                **named, container_name=data.container, opts=options
            )
        # Azure refuses a second assignment, so two names for one container share the first.
        if (label := f"{name}-data-{data.account}-{data.container}") not in roles:
            roles[label] = grant(label, Role.STORAGE_BLOB_DATA_READER, reader, container.id, parent)
        attributes = {
            "protocol": "fuse2",
            "resourceGroup": data.resource_group,
            "storageAccount": data.account,
            "containerName": data.container,
            "isHnsEnabled": str(bool(account.is_hns_enabled)).lower(),
            # Without this, the driver would fetch the account's key.
            "mountWithWorkloadIdentityToken": "true",
            "mountOptions": ",".join(_MOUNT_OPTIONS),
        }
        url = f"{account.primary_endpoints.blob.rstrip('/')}/{data.container}"
        found.append(Dataset(name=key, url=url, attributes=attributes, role=roles[label]))
    return found
