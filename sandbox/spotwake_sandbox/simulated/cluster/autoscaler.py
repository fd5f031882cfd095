"""This cluster autoscaler follows the profile that the stack declared, with shorter minutes."""

import random
import re
import time
from collections.abc import Callable
from typing import NamedTuple

import yaml

from spotwake_sandbox.conditions import Conditions
from spotwake_sandbox.kube import Json, Kube
from spotwake_sandbox.simulated.azure.management.resources import Resources, node_group
from spotwake_sandbox.simulated.cluster import shapes
from spotwake_sandbox.simulated.cluster.fleet import Fleet, Vm

_CONFIG_MAPS = "/api/v1/namespaces/kube-system/configmaps"
# Each failed scale-up doubles a pool's backoff, unless the one before has been forgotten.
_FIRST_BACKOFF_MINUTES, _LONGEST_BACKOFF_MINUTES, _FORGOTTEN_MINUTES = 5, 30, 180
# The scheduler needs a moment to notice a node that has just become useful.
_SETTLE_SECONDS = 3
# The real one scans this often. It adds no node while its oldest pod, or its oldest pod that asks
# for a GPU, is newer than this.
_SCAN_SECONDS, _NEW_POD_SECONDS, _NEW_GPU_POD_SECONDS = 10, 2, 30
_DELAY = "cluster-autoscaler.kubernetes.io/pod-scale-up-delay"
_FORGOTTEN_TAINTS = ("node.kubernetes.io/", "status-taint.cluster-autoscaler.kubernetes.io/")


class _Backoff(NamedTuple):
    minutes: int
    until: float
    forgotten_at: float
    info: Json


