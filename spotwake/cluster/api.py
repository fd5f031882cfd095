"""This module reaches the cluster through Azure Resource Manager and the Kubernetes API."""

import base64
import re
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import httpx2
import lightkube
import yaml
from azure.core.credentials import TokenCredential
from azure.core.exceptions import AzureError, HttpResponseError
from lightkube.generic_resource import create_global_resource, create_namespaced_resource
from lightkube.resources.apps_v1 import DaemonSet
from lightkube.resources.core_v1 import ConfigMap, Event, Node, Pod
from lightkube.types import PatchType

from spotwake.azure.errors import explained
from spotwake.azure.resource_manager import COMPUTE_API, ResourceManager
from spotwake.azure.service_bus import count_messages
from spotwake.cluster import autoscaler_status
from spotwake.cluster.objects import Json, binding_of, is_ready
from spotwake.cluster.state import ClusterState
from spotwake.errors import SpotwakeError
from spotwake.labels import AUTO_PAUSE, PAUSED, POOL_LABEL
from spotwake.model.connection import Connection
from spotwake.model.lanes.binding import Binding
from spotwake.model.run import Holder, Member
from spotwake.parallel import in_parallel
from spotwake.validation import some_of

_AKS_API = "2025-09-01"
_SCALE_SET_VM = re.compile(
    r"(?i)azure://(/subscriptions/[\w-]+/resourceGroups/[\w.()-]+/providers/Microsoft\.Compute"
    r"/virtualMachineScaleSets/[\w.-]+/virtualMachines/\d+)"
)
ScaledJob = create_namespaced_resource("keda.sh", "v1alpha1", "ScaledJob", "scaledjobs")
_RESOURCE_SLICES = [
    create_global_resource("resource.k8s.io", version, "ResourceSlice", "resourceslices")
    for version in ("v1", "v1beta1")
]


class ClusterDownError(SpotwakeError):
    """The API server does not answer, for a reason that Resource Manager has revealed."""


