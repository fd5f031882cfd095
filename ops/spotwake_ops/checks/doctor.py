"""This module finds out why runs do not start.

It examines the queues, KEDA, the workers and the autoscaler.
"""

import re
from collections.abc import Iterator, Sequence
from datetime import timedelta

from spotwake.azure.errors import explained, is_closed_network
from spotwake.client import Client
from spotwake.client.watching.nodes import busy_pods, groups_under_way
from spotwake.cluster import objects
from spotwake.cluster.api import Cluster, ClusterDownError
from spotwake.cluster.objects import Json
from spotwake.cluster.state import ClusterState
from spotwake.errors import SpotwakeError
from spotwake.labels import CONTROLLER, NAME_LABEL, NOTICE_RELAY
from spotwake.model.run import now
from spotwake.scheduling.order import Entry
from spotwake.storage.blobs import open_container
from spotwake.storage.records import unfinished
from spotwake.storage.records.runs import Runs
from spotwake_ops.checks.controller_doctor import examine_controller, examine_silence
from spotwake_ops.checks.finding_names import FindingName
from spotwake_ops.checks.findings import Finding
from spotwake_ops.checks.node_doctor import examine_node, examine_relay

# Kubernetes lets an event that keeps recurring through only once in five minutes.
_RECENT = timedelta(minutes=6)
_ACCESS_FAULTS: Sequence[tuple[str, FindingName, str]] = (
    (
        r"AuthorizationFailure|Ip has been prevented",
        "closed-network",
        "The cluster does not reach it through a private endpoint. Run `pulumi up`, and check that "
        "the privatelink DNS zones are linked to the cluster's network.",
    ),
    (
        r"AADSTS7002[15]|[Nn]o matching federated",
        "wrong-federation",
        "Its identity does not trust this cluster's service account. Run `pulumi up`; a new "
        "federation takes a few minutes to apply.",
    ),
    (
        r"(?i)\b403\b|Authorization(Failed|Permission)|unauthorized.access|claim.* required",
        "missing-role",
        "Run `pulumi up` to restore the role; a new one takes up to ten minutes to apply.",
    ),
)


def examine(client: Client) -> Iterator[Finding]:
    connection = client.refresh()
    remote = Cluster(connection, client.credential)
    blobs = open_container(connection.container_url, client.credential)
    entries: dict[str, Entry] = {}
    busy: set[str] = set()
    try:
        with explained("read the queues' runs"):
            for queue in connection.queues:
                entries |= unfinished.of_queue(blobs, queue)
            busy = busy_pods(entries, groups_under_way(Runs(blobs), entries))
            yield from examine_silence(blobs, entries)
            yield from examine_controller(blobs, connection, entries)
    except SpotwakeError as error:
        if not is_closed_network(error.__cause__):
            raise
        yield Finding("problem", "closed-network", "Blob Storage, from here", str(error))
    try:
        cluster = remote.read_state()
    except ClusterDownError as error:
        yield Finding("problem", "cluster-unreachable", "the cluster, from here", str(error))
        return
    spares = [binding.name for binding in cluster.bindings()]
    for queue in [*connection.lanes, *spares]:
        yield _keda(queue, cluster)
        pods = cluster.pods_of(queue)
        for pod in pods:
            # A failed pod matters only until another has followed it.
            phase = pod["status"]["phase"]
            current = phase in ("Pending", "Running") or (phase == "Failed" and pod is pods[-1])
            if current and pod["metadata"]["name"] not in busy:
                yield from _worker(pod, cluster)
        if count := remote.dead_letters(queue):
            remedy = (
                "`spotwake list --state failed` has each one's cause. Purge them with Service Bus "
                "Explorer in the portal."
            )
            yield Finding("problem", "dead-letters", queue, f"{count} dead-lettered", remedy)

    daemon_sets, pods = remote.plugins()
    has_relay = any(each["metadata"]["name"] == NOTICE_RELAY for each in daemon_sets)
    daemon_sets = [each for each in daemon_sets if each["metadata"]["name"] != NOTICE_RELAY]
    relays = [
        pod for pod in pods if pod["metadata"].get("labels", {}).get(NAME_LABEL) == NOTICE_RELAY
    ]
    others = (NOTICE_RELAY, CONTROLLER)
    plugin_pods = [p for p in pods if p["metadata"].get("labels", {}).get(NAME_LABEL) not in others]
    slices, backoffs = remote.resource_slices(), cluster.backoffs()
    for pool in connection.pools:
        nodes, has_gpus = cluster.nodes_of([pool]), connection.pools[pool].gpus > 0
        if pool in backoffs:
            remedy = (
                "Run `spotwake preflight` to see how much quota to ask for."
                if "quota" in backoffs[pool].lower()
                else "It tries again within 30 minutes. To wait less, give the queue more pools."
            )
            yield Finding("problem", "autoscaler-backoff", pool, backoffs[pool], remedy)
        elif not nodes:
            yield Finding("ok", "pool-at-zero", pool, "no node; one starts when a run needs it")
        for node in nodes:
            yield examine_node(node, cluster, daemon_sets, plugin_pods, slices, has_gpus)
            if has_relay and objects.is_ready(node):
                yield from examine_relay(node, relays)


