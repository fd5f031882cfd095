"""This module chooses the last state of the files to upload, after a stop or a crash."""

import math
from collections.abc import Collection
from dataclasses import replace

from spotwake_trainer.worker.saves.instants.history import History

# Two saves of one model can differ in size by this much, depending on the numbers in them.
_VARYING_BYTES = 256


def choose_a_familiar_save(history: History) -> None:
    """Choose the captured files without the usual wait, if earlier saves ended with such writes."""
    if history.candidate and not (history.changes.half_written or history.cut_short()):
        rested = history.rested_seconds(history.changes.looked_at)
        history.choose(history.candidate if history.pauses.has_ended_a_save(rested) else None)


def choose(
    history: History, caught_writing: Collection[str], *, in_order: bool, perhaps_in_order: bool
) -> str | None:
    """Choose the command's last writes if they are a save. Return a reason if a save is lost.

    `caught_writing` has the files that were half-written at the signal. `SaveWatcher.last_save`
    explains the two flags.
    """
    burst, pauses, growing = history.burst, history.pauses, history.changes.growing
    if not burst:
        if history.has_only_chatter_to_save() and not caught_writing:
            history.choose(history.take())
        return None
    if not history.candidate and history.lacks_its_save():
        return None
    asked = history.asked_to_stop
    is_on_request = burst.began > asked
    has_written_since = any(
        write.began > asked and history.chatter.is_large(write.size)
        for write in history.unsaved.values()
    )
    logs = {name: each for name, each in history.changes.entries.items() if name in growing}
    if is_on_request and not (has_written_since or (in_order and history.is_chosen(logs))):
        return None  # a summary is no save, and the rows since the last one belong to none
    if in_order:
        is_a_save = is_on_request or not pauses.expects_more
    else:
        is_a_save = perhaps_in_order and has_written_since and not pauses.expects_more
    is_a_save = is_a_save or pauses.has_ended_a_save(history.rested_seconds(math.inf))
    if not is_a_save or history.cut_short() or _unfinished(history, caught_writing):
        return f"the command ended before {history.shown(history.unsaved)} was known to be whole"
    # No step follows a save on request, and buffered rows arrive only at the exit.
    history.choose(history.take() if is_on_request else history.candidate or history.take())
    return None


def add_what_the_exit_has_flushed(history: History, caught_writing: Collection[str]) -> None:
    """Update the helper's last save with the files as they were at the exit.

    Trackers and buffered files write their last rows only then. Half-written files, and logs that
    were closed at the save, stay as they were, so that they gain no rows of a later step.
    """
    save = history.unpublished
    if save and save.moment >= history.asked_to_stop:
        earlier = (history.changes.growing - save.capture.open_files).union(caught_writing)
        now = history.staging.stage(history.changes.entries)
        capture = now | save.capture.only(earlier.__contains__)
        history.unpublished = replace(save, capture=capture, rest=history.rest, identity=object())


def _unfinished(history: History, caught_writing: Collection[str]) -> bool:
    """Return whether the command may have broken off a file that it was caught writing.

    An archive's ending proves nothing, since an exception writes one too. The file is taken as
    finished if it has the size that it had in the save before, or if a large file followed it.
    A log that is open to the end counts as followed by the save that the script makes on request.
    """
    writes, chosen = list(history.unsaved.values()), history.chosen
    for number, write in enumerate(writes):
        if write.name in caught_writing and write.name in history.changes.entries:
            earlier = [chosen[write.name]] if write.name in chosen else chosen.values()
            room = min(_VARYING_BYTES, write.size / 100)
            is_as_before = any(abs(entry.size - write.size) <= room for entry in earlier)
            later = (
                w for n, w in enumerate(writes) if n > number or w.began > history.asked_to_stop
            )
            is_followed = any(history.chatter.is_large(each.size) for each in later)
            if not (is_as_before or is_followed):
                return True
    return False
