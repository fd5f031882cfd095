"""This module reads a Key Vault secret over REST, so that no image needs the Key Vault SDK."""

from azure.core import PipelineClient
from azure.core.credentials import TokenCredential
from azure.core.pipeline.policies import BearerTokenCredentialPolicy
from azure.core.rest import HttpRequest, HttpResponse

_SCOPE = "https://vault.azure.net/.default"


def read_secret(url: str, credential: TokenCredential) -> str:
    """Return the newest version of the secret at this URL."""
    client: PipelineClient[HttpRequest, HttpResponse] = PipelineClient(
        url,
        policies=[BearerTokenCredentialPolicy(credential, _SCOPE)],
        connection_timeout=10,
        read_timeout=20,
    )
    with client:
        response = client.send_request(HttpRequest("GET", url, params={"api-version": "7.6"}))
        response.raise_for_status()
        return str(response.json()["value"])
