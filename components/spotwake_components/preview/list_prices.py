"""This module holds rough list prices in US dollars, so that a preview needs no price service.

They come from public copies of Azure's price list for its cheapest US regions.
"""

import re
from collections.abc import Iterable

from spotwake_components.settings import PoolSettings, Settings
from spotwake_components.settings.models import each_zone

HOURS_A_MONTH = 730
_ON_DEMAND_PER_HOUR = {
    "Standard_NC4as_T4_v3": 0.526,
    "Standard_NC8as_T4_v3": 0.752,
    "Standard_NC16as_T4_v3": 1.204,
    "Standard_NC64as_T4_v3": 4.352,
    "Standard_NV6ads_A10_v5": 0.454,
    "Standard_NV12ads_A10_v5": 0.908,
    "Standard_NV18ads_A10_v5": 1.6,
    "Standard_NV36ads_A10_v5": 3.2,
    "Standard_NV36adms_A10_v5": 4.52,
    "Standard_NV72ads_A10_v5": 6.52,
    "Standard_NC24ads_A100_v4": 3.673,
    "Standard_NC48ads_A100_v4": 7.346,
    "Standard_NC96ads_A100_v4": 14.692,
    "Standard_ND96asr_v4": 27.197,
    "Standard_ND96amsr_A100_v4": 32.77,
    "Standard_NC40ads_H100_v5": 6.98,
    "Standard_NC80adis_H100_v5": 13.96,
    "Standard_ND96isr_H100_v5": 98.32,
}
# The rest are prices for a month. A disk is billed as the next of these sizes, in GB.
_DISKS = {32: 5, 64: 10, 128: 20, 256: 38, 512: 73, 1024: 135, 2048: 259}
_SYSTEM_VCPU, _LOAD_BALANCER, _STANDARD_TIER = 35, 22, 73
_STANDARD_BUS, _PREMIUM_BUS, _PRIVATE_ENDPOINTS = 10, 677, 16


def node_per_hour(pool: PoolSettings) -> float | None:
    """Return the node's stated price, or else the most that it can cost, if that is known."""
    if pool.price_per_hour is not None:
        return pool.price_per_hour
    on_demand = pool.on_demand_per_hour or _ON_DEMAND_PER_HOUR.get(pool.vm_size)
    caps = [price for price in (on_demand, pool.max_price) if price and price > 0]
    return min(caps, default=None)


def idle_per_month(settings: Settings) -> int:
    """Return what the platform costs with no GPU node, apart from stored runs and logs."""
    dollars = _PREMIUM_BUS + _PRIVATE_ENDPOINTS if settings.private_endpoints else _STANDARD_BUS
    if not settings.existing_cluster:
        system = settings.system_pool
        vcpus = int(found[0]) if (found := re.search(r"\d+", system.vm_size)) else 4
        dollars += system.nodes * (vcpus * _SYSTEM_VCPU + _DISKS[64]) + _LOAD_BALANCER
        dollars += _STANDARD_TIER if settings.cluster.tier == "Standard" else 0
    return dollars


def disks_per_month(pools: Iterable[tuple[str, PoolSettings]]) -> int:
    """Return what the managed disks cost if these pools have all of their nodes."""
    return sum(pool.kept_nodes * _disk_per_month(pool) for pool in each_zone(dict(pools)).values())


def spare_disks_per_month(pool: PoolSettings) -> int:
    return sum(zone.spare_nodes * _disk_per_month(zone) for zone in pool.by_zone("").values())


def _disk_per_month(pool: PoolSettings) -> int:
    """Return what one node's disk costs. An ephemeral disk is part of the VM's price."""
    price = next(_DISKS[size] for size in _DISKS if size >= pool.os_disk_size_gb)
    return price if pool.os_disk_type == "Managed" else 0
