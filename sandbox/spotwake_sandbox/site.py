"""Where one sandbox lives, and the conditions that it simulates."""

import base64
import os
import uuid
from functools import cache
from pathlib import Path
from typing import Any, Literal

import requests
from pydantic import BaseModel, Field

from spotwake.errors import SpotwakeError

NO_ID = "00000000-0000-0000-0000-000000000000"
ISSUER = "https://oidc.sandbox.invalid/"

Health = Literal["up", "down", "throttled", "silent"]


class Conditions(BaseModel, extra="forbid", validate_assignment=True):
    """What `spotwake-sandbox set` changes. All of it is simulated."""

    boot_seconds: float = Field(default=2, ge=0)
    pull_seconds: float = Field(default=3, ge=0)
    minute_seconds: float = Field(default=2, ge=0)
    notice_seconds: float = Field(default=10, ge=0)
    node_removal_seconds: float = Field(default=1, ge=0)
    token_seconds: int = Field(default=3600, ge=1)
    preempt_event: bool = True
    drain: bool = True
    spot_shortage: bool = False
    spot_quota: int = Field(default=10_000, ge=0)
    service_bus: Health = "up"
    blob: Health = "up"
    token: Health = "up"
    roles_apply: bool = True
    hold_blob: str = ""
    hold_after: bool = False
    keda_runs: bool = True
    gpu: Literal["fine", "absent", "unadvertised", "hidden", "mig"] = "fine"
    image: Literal["complete", "bare", "missing"] = "complete"
    egress: bool = True


class Site(BaseModel, frozen=True):
    folder: Path
    secret: str
    """Signs tokens, and is itself the token for the sandbox's own API and for Kubernetes."""
    ports: dict[str, int]

    @classmethod
    def read(cls, folder: Path) -> "Site":
        return cls.model_validate_json((folder / "site.json").read_text())

    @property
    def url(self) -> str:
        return f"https://localhost:{self.ports['azure']}"

    @property
    def ca(self) -> str:
        return str(self.folder / "ca.crt")

    def kubeconfig(self, user: dict[str, Any], host: str = "127.0.0.1") -> dict[str, Any]:
        cluster = {
            "server": f"https://{host}:{self.ports['kubernetes']}",
            "certificate-authority-data": base64.b64encode(Path(self.ca).read_bytes()).decode(),
        }
        return kubeconfig(cluster, user)

    def call(self, method: str, path: str, body: object = None) -> Any:
        """The sandbox's own API. A missing resource gives None."""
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
