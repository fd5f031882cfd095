"""This benchmark compares what spotwake and an expert's script waste under the same evictions."""

import random
from statistics import fmean, quantiles

from benchmarks.measuring import Figures, Rig
from benchmarks.network.sink import running_sink
from benchmarks.waste import replay, unit_costs
from benchmarks.waste.replay import Waste
from benchmarks.waste.unit_costs import Costs

# The first is the figure that has a target.
_MEAN_LIFE_HOURS = {"": 2, "_at_30_minutes": 0.5, "_at_8_hours": 8}
_RUNS, _RESAMPLES = 200, 1000
_INTERVALS = [round(60 * 1.15**power) for power in range(25)]


def waste(rig: Rig) -> Figures:
    rig.deploy(memory="8Gi", lockSeconds=60).conditions(notice_seconds=30, drain=False)
    with running_sink(rig) as sink:
        sink.keep_bodies(False)
        ours = unit_costs.of_spotwake(rig, sink)
        theirs = unit_costs.of_the_expert(sink, rig.project / "journal")
    figures = {f"waste_{name}": value for name, value in ours._asdict().items()}
    figures |= {f"waste_of_the_recipe_{name}": value for name, value in theirs._asdict().items()}
    for suffix, hours in _MEAN_LIFE_HOURS.items():
        found = compared(ours, theirs, hours * 3600)
        figures |= {key + suffix: value for key, value in found.items()}
    return figures


def compared(ours: Costs, theirs: Costs, mean_life_seconds: float) -> Figures:
    """Replay both sides. The recipe gets the interval that is best for these very evictions."""
    runs = [replay.lives_of_a_run(seed, mean_life_seconds) for seed in range(_RUNS)]

    def of_the_recipe(seconds: float) -> list[Waste]:
        return [replay.waste_of(lives, theirs, lambda *_: seconds) for lives in runs]

    best = min(_INTERVALS, key=lambda seconds: sum(map(sum, of_the_recipe(seconds))))
    interval, other = replay.spotwakes_interval(ours), of_the_recipe(best)
    own = [replay.waste_of(lives, ours, interval) for lives in runs]
    pairs, chance = list(zip(map(sum, own), map(sum, other), strict=True)), random.Random(0)
    spread = quantiles((_ratio(chance.choices(pairs, k=_RUNS)) for _ in range(_RESAMPLES)), n=40)
    figures = {
        "waste_vs_best_recipe": _ratio(pairs),
        "waste_vs_best_recipe_least": spread[0],
        "waste_vs_best_recipe_most": spread[-1],
        "recipe_interval_seconds": best,
    }
    for side, wastes in (("waste", own), ("waste_of_the_recipe", other)):
        means = zip(Waste._fields, map(fmean, zip(*wastes, strict=True)), strict=True)
        figures |= {f"{side}_{name}_dollars_a_day": mean for name, mean in means}
    return figures


def _ratio(pairs: list[tuple[float, float]]) -> float:
    return sum(own for own, _ in pairs) / sum(other for _, other in pairs)
