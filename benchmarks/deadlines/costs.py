"""This measures mean costs over two traces and three deadlines, relative to on-demand nodes."""

import os
import sys
from collections import defaultdict
from pathlib import Path
from statistics import mean

from benchmarks.deadlines import rivals
from benchmarks.deadlines.jobs import jobs_in
from benchmarks.deadlines.replay import Replay, World

_DELAYS = {"aws-v100.json": 780, "gcp-h100.json": 720}
_HOURS = (52, 60, 80)
_RIVALS = {"optimum": rivals.optimum, "greedy": rivals.greedy, "uniform": rivals.uniform_progress}
_WORLDS = {
    "cost": World(),
    "cost_varied": World(delays_vary=True),
    "cost_aks": World(delays_vary=True, is_aks=True),
    "cost_aks_zones": World(delays_vary=True, is_aks=True, uses_zones=True),
}


def costs(_: Path) -> dict[str, float]:
    folder = Path(os.environ.get("SPOTWAKE_TRACES", ""))
    if not all((folder / name).is_file() for name in _DELAYS):
        sys.exit(f"Set SPOTWAKE_TRACES to a folder with {' and '.join(_DELAYS)}.")
    by_setting, late, count = defaultdict[str, list[float]](list), dict.fromkeys(_WORLDS, 0), 0
    for name, delay in _DELAYS.items():
        for hours in _HOURS:
            jobs = list(jobs_in(folder / name, delay, hours))
            for key, rival in _RIVALS.items():
                by_setting[key].append(mean(map(rival, jobs)))
            for key, world in _WORLDS.items():
                replays = [Replay(job, world, count + n).run() for n, job in enumerate(jobs)]
                by_setting[key].append(mean(each.cost for each in replays))
                late[key] += sum(each.is_late for each in replays)
            count += len(jobs)
    figures = {f"deadline_{key}": mean(each) for key, each in by_setting.items()}
    return figures | {
        "deadline_jobs": count,
        "deadline_vs_optimum": figures["deadline_cost"] / figures["deadline_optimum"],
        "deadline_aks_vs_optimum": figures["deadline_cost_aks"] / figures["deadline_optimum"],
        "deadline_late": late["cost"] + late["cost_varied"],
        "deadline_late_aks": late["cost_aks"] + late["cost_aks_zones"],
    }
