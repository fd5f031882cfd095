"""A site says where one sandbox lives: its folder, its ports and its keys."""

import base64
import os
import uuid
from functools import cache
from pathlib import Path
from typing import Any

import requests
from pydantic import BaseModel

from spotwake.errors import SpotwakeError

NO_ID = "00000000-0000-0000-0000-000000000000"
ISSUER = "https://oidc.sandbox.invalid/"
METADATA_ADDRESS = "127.0.0.2"
"""The metadata stand-in has an address of its own, so that a network policy can close it."""


class Site(BaseModel, frozen=True):
    """A site holds what every part of a sandbox needs to find the others."""

    folder: Path
    secret: str
    """The secret signs tokens, and is the token for the sandbox's own API and for Kubernetes."""
    ports: dict[str, int]
    no_containers: str | None = None
    """This says why pods run as plain processes, if this machine cannot run containers."""

    @classmethod
    def read(cls, folder: Path) -> "Site":
        return cls.model_validate_json((folder / "site.json").read_text())

    @property
    def url(self) -> str:
        return f"https://localhost:{self.ports['azure']}"

    @property
    def ca(self) -> str:
        return str(self.folder / "ca.crt")

    @property
    def shared(self) -> Path:
        """Pods can write this folder under the same path, so a run can be steered from outside."""
        return self.folder / "shared"

    @property
    def pods_are(self) -> str:
        if not self.no_containers:
            return "Pods run as containers, under bubblewrap."
        return (
            "Pods run as plain processes of yours, since this machine forbids user namespaces "
            f"({self.no_containers})."
        )

    def kubeconfig(self, user: dict[str, Any], host: str = "127.0.0.1") -> dict[str, Any]:
        cluster = {
            "server": f"https://{host}:{self.ports['kubernetes']}",
            "certificate-authority-data": base64.b64encode(Path(self.ca).read_bytes()).decode(),
        }
        return kubeconfig(cluster, user)

    def call(self, method: str, path: str, body: object = None) -> Any:
        """Call the sandbox's own API. A missing resource gives None."""
        session = direct_session(self.ca, self.secret)
        response = session.request(method, f"{self.url}/sandbox{path}", json=body, timeout=60)
        if response.status_code == 404 and method == "GET":
            return None
        if not response.ok:
            raise SpotwakeError("{code}: {message}".format(**response.json()["error"]))
        return response.json()


def kubeconfig(cluster: dict[str, Any], user: dict[str, Any]) -> dict[str, Any]:
    return {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "sandbox", "cluster": cluster}],
        "users": [{"name": "sandbox", "user": user}],
        "contexts": [{"name": "sandbox", "context": {"cluster": "sandbox", "user": "sandbox"}}],
        "current-context": "sandbox",
    }


@cache
def direct_session(ca: str, token: str) -> requests.Session:
    session = requests.Session()
    session.trust_env = False
    session.verify = ca
    session.headers["Authorization"] = f"Bearer {token}"
    return session


def no_proxy() -> dict[str, str]:
    hosts = ",".join(filter(None, ["localhost,127.0.0.1", os.environ.get("no_proxy")]))
    return {"NO_PROXY": hosts, "no_proxy": hosts}


def object_id(user: str) -> str:
    return str(uuid.uuid5(uuid.NAMESPACE_OID, user))
