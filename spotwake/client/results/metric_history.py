"""This module joins the metrics of a run's attempts, so that a step trained again counts once."""

import math
from collections import defaultdict
from itertools import takewhile

from spotwake.model.formats.metrics import Batch
from spotwake.model.liveness import is_system_metric


class Curve(dict[int, float]):
    """A Curve maps steps, in ascending order, to one metric's values."""

    times: dict[int, float]
    """`times` maps each step to when its value was written, in seconds since 1970."""


class _Series:
    """A _Series maps steps to one metric's timestamp and value, in the order of their writing."""

    def __init__(self) -> None:
        self.points: dict[int, tuple[float, float]] = {}
        self._curve: Curve | None = None

    def drop(self, steps: list[int]) -> None:
        for step in steps:
            self.points.pop(step, None)
            self._curve = None

    def written_between(self, start: float, end: float) -> list[int]:
        since = takewhile(lambda step: self.points[step][0] >= start, reversed(self.points))
        return [step for step in since if self.points[step][0] < end]

    def curve(self) -> Curve:
        """Return the series as a Curve, which never changes, so that another thread can read it."""
        if self._curve is None:
            steps = sorted(self.points)
            self._curve = Curve((step, self.points[step][1]) for step in steps)
            self._curve.times = {step: self.points[step][0] for step in steps}
        return self._curve


class History:
    """A History merges a run's batches, which must be added in the order of their attempts."""

    def __init__(self) -> None:
        self._reported = defaultdict[str, _Series](_Series)
        self._tensorboard = defaultdict[str, _Series](_Series)
        self._compared: set[tuple[str, float, float]] = set()

    def add(self, batch: Batch) -> None:
        if batch.resumed is not None:
            for series in self._reported.values():
                series.drop([step for step in series.points if step > batch.resumed])
        if (redone := self._first_time_redone(batch)) < batch.began:
            for name, series in self._tensorboard.items():
                if not is_system_metric(name):  # its steps are seconds, which are never redone
                    series.drop(series.written_between(redone, batch.began))
        sources = (self._reported, batch.reported), (self._tensorboard, batch.tensorboard)
        for known, new in sources:
            for name, given in new.items():
                known[name].drop(given.steps)
                points = zip(given.times, given.values, strict=False)
                known[name].points.update(zip(given.steps, points, strict=False))

    def curves(self) -> dict[str, Curve]:
        found = {name: each.curve() for name, each in self._reported.items() if each.points}
        for name, series in self._tensorboard.items():
            if series.points:
                found[f"tensorboard/{name}" if name in found else name] = series.curve()
        return dict(sorted(found.items()))

    def _first_time_redone(self, batch: Batch) -> float:
        """Return the timestamp of the oldest TensorBoard value that this batch redoes.

        It is infinity if there is none. Event files do not say where a script resumed, and each tag
        can count steps in its own way, so tags are compared by their timestamps. The checkpoint's
        timestamp alone will not do, since scripts also write an epoch's values after its save.
        """
        times = [math.inf]
        for name, given in batch.tensorboard.items():
            if is_system_metric(name):
                continue
            series, key = self._tensorboard[name], (name, batch.began, batch.saved)
            # A lone value, such as Lightning's hp_metric, is written anew at every start.
            if key not in self._compared and given.steps and len(series.points) > 1:
                unsaved = series.written_between(batch.saved, batch.began)
                times += [series.points[step][0] for step in unsaved if step >= given.steps[0]]
            self._compared.add(key)
        return min(times)
