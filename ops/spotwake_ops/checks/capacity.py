"""This module checks that the subscription has a stack's providers, VM sizes and quota."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

from spotwake.azure.resource_manager import COMPUTE_API, ResourceManager
from spotwake_ops.checks.findings import Finding
from spotwake_ops.checks.places import spot_availability

Json = dict[str, Any]

_SPOT_QUOTA, _REGIONAL_QUOTA = "lowPriorityCores", "cores"


def check(arm: ResourceManager, subscription: str, needs: Json) -> Iterator[Finding]:
    registered = {
        provider["namespace"].lower()
        for provider in arm.items(f"{subscription}/providers", "2021-04-01")
        if provider["registrationState"] == "Registered"
    }
    for name in needs["providers"]:
        if name.lower() in registered:
            yield Finding("ok", "provider", name, "registered")
        else:
            remedy = f"Run `az provider register --namespace {name}`."
            yield Finding("problem", "provider", name, "not registered", remedy)
    if not needs["has_subscription"]:
        yield Finding("note", "not-checked", "sizes and quota", "this target has none")
        return
    if needs["redundancy"] and "microsoft.storage" in registered:
        yield redundancy(needs["redundancy"], redundancies(arm, subscription), needs["location"])
    if "microsoft.compute" not in registered:
        return  # Azure lists no quota until that provider is registered
    if needs["encryption_at_host"]:
        yield _encryption_feature(arm, subscription)

    region = needs["location"]
    if cluster := needs["existing_cluster"]:
        region = arm.call("GET", subscription + cluster, "2025-09-01")["location"]
    skus = {sku["name"].lower(): sku for sku in vm_skus(arm, subscription, region)}
    yield from sizes(needs, skus, region)
    yield from quotas(arm, subscription, needs, skus, region)
    yield from spot_availability.check(arm, subscription, region, needs["pools"])


def vm_skus(arm: ResourceManager, subscription: str, region: str | None) -> Iterator[Json]:
    """List the VM sizes of one region, or of all. Each entry is for one size in one region."""
    only = {"$filter": f"location eq '{region}'"} if region else {}
    listed = arm.items(f"{subscription}/providers/Microsoft.Compute/skus", "2021-07-01", **only)
    return (sku for sku in listed if sku["resourceType"] == "virtualMachines")


def sizes(needs: Json, skus: Mapping[str, Json], region: str) -> Iterator[Finding]:
    """Check each pool against a region's sizes, which `skus` has by their names in lower case."""
    for pool in needs["pools"]:
        yield _size(pool, skus.get(pool["vm_size"].lower()), region, needs["encryption_at_host"])


def quotas(
    arm: ResourceManager, subscription: str, needs: Json, skus: Mapping[str, Json], region: str
) -> Iterator[Finding]:
    """Check each quota on which the pools draw in a region."""
    wanted, surge = Counter[str](), Counter[str]()
    for pool in needs["pools"]:
        if sku := skus.get(pool["vm_size"].lower()):
            vcpus = int(_capabilities(sku)["vCPUs"])
            names = [_SPOT_QUOTA] if pool["spot"] else [sku["family"], _REGIONAL_QUOTA]
            wanted.update(dict.fromkeys(names, vcpus * pool["nodes"]))
            surge.update(dict.fromkeys(names, vcpus * pool.get("surge_nodes", 0)))
    path = f"{subscription}/providers/Microsoft.Compute/locations/{region}/usages"
    by_name = {folded(usage["name"]["value"]): usage for usage in arm.items(path, COMPUTE_API)}
    for name, vcpus in wanted.items():
        yield _quota(name, vcpus, surge[name], by_name.get(folded(name), {}), region)


def redundancies(arm: ResourceManager, subscription: str) -> dict[str, set[str]]:
    """Return the redundancies that a storage account can have in each region."""
    offered = defaultdict(set)
    for sku in arm.items(f"{subscription}/providers/Microsoft.Storage/skus", "2023-05-01"):
        for region in sku["locations"] if sku["kind"] == "StorageV2" else []:
            offered[folded(region)].add(sku["name"].removeprefix("Standard_"))
    return offered


