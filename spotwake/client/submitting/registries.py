"""This module asks a registry which digest a tag stands for, by the OCI distribution protocol.

Nodes pull without signing in, or from an Azure Container Registry as their own identity. This asks
in the same two ways, and so reads no Docker configuration.
"""

import hashlib
from functools import partial
from urllib.request import parse_http_list, parse_keqv_list

import requests
from azure.core.credentials import TokenCredential
from azure.core.exceptions import AzureError

from spotwake.azure.errors import first_line
from spotwake.errors import SpotwakeError
from spotwake.model.fields.images import DOCKER_HUB, Reference

_TIMEOUT_SECONDS = 15
_AZURE_REGISTRIES, _AZURE_SCOPE = ".azurecr.io", "https://containerregistry.azure.net/.default"
# Without these, a registry would convert an index of platforms, and give another digest.
_MANIFESTS = (
    "application/vnd.oci.image.index.v1+json",
    "application/vnd.oci.image.manifest.v1+json",
    "application/vnd.docker.distribution.manifest.list.v2+json",
    "application/vnd.docker.distribution.manifest.v2+json",
)


def digest_of(image: Reference, credential: TokenCredential) -> str:
    tagged = f"{image.name}:{image.tag}"
    instead = f"Or name the image by its digest, as in {image.name}@sha256:…"
    try:
        with requests.Session() as session:
            return _ask(session, image, credential)
    except (requests.RequestException, AzureError, LookupError) as error:
        reply = getattr(error, "response", None)
        status = None if reply is None else reply.status_code
        if status == 404:
            problem = f"there is no image {tagged}. Check its name and tag, or push it."
        elif status in (401, 403) and image.registry.endswith(_AZURE_REGISTRIES):
            problem = (
                f"you may not read {tagged}, or there is no such repository. Ask for the role "
                f"AcrPull or Container Registry Repository Reader there. {instead}"
            )
        elif status in (401, 403):
            problem = (
                f"there is no public image {tagged}. Check its name. Nodes can pull a private "
                "image only from the stack's Azure Container Registry."
            )
        else:
            problem = f"cannot ask for the digest of {tagged}: {first_line(error)}. {instead}"
        raise SpotwakeError(f"image: {problem}") from None


def _ask(session: requests.Session, image: Reference, credential: TokenCredential) -> str:
    host = f"registry-1.{DOCKER_HUB}" if image.registry == DOCKER_HUB else image.registry
    url = f"https://{host}/v2/{image.repository}/manifests/{image.tag}"
    headers = {"Accept": ", ".join(_MANIFESTS)}
    # Docker Hub counts a GET against the limit on pulls, and a HEAD not.
    ask = partial(session.request, url=url, headers=headers, timeout=_TIMEOUT_SECONDS)
    reply = ask("HEAD")
    scheme, _, challenge = reply.headers.get("WWW-Authenticate", "").partition(" ")
    if reply.status_code == 401 and scheme.lower() == "bearer":
        asked = parse_keqv_list(parse_http_list(challenge))
        headers["Authorization"] = f"Bearer {_token(session, image, asked, credential)}"
        reply = ask("HEAD")
    reply.raise_for_status()
    if digest := reply.headers.get("Docker-Content-Digest"):
        return digest
    (reply := ask("GET")).raise_for_status()
    return f"sha256:{hashlib.sha256(reply.content).hexdigest()}"


def _token(
    session: requests.Session,
    image: Reference,
    challenge: dict[str, str],
    credential: TokenCredential,
) -> str:
    def call(method: str, url: str, **arguments: dict[str, str | None]) -> dict[str, str]:
        query, form = arguments.get("query"), arguments.get("form")
        reply = session.request(method, url, params=query, data=form, timeout=_TIMEOUT_SECONDS)
        reply.raise_for_status()
        return dict(reply.json())

    service = {"service": challenge.get("service")}
    wanted = {**service, "scope": f"repository:{image.repository}:pull"}
    if not image.registry.endswith(_AZURE_REGISTRIES):
        granted = call("GET", challenge["realm"], query=wanted)
        return granted.get("token") or granted["access_token"]
    # The user's token goes only to the registry itself, whatever the challenge names.
    oauth = f"https://{image.registry}/oauth2"
    own = {"grant_type": "access_token", "access_token": credential.get_token(_AZURE_SCOPE).token}
    exchanged = call("POST", f"{oauth}/exchange", form={**service, **own})
    form = {**wanted, "grant_type": "refresh_token", "refresh_token": exchanged["refresh_token"]}
    return call("POST", f"{oauth}/token", form=form)["access_token"]
