"""This module estimates what a save costs, and what going without one would cost."""

from dataclasses import replace

from spotwake.durations import duration
from spotwake.model.run import Attempt, Run
from spotwake_trainer.protocol import SaveHints
from spotwake_trainer.worker.attempt.stop import WRAP_UP_SECONDS
from spotwake_trainer.worker.saves.publish import Upload

DOLLARS_PER_WRITE = 0.055 / 10_000
"""This is the sample price in Azure's documentation. A listing costs the same."""
# Of Azure's 30 s, the wrap-up takes its share, and seeing the notice and ending a step as much.
USABLE_NOTICE_SECONDS = 30 - 2 * WRAP_UP_SECONDS

# Until a run has lived longer, its node is taken to last about this long.
_LEAST_LIFE_SECONDS = 60
# One eviction in this many is assumed to leave no save, until the run's own history corrects that.
_EVICTIONS_PER_SURPRISE = 4


def hints(
    run: Run,
    upload: Upload,
    dollars_per_hour: float,
    fits_a_notice: bool,
    dollars_per_gb: float | None = None,
) -> SaveHints:
    """Return the figures from which the helper chooses its interval between saves.

    If a save `fits_a_notice`, periodic saves guard only against evictions that leave no save.
    `dollars_per_gb` is what geo-replication, soft delete and a private endpoint add to a save.
    """
    ended = [attempt for attempt in run.attempts if attempt.outcome in ("evicted", "lost")]
    life = sum(attempt.seconds for attempt in run.attempts) / (1 + len(ended))
    surprises = sum(attempt.outcome == "lost" for attempt in ended)
    surprises += sum(map(_lost_steps_despite_a_notice, run.attempts, run.attempts[1:]))
    share = (1 + surprises) / (_EVICTIONS_PER_SURPRISE + len(ended)) if fits_a_notice else 1
    dollars = upload.requests * DOLLARS_PER_WRITE + upload.new_bytes / 1e9 * (dollars_per_gb or 0)
    price_seconds = dollars / dollars_per_hour * 3600
    return SaveHints(max(life, _LEAST_LIFE_SECONDS) / share, upload.seconds, price_seconds)


def _lost_steps_despite_a_notice(attempt: Attempt, following: Attempt) -> bool:
    resumed_at = following.first_step
    is_behind = resumed_at is not None and resumed_at + 1 < (attempt.last_step or 0)
    return attempt.outcome == "evicted" and is_behind


def after_a_warning(usual: SaveHints) -> SaveHints:
    """Return hints by which the helper saves now and often, since an eviction is likely."""
    return replace(usual, mean_life_seconds=_LEAST_LIFE_SECONDS)


def cost_of_an_eviction(upload: Upload, interval: float) -> str | None:
    """Return a warning if the next save would not fit into a notice."""
    needed = upload.seconds
    if needed <= USABLE_NOTICE_SECONDS:
        return None
    speed = upload.new_bytes / upload.seconds / 1e6 if upload.seconds else 0
    return (
        f"A checkpoint takes {duration(needed)} to store ({upload.new_bytes / 1e9:.3g} GB, "
        f"uploaded at {speed:,.0f} MB/s), and an eviction notice leaves {USABLE_NOTICE_SECONDS} s. "
        "So an eviction goes back to the last periodic one, which costs about "
        f"{duration(needed + interval / 2)} of training, and at most {duration(needed + interval)}"
    )
