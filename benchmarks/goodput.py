"""The same evictions for spotwake and for the periodic recipe, and what each keeps."""

import math
import multiprocessing
import os
import random
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median

from benchmarks.measuring import MB, Figures, Rig, bare_blob, stop_and_release, timed
from benchmarks.transfer import best_upload, start_ballast
from benchmarks.workloads import periodic
from benchmarks.workloads.ballast import ballast
from support.waiting import until

_MEGABYTES, _NODES, _MEAN_LIFE_SECONDS, _SEED = 100, 8, 60, 1
_SHORT_JOB_SECONDS = 120

Life = tuple[float, bool]
"""Seconds from the first step to the eviction, and whether that comes with a notice."""


def schedule() -> list[Life]:
    """Evenly spaced quantiles of an exponential distribution, in a seeded order."""
    lives = [-math.log(1 - (rank + 0.5) / _NODES) for rank in range(_NODES)]
    lives = [life * _MEAN_LIFE_SECONDS * _NODES / sum(lives) for life in lives]
    noticed = [rank % 4 != 0 for rank in range(_NODES)]
    chance = random.Random(_SEED)
    return list(zip(chance.sample(lives, _NODES), chance.sample(noticed, _NODES), strict=True))


def waste(rig: Rig) -> Figures:
    rig.deploy()
    interval, (their_time, their_use) = _periodic(rig)
    our_time, our_use = _spotwake(rig)
    lives = [seconds for seconds, _ in schedule()]
    enough = next(index for index, life in enumerate(lives) if life >= _SHORT_JOB_SECONDS)
    return {
        "waste_vs_periodic": (our_time - our_use) / (their_time - their_use),
        "waste_seconds": our_time - our_use,
        "waste_periodic_seconds": their_time - their_use,
        "periodic_interval_seconds": interval,
        "goodput": our_use / our_time,
        "goodput_periodic": their_use / their_time,
        # It keeps nothing, so this follows from the schedule, for a job that can finish at all.
        "goodput_from_scratch": _SHORT_JOB_SECONDS / (sum(lives[:enough]) + _SHORT_JOB_SECONDS),
    }


def _periodic(rig: Rig) -> tuple[float, tuple[float, float]]:
    block_mib, connections = best_upload(rig, os.urandom(_MEGABYTES * MB))
    save = partial(periodic.save, ballast(_MEGABYTES), 0, bare_blob(rig, block_mib), connections)
    cost = median(timed(save) for _ in range(3))
    # Daly's estimate of the best interval.
    share = cost / (2 * _MEAN_LIFE_SECONDS)
    interval = 2 * _MEAN_LIFE_SECONDS * share**0.5 * (1 + share**0.5 / 3 + share / 9) - cost
    journal = rig.project / "periodic-journal"
    processes = []

    def start() -> None:
        arguments = (_MEGABYTES, interval, bare_blob(rig, block_mib), connections, journal)
        processes.append(
            multiprocessing.Process(target=periodic.train, args=arguments, daemon=True)
        )
        processes[-1].start()

    def evict(noticed: bool) -> float:
        processes[-1].kill()
        ended = time.time()
        processes[-1].join()
        return ended

    return interval, _live_through(journal, start, evict)


def _spotwake(rig: Rig) -> tuple[float, float]:
    run_id, journal = start_ballast(rig, _MEGABYTES)

    def evict(noticed: bool) -> float:
        attempt = rig.client.status(run_id).attempts[-1]
        if noticed:
            stop_and_release(rig, rig.processes_of(attempt)[0], attempt.pod)
        else:
            for process in rig.processes_of(attempt):
                process.kill()
        return time.time()

    return _live_through(journal, lambda: None, evict)


def _live_through(
    journal: Path, start: Callable[[], None], evict: Callable[[bool], float]
) -> tuple[float, float]:
    """The seconds on nodes, and those of them that went into steps that were kept."""
    on_nodes, kept = 0.0, dict[int, float]()
    for seconds, noticed in [*schedule(), (0, False)]:
        journal.write_text("")
        start()
        first, began, _ = until(partial(_steps, journal), 600)[0]
        kept = {number: length for number, length in kept.items() if number < first}
        time.sleep(max(0, began + seconds - time.time()))
        ended = evict(noticed)
        if seconds:  # the last start only shows what was kept
            on_nodes += ended - began
            kept |= {number: end - start for number, start, end in _steps(journal)}
    return on_nodes, sum(kept.values())


def _steps(journal: Path) -> list[tuple[int, float, float]]:
    lines = (line.split() for line in journal.read_text().splitlines() if line.startswith("step"))
    return [(int(number), float(start), float(end)) for _, number, start, end in lines]
