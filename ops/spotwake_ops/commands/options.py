"""This module declares the arguments that several commands share."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypeVar

import typer

if TYPE_CHECKING:
    from spotwake.client import Client

One = TypeVar("One")
All = TypeVar("All")

RunId = Annotated[str, typer.Argument(metavar="RUN", help="The id that `submit` printed.")]
RunIds = Annotated[
    list[str], typer.Argument(metavar="RUN...", help="Ids of runs, or of whole sweeps.")
]
RequestFile = Annotated[
    Path | None, typer.Argument(help="YAML or JSON; - for standard input. Default: run.yaml.")
]
Changes = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Override a field, such as env.LR=0.1."),
]
Stack = Annotated[
    str | None, typer.Option("--stack", "-s", help="Pulumi stack. Default: the selected one.")
]
ConnectionFile = Annotated[
    Path | None,
    typer.Option("--connection", help="A file in place of --stack. Default: $SPOTWAKE_CONNECTION."),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
Queue = Annotated[str | None, typer.Option(help="Needed if the platform has no default queue.")]


def open_client(stack: str | None, connection: Path | None) -> "Client":
    from spotwake.client import Client
    from spotwake_ops.stack import find_connection

    return Client(find_connection(stack, connection))


def one_or_all(
    ids: list[str], for_one: Callable[[str], One], for_all: Callable[[list[str]], All]
) -> One | All:
    """Call `for_one` if a single id names a run, and otherwise call `for_all` with the ids.

    A single id that no run has may be a sweep's.
    """
    from spotwake.storage.records.runs import UnknownRunError

    if len(ids) == 1:
        with suppress(UnknownRunError):
            return for_one(ids[0])
    return for_all(ids)
