"""This module reads the status that the cluster autoscaler publishes in a ConfigMap."""

import re
from dataclasses import dataclass, field

import yaml

NAMESPACE, CONFIG_MAP = "kube-system", "cluster-autoscaler-status"


@dataclass(frozen=True)
class ScaleUps:
    """`ScaleUps` says which pools the autoscaler is growing, and which it leaves alone for now."""

    growing: set[str] = field(default_factory=set)
    """These pools wait for a VM. The status hides a pool's backoff for that long."""
    backoffs: dict[str, str] = field(default_factory=dict)
    """This maps each pool whose scale-up has failed and is in backoff to the cause."""


def scale_ups(text: str) -> ScaleUps:
    """Return what the autoscaler's status says of each pool's scale-up."""
    found = ScaleUps()
    try:
        status = yaml.safe_load(text)
    except yaml.YAMLError:  # before Kubernetes 1.30 it is plain text
        return found
    for group in status.get("nodeGroups", []) if isinstance(status, dict) else []:
        pool = re.fullmatch(r"aks-(\w+)-\d+-vmss", group["name"])
        scale_up = group.get("scaleUp", {})
        if pool and scale_up.get("status") == "InProgress":
            found.growing.add(pool[1])
        elif pool and scale_up.get("status") == "Backoff":
            info = scale_up.get("backoffInfo", {})
            cause = ": ".join(filter(None, [info.get("errorCode"), info.get("errorMessage")]))
            found.backoffs[pool[1]] = cause or "no cause given"
    return found


def is_for_quota(cause: str) -> bool:
    """Return whether a backoff's cause is a quota, which Azure says only in its message."""
    return "quota" in cause.lower()
