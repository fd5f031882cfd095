"""This module tells a pause within a save from a rest, which is the pause between two saves.

It goes by the moments and sizes of the script's earlier writes, and by whether two were to the same
file. So it learns whatever a framework writes last, and needs no list of their marks.
"""

from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass

from spotwake_trainer.worker.saves.changes import MINUTE, Write
from spotwake_trainer.worker.saves.instants.batches import BATCH_SECONDS, Batch, split_at_pauses

_REMEMBERED_BATCHES = 100
# A script that saves prints before and after a file. One that prints more often is training.
_PRINTS_OF_TRAINING = 3


@dataclass(frozen=True)
class _Forecast:
    """A forecast says what followed a batch like the newest in the script's previous save."""

    rest: float
    """The script pauses for this many seconds between two saves."""
    pause: float = 0
    """The save may still go on after a pause of this length."""
    is_complete: bool | None = None
    """The save has all that the previous one had. This is None if the two cannot be compared."""


class Pauses:
    """This class learns a script's pauses, and says how long a pause must be to end a save.

    If the script writes a file again, the longest pause since it last did lay between two saves. If
    its files are new each time, so does any pause of at least half the longest recent one.
    """

    def __init__(self, quiet_seconds: float, longest_pause: float) -> None:
        self._quiet, self._minute = quiet_seconds, MINUTE * quiet_seconds
        self.longest_pause = longest_pause
        """This is the longest pause within the last save, which may be an earlier attempt's."""
        self.longest_rest = 0.0
        self._batches: deque[Batch] = deque(maxlen=_REMEMBERED_BATCHES)
        self._by_file: dict[str, _Forecast] = {}
        self._printed_at: deque[float] = deque(maxlen=_REMEMBERED_BATCHES)
        self._forecast = _Forecast(0)

    @property
    def seconds_to_rest(self) -> float:
        """Return how long nothing may be written for the writes so far to count as a whole save."""
        forecast = self._forecast
        least = self._quiet if self.expects_more else min(self._quiet, forecast.rest / 2)
        return max(least, 2 * forecast.pause) + BATCH_SECONDS

    @property
    def expects_more(self) -> bool:
        """Return whether the script's previous save had more files after this point."""
        return self._forecast.is_complete is False

    def has_ended_a_save(self, quiet: float) -> bool:
        """Return whether `quiet` seconds without a write end a save, if the command is stopping."""
        return quiet >= (2 * BATCH_SECONDS if self._forecast.is_complete else self.seconds_to_rest)

    def ends_a_save(self, name: str) -> bool:
        """Return whether the file was the last of its save, when the script last wrote it."""
        return name in self._by_file and bool(self._by_file[name].is_complete)

    def note_a_print(self, at: float) -> None:
        self._printed_at.append(at)

    def forget_the_writes(self) -> None:
        self._batches.clear()
        self._by_file.clear()

    def add(self, writes: Iterable[Write], time_to_begin: float) -> None:
        """Learn from writes that belong to a save, and forecast what follows them.

        Until a pause between two saves has been seen, it is assumed to last `time_to_begin`, the
        seconds that the script took to begin saving. That keeps a first save of many files in one
        piece.
        """
        for batch in map(Batch.of, split_at_pauses(self._without_second_sightings(writes))):
            batch.pause_before = max(time_to_begin, 2 * self._quiet)
            if self._batches:
                batch.pause_before = max(0, batch.began - self._batches[-1].ended)
            if self._follows_a_whole_save(batch):
                first = self._batches[0]
                first.pause_before = min(first.pause_before, batch.pause_before)
            self.longest_rest = max(self.longest_rest, batch.pause_before)
            self._batches.append(batch)
            self._learn_from(self._lap())
        newest, learned = self._batches[-1], self._by_file
        names = [name for name in newest.main_files if name in learned] or newest.sizes
        known = [learned[name] for name in names if name in learned]
        ends_first = sorted(known, key=lambda each: (not each.is_complete, each.pause))
        self._forecast = ends_first[0] if known else self._forecast_for_new_files()

    def _without_second_sightings(self, writes: Iterable[Write]) -> list[Write]:
        """Merge into the newest batch the writes that only finish its files. Return the others."""
        others = []
        last = self._batches[-1] if self._batches else None
        for write in writes:
            if last and last.goes_on_with(write):
                last.sizes[write.name], last.ended = write.size, write.ended
            else:
                others.append(write)
        return others

    def _follows_a_whole_save(self, batch: Batch) -> bool:
        """Return whether the script has trained on, and now writes as large a file as before."""
        paused_at, largest = batch.began - batch.pause_before, max(batch.sizes.values())
        prints = sum(paused_at < at < batch.began for at in self._printed_at)
        earlier = (size for each in self._batches for size in each.sizes.values())
        return prints >= _PRINTS_OF_TRAINING and any(_is_alike(largest, size) for size in earlier)

    def _lap(self) -> list[Batch]:
        """Return a lap: the batches from the previous write of the newest batch's files up to it.

        The list is empty if another file was written twice meanwhile, since that has shorter laps.
        If the newest batch's large files were written before, small files are ignored, since a
        script may add to one log with each file of a save.
        """
        *earlier, last = self._batches
        main_files = last.main_files
        is_repeated = any(not main_files.isdisjoint(each.sizes) for each in earlier)
        wanted = main_files if is_repeated else set(last.sizes)
        seen: set[str] = set()
        for count, batch in enumerate(reversed(earlier), start=1):
            names = batch.main_files if is_repeated else set(batch.sizes)
            if not seen.isdisjoint(names):
                break
            if not wanted.isdisjoint(batch.sizes):
                return [*earlier[-count:], last]
            seen |= names
        return []

    def _learn_from(self, lap: list[Batch]) -> None:
        """Take the lap's longest pause to lie between two saves, and the others within a save.

        The pause that ended a save before, or else the lap's last, counts double. So the choice
        does not alternate between pauses of about the same length.
        """
        if not (pauses := [following.pause_before for following in lap[1:]]):
            return
        ends = [n for n, each in enumerate(lap[:-1]) if any(map(self.ends_a_save, each.main_files))]
        weights = list(pauses)
        weights[ends[-1] if ends else -1] *= 2
        end = weights.index(max(weights))
        self.longest_pause = 0
        for number, pause in enumerate(pauses):
            is_a_rest = number == end or pause > 5 * self._minute
            forecast = _Forecast(pauses[end], 0 if is_a_rest else pause, is_a_rest)
            self._by_file |= dict.fromkeys(lap[number].sizes, forecast)
            self.longest_pause = max(self.longest_pause, forecast.pause)

    def _forecast_for_new_files(self) -> _Forecast:
        """Cut the batches into saves at the long pauses, and compare the last two saves.

        A pause stops being recent once the script has gone on writing for as long again.
        """
        rest = max(
            batch.pause_before
            for batch in self._batches
            if self._batches[-1].began - batch.began
            <= min(max(batch.pause_before, 2 * self._quiet), 5 * self._minute)
        )
        saves = [[self._batches[0]]]
        for batch in list(self._batches)[1:]:
            if batch.pause_before >= rest / 2:
                saves.append([])
            saves[-1].append(batch)
        if len(saves) == 1:
            return _Forecast(rest, self.longest_pause)
        pauses = (batch.pause_before for batch in saves[-2][1:])
        self.longest_pause = max((pause for pause in pauses if pause <= self._minute), default=0)
        before, sizes = map(_sizes_in, saves[-2:])
        if len(sizes) < len(before):
            return _Forecast(rest, self.longest_pause, is_complete=False)
        # The script's first files can be something else than a save, such as its initial weights.
        if len(saves) > 2 and _is_alike(max(sizes), max(before)):
            return _Forecast(rest, is_complete=True)
        return _Forecast(rest, self.longest_pause)


def _sizes_in(save: list[Batch]) -> list[int]:
    return list({name: size for batch in save for name, size in batch.sizes.items()}.values())


def _is_alike(size: int, other: int) -> bool:
    return 0 < max(size, other) <= 1.1 * min(size, other)
