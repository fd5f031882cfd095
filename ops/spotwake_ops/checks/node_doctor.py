"""This module finds out why a node offers no GPU, or gets no eviction notice."""

import shlex
from collections.abc import Iterator
from datetime import timedelta

from spotwake.cluster import objects
from spotwake.cluster.api import vm_of
from spotwake.cluster.objects import Json
from spotwake.cluster.state import ClusterState
from spotwake.labels import MIG_FAULT, MIG_STAYS_ON_EXIT_CODE
from spotwake.model.run import now
from spotwake_ops.checks.finding_names import FindingName
from spotwake_ops.checks.findings import Finding

# The driver is installed after the node has joined.
_SETTLING = timedelta(minutes=5)


def examine_node(
    node: Json,
    cluster: ClusterState,
    daemon_sets: list[Json],
    plugin_pods: list[Json],
    slices: list[Json],
    has_gpus: bool = True,
) -> Finding:
    name, labels = node["metadata"]["name"], node["metadata"]["labels"]
    replace = f"Replace the VM: `{_delete_command(node)}`."
    plugin = next((pod for pod in plugin_pods if pod["spec"].get("nodeName") == name), None)

    def problem(kind: FindingName, evidence: str, remedy: str) -> Finding:
        return Finding("problem", kind, name, evidence, remedy)

    if fault := objects.gpu_fault(node):
        is_mig = any(taint.get("value") == MIG_FAULT for taint in node["spec"]["taints"])
        kind: FindingName = "mig-without-instances" if is_mig else "gpu-unusable"
        return problem(kind, f"a worker found that {fault}, and tainted the node", replace)
    if not objects.is_ready(node):
        return _unready(name, cluster.power[name], replace)
    if not has_gpus:
        return Finding("ok", "node-ready", name, "its pool has no GPUs")
    if offered := objects.gpus_offered(node):
        return Finding("ok", "gpu-advertised", name, f"nvidia.com/gpu: {offered}")
    if labels.get("kubernetes.azure.com/accelerator") != "nvidia":
        size = labels.get("node.kubernetes.io/instance-type", "its size")
        remedy = f"Check the pool's vmSize. If that has a GPU, the VM is faulty. {replace}"
        return problem("no-gpu-hardware", f"AKS reports no NVIDIA GPU on this {size}", remedy)
    if any(_offers_gpus_of(name, each["spec"]) for each in slices):
        evidence = "its GPUs are offered as ResourceSlices, and workers ask for nvidia.com/gpu"
        remedy = "Keep NVIDIA's DRA driver off this pool's nodes, and run `pulumi up`."
        return problem("gpus-only-as-dra", evidence, remedy)
    if not plugin and (obstacle := _obstacle(node, daemon_sets)):
        remedy = "Run `pulumi up`. A taint of your own belongs in the pool's `taints`."
        return problem("plugin-not-scheduled", obstacle, remedy)
    if plugin and (failure := objects.pull_failure(plugin)):
        return problem("image-pull-failing", failure, "Point `images` at a registry in reach.")
    if plugin and MIG_STAYS_ON_EXIT_CODE in _init_exit_codes(plugin):
        return problem("mig-without-instances", "MIG stayed on through two restarts", replace)

    age = now() - objects.ready_since(node)
    phase = plugin["status"]["phase"] if plugin else None
    state = f"is {phase}" if phase else "is not there yet"
    return Finding(
        "note" if age < _SETTLING else "problem",
        "plugin-advertises-nothing" if phase == "Running" else "plugin-starting",
        name,
        f"the plugin's pod {state}, and {age.total_seconds():.0f} s after the node became ready "
        f"it offers no GPU{_last_error(plugin) if plugin else ''}",
        f"Normal for five minutes. After that, try `privilegedPlugin: true`, or else: {replace}",
    )


def examine_relay(node: Json, relays: list[Json]) -> Iterator[Finding]:
    name = node["metadata"]["name"]
    relay = next((pod for pod in relays if pod["spec"].get("nodeName") == name), None)
    if relay and objects.is_ready(relay):
        return
    failure = objects.pull_failure(relay) if relay else None
    state = f"is not ready{_last_error(relay)}" if relay else "is not there"
    yield Finding(
        "problem" if failure or now() - objects.ready_since(node) >= _SETTLING else "note",
        "no-notice-relay",
        name,
        failure or f"the relay's pod {state}",
        "Until it runs, workers here hear of an eviction only by SIGTERM. Check `images.python`.",
    )