def redundancy(wanted: str, by_region: Mapping[str, set[str]], region: str) -> Finding:
    if wanted in (offered := by_region.get(region, set())):
        return Finding("ok", "redundancy", wanted, f"offered in {region}")
    others = " or ".join(sorted(offered & {"LRS", "ZRS", "GRS", "GZRS"}))
    remedy = f"Set results.redundancy to {others or 'another'}, or choose another region."
    return Finding("problem", "redundancy", wanted, f"not offered in {region}", remedy)


def _encryption_feature(arm: ResourceManager, subscription: str) -> Finding:
    name, features = "EncryptionAtHost", "Microsoft.Features/providers/Microsoft.Compute/features"
    found = arm.call("GET", f"{subscription}/providers/{features}/{name}", "2021-07-01")
    if (state := found["properties"]["state"]) == "Registered":
        return Finding("ok", "feature", name, "registered")
    remedy = (
        f"Run `az feature register --namespace Microsoft.Compute --name {name}`, and once that has "
        "finished, `az provider register --namespace Microsoft.Compute`."
    )
    return Finding("problem", "feature", name, state, remedy)


def _size(pool: Json, sku: Json | None, region: str, encrypted: bool) -> Finding:
    subject = f"{pool['name']} ({pool['vm_size']})"

    def problem(evidence: str, remedy: str) -> Finding:
        return Finding("problem", "size", subject, evidence, remedy)

    elsewhere = "Choose another size, or a region from `spotwake preflight --rank-regions`."
    if not sku:
        return problem(f"not offered in {region}", elsewhere)
    zones = {zone for info in sku.get("locationInfo", []) for zone in info.get("zones") or []}
    for restriction in sku.get("restrictions", []):
        if restriction["type"] == "Location":
            return problem(f"restricted in {region}: {restriction.get('reasonCode')}", elsewhere)
        zones -= set(restriction["restrictionInfo"].get("zones", []))
    if missing := sorted(set(pool["zones"]) - zones):
        remedy = f"Set `zones` to some of {sorted(zones)}, or remove it."
        return problem(f"not offered in zone {', '.join(missing)} of {region}", remedy)
    if pool["spot"] and _capabilities(sku).get("LowPriorityCapable") != "True":
        return problem("not allowed as Spot", "Choose another size, or set `priority: Regular`.")
    if encrypted and _capabilities(sku).get("EncryptionAtHostSupported") != "True":
        return problem("has no encryption at host", "Choose another size, or turn that off.")
    as_spot = ", also as Spot" if pool["spot"] else ""
    return Finding("ok", "size", subject, f"offered in {region}{as_spot}")


def _quota(name: str, vcpus: int, surge_vcpus: int, usage: Json, region: str) -> Finding:
    used, limit = int(usage.get("currentValue", 0)), int(usage.get("limit", 0))
    evidence = f"the stack needs up to {vcpus} vCPUs; {used} of {limit} are in use in {region}"
    if used + vcpus + surge_vcpus <= limit:
        return Finding("ok", "quota", name, evidence)
    if used + vcpus <= limit:
        remedy = (
            f"Ask for a limit of {used + vcpus + surge_vcpus} vCPUs, or lower the pools' "
            "surgeNodes. The first replacement that is refused for quota waits five minutes."
        )
        evidence += f", and {surge_vcpus} more would let replacements boot beside evicted nodes"
        return Finding("note", "quota", name, evidence, remedy)
    remedy = (
        f"Ask for a limit of {used + vcpus} vCPUs ({used + vcpus - limit} more) under Quotas in "
        "the portal, or lower maxNodes or spareNodes. If the stack is deployed, its own nodes "
        "count twice."
    )
    return Finding("problem", "quota", name, evidence, remedy)


def _capabilities(sku: Json) -> dict[str, str]:
    return {each["name"]: each["value"] for each in sku["capabilities"]}


def folded(name: str) -> str:
    """Normalise a name that Azure spells differently from one list to the next."""
    return name.replace(" ", "").lower()