class Autoscaler:
    """The autoscaler grows a pool for pending pods, and parks or deletes idle nodes."""

    def __init__(
        self,
        resources: Resources,
        fleet: Fleet,
        kube: Kube,
        conditions: Conditions,
        note: Callable[[str], None],
    ) -> None:
        self._resources = resources
        self._fleet = fleet
        self._kube = kube
        self._conditions = conditions
        self._note = note
        self._backoffs: dict[str, _Backoff] = {}
        self._templates: dict[str, list[Json]] = {}
        """These are the taints of a live node of each scale set, kept after that node has gone."""
        self._scanned_at = 0.0
        self._seen_at: dict[str, float] = {}
        self._declined: set[str] = set()
        self._published: list[Json] | None = None

    def tick(self, pods: list[Json]) -> None:
        if not (cluster := self._resources.cluster):
            return
        profile = cluster.get("autoScalerProfile", {})
        pools = [p for p in self._resources.all("agentpools") if p.get("enableAutoScaling")]
        work = [pod for pod in pods if shapes.is_work(pod)]
        occupied = {pod["spec"].get("nodeName") for pod in work}
        for vm in (vm for pool in pools for vm in self._fleet.of(pool)):
            if vm.node in occupied:
                vm.busy_at = time.time()
            self._shrink(vm, profile)
        parked = sum(len(self._fleet.of(pool, "deallocated")) for pool in pools)
        if parked <= max(int(profile.get("okTotalUnreadyCount", 3)), 0.45 * len(self._fleet.vms)):
            self._grow(cluster, pools, self._scan(list(filter(_is_unschedulable, work))))
        self._publish(pools)

    def _scan(self, waiting: list[Json]) -> list[Json]:
        """Return the pods for which to grow now. Their first 30 s shrink with the scans."""
        at, scan_seconds = time.time(), self._conditions.scan_seconds
        self._seen_at = {uid: self._seen_at.get(uid, at) for uid in map(_uid, waiting)}
        if at - self._scanned_at < scan_seconds:
            return []
        self._scanned_at = at

        def has_waited(pod: Json, seconds: float) -> bool:
            shrinking = min(seconds, _NEW_GPU_POD_SECONDS)
            waited = at - self._seen_at[_uid(pod)]
            return waited >= seconds - shrinking * (1 - scan_seconds / _SCAN_SECONDS)

        due = [pod for pod in waiting if has_waited(pod, _own_delay_seconds(pod))]
        with_gpus = list(filter(shapes.asks_for_a_gpu, due))
        is_new = not any(has_waited(pod, _NEW_POD_SECONDS) for pod in due)
        if with_gpus and not any(has_waited(pod, _NEW_GPU_POD_SECONDS) for pod in with_gpus):
            is_new = True
        return [] if is_new else due

    def _shrink(self, vm: Vm, profile: Json) -> None:
        def passed(since: float, key: str, default: str) -> bool:
            minutes = int(profile.get(key, default).removesuffix("m"))
            return time.time() - since >= minutes * self._conditions.minute_seconds

        if vm.state == "starting" and passed(vm.since, "maxNodeProvisionTime", "15m"):
            vm.become("gone")
            self._back_off(vm.pool, "timeout", "Scale-up timed out")
        elif vm.state == "running" and vm.evict_at is None:
            # A GPU node that offers no GPU is unready, which takes longer than unneeded.
            key, default = ("Unneeded", "10m") if vm.is_usable else ("Unready", "20m")
            if passed(max(vm.busy_at, vm.advertised_at), f"scaleDown{key}Time", default):
                parks = vm.pool.get("scaleDownMode") == "Deallocate"
                (self._fleet.deallocate if parks else self._fleet.destroy)(vm)

    def _grow(self, cluster: Json, pools: list[Json], waiting: list[Json]) -> None:
        if waiting:
            self._copy_live_nodes(pools)
        coming: dict[Vm, list[Json]] = {
            vm: []
            for pool in pools
            for vm in self._fleet.of(pool, "starting", "running")
            if vm.evict_at is None
            and (not vm.is_usable or time.time() - vm.advertised_at < _SETTLE_SECONDS)
        }
        for pod in waiting:
            vm = next((v for v in coming if shapes.fits_beside(pod, coming[v], v.pool)), None)
            with_room = [
                pool
                for pool in pools
                if shapes.fits_beside(pod, [], pool, self._templates.get(pool["scaleSet"], []))
                # An evicted VM counts until its node's object has gone, which is the worst case.
                and len(self._fleet.of(pool, "starting", "running", "gone")) < pool["maxCount"]
            ]
            options = [pool for pool in with_room if not self._backing_off(pool)]
            if not vm and with_room and not options:
                self._decline(pod, f"{len(with_room)} in backoff after failed scale-up")
            if not vm and options:
                vm = self._start(self._choose(cluster, options), node_group(cluster))
            if vm:
                coming.setdefault(vm, []).append(pod)

    def _decline(self, pod: Json, why: str) -> None:
        if _uid(pod) not in self._declined:
            self._declined.add(_uid(pod))
            self._kube.report(pod, "NotTriggerScaleUp", f"pod didn't trigger scale-up: {why}")

    def _copy_live_nodes(self, pools: list[Json]) -> None:
        nodes = {node["metadata"]["name"]: node for node in self._kube.items("/api/v1/nodes")}
        for pool in pools:
            ready = [vm for vm in self._fleet.of(pool, "running") if vm.is_usable]
            if ready and (node := nodes.get(ready[0].node)):
                self._templates[pool["scaleSet"]] = [
                    taint
                    for taint in node["spec"].get("taints", [])
                    if not taint["key"].startswith(_FORGOTTEN_TAINTS)
                ]

    def _back_off(self, pool: Json, code: str, message: str) -> None:
        at, minute = time.time(), self._conditions.minute_seconds
        last, minutes = self._backoffs.get(pool["scaleSet"]), _FIRST_BACKOFF_MINUTES
        if last and at < last.forgotten_at:
            doubled = min(2 * last.minutes, _LONGEST_BACKOFF_MINUTES)
            minutes = last.minutes if at < last.until else doubled
        info = {"errorCode": code, "errorMessage": message}
        ends = at + minutes * minute, at + _FORGOTTEN_MINUTES * minute
        self._backoffs[pool["scaleSet"]] = _Backoff(minutes, *ends, info)
        self._note(f"No node came for {pool['name']}; the autoscaler backs off from it")

    def _start(self, pool: Json, group: str) -> Vm | None:
        count = self._fleet.count(pool)
        parked = next(iter(self._fleet.of(pool, "deallocated")), None)
        wanted = self._fleet.spot_vcpus() + shapes.size_of(pool).vcpus
        is_spot = pool.get("scaleSetPriority") == "Spot"
        if is_spot and not parked and wanted > self._conditions.spot_quota:
            message = "The operation results in exceeding approved LowPriorityCores quota"
            self._back_off(pool, "OperationNotAllowed", message)
            return None
        vm = parked or self._fleet.add(pool, group)
        vm.become("starting")
        how = f"restarting the deallocated {vm.node}" if parked else "with a new VM"
        self._note(f"The autoscaler grows {pool['name']} from {count} to {count + 1}, {how}")
        return vm

    def _choose(self, cluster: Json, options: list[Json]) -> Json:
        config = self._kube.get(f"{_CONFIG_MAPS}/cluster-autoscaler-priority-expander")
        if config and cluster.get("autoScalerProfile", {}).get("expander") == "priority":
            priorities = yaml.safe_load(config["data"]["priorities"])
            for _, patterns in sorted(priorities.items(), reverse=True):
                if best := [p for p in options if re.search("|".join(patterns), p["scaleSet"])]:
                    return random.choice(best)
        return random.choice(options)

    def _backing_off(self, pool: Json) -> Json:
        last = self._backoffs.get(pool["scaleSet"])
        if not last or time.time() >= last.until:
            return {}
        return {"status": "Backoff", "backoffInfo": last.info}

    def _scale_up(self, pool: Json) -> Json:
        if self._fleet.of(pool, "starting"):
            return {"status": "InProgress"}
        return self._backing_off(pool) or {"status": "NoActivity"}

    def _publish(self, pools: list[Json]) -> None:
        groups = [{"name": pool["scaleSet"], "scaleUp": self._scale_up(pool)} for pool in pools]
        if groups != self._published:
            status = yaml.safe_dump({"autoscalerStatus": "Running", "nodeGroups": groups})
            metadata = {"name": "cluster-autoscaler-status", "namespace": "kube-system"}
            config_map = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata}
            self._kube.apply({**config_map, "data": {"status": status}})
            self._published = groups


def _uid(pod: Json) -> str:
    return str(pod["metadata"]["uid"])


def _own_delay_seconds(pod: Json) -> float:
    return float(pod["metadata"].get("annotations", {}).get(_DELAY, "0s").removesuffix("s"))


def _is_unschedulable(pod: Json) -> bool:
    reasons = [condition.get("reason") for condition in pod["status"].get("conditions", [])]
    return "Unschedulable" in reasons and not pod["spec"].get("nodeName")
