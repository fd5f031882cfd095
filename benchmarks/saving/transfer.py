"""These benchmarks time a checkpoint of 4 GB to storage and back, against the floor."""

import os
import shutil
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median

import torch

from benchmarks.ballast_runs import start_ballast, training
from benchmarks.measuring import MB, ROUNDS, Figures, Rig, logged_at, timed, with_spread
from benchmarks.network import floor
from benchmarks.network.sink import Sink, lone_sink, running_sink
from benchmarks.saving.transfer_memory import PREFIX, pods_container, restore, there_and_back
from benchmarks.workloads.ballast import ballast
from spotwake.storage.snapshots import snapshots
from spotwake_trainer.worker.saves.changes import ChangeTracker
from spotwake_trainer.worker.saves.listing import Tree
from spotwake_trainer.worker.saves.staging import Staging
from support.waiting import until

MEGABYTES = 4000
_NODES_CORES = 16
# The floor's settings are tried on half, to save minutes. Every connection still gets a piece.
_TRIAL_BYTES = MEGABYTES * MB // 2

_best_upload_setting: floor.Setting | None = None
"""The floor's quickest setting for uploads, which the first part that needs it finds."""


def upload_and_restore(folder: Path) -> Figures:
    file, copy = _checkpoint(folder / "checkpoint"), folder / "copy"
    tree, size = Tree(file.parent, file.parent), file.stat().st_size
    with lone_sink(folder) as sink:
        blobs = pods_container(url := sink.container_url)

        def publish() -> None:
            staging = Staging(tree, folder / "staging", ChangeTracker(tree, quiet_seconds=5))
            manifest = staging.stage(tree.listing()).upload(blobs, PREFIX, [])
            snapshots.store_manifest(blobs, PREFIX, manifest)

        def afresh(measure: Callable[[], float]) -> float:
            os.sync()  # or the disk would still be busy with the previous round's file
            seconds = measure()
            shutil.rmtree(copy) if copy.is_dir() else copy.unlink()
            return seconds

        def download(way: floor.Setting, size: int) -> float:
            return afresh(partial(floor.seconds_to_move, url, copy, size, "GET", way))

        def keep(way: floor.Setting, size: int) -> None:
            sink.forget("bench/floor/")
            floor.seconds_to_move(url, file, size, "PUT", way)

        figures = _in_turn("upload", partial(timed, publish), _best_upload(sink, file))
        sink.keep_bodies(True)
        for part in (_TRIAL_BYTES, size):
            sink.forget()
            stored, memory = there_and_back(url, file, part, copy)
            figures |= memory

        tried = dict[floor.Setting, float]()
        for way in sorted(floor.SETTINGS, key=lambda way: way.piece_mib):
            if all(other.piece_mib != way.piece_mib for other in tried):
                keep(way, _TRIAL_BYTES)
            tried[way] = download(way, _TRIAL_BYTES)
        keep(best := min(tried, key=tried.__getitem__), size)
        print(f"  The floor downloads with {best}")
        ours = partial(afresh, partial(timed, partial(restore, blobs, stored, copy)))
        return figures | _in_turn("restore", ours, partial(download, best, size))


def notice(rig: Rig) -> Figures:
    """Time the last save from Azure's event. No drain comes, so the worker's poll is counted."""
    # The pod copies and hashes on as many cores as it is given, and the floor uses the machine's.
    rig.deploy(nodes=3, cpu=min(os.cpu_count() or 1, _NODES_CORES), memory="16Gi", disk="30Gi")
    rig.conditions(notice_seconds=30, drain=False)
    file = _checkpoint(rig.project / "checkpoint")
    with running_sink(rig) as sink:

        def evict() -> float:
            run_id, _ = start_ballast(rig, MEGABYTES, "--save-every-seconds", 10**6)
            attempt = training(rig, run_id, 1)
            rig.client.evict(run_id)
            noticed = time.time()
            logged_at(rig, attempt.pod, "Released the message")
            assert "lost its last save" not in (log := rig.pod_logs(attempt.pod)), log
            committed = logged_at(rig, attempt.pod, "Committed a checkpoint")
            run = rig.client.cancel(run_id)
            assert run.checkpoints[0].step == run.attempts[0].last_step
            until(lambda: not rig.pods("Running") and not rig.messages()["active"])
            return committed - noticed

        return _in_turn("notice", evict, _best_upload(sink, file))


def _checkpoint(folder: Path) -> Path:
    folder.mkdir()
    torch.save(ballast(MEGABYTES).state_dict(), folder / "model.pt")
    os.sync()
    return folder / "model.pt"


def _best_upload(sink: Sink, file: Path) -> Callable[[], float]:
    global _best_upload_setting
    sink.keep_bodies(False)
    upload = partial(floor.seconds_to_move, sink.container_url, file)
    trial = partial(upload, _TRIAL_BYTES, "PUT")
    best = _best_upload_setting = _best_upload_setting or min(floor.SETTINGS, key=trial)
    print(f"  The floor uploads with {best}")
    return partial(upload, file.stat().st_size, "PUT", best)


def _in_turn(name: str, ours: Callable[[], float], theirs: Callable[[], float]) -> Figures:
    rounds = [(ours(), theirs()) for _ in range(ROUNDS)]
    return {
        **with_spread(f"{name}_vs_floor", [own / other for own, other in rounds]),
        f"{name}_seconds": median(own for own, _ in rounds),
        f"{name}_floor_seconds": median(other for _, other in rounds),
    }
