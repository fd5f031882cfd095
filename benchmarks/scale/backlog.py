"""Measure what one round of the controller costs, by the number of finished and waiting runs."""

import time
from pathlib import Path
from statistics import median
from types import SimpleNamespace
from typing import Any, cast

from benchmarks.measuring import Figures
from spotwake import Request, Run
from spotwake.azure.service_bus import Counts
from spotwake.model.lanes import tickets
from spotwake.storage.blobs import Blobs
from spotwake.storage.records import unfinished
from spotwake.storage.records.runs import Runs
from spotwake_controller.reconciler import Controller
from support.memory_blobs import Wire

_SLOTS, _ROUNDS = 4, 9


def round_cost(_: Path) -> Figures:
    """Measure rounds on the in-memory container, so that the seconds leave out the SDK's time."""
    figures: Figures = {}
    for finished, waiting in ((0, 200), (0, 2000), (10_000, 2000)):
        for name, value in _measure(finished, waiting).items():
            figures[f"round_{name}_{finished}_finished_{waiting}_waiting"] = value
    return figures


def _measure(finished: int, waiting: int) -> Figures:
    runs = Runs(Blobs(wire := Wire()))
    for number in range(finished + waiting):
        run = Run(id=f"run-{number:05}", request=Request(command="train", queue="queue"))
        if number >= finished + _SLOTS + 1:
            tickets.close(run, "main", run.submitted)
        run.state = "succeeded" if number < finished else "queued"
        unfinished.update(runs.blobs, runs.open(run))
    scaled_job = {"metadata": {"generation": 1}, "spec": {"maxReplicaCount": _SLOTS}}
    cluster: Any = SimpleNamespace(
        scaled_jobs=lambda: {"queue": scaled_job}, jobs=dict, leases=dict, gpu_nodes=list
    )
    controller = Controller(cluster, runs, cast(Any, None), lambda _: Counts(_SLOTS + 1, 0), {})
    controller.reconcile()
    requests, seconds = [], []
    wire.before = lambda call, name: requests.append((call, name))
    for _ in range(_ROUNDS):
        started = time.process_time()
        controller.reconcile()
        seconds.append(time.process_time() - started)
    listed = sum(len(wire.container.list_blobs(n)) for call, n in requests if call == "list_blobs")
    return {
        "requests": len(requests) / _ROUNDS,
        "entries": listed / _ROUNDS,
        "seconds": median(seconds),
    }
