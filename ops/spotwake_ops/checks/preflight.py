"""Before anything exists: whether the subscription can give a stack what it asks for."""

import json
import os
import subprocess
import sys
from collections import Counter
from collections.abc import Iterator
from typing import Any

from spotwake.azure.credentials import sign_in, signed_in_as
from spotwake.azure.errors import explained
from spotwake.azure.resource_manager import COMPUTE_API, ResourceManager
from spotwake.errors import SpotwakeError
from spotwake_ops.checks.findings import Finding
from spotwake_ops.stack import pulumi

Json = dict[str, Any]

_SPOT_QUOTA, _REGIONAL_QUOTA = "lowPriorityCores", "cores"


def check_stack(stack: str | None) -> Iterator[Finding]:
    remedy = "In the Pulumi project's folder, run `pulumi stack init NAME` and pass --stack NAME"
    arguments = ["config", "--json", "--show-secrets"]
    config = pulumi(arguments, stack, "read the stack's settings", remedy)
    # The settings belong to the Pulumi program, whose packages this command does not import.
    reader = subprocess.run(
        [sys.executable, "-P", "-m", "spotwake_components.settings.preflight_input"],
        input=config,
        capture_output=True,
        text=True,
    )
    if reader.returncode != 0:
        lacking = "ModuleNotFoundError" in reader.stderr
        extra = "preflight needs the Pulumi program's packages. Install spotwake's `infra` extra."
        raise SpotwakeError(extra if lacking else reader.stderr.strip())
    needs, credential = json.loads(reader.stdout), sign_in()
    subscription = needs["subscription"] or _default_subscription()
    with explained("check the subscription"):
        evidence = f"subscription {subscription}"
        yield Finding("ok", "signed-in", signed_in_as(credential), evidence)
        arm = ResourceManager(needs["resource_manager"], credential)
        yield from check(arm, f"/subscriptions/{subscription}", needs)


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
    if "microsoft.compute" not in registered:
        return  # until it is, Azure lists no quota

    region, compute = needs["location"], f"{subscription}/providers/Microsoft.Compute"
    if cluster := needs["existing_cluster"]:
        region = arm.call("GET", subscription + cluster, "2025-09-01")["location"]
    listed = arm.items(f"{compute}/skus", "2021-07-01", **{"$filter": f"location eq '{region}'"})
    skus = {sku["name"].lower(): sku for sku in listed if sku["resourceType"] == "virtualMachines"}
    wanted = Counter[str]()
    for pool in needs["pools"]:
        sku = skus.get(pool["vm_size"].lower())
        yield _size(pool, sku, region)
        if sku:
            vcpus = int(_capabilities(sku)["vCPUs"]) * pool["nodes"]
            quotas = [_SPOT_QUOTA] if pool["spot"] else [sku["family"], _REGIONAL_QUOTA]
            wanted.update(dict.fromkeys(quotas, vcpus))
    usages = arm.items(f"{compute}/locations/{region}/usages", COMPUTE_API)
    by_name = {_folded(usage["name"]["value"]): usage for usage in usages}
    for name, vcpus in wanted.items():
        yield _quota(name, vcpus, by_name.get(_folded(name), {}), region)


def _size(pool: Json, sku: Json | None, region: str) -> Finding:
    subject = f"{pool['name']} ({pool['vm_size']})"

    def problem(evidence: str, remedy: str) -> Finding:
        return Finding("problem", "size", subject, evidence, remedy)

    elsewhere = f"Choose another size or region: `az vm list-skus --size {pool['vm_size']}`."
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
    as_spot = ", also as Spot" if pool["spot"] else ""
    return Finding("ok", "size", subject, f"offered in {region}{as_spot}")


def _quota(name: str, vcpus: int, usage: Json, region: str) -> Finding:
    used, limit = int(usage.get("currentValue", 0)), int(usage.get("limit", 0))
    evidence = f"the stack needs up to {vcpus} vCPUs; {used} of {limit} are in use in {region}"
    if used + vcpus <= limit:
        return Finding("ok", "quota", name, evidence)
    remedy = (
        f"Ask for a limit of {used + vcpus} vCPUs ({used + vcpus - limit} more) under Quotas in "
        "the portal, or lower maxNodes. If the stack is deployed, its own nodes count twice."
    )
    return Finding("problem", "quota", name, evidence, remedy)


def _capabilities(sku: Json) -> dict[str, str]:
    return {each["name"]: each["value"] for each in sku["capabilities"]}


def _folded(name: str) -> str:
    """Normalise a quota family's name, which Azure spells differently from one list to the next."""
    return name.replace(" ", "").lower()


def _default_subscription() -> str:
    if named := os.environ.get("ARM_SUBSCRIPTION_ID"):
        return named
    query = ["az", "account", "show", "--query", "id", "--output", "tsv"]
    try:
        return subprocess.check_output(query, text=True, stderr=subprocess.PIPE, timeout=60).strip()
    except (OSError, subprocess.SubprocessError):
        raise SpotwakeError(
            "No subscription is chosen. Run `az login`, or set azure-native:subscriptionId."
        ) from None
