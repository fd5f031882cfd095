"""This plugin stands in for azure-native, and writes to the sandbox's resource store."""

import os
import secrets
import string
import sys
import uuid
from pathlib import Path

from spotwake.errors import SpotwakeError
from spotwake_sandbox.kube import Json
from spotwake_sandbox.simulated.azure.entra import MANAGEMENT, issue
from spotwake_sandbox.simulated.providers.plugin import Plugin
from spotwake_sandbox.site import NO_ID, Site

_GROUP = f"/subscriptions/{NO_ID}/resourceGroups/{{resourceGroupName}}"
_IN = f"{_GROUP}/providers/Microsoft"
_CLUSTER = f"{_IN}.ContainerService/managedClusters/{{resourceName}}"
_IDENTITY = f"{_IN}.ManagedIdentity/userAssignedIdentities/{{resourceName}}"
_BUS = f"{_IN}.ServiceBus/namespaces/{{namespaceName}}"
_ACCOUNT = f"{_IN}.Storage/storageAccounts/{{accountName}}"
_NETWORK = f"{_IN}.Network/virtualNetworks/{{virtualNetworkName}}"
_ENDPOINT = f"{_IN}.Network/privateEndpoints/{{privateEndpointName}}"
_ZONE = f"{_IN}.Network/privateDnsZones/{{privateZoneName}}"
_PATHS = {
    "ResourceGroup": _GROUP,
    "ManagedCluster": _CLUSTER,
    "AgentPool": _CLUSTER + "/agentPools/{agentPoolName}",
    "UserAssignedIdentity": _IDENTITY,
    "FederatedIdentityCredential": (
        _IDENTITY + "/federatedIdentityCredentials/{federatedIdentityCredentialResourceName}"
    ),
    "Namespace": _BUS,
    "Queue": _BUS + "/queues/{queueName}",
    "StorageAccount": _ACCOUNT,
    "BlobContainer": _ACCOUNT + "/blobServices/default/containers/{containerName}",
    "RoleAssignment": (
        "{scope}/providers/Microsoft.Authorization/roleAssignments/{roleAssignmentName}"
    ),
    "Budget": "{scope}/providers/Microsoft.Consumption/budgets/{budgetName}",
    "ActionGroup": _IN + ".Insights/actionGroups/{actionGroupName}",
    "MetricAlert": _IN + ".Insights/metricAlerts/{ruleName}",
    "Registry": _IN + ".ContainerRegistry/registries/{registryName}",
    "MaintenanceConfiguration": _CLUSTER + "/maintenanceConfigurations/{configName}",
    "BlobServiceProperties": _ACCOUNT + "/blobServices/{blobServicesName}",
    "RoleDefinition": (
        "{scope}/providers/Microsoft.Authorization/roleDefinitions/{roleDefinitionId}"
    ),
    "VirtualNetwork": _NETWORK,
    "Subnet": _NETWORK + "/subnets/{subnetName}",
    "NetworkSecurityGroup": _IN + ".Network/networkSecurityGroups/{networkSecurityGroupName}",
    "PrivateEndpoint": _ENDPOINT,
    "PrivateDnsZoneGroup": _ENDPOINT + "/privateDnsZoneGroups/{privateDnsZoneGroupName}",
    "PrivateZone": _ZONE,
    "VirtualNetworkLink": _ZONE + "/virtualNetworkLinks/{virtualNetworkLinkName}",
    "Workspace": _IN + ".OperationalInsights/workspaces/{workspaceName}",
    "DiagnosticSetting": "{resourceUri}/providers/Microsoft.Insights/diagnosticSettings/{name}",
    "Vault": _IN + ".KeyVault/vaults/{vaultName}",
}
# Beside names and locations, the real provider replaces for these, and for little else.
_REPLACES = {
    "AgentPool": ["vmSize", "gpuInstanceProfile"],
    "ManagedCluster": [
        "dnsPrefix",
        "linuxProfile",
        "windowsProfile",
        "nodeResourceGroup",
        "networkProfile",
    ],
    "PrivateEndpoint": ["subnet"],
    "Queue": ["requiresDuplicateDetection", "requiresSession", "enablePartitioning"],
}
_AUTO_NAMED = "__autoNamed"


