"""These benchmarks measure a worker's memory, CPU time, uploads and storage charges."""

import time
from collections import Counter
from contextlib import suppress
from datetime import timedelta
from statistics import median

import psutil

from benchmarks.ballast_runs import start_ballast, training
from benchmarks.measuring import MB, ROUNDS, Figures, Rig, logged_at
from benchmarks.network.sink import running_sink
from benchmarks.waste.unit_costs import price_of
from spotwake.model.run import Attempt, Run
from spotwake.storage.snapshots import snapshots
from spotwake_trainer.protocol import WATCHED_SECONDS
from spotwake_trainer.resumable.saving.saver import best_interval
from spotwake_trainer.worker.attempt.reporting import save_costs
from spotwake_trainer.worker.saves.publish import Upload
from support.waiting import until

_HOUR = 3600
_STEADY_SECONDS = 30
# These are US dollars an hour: the worker's assumption when the stack states no price, and roughly
# the Spot prices of an A100 and an H100.
_GPU_PRICES = {"": 0.5, "_at_75_cents": 0.75, "_at_3_dollars": 3}


def frozen_weights(rig: Rig) -> Figures:
    rig.deploy()
    run_id, _ = start_ballast(rig, 300, "--changing", 0.05, "--save-every-seconds", 8)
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
    """Compare the worker's peak memory for two checkpoints, one four times the other's size.

    An upload's buffers grow up to a share of the pod's memory, which is so small here that both
    reach that bound.
    """
    rig.deploy(memory="2Gi", disk="30Gi")
    peaks = Counter[int]()
    with running_sink(rig):
        for megabytes in (1700, 6800):
            noise = f"head -c {megabytes}MB /dev/zero | openssl enc -aes-128-ctr -nosalt -k x 2>&-"
            write = f"{noise} > $SPOTWAKE_CHECKPOINT_DIR/model"
            run_id = rig.submit(f"[ $SPOTWAKE_ATTEMPT = 1 ] && {write}; sleep 3600")
            for number in (1, 2):
                peak, worker = _peak_until_a_checkpoint_is_there(rig, run_id, number)
                peaks[megabytes] = max(peaks[megabytes], peak)
                if number == 2:
                    rig.client.cancel(run_id)
                worker.terminate()
    figures = {f"worker_peak_mb_at_{size}_mb": peak / MB for size, peak in peaks.items()}
    return {"worker_memory_4x": peaks[6800] / peaks[1700], **figures}


def _peak_until_a_checkpoint_is_there(
    rig: Rig, run_id: str, number: int
) -> tuple[int, psutil.Process]:
    attempt = until(lambda: rig.client.status(run_id).attempts[number - 1 :])[0]
    worker, peak, end = rig.processes_of(attempt)[0], 0, time.monotonic() + 600
    while ("Committed a" if number == 1 else "Restored the") not in rig.pod_logs(attempt.pod):
        assert time.monotonic() < end
        with suppress(psutil.Error):
            peak = max(peak, worker.memory_info().rss)
        time.sleep(0.1)
    return peak, worker


def storage_cost(rig: Rig) -> Figures:
    """Estimate the storage charges for an hour of training.

    A real run gives the requests that are made between saves and for one save. The save policy then
    gives the number of saves in an hour.
    """
    rig.deploy(memory="8Gi", lockSeconds=60)
    with running_sink(rig) as sink:
        sink.keep_bodies(False)
        every = WATCHED_SECONDS + _STEADY_SECONDS + 10
        run_id, _ = start_ballast(rig, 1500, "--save-every-seconds", every)
        attempt = training(rig, run_id, 1)
        worker = rig.processes_of(attempt)[0]
        steady = attempt.started.timestamp() + WATCHED_SECONDS + 2
        worker.cpu_percent()
        time.sleep(max(0, steady - time.time()))
        # Each object measures from its own previous call.
        (in_steady_training := psutil.Process(worker.pid)).cpu_percent()
        time.sleep(_STEADY_SECONDS)
        percent, steady_percent = worker.cpu_percent(), in_steady_training.cpu_percent()
        saved = logged_at(rig, attempt.pod, "Committed a") + 2
        time.sleep(2)
        made = [each for each in sink.requests() if run_id in each[2]]
        run = rig.client.status(run_id)
        pieces = len(snapshots.read_manifest(rig.blobs, run.checkpoints[-1]).pieces)

    def dollars(start: float, end: float) -> float:
        return sum(price_of(method, path) for at, method, path in made if start <= at < end)

    rate = dollars(steady, steady + _STEADY_SECONDS) / _STEADY_SECONDS
    between = dollars(0, steady) + rate * (_HOUR - WATCHED_SECONDS)
    a_save = dollars(steady + _STEADY_SECONDS, saved) - rate * (saved - steady - _STEADY_SECONDS)
    upload = Upload(0, run.checkpoints[-1].size, round(a_save / save_costs.DOLLARS_PER_WRITE))
    saves = {key: _saves_in_an_hour(run, upload, price) for key, price in _GPU_PRICES.items()}
    return {
        **{f"storage_dollars_per_hour{key}": between + n * a_save for key, n in saves.items()},
        "storage_dollars_between_saves": between,
        "saves_in_the_first_hour": saves[""],
        "pieces_in_a_save": pieces,
        "worker_cpu_share": percent / 100,
        "worker_cpu_share_in_steady_training": steady_percent / 100,
    }


def _saves_in_an_hour(run: Run, upload: Upload, dollars_per_hour: float) -> int:
    """Count the saves in a run's first hour if saving stalls nothing, which gives the most."""
    attempt: Attempt = run.attempts[0]
    saves, last = 0, 0
    for second in range(_HOUR):
        attempt.heartbeat = attempt.started + timedelta(seconds=second)
        hints = save_costs.hints(run, upload if saves else Upload(), dollars_per_hour, True)
        if second - last >= best_interval(0, hints):
            saves, last = saves + 1, second
    return saves + 1  # and the one at the end
