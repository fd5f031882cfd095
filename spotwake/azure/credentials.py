"""This module picks the Azure credential, and tells who is signed in with it."""

import base64
import json
import os

from azure.core.credentials import TokenCredential
from azure.identity import AzureCliCredential, EnvironmentCredential, WorkloadIdentityCredential

from spotwake.errors import SpotwakeError


def sign_in() -> TokenCredential:
    """Pick the one credential that the environment names.

    DefaultAzureCredential would probe the metadata address, and on an AKS node could end up
    with the node's own identity.
    """
    if os.environ.get("AZURE_FEDERATED_TOKEN_FILE"):
        try:
            return WorkloadIdentityCredential(connection_timeout=10, read_timeout=20, retry_total=2)
        except ValueError:
            raise SpotwakeError(
                "AZURE_FEDERATED_TOKEN_FILE is set without AZURE_CLIENT_ID and AZURE_TENANT_ID. "
                "Set all three, or none to use `az login`."
            ) from None
    if os.environ.get("AZURE_CLIENT_SECRET") or os.environ.get("AZURE_CLIENT_CERTIFICATE_PATH"):
        return EnvironmentCredential()
    return AzureCliCredential()


def signed_in_as(credential: TokenCredential) -> str:
    """Return the signed-in person's user name, or the object id of any other principal."""
    claims = _claims(credential)
    return str(claims.get("upn") or claims.get("unique_name") or claims.get("oid"))


def object_id_of(credential: TokenCredential) -> str:
    return str(_claims(credential).get("oid"))


def _claims(credential: TokenCredential) -> dict[str, object]:
    payload = credential.get_token("https://storage.azure.com/.default").token.split(".")[1]
    return dict(json.loads(base64.urlsafe_b64decode(f"{payload}==")))