class Cluster:
    """`Cluster` reads the cluster, pauses queues and evicts nodes, with the caller's own rights."""

    def __init__(self, connection: Connection, credential: TokenCredential) -> None:
        self._connection = connection
        self._address = connection.cluster
        self._credential = credential
        self._arm = ResourceManager(self._address.resource_manager, credential)

    def read_state(self) -> ClusterState:
        pools: Any = {POOL_LABEL: list(self._connection.pools)}
        nodes = self._list(Node, labels=pools)
        unready = [node for node in nodes if not is_ready(node)]
        named = {"metadata.name": autoscaler_status.CONFIG_MAP}
        status = self._list(ConfigMap, namespace=autoscaler_status.NAMESPACE, fields=named)
        return ClusterState(
            pods=self._list(Pod),
            events=self._list(Event),
            nodes=nodes,
            power=dict(in_parallel(self._power, unready)),
            scaled_jobs={job["metadata"]["name"]: job for job in self._list(ScaledJob)},
            autoscaler_status=status[0].get("data", {}).get("status", "") if status else "",
        )

    def plugins(self) -> tuple[list[Json], list[Json]]:
        """Return the DaemonSets of the device plugin and the notice relay, and their pods."""
        namespace = self._address.plugin_namespace
        return self._list(DaemonSet, namespace=namespace), self._list(Pod, namespace=namespace)

    def bindings(self) -> list[Binding]:
        """Return the spare lanes that are in use."""
        return list(filter(None, map(binding_of, self._list(ScaledJob))))

    def resource_slices(self) -> list[Json]:
        return next(filter(None, map(self._list, _RESOURCE_SLICES)), [])

    def dead_letters(self, queue: str) -> int:
        with explained(f"count the dead letters of {queue}"):
            return count_messages(self._arm, self._connection.service_bus_id, queue).dead

    def set_paused(self, queue: str, paused: bool) -> None:
        # The annotation is removed rather than set to false, since some releases of KEDA pause on
        # the key alone. A manual pause or resume also clears the controller's own pause, so that
        # the controller will not undo it.
        patch = {
            "metadata": {"annotations": {PAUSED: "true" if paused else None, AUTO_PAUSE: None}}
        }
        with self._asking_kubernetes(f"{'pause' if paused else 'resume'} {queue}"):
            self._kubernetes.patch(ScaledJob, queue, patch, patch_type=PatchType.MERGE)

    def evict(self, *workers: Holder | Member, notice: bool = True) -> None:
        """Evict the workers' nodes, but only if all their pods are still running there."""
        vms = {worker.node: self._vm_under(worker) for worker in workers}
        for node, vm in vms.items():
            self._evict(node, vm, notice)

    def _vm_under(self, worker: Holder | Member) -> str:
        pods = self._list(Pod, fields={"metadata.name": worker.pod})
        nodes = self._list(Node, fields={"metadata.name": worker.node})
        if not nodes or not any(_runs_on(pod, worker.node) for pod in pods):
            raise SpotwakeError(
                f"The pod {worker.pod} is no longer running on {worker.node}, so nothing "
                "was evicted. Try again when the run has resumed."
            )
        if not (vm := vm_of(nodes[0])):
            raise SpotwakeError(f"The node {worker.node} is not a scale set's VM.")
        return vm

    def _evict(self, node: str, vm: str, notice: bool) -> None:
        with explained(f"evict {node}"):
            try:
                if notice:
                    self._arm.call("POST", f"{vm}/simulateEviction", COMPUTE_API)
                else:
                    self._arm.call("DELETE", vm, COMPUTE_API, forceDeletion="true")
            except HttpResponseError as error:
                if error.status_code != 403:
                    raise
                raise SpotwakeError(
                    f"Cannot evict {node}: you lack a role on the node resource group "
                    f"{vm.split('/')[4]}. The stack gives one to its `operators`, except with "
                    "existingCluster or resourceGroup, where the subscription's owner must."
                ) from error

    def _power(self, node: Json) -> tuple[str, str]:
        """Return a node's name and its VM's power state.

        Only Azure knows the state, since Kubernetes shows deallocated and dead nodes alike.
        """
        name, vm = node["metadata"]["name"], vm_of(node)
        with explained(f"ask Azure about {name}"):
            try:
                view = self._arm.call("GET", f"{vm}/instanceView", COMPUTE_API) if vm else {}
            except HttpResponseError as error:
                return name, "gone" if error.status_code == 404 else "unknown"
        codes = dict(status["code"].split("/")[:2] for status in view.get("statuses", []))
        return name, codes.get("PowerState", "unknown")

    def _list(self, kind: Any, **filters: Any) -> list[Json]:
        with self._asking_kubernetes("look at the cluster"):
            try:
                return [item.to_dict() for item in self._kubernetes.list(kind, **filters)]
            except httpx2.HTTPStatusError as error:
                if error.response.status_code != 404:
                    raise
        return []  # the cluster does not know this kind of object

    @cached_property
    def _kubernetes(self) -> lightkube.Client:
        """Return a client that signs in through Azure, and does not use the user's kubeconfig."""
        with explained("get access to the cluster"):
            path = f"{self._address.id}/listClusterUserCredential"
            encoded = self._arm.call("POST", path, _AKS_API)["kubeconfigs"][0]["value"]
            kubeconfig = yaml.safe_load(base64.b64decode(encoded))
            for user in kubeconfig["users"]:
                if plugin := user["user"].get("exec"):
                    # The cluster uses Entra ID, so fetch the token that kubelogin would fetch.
                    server_id = plugin["args"][plugin["args"].index("--server-id") + 1]
                    token = self._credential.get_token(f"{server_id}/.default").token
                    user["user"] = {"token": token}
        return lightkube.Client(lightkube.KubeConfig.from_dict(kubeconfig), self._address.namespace)

    @contextmanager
    def _asking_kubernetes(self, action: str) -> Iterator[None]:
        try:
            yield
        except httpx2.HTTPError as error:
            # The token may have expired, so the next call signs in again.
            self.__dict__.pop("_kubernetes", None)
            if isinstance(error, httpx2.TransportError) and (why := self._why_unreachable()):
                raise ClusterDownError(f"Cannot {action}: {why}") from error
            raise SpotwakeError(
                f"Cannot {action}: {error}. Check that you are one of the stack's operators, and "
                "that the cluster can be reached from here."
            ) from error

    def _why_unreachable(self) -> str | None:
        try:
            cluster = self._arm.call("GET", self._address.id, _AKS_API)["properties"]
        except AzureError:
            return None
        access, parts = cluster.get("apiServerAccessProfile", {}), self._address.id.split("/")
        if cluster.get("powerState", {}).get("code") == "Stopped":
            start = shlex.join(["az", "aks", "start", "-g", parts[4], "-n", parts[-1]])
            return f"it is stopped, and nothing trains. Run `{start}`."
        if access.get("enablePrivateCluster"):
            return "it is a private cluster. Connect to its network (a VPN will do) and its DNS."
        if ranges := access.get("authorizedIPRanges"):
            return (
                f"its API server admits only {some_of(ranges)}. Connect from there, or have your "
                "public address added to cluster.authorizedIpRanges."
            )
        return None


def vm_of(node: Json) -> str | None:
    """Return the resource id of a node's VM, or None if that is not in a scale set."""
    found = _SCALE_SET_VM.fullmatch(node["spec"].get("providerID", ""))
    return found[1] if found else None


def _runs_on(pod: Json, node: str) -> bool:
    staying = "deletionTimestamp" not in pod["metadata"]
    return staying and pod["status"]["phase"] == "Running" and pod["spec"]["nodeName"] == node
