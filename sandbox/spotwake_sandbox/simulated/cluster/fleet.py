"""The scale sets' VMs boot, park, get evicted, and show up as Kubernetes nodes."""

import itertools
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Literal

from spotwake.model.fields.images import reference
from spotwake_sandbox.conditions import Conditions
from spotwake_sandbox.kube import Json, Kube, timestamp
from spotwake_sandbox.simulated.azure.management.resources import Resources
from spotwake_sandbox.simulated.cluster import shapes

_HEARTBEAT_SECONDS = 10
_DRAIN_AFTER_SECONDS = 3
_HOSTNAME = "kubernetes.io/hostname"
_DIGITS = "0123456789abcdefghijklmnopqrstuvwxyz"


@dataclass(eq=False)
class Vm:
    """This is one VM of a scale set, and the node that it registers as."""

    pool: Json
    instance: int
    group: str
    state: Literal["starting", "running", "deallocated", "gone"] = "starting"
    since: float = field(default_factory=time.time)
    busy_at: float = 0
    heartbeat_at: float = 0
    advertised_at: float = 0
    noticed_at: float | None = None
    evict_at: float | None = None
    advertises: bool = False
    is_cordoned: bool = False
    images: set[str] = field(default_factory=set)
    pulls: dict[str, float] = field(default_factory=dict)
    """This says when each pull that has begun ends. Pods with the same image share one."""
    number: int = field(default_factory=itertools.count().__next__)
    """This number is unique among the VMs of all pools."""

    @property
    def name(self) -> str:
        return f"{self.pool['scaleSet']}_{self.instance}"

    @property
    def node(self) -> str:
        """The node's name ends in the instance id in base 36, unlike the VM's own name."""
        digits = (_DIGITS[self.instance // 36**power % 36] for power in reversed(range(6)))
        return str(self.pool["scaleSet"]) + "".join(digits)

    @property
    def id(self) -> str:
        scale_set = f"Microsoft.Compute/virtualMachineScaleSets/{self.pool['scaleSet']}"
        return f"{self.group}/providers/{scale_set}/virtualMachines/{self.instance}"

    @property
    def is_usable(self) -> bool:
        """Return whether the node offers all that it has, which a GPU does only by the plugin."""
        return self.advertises or (self.state == "running" and not shapes.size_of(self.pool).gpus)

    def become(self, state: Literal["starting", "running", "deallocated", "gone"]) -> None:
        self.state, self.advertises, self.is_cordoned = state, False, False
        self.since = self.busy_at = self.advertised_at = time.time()
        self.noticed_at = self.evict_at = None
        self.heartbeat_at, self.pulls = 0, {}


class Fleet:
    """The fleet holds all the VMs of the cluster."""

    def __init__(
        self, resources: Resources, kube: Kube, conditions: Conditions, note: Callable[[str], None]
    ) -> None:
        self.vms: list[Vm] = []
        self.lock = threading.RLock()
        self._kube = kube
        self._conditions = conditions
        self._note = note
        # From 10, where the decimal and base-36 names begin to differ.
        self._instances: dict[str, Iterator[int]] = defaultdict(lambda: itertools.count(10))
        resources.listeners.append(self._follow)

    def of(self, pool: Json, *states: str) -> list[Vm]:
        return [
            vm
            for vm in self.vms
            if vm.pool["scaleSet"] == pool["scaleSet"] and vm.state in (states or [vm.state])
        ]

    def count(self, pool: Json) -> int:
        return len(self.of(pool, "starting", "running"))

    def spot_vcpus(self) -> int:
        """Count the vCPUs held against the Spot quota, which includes those of parked VMs."""
        spot = (vm for vm in self.vms if vm.pool.get("scaleSetPriority") == "Spot")
        return sum(shapes.size_of(vm.pool).vcpus for vm in spot if vm.state != "gone")

    def add(self, pool: Json, group: str) -> Vm:
        vm = Vm(pool, next(self._instances[pool["scaleSet"]]), group)
        self.vms.append(vm)
        return vm

    def evict(self, vm: Vm) -> None:
        if vm.evict_at is None:
            vm.noticed_at = time.time()
            vm.evict_at = vm.noticed_at + self._conditions.notice_seconds
            self._note(f"Azure evicts {vm.node} in {self._conditions.notice_seconds:g} s")

    def destroy(self, vm: Vm) -> None:
        vm.become("gone")
        self._note(f"{vm.node} is gone, with its disk")

    def deallocate(self, vm: Vm) -> None:
        self.advertise(vm, False)
        vm.become("deallocated")
        self._set_ready(vm, "Unknown")
        self._note(f"{vm.node} is deallocated: it keeps its disk, and its GPU costs nothing")

    def advertise(self, vm: Vm, plugin_runs: bool) -> None:
        if plugin_runs != vm.advertises:
            gpus = {shapes.GPU: shapes.allocatable(vm.pool)[shapes.GPU] if plugin_runs else "0"}
            status = {"status": {"capacity": gpus, "allocatable": gpus}}
            self._kube.merge(f"/api/v1/nodes/{vm.node}/status", status)
            vm.advertises, vm.advertised_at = plugin_runs, time.time()
            self._note(f"{vm.node} advertises {shapes.GPU}: {gpus[shapes.GPU]}")

    def note_a_pull(self, vm: Vm, image: str) -> None:
        """List an image in the node's status, under the full name that containerd gives it."""
        if image not in vm.images:
            vm.images.add(image)
            names = [
                f"{each.name}@{each.digest}" if each.digest else f"{each.name}:{each.tag}"
                for each in map(reference, sorted(vm.images))
            ]
            status = {"status": {"images": [{"names": [name]} for name in names]}}
            self._kube.merge(f"/api/v1/nodes/{vm.node}/status", status)

    def tick(self, pods: list[Json]) -> None:
        now = time.time()
        for vm in list(self.vms):
            its_pods = [pod for pod in pods if pod["spec"].get("nodeName") == vm.node]
            short = self._conditions.spot_shortage and vm.pool.get("scaleSetPriority") == "Spot"
            if vm.state == "starting" and not short:
                if now - vm.since >= self._conditions.boot_seconds:
                    self._register(vm)
            elif vm.state == "running":
                self._run(vm, its_pods)
            elif vm.state == "gone" and now - vm.since >= self._conditions.node_removal_seconds:
                self._kube.delete(f"/api/v1/nodes/{vm.node}")
                # Kubernetes would collect these itself, but only after another minute.
                for pod in its_pods:
                    self._kube.delete(pod_path(pod), gracePeriodSeconds=0)
                self.vms.remove(vm)

    def _run(self, vm: Vm, pods: list[Json]) -> None:
        now = time.time()
        if vm.evict_at is not None and now >= vm.evict_at:
            parks = vm.pool.get("scaleSetEvictionPolicy") == "Deallocate"
            (self.deallocate if parks else self.destroy)(vm)
            return
        if self._conditions.drain and vm.noticed_at and now - vm.noticed_at >= _DRAIN_AFTER_SECONDS:
            if not vm.is_cordoned:
                self._kube.merge(f"/api/v1/nodes/{vm.node}", {"spec": {"unschedulable": True}})
                vm.is_cordoned = True
            for pod in filter(shapes.is_work, pods):
                if "deletionTimestamp" not in pod["metadata"]:
                    self._kube.delete(pod_path(pod))
        if now - vm.heartbeat_at >= _HEARTBEAT_SECONDS:
            vm.heartbeat_at = now
            self._renew_the_lease(vm)

    def _renew_the_lease(self, vm: Vm) -> None:
        """Send a kubelet's heartbeat. A kubelet writes its node's status only when that changes."""
        metadata = {"name": vm.node, "namespace": "kube-node-lease"}
        spec = {"holderIdentity": vm.node, "leaseDurationSeconds": 40, "renewTime": timestamp()}
        lease = {"apiVersion": "coordination.k8s.io/v1", "kind": "Lease"}
        self._kube.apply({**lease, "metadata": metadata, "spec": spec})

    def _register(self, vm: Vm) -> None:
        # A parked node keeps the taints that others have put on it.
        known = self._kube.get(f"/api/v1/nodes/{vm.node}")
        taints = known["spec"].get("taints", []) if known else shapes.taints(vm.pool)
        labels = shapes.labels(vm.pool, has_gpu=self._conditions.gpu != "absent")
        self._kube.apply(
            {
                "apiVersion": "v1",
                "kind": "Node",
                "metadata": {"name": vm.node, "labels": {**labels, _HOSTNAME: vm.node}},
                "spec": {
                    "providerID": f"azure://{vm.id}",
                    "taints": taints,
                    "unschedulable": False,
                },
            }
        )
        room = {**shapes.allocatable(vm.pool), shapes.GPU: "0"}
        status = {"status": {"capacity": room, "allocatable": room}}
        self._kube.merge(f"/api/v1/nodes/{vm.node}/status", status)
        self._set_ready(vm, "True", lastTransitionTime=timestamp())
        vm.become("running")
        if shapes.size_of(vm.pool).gpus:
            self._note(f"{vm.node} has joined the cluster, and offers no GPU yet")

    def _set_ready(self, vm: Vm, status: str, **more: str) -> None:
        ready = {"type": "Ready", "status": status, "lastHeartbeatTime": timestamp(), **more}
        self._kube.patch(f"/api/v1/nodes/{vm.node}/status", {"status": {"conditions": [ready]}})

    def _follow(self, old: Json | None, new: Json | None) -> None:
        declared = new or old
        assert declared
        with self.lock:
            if declared["resourceType"] == "agentpools":
                self._resize(declared, new["count"] if new else None)
            elif declared["resourceType"] == "managedclusters" and not (old and new):
                # Without one ready node, Kubernetes stops evicting from the others.
                system = {"name": "system", "scaleSet": "aks-system-0-vmss", "vmSize": "Standard_D"}
                if new:
                    self.add(system, "")
                else:
                    self._resize(system, None)

    def _resize(self, pool: Json, count: int | None) -> None:
        """Shrink a pool to an update's count, which is the worst that Azure may do with it."""
        for vm in self.of(pool):
            vm.pool = pool
        surplus = self.of(pool, "starting", "running")[count or 0 :]
        if count is None or pool.get("scaleDownMode") != "Deallocate":
            surplus += self.of(pool, "deallocated")
        for vm in surplus:
            vm.become("gone")


def pod_path(pod: Json) -> str:
    return "/api/v1/namespaces/{namespace}/pods/{name}".format(**pod["metadata"])
