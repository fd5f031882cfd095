"""This module works out a run's phase: what it is doing or waiting for, and since when."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime

from spotwake.client.watching import nodes, shared_pools
from spotwake.client.watching.phase_names import PhaseName
from spotwake.client.watching.plans import DeadlinePlan
from spotwake.client.watching.queue_position import Position
from spotwake.cluster import objects
from spotwake.cluster.autoscaler_status import is_for_quota
from spotwake.cluster.objects import Json
from spotwake.cluster.state import ClusterState
from spotwake.labels import POOL_LABEL, SURPLUS_TAINT
from spotwake.model import liveness
from spotwake.model.connection import Connection, LaneOffer, lane_name
from spotwake.model.group import members, seats
from spotwake.model.lanes import tickets
from spotwake.model.lanes.binding import Lane
from spotwake.model.run import Run, now
from spotwake.scheduling.controller_report import ControllerReport
from spotwake.scheduling.deadlines import lanes_for
from spotwake.scheduling.order import Entry, entry_of
from spotwake.validation import some_of

_PAUSED = "the queue is paused; see `spotwake resume`"
_ACTIVITIES = {
    "restoring": "restoring the checkpoint",
    "fetching": "fetching code and inputs",
    "installing": "installing the requirements",
    "training": "training",
    "saving": "saving",
}


@dataclass(frozen=True)
class Phase:
    """A Phase says what a run is doing or waiting for."""

    name: PhaseName
    text: str
    since: datetime
    plan: DeadlinePlan | None = None
    """Only a run with a deadline has a plan."""
    until: datetime | None = None
    """This is when a partial gang releases its nodes, or asks for nodes again after doing so."""

    @property
    def seconds(self) -> float:
        return max(0, (now() - self.since).total_seconds())


def is_waiting(run: Run, at: datetime) -> bool:
    """Return whether the run needs new workers: it is queued, or its heartbeats have stopped."""
    is_silent = run.state == "running" and liveness.is_silent(run.attempts[-1].heartbeat, at)
    return run.state == "queued" or is_silent


def recorded_phase(run: Run, at: datetime) -> Phase:
    """Return the phase as far as the run's record and its heartbeats show it."""
    if run.state != "queued" and run.state != "running":
        return Phase(run.state, run.state, run.changed)
    if run.state == "queued":
        return _gathering(run, at) or _resting(run, at) or _between_attempts(run)
    last = run.attempts[-1]
    if silent := nodes.silent(run, at):
        names = [members.named(last, node) for node in silent] if run.is_gang else [last.node]
        return Phase("evicted", f"no sign of life from {some_of(names, 3)}", min(silent.values()))
    activity, since = next(reversed(last.activities.items()), ("restoring", last.started))
    if activity == "restoring" and not run.checkpoints:
        place = f"{run.nodes} nodes" if run.is_gang else last.node
        return Phase("starting", f"starting the attempt on {place}", since)
    text = _ACTIVITIES[activity]
    return Phase(activity, f"cancelling: {text}" if run.cancelling else text, since)


def stopped_phase(
    run: Run, queue: str, connection: Connection, report: ControllerReport | None
) -> Phase | None:
    """Return the phase of a run that waits for more than its turn in the queue and a node.

    It may wait for other runs, the controller, a limit or a lane, or be blocked. Otherwise return
    None.
    """
    if too_large := _too_large(run, queue, connection, report):
        return too_large
    if tickets.is_held(run) and not report:
        text = "waiting for the controller, which is down; run `spotwake doctor`"
        return Phase("blocked", text, run.changed)
    if run.awaits:
        more = f" and {len(run.awaits) - 3} more" if len(run.awaits) > 3 else ""
        text = f"waiting for {', '.join(run.awaits[:3])}{more} to succeed"
        return Phase("waiting-for-runs", text, run.changed)
    name = _lane_of(run, queue)
    if hold := report and name and report.auto_pauses.get(name):
        return Phase(
            "blocked", f"{'its lane' if run.sizes else 'the queue'} is {hold.text}", hold.since
        )
    if report and tickets.is_held(run):
        if lost := shared_pools.lost_size(run, queue, connection):
            return Phase("blocked", lost, run.changed)
        if run.id in report.over_the_limit:
            most, offer = connection.limits.gpus_per_owner, connection.queues.get(queue)
            if most and offer and (needed := entry_of(run).gpus_in(offer)) > most:
                text = (
                    f"it needs {needed} GPUs, and the stack now allows each owner {most}; have "
                    "`limits.gpusPerOwner` raised, or cancel it"
                )
                return Phase("blocked", text, run.changed)
            text = (
                f"waiting for other runs of {run.owner or 'its owner'} to end, since the stack "
                f"allows each owner {most} GPU{'s' * (most != 1)} at once"
            )
            return Phase("waiting-for-limit", text, run.changed)
        if lack := shared_pools.lack_of_a_lane(run, queue, report):
            return Phase("waiting-for-lane", lack, run.changed)
    return None


