"""This metadata service gives each node a path of its own, in place of a link-local address."""

from contextlib import suppress
from dataclasses import dataclass
from email.utils import formatdate

import psutil

from spotwake_sandbox.conditions import Conditions
from spotwake_sandbox.kube import Json, Kube
from spotwake_sandbox.simulated.azure.entra import MANAGEMENT, issue
from spotwake_sandbox.simulated.azure.management.resources import Resources
from spotwake_sandbox.simulated.azure.refusal import RefusalError
from spotwake_sandbox.simulated.cluster.fleet import Fleet
from spotwake_sandbox.simulated.network import policies
from spotwake_sandbox.simulated.pods.containers import POD
from spotwake_sandbox.simulated.servers import Call, Route
from spotwake_sandbox.site import METADATA_ADDRESS, Site

_TOPICS = "instance/compute|scheduledevents|identity/oauth2/token"
_WITH_WARNINGS = "2024-07-09"


@dataclass
class Metadata:
    """The service answers any process on a node, unless a network policy keeps its pod away."""

    site: Site
    conditions: Conditions
    resources: Resources
    fleet: Fleet
    kube: Kube

    def routes(self) -> list[Route]:
        return [(rf"GET /([\w-]+)/metadata/({_TOPICS})\?api-version=([\d-]{{10}}).*", self._answer)]

    def _answer(self, call: Call) -> Json:
        node, topic, version = call.parts
        cluster = self.resources.cluster or {}
        pod = self._pod_of(call) if policies.has_engine(cluster) else None
        if pod and not policies.may_reach_address(self.kube, cluster, pod, METADATA_ADDRESS):
            raise ConnectionError
        asking = next((vm for vm in self.fleet.vms if vm.node == node), None)
        if not asking or call.headers.get("Metadata") != "true":
            raise RefusalError(400, "BadRequest", "Required metadata header not specified")
        if topic == "instance/compute":
            return {"name": asking.name, "resourceId": asking.id}
        if topic == "identity/oauth2/token":
            kubelet = cluster["identityProfile"]["kubeletidentity"]["objectId"]
            return {"access_token": issue(self.site, kubelet, MANAGEMENT, 600, person=False)}
        has_warnings = version >= _WITH_WARNINGS
        if has_warnings and self.conditions.early_warning == "unserved":
            raise RefusalError(404, "NotFound", f"There is no version {version}")
        # A VM also hears of its neighbours' events.
        events = [
            {
                "EventType": "Preempt",
                "EventStatus": "Scheduled",
                "Resources": [vm.name],
                "NotBefore": formatdate(evict_at, usegmt=True),
            }
            for vm in self.fleet.of(asking.pool)
            if (evict_at := vm.evict_at) and self.conditions.preempt_event
        ]
        if has_warnings and self.conditions.early_warning == "raised":
            warning = {"EventType": "SpotRebalanceRecommendation", "EventId": asking.name}
            events.append({**warning, "Resources": [asking.name], "NotBefore": ""})
        return {"DocumentIncarnation": len(events), "Events": events}

    def _pod_of(self, call: Call) -> Json | None:
        """Find the calling pod by its end of the socket, since pods share one address."""
        for each in psutil.net_connections("tcp4"):
            if each.pid and each.laddr == call.peer and METADATA_ADDRESS in each.raddr:
                with suppress(psutil.Error):
                    process = psutil.Process(each.pid)
                    marks = (each.environ().get(POD) for each in [process, *process.parents()])
                    uid = next(filter(None, marks), None)
                    pods = self.kube.items("/api/v1/pods")
                    return next((pod for pod in pods if pod["metadata"]["uid"] == uid), None)
        return None
