"""This module reads the status that the cluster autoscaler publishes in a ConfigMap."""

import re

import yaml

NAMESPACE, CONFIG_MAP = "kube-system", "cluster-autoscaler-status"


def backoffs(text: str) -> dict[str, str]:
    """Return the pools whose scale-up has failed and is in backoff, each with the cause."""
    try:
        status = yaml.safe_load(text)
    except yaml.YAMLError:  # before Kubernetes 1.30 it is plain text
        return {}
    causes = {}
    for group in status.get("nodeGroups", []) if isinstance(status, dict) else []:
        pool = re.fullmatch(r"aks-(\w+)-\d+-vmss", group["name"])
        scale_up = group.get("scaleUp", {})
        if pool and scale_up.get("status") == "Backoff":
            info = scale_up.get("backoffInfo", {})
            cause = ": ".join(filter(None, [info.get("errorCode"), info.get("errorMessage")]))
            causes[pool[1]] = cause or "no cause given"
    return causes


def is_for_quota(cause: str) -> bool:
    """Return whether a backoff's cause is a quota, which Azure says only in its message."""
    return "quota" in cause.lower()