class AzureNative(Plugin):
    """This provider knows the azure-native resource types that the program declares."""

    sdk = "pulumi-azure-native"

    def __init__(self, site: Site) -> None:
        self._site = site

    def check(self, kind: str, name: str, old: Json, new: Json) -> Json:
        key = _parameters(kind)[-1]
        if key in new:
            return new
        made_up = str(uuid.uuid4()) if key == "roleAssignmentName" else name + secrets.token_hex(4)
        return {**new, key: old.get(key, made_up), _AUTO_NAMED: True}

    def replaces(self, kind: str, old: Json, new: Json) -> list[str]:
        keys = [*_parameters(kind), "location", *_REPLACES.get(kind.split(":")[-1], [])]
        return [key for key in keys if old.get(key) != new.get(key)]

    def is_auto_named(self, kind: str, inputs: Json) -> bool:
        return _AUTO_NAMED in inputs

    def preview(self, inputs: Json, outputs: Json) -> Json:
        """Leave nearly all of an update's other outputs unknown, as the real provider does."""
        known = {key: outputs[key] for key in outputs.keys() & {"name", "location"}} | inputs
        known.pop("identity", None)  # it goes in with a list, and comes out with a mapping
        return known

    def write(self, kind: str, inputs: Json, outputs: Json) -> tuple[str, Json]:
        # Another target's pods would be given that target's real addresses.
        if self.config.get("metadataHost", "").partition(":")[0] != "localhost":
            raise SpotwakeError(
                "This shell points at the sandbox, which can only preview a stack for another "
                "target. Use the sandbox stack, or open a new shell."
            )
        path = _path(kind).format(**inputs)
        if not outputs and self._site.call("GET", path):
            raise SpotwakeError(f"cannot create already existing resource {path}")
        return path, self._site.call("PUT", path, inputs)

    def read(self, inputs: Json, outputs: Json) -> tuple[Json, Json] | None:
        live = self._site.call("GET", outputs["id"])
        if live is None:
            return None
        read_only = {"generated", "powerState", *live["generated"]}
        writable = {key: value for key, value in live.items() if key not in read_only}
        return _with_changes(inputs, outputs, writable), live

    def delete(self, outputs: Json) -> None:
        self._site.call("DELETE", outputs["id"])

    def invoke(self, token: str, arguments: Json) -> Json:
        function, user = token.split(":")[-1], os.environ["AZURE_CLIENT_ID"]
        if function == "getClientConfig":
            return {"clientId": user, "objectId": user, "subscriptionId": NO_ID, "tenantId": NO_ID}
        if function == "getClientToken":
            return {"token": issue(self._site, user, MANAGEMENT, 3600, person=True)}
        lists_credentials = function == "listManagedClusterUserCredentials"
        path = _CLUSTER if lists_credentials else _path(function.removeprefix("get"))
        found: Json | None = self._site.call("GET", path.format(**arguments))
        if found is None:
            raise SpotwakeError(f"ResourceNotFound: there is no {path.format(**arguments)}")
        return dict(self._site.call("GET", "/kubeconfig")) if lists_credentials else found


def _with_changes(inputs: Json, before: Json, now: Json) -> Json:
    """As the real provider does, copy all that has changed in Azure, even what was never set."""
    adopted = dict(inputs)
    for key, value in now.items():
        if all(isinstance(each.get(key), dict) for each in (inputs, before, now)):
            adopted[key] = _with_changes(inputs[key], before[key], value)
        elif value != before.get(key):
            adopted[key] = value
    return adopted


def _path(kind: str) -> str:
    try:
        return _PATHS[kind.split(":")[-1]]
    except KeyError:
        raise SpotwakeError(f"The sandbox has no stand-in for {kind}") from None


def _parameters(kind: str) -> list[str]:
    return [name for _, name, _, _ in string.Formatter().parse(_path(kind)) if name]


if __name__ == "__main__":
    AzureNative(Site.read(Path(sys.argv[1]))).serve()
