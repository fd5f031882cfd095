"""This module speaks plain JSON to Kubernetes, since the stand-ins handle objects of any kind."""

import json
import re
from collections import Counter
from datetime import UTC, datetime
from typing import Any

import requests

from spotwake_sandbox.site import Site, direct_session

Json = dict[str, Any]

PROVIDER = "pulumi-kubernetes"
"""The field managers that own what a stack declares have names that begin with this."""


class KubeError(Exception):
    """The API server has refused a request."""


class Kube:
    """`Kube` calls the sandbox's API server, by default as its administrator."""

    def __init__(self, site: Site, token: str | None = None) -> None:
        self._url = f"https://127.0.0.1:{site.ports['kubernetes']}"
        self._session = direct_session(site.ca, token or site.secret)
        self._writes = Counter[str]()

    def writes_to(self, path: str) -> int:
        """Count this client's requests that may have changed an object of the path's kind."""
        return self._writes[_resource_of(path)]

    def get(self, path: str) -> Any:
        return self._send("GET", path)

    def items(self, path: str) -> list[Json]:
        return list((self.get(path) or {}).get("items", []))

    def watch(self, path: str) -> requests.Response:
        """Open the stream of changes to a collection, from a recent state on."""
        query = {"watch": "true", "resourceVersion": "0"}
        return self._session.get(self._url + path, params=query, stream=True, timeout=(30, None))

    def create(self, path: str, body: Json) -> Any:
        return self._send("POST", path, body)

    def merge(self, path: str, body: Json) -> Any:
        return self._send("PATCH", path, body, "application/merge-patch+json")

    def patch(self, path: str, body: Json) -> Any:
        return self._send("PATCH", path, body, "application/strategic-merge-patch+json")

    def apply(self, body: Json, manager: str = "sandbox", *, force: bool = True) -> Any:
        """Apply an object on the server's side, which refuses a misspelled field.

        Without `force`, the server also refuses to change a field that another manager owns.
        """
        query = f"fieldManager={manager}&force={str(force).lower()}&fieldValidation=Strict"
        path = f"{path_of(body)}?{query}"
        applied = self._send("PATCH", path, body, "application/apply-patch+yaml")
        if applied is None:
            raise KubeError(f"No such namespace or kind of object: {path_of(body)}")
        return applied

    def delete(self, path: str, **options: object) -> Any:
        return self._send("DELETE", path, options)

    def report(self, pod: Json, reason: str, message: str, kind: str = "Normal") -> None:
        """Put an event on a pod."""
        about = {key: pod["metadata"][key] for key in ("name", "namespace", "uid")}
        event = {
            "metadata": {"generateName": f"{about['name']}."},
            "involvedObject": {"kind": "Pod", **about},
            "type": kind,
            "reason": reason,
            "message": message,
            "lastTimestamp": timestamp(),
        }
        self.create(f"/api/v1/namespaces/{about['namespace']}/events", event)

    def _send(
        self, method: str, path: str, body: object = None, kind: str = "application/json"
    ) -> Any:
        """Return the reply, or None if the object does not exist."""
        data = None if body is None else json.dumps(body)
        try:
            response = self._session.request(
                method, self._url + path, data=data, headers={"Content-Type": kind}, timeout=30
            )
        finally:
            self._writes[_resource_of(path)] += method != "GET"
        if response.status_code == 404:
            return None
        if not response.ok:
            raise KubeError(f"{method} {path}: {response.status_code} {response.text}")
        return response.json()


def path_of(item: Json) -> str:
    version, metadata = item["apiVersion"], item["metadata"]
    root = f"/apis/{version}" if "/" in version else f"/api/{version}"
    namespace = f"/namespaces/{metadata['namespace']}" if metadata.get("namespace") else ""
    kind = item["kind"].lower()
    plural = kind.removesuffix("y") + "ies" if kind.endswith("y") else kind + "s"
    return f"{root}{namespace}/{plural}/{metadata['name']}"


def is_declared(metadata: Json) -> bool:
    """Return whether a stack has declared the object that has this metadata."""
    return any(each["manager"].startswith(PROVIDER) for each in metadata.get("managedFields", []))


def _resource_of(path: str) -> str:
    found = re.match(r"/(?:api|apis/[^/]+)/[^/]+/(?:namespaces/[^/]+/)?(\w+)", path)
    return found[1] if found else ""


def timestamp() -> str:
    return f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%S.%fZ}"
