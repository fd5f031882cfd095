"""The HTTP endpoints: the Azure ones that the product calls, and the sandbox's own."""

import base64
import json
import secrets
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from email.utils import formatdate
from urllib.parse import parse_qsl

from pydantic import ValidationError

from spotwake.model.validation import describe
from spotwake_sandbox.conditions import Conditions
from spotwake_sandbox.kube import Json
from spotwake_sandbox.simulated.azure import catalog
from spotwake_sandbox.simulated.azure.blobs import Blobs
from spotwake_sandbox.simulated.azure.entra import AKS, MANAGEMENT, Entra
from spotwake_sandbox.simulated.azure.faults import faulty, holding
from spotwake_sandbox.simulated.azure.queues import Queues
from spotwake_sandbox.simulated.azure.refusal import RefusalError
from spotwake_sandbox.simulated.azure.resources import Resources
from spotwake_sandbox.simulated.cluster.fleet import Fleet, Vm
from spotwake_sandbox.simulated.cluster.kubelet import Kubelet
from spotwake_sandbox.simulated.servers import Call, Reply, Route, json_reply
from spotwake_sandbox.site import Site

_RESOURCE = r"(/subscriptions/[^?]+)"
_VERSION = r"\?api-version=\d{4}-\d\d-\d\d"


