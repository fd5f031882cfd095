"""This module starts the real servers: etcd, the Kubernetes control plane and Azurite."""

import json
from contextlib import suppress

import requests

from spotwake_sandbox.host import processes
from spotwake_sandbox.host.processes import Part, is_listening
from spotwake_sandbox.host.programs import azurite, cache, program
from spotwake_sandbox.site import ISSUER, Site, direct_session, kubeconfig

# etcd takes only this form of name, for a socket in its working folder. That folder is private,
# which matters: whoever can write to etcd can run a pod as the sandbox's user.
_ETCD, _ETCD_PEER = "unix://etcd:1", "unix://etcd:2"
_ETCD_FLAGS: dict[str, object] = {
    "data-dir": "etcd",
    "unsafe-no-fsync": "true",
    "listen-client-urls": _ETCD,
    "advertise-client-urls": _ETCD,
    "listen-peer-urls": _ETCD_PEER,
    "initial-advertise-peer-urls": _ETCD_PEER,
    "initial-cluster": f"default={_ETCD_PEER}",
}
# Go's programs take less CPU time with one thread and fewer collections.
_ENVIRONMENT = {"NO_PROXY": "*", "no_proxy": "*", "GOGC": "400", "GOMAXPROCS": "1"}


def start_real_parts(site: Site) -> list[Part]:
    folder, ports = site.folder, site.ports
    webhook = {"server": f"{site.url}/sandbox/token-review", "certificate-authority": site.ca}
    (folder / "webhook.json").write_text(json.dumps(kubeconfig(webhook, {"token": site.secret})))
    (folder / "tokens.csv").write_text(f"{site.secret},admin,admin,system:masters\n")

    def start(name: str, command: list[str], flags: dict[str, object]) -> Part:
        arguments = [f"--{flag}={value}" for flag, value in flags.items()]
        compiled = {"NODE_COMPILE_CACHE": str(cache() / "node-compiled")}  # Azurite starts sooner
        return processes.start(name, [*command, *arguments], folder, **_ENVIRONMENT, **compiled)

    blob = start(
        "azurite",
        [*azurite(), "--disableTelemetry", "--skipApiVersionCheck", "--silent"],
        {
            "blobHost": "127.0.0.1",
            "blobPort": ports["azurite"],
            "location": folder / "blobs",
            "oauth": "basic",
            "cert": "tls.crt",
            "key": "tls.key",
        },
    )
    etcd = start("etcd", [program("etcd")], _ETCD_FLAGS)
    etcd.wait_until((folder / _ETCD.removeprefix("unix://")).exists)
    api = start("kube-apiserver", [program("kube-apiserver")], _api_server_flags(site))
    api.wait_until(lambda: _api_is_ready(site))
    blob.wait_until(lambda: is_listening(ports["azurite"]))
    client = {"kubeconfig": "kubeconfig", "leader-elect": "false", "secure-port": 0}
    controllers = {
        **client,
        "service-account-private-key-file": "tls.key",
        "root-ca-file": "ca.crt",
        "node-monitor-period": "1s",
        "kube-api-qps": 200,
        "kube-api-burst": 400,
        "flex-volume-plugin-dir": folder / "volume-plugins",
    }
    return [
        blob,
        etcd,
        api,
        start("kube-scheduler", [program("kube-scheduler")], client),
        start("kube-controller-manager", [program("kube-controller-manager")], controllers),
    ]


def _api_server_flags(site: Site) -> dict[str, object]:
    return {
        "etcd-servers": _ETCD,
        "bind-address": "127.0.0.1",
        "advertise-address": "127.0.0.1",
        "secure-port": site.ports["kubernetes"],
        "endpoint-reconciler-type": "none",
        # These serve large clusters, and take most of an idle server's CPU time.
        "watch-cache": "false",
        "enable-priority-and-fairness": "false",
        "tls-cert-file": "tls.crt",
        "tls-private-key-file": "tls.key",
        "token-auth-file": "tokens.csv",
        "authentication-token-webhook-config-file": "webhook.json",
        "authentication-token-webhook-version": "v1",
        "authentication-token-webhook-cache-ttl": "1s",
        "authorization-mode": "RBAC",
        "allow-privileged": "true",
        "service-account-issuer": ISSUER,
        "service-account-key-file": "tls.key",
        "service-account-signing-key-file": "tls.key",
        # On loopback, so that an address which the stand-ins do not route leads nowhere.
        "service-cluster-ip-range": "127.0.1.0/24",
    }


def _api_is_ready(site: Site) -> bool:
    url = f"https://127.0.0.1:{site.ports['kubernetes']}/readyz"
    with suppress(requests.RequestException):
        return direct_session(site.ca, site.secret).get(url, timeout=5).ok
    return False