def waiting_phase(
    run: Run,
    recorded: Phase,
    connection: Connection,
    position: Position,
    cluster: ClusterState | None,
    lack_of_gpus: str | None = None,
    is_reported_paused: bool = False,
) -> Phase:
    """Add to the recorded phase what the queue and the cluster show of a waiting run."""
    assert run.request and run.request.queue
    if recorded.name == "resting" or not position.pods_missing:
        return recorded
    queue = _lane_of(run, run.request.queue) or run.request.queue
    binding = tickets.binding_of(run, likely_lane(run))
    offer = connection.bound_lane(binding) if binding else connection.lanes.get(queue)
    is_in_line = position.ahead and run.state == "queued"
    phase = _queued_behind(run, position.ahead) if is_in_line else None
    is_held = tickets.is_held(run)
    if is_held and lack_of_gpus:
        phase = Phase(
            "queued", f"{phase.text}; {lack_of_gpus}" if phase else lack_of_gpus, run.changed
        )
    if is_held and run.is_gang:
        text = f"waiting for the controller to ask for its {run.nodes} nodes"
        text = f"{phase.text}; it needs {run.nodes} nodes at once" if phase else text
        phase = Phase("queued", text, run.changed)
    if cluster and offer:
        free = [
            pod
            for pod in cluster.pods_of(queue)
            if pod["status"]["phase"] in ("Pending", "Running")
            and pod["metadata"]["name"] not in position.busy_pods
        ]
        gets_none = is_held and (run.is_gang or run.sizes or lack_of_gpus)
        own = [] if gets_none else free[position.pods_ahead :][: position.pods_missing]
        if own:
            phase = _pod_phase(min(own, key=_pod_progress), connection, offer, cluster)
        elif cluster.is_paused(queue):
            phase = Phase("paused", _PAUSED, run.changed)
        elif not (phase or (run.sizes and not cluster.scaled_jobs.get(queue, {}).get("status"))):
            # KEDA has yet to report on a lane that was bound a moment ago.
            phase = _no_pod_phase(run, queue, cluster)
    elif is_reported_paused:
        phase = Phase("paused", _PAUSED, run.changed)
    return joined(recorded, phase) if phase else recorded


def joined(recorded: Phase, detail: Phase) -> Phase:
    """Combine the recorded phase with a detail from the queue or the cluster."""
    text = detail.text if recorded.name == "queued" else f"{recorded.text}; {detail.text}"
    if recorded.name == "gathering" and detail.name not in ("blocked", "paused"):
        return replace(recorded, text=text)
    return Phase(detail.name, text, max(detail.since, recorded.since), until=recorded.until)


def likely_lane(run: Run) -> Lane:
    """Return the lane that is likely to bring a node first, which is on-demand if that is open."""
    return "on-demand" if tickets.is_open(run, "on-demand") else "main"


def _lane_of(run: Run, queue: str) -> str | None:
    """Return the name of the run's likely lane. A held run with a shape of its own has none."""
    if binding := tickets.binding_of(run, lane := likely_lane(run)):
        return binding.name
    return None if run.sizes else lane_name(queue, lane)


def _between_attempts(run: Run) -> Phase:
    if not run.this_round:
        return Phase("queued", "queued", run.changed)
    last = run.this_round[-1]
    interrupted: PhaseName = "moving" if last.moved else "evicted"
    name: PhaseName = "retrying" if last.outcome == "failed" else interrupted
    return Phase(name, (last.reason or name).splitlines()[0], run.changed)


def _gathering(run: Run, at: datetime) -> Phase | None:
    """Return the phase of a run that has some of its nodes, and waits for the rest."""
    live = nodes.gathered(run, at)
    if not 0 < len(live) < run.nodes:
        return None
    until = seats.held_until(run, live[0].lane, at)
    text = f"has {len(live)} of its {run.nodes} nodes"
    text += f", held until {until:%H:%M} UTC" if until else ""
    if run.this_round and not run.given_back:
        text = f"{_between_attempts(run).text}; {text}"
    since = max(run.changed, min(seat.started for seat in live))
    return Phase("gathering", text, since, until=until)


def _resting(run: Run, at: datetime) -> Phase | None:
    """Return the phase of a gang that has released its nodes, and waits before asking again."""
    ends = {lane: tickets.resting_until(run, lane) for lane in lanes_for(run.capacity, None)}
    rests = [(end, lane) for lane, end in ends.items() if end and end > at]
    if not (rests and tickets.is_held(run)):
        return None
    until, lane = min(rests)
    text = f"{run.reason or 'its nodes were given back'}; asking again at {until:%H:%M} UTC"
    return Phase("resting", text, run.tickets[lane].at, until=until)


