"""This module makes the worker's few calls to Kubernetes. Training depends on none of them.

Python 3.7 must be able to import this, so that the worker can report that it is too old.
"""

from __future__ import annotations

import json
import logging
import os
import re
import ssl
import threading
import time
import urllib.request
from http.client import HTTPException
from pathlib import Path
from typing import Any

from spotwake import pod_environment
from spotwake.labels import BAD_GPU_TAINT, WORKER_EVENTS

log = logging.getLogger(__name__)

GAVE_UP = os.EX_TEMPFAIL
"""The worker exits with this code after an outage, so that the run is not blamed."""

_TIMEOUT_SECONDS = 5
_MAX_EVENTS = 50


class Kubernetes:
    """This client calls the API server with the pod's own token. A failed call returns None."""

    def __init__(self) -> None:
        host = os.environ["KUBERNETES_SERVICE_HOST"]
        port = os.environ["KUBERNETES_SERVICE_PORT"]
        self._url = f"https://{f'[{host}]' if ':' in host else host}:{port}/api/v1"
        self._folder = Path(os.environ[pod_environment.KUBERNETES_DIR])
        self._namespace = os.environ[pod_environment.NAMESPACE]

    def cause_of_own_death(self, pod_name: str) -> str | None:
        """Return why an earlier pod died, if that is known and was the pod's own fault."""
        pod = self._call("GET", f"/namespaces/{self._namespace}/pods/{pod_name}")
        return cause_of_death(pod) if pod else None

    def keep_workers_off_this_node(self, fault: str) -> bool:
        """Taint this node as having a bad GPU, and return whether that succeeded."""
        value = re.sub(r"[^A-Za-z0-9]+", "-", fault)[:63].strip("-")
        return self.taint_own_node({"key": BAD_GPU_TAINT, "value": value, "effect": "NoSchedule"})

    @property
    def _node_path(self) -> str:
        return f"/nodes/{os.environ[pod_environment.NODE]}"

    def own_node(self) -> Any:
        return self._call("GET", self._node_path)

    def taint_own_node(self, taint: dict[str, str]) -> bool:
        """Add a taint in place of any other with its key, and return whether that succeeded."""
        for _ in range(3):
            node = self.own_node()
            if node:
                taints = node["spec"].get("taints", [])
                if any(taint.items() <= each.items() for each in taints):
                    return True
                others = [each for each in taints if each["key"] != taint["key"]]
                # The controller goes by this timestamp when it lifts the taint.
                dated = {**taint, "timeAdded": _timestamp()}
                # With the version, the patch fails rather than undo another change to the taints.
                version = {"resourceVersion": node["metadata"]["resourceVersion"]}
                patch = {"metadata": version, "spec": {"taints": [*others, dated]}}
                if self._call("PATCH", self._node_path, patch):
                    return True
        return False

    def report_event(self, reason: str, message: str, *, warning: bool) -> None:
        """Put an event on this pod, for `spotwake status`, `doctor` and `kubectl describe`."""
        pod = {"kind": "Pod", "namespace": self._namespace, "name": os.environ[pod_environment.POD]}
        event = {
            "metadata": {"generateName": f"{pod['name']}."},
            "involvedObject": {**pod, "uid": os.environ[pod_environment.POD_UID]},
            "source": {"component": WORKER_EVENTS},
            "type": "Warning" if warning else "Normal",
            "reason": reason,
            "message": message[:1000],
            "lastTimestamp": _timestamp(),
        }
        self._call("POST", f"/namespaces/{self._namespace}/events", event)

    def _call(self, method: str, path: str, body: object = None) -> Any:
        kind = "merge-patch+json" if method == "PATCH" else "json"
        try:
            headers = {
                "Authorization": f"Bearer {(self._folder / 'token').read_text()}",
                "Content-Type": f"application/{kind}",
            }
            tls = ssl.create_default_context(cafile=self._folder / "ca.crt")
            opener = urllib.request.build_opener(
                urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=tls)
            )
            data = None if body is None else json.dumps(body).encode()
            request = urllib.request.Request(self._url + path, data, headers, method=method)
            with opener.open(request, timeout=_TIMEOUT_SECONDS) as response:
                return json.load(response)
        except (OSError, HTTPException, ValueError) as error:
            log.info("The Kubernetes request %s %s failed: %s", method, path, error)
            return None


def _timestamp() -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())


def cause_of_death(pod: dict[str, Any]) -> str | None:
    """Return why a pod died if its status shows a fault of its own, such as too much memory."""
    status = pod["status"]
    if status.get("reason") == "Evicted":  # by the kubelet, for memory or disk
        return f"the pod was stopped for using too much: {status.get('message', '').strip()}"
    ended = (status.get("containerStatuses") or [{}])[0].get("state", {}).get("terminated")
    if ended and ended.get("reason") == "OOMKilled":
        return "the whole pod was killed for exceeding its memory limit"
    disrupted = "deletionTimestamp" in pod["metadata"] or any(
        (condition["type"], condition["status"]) == ("DisruptionTarget", "True")
        for condition in status.get("conditions", [])
    )
    # A kill for memory is sometimes reported as a plain error.
    if ended and ended.get("reason") == "Error" and ended["exitCode"] != GAVE_UP and not disrupted:
        return f"the whole pod died with exit code {ended['exitCode']}, on a healthy node"
    return None


class EventHandler(logging.Handler):
    """This handler reports warnings, and log records with an `event` attribute, as pod events."""

    def __init__(self, kubernetes: Kubernetes) -> None:
        super().__init__()
        self._kubernetes = kubernetes
        self._reported: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        warning, message = record.levelno >= logging.WARNING, record.getMessage()
        reason = getattr(record, "event", "WorkerWarning" if warning else None)
        if reason and message not in self._reported and len(self._reported) < _MAX_EVENTS:
            self._reported.add(message)
            thread = threading.Thread(
                target=lambda: self._kubernetes.report_event(reason, message, warning=warning),
                daemon=True,
            )
            thread.start()
            # The worker may exit right after an error, so wait until that event is sent. No other
            # event may delay the worker.
            thread.join(_TIMEOUT_SECONDS if record.levelno >= logging.ERROR else 0)
