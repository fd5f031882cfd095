"""This module checks, before deploying, that the subscription can give a stack what it asks for."""

import json
import os
import subprocess
import sys
from collections.abc import Iterator, Sequence
from importlib.util import find_spec

from azure.core.exceptions import HttpResponseError

from spotwake.azure.credentials import object_id_of, sign_in, signed_in_as
from spotwake.azure.errors import explained
from spotwake.azure.resource_manager import ResourceManager
from spotwake.errors import SpotwakeError
from spotwake_ops.checks import access, capacity
from spotwake_ops.checks.findings import Finding
from spotwake_ops.checks.places import regions
from spotwake_ops.stack import pulumi


def check_stack(stack: str | None) -> Iterator[Finding]:
    needs, credential = _needs_of(stack), sign_in()
    subscription = needs["subscription"] or _default_subscription()
    with explained("check the subscription"):
        evidence = f"subscription {subscription}"
        yield Finding("ok", "signed-in", signed_in_as(credential), evidence)
        arm = ResourceManager(needs["resource_manager"], credential)
        path = f"/subscriptions/{subscription}"
        if needs["has_subscription"]:
            yield from access.permissions(arm, path, needs["permissions"])
        yield from access.late_obstacles(needs, object_id_of(credential))
        try:
            yield from capacity.check(arm, path, needs)
        except HttpResponseError as error:
            if error.status_code != 403:
                raise
            evidence = "you may not read the subscription, so sizes and quota are not checked"
            remedy = "Ask for Reader on it, or have someone who has that run this command."
            yield Finding("note", "not-checked", subscription, evidence, remedy)


def rank_regions(stack: str | None, names: Sequence[str]) -> list[regions.Region]:
    needs = _needs_of(stack)
    subscription = needs["subscription"] or _default_subscription()
    with explained("rank the regions"):
        arm = ResourceManager(needs["resource_manager"], sign_in())
        return regions.rank(arm, f"/subscriptions/{subscription}", needs, names)


def _needs_of(stack: str | None) -> capacity.Json:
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
        lacking = not find_spec("pulumi_azure_native")
        extra = "preflight needs the Pulumi program's packages. Install spotwake's `infra` extra."
        raise SpotwakeError(extra if lacking else reader.stderr.strip())
    return dict(json.loads(reader.stdout))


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
