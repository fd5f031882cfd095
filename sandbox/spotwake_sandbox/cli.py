"""The `spotwake-sandbox` command acts on the Pulumi project in the current folder."""

import json
import shlex
import signal
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from spotwake.errors import SpotwakeError

if TYPE_CHECKING:
    from spotwake_sandbox.sandbox import Sandbox

app = typer.Typer(
    help="Rehearse spotwake on this machine, with neither Azure nor Docker.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def main() -> None:
    # As with Ctrl-C, whatever is starting or running gets to clean up.
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    try:
        app()
    except SpotwakeError as error:
        sys.exit(f"Error: {error}")
    except ModuleNotFoundError as error:
        sys.exit(f"Error: {error.name} is missing. Install spotwake with its `sandbox` extra.")


@app.command()
def up() -> None:
    """Start an empty sandbox in the background, with the stack `sandbox` selected.

    First use installs Pulumi, Kubernetes, etcd, Node.js and bubblewrap from conda-forge, and
    Azurite from npm, into ~/.cache/spotwake. The state is in .sandbox/, and pods write their output
    to .sandbox/logs/pods/, since there is no `kubectl logs`. There is one cluster, and no price
    list.

    Each pod is a container under bubblewrap, whose image is this machine's /usr and this Python,
    whatever the queue names. Your other files are hidden, except those in .sandbox/shared/. Pods
    share this machine's network, so they are no protection from a script. Where user namespaces are
    forbidden, as on Ubuntu 24.04, each pod is a plain process of yours. `submit` still asks the
    registry about a request's `image`, unless that names its digest.

    To shorten the worker's and the controller's timers, set SPOTWAKE_SANDBOX_TIMERS for `pulumi
    up`, to JSON with the fields of spotwake/model/timers.py.
    """
    project, sandbox = _project(), _sandbox()
    if sandbox.is_up:
        _say("The sandbox is already up.")
    else:
        _say("Starting the sandbox")
        sandbox.start(outlive_caller=True)
        _say(sandbox.site.pods_are)
        try:
            sandbox.create_stack(project)
        except BaseException:
            sandbox.stop()
            raise
    _say(f'Next: eval "$({shlex.quote(sys.argv[0])} env)", and then: pulumi up')


@app.command()
def env(
    user: Annotated[str, typer.Option(help="Be someone else, to try out access.")] = "you",
) -> None:
    """Print the variables that point pulumi, kubectl and spotwake at the sandbox."""
    for name, value in _sandbox().environment(user).items():
        print(f"export {name}={shlex.quote(value)}")


@app.command("set")
def set_conditions(
    changes: Annotated[list[str] | None, typer.Argument(metavar="[NAME=VALUE]...")] = None,
) -> None:
    """Change the simulated delays and faults, and print them all."""
    values = {name: value for name, _, value in (change.partition("=") for change in changes or [])}
    print(json.dumps(_sandbox().site.call("PATCH", "/conditions", values), indent=2))


@app.command()
def down() -> None:
    """Stop the sandbox, and delete all its state but the logs."""
    _sandbox().stop()
    _say("The sandbox is down.")


@app.command()
def demo() -> None:
    """Deploy, train through an eviction and destroy, in a sandbox of its own."""
    from spotwake_sandbox.demo import run_demo

    run_demo(_project())


def _say(message: str) -> None:
    print(message, file=sys.stderr)


def _project() -> Path:
    if not (Path("Pulumi.yaml").exists() and Path("Pulumi.sandbox.yaml").exists()):
        raise SpotwakeError(
            "This folder has no Pulumi.yaml and Pulumi.sandbox.yaml. Change to the project's."
        )
    return Path.cwd()


def _sandbox() -> "Sandbox":
    from spotwake_sandbox.sandbox import Sandbox

    return Sandbox(Path(".sandbox"))
