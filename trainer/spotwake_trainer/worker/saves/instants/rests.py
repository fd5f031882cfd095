"""This module chooses what to upload for a script that declares no save.

It captures the files at the start of a rest, the long pause in writing that follows a save.
"""

import math
import time
from dataclasses import replace

from spotwake_trainer.worker.saves.changes import MINUTE
from spotwake_trainer.worker.saves.instants.history import History
from spotwake_trainer.worker.saves.instants.instant import Burst, Instant

# A row that follows a save this closely was written for the same step.
_SAME_MOMENT_SECONDS = 0.03


def choose(history: History) -> str | None:
    """Capture the files, and choose that state for upload once the command has stopped writing.

    If it never stops, its finished files are chosen. If it has no save besides its logs, those are
    chosen now and then. Return why the newest writes cannot be uploaded yet, or else None.
    """
    burst, half_written = history.burst, history.changes.half_written
    if burst and not history.candidate:
        if history.lacks_its_save():
            return "its last save has been deleted, and no other has been written"
        if _never_rests(history, burst) and _choose_the_finished_files(history):
            return None
    if half_written:
        return f"{history.shown(half_written)} is open for writing"
    if not burst:
        if history.chatter_is_due <= time.time() and history.has_only_chatter_to_save():
            history.choose(_take_if_whole(history))
        return None
    if not history.candidate and history.staging.is_affordable:
        time.sleep(max(0, burst.ended + _SAME_MOMENT_SECONDS - time.time()))
        instant = _take_if_whole(history)
        history.candidate = instant and replace(instant, moment=burst.ended)
    history.choose_if_rested(history.changes.looked_at)
    if not history.burst:
        return None
    if history.candidate and (cut_short := history.cut_short()):
        return f"{history.shown(cut_short)} is cut short"
    return f"{history.shown(history.unsaved)} keeps changing"


def choose_the_logs_as_of(history: History, moment: float) -> None:
    """Choose this node's files as they were at `moment`, when only other nodes saved."""
    last = history.rest.follows
    if history.burst or (last and last.ended > moment) or not (instant := _take_if_whole(history)):
        return
    earlier = history.changes.logs_as_of(until := moment + _SAME_MOMENT_SECONDS)
    entries = {name: earlier.get(name, entry) for name, entry in instant.capture.entries.items()}
    newer = {name for name, each in entries.items() if each.modified_ns > until * 1e9}
    created = (newer & instant.capture.files.keys()) - history.chosen.keys()
    capture = replace(instant.capture, entries=entries).only(lambda name: name not in created)
    if history.unpublished or not history.is_chosen(capture.entries):
        history.choose(replace(instant, capture=capture))
    history.chatter_is_due = math.inf  # from now on, the logs go along with the other saves


def _take_if_whole(history: History) -> Instant | None:
    """Capture the files as they are now. Return None if a save is half-written or was deleted."""
    instant = history.take()
    history.update()
    if not instant or instant.capture.half_written or instant.rest.has_ended:
        return None
    return None if history.lacks_its_save() else instant


def _never_rests(history: History, burst: Burst) -> bool:
    pauses = history.pauses
    patience = max(MINUTE * history.quiet_seconds, pauses.longest_rest, 2 * pauses.longest_pause)
    return time.time() - burst.began > patience


def _choose_the_finished_files(history: History) -> bool:
    """Choose the current state without its half-written files. Return whether that was possible."""
    instant = history.take()
    if not instant or (unfinished := instant.capture.half_written) & history.chosen.keys():
        return False
    capture = instant.capture.only(lambda name: name not in unfinished)
    history.choose(replace(instant, capture=capture))
    return True
