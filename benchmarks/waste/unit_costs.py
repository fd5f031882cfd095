"""This module measures what each kind of save costs, in one real run of each side."""

import json
import multiprocessing
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from itertools import pairwise
from pathlib import Path
from statistics import median
from typing import NamedTuple

from benchmarks.ballast_runs import start_ballast, training
from benchmarks.measuring import Rig, logged_at
from benchmarks.network.sink import Sink
from benchmarks.workloads import expert
from benchmarks.workloads.ballast import STEP_SECONDS
from spotwake.storage.records.runs import Runs
from spotwake_trainer.protocol import WATCHED_SECONDS
from spotwake_trainer.worker.attempt.reporting.save_costs import DOLLARS_PER_WRITE
from support.waiting import until

MEGABYTES = 1500
_DOLLARS_PER_OTHER_REQUEST = 0.0044 / 10_000
# Each save ends well within its interval, and spotwake's run outlasts its quick heartbeats.
_OUR_INTERVAL, _OUR_SAVES, _EXPERTS_INTERVAL, _EXPERTS_SAVES = 40, 4, 30, 3
# Deleting an older save follows the commit within this time.
_PRUNING_SECONDS = 3


class Costs(NamedTuple):
    """`Costs` has what one side pays for its saves, and for the time between them."""

    stall_seconds: float
    """A periodic save holds up training for this long."""
    save_dollars: float
    seconds_until_stored: float
    last_save_seconds: float
    """This is the time from the last step before an eviction until its save is stored."""
    stalled_share: float
    """This share of the time between saves goes to no step, once the first minutes are over."""
    dollars_per_second: float
    dollars_per_start: float
    """An attempt pays this much beyond the steady rate. Its restore is not counted."""


class Save(NamedTuple):
    """A `Save` has the times at which a state was taken and stored."""

    taken: float
    stored: float


def price_of(method: str, path: str) -> float:
    """Return what Azure's sample prices charge for a request. Setting metadata is no write."""
    if (method == "PUT" and "comp=metadata" not in path) or "comp=list" in path:
        return DOLLARS_PER_WRITE
    return 0 if method == "DELETE" else _DOLLARS_PER_OTHER_REQUEST


def of_spotwake(rig: Rig, sink: Sink) -> Costs:
    run_id, journal = start_ballast(rig, MEGABYTES, "--save-every-seconds", _OUR_INTERVAL)
    attempt, taken = training(rig, run_id, 1), list[float]()
    for _ in range(_OUR_SAVES):
        time.sleep(0.7 * _OUR_INTERVAL)
        taken.append(until(lambda: _newer_save(rig, run_id, max(taken, default=0))))
    time.sleep(_PRUNING_SECONDS)
    rig.client.evict(run_id)
    logged_at(rig, attempt.pod, "Released the message")
    assert "lost its last save" not in (log := rig.pod_logs(attempt.pod)), log
    last_stored = logged_at(rig, attempt.pod, "Committed a checkpoint")
    rig.client.cancel(run_id)
    until(lambda: not rig.pods("Running") and not rig.messages()["active"])
    requests = [each for each in sink.requests() if run_id in each[2]]
    manifests = [at for at, method, path in requests if method == "PUT" and "manifest" in path]
    # The commit is the write of the record that follows the manifest's.
    writes = [at for at, method, path in requests if price_of(method, path) == DOLLARS_PER_WRITE]
    stored = (min(at for at in writes if at > min(m for m in manifests if m > t)) for t in taken)
    steady = (attempt.first_step_at or attempt.started).timestamp() + WATCHED_SECONDS
    return _costs(journal, requests, list(map(Save, taken, stored)), last_stored, steady)


def _newer_save(rig: Rig, run_id: str, than: float) -> float | None:
    # This reads no heartbeats and looks seldom, since its requests are counted as the run's.
    time.sleep(2)
    checkpoints = Runs(rig.blobs).read(run_id, known={}).checkpoints
    taken = max((each.taken.timestamp() for each in checkpoints if each.taken), default=0)
    return taken if taken > than else None


def of_the_expert(sink: Sink, journal: Path) -> Costs:
    def noted(word: str) -> list[float]:
        lines = (line.split() for line in journal.read_text().splitlines())
        return [float(line[1]) for line in lines if line[0] == word]

    journal.write_text("")
    with _scheduled_events() as (url, events):
        given = (sink.container_url, url, journal, MEGABYTES, _EXPERTS_INTERVAL)
        script = multiprocessing.get_context("spawn").Process(target=expert.main, args=given)
        script.start()
        try:
            until(lambda: len(noted("stored")) == _EXPERTS_SAVES, 600)
            time.sleep(_PRUNING_SECONDS)
            events.append({"EventType": "Preempt"})
            script.join(30)
            assert script.exitcode == 0
        finally:
            script.kill()
    saves = list(map(Save, noted("taken"), noted("stored")))[:_EXPERTS_SAVES]
    requests = [each for each in sink.requests() if "/bench/" in each[2]]
    return _costs(journal, requests, saves, noted("stored")[-1], steady=0)


@contextmanager
def _scheduled_events() -> Iterator[tuple[str, list[dict[str, str]]]]:
    events: list[dict[str, str]] = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            self.send_response_only(200)
            self.end_headers()
            self.wfile.write(json.dumps({"Events": events}).encode())

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", events
        finally:
            server.shutdown()


def _costs(
    journal: Path,
    requests: Sequence[tuple[float, str, str]],
    saves: list[Save],
    last_stored: float,
    steady: float,
) -> Costs:
    """Split a run's stalls and requests into those of its saves, and those between them."""
    lines = (line.split() for line in journal.read_text().splitlines())
    steps = [(float(line[1]), float(line[2])) for line in lines if line[0] == "step"]
    gaps = [(began - gap, gap) for began, gap in steps]
    charges = [(at, price_of(method, path)) for at, method, path in requests]
    saving = [(save.taken - 1, save.stored + _PRUNING_SECONDS) for save in saves]
    between = [(end, start) for (_, end), (start, _) in pairwise(saving)]
    between = [(start, end) for start, end in between if start < end]  # a first save can be slow

    def within(amounts: list[tuple[float, float]], start: float, end: float) -> float:
        return sum(amount for at, amount in amounts if start <= at < end)

    def rate(amounts: list[tuple[float, float]], spans: list[tuple[float, float]]) -> float:
        return sum(within(amounts, *span) for span in spans) / sum(b - a for a, b in spans)

    def of_a_save(amounts: list[tuple[float, float]], usual: float) -> float:
        return median(within(amounts, a, b) - usual * (b - a) for a, b in saving)

    later = [span for span in between if span[0] >= steady]
    stalled, early, late = rate(gaps, later), rate(charges, between[:2]), rate(charges, later)
    first_step = steps[0][0]
    return Costs(
        stall_seconds=of_a_save(gaps, stalled),
        save_dollars=of_a_save(charges, late),
        seconds_until_stored=median(save.stored - save.taken for save in saves),
        last_save_seconds=last_stored - steps[-1][0] - STEP_SECONDS,
        stalled_share=stalled,
        dollars_per_second=late,
        dollars_per_start=within(charges, 0, first_step)
        + (early - late) * max(0, steady - first_step),
    )
