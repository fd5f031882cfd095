"""`spotwake run` tries a request on this machine."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from spotwake.errors import SpotwakeError
from spotwake_ops.commands.options import Changes, RequestFile

app = typer.Typer()


def _seconds(text: str) -> float:
    from spotwake.model.fields.times import as_seconds

    try:
        seconds = as_seconds(text)
    except ValueError:
        seconds = 0
    if not 0 < seconds <= 86400:
        raise typer.BadParameter("give a number and a unit, such as 30s or 5m, of up to a day")
    return seconds


@app.command()
def run(
    file: RequestFile = None,
    changes: Changes = None,
    evict_after: Annotated[
        float | None,
        typer.Option(
            parser=_seconds,
            metavar="TIME",
            help="Evict the command after this long, such as 30s, and tell whether it goes on.",
        ),
    ] = None,
    evict_at_step: Annotated[
        int | None,
        typer.Option(
            min=1,
            metavar="N",
            help="Evict the command at this step, as the helper or `resume: auto` counts it, or "
            "else as the command prints it.",
        ),
    ] = None,
    compare: Annotated[
        bool,
        typer.Option(
            "--compare", help="Run it undisturbed and evicted, and compare the outputs by value."
        ),
    ] = False,
    ignore: Annotated[
        list[str] | None,
        typer.Option(
            metavar="PATTERN",
            help="Leave a file, a folder or FILE:PLACE out of the comparison. It can be repeated.",
        ),
    ] = None,
    results: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR", help="A new or empty folder for the outputs. Default: spotwake-runs/RUN."
        ),
    ] = None,
) -> None:
    """Try a request on this machine, with no platform or sign-in.

    The request runs under the real worker, on Linux, with this Python in place of the image. The
    command is not in a container: it has your rights, and a path such as /tmp is this machine's
    own. It works on copies in ~/.cache/spotwake, which are deleted at the end. A local input is
    copied once, and once more for each node, so name a sample of a large one with --set
    inputs.NAME=PATH.

    Secrets come from your variables of the same names. Of your other variables the command gets
    only those that describe the machine, such as PATH, CUDA_*, PIP_* and proxies. Each of several
    nodes gets a folder, and a GPU if there are enough. Memory and disk have no limits, and the
    first failure ends the run. gpus, image and the keys about queues, money and deadlines are
    ignored. start_from, run:// and Blob URLs without a signature are refused. With several nodes,
    node 0 is the one that is evicted. Ctrl-C asks the command to save and stop, and a second Ctrl-C
    kills it.

    --compare evicts a little after the middle of the undisturbed run, unless you choose a moment.
    It compares tensors by value with no tolerance, in files of torch.save, safetensors, NumPy and
    pickle. It compares CSV, JSON and SQLite by row, other text by line, and all else by its bytes,
    as it does text over 64 MiB and compressed files over 1 GiB. TensorBoard's, W&B's and most of
    MLflow's files are passed over, and no code in a pickle is run. Whatever also differs between
    two undisturbed runs, such as a duration, is left out and listed. A file that only the evicted
    run has is no difference, and a log may repeat its opening lines.

    A script without the helper or `resume: auto` counts as having gone on if it reads its restored
    save, and the steps or epochs that it prints continue. Seeing it read needs a disk that keeps
    access times. The exit code is 0 only if the run succeeded, and any verdict is "Same" or "Went
    on".
    """
    if sys.platform != "linux":
        raise SpotwakeError(
            "`spotwake run` needs Linux, since the worker watches the command through /proc. Use "
            "WSL 2 or a Linux container, or send the request to a platform with `spotwake submit`."
        )
    if evict_after and evict_at_step:
        raise typer.BadParameter("give either --evict-after or --evict-at-step")
    if ignore and not compare:
        raise typer.BadParameter("--ignore needs --compare")
    from spotwake_ops.commands import request_input
    from spotwake_ops.trial.evictions import Eviction
    from spotwake_ops.trial.session import try_here

    request = request_input.read(file or Path("run.yaml"), changes or [])
    eviction = None
    if evict_after or evict_at_step:
        eviction = Eviction(after_seconds=evict_after or 0, at_step=evict_at_step or 0)
    raise typer.Exit(try_here(request, eviction, results, compare=compare, ignored=ignore or []))
