"""This program runs the named benchmarks, or the usual ones, and writes build/bench.json."""

import json
import multiprocessing
import os
import platform
import subprocess
import sys
import tempfile
import time
import traceback
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.deadlines.costs import costs
from benchmarks.groups.holds import holds
from benchmarks.measuring import Figures
from benchmarks.saving import footprint, stall, transfer
from benchmarks.scale import backlog, commands, history
from benchmarks.starting import group_recovery, new_lane, recovery, replacement, restart, start
from benchmarks.waste.comparing import waste
from support import ROOT
from support.rig import running_rig

RESULTS = ROOT / "build/bench.json"
TARGETS = {
    "stall_vs_copy": 1.25,
    "stall_vs_dcp": 1.0,
    "look_vs_stall": 0.01,
    "look_100x": 2,
    "upload_vs_floor": 1.15,
    "notice_vs_floor": 1.3,
    "restore_vs_floor": 1.15,
    "restart_vs_recipe": 0.75,
    "storage_dollars_per_hour": 0.03,
    "worker_memory_4x": 1.25,
    "frozen_upload_share": 0.2,
    "worker_cpu_share": 0.02,
    "waste_vs_best_recipe": 1.0,
    "slowest_replacement_seconds": 30,
    "recovery_vs_cold": 0.2,
    "recovery_without_a_spare_vs_cold": 0.8,
    "group_recovery_vs_single": 1.5,
    "new_lane_extra_seconds_most": 10,
    "preview_vs_floor": 1.5,
    "list_10x": 11,
    "dashboard_slowest_page_seconds": 2,
    "cancel_vs_list": 10,
    "nodes_started_after_cancelling": 0,
    "deadline_vs_optimum": 1.06,
    "deadline_zones_vs_optimum": 1.08,
    "deadline_late": 0,
    "deadline_late_aks": 0,
}
ON_THE_SANDBOX = {
    "notice": transfer.notice,
    "frozen": footprint.frozen_weights,
    "memory": footprint.worker_memory,
    "cost": footprint.storage_cost,
    "restart": restart.restart,
    "start": start.first_step,
    "new-lane": new_lane.new_lane,
    "waste": waste,
    "recovery": recovery.silent_losses,
    "replacement": replacement.after_a_notice,
    "group-recovery": group_recovery.recovery,
    "group-uploads": group_recovery.uploads,
    "preview": commands.preview,
    "history": history.history,
    "cancel": commands.cancelling,
    "cancel-each": commands.cancelling_each_record,
    "throughput": start.many_runs,
}
ALONE = {
    "transfer": transfer.upload_and_restore,
    "stall": stall.stall,
    "help": commands.help_time,
    "deadlines": costs,
    "groups": holds,
    "backlog": backlog.round_cost,
}
# These have no target, and run only when they are named.
ON_REQUEST = ("help", "backlog", "start", "group-uploads", "cancel-each", "throughput")
# The parts of one row share the cores. The first row mostly waits, and the second counts bytes.
SIDE_BY_SIDE = (("replacement", "recovery", "new-lane"), ("memory", "frozen", "group-uploads"))


class Outcome(NamedTuple):
    """An `Outcome` is the result of one benchmark. It has no figures if the benchmark failed."""

    part: str
    figures: Figures
    commit: str
    minutes: float


def main(parts: list[str]) -> None:
    known = [*ALONE, *ON_THE_SANDBOX]
    if unknown := set(parts) - set(known):
        sys.exit(f"There is no part {min(unknown)}. Choose from {', '.join(known)}.")
    RESULTS.parent.mkdir(exist_ok=True)
    results: dict[str, Any] = json.loads(RESULTS.read_text()) if parts and RESULTS.exists() else {}
    results["machine"] = f"{platform.machine()}, {os.cpu_count()} cores"
    usual = [part for part in known if part not in ON_REQUEST]
    if not parts and "SPOTWAKE_TRACES" not in os.environ:
        print("Leaving out deadlines and groups, since SPOTWAKE_TRACES is not set")
        usual.remove("deadlines")
        usual.remove("groups")
    began, missed = time.monotonic(), list[str]()
    for part, figures, commit, minutes in _outcomes(parts or usual):
        print(f"{part} {'took' if figures else 'FAILED after'} {minutes} minutes", flush=True)
        missed += [] if figures else [f"all of {part}"]
        for key, figure in figures.items():
            verdict = ""
            if key in TARGETS:
                verdict = f" ({'meets' if figure <= TARGETS[key] else 'MISSES'} {TARGETS[key]})"
                missed += [] if figure <= TARGETS[key] else [key]
            print(f"  {key}: {figure:.4g}{verdict}", flush=True)
        results.update(figures)
        results.setdefault("minutes", {})[part] = minutes
        results.setdefault("completed", {})[part] = bool(figures)
        results.setdefault("commits", {}).update(dict.fromkeys(figures, commit))
        RESULTS.write_text(json.dumps(results, indent=2))
    print(f"It took {_minutes_since(began)} minutes in all")
    if missed:
        sys.exit(f"Missed: {', '.join(missed)}")


def _outcomes(parts: list[str]) -> Iterator[Outcome]:
    # Each of these gets its own process, since a sandbox sets environment variables. They run
    # first, while forking is still safe.
    for row in SIDE_BY_SIDE:
        with ProcessPoolExecutor(len(row), multiprocessing.get_context("fork")) as pool:
            yield from pool.map(_outcome, [part for part in row if part in parts])
    yield from map(_outcome, [part for part in parts if part not in chain(*SIDE_BY_SIDE)])


def _outcome(part: str) -> Outcome:
    print(f"Measuring {part}", flush=True)
    began, commit, figures = time.monotonic(), _commit(), Figures()
    try:
        figures = _measure(part)
    except Exception:  # the other parts are still worth their hour
        traceback.print_exc()
    return Outcome(part, figures, commit, _minutes_since(began))


def _measure(part: str) -> Figures:
    with tempfile.TemporaryDirectory() as folder:
        if part in ALONE:
            return ALONE[part](Path(folder))
        with running_rig(Path(folder)) as rig:
            return ON_THE_SANDBOX[part](rig)


def _minutes_since(began: float) -> float:
    return round((time.monotonic() - began) / 60, 1)


def _commit() -> str:
    command = ["git", "describe", "--always", "--dirty", "--exclude=*"]
    return (
        subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout.strip() or "none"
    )


if __name__ == "__main__":
    main(sys.argv[1:])