def _init_exit_codes(pod: Json) -> list[int]:
    """Return the current and the previous exit codes of the pod's init containers."""
    containers = pod["status"].get("initContainerStatuses") or []
    states = [each.get(key, {}) for each in containers for key in ("state", "lastState")]
    return [state["terminated"]["exitCode"] for state in states if "terminated" in state]


def _last_error(plugin: Json) -> str:
    """Return a clause that quotes the pod's last termination message, or "" if it has none.

    A pod whose container keeps crashing still counts as Running.
    """
    container = (plugin["status"].get("containerStatuses") or [{}])[0]
    said = container.get("lastState", {}).get("terminated", {}).get("message", "")
    return said and f"; it last ended with: {' '.join(said.split())[-300:]}"


def _unready(name: str, power: str, replace: str) -> Finding:
    if power in ("deallocated", "deallocating"):
        return Finding("ok", "node-deallocated", name, "parked: only its disk is billed")
    if power == "gone":
        return Finding("ok", "node-gone", name, "its VM is deleted, and the node will follow")
    if power == "unknown":
        remedy = "It may only be parked. Ask for the Reader role on the node resource group."
        return Finding("note", "node-not-ready", name, "Azure does not tell its state", remedy)
    remedy = f"Normal for some minutes after a start. If it lasts: {replace}"
    return Finding("note", "node-not-ready", name, f"its VM is {power}", remedy)


def _delete_command(node: Json) -> str:
    if not (vm := vm_of(node)):
        return f"az aks nodepool delete-machines --machine-names {node['metadata']['name']} ..."
    parts = vm.split("/")
    place = ["--subscription", parts[2], "--resource-group", parts[4], "--name", parts[8]]
    return shlex.join(["az", "vmss", "delete-instances", *place, "--instance-ids", parts[10]])


def _offers_gpus_of(node: str, spec: Json) -> bool:
    return (spec.get("nodeName"), spec["driver"]) == (node, "gpu.nvidia.com")


def _obstacle(node: Json, daemon_sets: list[Json]) -> str | None:
    """Return what keeps every one of the plugin's DaemonSets off the node, if anything does."""
    pods = [each["spec"]["template"]["spec"] for each in daemon_sets]
    unmet = [_unmet_selector(pod, node["metadata"]["labels"]) for pod in pods]
    selecting = [pod for pod, selector in zip(pods, unmet, strict=True) if not selector]
    if not selecting:
        needs = " or ".join(filter(None, unmet))
        return f"the plugin's selector needs {needs}" if pods else "there is no plugin DaemonSet"
    for taint in node["spec"].get("taints", []):
        # Kubernetes sets these for a while by itself, and a DaemonSet tolerates most.
        passing = taint["key"].startswith("node.") or taint["effect"] == "PreferNoSchedule"
        if not passing and not any(
            _tolerates(t, taint) for t in selecting[0].get("tolerations", [])
        ):
            text = f"{taint['key']}={taint.get('value', '')}:{taint['effect']}"
            return f"the plugin does not tolerate the taint {text}"
    return None


def _unmet_selector(pod: Json, labels: dict[str, str]) -> str | None:
    wanted = {key: [value] for key, value in pod.get("nodeSelector", {}).items()}
    affinity = pod.get("affinity", {}).get("nodeAffinity", {})
    required = affinity.get("requiredDuringSchedulingIgnoredDuringExecution", {})
    for term in required.get("nodeSelectorTerms", [])[:1]:
        matches = term.get("matchExpressions", [])
        wanted |= {each["key"]: each["values"] for each in matches if each["operator"] == "In"}
    unmet = (key for key, values in wanted.items() if labels.get(key) not in values)
    return next((f"the label {key}={'|'.join(wanted[key])}" for key in unmet), None)


def _tolerates(toleration: Json, taint: Json) -> bool:
    same = all(toleration.get(key) in (None, "", taint[key]) for key in ("key", "effect"))
    return same and (
        toleration.get("operator") == "Exists"
        or toleration.get("value", "") == taint.get("value", "")
    )
