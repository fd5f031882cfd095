"""This module ranks Azure's regions by how well each would serve a stack's pools."""

import logging
import math
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from azure.core.exceptions import AzureError

from spotwake.azure import prices
from spotwake.azure.errors import first_line
from spotwake.azure.resource_manager import ResourceManager
from spotwake.errors import SpotwakeError
from spotwake.parallel import in_parallel
from spotwake_ops.checks import capacity
from spotwake_ops.checks.capacity import Json
from spotwake_ops.checks.places import spot_availability

log = logging.getLogger(__name__)

# A region that Azure has not scored ranks above one that it has scored as low.
_SCORES = ("High", "Medium", None, "Low")
_REGIONS_IN_A_REQUEST = 8


@dataclass
class Region:
    """A Region says how well one Azure region suits the stack, as `--json` prints it."""

    name: str
    obstacles: list[str] = field(default_factory=list)
    """The stack cannot be deployed here as it is, for these reasons."""
    placement: str | None = None
    """This is the lowest of Azure's placement scores for the Spot pools."""
    eviction_rate: str | None = None
    """This is the highest of the Spot pools' eviction rates, in percent an hour."""
    peak_per_hour: float | None = None
    """The GPU pools cost this many US dollars an hour at their largest."""
    quotas_to_raise: list[str] = field(default_factory=list)


def rank(
    arm: ResourceManager, subscription: str, needs: Json, names: Sequence[str] = ()
) -> list[Region]:
    """Return the named regions, or all that offer one of the GPU sizes, with the best first."""
    if not needs["has_subscription"]:
        raise SpotwakeError("This stack's target has no regions to rank. Name a stack on Azure.")
    pools = [pool for pool in needs["pools"] if "nodes_at_once" in pool]  # all but the system pool
    offers = _offers(arm, subscription, needs, pools, list(map(_checked, names)))
    redundancies = capacity.redundancies(arm, subscription) if needs["redundancy"] else {}
    regions = []
    for name, skus in offers.items():
        findings = list(capacity.sizes(needs, skus, name))
        if needs["redundancy"]:
            findings.append(capacity.redundancy(needs["redundancy"], redundancies, name))
        problems = [f"{each.subject}: {each.evidence}" for each in findings if each.level != "ok"]
        regions.append(Region(name, problems))
    usable = [region for region in regions if not region.obstacles]

    def add_quotas(region: Region) -> None:
        found = capacity.quotas(arm, subscription, needs, offers[region.name], region.name)
        region.quotas_to_raise = [each.subject for each in found if each.level == "problem"]

    def add_any_quotas(region: Region) -> None:
        _optional(f"the quotas in {region.name}", lambda: add_quotas(region))

    in_parallel(add_any_quotas, usable)
    if usable and (on_spot := [pool for pool in pools if pool["spot"]]):
        for start in range(0, len(usable), _REGIONS_IN_A_REQUEST):
            _add_placements(arm, subscription, on_spot, usable[start:][:_REGIONS_IN_A_REQUEST])
        _optional("eviction rates", lambda: _add_eviction_rates(arm, on_spot, usable))
    if usable and needs["prices_url"]:
        _add_prices(needs["prices_url"], pools, usable)
    return sorted(regions, key=_order)


def _checked(name: str) -> str:
    if not re.fullmatch(r"[a-z0-9]+", folded := capacity.folded(name)):
        raise SpotwakeError(f"--region: {name!r} is no region's name. Write one as swedencentral.")
    return folded


def _offers(
    arm: ResourceManager, subscription: str, needs: Json, pools: list[Json], names: list[str]
) -> dict[str, dict[str, Json]]:
    """Return the SKU entries of the stack's VM sizes, by candidate region and then by size."""
    sizes = {pool["vm_size"].lower() for pool in needs["pools"]}
    offers: dict[str, dict[str, Json]] = defaultdict(dict)
    filters: Sequence[str | None] = names if names else (None,)
    for only in filters:
        for sku in capacity.vm_skus(arm, subscription, only):
            if (size := sku["name"].lower()) in sizes:
                for region in sku["locations"]:
                    offers[capacity.folded(region)][size] = sku
    with_gpus = {pool["vm_size"].lower() for pool in pools}
    candidates = names or [name for name, skus in offers.items() if skus.keys() & with_gpus]
    return {name: offers[name] for name in candidates}


def _add_placements(
    arm: ResourceManager, subscription: str, pools: list[Json], regions: list[Region]
) -> None:
    def add() -> None:
        names = [region.name for region in regions]
        by_pool = [spot_availability.placement_scores(arm, subscription, names, p) for p in pools]
        for region in regions:
            # A pool needs only one of its zones.
            best = [
                min(map(_place, each[region.name].values()), default=_place(None))
                for each in by_pool
            ]
            region.placement = _SCORES[max(best)]

    _optional("placement scores", add)


def _place(score: str | None) -> int:
    return _SCORES.index(score if score in _SCORES else None)


def _add_eviction_rates(arm: ResourceManager, pools: list[Json], regions: list[Region]) -> None:
    sizes = {pool["vm_size"] for pool in pools}
    rates = spot_availability.eviction_rates(arm, [region.name for region in regions], sizes)
    for region in regions:
        listed = [rate for (name, _), rate in rates.items() if name == region.name and rate]
        region.eviction_rate = max(listed, key=_least_percent, default=None)


def _least_percent(rate: str | None) -> float:
    """Return the lower bound of a rate such as `5-10` or `20+`, or 10 for an unknown rate."""
    return float(match[0]) if (match := re.match(r"\d+", rate or "")) else 10


def _add_prices(url: str, pools: list[Json], regions: list[Region]) -> None:
    by_size = {size: prices.by_region(url, size) for size in {pool["vm_size"] for pool in pools}}
    for region in regions:
        total = 0.0
        for pool in pools:
            listed = by_size[pool["vm_size"]].get(region.name, {})
            hourly = listed.get("spot" if pool["spot"] else "on demand", math.nan)
            total += hourly * pool["nodes_at_once"]
        region.peak_per_hour = None if math.isnan(total) else round(total, 4)


def _optional(what: str, add: Callable[[], None]) -> None:
    """Call `add`. If Azure fails, log a warning that the ranking lacks `what`, and continue."""
    try:
        add()
    except AzureError as error:
        log.warning("Ranking without %s: %s", what, first_line(error))


def _order(region: Region) -> tuple[bool, int, float, float, int, str]:
    return (
        bool(region.obstacles),
        _place(region.placement),
        _least_percent(region.eviction_rate),
        math.inf if region.peak_per_hour is None else region.peak_per_hour,
        len(region.quotas_to_raise),
        region.name,
    )
