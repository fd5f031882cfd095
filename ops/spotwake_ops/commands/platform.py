"""These commands are for whoever operates the platform."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from spotwake_ops.commands.options import AsJson, ConnectionFile, Queue, RunId, Stack, open_client
from spotwake_ops.output.console import FAILED, print_json, say

if TYPE_CHECKING:
    from spotwake.client.watching.nodes import Choice

app = typer.Typer()

AnyQueue = Annotated[str | None, typer.Option(help="Default: every queue.")]
Timeout = Annotated[float, typer.Option(min=1, help="Seconds to wait for each run.")]


@app.command()
def init(
    folder: Annotated[Path, typer.Argument(metavar="DIR")],
    source: Annotated[
        str | None,
        typer.Option(
            "--from",
            metavar="URL",
            help="The git URL, wheel or checkout to pin. Default: where this spotwake came from.",
        ),
    ] = None,
) -> None:
    """Write a repository with the program, its stacks, a policy pack and GitHub workflows.

    This overwrites nothing, and links .venv to the environment in which it ran. spotwake is in no
    package index, so requirements.txt names where this copy came from: a git URL at the installed
    commit, an archive's URL, or else a wheel in vendor/, which you commit. CI must be able to read
    that source. Write a password in a URL as ${VARIABLE}, which pip fills in.
    """
    from spotwake_ops.project.writing import write_project

    write_project(folder, source)
    say(f"Wrote the project to {folder}. Commit it, and see its README for the next steps.")


@app.command()
def preflight(
    rank: Annotated[
        bool, typer.Option("--rank-regions", help="Rank the regions for the stack's sizes instead.")
    ] = False,
    names: Annotated[
        list[str] | None,
        typer.Option("--region", metavar="NAME", help="Rank only this region; repeatable."),
    ] = None,
    stack: Stack = None,
    as_json: AsJson = False,
) -> None:
    """Before deploying: check your rights, providers, VM sizes and quota.

    This does not see deny assignments or Azure's policies. Quota that is in use is counted, so a
    deployed stack's own nodes count twice. Quota does not promise capacity.

    --rank-regions orders the regions by whether they offer all that the stack needs, then by
    Azure's Spot placement score, then by eviction rate, and then by price. The scores need the role
    Compute Recommendations Role, and the ranking goes on without them. It exits with 1 if the stack
    fits into no region.
    """
    from spotwake_ops.checks import findings
    from spotwake_ops.checks.places import region_table
    from spotwake_ops.checks.preflight import check_stack, rank_regions

    if rank or names:
        region_table.show(rank_regions(stack, names or []), as_json)
    else:
        findings.show(check_stack(stack), as_json)


@app.command()
def doctor(stack: Stack = None, connection: ConnectionFile = None, as_json: AsJson = False) -> None:
    """Find out why runs do not start. Exits 1 if anything is wrong."""
    from spotwake_ops.checks import findings
    from spotwake_ops.checks.doctor import examine

    findings.show(examine(open_client(stack, connection)), as_json)


@app.command()
def pause(
    queue: AnyQueue = None,
    stack: Stack = None,
    connection: ConnectionFile = None,
    as_json: AsJson = False,
) -> None:
    """Start no more workers. Running ones finish, and submitted runs wait.

    A run that is evicted meanwhile waits too.
    """
    names = open_client(stack, connection).pause(queue)
    say(f"Paused {', '.join(names)}.")
    if as_json:
        print_json({"paused": names})


@app.command()
def resume(
    queue: AnyQueue = None,
    stack: Stack = None,
    connection: ConnectionFile = None,
    as_json: AsJson = False,
) -> None:
    """Start workers again after `pause`."""
    names = open_client(stack, connection).resume(queue)
    say(f"Resumed {', '.join(names)}.")
    if as_json:
        print_json({"resumed": names})


@app.command()
def evict(
    run_id: RunId,
    without_notice: Annotated[
        bool, typer.Option("--without-notice", help="Delete the VM outright instead.")
    ] = False,
    numbers: Annotated[
        list[int] | None,
        typer.Option(
            "--node", min=0, metavar="K", help="Evict this node; repeatable. Default: the last."
        ),
    ] = None,
    everything: Annotated[bool, typer.Option("--all", help="Every node of the run.")] = False,
    stack: Stack = None,
    connection: ConnectionFile = None,
    as_json: AsJson = False,
) -> None:
    """Have Azure evict a run's node. Any other runs on that node are evicted too.

    With --json, `node` names the node. For a run of several nodes, `nodes` has all that were
    evicted.
    """
    if numbers and everything:
        raise typer.BadParameter("Give either --node or --all, and not both.")
    client = open_client(stack, connection)
    is_a_group = client.status(run_id).is_gang
    which: Choice = "all" if everything else numbers or "last"
    evicted = client.evict_nodes(run_id, which, notice=not without_notice)
    names = [f"node {number} ({name})" if is_a_group else name for number, name in evicted.items()]
    say(f"Azure is {'deleting' if without_notice else 'evicting'} {', '.join(names)}.")
    if as_json:
        print_json({"node": evicted[max(evicted)]} | ({"nodes": evicted} if is_a_group else {}))


@app.command()
def drill(
    seconds: Annotated[float, typer.Option(min=1, max=86400, help="How long a run trains.")] = 180,
    nodes: Annotated[int, typer.Option(min=1, help="Nodes for each run. One is evicted.")] = 1,
    queue: Queue = None,
    timeout: Timeout = 3600,
    stack: Stack = None,
    connection: ConnectionFile = None,
    as_json: AsJson = False,
) -> None:
    """Evict a run in mid-training, and compare its final weights with a control run's.

    This fails unless the run really moved to another node, and both runs end with the same weights.
    It needs evictionPolicy: Delete.
    """
    from spotwake.cluster.api import Cluster
    from spotwake_ops.checks.drill import Drill

    client = open_client(stack, connection)
    cluster = Cluster(client.refresh(), client.credential)
    # Lack of access is found out now, and not once a GPU is being paid for.
    cluster.read_state()
    result = Drill(client, cluster.evict, say, queue, timeout).run(seconds, nodes)
    if as_json:
        print_json(asdict(result))
    else:
        print(f"Nodes: {' -> '.join(result.nodes)}")
        if result.kept_nodes:
            print(f"Kept: {', '.join(result.kept_nodes)}")
        print(f"Resumed at step {result.resumed_at_step} of {result.steps}")
        print(f"Steps redone: {result.steps_redone}")
        print(f"Weights: {'identical to' if result.identical else 'DIFFER from'} the control run's")
    if not result.identical:
        raise typer.Exit(FAILED)


@app.command()
def gpu_check(
    queue: Queue = None,
    timeout: Timeout = 3600,
    stack: Stack = None,
    connection: ConnectionFile = None,
    as_json: AsJson = False,
) -> None:
    """Prove that a queue's runs get the right GPU, at its speed, and learn on it.

    A job can exit 0 after falling back to the CPU, so this passes three gates. The card must match
    the pool's VM size. Ten seconds of matrix products must stay above a floor that no CPU reaches:
    10 TFLOP/s on a T4, 18 on a whole A10 or a slice's share of that, 20 on an A100, and 60 on an
    H100 or H200. A small model must learn with all its tensors on the GPU. The floors come from the
    cards' rated speeds. The evidence is stored with the run as evidence.json.
    """
    from spotwake_ops.checks.gpu_check import check_gpu
    from spotwake_ops.output.views import printable

    evidence = check_gpu(open_client(stack, connection), queue, timeout)
    if as_json:
        print_json(evidence)
    else:
        for gate in evidence["gates"]:
            verdict = "passed" if gate["passed"] else "FAILED"
            print(printable(f"{gate['name']}: {verdict}: {gate['finding']}"))
    if not evidence["passed"]:
        raise typer.Exit(FAILED)
