"""These tests rank regions against made-up answers from Azure."""

from types import SimpleNamespace

import pytest
import typer

from spotwake import SpotwakeError
from spotwake_ops.checks.places import region_table, regions
from support.memory_blobs import http_error

GPU, SYSTEM = "Standard_NC8as_T4_v3", "Standard_D4s_v5"
NEEDS = {
    "has_subscription": True,
    "redundancy": None,
    "encryption_at_host": False,
    "prices_url": "http://127.0.0.1:1/prices",
    "pools": [
        {"name": "gpu", "vm_size": GPU, "nodes": 2, "nodes_at_once": 2, "spot": True, "zones": []},
        {"name": "system", "vm_size": SYSTEM, "nodes": 3, "spot": False, "zones": []},
    ],
}
# For each region: the placement score, the eviction rate and the Spot price. The best is first.
OUTLOOKS = {
    "cheap": ("High", "0-5", 0.2),
    "dear": ("High", "0-5", 0.3),
    "unpriced": ("High", "0-5", None),
    "restless": ("High", "5-10", 0.1),
    "stormy": ("High", "20+", 0.1),
    "middling": ("Medium", "0-5", 0.1),
    "unscored": ("DataNotFoundOrStale", None, 0.1),
    "crowded": ("Low", "0-5", 0.1),
    "packed": ("Low", "10-15", 0.1),
    "nosystem": ("High", "0-5", 0.1),
}


def sku(size, region):
    capabilities = {"vCPUs": "8", "LowPriorityCapable": "True"}
    return {
        "resourceType": "virtualMachines",
        "name": size,
        "family": "family",
        "locations": [region.title()],
        "capabilities": [{"name": name, "value": value} for name, value in capabilities.items()],
    }


def items(path, _, **query):
    if path.endswith("/usages"):
        limits = {"lowPriorityCores": 8 if "/dear/" in path else 16, "family": 24, "cores": 24}
        return [{"name": {"value": name}, "limit": limit} for name, limit in limits.items()]
    if path.endswith("Storage/skus"):
        return [{"name": "Standard_GZRS", "kind": "StorageV2", "locations": ["crowded"]}]
    offered = [(GPU, each) for each in sorted(OUTLOOKS)]
    offered += [(SYSTEM, each) for each in [*OUTLOOKS, "nogpus"] if each != "nosystem"]
    only = query.get("$filter")
    return [sku(size, region) for size, region in offered if not only or f"'{region}'" in only]


def post(path, _, question):
    if "ResourceGraph" in path:
        rates = {region: rate for region, (_, rate, _) in OUTLOOKS.items() if rate}
        return {"data": [{"location": r, "size": GPU.lower(), "rate": rates[r]} for r in rates]}
    asked = question["desiredLocations"]
    assert len(asked) <= 8
    return {"placementScores": [{"region": each, "score": OUTLOOKS[each][0]} for each in asked]}


@pytest.fixture(autouse=True)
def price_list(monkeypatch):
    row = {"type": "Consumption", "unitOfMeasure": "1 Hour", "productName": "Virtual Machines"}
    rows = [
        row | {"armRegionName": region, "meterName": meter, "retailPrice": price}
        for region, (_, _, spot) in OUTLOOKS.items()
        for meter, price in (("T4 Spot", spot), ("T4", 1))
        if price
    ]
    page = SimpleNamespace(status_code=200, raise_for_status=list, json=lambda: {"Items": rows})
    monkeypatch.setattr("requests.get", lambda *_, **__: page)


def rank(*names, post=post, **needs):
    return regions.rank(SimpleNamespace(items=items, post=post), "", NEEDS | needs, names)


def test_regions_rank_by_placement_then_evictions_then_price(capsys):
    region_table.show(ranked := rank(), as_json=False)
    assert [region.name for region in ranked] == list(OUTLOOKS)
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert lines[1:3] == [
        "cheap High 0-5% $0.40",
        "dear High 0-5% $0.60 raise the quota lowPriorityCores",
    ]
    assert lines[-1] == f"nosystem - - - system ({SYSTEM}): not offered in nosystem"


def test_a_region_without_the_stacks_redundancy_comes_last():
    ranked = rank("Cheap", "crowded", redundancy="GZRS")
    assert [(each.name, each.obstacles) for each in ranked] == [
        ("crowded", []),
        ("cheap", ["GZRS: not offered in cheap"]),
    ]


def test_without_azures_hints_the_ranking_goes_by_price(caplog):
    def refuse(*_):
        raise http_error(403)

    assert [each.name for each in rank("cheap", "crowded", post=refuse)] == ["crowded", "cheap"]
    assert "without placement scores" in caplog.text and "without eviction rates" in caplog.text


def test_the_command_fails_if_the_stack_fits_nowhere():
    with pytest.raises(typer.Exit):
        region_table.show(rank("nogpus", "nowhere"), as_json=True)


def test_text_that_is_no_regions_name_is_refused():
    with pytest.raises(SpotwakeError, match="is no region's name"):
        rank("westeurope,northeurope")
