"""This prints tables of what each `hold_nodes` costs, relative to tearing down.

The rival launches all nodes or none, and so never holds a partial group. A new node is paid for and
idle for 8 to 13 minutes, and bills for 5 more when it is given back. A refusal is assumed to take 5
minutes, a restore 1, and a break to undo 2.5. Only one of the traces has real evictions, and the
others take a failed launch for one. The jobs overlap, so a difference of one or two hundredths says
little.

A job stays in one zone, and its trace repeats until it is done. Nodes that are given back can be
had again whenever the trace has room, so holding is worth more if others would take them. Figures
are geometric means, and no hold was checked on other data. The rivals are models under the same
delays: neither SkyPilot nor dstack was run.
"""

import math
import os
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from statistics import geometric_mean, mean

from benchmarks.deadlines.jobs import HOUR
from benchmarks.groups.jobs import Job, jobs_in
from benchmarks.groups.pool import World
from benchmarks.groups.replay import Outcome, Policy, UnfinishedError, replay
from spotwake.model.group.seats import MOST_GIVE_BACKS, rest_seconds
from spotwake.model.request import Request

_DEFAULT: float = Request.model_fields["hold_nodes"].default
_TRACES = {
    "A4": ("aws-v100-x4-preempted.json", (2, 4), 12),
    "A16": ("aws-v100-x16.json", (2, 4, 8, 16), 12),
    "G16": ("gcp-h100.json", (2, 4, 8, 16), 36),
}
"""Each trace has a file, group sizes, and the hours between jobs, which are more for many zones."""
_TEAR_DOWN = Policy(tears_down=True, all_or_nothing=True)
_RIVALS = {
    "Tear down, VMs deleted at once": Policy(tears_down=True, all_or_nothing=True, deletes=True),
    "Tear down, gathering node by node": Policy(tears_down=True),
}
_HOLDS = sorted({_DEFAULT, math.inf, *(60 * each for each in (0, 5, 10, 15, 20, 30, 60, 120))})
_FEWER_HOLDS = sorted({_DEFAULT, math.inf, *(60 * each for each in (5, 15, 30, 60))})
_RESTS = {
    "Hold 15 min, rest never doubled": Policy(900, lambda hold, _: hold),
    "Hold 15 min, rest at most 1 h": Policy(900, lambda hold, n: min(rest_seconds(hold, n), HOUR)),
    "Hold 60 min, rest never doubled": Policy(HOUR, lambda hold, _: hold),
}
_WORLDS = {
    "As above": World(),
    "A start takes 4 to 6.5 min": World(start=(240, 390)),
    "A start takes 16 to 26 min": World(start=(960, 1560)),
    "A start takes 6.5 to 32.5 min": World(start=(390, 1950)),
    "Nodes idle for 10 min": World(idle=600),
    "A refusal takes 1 min, with no back-off": World(refusal=60, back_off=(0, 0)),
    "Evictions hit at random": World(evicts_at_random=True),
}

Outcomes = dict[str, list[Outcome]]
"""Outcomes are listed by setting, which is a trace and a size of group."""


@dataclass(frozen=True)
class _Ratio:
    cost: float
    time: float
    fails: float

    def __str__(self) -> str:
        # Rounded up, so that a rare failure does not read as none.
        fails = f" ({math.ceil(100 * self.fails)}%)" if self.fails else ""
        return f"{self.cost:.2f} / {self.time:.2f}{fails}"


def holds(_: Path) -> dict[str, float]:
    folder = Path(os.environ.get("SPOTWAKE_TRACES", ""))
    names = [name for name, *_ in _TRACES.values()]
    if not all((folder / name).is_file() for name in names):
        sys.exit(f"Set SPOTWAKE_TRACES to a folder with {', '.join(names)}.")
    jobs = {
        f"{key}: {nodes}": list(jobs_in(folder / name, nodes, hours))
        for key, (name, sizes, hours) in _TRACES.items()
        for nodes in sizes
    }
    default = _print_policies(jobs)
    _print_worlds({setting: each[::2] for setting, each in jobs.items()})
    return {
        "group_jobs": sum(map(len, jobs.values())),
        "group_cost_vs_tear_down": default.cost,
        "group_time_vs_tear_down": default.time,
        "group_failed_share": default.fails,
    }


def _print_policies(jobs: dict[str, list[Job]]) -> _Ratio:
    """Print a row for each policy, and return the default policy's overall figures."""
    base = _replay_all(jobs, _TEAR_DOWN, World())
    _print_head(["Trace: nodes", *jobs, "All"])
    _print_row("Tear down, absolute", _ratios(base, None))
    policies = _RIVALS | {_name(hold): Policy(hold) for hold in _HOLDS} | _RESTS
    rows = {}
    for name, policy in policies.items():
        rows[name] = _ratios(_replay_all(jobs, policy, World()), base)
        _print_row(name, rows[name])
    return rows[_name(_DEFAULT)][-1]


def _print_worlds(jobs: dict[str, list[Job]]) -> None:
    _print_head(["Assumption", *map(_name, _FEWER_HOLDS)])
    for name, world in _WORLDS.items():
        base = _replay_all(jobs, _TEAR_DOWN, world)
        _print_row(name, [_overall(jobs, hold, world, base) for hold in _FEWER_HOLDS])


def _overall(jobs: dict[str, list[Job]], hold: float, world: World, base: Outcomes) -> _Ratio | str:
    try:
        return _ratios(_replay_all(jobs, Policy(hold), world), base)[-1]
    except UnfinishedError:
        return "Some never finish"


def _replay_all(jobs: dict[str, list[Job]], policy: Policy, world: World) -> Outcomes:
    return {
        setting: [replay(job, policy, world, seed) for seed, job in enumerate(each)]
        for setting, each in jobs.items()
    }


def _ratios(outcomes: Outcomes, base: Outcomes | None) -> list[_Ratio]:
    """Return a ratio for each setting, and then one for all of them.

    The means are geometric, since the zone with the least capacity would otherwise decide.
    """
    ratios = []
    for setting, own in outcomes.items():
        cost, time = _means(own)
        base_cost, base_time = _means(base[setting]) if base else (1, 1)
        fails = mean(each.give_backs >= MOST_GIVE_BACKS for each in own)
        ratios.append(_Ratio(cost / base_cost, time / base_time, fails))
    return [*ratios, _Ratio(*_means(ratios), mean(each.fails for each in ratios))]


def _means(all_: list[Outcome] | list[_Ratio]) -> tuple[float, float]:
    return geometric_mean(each.cost for each in all_), geometric_mean(each.time for each in all_)


def _name(hold: float) -> str:
    return "Hold for ever" if hold == math.inf else f"Hold {hold / 60:g} min"


def _print_head(titles: list[str]) -> None:
    print(f"\n| {' | '.join(titles)} |\n|{'---|' * len(titles)}")


def _print_row(name: str, ratios: Iterable[_Ratio | str]) -> None:
    print(f"| {name} | {' | '.join(map(str, ratios))} |", flush=True)
