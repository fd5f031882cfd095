"""What a node costs an hour: from the stack's settings, or else from Azure's retail price list."""

import hashlib
import json
import os
import time
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import requests

from spotwake.model.connection import Connection

_FRESH_SECONDS = 86400
_MAX_PAGES = 20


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
    prices = _retail(connection.prices_url, connection.cluster.location, vm_size)
    return prices.get("spot" if spot else "on demand")


@cache
def _retail(url: str, region: str, vm_size: str) -> dict[str, float]:
    key = hashlib.sha256(f"1 {url} {region} {vm_size}".encode()).hexdigest()[:16]
    file = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "spotwake/prices", key)
    with suppress(OSError, ValueError):
        if time.time() - file.stat().st_mtime < _FRESH_SECONDS:
            return dict(json.loads(file.read_text()))
    try:
        prices = _linux_prices(_rows(url, region, vm_size))
    except (requests.RequestException, KeyError, TypeError):
        return {}
    with suppress(OSError):
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(json.dumps(prices))
    return prices


def _rows(url: str, region: str, vm_size: str) -> list[dict[str, Any]]:
    wanted = {"serviceName": "Virtual Machines", "armRegionName": region, "armSkuName": vm_size}
    terms = ("{} eq '{}'".format(key, value.replace("'", "''")) for key, value in wanted.items())
    rows, link, query = [], url, {"$filter": " and ".join(terms)}
    for _ in range(_MAX_PAGES):
        reply = requests.get(link, query, timeout=20)
        reply.raise_for_status()
        page = reply.json()
        rows += page["Items"]
        link, query = page.get("NextPageLink"), {}
        if not link or urlsplit(link).hostname != urlsplit(url).hostname:
            break
    return rows


def _linux_prices(rows: list[dict[str, Any]]) -> dict[str, float]:
    return {
        "spot" if row["meterName"].endswith(" Spot") else "on demand": float(row["retailPrice"])
        for row in sorted(rows, key=lambda row: row.get("effectiveStartDate", ""))
        if (row["type"], row["unitOfMeasure"]) == ("Consumption", "1 Hour")
        and not any(word in row["productName"] for word in ("Windows", "Cloud Services"))
        and "Low Priority" not in row["meterName"]
    }
