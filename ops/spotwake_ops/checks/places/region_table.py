"""This module prints the regions that `preflight` has ranked."""

from collections.abc import Sequence
from dataclasses import asdict

import typer

from spotwake_ops.checks.places.regions import Region
from spotwake_ops.output.console import FAILED, print_json, say
from spotwake_ops.output.views import columns, printable


def show(regions: Sequence[Region], as_json: bool) -> None:
    """Print the regions in their order, and exit 1 if the stack fits into none."""
    if as_json:
        print_json({"regions": list(map(asdict, regions))})
    elif regions:
        heading = ["REGION", "SPOT PLACEMENT", "EVICTIONS/H", "PEAK/H", "NOTES"]
        print(printable(columns([heading, *map(_row, regions)])))
    if all(region.obstacles for region in regions):
        say("None of the regions offers all that the stack needs. Choose other sizes or zones.")
        raise typer.Exit(FAILED)


def _row(region: Region) -> list[str]:
    quotas = [f"raise the quota {name}" for name in region.quotas_to_raise]
    return [
        region.name,
        region.placement or "-",
        f"{region.eviction_rate}%" if region.eviction_rate else "-",
        "-" if region.peak_per_hour is None else f"${region.peak_per_hour:.2f}",
        "; ".join([*region.obstacles, *quotas]),
    ]
