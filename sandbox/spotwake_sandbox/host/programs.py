"""The real programs that the sandbox runs are installed into a cache on first use."""

import asyncio
import fcntl
import hashlib
import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

from rich.console import Console

from spotwake.errors import SpotwakeError

_CONDA_PACKAGES = [
    "pulumi-core=3.125.0",
    "pulumi-sdk-python=3.125.0",
    "kubernetes-server=1.34.3",
    "kubernetes-client=1.34.3",
    "etcd=3.4.16",
    "nodejs=22",
    "bubblewrap=0.11",
]
_AZURITE = "azurite@3.37.0"
_FOR_USERS = ("kubectl", "pulumi", "pulumi-language-python", "pulumi-language-python-exec")


def cache() -> Path:
    root = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    versions = hashlib.sha256(repr([_CONDA_PACKAGES, _AZURITE]).encode()).hexdigest()[:12]
    return root / "spotwake" / versions


def program(name: str) -> str:
    return str(cache() / "conda" / "bin" / name)


def azurite() -> list[str]:
    return [program("node"), str(cache() / "azurite/node_modules/.bin/azurite-blob")]


def users_path() -> Path:
    """Return a folder with only the tools that users run. The conda folder also has a Python."""
    return cache() / "bin"


def install() -> None:
    cache().mkdir(parents=True, exist_ok=True)
    with (cache() / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        _once(
            "conda",
            "Pulumi, Kubernetes, etcd, Node.js and bubblewrap from conda-forge",
            _install_conda,
        )
        _once("azurite", "Azurite from npm", _install_azurite)


def _once(name: str, what: str, installer: Callable[[Path], None]) -> None:
    folder, done = cache() / name, cache() / f"{name}.done"
    if done.exists():
        return
    shutil.rmtree(folder, ignore_errors=True)
    console = Console(stderr=True, highlight=False, markup=False, soft_wrap=True)
    console.print(f"Installing {what} into {folder} (first use only)")
    try:
        with console.status("Installing"):
            installer(folder)
    except Exception as error:  # py-rattler's errors have no common base
        detail = error.output[-3000:] if isinstance(error, subprocess.CalledProcessError) else error
        raise SpotwakeError(f"Cannot install {what}. Check the network.\n{detail}") from None
    done.touch()


def _install_conda(prefix: Path) -> None:
    # micromamba honours the user's mirrors.
    if micromamba := shutil.which("micromamba"):
        channel = ["--override-channels", "--channel", "conda-forge"]
        _run([micromamba, "create", "--yes", "--prefix", str(prefix), *channel, *_CONDA_PACKAGES])
    else:
        _run([sys.executable, "-m", __name__, str(prefix)])
    shutil.rmtree(users_path(), ignore_errors=True)
    users_path().mkdir()
    for name in _FOR_USERS:
        (users_path() / name).symlink_to(program(name))


def _install_azurite(prefix: Path) -> None:
    quiet = ["--no-audit", "--no-fund", "--no-update-notifier", "--ignore-scripts"]
    path = f"{cache() / 'conda/bin'}{os.pathsep}{os.environ['PATH']}"
    _run([program("npm"), "install", "--prefix", str(prefix), *quiet, _AZURITE], PATH=path)


def _run(command: list[str], **environment: str) -> None:
    subprocess.run(
        command,
        env={**os.environ, **environment},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        check=True,
    )


async def _install_with_rattler(prefix: str) -> None:
    import rattler

    machine = rattler.VirtualPackage.detect()
    records = await rattler.solve(["conda-forge"], _CONDA_PACKAGES, virtual_packages=machine)
    await rattler.install(records, prefix, show_progress=False)


if __name__ == "__main__":
    asyncio.run(_install_with_rattler(sys.argv[1]))
