"""This module finds a node's hourly price, in the stack's settings or Azure's retail prices."""

import hashlib
import json
import logging
import os
import re
import time
from collections import defaultdict
from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import requests

from spotwake.model.connection import Connection

log = logging.getLogger(__name__)

_FRESH_SECONDS = 86400
_MAX_PAGES = 20
_THROTTLED = 429
_NO_ANSWER = (requests.RequestException, KeyError, TypeError, ValueError)
_RETRY_AFTER = "x-ms-ratelimit-retailprices-retry-after"
_LONGEST_PAUSE_SECONDS = 60
# This matches rows that include a licence or are for another product. Each VM series spells these
# differently.
_NOT_A_LINUX_VM = re.compile(r"(?i)\bWin(dows)?\b|Cloud ?Services|Dedicated ?Host")


def hourly(connection: Connection, pool: str, vm_size: str, *, spot: bool) -> float | None:
    """Return a node's price in US dollars an hour, or None if it is not known."""
    offer = connection.pools.get(pool)
    if offer and offer.vm_size == vm_size:
        own = offer.price_per_hour if offer.spot == spot else None
        stated = offer.on_demand_per_hour if own is None and not spot else own
        if stated is not None:
            return stated
    if not connection.prices_url:
        return None
    hour = int(time.time() // 3600)
    prices = _retail(connection.prices_url, connection.cluster.location, vm_size, hour)
    return prices.get("spot" if spot else "on demand")


def by_region(url: str, vm_size: str) -> dict[str, dict[str, float]]:
    """Return a VM size's `spot` and `on demand` prices by region, or {} if the price API fails."""
    regions = defaultdict(list)
    try:
        for row in _rows(url, armSkuName=vm_size):
            regions[row["armRegionName"]].append(row)
        return {region: _linux_prices(rows) for region, rows in regions.items()}
    except _NO_ANSWER as error:
        log.warning("Azure's price list does not answer (%s).", type(error).__name__)
        return {}


@lru_cache
def _retail(url: str, region: str, vm_size: str, _hour: int) -> dict[str, float]:
    """Return a VM size's retail prices. They are cached for a day, and longer if Azure is down.

    `_hour` only expires the in-memory cache, so that a long-lived process checks again each hour.
    """
    key = hashlib.sha256(f"2 {url} {region} {vm_size}".encode()).hexdigest()[:16]
    file = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "spotwake/prices", key)
    earlier: dict[str, float] = {}
    with suppress(OSError, ValueError):
        earlier = dict(json.loads(file.read_text()))
        if time.time() - file.stat().st_mtime < _FRESH_SECONDS:
            return earlier
    try:
        prices = _linux_prices(_rows(url, armRegionName=region, armSkuName=vm_size))
    except _NO_ANSWER as error:
        instead = "; using the last prices that it gave" if earlier else ""
        log.warning("Azure's price list does not answer (%s)%s.", type(error).__name__, instead)
        return earlier
    with suppress(OSError):
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(json.dumps(prices))
    return prices


def _rows(url: str, **fields: str) -> list[dict[str, Any]]:
    wanted = {"serviceName": "Virtual Machines", **fields}
    terms = ("{} eq '{}'".format(key, value.replace("'", "''")) for key, value in wanted.items())
    rows, link, query = [], url, {"$filter": " and ".join(terms)}
    for _ in range(_MAX_PAGES):
        if (reply := requests.get(link, query, timeout=20)).status_code == _THROTTLED:
            pause = min(float(reply.headers.get(_RETRY_AFTER, 10)), _LONGEST_PAUSE_SECONDS)
            log.warning("Azure's price list asks for a pause of %.0f s.", pause)
            time.sleep(pause)
            reply = requests.get(link, query, timeout=20)
        reply.raise_for_status()
        page = reply.json()
        rows += page["Items"]
        link, query = page.get("NextPageLink"), {}
        if not link or urlsplit(link).hostname != urlsplit(url).hostname:
            break
    return rows


def _linux_prices(rows: list[dict[str, Any]]) -> dict[str, float]:
    """Return the current Spot and on-demand prices of a Linux VM.

    Around the start of a month the list has both the old price and the new one. The price that took
    effect last is used.
    """
    now = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"
    return {
        "spot" if row["meterName"].endswith(" Spot") else "on demand": float(row["retailPrice"])
        for row in sorted(rows, key=lambda row: row.get("effectiveStartDate", ""))
        if (row["type"], row["unitOfMeasure"]) == ("Consumption", "1 Hour")
        and row.get("effectiveStartDate", "") <= now <= (row.get("effectiveEndDate") or now)
        and not _NOT_A_LINUX_VM.search(row["productName"])
        and "Low Priority" not in row["meterName"]
    }
