"""What plays a pod's image: the sandbox's own Python, on this machine's network."""

import os
import sys
import venv
from pathlib import Path

from spotwake_sandbox.conditions import Conditions
from spotwake_sandbox.site import Site, no_proxy

# How this machine reaches package indexes and model hubs.
_NETWORK = ("PIP_", "HF_HUB_", "HF_ENDPOINT", "SSL_CERT_", "HTTP_PROXY", "HTTPS_PROXY")


def image_environment(site: Site, conditions: Conditions) -> dict[str, str]:
    path = [str(Path(sys.executable).parent), os.defpath]
    environment = {key: os.environ[key] for key in os.environ if key.upper().startswith(_NETWORK)}
    if conditions.image == "bare":
        if not (bare := site.folder / "bare-image").exists():
            venv.create(bare, symlinks=True, with_pip=True)
        path[0] = str(bare / "bin")
    if not conditions.egress:
        environment |= {"PIP_NO_INDEX": "1", "PIP_CONFIG_FILE": os.devnull, "PIP_FIND_LINKS": ""}
    if conditions.gpu != "fine":
        environment["CUDA_VISIBLE_DEVICES"] = ""
    if conditions.gpu == "mig":
        driver = site.folder / "mig-driver"
        driver.mkdir(exist_ok=True)
        (driver / "nvidia-smi").write_text("#!/bin/sh\necho Enabled\n")
        (driver / "nvidia-smi").chmod(0o755)
        path.insert(0, str(driver))
    return {
        **environment,
        **no_proxy(),
        "PATH": os.pathsep.join(path),
        "REQUESTS_CA_BUNDLE": str(site.folder / "bundle.crt"),
        # A pod has a network of its own. Here, ranks must not listen on the machine's.
        "GLOO_SOCKET_IFNAME": "lo",
    }
