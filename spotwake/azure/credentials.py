"""Signing in to Azure, and explaining its refusals."""

import base64
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager

from azure.core.credentials import TokenCredential
from azure.core.exceptions import AzureError, ClientAuthenticationError, HttpResponseError
from azure.identity import AzureCliCredential, EnvironmentCredential, WorkloadIdentityCredential
from azure.servicebus.exceptions import (
    ServiceBusAuthenticationError,
    ServiceBusAuthorizationError,
)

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
    """A person's sign-in name, or else the principal's object id."""
    payload = credential.get_token("https://storage.azure.com/.default").token.split(".")[1]
    claims = json.loads(base64.urlsafe_b64decode(f"{payload}=="))
    return str(claims.get("upn") or claims.get("unique_name") or claims.get("oid"))


@contextmanager
def explained(action: str) -> Iterator[None]:
    """Turn an Azure SDK failure during `action` into a cause and a remedy."""
    try:
        yield
    except AzureError as error:
        raise SpotwakeError(f"Cannot {action}: {explain(error)}") from error


def explain(error: AzureError) -> str:
    cause = (str(error).strip() or type(error).__name__).splitlines()[0].rstrip(".")
    inner = error.inner_exception
    if isinstance(error, ServiceBusAuthenticationError | ServiceBusAuthorizationError) or (
        isinstance(error, HttpResponseError) and error.status_code == 403
    ):
        return (
            f"access was refused ({cause}). The stack's `operators` setting says who has access, "
            "and a new role takes up to ten minutes to apply."
        )
    if isinstance(error, ClientAuthenticationError) or isinstance(inner, ClientAuthenticationError):
        return f"sign-in failed ({cause}). Run `az login`, or check the AZURE_* variables."
    return f"{cause}. Check that the stack is deployed and can be reached."
