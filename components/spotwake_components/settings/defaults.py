"""This module merges a stack's settings into the defaults that a project's stacks share.

Pulumi itself lets a stack's mapping hide the project's whole mapping, so the shared settings have a
key of their own, `spotwake:defaults`.
"""

from typing import Any

OWN_CLUSTER_ONLY = ("idleMinutes", "provisionMinutes", "systemPool", "cluster")
_NOT_INHERITED_ON_AN_EXISTING_CLUSTER = (*OWN_CLUSTER_ONLY, "network", "privateEndpoints")
_SECRET = ("secrets", "webhook")


def with_defaults(given: dict[str, Any]) -> tuple[dict[str, Any], list[str]]:
    """Return the merged settings, and the mistakes in the shared ones."""
    own = dict(given)
    shared = own.pop("defaults", None) or {}
    if not isinstance(shared, dict):
        return own, ["defaults: must be a mapping of settings, under `value:` in Pulumi.yaml"]
    # These prefixes come along when lines are moved here from a stack file.
    shared = {key.removeprefix("spotwake:"): value for key, value in shared.items()}
    mistakes = [
        f"defaults.{key}: each stack encrypts its own secrets; set this in the stack"
        for key in _SECRET
        if shared.pop(key, None)
    ]
    if own.get("existingCluster") and not shared.get("existingCluster"):
        for key in _NOT_INHERITED_ON_AN_EXISTING_CLUSTER:
            shared.pop(key, None)
    return _merged(shared, own), mistakes


def _merged(shared: dict[str, Any], own: dict[str, Any]) -> dict[str, Any]:
    """Merge `own` into `shared` at every depth. `false` drops a mapping, and a blank inherits."""
    merged = dict(shared)
    for key, value in own.items():
        inherited = shared.get(key)
        if isinstance(inherited, dict) and isinstance(value, dict):
            merged[key] = _merged(inherited, value)
        elif isinstance(inherited, dict) and value in (False, "false"):
            del merged[key]
        elif key not in shared or value not in (None, ""):
            merged[key] = value
    return merged
