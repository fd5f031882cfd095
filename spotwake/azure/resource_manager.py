"""This module calls Azure Resource Manager over REST.

Its SDKs would add four large packages for the sake of six calls.
"""

from collections.abc import Iterator
from typing import Any

from azure.core import PipelineClient
from azure.core.credentials import TokenCredential
from azure.core.pipeline.policies import BearerTokenCredentialPolicy, RetryPolicy
from azure.core.rest import HttpRequest, HttpResponse

SCOPE = "https://management.azure.com/.default"
COMPUTE_API = "2024-11-01"


class ResourceManager:
    """`ResourceManager` is a signed-in client of Resource Manager's REST API."""

    def __init__(self, url: str, credential: TokenCredential) -> None:
        self._url = url
        self._client: PipelineClient[HttpRequest, HttpResponse] = PipelineClient(
            url,
            policies=[RetryPolicy(retry_total=2), BearerTokenCredentialPolicy(credential, SCOPE)],
            connection_timeout=10,
            read_timeout=60,
        )

    def call(self, method: str, path: str, api_version: str, **query: str) -> Any:
        params = {"api-version": api_version, **query}
        return self._send(HttpRequest(method, self._url + path, params=params))

    def post(self, path: str, api_version: str, body: object) -> Any:
        params = {"api-version": api_version}
        return self._send(HttpRequest("POST", self._url + path, params=params, json=body))

    def items(self, path: str, api_version: str, **query: str) -> Iterator[Any]:
        page = self.call("GET", path, api_version, **query)
        yield from page["value"]
        while link := page.get("nextLink"):
            page = self._send(HttpRequest("GET", link))
            yield from page["value"]

    def _send(self, request: HttpRequest) -> Any:
        response = self._client.send_request(request)
        response.raise_for_status()
        return response.json() if response.content else None
