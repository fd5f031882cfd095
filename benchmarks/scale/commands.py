"""These benchmarks time the commands that people wait for."""

import subprocess
import sys
import uuid
from functools import partial
from pathlib import Path

from benchmarks.measuring import Figures, Rig, in_turn, timed
from spotwake import Request, Run
from spotwake.model import transitions
from spotwake.model.formats import record
from spotwake.model.summary import summary_of
from spotwake.parallel import many_at_once
from spotwake.storage import paths
from spotwake.storage.blobs import Blobs, open_container
from spotwake.storage.controller_report import current_report
from spotwake.storage.records import cancellations
from spotwake_sandbox.site import object_id
from support.offline import CONNECTION
from support.rig import QUEUE, copy_project
from support.waiting import until

_SWEEP_RUNS = 2000
_BLOB_DATA_CONTRIBUTOR = "/roleDefinitions/ba92f5b4-2d11-453d-a403-e96b0029c9fe"
_FLOOR = """\
import atexit
import gc

import pulumi_kubernetes
from pulumi_azure_native import resources

import spotwake_components

gc.set_threshold(50_000)
atexit.register(gc.freeze)

resources.ResourceGroup("group")
pulumi_kubernetes.core.v1.Namespace("namespace")
"""


def help_time(_: Path) -> Figures:
    command = [Path(sys.executable).with_name("spotwake"), "--help"]
    show = partial(subprocess.run, command, check=True, capture_output=True)
    return in_turn({"help_seconds": partial(timed, show)})


def preview(rig: Rig) -> Figures:
    # The rig's own project runs in a server that has the SDKs imported, which no user's does.
    projects = {name: copy_project(rig.project.with_name(name)) for name in ("ours", "floor")}
    (projects["floor"] / "__main__.py").write_text(_FLOOR)
    seconds = in_turn(
        {
            name: partial(timed, partial(rig.pulumi, "preview", cwd=project))
            for name, project in projects.items()
        }
    )
    return {
        "preview_vs_floor": seconds["ours"] / seconds["floor"],
        "preview_seconds": seconds["ours"],
    }


def cancelling(rig: Rig) -> Figures:
    """Cancel a sweep of 2,000 runs, which all wait because Azure has no Spot capacity."""
    rig.deploy(nodes=2).conditions(spot_shortage=True)
    # A new stack's controller takes some seconds to start, and until then no run is held back.
    until(lambda: current_report(rig.blobs))
    grid = [Request(command="true", env={"SEED": str(seed)}) for seed in range(_SWEEP_RUNS)]
    submit_seconds = timed(partial(rig.client.submit_sweep, grid, "grid"))
    spotwake = partial(spotwake_command, rig, rig.connection_file)
    lists = {"all": ("list", "--all"), "sweep": ("list", "grid", "--all")}
    measures = {name: partial(timed, partial(spotwake, *words)) for name, words in lists.items()}
    seconds = in_turn(measures, rounds=3)
    asked_for = set(rig.gpu_vms())
    cancel_seconds = timed(partial(spotwake, "cancel", "grid"))
    assert {run.state for run in rig.client.list(limit=None)} == {"cancelled"}
    until(lambda: not rig.pods() and not rig.messages()["active"])
    rig.conditions(spot_shortage=False)
    recorded = timed(lambda: until(lambda: not cancellations.read(rig.blobs).runs, 600))
    return {
        "cancel_vs_list": cancel_seconds / seconds["all"],
        "cancel_vs_list_of_the_sweep": cancel_seconds / seconds["sweep"],
        "nodes_started_after_cancelling": len(rig.gpu_vms().keys() - asked_for),
        "submit_2000_seconds": submit_seconds,
        "cancel_2000_seconds": cancel_seconds,
        "recording_2000_seconds": recorded,
    }


def cancelling_each_record(rig: Rig) -> Figures:
    """Time the alternative to `cancellations.json`: a conditional write of every record.

    The alternative gets every advantage. It reads and writes each record once, 32 at a time, and
    leaves the index of unfinished runs for the controller to repair. Its time includes no start
    of a process, and no controller competes with it.
    """
    request = Request(command="true", queue=QUEUE)
    runs = [Run(id=f"grid-{n:04}", sweep="grid", request=request) for n in range(_SWEEP_RUNS)]
    file, blobs = new_container(rig, "grid")
    list_all = partial(spotwake_command, rig, file, "list", "--all")

    def cancel(name: str) -> None:
        data, etag = blobs.read_with_etag(name)
        run = record.decode(data, paths.run_of_record(name))
        transitions.cancel(run, blobs.clock.now())
        assert blobs.replace(name, record.encode(run), etag, summary_of(run).as_metadata())

    many_at_once(partial(store_a_record, blobs), runs)
    list_seconds = in_turn({"all": partial(timed, list_all)}, rounds=3)["all"]
    cancel_seconds = timed(lambda: many_at_once(cancel, blobs.names(paths.RECORDS)))
    assert list_all().count("cancelled") == _SWEEP_RUNS
    return {
        "cancel_each_vs_list": cancel_seconds / list_seconds,
        "cancel_each_2000_seconds": cancel_seconds,
        "list_all_2000_seconds": list_seconds,
    }


def store_a_record(blobs: Blobs, run: Run) -> None:
    """Write a run's record alone. `Runs.open` would also enter it among the unfinished runs."""
    blobs.write(paths.record(run.id), record.encode(run), summary_of(run).as_metadata())


def spotwake_command(rig: Rig, connection: Path, *arguments: str) -> str:
    """Run the command in a new process, imports and all, as a user does. Return its output."""
    return str(rig.command("spotwake", *arguments, "--connection", connection).stdout)


def new_container(rig: Rig, name: str) -> tuple[Path, Blobs]:
    """Create an empty container with no stack around it. Return its connection file and blobs."""
    account = rig.provide(
        "benchmark", f"Storage/storageAccounts/runs{name}", sku={"name": "Standard_LRS"}
    )
    rig.site.call("PUT", container := f"{account}/blobServices/default/containers/runs", {})
    grant = {
        "principalId": object_id("you"),
        "roleDefinitionId": _BLOB_DATA_CONTRIBUTOR,
        "scope": container,
    }
    roles = f"{container}/providers/Microsoft.Authorization/roleAssignments"
    rig.site.call("PUT", f"{roles}/{uuid.uuid4()}", grant)
    url = f"{rig.site.call('GET', account)['primaryEndpoints']['blob']}runs"
    file: Path = rig.project / f"{name}.json"
    file.write_text(CONNECTION.model_copy(update={"container_url": url}).model_dump_json())
    return file, open_container(url, rig.credential())
