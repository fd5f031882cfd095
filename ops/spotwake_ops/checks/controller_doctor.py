"""This module checks that the controller runs, and reports silent workers.

It also reports the queues that the controller has paused.
"""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import datetime

from spotwake.client.watching import nodes
from spotwake.errors import SpotwakeError
from spotwake.model.connection import Connection
from spotwake.model.run import Run
from spotwake.scheduling.controller_report import STALE_AFTER
from spotwake.scheduling.order import Entry
from spotwake.storage.blobs import Blobs
from spotwake.storage.controller_report import read_report
from spotwake.storage.records.runs import Runs
from spotwake_ops.checks.findings import Finding

_SUBJECT = "the controller"


def examine_controller(
    blobs: Blobs, connection: Connection, entries: Mapping[str, Entry]
) -> Iterator[Finding]:
    logs = (
        "`kubectl logs --selector app.kubernetes.io/name=spotwake-controller "
        f"--namespace {connection.cluster.plugin_namespace}`"
    )
    meanwhile = (
        "Runs that have a message go on without it, but nothing ends a stuck Job or a hold on a "
        "queue, or moves a run for its deadline."
    )
    held = [run for run, entry in entries.items() if not entry.lanes]
    waiting = f", and {len(held)} held runs wait for it, {held[0]} first" if held else ""
    if not (report := read_report(blobs)):
        remedy = (
            f"{meanwhile} A new controller needs up to ten minutes for its roles. Check that the "
            f"program declares a Controller, and see {logs}."
        )
        said = f"it has never reported{waiting}"
        yield Finding("problem" if held else "note", "no-controller", _SUBJECT, said, remedy)
    elif blobs.clock.now() - report.at > STALE_AFTER:
        said = f"its last report is from {report.at:%Y-%m-%d %H:%M} UTC{waiting}"
        yield Finding("problem", "controller-down", _SUBJECT, said, f"{meanwhile} See {logs}.")
    else:
        if report.faults:
            said = "; ".join(report.faults)
            yield Finding("note", "controller-hindered", _SUBJECT, said, f"See {logs}.")
        else:
            yield Finding("ok", "controller-ready", _SUBJECT, "watching the Jobs and the runs")
        if run := report.without_a_lane:
            said = f"all {len(report.bindings)} are in use, and {run} waits for one"
            remedy = "If that happens often, raise `spareLanes` in the stack."
            yield Finding("note", "no-spare-lane", "the spare lanes", said, remedy)
        for queue, hold in report.auto_pauses.items():
            remedy = "Mend the cause. A `pulumi up` with a change, or `spotwake resume`, lifts it."
            yield Finding("problem", "workers-cannot-start", queue, hold.text, remedy)


def examine_silence(blobs: Blobs, entries: Mapping[str, Entry]) -> Iterator[Finding]:
    for run_id in (run for run, entry in entries.items() if entry.pod):
        with suppress(SpotwakeError):
            for pod, since in _silent_pods(Runs(blobs).read(run_id), blobs.clock.now()).items():
                said = f"no sign of life from {pod} since {since:%H:%M:%S} UTC"
                remedy = "The controller replaces it once it has lost its node or its lock."
                yield Finding("problem", "worker-silent", run_id, said, remedy)


def _silent_pods(run: Run, at: datetime) -> dict[str, datetime]:
    silent = nodes.silent(run, at)
    return {run.attempts[-1].members[node].pod: since for node, since in silent.items()}