def _keda(queue: str, cluster: ClusterState) -> Finding:
    subject = f"KEDA, for {queue}"
    if not (job := cluster.scaled_jobs.get(queue)):
        return Finding("problem", "keda-not-ready", subject, "no ScaledJob", "Run `pulumi up`.")
    if cluster.is_paused(queue):
        return Finding("note", "paused", queue, "no worker is started", "Run `spotwake resume`.")
    # The condition says only that a trigger fails. The cause is in the events.
    warnings = [event for event in cluster.events_of(job) if event.get("type") == "Warning"][-2:]
    said = [event["message"] for event in warnings]
    if objects.is_ready(job):
        # KEDA 2.16 can leave the condition true while every poll fails.
        if warnings and now() - objects.seen(warnings[-1]) < _RECENT:
            remedy = "If runs wait and this stays, it has not recovered."
            return Finding("note", "keda-ready", subject, f"it lately said: {said[-1]}", remedy)
        return Finding("ok", "keda-ready", subject, "watching the queue")
    said.append(objects.condition(job, "Ready").get("message") or "it has reported no status")
    evidence = "; ".join(dict.fromkeys(said))
    if finding := _access_fault(subject, evidence):
        return finding
    operator = "deployment/keda-operator --namespace kube-system"
    if re.search(r"(?i)AADSTS|credential|token|no connection setting", evidence):
        remedy = (
            "Run `pulumi up`. On an existing cluster, have its owner annotate the account "
            "kube-system/keda-operator with azure.workload.identity/client-id, and then run "
            f"`kubectl rollout restart {operator}`."
        )
        return Finding("problem", "keda-cannot-sign-in", subject, evidence, remedy)
    return Finding(
        "problem", "keda-not-ready", subject, evidence, f"See `kubectl logs {operator}`."
    )


def _worker(pod: Json, cluster: ClusterState) -> Iterator[Finding]:
    name = pod["metadata"]["name"]
    if failure := objects.pull_failure(pod):
        remedy = "Check the `image`. For a private registry, set `registry` in the stack."
        yield Finding("problem", "image-pull-failing", name, failure, remedy)
    if failure := objects.mount_failure(pod, cluster.events_of(pod)):
        remedy = "Check that the containers in the stack's `datasets` exist, and run `pulumi up`."
        yield Finding("problem", "mount-failing", name, failure, remedy)
    warnings = [event for event in cluster.worker_events(pod) if event["type"] == "Warning"]
    if warnings:
        said = " ".join(warnings[-1]["message"].split())
        if warnings[-1]["reason"] == "InstallFailed":
            remedy = (
                "Set `packageIndex` to one in reach, or build the image from trainer/Dockerfile."
            )
            yield Finding("problem", "worker-cannot-install", name, said, remedy)
        elif warnings[-1]["reason"] == "PythonTooOld":
            remedy = "Set the `image` to one whose `python3` is 3.11 or later."
            yield Finding("problem", "python-too-old", name, said, remedy)
        else:
            logs = f"See `kubectl logs {name} --namespace {pod['metadata']['namespace']}`."
            yield _access_fault(name, said) or Finding("note", "worker-warning", name, said, logs)
    elif pod["status"]["phase"] == "Failed":
        ended = objects.container_state(pod).get("terminated", {})
        said = ended.get("message") or pod["status"].get("message") or ended.get("reason", "failed")
        remedy = "If this recurs, check that the image has `python3`, 3.11 or later."
        yield Finding("note", "worker-failed", name, " ".join(said.split())[-300:], remedy)


def _access_fault(subject: str, evidence: str) -> Finding | None:
    for pattern, name, remedy in _ACCESS_FAULTS:
        if re.search(pattern, evidence):
            return Finding("problem", name, subject, evidence, remedy)
    return None
