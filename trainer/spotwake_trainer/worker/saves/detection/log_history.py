"""How long each log was at earlier moments, so that it can be stored as it was at a save."""

from collections import deque

from spotwake_trainer.worker.saves.listing import Entry

_KEPT_LENGTHS = 20_000
# A row that follows a save this closely was written for the same step.
_SAME_MOMENT_NS = 50_000_000
# Rows that come this close to a save on both sides cannot be told apart by looking.
_TOO_CLOSE_NS = 250_000_000


class LogHistory:
    """The states in which one log has been seen, oldest first."""

    def __init__(self) -> None:
        self._seen: deque[Entry] = deque(maxlen=_KEPT_LENGTHS)
        self._was_rewritten = False

    def note(self, entry: Entry) -> None:
        last = self._seen[-1] if self._seen else entry
        if entry.size < last.size or entry.inode != last.inode:
            self._was_rewritten = True
            self._seen.clear()  # it was written anew, so its earlier lengths mean nothing
        if not self._seen or entry != self._seen[-1]:
            self._seen.append(entry)

    @property
    def latest(self) -> Entry | None:
        return self._seen[-1] if self._seen else None

    def at(self, moment_ns: int, *, is_exact: bool) -> tuple[Entry | None, bool]:
        """Return the log as it was at a save, if it was there, and whether that is certain.

        `is_exact` says that nothing which belongs to the save can have come after the moment.
        """
        limit = moment_ns if is_exact else moment_ns + _SAME_MOMENT_NS
        before = [entry for entry in self._seen if entry.modified_ns <= limit]
        if self._was_rewritten and not before:
            return self._seen[-1], False
        after = self._seen[len(before)] if len(before) < len(self._seen) else None
        is_certain = not after or after.modified_ns - moment_ns > _TOO_CLOSE_NS
        return (before[-1] if before else None), is_certain

    def trails(self, earlier_ns: int, moment_ns: int) -> bool:
        """Whether the rows between two saves came nearer to the first, and so may belong to it."""
        times = [entry.modified_ns for entry in self._seen if entry.modified_ns <= moment_ns]
        return (
            bool(times) and earlier_ns + _SAME_MOMENT_NS < times[-1] < (earlier_ns + moment_ns) / 2
        )
