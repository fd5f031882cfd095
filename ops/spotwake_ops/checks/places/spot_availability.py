"""This module reports Azure's Spot placement scores and eviction rates.

These are hints, and never stop a deployment.
"""

import json
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from azure.core.exceptions import AzureError, HttpResponseError

from spotwake.azure.errors import first_line
from spotwake.azure.resource_manager import ResourceManager
from spotwake_ops.checks.findings import Finding

Json = dict[str, Any]

_RATES = (
    "SpotResources | where type =~ 'microsoft.compute/skuspotevictionrate/location' "
    "| where location in~ ({regions}) and sku.name in~ ({sizes}) "
    "| project location, size = tostring(sku.name), rate = tostring(properties.evictionRate)"
)
_BETTER = "Spread the pool with `spreadZones`, add another size, or give the queue `onDemandPools`."


def check(
    arm: ResourceManager, subscription: str, region: str, pools: list[Json]
) -> Iterator[Finding]:
    if not (on_spot := [pool for pool in pools if pool["spot"]]):
        return
    try:
        for pool in on_spot:
            yield _placement(arm, subscription, region, pool)
    except AzureError as error:
        yield _not_checked("placement scores", error, "the role Compute Recommendations Role")
    try:
        yield from _eviction_rates(arm, region, {pool["vm_size"] for pool in on_spot})
    except AzureError as error:
        yield _not_checked("eviction rates", error, "Reader on the subscription")


def placement_scores(
    arm: ResourceManager, subscription: str, regions: Sequence[str], pool: Json
) -> dict[str, dict[str | None, str | None]]:
    """Return a pool's scores in up to eight regions, by its zones or else under None."""
    path = f"{subscription}/providers/Microsoft.Compute/locations/{regions[0]}"
    question = {
        "desiredLocations": list(regions),
        "desiredSizes": [{"sku": pool["vm_size"]}],
        "desiredCount": pool["nodes_at_once"],
        "availabilityZones": bool(pool["zones"]),
    }
    reply = arm.post(f"{path}/placementScores/spot/generate", "2025-06-05", question)
    return {
        region: {
            each.get("availabilityZone"): each.get("score")
            for each in reply.get("placementScores") or []
            if each.get("region", "").lower() == region
            and (not pool["zones"] or each.get("availabilityZone") in pool["zones"])
        }
        for region in regions
    }


def eviction_rates(
    arm: ResourceManager, regions: Collection[str], sizes: Collection[str]
) -> dict[tuple[str, str], str]:
    """Return the rates that Azure lists, by region and by size in lower case."""
    query = _RATES.format(
        regions=", ".join(map(json.dumps, regions)), sizes=", ".join(map(json.dumps, sizes))
    )
    # A reply has only 100 rows unless more are asked for.
    question = {"query": query, "options": {"$top": 1000}}
    reply = arm.post("/providers/Microsoft.ResourceGraph/resources", "2022-10-01", question)
    return {(row["location"].lower(), row["size"].lower()): row["rate"] for row in reply["data"]}


def _placement(arm: ResourceManager, subscription: str, region: str, pool: Json) -> Finding:
    scores = placement_scores(arm, subscription, [region], pool)[region]
    said = [f"{score} in {f'zone {zone}' if zone else region}" for zone, score in scores.items()]
    subject = f"{pool['name']} ({pool['vm_size']})"
    if {"High", "Medium"} & set(scores.values()):
        return Finding("ok", "spot-placement", subject, ", ".join(said))
    remedy = _BETTER if "Low" in scores.values() else ""
    return Finding("note", "spot-placement", subject, ", ".join(said) or "no score", remedy)


def _eviction_rates(arm: ResourceManager, region: str, sizes: set[str]) -> Iterator[Finding]:
    rates = eviction_rates(arm, [region], sizes)
    for size in sorted(sizes):
        if rate := rates.get((region, size.lower())):
            yield Finding("ok", "spot-evictions", size, f"{rate}% an hour in {region}")
        else:
            yield Finding("note", "spot-evictions", size, f"Azure lists no rate in {region}")


def _not_checked(what: str, error: AzureError, right: str) -> Finding:
    is_refused = isinstance(error, HttpResponseError) and error.status_code == 403
    remedy = f"To see them, ask for {right}." if is_refused else "Try again in a while."
    return Finding("note", "not-checked", what, first_line(error), remedy)
