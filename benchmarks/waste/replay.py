"""This module adds up measured costs over lives of hours, which no benchmark can wait for."""

import random
from collections.abc import Callable
from datetime import timedelta
from typing import NamedTuple

from benchmarks.waste.unit_costs import Costs
from spotwake.model.run import Run, now
from spotwake_trainer.resumable.saving.saver import best_interval
from spotwake_trainer.worker.attempt.reporting import save_costs
from spotwake_trainer.worker.saves.publish import Upload
from support.memory_blobs import an_attempt

DOLLARS_PER_HOUR = 0.75
_RUN_SECONDS = 24 * 3600
_SHARE_WITHOUT_NOTICE = 0.25


class Life(NamedTuple):
    """A node's life lasts from its first step until it is evicted, or the run ends."""

    seconds: float
    ends_with_a_save: bool


Interval = Callable[[list[Life], float, bool], float]
"""An interval is chosen from the earlier lives, this one's age, and whether it has saved yet."""


class Waste(NamedTuple):
    """`Waste` has the dollars that a run has paid for lost steps, for stalls and for requests."""

    redone: float
    saving: float
    storage: float


def lives_of_a_run(seed: int, mean_seconds: float) -> list[Life]:
    chance, lives, left = random.Random(seed), [], float(_RUN_SECONDS)
    while (seconds := chance.expovariate(1 / mean_seconds)) < left:
        lives.append(Life(seconds, chance.random() >= _SHARE_WITHOUT_NOTICE))
        left -= seconds
    return [*lives, Life(left, ends_with_a_save=True)]


def waste_of(lives: list[Life], costs: Costs, interval: Interval) -> Waste:
    redone = saving = storage = 0.0
    for number, life in enumerate(lives):
        at, stored, saves = 0.0, 0.0, 0
        while (at := _next_save(interval, lives[:number], at, saves > 0)) < life.seconds:
            saves += 1
            stored = at if at + costs.seconds_until_stored <= life.seconds else stored
        saving += saves * costs.stall_seconds + life.seconds * costs.stalled_share
        if life.ends_with_a_save:
            saving, saves = saving + costs.last_save_seconds, saves + 1
        else:
            redone += life.seconds - stored
        between = costs.dollars_per_start + life.seconds * costs.dollars_per_second
        storage += saves * costs.save_dollars + between
    return Waste(redone * DOLLARS_PER_HOUR / 3600, saving * DOLLARS_PER_HOUR / 3600, storage)


def _next_save(interval: Interval, earlier: list[Life], last: float, has_saved: bool) -> float:
    """Return when the next save is due. The interval can grow while it is waited out."""
    return last + interval(earlier, last + interval(earlier, last, has_saved), has_saved)


def spotwakes_interval(costs: Costs) -> Interval:
    """Return the interval that the worker's hints and the helper's formula give."""
    requests = round(costs.save_dollars / save_costs.DOLLARS_PER_WRITE)
    upload, start = Upload(costs.seconds_until_stored, 0, requests), now()
    run = Run(id="run", request=None)
    known: list[Life] | None = None

    def interval(earlier: list[Life], age: float, has_saved: bool) -> float:
        nonlocal known
        if earlier != known:
            known, run.attempts = (
                earlier,
                [
                    an_attempt(
                        outcome="evicted" if life.ends_with_a_save else "lost",
                        started=start,
                        heartbeat=start + timedelta(seconds=life.seconds),
                    )
                    for life in earlier
                ],
            )
            run.attempts.append(an_attempt(started=start))
        run.attempts[-1].heartbeat = start + timedelta(seconds=age)
        hints = save_costs.hints(run, upload if has_saved else Upload(), DOLLARS_PER_HOUR, True)
        return best_interval(costs.stall_seconds if has_saved else 0, hints)

    return interval
