"""Network policies and Services hold here as far as they can for pods that share one network.

As with Cilium, an address range never includes a pod.
"""

from ipaddress import IPv4Address, IPv4Network

from spotwake_sandbox.kube import Json, Kube


def may_reach_address(kube: Kube, cluster: Json, pod: Json, address: str) -> bool:
    def holds(block: Json) -> bool:
        inside = [IPv4Address(address) in IPv4Network(each) for each in block.get("except", [])]
        return IPv4Address(address) in IPv4Network(block["cidr"]) and not any(inside)

    rules = _rules(kube, cluster, pod["metadata"], "egress")
    return rules is None or any(
        not rule.get("to") or any(holds(to["ipBlock"]) for to in rule["to"] if "ipBlock" in to)
        for rule in rules
    )


def local_services(kube: Kube, cluster: Json, pod: Json) -> list[str]:
    """Return the addresses of the Services that lead this pod to a DaemonSet on its own node."""
    found = []
    for service in kube.items("/api/v1/services"):
        spec, namespace = service["spec"], service["metadata"]["namespace"]
        if spec.get("internalTrafficPolicy") != "Local":
            continue
        for daemon_set in kube.items(f"/apis/apps/v1/namespaces/{namespace}/daemonsets"):
            server = {**daemon_set["spec"]["template"]["metadata"], "namespace": namespace}
            client, port = pod["metadata"], spec["ports"][0]["targetPort"]
            is_behind_it = _selects({"matchLabels": spec["selector"]}, server)
            if is_behind_it and may_connect(kube, cluster, client, server, port):
                found.append(spec["clusterIP"])
    return found


def may_connect(kube: Kube, cluster: Json, client: Json, server: Json, port: int) -> bool:
    """Return whether the policies of both pods, given by their metadata, allow a connection."""
    may_leave = _allows(kube, cluster, client, "egress", server, port)
    return may_leave and _allows(kube, cluster, server, "ingress", client, port)


def has_engine(cluster: Json) -> bool:
    """Return whether the cluster has a policy engine. Without one, nothing enforces policies."""
    return bool(cluster.get("networkProfile", {}).get("networkPolicy", "none") != "none")


def _allows(kube: Kube, cluster: Json, pod: Json, direction: str, other: Json, port: int) -> bool:
    def is_the_other(peer: Json) -> bool:
        if "ipBlock" in peer or not _selects(peer.get("podSelector", {}), other):
            return False
        if "namespaceSelector" not in peer:
            return bool(other["namespace"] == pod["namespace"])
        namespace = kube.get(f"/api/v1/namespaces/{other['namespace']}")["metadata"]
        return _selects(peer["namespaceSelector"], namespace)

    rules, peers = _rules(kube, cluster, pod, direction), "to" if direction == "egress" else "from"
    return rules is None or any(
        (not rule.get(peers) or any(map(is_the_other, rule[peers])))
        and (not rule.get("ports") or port in (each["port"] for each in rule["ports"]))
        for rule in rules
    )


def _rules(kube: Kube, cluster: Json, pod: Json, direction: str) -> list[Json] | None:
    """Return the rules for the pod with this metadata, or None if no policy limits it."""
    path = f"/apis/networking.k8s.io/v1/namespaces/{pod['namespace']}/networkpolicies"
    specs = [
        spec
        for spec in (each["spec"] for each in kube.items(path) if has_engine(cluster))
        if direction.title() in spec["policyTypes"] and _selects(spec["podSelector"], pod)
    ]
    return [rule for spec in specs for rule in spec.get(direction, [])] if specs else None


def _selects(selector: Json, metadata: Json) -> bool:
    return bool(selector.get("matchLabels", {}).items() <= metadata.get("labels", {}).items())
