"""The commands that people wait for."""

import subprocess
import sys
from functools import partial
from pathlib import Path

from benchmarks.measuring import Figures, Rig, in_turn, timed
from spotwake import Request, Run
from spotwake.parallel import in_parallel
from spotwake.storage.blobs import open_container
from spotwake.storage.records import cancellations
from spotwake.storage.records.runs import Runs
from support.rig import QUEUE, copy_project
from support.waiting import until

_FLOOR = """\
import pulumi_kubernetes
from pulumi_azure_native import resources

import spotwake_components

resources.ResourceGroup("group")
pulumi_kubernetes.core.v1.Namespace("namespace")
"""


def help_time(_: Path) -> Figures:
    command = [Path(sys.executable).with_name("spotwake"), "--help"]
    show = partial(subprocess.run, command, check=True, capture_output=True)
    return in_turn({"help_seconds": partial(timed, show)})


def preview(rig: Rig) -> Figures:
    floor = copy_project(rig.project.with_name("floor"))
    (floor / "__main__.py").write_text(_FLOOR)
    projects = {"ours": rig.project, "floor": floor}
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


def listing(rig: Rig) -> Figures:
    rig.deploy()
    measures = {}
    for count in (1000, 10_000):
        command = partial(rig.spotwake, "list", "--connection", _platform_with(rig, count))
        assert len(command("--all").stdout.splitlines()) == count + 1
        measures[f"all {count}"] = partial(timed, partial(command, "--all"))
        measures[f"default {count}"] = partial(timed, command)
    seconds = in_turn(measures)
    return {
        "list_10x": seconds["all 10000"] / seconds["all 1000"],
        "list_default_10x": seconds["default 10000"] / seconds["default 1000"],
        "list_all_10000_seconds": seconds["all 10000"],
    }


def cancelling(rig: Rig) -> Figures:
    """A sweep of 2,000 on a queue for which Azure has no Spot capacity until it is cancelled."""
    rig.deploy(nodes=2).conditions(spot_shortage=True)
    grid = [Request(command="true", env={"SEED": str(seed)}) for seed in range(2000)]
    submit_seconds = timed(partial(rig.client.submit_sweep, grid, "grid"))
    lists = {"all": ("list", "--all"), "sweep": ("list", "grid", "--all")}
    measures = {
        name: partial(timed, partial(rig.spotwake, *words)) for name, words in lists.items()
    }
    seconds = in_turn(measures, rounds=3)
    asked_for = set(rig.gpu_vms())
    cancel_seconds = timed(partial(rig.spotwake, "cancel", "grid"))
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


def _platform_with(rig: Rig, count: int) -> Path:
    """A connection file for another container, which holds that many finished runs."""
    container = rig.resources("containers")[0]
    rig.site.call("PUT", scope := f"{container['id']}{count}", {})
    for role in rig.resources("roleassignments"):
        if role["scope"] == container["id"]:
            rig.site.call(
                "PUT", role["id"].replace(container["id"], scope), role | {"scope": scope}
            )
    url = f"{rig.connection.container_url}{count}"
    connection = rig.connection.model_copy(update={"container_url": url})
    request = Request(name="a finished run", command="true", queue=QUEUE)
    runs = (Run(id=f"run-{n}", request=request, state="succeeded") for n in range(count))
    in_parallel(Runs(open_container(url, rig.credential())).open, runs)
    file: Path = rig.project / f"{count}.json"
    file.write_text(connection.model_dump_json())
    return file
