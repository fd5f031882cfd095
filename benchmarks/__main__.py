"""Runs the named parts, or all of them, and writes their figures to build/bench.json."""

import json
import os
import platform
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from benchmarks import (
    backlog,
    commands,
    footprint,
    goodput,
    group_recovery,
    recovery,
    restart,
    stall,
    start,
    transfer,
)
from benchmarks.deadlines.costs import costs
from benchmarks.groups.holds import holds
from benchmarks.measuring import Figures
from support import ROOT
from support.rig import running_rig

RESULTS = ROOT / "build/bench.json"
TARGETS = {
    "stall_vs_copy": 1.25,
    "stall_vs_dcp": 1.0,
    "upload_vs_floor": 1.3,
    "notice_vs_floor": 1.5,
    "restore_vs_floor": 1.3,
    "restart_vs_recipe": 0.6,
    "storage_dollars_per_hour": 0.03,
    "worker_memory_4x": 1.25,
    "frozen_upload_share": 0.2,
    "worker_cpu_share": 0.02,
    "waste_vs_best_recipe": 1.0,
    "slowest_replacement_seconds": 30,
    "group_recovery_vs_single": 1.5,
    "preview_vs_floor": 1.5,
    "list_10x": 11,
    "cancel_vs_list": 10,
    "nodes_started_after_cancelling": 0,
    "deadline_vs_optimum": 1.06,
    "deadline_late": 0,
}
ON_THE_SANDBOX = {
    "transfer": transfer.upload_and_restore,
    "notice": transfer.notice,
    "frozen": footprint.frozen_weights,
    "memory": footprint.worker_memory,
    "cost": footprint.storage_cost,
    "restart": restart.restart,
    "start": start.first_step,
    "throughput": start.many_runs,
    "goodput": goodput.waste,
    "recovery": recovery.silent_losses,
    "group-recovery": group_recovery.recovery,
    "group-uploads": group_recovery.uploads,
    "preview": commands.preview,
    "list": commands.listing,
    "cancel": commands.cancelling,
}
ALONE = {
    "stall": stall.stall,
    "help": commands.help_time,
    "deadlines": costs,
    "groups": holds,
    "backlog": backlog.round_cost,
}


def main(parts: list[str]) -> None:
    known = [*ALONE, *ON_THE_SANDBOX]
    if unknown := set(parts) - set(known):
        sys.exit(f"There is no part {min(unknown)}. Choose from {', '.join(known)}.")
    RESULTS.parent.mkdir(exist_ok=True)
    results: dict[str, Any] = json.loads(RESULTS.read_text()) if parts and RESULTS.exists() else {}
    results["machine"] = f"{platform.machine()}, {os.cpu_count()} cores"
    if not parts and "SPOTWAKE_TRACES" not in os.environ:
        print("Leaving out deadlines and groups, since SPOTWAKE_TRACES is not set")
        known.remove("deadlines")
        known.remove("groups")
    missed: list[str] = []
    for part in parts or known:
        print(f"Measuring {part}", flush=True)
        began, commit = time.monotonic(), _commit()
        figures = _measure(part)
        results.setdefault("minutes", {})[part] = round((time.monotonic() - began) / 60, 1)
        for key, figure in figures.items():
            verdict = ""
            if key in TARGETS:
                verdict = f" ({'meets' if figure <= TARGETS[key] else 'MISSES'} {TARGETS[key]})"
                missed += [] if figure <= TARGETS[key] else [key]
            print(f"  {key}: {figure:.4g}{verdict}", flush=True)
        results.update(figures)
        results.setdefault("commits", {}).update(dict.fromkeys(figures, commit))
        RESULTS.write_text(json.dumps(results, indent=2))
    if missed:
        sys.exit(f"Missed: {', '.join(missed)}")


def _measure(part: str) -> Figures:
    with tempfile.TemporaryDirectory() as folder:
        if part in ALONE:
            return ALONE[part](Path(folder))
        with running_rig(Path(folder)) as rig:
            return ON_THE_SANDBOX[part](rig)


def _commit() -> str:
    command = ["git", "describe", "--always", "--dirty", "--exclude=*"]
    return (
        subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout.strip() or "none"
    )


if __name__ == "__main__":
    main(sys.argv[1:])