@dataclass
class Endpoints:
    """The routes of the sandbox's HTTP servers."""

    site: Site
    conditions: Conditions
    resources: Resources
    entra: Entra
    queues: Queues
    blobs: Blobs
    fleet: Fleet
    kubelet: Kubelet
    held: list[str] = field(default_factory=list)
    cluster_token: str = field(default_factory=secrets.token_hex)
    cluster_host: str = "127.0.0.1"

    def routes(self) -> list[Route]:
        own: list[Route] = [
            (f"GET /sandbox{_RESOURCE}", self._read),
            (
                f"PUT /sandbox{_RESOURCE}",
                lambda c: self.resources.put(c.parts[0], json.loads(c.body)),
            ),
            (f"DELETE /sandbox{_RESOURCE}", self._delete),
            ("GET /sandbox/inventory", lambda _: self._inventory()),
            ("PATCH /sandbox/conditions", self._set_conditions),
            ("GET /sandbox/kubeconfig", lambda _: self._kubeconfigs()),
            ("POST /sandbox/rotate-kubeconfig", lambda _: self._rotate_kubeconfig()),
            (
                r"POST /sandbox/oom-kill/([\w-]+)",
                lambda c: self.kubelet.kill_for_memory(c.parts[0]),
            ),
            (r"POST /sandbox/token-review(?:\?.*)?", self._review_token),
        ]
        blob = faulty(self.conditions, "blob", holding(self.conditions, self.held, self._blob))
        return [
            (r"\w+ /blob/(\w+)/([\w-]+)(.*)", blob),
            (r"POST /[\w-]+/oauth2/v2\.0/token", faulty(self.conditions, "token", self._token)),
            (f"GET {_RESOURCE}/(providers|skus|usages){_VERSION}.*", self._catalog),
            (f"GET {_RESOURCE}/instanceView{_VERSION}", self._instance_view),
            (f"GET {_RESOURCE}/namespaces/([^/]+)/queues/([^/]+){_VERSION}", self._queue),
            (f"GET {_RESOURCE}{_VERSION}", self._existing_cluster),
            (f"POST {_RESOURCE}/listClusterUserCredential{_VERSION}", self._cluster_credential),
            (f"POST {_RESOURCE}/simulateEviction{_VERSION}", self._simulate_eviction),
            (f"DELETE {_RESOURCE}{_VERSION}&forceDeletion=true", self._delete_vm),
            *((pattern, self._guarded(handle)) for pattern, handle in own),
        ]

    def metadata_routes(self) -> list[Route]:
        """Each node has a path of its own, in place of a link-local address."""
        return [
            (
                rf"GET /([\w-]+)/metadata/(instance/compute|scheduledevents){_VERSION}",
                self._metadata,
            )
        ]

    def _blob(self, call: Call) -> Reply:
        account, container, rest = call.parts
        return self.blobs.forward(call.method, (account, container, rest), call.headers, call.body)

    def _token(self, call: Call) -> object:
        form = dict(parse_qsl(call.body.decode()))
        try:
            return self.entra.exchange(
                form.get("client_id", ""), form.get("client_assertion", ""), form["scope"]
            )
        except RefusalError as refusal:
            error = {"error": "invalid_client", "error_description": str(refusal)}
            return json_reply(refusal.status, error)

    def _cluster_credential(self, call: Call) -> Json:
        self.entra.require(call.token, MANAGEMENT, "listClusterUserCredential", call.parts[0])
        return self._kubeconfigs()

    def _kubeconfigs(self) -> Json:
        user: Json = {"token": self.cluster_token}
        if (self.resources.cluster or {}).get("aadProfile"):
            arguments = ["get-token", "--server-id", AKS, "--login", "devicecode"]
            user = {"exec": {"command": "kubelogin", "args": arguments}}
        text = json.dumps(self.site.kubeconfig(user, self.cluster_host))
        return {
            "kubeconfigs": [{"name": "user", "value": base64.b64encode(text.encode()).decode()}]
        }

    def _rotate_kubeconfig(self) -> None:
        self.cluster_host = "localhost" if self.cluster_host == "127.0.0.1" else "127.0.0.1"

    def _review_token(self, call: Call) -> Json:
        """The API server asks this, as AKS's asks Entra. Each sandbox user is a group of one."""
        review = json.loads(call.body)
        token, entra = review["spec"]["token"], (self.resources.cluster or {}).get("aadProfile")
        user = None
        if entra:
            with suppress(RefusalError):
                name = self.entra.principal(token, AKS)
                admin = name in entra.get("adminGroupObjectIDs", [])
                user = {"username": name, "groups": [name, *["system:masters"] * admin]}
        elif secrets.compare_digest(token, self.cluster_token):
            user = {"username": "clusterUser", "groups": ["system:masters"]}
        return {**review, "status": {"authenticated": bool(user), "user": user}}

    def _catalog(self, call: Call) -> Json:
        self.entra.principal(call.token, MANAGEMENT)
        if call.parts[1] == "usages":
            return catalog.usages(self.fleet.spot_vcpus(), self.conditions.spot_quota)
        return catalog.skus() if call.parts[1] == "skus" else catalog.providers()

    def _existing_cluster(self, call: Call) -> Json:
        self.entra.principal(call.token, MANAGEMENT)
        return {"location": self._read(call)["location"]}

    def _queue(self, call: Call) -> Json:
        queue = self.queues.find(*call.parts[1:])
        self.entra.require(call.token, MANAGEMENT, "*/read", queue.declared["id"])
        return {"properties": {"countDetails": {"deadLetterMessageCount": len(queue.dead)}}}

    def _instance_view(self, call: Call) -> Json:
        vm = self._vm(call, "starting", "deallocated")
        return {"statuses": [{"code": f"PowerState/{vm.state}"}]}

    def _vm(self, call: Call, *other_states: str) -> Vm:
        self.entra.require(call.token, MANAGEMENT, "virtualMachineScaleSets/*", call.parts[0])
        for vm in self.fleet.vms:
            if vm.id.lower() == call.parts[0].lower() and vm.state in ("running", *other_states):
                return vm
        raise RefusalError(404, "NotFound", "The scale set has no such running VM")

    def _simulate_eviction(self, call: Call) -> Reply:
        with self.fleet.lock:
            vm = self._vm(call)
            if vm.pool.get("scaleSetPriority") != "Spot":
                raise RefusalError(409, "OperationNotAllowed", "Only a Spot VM can be evicted")
            self.fleet.evict(vm)
        return Reply(204)

    def _delete_vm(self, call: Call) -> Reply:
        with self.fleet.lock:
            self.fleet.destroy(self._vm(call, "starting", "deallocated"))
        return Reply(202)

    def _metadata(self, call: Call) -> Json:
        node, topic = call.parts
        asking = next((vm for vm in self.fleet.vms if vm.node == node), None)
        if not asking or call.headers.get("Metadata") != "true":
            raise RefusalError(400, "BadRequest", "Required metadata header not specified")
        if topic == "instance/compute":
            return {"name": asking.name}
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
        return {"DocumentIncarnation": len(events), "Events": events}

    def _guarded(self, handle: Callable[[Call], object]) -> Callable[[Call], object]:
        def guarded(call: Call) -> object:
            if not secrets.compare_digest(call.token, self.site.secret):
                raise RefusalError(401, "Unauthorized", "This needs the sandbox's own token")
            return handle(call)

        return guarded

    def _read(self, call: Call) -> Json:
        resource = self.resources.get(call.parts[0])
        if resource is None:
            raise RefusalError(404, "ResourceNotFound", f"There is no {call.parts[0]}")
        if resource["resourceType"] == "agentpools":
            return {**resource, "count": self.fleet.count(resource)}
        return resource

    def _delete(self, call: Call) -> None:
        self.resources.delete(call.parts[0])
        # Azure answers when the VMs, and so their nodes, have gone.
        deadline = time.time() + 30
        while time.time() < deadline and any(
            vm.state == "gone" and not self.resources.get(vm.pool.get("id", ""))
            for vm in self.fleet.vms
        ):
            time.sleep(0.1)

    def _inventory(self) -> Json:
        return {
            "resources": self.resources.all(),
            "held": self.held,
            "vms": {vm.node: vm.state for vm in self.fleet.vms},
            "queues": {
                name: {"active": len(queue.active), "dead": len(queue.dead)}
                for (_, name), queue in self.queues.by_address.items()
            },
        }

    def _set_conditions(self, call: Call) -> Json:
        try:
            wanted = Conditions.model_validate(self.conditions.model_dump() | json.loads(call.body))
        except ValidationError as error:
            raise RefusalError(400, "Invalid", "; ".join(describe(error, Conditions))) from None
        for name, value in wanted:
            setattr(self.conditions, name, value)
        return self.conditions.model_dump()
