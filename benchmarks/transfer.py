"""The worker's uploads and downloads, and what it takes of the node."""

import os
import time
from collections import Counter
from functools import partial
from pathlib import Path
from statistics import median

import psutil

from benchmarks.measuring import (
    MB,
    ROUNDS,
    WORKLOADS,
    Figures,
    Rig,
    bare_blob,
    medians,
    peak_bytes,
    stop_and_release,
    timed,
)
from spotwake.model.run import Attempt
from support.waiting import until

# Block size in MiB, and connections. The baseline takes whichever is quickest.
_SETTINGS = [(4, 4), (8, 8), (32, 4), (256, 1)]
_CPU_WINDOW_SECONDS = 6


def start_ballast(rig: Rig, megabytes: int, *options: object) -> tuple[str, Path]:
    journal = rig.site.shared / "journal"
    command = ["python3", rig.share(WORKLOADS / "ballast.py"), journal, megabytes, *options]
    return rig.submit(list(map(str, command))), journal


def best_upload(rig: Rig, data: bytes) -> tuple[int, int]:
    return min(_SETTINGS, key=lambda setting: _upload(rig, data, setting))


def _upload(rig: Rig, data: bytes, setting: tuple[int, int]) -> float:
    blob = bare_blob(rig, setting[0])
    blob.exists()  # signs in
    return timed(lambda: blob.upload_blob(data, overwrite=True, max_concurrency=setting[1]))


def _download(rig: Rig, setting: tuple[int, int]) -> float:
    blob = bare_blob(rig, setting[0])
    blob.exists()
    return timed(lambda: blob.download_blob(max_concurrency=setting[1]).readall())


def _training(rig: Rig, run_id: str, number: int) -> Attempt:
    def stepped() -> list[Attempt]:
        attempts = rig.client.status(run_id).attempts[number - 1 :]
        return [each for each in attempts if (each.last_step or 0) > (each.first_step or 0)]

    return until(stepped, 600)[0]  # type: ignore[no-any-return]


def notice_and_restore(rig: Rig) -> Figures:
    rig.deploy()
    data = os.urandom(250 * MB)
    up = best_upload(rig, data)
    down = min(_SETTINGS * 3, key=partial(_download, rig))
    run_id, journal = start_ballast(rig, 250, "--save-every-seconds", 10**6, "--busy-steps", 1)
    attempt, rounds = _training(rig, run_id, 1), []
    for number in range(2, ROUNDS + 2):
        worker = rig.processes_of(attempt)[0]
        seconds = {"cpu": _cpu_share(worker), "upload": _upload(rig, data, up)}
        seconds["download"] = _download(rig, down)
        seconds["notice"] = timed(partial(stop_and_release, rig, worker, attempt.pod))

        attempt = _training(rig, run_id, number)
        assert attempt.first_step == rig.client.status(run_id).attempts[-2].last_step
        loading = float(journal.read_text().rpartition("restored")[2].split()[0])
        fetching = (attempt.activities["training"] - attempt.started).total_seconds()
        rounds.append({**seconds, "restore": fetching + loading, "loading": loading})
    found = medians(rounds)
    return {
        "notice_vs_upload": found["notice"] / found["upload"],
        "notice_overhead_seconds": found["notice"] - found["upload"],
        "bare_upload_seconds": found["upload"],
        "restore_vs_download": found["restore"] / found["download"],
        "restore_loading_seconds": found["loading"],
        "bare_download_seconds": found["download"],
        "worker_cpu_share": found["cpu"],
    }


def _cpu_share(worker: psutil.Process) -> float:
    worker.cpu_percent()
    time.sleep(_CPU_WINDOW_SECONDS)
    return worker.cpu_percent() / 100


def frozen_weights(rig: Rig) -> Figures:
    rig.deploy()
    run_id, _ = start_ballast(rig, 100, "--changing", 0.05, "--save-every-seconds", 8)
    sent: dict[str, int] = {}

    def has_enough() -> bool:
        for checkpoint in rig.client.status(run_id).checkpoints[-1:]:
            blobs = rig.blobs.listing(checkpoint.prefix)
            sent.setdefault(checkpoint.prefix, sum(blob.size for blob in blobs))
        return len(sent) > ROUNDS

    until(has_enough, 600)
    first, *later = sent.values()
    return {
        "frozen_upload_share": median(later) / first,
        "frozen_second_upload_share": later[0] / first,
    }


def worker_memory(rig: Rig) -> Figures:
    """The peak of the worker that uploads, or of the one that restores."""
    rig.deploy()
    peaks = Counter[str]()
    for megabytes in (200, 2000):
        write = f"head -c {megabytes}MB /dev/urandom > $SPOTWAKE_CHECKPOINT_DIR/model"
        run_id = rig.submit(f"[ $SPOTWAKE_ATTEMPT = 1 ] && {write}; sleep 3600")
        for number in (1, 2):
            attempt = until(partial(_holding_a_checkpoint, rig, run_id, number), 600)
            worker = rig.processes_of(attempt)[0]
            peak = peak_bytes(worker.pid) // MB
            peaks |= Counter({f"worker_peak_mb_at_{megabytes}_mb": peak})
            if number == 2:
                rig.client.cancel(run_id)
            worker.terminate()
    return dict(peaks)


def _holding_a_checkpoint(rig: Rig, run_id: str, number: int) -> Attempt | None:
    run = rig.client.status(run_id)
    ready = run.checkpoints and len(run.attempts) == number
    return run.attempts[-1] if ready and "training" in run.attempts[-1].activities else None
