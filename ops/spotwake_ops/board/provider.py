"""This module gives TensorBoard the runs' metrics through its DataProvider interface.

Event files would not do, because TensorBoard cannot take back a value that it has read from one.
"""

from collections.abc import Callable, Iterator
from typing import Any

from tensorboard.data import provider

from spotwake.client.results.curves import Curves
from spotwake.client.results.metric_history import Curve


class CurvesProvider(provider.DataProvider):
    """This provider serves whatever was last put into `curves`, with each run under its label."""

    def __init__(self, labels: dict[str, str], title: str) -> None:
        self._labels, self._title = labels, title
        self.curves: Curves = {}

    def experiment_metadata(self, ctx: Any = None, **_: Any) -> Any:
        return provider.ExperimentMetadata(data_location=self._title)

    def list_plugins(self, ctx: Any = None, **_: Any) -> list[str]:
        return ["scalars"]

    def list_runs(self, ctx: Any = None, **_: Any) -> list[Any]:
        return [provider.Run(label, label, start_time=None) for label in self._labels.values()]

    def list_scalars(self, ctx: Any = None, *, run_tag_filter: Any = None, **_: Any) -> Any:
        def describe(curve: Curve) -> Any:
            last = _datum(curve, next(reversed(curve)))
            return provider.ScalarTimeSeries(
                max_step=last.step,
                max_wall_time=last.wall_time,
                plugin_content=b"",
                description="",
                display_name="",
            )

        return self._each(run_tag_filter, describe)

    def read_scalars(
        self, ctx: Any = None, *, downsample: int, run_tag_filter: Any = None, **_: Any
    ) -> Any:
        return self._each(run_tag_filter, lambda curve: list(_downsampled(curve, downsample)))

    def read_last_scalars(self, ctx: Any = None, *, run_tag_filter: Any = None, **_: Any) -> Any:
        return self._each(run_tag_filter, lambda curve: _datum(curve, next(reversed(curve))))

    def _each(self, wanted: Any, convert: Callable[[Curve], Any]) -> dict[str, dict[str, Any]]:
        runs, tags = (wanted.runs, wanted.tags) if wanted else (None, None)
        curves, found = self.curves, dict[str, dict[str, Any]]()
        for run_id, label in self._labels.items():
            for name, curve in curves.get(run_id, {}).items():
                if (runs is None or label in runs) and (tags is None or name in tags):
                    found.setdefault(label, {})[name] = convert(curve)
        return found


def _downsampled(curve: Curve, most: int) -> Iterator[Any]:
    """Yield at most `most` evenly spaced values, including the first and the last."""
    steps, count = list(curve), min(len(curve), most)
    for index in range(count):
        yield _datum(curve, steps[index * (len(steps) - 1) // max(1, count - 1)])


def _datum(curve: Curve, step: int) -> Any:
    return provider.ScalarDatum(step, curve.times[step], curve[step])
