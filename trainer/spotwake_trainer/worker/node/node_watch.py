"""This module taints a node that is about to be evicted, or whose GPU is unhealthy."""

import logging
import threading
import time
from typing import NoReturn

from spotwake.labels import EVICTION_TAINT
from spotwake_trainer.worker.node.eviction_notices import Notices
from spotwake_trainer.worker.node.kubernetes import Kubernetes

log = logging.getLogger(__name__)

_LOOK_SECONDS, _HEALTH_SECONDS = 0.2, 30
# AKS's Node Problem Detector sets these conditions, and takes no action on them. Each counts once
# it has held for this many seconds, since the driver and its licence come after the node does.
# AKS's pages spell the condition for XID errors in several ways. Throttling and NVLink are left
# out, since a run goes on with those.
_SICKNESSES = {
    **dict.fromkeys(("XIDError", "XIDErrors", "GPUXIDErrors"), 0),
    "GPUMissing": 300,
    "NVIDIAGRIDStatusInvalid": 600,
}


class NodeWatch:
    """A node watch taints the worker's node on Azure's eviction events and AKS's GPU conditions."""

    def __init__(self, kubernetes: Kubernetes, notices: Notices, grace_seconds: float) -> None:
        self._kubernetes, self._notices, self._grace_seconds = kubernetes, notices, grace_seconds
        self._effect: str | None = None
        self._sick_since: dict[str, float] = {}
        self._lock = threading.Lock()

    def start(self) -> None:
        threading.Thread(target=self._watch, daemon=True).start()

    def taint_for_an_eviction(self) -> None:
        """Taint the node NoSchedule on a Preempt event, or PreferNoSchedule on an early warning."""
        with self._lock:
            warned = "PreferNoSchedule" if self._notices.is_warned else None
            effect = "NoSchedule" if self._notices.is_preempted else warned
            if effect and effect != self._effect:
                if effect == warned:
                    log.info("Azure warns that this node may be evicted; training on")
                self._kubernetes.taint_own_node({"key": EVICTION_TAINT, "effect": effect})
            self._effect = effect

    def leave_a_sick_node(self) -> None:
        """If AKS reports a lasting GPU fault, taint the node and give a notice to move the run."""
        if self._notices.notice or not (node := self._kubernetes.own_node()):
            return
        at, conditions = time.monotonic(), node["status"].get("conditions", [])
        reported = {each["type"] for each in conditions if each["status"] == "True"}
        self._sick_since = {
            name: self._sick_since.get(name, at) for name in _SICKNESSES if name in reported
        }
        lasting = (
            name for name, since in self._sick_since.items() if at - since >= _SICKNESSES[name]
        )
        # Without the taint, the run would only come back to this node.
        if (name := next(lasting, None)) and self._kubernetes.keep_workers_off_this_node(
            fault := f"AKS reports {name}"
        ):
            log.error("No usable GPU: %s. Leaving the node.", fault, extra={"event": "NoGpu"})
            self._notices.give(fault, self._grace_seconds)

    def _watch(self) -> NoReturn:
        due = 0.0
        while True:
            self.taint_for_an_eviction()
            if time.monotonic() >= due:
                due = time.monotonic() + _HEALTH_SECONDS
                self.leave_a_sick_node()
            time.sleep(_LOOK_SECONDS)
