"""This module defines and prints the findings of `preflight` and `doctor`."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass
from typing import Literal

import typer

from spotwake_ops.checks.finding_names import FindingName
from spotwake_ops.output.console import FAILED, print_json
from spotwake_ops.output.views import printable


@dataclass(frozen=True)
class Finding:
    """A Finding is one thing that a check has seen, with the remedy if it is a problem."""

    level: Literal["ok", "note", "problem"]
    name: FindingName
    subject: str
    evidence: str
    remedy: str | None = None


def show(findings: Iterable[Finding], as_json: bool) -> None:
    """Print the findings, and exit 1 if any is a problem."""
    found = list(dict.fromkeys(findings))
    healthy = all(finding.level != "problem" for finding in found)
    if as_json:
        print_json({"healthy": healthy, "findings": list(map(asdict, found))})
    else:
        for each in found:
            print(printable(f"{each.level.upper():8}{each.name}: {each.subject}: {each.evidence}"))
            if each.remedy:
                print(printable(f"        {each.remedy}"))
    if not healthy:
        raise typer.Exit(FAILED)
