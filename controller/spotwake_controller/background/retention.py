"""This task deletes the runs that ended longer ago than the stack's `retentionDays`."""

import logging
from datetime import timedelta
from functools import partial

from spotwake.model.run import now
from spotwake.storage import deletion
from spotwake.storage.records.runs import Runs
from spotwake_controller.background.periodic import PeriodicTask
from spotwake_controller.notifying.notifier import oldest_untold

log = logging.getLogger(__name__)

_SHORTEST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 10, 3600
# A run is kept at most this much longer for the webhook, which may stay broken for ever.
_LONGEST_EXTENSION = timedelta(days=7)
# This allows for the time that passes until the deletion reads its own clock.
_MARGIN = timedelta(minutes=10)


def task(runs: Runs, days: float, has_a_webhook: bool) -> PeriodicTask:
    kept = timedelta(days=days)
    pause = min(max(kept.total_seconds(), _SHORTEST_PAUSE_SECONDS), _LONGEST_PAUSE_SECONDS)
    return PeriodicTask("delete old runs", partial(_expire, runs, kept, has_a_webhook), pause)


def _expire(runs: Runs, kept: timedelta, has_a_webhook: bool) -> list[str]:
    if has_a_webhook:
        began = now()
        untold = oldest_untold(runs)
        # A run can also end while the records are being listed.
        needed = now() - (untold - _MARGIN if untold else began)
        kept = min(max(kept, needed), kept + _LONGEST_EXTENSION)
    expired = deletion.expire(runs.blobs, kept)
    if expired.runs or expired.freed:
        names = " ".join(expired.runs) or "no run"
        log.info("Deleted %s for retentionDays, and freed %s bytes", names, f"{expired.freed:,}")
    return [f"in deleting old runs: {warning}" for warning in expired.warnings]
