"""This module adds to a run's recorded phase what the controller, queue and cluster know."""

from collections.abc import Callable
from dataclasses import replace
from datetime import datetime

from spotwake.client.watching import phases, plans, shared_pools
from spotwake.client.watching.phases import Phase
from spotwake.client.watching.queue_position import position_of
from spotwake.cluster.state import ClusterState
from spotwake.model.connection import Connection
from spotwake.model.run import Run
from spotwake.storage.controller_report import current_report
from spotwake.storage.records.runs import Runs


def detailed_phase(
    runs: Runs,
    connection: Connection,
    read_the_cluster: Callable[[], ClusterState | None],
    run: Run,
    phase: Phase,
    at: datetime,
) -> Phase:
    if not (run.request and (queue := run.request.queue)):
        return phase
    report, is_waiting = current_report(runs.blobs), phases.is_waiting(run, at)
    if is_waiting and (stopped := phases.stopped_phase(run, queue, connection, report)):
        phase = phases.joined(phase, stopped) if phase.until else stopped
    elif is_waiting:
        slots = report.slots_for_groups(queue) if report else None
        position = position_of(runs, run, queue, phases.likely_lane(run), slots, at, connection)
        cluster = read_the_cluster()
        lack = shared_pools.lack_of_gpus(run, queue, connection, report) if report else None
        is_paused = bool(report and queue in report.paused)
        phase = phases.waiting_phase(run, phase, connection, position, cluster, lack, is_paused)
    is_silent = is_waiting and run.state == "running"
    return replace(phase, plan=plans.plan_for(run, report, is_silent, at))
