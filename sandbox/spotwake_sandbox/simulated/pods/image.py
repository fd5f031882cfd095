"""The sandbox's own Python plays a pod's image, on this machine's system and network."""

import os
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from spotwake_sandbox.conditions import Conditions
from spotwake_sandbox.host.bubblewrap import Mount
from spotwake_sandbox.host.environments import compiled_environment
from spotwake_sandbox.site import Site, no_proxy

# How this machine reaches package indexes and model hubs.
_NETWORK = ("PIP_", "HF_HUB_", "HF_ENDPOINT", "SSL_CERT_", "HTTP_PROXY", "HTTPS_PROXY")
_SYSTEM = [
    *("/usr", "/bin", "/sbin", "/lib", "/lib64", "/sys/bus", "/sys/devices", "/sys/module"),
    *("/etc/alternatives", "/etc/ld.so.cache", "/etc/localtime", "/etc/os-release"),
    *("/etc/hosts", "/etc/nsswitch.conf", "/etc/resolv.conf"),
    *("/etc/ssl", "/etc/pki", "/etc/ca-certificates", "/etc/pip.conf", "/etc/xdg/pip"),
]
_BYTECODE = Path("/.bytecode")
_CONTENTS = {"bare": ["pip"], "pytorch": ["torch", "numpy", "pip", "setuptools"]}


@dataclass(frozen=True)
class Image:
    """An image is the variables that it sets and the files of this machine that make it up."""

    environment: dict[str, str]
    files: list[Path]
    is_compiled: bool


def image_under(site: Site, conditions: Conditions) -> Image:
    environment = {key: os.environ[key] for key in os.environ if key.upper().startswith(_NETWORK)}
    named = [word for value in environment.values() for word in value.split() if word[0] == "/"]
    python = Path(sys.prefix)
    programs = [Path(sys.executable).parent]
    if contents := _CONTENTS.get(conditions.image):
        python = compiled_environment(_lasting_folder(site) / "sandbox-images", *contents)
        programs = [python / "bin"]
    if not conditions.egress:
        # Only loopback is in reach. As behind a firewall, the image names the same index as ever.
        environment = {key: value for key, value in environment.items() if key.isupper()}
        environment |= dict.fromkeys(("HTTP_PROXY", "HTTPS_PROXY"), "http://127.0.0.1:1")
        environment["PIP_RETRIES"] = "0"
    if conditions.gpu != "fine":
        environment["CUDA_VISIBLE_DEVICES"] = ""
    if conditions.gpu == "mig":
        driver = site.folder / "mig-driver"
        driver.mkdir(exist_ok=True)
        (driver / "nvidia-smi").write_text("#!/bin/sh\necho Enabled\n")
        (driver / "nvidia-smi").chmod(0o755)
        programs.insert(0, driver)
    authorities = site.folder / "bundle.crt"
    environment |= {
        **no_proxy(),
        "PATH": os.pathsep.join([*map(str, programs), os.defpath]),
        "REQUESTS_CA_BUNDLE": str(authorities),
        # A pod has a network of its own. Here, ranks must not listen on the machine's.
        "GLOO_SOCKET_IFNAME": "lo",
    }
    files: list[str | Path] = [*_SYSTEM, *named, sys.base_prefix, python, *programs, authorities]
    return Image(environment, _outermost(list(map(Path, files))), bool(contents))


def in_a_container(site: Site, image: Image) -> tuple[list[Mount], dict[str, str]]:
    """Return the mounts that give a container this image, and the variables that go with them."""
    accounts = site.folder / "passwd"
    accounts.write_text("root:x:0:0:root:/root:/bin/sh\n")
    mounts = [Mount(path, path) for path in image.files]
    mounts += [Mount(Path("/etc/passwd"), accounts), Mount(site.shared, site.shared, writable=True)]
    if image.is_compiled:
        return mounts, {}
    # A real image comes with its libraries compiled. This Python may not, and is read-only here, so
    # pods keep what they compile of it. Otherwise each would take seconds longer to start.
    mounts.append(Mount(_BYTECODE, None))
    for number, prefix in enumerate(_outermost([Path(sys.prefix), Path(sys.base_prefix)])):
        kept = _lasting_folder(site) / f"sandbox-bytecode/{number}"
        if not kept.exists():
            _link_bytecode(prefix, kept)
        mounts.append(Mount(_BYTECODE / prefix.relative_to("/"), kept, writable=True))
    return mounts, {"PYTHONPYCACHEPREFIX": str(_BYTECODE)}


def _link_bytecode(prefix: Path, kept: Path) -> None:
    """Spare pods the compiling of what this Python has already compiled."""
    kept.mkdir(parents=True, exist_ok=True)
    for folder, _, names in os.walk(prefix / "lib"):
        if folder.endswith("/__pycache__"):
            place = kept / Path(folder).parent.relative_to(prefix)
            place.mkdir(parents=True, exist_ok=True)
            for name in names:
                with suppress(OSError):  # it is there already, or on another file system
                    os.link(f"{folder}/{name}", f"{place}/{name}")


def _lasting_folder(site: Site) -> Path:
    return (Path(sys.prefix) if os.access(sys.prefix, os.W_OK) else site.folder) / "var"


def _outermost(paths: list[Path]) -> list[Path]:
    """Return the paths that exist, without those that lie inside another of them."""
    found = [path for path in dict.fromkeys(paths) if path.exists() and path != Path(os.devnull)]
    return [path for path in found if not any(parent in found for parent in path.parents)]
