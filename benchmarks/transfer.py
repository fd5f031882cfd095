"""A checkpoint of 4 GB on its way to storage and back, against the floor."""

import ctypes
import os
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from statistics import median

import torch

from benchmarks.ballast_runs import start_ballast, training
from benchmarks.measuring import MB, ROUNDS, Figures, Rig, logged_at, peak_bytes, timed, with_spread
from benchmarks.network import floor
from benchmarks.network.sink import Sink, running_sink
from benchmarks.workloads.ballast import ballast
from spotwake.azure.retry import Retry
from spotwake.model.run import Snapshot
from spotwake.storage.blobs import open_container
from spotwake.storage.limits import pod_limits
from spotwake.storage.snapshots import snapshots
from spotwake_trainer.worker.saves.capture import Capture
from spotwake_trainer.worker.saves.listing import Tree
from support.waiting import until

MEGABYTES = 4000
# The floor's settings are tried on half, to save minutes. Every connection still gets a piece.
_TRIAL_BYTES = MEGABYTES * MB // 2
# The memory that the pod's command leaves. The smallest GPU node has 28 GiB in all.
_SPARE_BYTES = 6 * 1024**3

_best_upload_setting: floor.Setting | None = None
"""The floor's quickest setting for uploads, which the first part that needs it finds."""


def upload_and_restore(rig: Rig) -> Figures:
    rig.deploy()
    file, copy = _checkpoint(rig.project / "checkpoint"), rig.project / "copy"
    tree, size = Tree(file.parent, file.parent), file.stat().st_size
    with running_sink(rig) as sink:
        limits = pod_limits(os.cpu_count() or 1, lambda: _SPARE_BYTES)
        blobs = open_container(sink.container_url, rig.credential(), limits).with_retry(Retry())

        def publish() -> Snapshot:
            capture, staging = Capture(tree, tree.listing()), rig.project / "staging"
            return snapshots.store_manifest(blobs, "x/", capture.upload(blobs, "x/", staging, []))

        def restore() -> None:
            snapshots.assemble(blobs, snapshots.read_manifest(blobs, stored), copy, on_a_node=True)

        def afresh(measure: Callable[[], float]) -> float:
            seconds = measure()
            shutil.rmtree(copy) if copy.is_dir() else copy.unlink()
            return seconds

        def download(way: floor.Setting, size: int) -> float:
            return afresh(
                partial(floor.seconds_to_move, sink.container_url, copy, size, "GET", way)
            )

        def keep(way: floor.Setting, size: int) -> None:
            sink.forget("bench/")
            floor.seconds_to_move(sink.container_url, file, size, "PUT", way)
            os.sync()

        figures = _in_turn("upload", partial(timed, publish), _best_upload(sink, file))
        sink.keep_bodies(True)
        with _noting_memory(figures, f"upload_peak_mb_at_{MEGABYTES}_mb"):
            stored, tried = publish(), dict[floor.Setting, float]()
        for way in sorted(floor.SETTINGS, key=lambda way: way.piece_mib):
            if all(other.piece_mib != way.piece_mib for other in tried):
                keep(way, _TRIAL_BYTES)
            tried[way] = download(way, _TRIAL_BYTES)
        keep(best := min(tried, key=tried.__getitem__), size)
        print(f"  The floor downloads with {best}")
        ours = partial(afresh, partial(timed, restore))
        with _noting_memory(figures, f"restore_peak_mb_at_{MEGABYTES}_mb"):
            figures |= _in_turn("restore", ours, partial(download, best, size))

        sink.forget()
        half = {file.name: snapshots.Source(file, size // 2)}
        with _noting_memory(figures, f"upload_peak_mb_at_{MEGABYTES // 2}_mb"):
            manifest = snapshots.upload_pieces(blobs, "x/", half)
        with _noting_memory(figures, f"restore_peak_mb_at_{MEGABYTES // 2}_mb"):
            snapshots.assemble(blobs, manifest, copy)
        return figures


def notice(rig: Rig) -> Figures:
    """Time the last save from Azure's event. No drain comes, so the worker's poll is counted."""
    rig.deploy(nodes=3, memory="16Gi", disk="30Gi").conditions(notice_seconds=30, drain=False)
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


@contextmanager
def _noting_memory(figures: Figures, key: str) -> Iterator[None]:
    """Note by how much this process's memory grows at its peak. The floor has other processes."""
    ctypes.CDLL(None).malloc_trim(0)  # or memory that was freed earlier would be used unnoticed
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak to the present use
    before = peak_bytes(os.getpid())
    yield
    figures[key] = (peak_bytes(os.getpid()) - before) / MB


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
