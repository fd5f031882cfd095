"""These HTTP endpoints are the Azure ones that the product calls, and the sandbox's own."""

import json
import secrets
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from urllib.parse import parse_qsl

from pydantic import ValidationError

from spotwake.validation import describe
from spotwake_sandbox.conditions import Conditions
from spotwake_sandbox.kube import Json
from spotwake_sandbox.simulated.azure.blobs import Blobs
from spotwake_sandbox.simulated.azure.entra import KEY_VAULT, MANAGEMENT, Entra
from spotwake_sandbox.simulated.azure.faults import faulty, holding
from spotwake_sandbox.simulated.azure.management import catalog, deployer
from spotwake_sandbox.simulated.azure.management.resources import Resources
from spotwake_sandbox.simulated.azure.queues import Queues
from spotwake_sandbox.simulated.azure.refusal import RefusalError
from spotwake_sandbox.simulated.cluster.api_server import ApiServer
from spotwake_sandbox.simulated.cluster.fleet import Fleet, Vm
from spotwake_sandbox.simulated.cluster.maintenance import release_node_image
from spotwake_sandbox.simulated.pods.kubelet import Kubelet
from spotwake_sandbox.simulated.registry import Registry
from spotwake_sandbox.simulated.servers import Call, Reply, Route, json_reply
from spotwake_sandbox.site import Site

_RESOURCE = r"(/subscriptions/[^?]+)"
_VERSION = r"\?api-version=\d{4}-\d\d-\d\d"