def _too_large(
    run: Run, queue: str, connection: Connection, report: ControllerReport | None
) -> Phase | None:
    """Return the phase of a run whose queue has shrunk below its `nodes` since its submission."""
    name = _lane_of(run, queue)
    most = report.slots_for_groups(name) if report and name else None
    if not most and tickets.is_held(run) and (offers := connection.queues.get(queue)):
        sizes = filter(None, map(offers.size, shared_pools.sizes_of(run)))
        most = (
            max((each.workers or 0 for each in sizes), default=0) if run.sizes else offers.workers
        )
    if not most or most >= run.nodes:
        return None
    text = (
        f"it needs {run.nodes} nodes, and the queue now holds only {most}; have `maxNodes` or "
        "`maxParallel` raised, or cancel it"
    )
    return Phase("blocked", text, run.changed)


def _queued_behind(run: Run, ahead: Sequence[Entry]) -> Phase:
    own = entry_of(run)
    waiting = [entry for entry in ahead if not entry.has_begun]
    higher = sum(entry.priority != own.priority for entry in waiting)
    turns = sum(entry.priority == own.priority and entry.since > own.since for entry in waiting)
    reasons = [f"{higher} of higher priority"] if higher else []
    reasons += [f"{turns} newer, since owners take turns"] if turns else []
    count = "1 run" if len(ahead) == 1 else f"{len(ahead)} runs"
    if (total := sum(entry.nodes for entry in ahead)) > len(ahead):
        count += f" of {total} nodes"
    why = f" ({'; '.join(reasons)})" if reasons else ""
    return Phase("queued", f"queued behind {count}{why}", run.changed)


def _pod_progress(pod: Json) -> tuple[bool, bool]:
    return bool(pod["spec"].get("nodeName")), pod["status"]["phase"] == "Running"


def _no_pod_phase(run: Run, queue: str, cluster: ClusterState) -> Phase | None:
    if not objects.is_ready(cluster.scaled_jobs.get(queue, {})):
        return Phase("blocked", "KEDA is not ready; run `spotwake doctor`", run.changed)
    pods = cluster.pods_of(queue)
    failed = pods and pods[-1]["status"]["phase"] == "Failed"
    if failed and (events := cluster.worker_events(pods[-1])):
        return Phase("blocked", events[-1]["message"].splitlines()[0], objects.seen(events[-1]))
    return None


def _pod_phase(pod: Json, connection: Connection, lane: LaneOffer, cluster: ClusterState) -> Phase:
    since = objects.created(pod)
    if not (node := pod["spec"].get("nodeName")):
        return _node_phase(since, connection, lane.pools, cluster)
    if failure := objects.pull_failure(pod):
        return Phase("blocked", f"the image cannot be pulled: {failure}", since)
    if failure := objects.mount_failure(pod, cluster.events_of(pod)):
        return Phase("blocked", f"a volume cannot be mounted: {failure}", since)
    if pod["status"]["phase"] == "Pending":
        for event in cluster.events_of(pod):
            if event["reason"] == "Pulling":
                return Phase("pulling", f"pulling the image on {node}", objects.seen(event))
    if events := cluster.worker_events(pod):
        event = events[-1]
        if event["reason"] == "Installing":
            return Phase("installing", "installing the worker's libraries", objects.seen(event))
        return Phase("blocked", event["message"].splitlines()[0], objects.seen(event))
    return Phase("starting", f"starting the worker on {node}", objects.scheduled(pod))


def _node_phase(
    since: datetime, connection: Connection, pools: list[str], cluster: ClusterState
) -> Phase:
    usable = (node for node in cluster.nodes_of(pools) if not objects.taint(node, SURPLUS_TAINT))
    in_pools = {node["metadata"]["name"]: node for node in usable}
    ready = {name: node for name, node in in_pools.items() if objects.is_ready(node)}
    for name, node in ready.items():
        has_gpus = connection.pools[node["metadata"]["labels"][POOL_LABEL]].gpus
        if has_gpus and not objects.gpus_offered(node) and not objects.gpu_fault(node):
            text = f"waiting for the GPU of {name} to be ready"
            return Phase("waiting-for-gpu", text, max(since, objects.ready_since(node)))
    causes = {pool: cause for pool, cause in cluster.backoffs().items() if pool in pools}
    left = [pool for pool in pools if pool not in causes]
    if causes:
        named = "; ".join(f"{pool} ({cause})" for pool, cause in causes.items())
        then = f"trying {left[0]}" if left else "the autoscaler will try again"
        if any(map(is_for_quota, causes.values())):
            return Phase("quota-exceeded", f"quota exceeded in {named}; {then}", since)
        kind = "Spot " if all(connection.pools[pool].spot for pool in causes) else ""
        return Phase("no-capacity", f"no {kind}capacity in {named}; {then}", since)
    for name, node in ready.items():
        if fault := objects.gpu_fault(node):
            text = f"the GPU of {name} is unusable ({fault}); run `spotwake doctor`"
            return Phase("blocked", text, since)
    if any(cluster.power.get(name) in ("deallocated", "starting", "running") for name in in_pools):
        return Phase("starting-node", "starting a deallocated node", since)
    kind = "a Spot" if connection.pools[left[0]].spot else "an on-demand"
    return Phase("waiting-for-node", f"waiting for {kind} node", since)
