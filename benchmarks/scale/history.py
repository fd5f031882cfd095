"""This benchmark times `list` and the dashboard with 10,000 finished runs, stored once for both."""

from functools import partial
from pathlib import Path
from types import SimpleNamespace

from benchmarks.measuring import Figures, Rig, in_turn, timed
from benchmarks.scale import dashboard
from benchmarks.scale.commands import new_container, spotwake_command, store_a_record
from spotwake import Request, Run
from spotwake.parallel import many_at_once
from spotwake.storage.records import indexes
from spotwake.storage.records.runs import Runs
from support import showcase

_SWEEP_RUNS, _VALUES = 20, 1000


def history(rig: Rig) -> Figures:
    connections = {count: _store_runs(rig, count) for count in (1000, 10_000)}
    return _listing(rig, connections) | dashboard.opening(rig, connections[10_000], 10_000)


def _listing(rig: Rig, connections: dict[int, Path]) -> Figures:
    measures = {}
    for count, file in connections.items():
        command = partial(spotwake_command, rig, file, "list")
        assert len(command("--all").splitlines()) == count + 1
        measures[f"all {count}"] = partial(timed, partial(command, "--all"))
        measures[f"default {count}"] = partial(timed, command)
    seconds = in_turn(measures, rounds=3)
    return {
        "list_10x": seconds["all 10000"] / seconds["all 1000"],
        "list_default_10x": seconds["default 10000"] / seconds["default 1000"],
        "list_all_10000_seconds": seconds["all 10000"],
    }


def _store_runs(rig: Rig, count: int) -> Path:
    """Store finished runs, of which a few are a sweep with curves. Return the connection file."""
    connection, blobs = new_container(rig, str(count))
    client = SimpleNamespace(runs=Runs(blobs))
    loss = {step: 1 / step for step in range(1, _VALUES + 1)}

    def store(number: int) -> None:
        sweep = "grid" if number <= _SWEEP_RUNS else None
        run = Run(
            id=f"{sweep or 'run'}-{number:02}",
            request=Request(name=f"run number {number}", command="true", queue="queue"),
            sweep=sweep,
            state="succeeded",
            submitted=showcase.ago(10 + number),
            attempts=[showcase.attempt(1, 9, 1)],
        )
        store_a_record(blobs, run)
        indexes.add_to_newest(blobs, run)
        if sweep:
            showcase.report(client, run.id, {"loss": loss})

    many_at_once(store, range(1, count + 1))
    return connection