@dataclass
class Endpoints:
    """`Endpoints` has the routes of the sandbox's HTTP servers."""

    site: Site
    conditions: Conditions
    resources: Resources
    entra: Entra
    queues: Queues
    blobs: Blobs
    fleet: Fleet
    kubelet: Kubelet
    api_server: ApiServer
    registry: Registry
    held: list[str] = field(default_factory=list)

    def routes(self) -> list[Route]:
        own: list[Route] = [
            (f"GET /sandbox{_RESOURCE}", self._read),
            (f"PUT /sandbox{_RESOURCE}", self._put),
            (f"DELETE /sandbox{_RESOURCE}", self._delete),
            (r"PUT /sandbox/images/(.+):([\w.-]+)", self.registry.push),
            ("GET /sandbox/inventory", lambda _: self._inventory()),
            ("PATCH /sandbox/conditions", self._set_conditions),
            ("GET /sandbox/kubeconfig", lambda _: self.api_server.kubeconfigs()),
            ("GET /sandbox/reachable", lambda _: self.api_server.is_reachable()),
            ("POST /sandbox/rotate-kubeconfig", lambda _: self.api_server.rotate()),
            ("POST /sandbox/node-image", lambda _: release_node_image(self.resources, self.fleet)),
            (
                r"POST /sandbox/oom-kill/([\w-]+)",
                lambda c: self.kubelet.kill_for_memory(c.parts[0]),
            ),
            (
                r"POST /sandbox/token-review(?:\?.*)?",
                lambda c: self.api_server.review(json.loads(c.body)),
            ),
        ]
        blob = faulty(self.conditions, "blob", holding(self.conditions, self.held, self._blob))
        offers = "providers|skus|usages|features/EncryptionAtHost"
        permissions = "providers/Microsoft.Authorization/permissions"
        return [
            (r"\w+ /blob/(\w+)/([\w-]+)(.*)", blob),
            (r"GET /vault/([\w-]+)/secrets/([\w-]+)\?api-version=[\d.]+", self._secret),
            (r"POST /[\w-]+/oauth2/v2\.0/token", faulty(self.conditions, "token", self._token)),
            (f"GET {_RESOURCE}/({offers}){_VERSION}.*", self._catalog),
            (f"GET {_RESOURCE}/{permissions}{_VERSION}", self._permissions),
            (f"POST {_RESOURCE}/placementScores/spot/generate{_VERSION}", self._placement_scores),
            (f"POST /providers/Microsoft.ResourceGraph/resources{_VERSION}", self._resource_graph),
            (f"GET {_RESOURCE}/instanceView{_VERSION}", self._instance_view),
            (f"GET {_RESOURCE}/namespaces/([^/]+)/queues/([^/]+){_VERSION}", self._queue),
            (f"GET (/subscriptions/[^?]+/containers/[\\w-]+){_VERSION}", self._container),
            (f"GET {_RESOURCE}{_VERSION}", self._cluster),
            (f"POST {_RESOURCE}/listClusterUserCredential{_VERSION}", self._cluster_credential),
            (f"POST {_RESOURCE}/simulateEviction{_VERSION}", self._simulate_eviction),
            (f"DELETE {_RESOURCE}{_VERSION}&forceDeletion=true", self._delete_vm),
            *self.registry.routes(),
            *((pattern, self._guarded(handle)) for pattern, handle in own),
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
        return self.api_server.kubeconfigs()

    def _secret(self, call: Call) -> Json:
        suffix = "/vaults/{}/secrets/{}".format(*call.parts).lower()
        for secret in self.resources.all("secrets"):
            if secret["id"].lower().endswith(suffix):
                self.entra.require(call.token, KEY_VAULT, "getSecret", secret["id"])
                return {"value": secret["value"]}
        raise RefusalError(404, "SecretNotFound", f"A secret {call.parts[1]} was not found")

    def _catalog(self, call: Call) -> Json:
        self.entra.principal(call.token, MANAGEMENT)
        path, topic = call.parts
        deployer.require_rights(self.resources, self.conditions, path)
        if topic == "usages":
            return catalog.usages(self.fleet.spot_vcpus(), self.conditions.spot_quota)
        if topic == "skus":
            return catalog.storage_skus() if path.endswith(".Storage") else catalog.skus()
        if topic == "providers":
            return catalog.providers()
        return {"properties": {"state": "Registered"}}

    def _placement_scores(self, call: Call) -> Json:
        self.entra.principal(call.token, MANAGEMENT)
        deployer.require_rights(self.resources, self.conditions, call.parts[0])
        return catalog.placement_scores(json.loads(call.body), self.conditions.spot_shortage)

    def _resource_graph(self, call: Call) -> Json:
        """Answer with no rows, as for a size whose eviction rate Azure does not publish."""
        self.entra.principal(call.token, MANAGEMENT)
        return {"totalRecords": 0, "count": 0, "resultTruncated": "false", "data": []}

    def _permissions(self, call: Call) -> Json:
        caller = self.entra.principal(call.token, MANAGEMENT)
        if "/queues/" in (scope := call.parts[0]):
            sender = {"actions": [], "dataActions": ["Microsoft.ServiceBus/*/send/action"]}
            return {"value": [sender] if self.entra.allows(caller, "Send", scope) else []}
        return deployer.permissions(self.resources, self.conditions, scope)

    def _cluster(self, call: Call) -> Json:
        self.entra.principal(call.token, MANAGEMENT)
        found = self._read(call)
        shown = found.keys() & {"apiServerAccessProfile", "powerState"}
        return {"location": found["location"], "properties": {key: found[key] for key in shown}}

    def _container(self, call: Call) -> Json:
        self.entra.require(call.token, MANAGEMENT, "containers/read", call.parts[0])
        return {"properties": {"metadata": self._read(call).get("metadata") or {}}}

    def _queue(self, call: Call) -> Json:
        queue = self.queues.find(*call.parts[1:])
        self.entra.require(call.token, MANAGEMENT, "*/read", queue.declared["id"])
        return {"properties": {"countDetails": queue.count_details}}

    def _instance_view(self, call: Call) -> Json:
        vm = self._vm(call, "instanceView/read", "starting", "deallocated")
        return {"statuses": [{"code": f"PowerState/{vm.state}"}]}

    def _vm(self, call: Call, action: str, *other_states: str) -> Vm:
        right = f"Microsoft.Compute/virtualMachineScaleSets/virtualMachines/{action}"
        self.entra.require(call.token, MANAGEMENT, right, call.parts[0])
        for vm in self.fleet.vms:
            if vm.id.lower() == call.parts[0].lower() and vm.state in ("running", *other_states):
                return vm
        raise RefusalError(404, "NotFound", "The scale set has no such running VM")

    def _simulate_eviction(self, call: Call) -> Reply:
        with self.fleet.lock:
            vm = self._vm(call, "simulateEviction/action")
            if vm.pool.get("scaleSetPriority") != "Spot":
                raise RefusalError(409, "OperationNotAllowed", "Only a Spot VM can be evicted")
            self.fleet.evict(vm)
        return Reply(204)

    def _delete_vm(self, call: Call) -> Reply:
        with self.fleet.lock:
            self.fleet.destroy(self._vm(call, "delete", "starting", "deallocated"))
        return Reply(202)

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
        if resource["resourceType"] == "queues":
            queue = self.queues.find(resource["id"].split("/")[-3], resource["name"])
            return {**resource, "countDetails": queue.count_details}
        if resource["resourceType"] == "managedclusters" and self.conditions.cluster_stopped:
            return {**resource, "powerState": {"code": "Stopped"}}
        return resource

    def _put(self, call: Call) -> Json:
        self._require_leave_to_change(call.parts[0])
        return self.resources.put(call.parts[0], json.loads(call.body))

    def _require_leave_to_change(self, path: str) -> None:
        deployer.require_rights(self.resources, self.conditions, path)
        is_part = path.split("/")[-2] in ("agentPools", "maintenanceConfigurations")
        if is_part and self.conditions.cluster_stopped:
            message = "A stopped cluster can only be started or deleted"
            raise RefusalError(400, "OperationNotAllowed", message)

    def _delete(self, call: Call) -> None:
        self._require_leave_to_change(call.parts[0])
        had_a_cluster = bool(self.resources.cluster)
        self.resources.delete(call.parts[0])
        if had_a_cluster and not self.resources.cluster:
            self.conditions.cluster_stopped = False
            self.api_server.empty()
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
