"""This module finds the platform, from a connection file or from a Pulumi stack's output."""

import os
import subprocess
from pathlib import Path

from spotwake.errors import SpotwakeError
from spotwake.model.connection import Connection
from spotwake.model.formats import versions

_TIMEOUT_SECONDS = 120


def find_connection(stack: str | None, file: Path | None) -> Connection:
    if stack and file:
        raise SpotwakeError("Give either --stack or --connection, and not both.")
    if not stack and (path := file or os.environ.get("SPOTWAKE_CONNECTION")):
        return Connection.from_file(path)
    remedy = (
        "In the Pulumi project's folder, run `pulumi up` and name the stack with --stack, or pass "
        "--connection with a file from whoever deployed it"
    )
    output = pulumi(["stack", "output", "connection", "--json"], stack, "find the platform", remedy)
    return versions.parse(Connection, output, "The stack's connection output")


def pulumi(arguments: list[str], stack: str | None, action: str, remedy: str) -> str:
    command = ["pulumi", *arguments, "--non-interactive", *([f"--stack={stack}"] if stack else [])]
    try:
        result = subprocess.run(command, capture_output=True, text=True, timeout=_TIMEOUT_SECONDS)
    except FileNotFoundError:
        cause = "the pulumi command is not installed"
    except subprocess.TimeoutExpired:
        cause = "Pulumi's backend does not answer"
    else:
        if result.returncode == 0:
            return result.stdout
        cause = " ".join(result.stderr.split()).removeprefix("error: ")
    raise SpotwakeError(f"Cannot {action} ({cause}). {remedy}.")
