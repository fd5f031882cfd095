"""This measures what the deadline policy costs on recorded traces, beside its rivals and a bound.

Tune the policy on the first halves of `_TRACES` alone. Everything else is only for judging it.
"""

import os
import sys
from collections.abc import Callable
from pathlib import Path
from statistics import mean

from benchmarks.deadlines import rivals
from benchmarks.deadlines.bound import least_cost
from benchmarks.deadlines.jobs import Job, Part, in_one_zone, jobs_in, with_varied_delays
from benchmarks.deadlines.replay import Replay
from benchmarks.measuring import Figures

# Each trace is listed with the usual delay of its VMs, in seconds.
_TRACES = {"aws-v100.json": 780, "gcp-h100.json": 720}
_LATER_TRACES = {"aws-v100-x16.json": 780, "aws-v100-x4-preempted.json": 780}
_HOURS = (52, 60, 80)
_RIVALS = {"optimum": rivals.optimum, "greedy": rivals.greedy, "uniform": rivals.uniform_progress}

Settings = list[list[Job]]
"""A setting is the jobs of one trace and one deadline. All settings weigh the same in a mean."""


def costs(_: Path) -> Figures:
    folder = Path(os.environ.get("SPOTWAKE_TRACES", ""))
    if not all((folder / name).is_file() for name in _TRACES):
        sys.exit(f"Set SPOTWAKE_TRACES to a folder with {' and '.join(_TRACES)}.")
    held_out = _varied(_settings(folder, _TRACES, "second half"))
    cases = {
        "zones": held_out,
        "zones_tuned": _varied(_settings(folder, _TRACES, "first half")),
        "aks": _in_one_zone(held_out),
    }
    if all((folder / name).is_file() for name in _LATER_TRACES):
        cases["zones_later"] = _varied(_settings(folder, _LATER_TRACES, "whole"))
    figures, late = _in_the_papers_model(_in_one_zone(_settings(folder, _TRACES, "whole"))), 0
    for case, settings in cases.items():
        (cost, late_here), optimum = _replay(settings, is_aks=True), _mean(least_cost, settings)
        late += late_here
        figures |= {
            f"deadline_{case}_jobs": sum(map(len, settings)),
            f"deadline_{case}_cost": cost,
            f"deadline_{case}_optimum": optimum,
            f"deadline_{case}_vs_optimum": cost / optimum,
        }
    cost, late_here = _replay(held_out, is_aks=False)
    return figures | {
        "deadline_zones_no_limits_cost": cost,
        "deadline_zones_no_limits_vs_optimum": cost / figures["deadline_zones_optimum"],
        "deadline_late": figures["deadline_late"] + late_here,
        "deadline_late_aks": late,
    }


def _in_the_papers_model(settings: Settings) -> Figures:
    cost, late = _replay(settings, is_aks=False)
    figures = {f"deadline_{key}": _mean(rival, settings) for key, rival in _RIVALS.items()}
    return figures | {
        "deadline_jobs": sum(map(len, settings)),
        "deadline_cost": cost,
        "deadline_vs_optimum": cost / figures["deadline_optimum"],
        "deadline_late": late,
    }


def _settings(folder: Path, traces: dict[str, int], part: Part) -> Settings:
    return [
        list(jobs_in(folder / name, part, delay, hours))
        for name, delay in traces.items()
        for hours in _HOURS
    ]


def _varied(settings: Settings) -> Settings:
    return [[with_varied_delays(job, seed) for seed, job in enumerate(jobs)] for jobs in settings]


def _in_one_zone(settings: Settings) -> Settings:
    return [list(map(in_one_zone, jobs)) for jobs in settings]


def _mean(cost_of: Callable[[Job], float], settings: Settings) -> float:
    return mean(mean(map(cost_of, jobs)) for jobs in settings)


def _replay(settings: Settings, *, is_aks: bool) -> tuple[float, int]:
    """Return the policy's mean cost, and the number of jobs that it ended late."""
    means, late = [], 0
    for jobs in settings:
        replays = [Replay(job, is_aks=is_aks, seed=seed).run() for seed, job in enumerate(jobs)]
        means.append(mean(each.cost for each in replays))
        late += sum(each.is_late for each in replays)
    return mean(means), late
