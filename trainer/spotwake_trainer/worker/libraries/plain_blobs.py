"""This module reads the runs' container without the SDKs, as the pod's variables direct."""

import json
import os
import ssl
import urllib.request
from collections.abc import Callable
from http import HTTPStatus
from pathlib import Path
from urllib.error import HTTPError
from urllib.parse import quote, urlencode

from spotwake import pod_environment

_TIMEOUT_SECONDS = 10
_IDENTITY = ("AUTHORITY_HOST", "TENANT_ID", "CLIENT_ID", "FEDERATED_TOKEN_FILE")


def is_in_reach() -> bool:
    """Return whether the pod names a container, and a workload identity to sign in with."""
    return all(os.environ.get(f"AZURE_{name}") for name in _IDENTITY) and bool(_container_url())


def signed_in_reader() -> Callable[[str], bytes | None]:
    """Return a function that reads a blob, or returns None if that is missing. Nothing retries."""
    # As the SDKs do, trust the authorities that this variable names.
    tls = ssl.create_default_context(cafile=os.environ.get("REQUESTS_CA_BUNDLE") or None)
    # Without the usual handlers, a token follows no redirect and never travels unencrypted.
    opener = urllib.request.OpenerDirector()
    for handler in (
        urllib.request.ProxyHandler(),
        urllib.request.HTTPSHandler(context=tls),
        urllib.request.UnknownHandler(),
        urllib.request.HTTPErrorProcessor(),
        urllib.request.HTTPDefaultErrorHandler(),
    ):
        opener.add_handler(handler)

    def send(request: urllib.request.Request) -> bytes:
        with opener.open(request, timeout=_TIMEOUT_SECONDS) as reply:
            return bytes(reply.read())

    container = _container_url()
    token = json.loads(send(_token_request()))["access_token"]
    # Blob Storage takes a token only with a version, of 2017-11-09 or later.
    headers = {"Authorization": f"Bearer {token}", "x-ms-version": "2023-11-03"}

    def read(name: str) -> bytes | None:
        try:
            return send(urllib.request.Request(f"{container}/{quote(name)}", headers=headers))
        except HTTPError as error:
            if error.code != HTTPStatus.NOT_FOUND:
                raise
            return None

    return read


def _container_url() -> str:
    return str(json.loads(os.environ[pod_environment.PLATFORM])["container_url"])


def _token_request() -> urllib.request.Request:
    """Trade the service account's token for one of Entra's, as azure-identity would."""
    form = {
        "grant_type": "client_credentials",
        "scope": "https://storage.azure.com/.default",
        "client_id": os.environ["AZURE_CLIENT_ID"],
        "client_assertion_type": "urn:ietf:params:oauth:client-assertion-type:jwt-bearer",
        "client_assertion": Path(os.environ["AZURE_FEDERATED_TOKEN_FILE"]).read_text().strip(),
    }
    authority, tenant = os.environ["AZURE_AUTHORITY_HOST"], os.environ["AZURE_TENANT_ID"]
    url = f"{authority.rstrip('/')}/{tenant}/oauth2/v2.0/token"
    return urllib.request.Request(url, urlencode(form).encode())
