"""One stand-in plays all the kubelets: it pulls images, runs pods and reports how they end."""

import itertools
import shutil
import signal
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from spotwake_sandbox.conditions import Conditions
from spotwake_sandbox.host import processes
from spotwake_sandbox.kube import Json, Kube, timestamp
from spotwake_sandbox.simulated.azure.entra import Entra
from spotwake_sandbox.simulated.azure.management.resources import Resources
from spotwake_sandbox.simulated.cluster.fleet import Fleet, Vm, pod_path
from spotwake_sandbox.simulated.cluster.shapes import GPU
from spotwake_sandbox.simulated.network import policies
from spotwake_sandbox.simulated.pods import containers
from spotwake_sandbox.simulated.pods.blob_driver import BlobDriver
from spotwake_sandbox.simulated.pods.volumes import CannotStartError
from spotwake_sandbox.simulated.registry import Registry
from spotwake_sandbox.site import Site


@dataclass
class _Slot:
    """A slot records how far a kubelet has got with one pod."""

    vm: Vm
    pulled_at: float = 0
    is_mounted: bool = False
    started: bool = False
    container: containers.Container | None = None
    kill_at: float | None = None
    out_of_memory: bool = False


class Kubelet:
    """The kubelet brings each pod on a running node one step closer to what its object asks."""

    def __init__(
        self,
        site: Site,
        resources: Resources,
        entra: Entra,
        fleet: Fleet,
        kube: Kube,
        conditions: Conditions,
        note: Callable[[str], None],
        registry: Registry,
        blob_driver: BlobDriver,
    ) -> None:
        self._registry, self._system_pods = registry, itertools.count(1)
        self._blob_driver = blob_driver
        self._site = site
        self._resources = resources
        self._entra = entra
        self._fleet = fleet
        self._kube = kube
        self._conditions = conditions
        self._note = note
        self._slots: dict[str, _Slot] = {}

    def tick(self, pods: list[Json]) -> None:
        running = {vm.node: vm for vm in self._fleet.vms if vm.state == "running"}
        here = {p["metadata"]["uid"]: p for p in pods if p["spec"].get("nodeName") in running}
        # A VM that has stopped takes its processes with it, and reports nothing.
        for uid in self._slots.keys() - here.keys():
            self._clear(uid)
        for uid, pod in here.items():
            self._sync(uid, pod, running[pod["spec"]["nodeName"]])
        serving = {
            slot.vm for uid, slot in self._slots.items() if slot.started and _is_plugin(here[uid])
        }
        detectable = self._conditions.gpu not in ("absent", "unadvertised")
        for vm in running.values():
            self._fleet.advertise(vm, detectable and vm in serving)

    def kill_for_memory(self, uid: str) -> None:
        """Kill every process of the container at once, as cgroup v2 does."""
        with self._fleet.lock:
            slot = self._slots[uid]
            slot.out_of_memory = True
            if slot.container:
                slot.container.send(signal.SIGKILL)

    def _sync(self, uid: str, pod: Json, vm: Vm) -> None:
        deleted = "deletionTimestamp" in pod["metadata"]
        slot = self._slots.get(uid)
        if slot and slot.container:
            self._supervise(pod, slot, slot.container)
        elif deleted:
            self._end(pod, {"exitCode": 137})
        else:
            slot = self._slots.setdefault(uid, _Slot(vm))
            if not slot.started and time.time() >= slot.pulled_at:
                (self._start if slot.is_mounted else self._mount_and_pull)(pod, slot)

    def _mount_and_pull(self, pod: Json, slot: _Slot) -> None:
        try:
            self._blob_driver.mount(self._site.folder / "pods" / pod["metadata"]["uid"], pod)
        except CannotStartError as error:
            self._kube.report(pod, "FailedMount", str(error), "Warning")
            slot.pulled_at = time.time() + 5
        else:
            slot.is_mounted, slot.pulled_at = True, self._pull(pod, slot.vm)

    def _pull(self, pod: Json, vm: Vm) -> float:
        image = pod["spec"]["containers"][0]["image"]
        cached = image in vm.images
        if cached:
            self._kube.report(
                pod, "Pulled", f'Container image "{image}" already present on machine'
            )
        else:
            self._kube.report(pod, "Pulling", f'Pulling image "{image}"')
        if _is_plugin(pod):
            return time.time() + 0.5
        self._note(f"{vm.node} {'already has' if cached else 'pulls'} the image {image}")
        return (
            0 if cached else vm.pulls.setdefault(image, time.time() + self._conditions.pull_seconds)
        )

    def _start(self, pod: Json, slot: _Slot) -> None:
        image = pod["spec"]["containers"][0]["image"]
        if failure := self._pull_failure(pod, image):
            waiting = {"reason": "ErrImagePull", "message": f"{image}: {failure}"}
            self._report(pod, "Pending", {"waiting": waiting})
            slot.pulled_at = time.time() + 1
            return
        self._fleet.note_a_pull(slot.vm, image)
        contents = self._registry.pull(image)
        assert contents
        if contents.python == "absent":
            said = 'exec: "python3": executable file not found in $PATH'
            self._kube.report(pod, "Failed", f"Error: {said}", "Warning")
            self._end(pod, {"exitCode": 128, "reason": "StartError", "message": said})
            return
        cluster = self._resources.cluster or {}
        security = cluster.get("securityProfile", {})
        identity = security.get("workloadIdentity", {}).get("enabled", False)
        # A worker's node has one address for its pods, and its own Services lead there. On the
        # system node each pod has its own, since two controllers listen on the same port.
        is_system = slot.vm.pool["name"] == "system"
        address = self._address(-next(self._system_pods) if is_system else slot.vm.number)
        try:
            if not _is_plugin(pod):
                routes = dict.fromkeys(policies.local_services(self._kube, cluster, pod), address)
                placed = {**pod, "status": {"podIP": address}}
                slot.container = containers.start_container(
                    self._site, self._kube, placed, identity, self._conditions, routes, contents.env
                )
        except CannotStartError as error:
            self._kube.report(pod, "FailedMount", str(error), "Warning")
            slot.pulled_at = time.time() + 5
            return
        slot.started = True
        if not _is_plugin(pod):
            limits = pod["spec"]["containers"][0].get("resources", {}).get("limits", {})
            name, gpus = pod["metadata"]["name"], limits.get(GPU, 0)
            self._note(f"{name} starts in {image} with {GPU}: {gpus}")
        self._report(pod, "Running", {"running": {"startedAt": timestamp()}}, podIP=address)

    def _pull_failure(self, pod: Json, image: str) -> str | None:
        is_missing = self._conditions.image == "missing" or not self._registry.pull(image)
        if is_missing and not _is_plugin(pod):
            return "not found"
        for registry in self._resources.all("registries"):
            if image.startswith(f"{registry['name']}.azurecr.io/") and self._resources.cluster:
                kubelet = self._resources.cluster["identityProfile"]["kubeletidentity"]["objectId"]
                right = f"pull/{registry.get('roleAssignmentMode', 'LegacyRegistryPermissions')}"
                if not self._entra.allows(kubelet, right, registry["id"]):
                    return "401 Unauthorized"
        return None

    def _address(self, number: int) -> str:
        """Return an address on loopback that no other sandbox has."""
        high, low = divmod(self._site.ports["metadata"], 256)
        return f"127.{high}.{low}.{number % 254 + 1}"

    def _supervise(self, pod: Json, slot: _Slot, container: containers.Container) -> None:
        if (code := container.process.poll()) is not None:
            ended: Json = {"exitCode": code if code >= 0 else 128 - code, "finishedAt": timestamp()}
            ended["reason"] = (
                "OOMKilled" if slot.out_of_memory else "Error" if code else "Completed"
            )
            self._end(pod, ended)
        elif slot.kill_at is None and "deletionTimestamp" in pod["metadata"]:
            slot.kill_at = time.time() + pod["metadata"]["deletionGracePeriodSeconds"]
            container.send(signal.SIGTERM)
        elif slot.kill_at is not None and time.time() >= slot.kill_at:
            container.send(signal.SIGKILL)

    def _end(self, pod: Json, ended: Json) -> None:
        now = self._report(
            pod, "Failed" if ended["exitCode"] else "Succeeded", {"terminated": ended}
        )
        self._clear(pod["metadata"]["uid"])
        if now and "deletionTimestamp" in now["metadata"]:
            self._kube.delete(pod_path(pod), gracePeriodSeconds=0)

    def _clear(self, uid: str) -> None:
        slot = self._slots.pop(uid, None)
        if slot and slot.container:
            slot.container.send(signal.SIGKILL)
            processes.kill_marked(containers.POD, uid)
            slot.container.process.wait()
        shutil.rmtree(self._site.folder / "pods" / uid, ignore_errors=True)

    def _report(self, pod: Json, phase: str, state: Json, **more: str) -> Any:
        container, ready = pod["spec"]["containers"][0], phase == "Running"
        status = {"name": container["name"], "image": container["image"], "state": state}
        report = {
            "phase": phase,
            "conditions": [{"type": "Ready", "status": str(ready)}],
            "containerStatuses": [{**status, "ready": ready, "restartCount": 0}],
        }
        return self._kube.patch(f"{pod_path(pod)}/status", {"status": report | more})


def _is_plugin(pod: Json) -> bool:
    """Return whether the pod is NVIDIA's device plugin and can reach the kubelet's socket.

    The plugin itself is not run. Such a pod stands for it.
    """
    paths = [volume.get("hostPath", {}).get("path") for volume in pod["spec"].get("volumes", [])]
    image = pod["spec"]["containers"][0]["image"]
    return "k8s-device-plugin" in image and "/var/lib/kubelet/device-plugins" in paths
