"""The arguments that several commands share."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from spotwake.client import Client

RunId = Annotated[str, typer.Argument(metavar="RUN", help="The id that `submit` printed.")]
Stack = Annotated[
    str | None, typer.Option("--stack", "-s", help="Pulumi stack. Default: the selected one.")
]
ConnectionFile = Annotated[
    Path | None,
    typer.Option("--connection", help="A file in place of --stack. Default: $SPOTWAKE_CONNECTION."),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
Queue = Annotated[str | None, typer.Option(help="Needed if there are several.")]


def open_client(stack: str | None, connection: Path | None) -> "Client":
    from spotwake.client import Client
    from spotwake_ops.stack import find_connection

    return Client(find_connection(stack, connection))
